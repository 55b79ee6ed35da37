//! `--tune`: tries other loader settings in the running loop, between runs of the script's own.

use super::job::Job;
use super::session::{Command, Session};
use super::stop::Stop;
use super::window_planner::Block;
use crate::diagnosis::case::Case;
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::thresholds::{AS_GOOD, LARGE_PART};
use crate::diagnosis::{settings, trials};
use crate::recording::change::{Change, DEFAULT_PREFETCH_FACTOR};
use crate::recording::facts::{LoaderKind, Settings};
use crate::recording::timing::Stage;
use crate::recording::{Engine, Role, Trial, TrialFailure};
use crate::report::wording::Wording;

const WINDOW: f64 = 0.4;
const WINDOWS: usize = 3;
/// An epoch that takes no longer than this is run whole, so that its restart is measured and not inferred.
const SHORT_EPOCH: f64 = 4.0;
const CONFIRMATIONS: usize = 2;

/// Tried on top of the best changes so far.
type Idea = Vec<Change>;

pub fn tune(session: &mut Session, job: &Job) -> Result<(), Stop> {
    let Some(ideas) = Evidence::of_job(&session.recording).map(|evidence| ideas(&Case::new(evidence))) else {
        return Ok(());
    };
    let own = session.record().facts.loader.settings();
    if !session.recording.ranks.iter().all(|record| record.facts.loader.tunable) {
        session.recording.trials.push(Trial { failure: Some(TrialFailure::NotTunable), ..Trial::default() });
        return Ok(());
    }
    let reserve = session.time_left();
    session.trainers.deadline += job.budget();
    let best = |session: &Session| Evidence::of_job(&session.recording).and_then(|evidence| trials::winner(&evidence));
    let mut longest = attempt(session, &[], false)?;
    let ceiling = Evidence::of_job(&session.recording).and_then(|evidence| Case::new(evidence).max_speedup());
    for idea in ideas {
        if best(session).zip(ceiling).is_some_and(|(best, ceiling)| AS_GOOD * best.speedup.mean >= ceiling) {
            break;
        }
        let so_far = best(session).map(|best| best.changes).unwrap_or_default();
        let wanted = own.net_changes(&[so_far, idea].concat());
        if session.recording.trials.iter().any(|trial| trial.changes == wanted) {
            continue;
        }
        let objection =
            Evidence::of_job(&session.recording).and_then(|evidence| settings::objection(&evidence, &wanted));
        let late = || (session.time_left() - reserve < 3.0 * longest).then_some(TrialFailure::OutOfTime);
        if let Some(failure) = objection.or_else(late) {
            session.recording.trials.push(Trial { changes: wanted, confirms: false, failure: Some(failure) });
            continue;
        }
        longest = longest.max(attempt(session, &wanted, false)?).max(attempt(session, &[], false)?);
    }
    for _ in 0..CONFIRMATIONS {
        if let Some(winner) = best(session).filter(|_| session.time_left() - reserve / 2.0 > 3.0 * longest) {
            attempt(session, &winner.changes, true)?;
            attempt(session, &[], true)?;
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
        ideas.push(vec![Change::CapThreads]);
    }
    let keep_workers = || vec![Change::PersistentWorkers(true)];
    // Restarts would otherwise count against every trial of more workers.
    let restarts_matter = evidence.full.total.mean > AS_GOOD * (evidence.full.total.mean - evidence.full.restart);
    ideas.extend((has_settings && restarts_matter).then(keep_workers));
    for workers in counts {
        let always_kept = (engine == Engine::Python).then_some(Change::PersistentWorkers(true));
        ideas.push([Change::Workers(workers)].into_iter().chain(always_kept).collect());
    }
    if has_settings {
        ideas.push(keep_workers());
        if case.ruling().is_data_side() {
            let factor = evidence.facts.loader.prefetch_factor.unwrap_or(DEFAULT_PREFETCH_FACTOR);
            ideas.push(vec![Change::PrefetchFactor(2 * factor)]);
        }
        if evidence.facts.model.devices.iter().any(|device| device.starts_with("cuda")) {
            ideas.push(vec![Change::PinMemory(true)]);
        }
    }
    ideas
}

/// Returns how long it took.
fn attempt(session: &mut Session, changes: &[Change], confirms: bool) -> Result<f64, Stop> {
    let (began, index) = (std::time::Instant::now(), session.recording.trials.len());
    session.recording.trials.push(Trial { changes: changes.to_vec(), confirms, failure: None });
    let settings = session.record().facts.loader.settings().with(changes);
    let change = Wording::of(&session.recording).changes(changes);
    let label = format!("tuning, {}", if change.is_empty() { "as written" } else { &change });
    let block = Block { label: &label, trial: Some(index), ..Block::of(Stage::FullStep, Role::Measured, WINDOW) };
    let failure = run_trial(session, settings, &block)?;
    session.recording.trials[index].failure = failure.map(TrialFailure::Failed);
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
