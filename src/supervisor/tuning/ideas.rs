//! Which changes are worth a trial.

use crate::diagnosis::case::Case;
use crate::diagnosis::causes::{self, Remedy};
use crate::diagnosis::step_ideas;
use crate::diagnosis::thresholds::{AS_GOOD, LARGE_PART};
use crate::recording::Engine;
use crate::recording::change::{Change, DEFAULT_PREFETCH_FACTOR};

/// Changes that are tried together.
type Idea = Vec<Change>;

pub struct Ideas {
    /// From the cheapest to the dearest.
    pub for_the_loader: Vec<Idea>,
    /// Whatever else a cause advises, so that a new change needs no line here.
    pub others: Vec<Idea>,
}

impl Ideas {
    pub fn of(case: &Case) -> Ideas {
        let mut advised = advised(case);
        let for_the_loader = for_the_loader(case, &advised);
        let is_new = |change: &Change| !for_the_loader.iter().flatten().any(|known| known.is_same_kind(*change));
        // With --data the only setting that has a flag is the number of workers.
        advised.retain(|idea| case.evidence.recording.engine == Engine::Script && idea.iter().any(is_new));
        Ideas { for_the_loader, others: advised }
    }
}

fn advised(case: &Case) -> Vec<Idea> {
    let remedies = causes::detect(case).into_iter().filter_map(|cause| cause.remedy);
    remedies
        .filter_map(|remedy| if let Remedy::Change { changes, .. } = remedy { Some(changes) } else { None })
        .filter(|changes| !changes.iter().any(|change| change.is_of_step()))
        .collect()
}

fn for_the_loader(case: &Case, advised: &[Idea]) -> Vec<Idea> {
    let evidence = &case.evidence;
    let engine = evidence.recording.engine;
    let mut ideas: Vec<Idea> = Vec::new();
    let has_pools = evidence.workers() > 0 && evidence.loading.helper_cpu >= LARGE_PART * evidence.loading.cpu;
    if engine != Engine::Tch && has_pools {
        ideas.push(vec![Change::CapThreads]);
    }
    let keep_workers = Change::PersistentWorkers(true);
    // Restarts would otherwise count against every trial of more workers.
    let restarts_matter = evidence.full.total.mean > AS_GOOD * (evidence.full.total.mean - evidence.full.restart);
    if engine == Engine::Script && restarts_matter {
        ideas.push(vec![keep_workers]);
    }
    for workers in worker_counts(case, advised) {
        // The stock recipe always keeps its workers.
        let always_kept = (engine == Engine::Python).then_some(keep_workers);
        ideas.push([Change::Workers(workers)].into_iter().chain(always_kept).collect());
    }
    if engine == Engine::Script {
        ideas.push(vec![keep_workers]);
        if case.ruling().is_data_side() {
            let factor = evidence.facts.loader.prefetch_factor.unwrap_or(DEFAULT_PREFETCH_FACTOR);
            ideas.push(vec![Change::PrefetchFactor(2 * factor)]);
        }
        if evidence.facts.model.is_on_cuda() {
            ideas.push(vec![Change::PinMemory(true)]);
        }
    }
    ideas
}

fn worker_counts(case: &Case, advised: &[Idea]) -> Vec<u32> {
    let evidence = &case.evidence;
    let (now, cores) = (evidence.workers(), evidence.cores().ceil() as u32);
    let mut counts = vec![case.pipeline.best_workers(u32::MAX)];
    for change in advised.iter().flatten() {
        if let Change::Workers(workers) = change {
            counts.push(*workers);
        }
    }
    if case.ruling().is_data_side() {
        counts.extend([cores, (2 * now).clamp(2, 2 * cores.max(2))]);
        counts.extend((evidence.cores_are_full(&evidence.full) && now > 1).then_some(now / 2));
    } else if !only_disturbs_the_step(case) {
        counts.push(now + 1);
    }
    counts.sort_unstable();
    counts
}

/// Whether a first worker, which saves at most the fetch, is not worth its trial. The fork changes the heap for good, and
/// with it the time of the step that is tried next.
fn only_disturbs_the_step(case: &Case) -> bool {
    let (evidence, full) = (&case.evidence, case.evidence.full.total.mean);
    evidence.workers() == 0 && AS_GOOD * (full - evidence.loading.wall) > full && !step_ideas::of(case, true).is_empty()
}
