//! Where nothing can be replayed: takes the data's share of the step from stack samples.

use super::loading::Loading;
use super::pace::{Pace, work_by_worker};
use super::parts::StepPart;
use super::stacks;
use crate::diagnosis::estimate::{Estimate, ratio};
use crate::recording::timing::Stack;
use crate::recording::{RankRecord, Role};

/// Seconds. Samples that lie closer together mostly say the same.
const INDEPENDENT: f64 = 0.01;
/// One or two steps may be unlike the rest.
const FEWEST_STEPS: u64 = 4;

/// Of an ordinary step. `None` until one has been sampled.
pub fn data_share(record: &RankRecord) -> Option<Estimate> {
    let (profile, on_gpu) = (&record.profile, record.facts.model.is_on_gpu());
    let all = &profile.loop_stacks;
    let (total, data) = (stacks::seconds(all), stacks::seconds(all.iter().filter(|stack| stacks::makes_batch(stack))));
    let sampled = ratio(data, total)?;
    // What the loop prepares while the GPU still works costs nothing, and only the GPU's own clock knows how much that is.
    let timed = |name: Option<&str>| -> f64 {
        profile.step_parts.iter().filter(|part| name.is_none_or(|name| part.0 == name)).map(|part| part.1).sum()
    };
    let is_other = |stack: &&Stack| !stacks::makes_batch(stack) && stacks::step_part(stack, on_gpu) == StepPart::Rest;
    let of_rest = ratio(data, data + stacks::seconds(all.iter().filter(is_other))).unwrap_or(0.0);
    let mean = ratio(timed(Some("rest")) * of_rest, timed(None)).unwrap_or(sampled);
    let steps: u64 = record.windows.iter().filter(|w| w.role == Role::Profiled).map(|w| w.times.batches).sum();
    // The normal approximation of a binomial's 95% interval.
    let margin = 1.96 * (sampled * (1.0 - sampled) * INDEPENDENT / total).sqrt();
    Some(Estimate { mean, margin: (steps >= FEWEST_STEPS).then_some(margin) })
}

/// `full.wait` is the loop's time on data. The thread's counters say what of it is the CPU's and what the disk's.
pub fn loading(full: &Pace) -> Loading {
    let wall = full.wait;
    let work = work_by_worker(full.windows.iter().copied()).remove(&None).unwrap_or_default();
    let files = ratio(work.files_opened as f64, work.batches).unwrap_or(0.0);
    let own_cpu = full.per_batch(|usage| usage.trainer_cpu.or(usage.cpu)).unwrap_or(wall);
    let off_cpu = if files > 0.0 { (wall - own_cpu).max(0.0) } else { 0.0 };
    let storage = full.per_batch(|usage| usage.file_wait).unwrap_or(off_cpu).min(wall);
    let cpu = own_cpu.min(wall - storage);
    Loading { wall, cpu, storage, idle: wall - storage - cpu, files, ..Loading::default() }
}
