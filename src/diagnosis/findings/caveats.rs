//! What limits a verdict, and the readings that it rests on.

use crate::diagnosis::case::Case;
use crate::diagnosis::case::verdict::{self, Ruling};
use crate::diagnosis::evidence::periodic::{self, Beat, Rollout, Whereabouts};
use crate::diagnosis::evidence::shift;
use crate::diagnosis::thresholds::{HARMLESS_LOADER, LARGE_PART, READ_AGAIN};
use crate::recording::Engine;
use crate::recording::facts::{Hazard, LoaderKind, Setting};
use crate::recording::periodic::{EarlyEnd, ScheduledWork};

#[derive(Debug, Clone, PartialEq)]
pub enum Caveat {
    /// The loader was stallcheck's, and not the user's.
    TunedLoader,
    StockLoader,
    LaterEpochs(LaterEpochs),
    WarmedUp {
        seconds_per_batch_at_first: f64,
    },
    ColdFailed {
        reason: String,
    },
    OnlyCachedSamples,
    /// In seconds for one batch.
    UnexplainedWait {
        wait: f64,
        unexplained: f64,
    },
    FedFromOutside,
    /// Each worker may yield the whole stream.
    DuplicatedSamples,
    /// More workers would help, but the package ignores this setting.
    WorkersOverridden(Setting),
    /// A tf.data pipeline has a cache, which may not have been full.
    CacheMayFill,
    /// With the generator that `--loader` could name.
    OnlySampled(Option<String>),
    NotReached(ScheduledWork),
    /// The script was still between two epochs after this many seconds.
    EpochEndUnfinished(f64),
    OnlyObserved,
    /// Their load cannot be put down to the watched job.
    GpusShared,
}

/// What becomes of a run that waits for storage, once the data has been read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LaterEpochs {
    ExceedMemory { data_bytes: f64, at_best: Length },
    ReadAgain,
    Cached { data_bytes: f64, then: Length, remote: bool },
}

/// In seconds, and for a batch where the epoch's length is unknown.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Length {
    Epoch(f64),
    Batch(f64),
}

/// Times are in seconds.
#[derive(Debug, Clone, PartialEq)]
pub enum Ground {
    Staged,
    FetchesPerStep(f64),
    /// What the loop does between its steps, and how many lie between two times.
    Periodic {
        whereabouts: Whereabouts,
        seconds: f64,
        every: f64,
        beat: Beat,
    },
    /// In this many steps of a loop with no epochs.
    NoPeriodicWork(u64),
    /// `hidden` is the part of the wait that costs nothing, because the device works on meanwhile.
    WaitForBatch {
        seconds: f64,
        hidden: Option<f64>,
    },
    Rollout(Rollout),
    MakingBatch {
        wall: f64,
        cpu: f64,
        storage: f64,
        run_queue: Option<f64>,
    },
    BetweenEpochs {
        script: f64,
        restart: Option<f64>,
    },
    NoEpochEnded,
    BlockedOnFiles {
        threads: f64,
    },
}

pub fn of(case: &Case) -> Vec<Caveat> {
    let (evidence, recording) = (&case.evidence, case.evidence.recording);
    let mut caveats = Vec::new();
    match recording.engine {
        Engine::Tch => caveats.push(Caveat::TunedLoader),
        Engine::Python => caveats.push(Caveat::StockLoader),
        Engine::Script | Engine::Observed => {}
    }
    if evidence.is_sampled() {
        caveats.push(Caveat::OnlySampled(evidence.facts.loader.generator.clone()));
    }
    caveats.extend(periodic::not_reached(evidence.record).cloned().map(Caveat::NotReached));
    let unfinished = evidence.chores.iter().filter(|chore| !chore.finished);
    caveats.extend(unfinished.map(|chore| Caveat::EpochEndUnfinished(chore.seconds)));
    match case.unexplained_wait() {
        Some(_) if evidence.is_fed_from_outside() => caveats.push(Caveat::FedFromOutside),
        Some(unexplained) => caveats.push(Caveat::UnexplainedWait { wait: evidence.full.wait, unexplained }),
        None => caveats.extend(later_epochs(case).map(Caveat::LaterEpochs)),
    }
    let sped_up = evidence.shift.as_ref().filter(|shift| !shift.slower);
    if let Some(early) = sped_up.and_then(|shift| shift::step_time(&shift.before)) {
        caveats.push(Caveat::WarmedUp { seconds_per_batch_at_first: early.mean });
    }
    if let Some(Err(reason)) = &recording.cold {
        caveats.push(Caveat::ColdFailed { reason: reason.clone() });
    }
    if case.ruling() == Ruling::DataLoading && verdict::saw_only_cached_samples(evidence) {
        caveats.push(Caveat::OnlyCachedSamples);
    }
    let loader = &evidence.facts.loader;
    if loader.pipeline.as_ref().is_some_and(|pipeline| pipeline.caches) && case.ruling().is_data_side() {
        caveats.push(Caveat::CacheMayFill);
    }
    if loader.has_fixed_workers() && case.ruling().is_data_side() && case.advised_workers() > evidence.workers() {
        caveats.extend(loader.workers_setting.clone().map(Caveat::WorkersOverridden));
    }
    if evidence.facts.loader.hazards.contains(&Hazard::UnshardedStream) && evidence.workers() > 1 {
        caveats.push(Caveat::DuplicatedSamples);
    }
    caveats
}

