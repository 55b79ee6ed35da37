//! `--tune`: tries other loader settings in the running loop, between runs of the script's own.

use super::job::Job;
use super::session::{Command, Session};
use super::stop::Stop;
use super::window_planner::Block;
use crate::diagnosis::case::Case;
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::thresholds::{AS_GOOD, LARGE_PART};
use crate::diagnosis::{settings, trials};
use crate::recording::facts::{LoaderKind, Settings};
use crate::recording::timing::Stage;
use crate::recording::{Engine, Role, Trial};

const WINDOW: f64 = 0.4;
const WINDOWS: usize = 3;
/// An epoch that takes no longer than this is run whole, so that its restart is measured and not inferred.
const SHORT_EPOCH: f64 = 4.0;
const CONFIRMATIONS: usize = 2;

/// Changes the best settings so far into the next to try.
type Idea = Box<dyn Fn(Settings) -> Settings>;

pub fn tune(session: &mut Session, job: &Job) -> Result<(), Stop> {
    let Some(ideas) = Evidence::of_job(&session.recording).map(|evidence| ideas(&Case::new(evidence))) else {
        return Ok(());
    };
    let own = session.record().facts.loader.settings();
    if !session.recording.ranks.iter().all(|record| record.facts.loader.tunable) {
        let failure = Some("this loader is not a stock DataLoader, so it cannot be rebuilt with other settings".into());
        session.recording.trials.push(Trial { settings: own, confirms: false, failure });
        return Ok(());
    }
    let reserve = session.time_left();
    session.trainers.deadline += job.budget();
    let best = |session: &Session| Evidence::of_job(&session.recording).and_then(|evidence| trials::winner(&evidence));
    let mut longest = attempt(session, own, false)?;
    let ceiling = Evidence::of_job(&session.recording).and_then(|evidence| Case::new(evidence).max_speedup());
    for idea in ideas {
        if best(session).zip(ceiling).is_some_and(|((_, gain), ceiling)| AS_GOOD * gain >= ceiling) {
            break;
        }
        let wanted = idea(best(session).map_or(own, |best| best.0));
        if session.recording.trials.iter().any(|trial| trial.settings == wanted) {
            continue;
        }
        let objection = Evidence::of_job(&session.recording).and_then(|evidence| {
            let first = settings::prerequisite(evidence.facts, &wanted).map(|first| format!("first {first}"));
            first.or_else(|| settings::shortage(&evidence, &wanted))
        });
        let late = || (session.time_left() - reserve < 3.0 * longest).then(|| "the budget ran out".to_owned());
        if let Some(reason) = objection.or_else(late) {
            session.recording.trials.push(Trial {
                settings: wanted,
                confirms: false,
                failure: Some(format!("skipped: {reason}")),
            });
            continue;
        }
        longest = longest.max(attempt(session, wanted, false)?).max(attempt(session, own, false)?);
    }
    for _ in 0..CONFIRMATIONS {
        if let Some((winner, _)) = best(session).filter(|_| session.time_left() - reserve / 2.0 > 3.0 * longest) {
            attempt(session, winner, true)?;
            attempt(session, own, true)?;
        }
    }
    Ok(())
}

/// From the cheapest to the dearest.
fn ideas(case: &Case) -> Vec<Idea> {
    let evidence = &case.evidence;
    let (now, cores) = (evidence.workers(), evidence.cores().ceil() as u32);
    let mut counts = vec![case.pipeline.best_workers(u32::MAX)];
    if case.ruling().is_data_side() {
        counts.extend([cores, (2 * now).clamp(2, 2 * cores.max(2))]);
        counts.extend((evidence.cores_are_full(&evidence.full) && now > 1).then_some(now / 2));
    } else {
        counts.push(now + 1);
    }
    counts.sort_unstable();
    let mut ideas: Vec<Idea> = Vec::new();
    // With --data the only setting that has a flag is the number of workers, and they are always kept.
    let engine = evidence.recording.engine;
    let has_settings = engine == Engine::Script;
    if engine != Engine::Tch && now > 0 && evidence.loading.helper_cpu >= LARGE_PART * evidence.loading.cpu {
        ideas.push(Box::new(|best| Settings { cap_threads: true, ..best }));
    }
    let keep_workers = || -> Idea { Box::new(|best| Settings { persistent_workers: best.workers > 0, ..best }) };
    // Restarts would otherwise count against every trial of more workers.
    let restarts_matter = evidence.full.total.mean > AS_GOOD * (evidence.full.total.mean - evidence.full.restart);
    ideas.extend((has_settings && restarts_matter).then(keep_workers));
    for workers in counts {
        let always_kept = (engine == Engine::Python).then_some(workers > 0);
        ideas.push(Box::new(move |best| Settings {
            workers,
            persistent_workers: always_kept.unwrap_or(best.persistent_workers),
            ..best
        }));
    }
    if has_settings {
        ideas.push(keep_workers());
        if case.ruling().is_data_side() {
            let deeper = |best: Settings| (best.workers > 0).then(|| 2 * best.prefetch_factor.unwrap_or(2));
            ideas.push(Box::new(move |best| Settings { prefetch_factor: deeper(best), ..best }));
        }
        if evidence.facts.model.devices.iter().any(|device| device.starts_with("cuda")) {
            ideas.push(Box::new(|best| Settings { pin_memory: true, ..best }));
        }
    }
    ideas
}

/// Returns how long it took.
fn attempt(session: &mut Session, settings: Settings, confirms: bool) -> Result<f64, Stop> {
    let (began, index) = (std::time::Instant::now(), session.recording.trials.len());
    session.recording.trials.push(Trial { settings, confirms, failure: None });
    let change = settings::spell(&session.record().facts, &settings);
    let label = format!("tuning, {}", if change.is_empty() { "as written" } else { &change });
    let block = Block { label: &label, trial: Some(index), ..Block::of(Stage::FullStep, Role::Measured, WINDOW) };
    let failure = run_trial(session, settings, &block)?;
    session.recording.trials[index].failure = failure.map(|error| format!("failed: {error}"));
    Ok(began.elapsed().as_secs_f64())
}

fn run_trial(session: &mut Session, settings: Settings, block: &Block) -> Result<Option<String>, Stop> {
    if let Some(error) = session.command(Command::Configure(settings))? {
        return Ok(Some(error));
    }
    if let Some(error) = session.window(&Block { role: Role::LeadIn, ..*block }, 1 + u64::from(settings.workers), 0)? {
        return Ok(Some(error));
    }
    let pace = session.seconds_per_batch(Stage::FullStep, block.trial);
    let has_epochs = session.record().facts.loader.kind != LoaderKind::BuiltIn;
    let epoch = session
        .record()
        .facts
        .loader
        .batches_per_epoch
        .filter(|&batches| has_epochs && batches as f64 * pace <= SHORT_EPOCH);
    let usual = session.batches_for(block);
    match epoch {
        Some(batches) => session.window(block, (usual * WINDOWS as u64).next_multiple_of(batches.max(1)), 0),
        None => session.block(block, WINDOWS),
    }
}
