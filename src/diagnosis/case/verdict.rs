//! Names the bottleneck.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::diagnosis::estimate::{Estimate, ratio};
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::thresholds::*;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Bottleneck {
    DataLoading,
    DiskIo,
    Compute,
    #[default]
    Inconclusive,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ruling {
    DataLoading,
    Storage,
    Compute,
    /// The full step is slower than the cached one, but because each new shape is tuned or compiled anew.
    NewShapes,
    Unsure(Doubt),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Doubt {
    TooFewSteps,
    Noisy,
    /// The full step is slower than the cached one, but the loader is not why.
    Unexplained,
    /// The loader alone was slower than the full step that contains it.
    Conflict,
    /// The data exceeds memory, yet what was measured came from the cache.
    OnlyCached,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Judgement {
    pub ruling: Ruling,
    pub stall: Option<Estimate>,
    /// Whether more measuring could still change the ruling.
    pub open: bool,
}

impl Ruling {
    pub fn bottleneck(self) -> Bottleneck {
        match self {
            Ruling::DataLoading => Bottleneck::DataLoading,
            Ruling::Storage => Bottleneck::DiskIo,
            Ruling::Compute | Ruling::NewShapes => Bottleneck::Compute,
            Ruling::Unsure(_) => Bottleneck::Inconclusive,
        }
    }

    pub fn is_data_side(self) -> bool {
        matches!(self, Ruling::DataLoading | Ruling::Storage)
    }
}

pub fn judge(evidence: &Evidence) -> Judgement {
    let mut judgement = match evidence.growth {
        _ if evidence.is_sampled() => by_sampling(evidence),
        Some(_) => while_growing(evidence),
        None => by_subtraction(evidence),
    };
    if judgement.ruling.bottleneck() == Bottleneck::Compute {
        if loader_conflicts(evidence) {
            judgement.ruling = Ruling::Unsure(Doubt::Conflict);
        } else if saw_only_cached_samples(evidence) {
            judgement.ruling = Ruling::Unsure(Doubt::OnlyCached);
        }
    }
    judgement
}

fn by_sampling(evidence: &Evidence) -> Judgement {
    let stall = evidence.sampled_stall;
    let ruling = match stall.and_then(|stall| Some((stall.mean, stall.margin?))) {
        None => Ruling::Unsure(Doubt::TooFewSteps),
        Some((mean, margin)) if margin > BORDERLINE_MARGIN.max((mean - STALL).abs()) => Ruling::Unsure(Doubt::Noisy),
        Some((mean, _)) if mean >= STALL => data_side(evidence, evidence.full.wait),
        Some(_) => Ruling::Compute,
    };
    Judgement { ruling, stall, open: matches!(ruling, Ruling::Unsure(_)) }
}

/// Two stages of a step that grows differ by when they ran, so only the wait tells what the data costs.
fn while_growing(evidence: &Evidence) -> Judgement {
    let waiting = evidence.full.wait + evidence.full.restart;
    let stall = Estimate { mean: waiting / evidence.full.total.mean, margin: None };
    let ruling = if stall.mean >= STALL { data_side(evidence, waiting) } else { Ruling::Compute };
    Judgement { ruling, stall: Some(stall), open: false }
}

fn by_subtraction(evidence: &Evidence) -> Judgement {
    let (full, waiting) = (evidence.full.total, evidence.full.wait + evidence.full.restart);
    let share = evidence.cached.as_ref().and_then(|cached| cached.total.over(&full));
    let Some(share) = share else {
        return Judgement { ruling: Ruling::Unsure(Doubt::TooFewSteps), stall: None, open: true };
    };
    let stall = Estimate { mean: (1.0 - share.mean).max(0.0), margin: share.margin };
    let (gap, contention) = (stall.mean * full.mean, evidence.most_contention());
    let possible = (waiting + contention) / full.mean;
    let bounded = Estimate { mean: stall.mean.min(possible), margin: stall.margin.map(|margin| margin.min(possible)) };
    let above = stall.low().is_some_and(|low| low >= STALL);
    let below = share.margin.is_some_and(|margin| 1.0 - share.mean + margin < STALL);
    let borderline = stall.margin.is_some_and(|margin| margin <= BORDERLINE_MARGIN);
    let new_shapes: u64 = evidence.full.windows.iter().map(|window| window.times.new_shapes).sum();
    let reshapes = new_shapes as f64 >= NEW_SHAPES * evidence.full.batches() as f64;
    let contended = contention >= EXPLAINED * gap && (evidence.loads_in_threads() || step_lacks_cores(evidence, gap));
    let waits: Vec<(f64, f64)> =
        evidence.full.windows.iter().map(|window| (window.times.wait, window.times.seconds)).collect();
    let wait_margin = Estimate::of_ratio(&waits).and_then(|share| share.margin);
    let stalls = above || (borderline && stall.mean >= STALL);
    let (ruling, stall, open) = if stalls && (waiting >= EXPLAINED * gap || contended) && possible >= HARMLESS_LOADER {
        (data_side(evidence, gap), stall, false)
    } else if stalls && reshapes {
        let waiting = Estimate { mean: (waiting / full.mean).min(stall.mean), margin: bounded.margin };
        (Ruling::NewShapes, waiting, false)
    } else if stalls && full.relative_margin() < Some(1.0) {
        // With a wider margin the ratio's own means nothing, and the gap may be one slow window.
        (Ruling::Unsure(Doubt::Unexplained), stall, true)
    } else if below
        || borderline
        || possible < HARMLESS_LOADER
        || wait_margin.is_some_and(|margin| possible + margin < STALL)
    {
        (Ruling::Compute, bounded, reshapes && stall.mean >= STALL)
    } else if let Some(waited) =
        by_waiting(evidence, stall, Estimate { mean: waiting / full.mean, margin: wait_margin })
    {
        (if waited.mean < STALL { Ruling::Compute } else { data_side(evidence, waiting) }, waited, false)
    } else {
        (Ruling::Unsure(if stall.margin.is_some() { Doubt::Noisy } else { Doubt::TooFewSteps }), stall, true)
    };
    Judgement { ruling, stall: Some(stall), open }
}

/// Where one thread loads and then computes on the CPU, the wait is the stall, and a drifting machine moves it far less.
fn by_waiting(evidence: &Evidence, stall: Estimate, waited: Estimate) -> Option<Estimate> {
    let computes = evidence.cached.as_ref()?.rate(|usage| usage.cpu) >= Some(CORES_BUSY);
    let agrees = (stall.mean - waited.mean).abs() <= stall.margin?;
    let is_clear = waited.margin? <= BORDERLINE_MARGIN.max((waited.mean - STALL).abs());
    (computes && evidence.loads_and_computes_in_turn() && agrees && is_clear).then_some(waited)
}

fn step_lacks_cores(evidence: &Evidence, gap: f64) -> bool {
    let held_back = evidence.full.per_batch(|usage| Some(usage.trainer_run_queue? + usage.throttled.unwrap_or(0.0)));
    evidence.cores_are_full(&evidence.full) || held_back >= Some(EXPLAINED / 2.0 * gap)
}

fn data_side(evidence: &Evidence, gap: f64) -> Ruling {
    // Beyond the making of its first batch, a restart is the workers' own doing.
    let startup = (evidence.full.restart - evidence.boundary.per_batch(Some(evidence.loading.wall))).max(0.0);
    // A step that is slowed meanwhile waits less, though the workers are no faster for it.
    let supply = ratio(evidence.loading.wall, evidence.active_workers().into()).unwrap_or(0.0);
    let wait = (evidence.full.wait - evidence.loading.in_training_thread()).max(supply - evidence.free_step());
    let fetching = ratio(wait + evidence.full.restart - startup, gap).unwrap_or(0.0).min(1.0);
    let on_storage = evidence.loading.storage_share() * fetching >= STORAGE;
    if on_storage && !evidence.is_swapping() { Ruling::Storage } else { Ruling::DataLoading }
}

fn loader_conflicts(evidence: &Evidence) -> bool {
    let loader = evidence.loader_only.as_ref().and_then(|pace| pace.total.low());
    loader.is_some_and(|loader| loader > LOADER_CONFLICT * evidence.full.total.mean)
}

pub fn saw_only_cached_samples(evidence: &Evidence) -> bool {
    let missed = || {
        let whole = ratio(evidence.recording.data.as_ref()?.bytes as f64, evidence.boundary.batches_per_epoch?);
        // Reads through a mapping are not requests, and a loader may read only a part of each file.
        let requested = evidence.full.per_batch(|usage| usage.requested_bytes);
        let wanted = whole.into_iter().chain(requested).reduce(f64::min)?;
        ratio(evidence.full.per_batch(|usage| usage.storage_bytes)?, wanted)
    };
    let in_memory = |data: &crate::recording::machine::DataSet| {
        data.mount.as_ref().is_some_and(|mount| mount.kind == crate::recording::storage::StorageKind::Memory)
    };
    let expected = evidence.share_beyond_memory().unwrap_or(0.0);
    let can_tell = !evidence.is_remote() && !evidence.recording.data.as_ref().is_some_and(in_memory);
    can_tell && evidence.recording.cold != Some(Ok(())) && expected > 0.0 && missed().unwrap_or(0.0) < expected / 2.0
}
