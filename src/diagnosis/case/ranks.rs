//! Sets the ranks of a job beside each other.

use super::Case;
use crate::diagnosis::estimate::{median, ratio};
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::evidence::gpu_load::{GpuLoad, settled_spans};
use crate::diagnosis::thresholds::{RANK_LAG, STALL};

/// One GPU of one rank.
#[derive(Debug, Clone, PartialEq)]
pub struct RankRow {
    pub rank: u32,
    /// For another rank. The job's bottleneck is that of the ranks that do not.
    pub waits: bool,
    pub seconds_per_batch: f64,
    pub data_wait_seconds: f64,
    /// With free data and no exchange of gradients.
    pub own_step_seconds: Option<f64>,
    pub device: Option<Device>,
    pub gpu_utilization: Option<f64>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Device {
    /// As nvidia-smi numbers it.
    Gpu(u32),
    /// As PyTorch names it.
    Torch(String),
}

/// One rank that holds the others up.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Lag {
    pub rank: u32,
    /// Its wait for data, or else its own step.
    pub own: f64,
    pub typical: f64,
    pub on_data: bool,
}

fn each<'a>(case: &Case<'a>) -> Vec<Evidence<'a>> {
    let recording = case.evidence.recording;
    recording.ranks.iter().filter_map(|record| Evidence::of(recording, record)).collect()
}

fn data_wait(evidence: &Evidence) -> f64 {
    evidence.full.wait + evidence.full.restart
}

fn own_step(evidence: &Evidence) -> Option<f64> {
    evidence.alone.as_ref().map(|alone| alone.step)
}

pub fn lag(case: &Case) -> Option<Lag> {
    let (ranks, on_data) = (each(case), case.ruling().is_data_side());
    let time = |evidence: &Evidence| if on_data { Some(data_wait(evidence)) } else { own_step(evidence) };
    let times: Vec<(u32, f64)> =
        ranks.iter().filter_map(|evidence| Some((evidence.record.rank, time(evidence)?))).collect();
    let (rank, own) = times.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let typical = median(times.iter().map(|time| time.1))?;
    // Ranks that are all short of data differ by chance, and the slowest hides the others' waits.
    let others_keep_up = || {
        let loaders = ranks.iter().map(|rank| rank.loading.wall / f64::from(rank.active_workers().max(1)));
        let slowest = case.evidence.loading.wall / f64::from(case.evidence.active_workers().max(1));
        median(loaders).is_some_and(|typical| typical <= (1.0 - 2.0 * RANK_LAG) * slowest)
    };
    let lags = own - typical >= RANK_LAG * case.evidence.full.total.mean && (!on_data || others_keep_up());
    lags.then_some(Lag { rank, own, typical, on_data })
}

/// The time that exchanging gradients adds to the slowest rank's own step, and its share of the step.
pub fn exchange(case: &Case) -> Option<(f64, f64)> {
    let together = case.evidence.cached.as_ref()?.step;
    let seconds = (together - each(case).iter().filter_map(own_step).reduce(f64::max)?).max(0.0);
    Some((seconds, ratio(seconds, together)?))
}

pub fn rows(case: &Case) -> Vec<RankRow> {
    let (ranks, slowest) = (each(case), lag(case).map(|lag| lag.rank));
    let mut rows = Vec::new();
    for evidence in &ranks {
        let (rank, model) = (evidence.record.rank, &evidence.facts.model);
        let is_fed = case.ruling().is_data_side() && data_wait(evidence) < STALL * evidence.full.total.mean;
        let waits = slowest.map_or(is_fed && rank != case.evidence.record.rank, |slowest| rank != slowest);
        let at_work = |utilization: f64| (utilization - evidence.share_waiting_for_ranks(&evidence.full)).max(0.0);
        let row = RankRow {
            rank,
            waits,
            seconds_per_batch: evidence.full.total.mean,
            data_wait_seconds: data_wait(evidence),
            own_step_seconds: own_step(evidence),
            device: model.devices.first().cloned().map(Device::Torch),
            gpu_utilization: evidence.record.gpu_utilization.map(at_work),
        };
        let loads = GpuLoad::of_each(evidence.recording, model, &settled_spans(&evidence.full.windows));
        if model.gpu_uuids.is_empty() || loads.is_empty() {
            rows.push(row);
            continue;
        }
        let with_gpu = |load: &GpuLoad| RankRow {
            device: Some(Device::Gpu(load.gpu.index)),
            gpu_utilization: load.utilization().map(at_work),
            ..row.clone()
        };
        rows.extend(loads.iter().map(with_gpu));
    }
    if rows.len() > 1 { rows } else { Vec::new() }
}
