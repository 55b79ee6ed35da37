//! Causes in the disk or the network under the data.

use crate::diagnosis::case::Case;
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::findings::Cause;
use crate::diagnosis::soak;
use crate::diagnosis::thresholds::NEIGHBOURS;
use crate::diagnosis::verdict::{Doubt, Ruling};
use crate::recording::machine::Neighbour;
use crate::recording::storage::StorageKind;
use crate::units::{bytes, bytes_per_second, count, duration, percent};

pub fn slow_or_remote(case: &Case) -> Option<Cause> {
    let evidence = &case.evidence;
    // Below the larger part, storage is still worth naming if a faster one would gain something.
    if case.ruling() != Ruling::Storage && (evidence.loading.storage_share() < NEIGHBOURS || evidence.is_swapping()) {
        return None;
    }
    let mount = evidence.recording.data.as_ref().and_then(|data| data.mount.as_ref());
    let rates = |seconds: f64| {
        let each = evidence.ranks_on_node() / seconds;
        let files = Some(evidence.loading.files * each).filter(|&files| files >= 1.0);
        let files = files.map(|files| format!("{} files/s", count(files.round() as u64)));
        let volume =
            evidence.bytes_per_batch().filter(|_| !evidence.loading.uses_network).map(|b| bytes_per_second(b * each));
        let samples = || format!("{:.1} batches/s", each);
        volume.into_iter().chain(files).reduce(|a, b| format!("{a} and {b}")).unwrap_or_else(samples)
    };
    let what = match mount {
        _ if evidence.loading.uses_network => "network",
        Some(mount) => mount.label(),
        None => "storage",
    };
    let found = format!(
        "The {what} delivers {}, and the step needs {}.",
        rates(evidence.full.total.mean),
        rates(evidence.free_step())
    );
    let (id, fix) = match mount.map(|mount| mount.kind) {
        _ if evidence.is_remote() => {
            ("remote_storage", "Copy the data to a local disk first, or pack it into a few large files.")
        }
        Some(StorageKind::Nvme | StorageKind::Ssd) => (
            "slow_storage",
            "Store the samples smaller. stallcheck data DIR --scratch DIR shows whether rewriting them helps.",
        ),
        _ => ("slow_storage", "Move the data to a faster disk, such as a local SSD, or store the samples smaller."),
    };
    Some(Cause::new(id, found, fix).predicted(case.data_gain(|pipeline| pipeline.scale_storage(0.0))))
}

pub fn exceeds_memory(case: &Case) -> Option<Cause> {
    let (evidence, recording) = (&case.evidence, case.evidence.recording);
    let beyond = evidence.share_beyond_memory().filter(|&share| share > 0.0)?;
    let found = format!(
        "The data is {}, and {} of memory is free to cache it, so every epoch reads at least {} of it from storage.",
        bytes(recording.data.as_ref()?.bytes as f64),
        bytes(recording.machine.usable_memory_bytes as f64),
        percent(beyond)
    );
    let cause =
        Cause::new("dataset_exceeds_memory", found, "Store it smaller (float16, uint8, compressed), or add memory.");
    match case.ruling() {
        Ruling::Storage => Some(cause.predicted(case.data_gain(|pipeline| pipeline.scale_storage(0.0)))),
        Ruling::Unsure(Doubt::OnlyCached) => Some(cause),
        _ => None,
    }
}

pub fn competing_io(case: &Case) -> Option<Cause> {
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
    let who = likeliest.filter(|other| other.disk_bytes_per_second >= NEIGHBOURS * others);
    let who = who.map_or("Something else".into(), |other| format!("{} (pid {})", other.name, other.pid));
    let found =
        format!("{who} moves {} on the same disk, {} of its traffic.", bytes_per_second(others), percent(share));
    let gain = case.data_gain(|pipeline| pipeline.scale_storage(1.0 - share));
    Some(Cause::new("competing_io", found, "Stop it, or give it another disk.").predicted(gain))
}

pub fn slows_down(case: &Case) -> Option<Cause> {
    let change = case.evidence.change.as_ref().filter(|change| change.slower && case.ruling() == Ruling::Storage)?;
    let (before, after) = soak::disk_slowed(change).filter(|_| competing_io(case).is_none())?;
    let found = format!(
        "The disk gave {} at first, and {} from {} into the soak.",
        bytes_per_second(before),
        bytes_per_second(after),
        duration(soak::seconds_into(case.evidence.record, change.at()))
    );
    let fix = "Check its temperature and health (SMART), or a cloud volume's burst credits. \
               stallcheck data DIR --scratch DIR shows whether fresh copies read faster.";
    let gain = case.data_gain(|pipeline| pipeline.scale_storage(after / before));
    Some(Cause::new("storage_slows_down", found, fix).predicted(gain))
}
