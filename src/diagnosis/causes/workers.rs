//! Causes in the number of workers, and in how they are started.

use super::figures::Surplus;
use super::rule::{Priority, Rule, Side};
use super::{Cause, CauseId, Figures, Remedy, keras};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::trials::Credit;
use crate::diagnosis::thresholds::WORTH_FIXING;
use crate::recording::change::Toggle;
use crate::recording::facts::{Hazard, LoaderKind};

pub const RULES: &[Rule] = &[
    Rule::new(CauseId::TooFewWorkers, Side::Data, too_few_workers),
    Rule::new(CauseId::TooManyWorkers, Side::Data, too_many_workers).ranked(Priority::AfterWaste),
    Rule::new(CauseId::IdleWorkers, Side::Data, idle_workers),
    Rule::new(CauseId::WorkerStartup, Side::Data, worker_startup).ranked(Priority::Waste),
];

fn too_few_workers(case: &Case) -> Option<Cause> {
    let (evidence, loader) = (&case.evidence, &case.evidence.facts.loader);
    let (now, wanted) = (evidence.workers(), case.advised_workers());
    let credit = case.credit(|change| matches!(change, Toggle::Workers(workers) if workers > now));
    if (wanted <= now && !matches!(credit, Credit::Gained(_)))
        || evidence.active_workers() < now
        || loader.has_fixed_workers()
        || loader.hazards.contains(&Hazard::DataOnGpu)
    {
        return None;
    }
    let figures = Figures::TooFewWorkers {
        workers: now,
        fetch: evidence.loading.wall,
        cores: evidence.cores(),
        for_each_rank: evidence.ranks_on_node() > 1.0,
        threads: match loader.workers {
            Some(threads) if threads > now => threads,
            _ if evidence.loads_in_threads() => loader.threads(),
            _ => 0,
        },
    };
    let remedy = match loader.kind {
        LoaderKind::Custom if loader.queue.is_some() => Remedy::ReplaceQueue { workers: wanted },
        LoaderKind::Custom => Remedy::UseDataLoader { loader: loader.name.clone(), workers: wanted },
        _ if loader.is_keras() => keras::more_workers(case, wanted)?,
        _ => Remedy::change(case, vec![Toggle::Workers(wanted)]),
    };
    let gain = case.data_gain(|pipeline| pipeline.set_workers(wanted));
    Some(Cause::new(figures, remedy).at(loader.place.as_ref()).predicted(case, gain).tried(case, credit))
}

fn idle_workers(case: &Case) -> Option<Cause> {
    let (active, workers) = (case.evidence.active_workers(), case.evidence.workers());
    let cause = Cause::new(Figures::IdleWorkers { active, workers }, Remedy::ShardStream { shards: workers });
    let gain = case.data_gain(|pipeline| pipeline.set_workers(workers));
    (active < workers).then(|| cause.at(case.evidence.facts.loader.place.as_ref()).predicted(case, gain))
}

fn worker_startup(case: &Case) -> Option<Cause> {
    let (evidence, loader) = (&case.evidence, &case.evidence.facts.loader);
    let restart =
        evidence.boundary.restart.filter(|_| evidence.workers() > 0 && loader.persistent_workers == Some(false))?;
    let restart = restart - evidence.sampler_start().min(restart);
    let epoch = evidence.full.total.mean * evidence.boundary.batches_per_epoch?;
    // Workers that are kept still have to make their first batches.
    let gain = case.data_gain(|pipeline| pipeline.startup = 0.0);
    if gain < WORTH_FIXING {
        return None;
    }
    let keep = Toggle::PersistentWorkers(true);
    let cause = Cause::new(Figures::WorkerStartup { restart, epoch }, Remedy::change(case, vec![keep]));
    Some(cause.at(loader.place.as_ref()).predicted(case, gain).tried(case, case.credit(|change| change == keep)))
}

fn too_many_workers(case: &Case) -> Option<Cause> {
    let (evidence, loading, pipeline) = (&case.evidence, &case.evidence.loading, &case.pipeline);
    let now = evidence.workers();
    // A named loader may have no setting for them, and stallcheck's own needs one.
    let loader = &evidence.facts.loader;
    if loader.kind == LoaderKind::Custom || loader.is_keras() || loader.has_fixed_workers() {
        return None;
    }
    let fewest = u32::from(evidence.facts.loader.kind == LoaderKind::BuiltIn);
    let seconds = |workers: u32| pipeline.with(|pipeline| pipeline.set_workers(workers)).seconds();
    // Of equals, the most that have a core each.
    let most = now.checked_sub(1)?.min(evidence.cores().ceil() as u32);
    let wanted = (fewest..=most).rev().min_by(|&a, &b| seconds(a).total_cmp(&seconds(b)))?;
    let gain = case.data_gain(|pipeline| pipeline.set_workers(wanted));
    let credit = case.credit(|change| matches!(change, Toggle::Workers(workers) if workers < now));
    if gain < WORTH_FIXING && !matches!(credit, Credit::Gained(_)) {
        return None;
    }
    let surplus = match evidence.boundary.restart {
        _ if gain < WORTH_FIXING => Surplus::Measured,
        Some(restart) if pipeline.startup > loading.receiving => Surplus::SlowToStart { restart },
        _ => Surplus::HandOver { fetch: loading.wall, receiving: loading.receiving },
    };
    let figures = Figures::TooManyWorkers { workers: now, cores: evidence.cores(), surplus };
    let cause = Cause::new(figures, Remedy::change(case, vec![Toggle::Workers(wanted)]));
    Some(cause.at(evidence.facts.loader.place.as_ref()).predicted(case, gain).tried(case, credit))
}
