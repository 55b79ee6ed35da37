//! Causes in the disk or the network under the data.

use super::figures::{Rates, Source, Supply};
use super::rule::{Rule, Side};
use super::{Cause, CauseId, Figures, Remedy};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::verdict::{Doubt, Ruling};
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::Process;
use crate::diagnosis::evidence::soak;
use crate::diagnosis::thresholds::NEIGHBOURS;
use crate::recording::machine::Neighbour;
use crate::recording::storage::StorageKind;

pub const RULES: &[Rule] = &[
    Rule::new(CauseId::SlowStorage, Side::Data, slow),
    Rule::new(CauseId::RemoteStorage, Side::Data, remote),
    // A disk that gives us less because it gives others more has not slowed down.
    Rule::new(CauseId::CompetingIo, Side::Data, competing_io)
        .superseding(|other| matches!(other, Figures::StorageSlowsDown { .. })),
    Rule::new(CauseId::StorageSlowsDown, Side::Data, slows_down),
    Rule::new(CauseId::DatasetExceedsMemory, Side::Either, exceeds_memory),
];

fn slow(case: &Case) -> Option<Cause> {
    let supply = short_supply(case).filter(|_| !case.evidence.is_remote())?;
    let remedy = match supply.source {
        Source::Mount(StorageKind::Nvme | StorageKind::Ssd) => Remedy::ShrinkOrRewriteSamples,
        _ => Remedy::FasterDisk,
    };
    Some(Cause::new(Figures::SlowStorage(supply), remedy).predicted(case, gain_from_free_storage(case)))
}

fn remote(case: &Case) -> Option<Cause> {
    let supply = short_supply(case).filter(|_| case.evidence.is_remote())?;
    let remedy = if supply.source == Source::Sockets { Remedy::FewerRoundTrips } else { Remedy::CopyLocally };
    Some(Cause::new(Figures::RemoteStorage(supply), remedy).predicted(case, gain_from_free_storage(case)))
}

fn gain_from_free_storage(case: &Case) -> f64 {
    case.data_gain(|pipeline| pipeline.scale_storage(0.0))
}

fn short_supply(case: &Case) -> Option<Supply> {
    let (evidence, loading) = (&case.evidence, &case.evidence.loading);
    // Below the larger part, storage is still worth naming if a faster one would gain something.
    if case.ruling() != Ruling::Storage && (loading.storage_share() < NEIGHBOURS || evidence.is_swapping()) {
        return None;
    }
    let source = match evidence.recording.data.as_ref().and_then(|data| data.mount.as_ref()) {
        _ if loading.uses_network => Source::Sockets,
        Some(mount) => Source::Mount(mount.kind),
        None => Source::Unknown,
    };
    let rates = |seconds_per_batch: f64| {
        let batches = evidence.ranks_on_node() / seconds_per_batch;
        Rates {
            bytes: evidence.bytes_per_batch().filter(|_| !loading.uses_network).map(|bytes| bytes * batches),
            files: Some(loading.files * batches).filter(|&files| files >= 1.0),
            batches,
        }
    };
    Some(Supply { source, delivered: rates(evidence.full.total.mean), needed: rates(evidence.free_step()) })
}

fn exceeds_memory(case: &Case) -> Option<Cause> {
    let recording = case.evidence.recording;
    let figures = Figures::DatasetExceedsMemory {
        data: recording.data.as_ref()?.bytes as f64,
        memory: recording.machine.usable_memory_bytes as f64,
        share_beyond: case.evidence.share_beyond_memory().filter(|&share| share > 0.0)?,
    };
    let cause = Cause::new(figures, Remedy::ShrinkDataOrAddMemory);
    match case.ruling() {
        Ruling::Storage => Some(cause.predicted(case, gain_from_free_storage(case))),
        Ruling::Unsure(Doubt::OnlyCached) => Some(cause),
        _ => None,
    }
}

fn competing_io(case: &Case) -> Option<Cause> {
    let (full, neighbours) = (&case.evidence.full, &case.evidence.recording.neighbours);
    let ours = full
        .rate(|usage| usage.storage_bytes)
        .filter(|_| case.ruling() == Ruling::Storage && !case.evidence.is_remote())?;
    // Without the device's own counter, another process may well be using another disk.
    let others = full.rate(|usage| usage.device_bytes)? - ours;
    let share = ratio(others, others + ours).filter(|&share| share >= NEIGHBOURS)?;
    // A process's counter does not say which disk it uses, so it is the one whose traffic fits.
    let misfit = |other: &&Neighbour| (other.disk_bytes_per_second - others).abs();
    let likeliest = neighbours.iter().min_by(|a, b| misfit(a).total_cmp(&misfit(b)));
    let process = likeliest.filter(|other| other.disk_bytes_per_second >= NEIGHBOURS * others).map(Process::from);
    let gain = case.data_gain(|pipeline| pipeline.scale_storage(1.0 - share));
    let figures = Figures::CompetingIo { process, rate: others, share };
    Some(Cause::new(figures, Remedy::StopOtherTraffic).predicted(case, gain))
}

fn slows_down(case: &Case) -> Option<Cause> {
    let shift = case.evidence.shift.as_ref().filter(|shift| shift.slower && case.ruling() == Ruling::Storage)?;
    let (rate_before, rate_after) = soak::disk_slowed(shift)?;
    let seconds_into_soak = soak::seconds_into(case.evidence.record, shift.at());
    let figures = Figures::StorageSlowsDown { rate_before, rate_after, seconds_into_soak };
    let gain = case.data_gain(|pipeline| pipeline.scale_storage(rate_after / rate_before));
    Some(Cause::new(figures, Remedy::CheckDiskHealth).predicted(case, gain))
}