fn later_epochs(case: &Case) -> Option<LaterEpochs> {
    let evidence = &case.evidence;
    let data_bytes = evidence.recording.data.as_ref().filter(|_| case.ruling() == Ruling::Storage)?.bytes as f64;
    let beyond = evidence.share_beyond_memory()?;
    let seconds = evidence.full.total.mean / case.data_gain(|pipeline| pipeline.scale_storage(beyond));
    let length = evidence.boundary.batches_per_epoch.map_or(Length::Batch(seconds), |n| Length::Epoch(seconds * n));
    let from_storage: f64 = evidence.record.windows.iter().filter_map(|window| window.usage.storage_bytes).sum();
    Some(if beyond > 0.0 {
        LaterEpochs::ExceedMemory { data_bytes, at_best: length }
    } else if evidence.recording.cold.is_none() && from_storage >= READ_AGAIN * data_bytes {
        LaterEpochs::ReadAgain
    } else {
        LaterEpochs::Cached { data_bytes, then: length, remote: evidence.is_remote() }
    })
}

pub fn grounds(case: &Case) -> Vec<Ground> {
    let (evidence, loading) = (&case.evidence, &case.evidence.loading);
    let (loader, mut grounds) = (&evidence.facts.loader, Vec::new());
    if evidence.cached.is_some() {
        grounds.push(Ground::Staged);
    }
    grounds.extend(loader.fetches_per_step.map(Ground::FetchesPerStep));
    if !evidence.is_sampled() {
        let seconds = evidence.full.wait + evidence.full.restart;
        let cost = case.judgement.stall.map_or(seconds, |stall| stall.mean * evidence.full.total.mean);
        let is_notable =
            |&hidden: &f64| hidden >= LARGE_PART * seconds && hidden >= HARMLESS_LOADER * evidence.full.total.mean;
        let hidden = Some(seconds - cost).filter(|hidden| is_notable(hidden) && !evidence.loads_and_computes_in_turn());
        grounds.push(Ground::WaitForBatch { seconds, hidden });
    }
    if loading.wall > 0.0 {
        let (wall, cpu, storage, run_queue) = (loading.wall, loading.cpu, loading.storage, loading.run_queue);
        grounds.push(Ground::MakingBatch { wall, cpu, storage, run_queue });
    }
    let chores = periodic::between_steps(evidence.record);
    let is_known = periodic::passed_endless_epoch(evidence.record)
        || evidence.record.early_end == Some(EarlyEnd::NothingFollows)
        || loader.kind == LoaderKind::BuiltIn;
    let has_epochs = loader.rebuilding.is_none()
        && (loader.batches_per_epoch.is_some() || !matches!(loader.kind, LoaderKind::Custom | LoaderKind::Inline));
    grounds.extend(match evidence.boundary.epoch_end {
        Some(script) => Some(Ground::BetweenEpochs { script, restart: evidence.boundary.restart }),
        None if is_known => None,
        None if has_epochs => Some(Ground::NoEpochEnded),
        None => chores.is_empty().then(|| Ground::NoPeriodicWork(periodic::steps_taken(evidence.record))),
    });
    grounds.extend(chores.iter().map(|chore| match chore.as_rollout() {
        Some(rollout) => Ground::Rollout(rollout),
        None => Ground::Periodic {
            whereabouts: chore.whereabouts(),
            seconds: chore.seconds,
            every: chore.every,
            beat: chore.beat,
        },
    }));
    grounds
}
