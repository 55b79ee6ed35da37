//! Loader settings: which would be unsafe, and how each framework spells them.

use super::evidence::Evidence;
use crate::recording::Engine;
use crate::recording::facts::{Facts, Hazard, LoaderKind, Settings};
use crate::units::bytes;

/// Of free memory, the most that more workers and their batches may take.
const MEMORY_SHARE: f64 = 0.7;
/// Batches in flight beside the queued ones: one in the step, and one being replaced.
const BATCHES_IN_USE: f64 = 2.0;

/// What must change in the script before these settings give the same training.
pub fn prerequisite(facts: &Facts, wanted: &Settings) -> Option<&'static str> {
    let own = facts.loader.settings();
    facts.loader.hazards.iter().find_map(|hazard| match hazard {
        Hazard::UnshardedStream if wanted.workers.max(1) != own.workers.max(1) => Some(
            "split the stream between workers with torch.utils.data.get_worker_info(), or each yields every sample",
        ),
        Hazard::OpenHdf5Handle if wanted.workers > own.workers => {
            Some("open the HDF5 file in __getitem__, not in __init__, or the workers share one handle")
        }
        Hazard::NoMainGuard if wanted.workers > own.workers => {
            Some("put the training code under if __name__ == \"__main__\":, or each worker runs the script again")
        }
        Hazard::SetEpoch if wanted.persistent_workers && !own.persistent_workers => {
            Some("keep the data set's epoch in shared memory, or persistent workers miss set_epoch")
        }
        _ => None,
    })
}

/// What the batches on their way from the workers take.
pub fn queued_bytes(facts: &Facts, settings: &Settings) -> f64 {
    let queued = f64::from(settings.workers * settings.prefetch_factor.unwrap_or(2));
    facts.loader.batch_bytes.unwrap_or(0) as f64 * if settings.workers > 0 { queued + BATCHES_IN_USE } else { 0.0 }
}

pub fn fits_shared_memory(evidence: &Evidence, settings: &Settings) -> bool {
    let room =
        evidence.recording.machine.shared_memory_bytes.filter(|_| evidence.facts.loader.kind != LoaderKind::BuiltIn);
    room.is_none_or(|room| queued_bytes(evidence.facts, settings) * evidence.ranks_on_node() <= room as f64)
}

/// Why these settings would run the machine out of memory.
pub fn shortage(evidence: &Evidence, wanted: &Settings) -> Option<String> {
    let (facts, machine) = (evidence.facts, &evidence.recording.machine);
    let own = facts.loader.settings();
    let queued = queued_bytes(facts, wanted) * evidence.ranks_on_node();
    if !fits_shared_memory(evidence, wanted) && queued_bytes(facts, wanted) > queued_bytes(facts, &own) {
        let room = bytes(machine.shared_memory_bytes? as f64);
        return Some(format!("its batches need {} of /dev/shm, which has {room}", bytes(queued)));
    }
    // A worker may come to copy all that the process it is forked from holds.
    let private = evidence.full.windows.last().and_then(|window| window.usage.memory.loader_bytes).unwrap_or(0.0);
    let each = if facts.loader.kind == LoaderKind::BuiltIn { 0.0 } else { private / f64::from(own.workers.max(1)) };
    let more = each * f64::from(wanted.workers.saturating_sub(own.workers)) + queued - queued_bytes(facts, &own);
    let free = machine.usable_memory_bytes as f64;
    (free > 0.0 && more > MEMORY_SHARE * free)
        .then(|| format!("it may need {} more memory, of {} free", bytes(more), bytes(free)))
}

/// The settings that differ from the script's, as its framework spells them.
pub fn spell(facts: &Facts, wanted: &Settings) -> String {
    let own = facts.loader.settings();
    let framework = facts.software.framework.as_deref().unwrap_or_default();
    let prefix = if framework == "transformers" { "dataloader_" } else { "" };
    let python = |flag: bool| if flag { "True" } else { "False" };
    let mut words = Vec::new();
    if wanted.workers != own.workers {
        words.push(match framework {
            _ if facts.loader.kind == LoaderKind::BuiltIn => format!("--workers {}", wanted.workers),
            "ultralytics" => format!("workers={}", wanted.workers),
            _ => format!("{prefix}num_workers={}", wanted.workers),
        });
    }
    if wanted.workers > 0 && wanted.persistent_workers != own.persistent_workers {
        words.push(format!("{prefix}persistent_workers={}", python(wanted.persistent_workers)));
    }
    if let Some(factor) = wanted.prefetch_factor.filter(|&factor| factor != own.prefetch_factor.unwrap_or(2)) {
        words.push(format!("{prefix}prefetch_factor={factor}"));
    }
    if wanted.pin_memory != own.pin_memory {
        words.push(format!("{prefix}pin_memory={}", python(wanted.pin_memory)));
    }
    if wanted.cap_threads {
        words.push("OMP_NUM_THREADS=1".into());
    }
    words.join(", ")
}

/// The change as a line of the script, or of the command.
pub fn line_to_paste(evidence: &Evidence, wanted: &Settings) -> String {
    let facts = evidence.facts;
    let arguments = spell(facts, &Settings { cap_threads: false, ..*wanted });
    let line = match facts.software.framework.as_deref() {
        _ if arguments.is_empty() => String::new(),
        _ if evidence.recording.engine != Engine::Script => format!("--workers {}", wanted.workers),
        Some("transformers") => format!("TrainingArguments(..., {arguments})"),
        Some("ultralytics") => format!("model.train(..., {arguments})"),
        Some("fastai") => format!("dataloaders(..., {arguments})"),
        Some("timm") => format!("create_loader(..., {arguments})"),
        _ => format!("DataLoader(..., {arguments})"),
    };
    let caps = wanted.cap_threads.then(|| THREAD_CAPS.to_owned());
    [line].into_iter().filter(|line| !line.is_empty()).chain(caps).collect::<Vec<_>>().join(" and ")
}

pub const THREAD_CAPS: &str = "OMP_NUM_THREADS=1 in the environment (for OpenCV, cv2.setNumThreads(1))";
