//! Causes in the CPU and the memory that the workload gets.

use super::loader::tuned;
use crate::diagnosis::case::Case;
use crate::diagnosis::change::timed_full_steps;
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::findings::{Bottleneck, Cause};
use crate::diagnosis::settings::{self, THREAD_CAPS};
use crate::diagnosis::thresholds::*;
use crate::diagnosis::verdict::Ruling;
use crate::recording::Role;
use crate::units::{bytes, bytes_per_second, counted, duration};

pub fn cpu_contention(case: &Case) -> Option<Cause> {
    let (evidence, full) = (&case.evidence, &case.evidence.full);
    if case.ruling() != Ruling::DataLoading || !evidence.cores_are_full(full) {
        return None;
    }
    if evidence.has_busy_neighbours() {
        let taken = evidence.cores_taken(full);
        let busiest = evidence.recording.neighbours.iter().max_by(|a, b| a.cpu_cores.total_cmp(&b.cpu_cores));
        let who = busiest
            .filter(|other| other.cpu_cores >= NEIGHBOURS)
            .map(|other| format!(", most of all {} (pid {})", other.name, other.pid));
        let found = format!("Other processes keep {} busy{}.", counted(taken, "core"), who.unwrap_or_default());
        let gain = case.data_gain(|pipeline| pipeline.cores = evidence.cores());
        return Some(Cause::new("cpu_contention", found, "Stop them, or train when they are done.").predicted(gain));
    }
    let slowed = evidence.step_slowed_by();
    let found = format!(
        "The workers take the cores that the step needs: it takes {} beside them and {} without.",
        duration(full.step),
        duration(full.step - slowed)
    );
    let fix = "Make the loader cheaper, or leave it cores of its own with torch.set_num_threads.";
    let (best, measured) = tuned(case, |settings| settings.workers < evidence.workers());
    let fewer = best.map(|best| format!("Use {}.", settings::line_to_paste(evidence, &best)));
    let cause = Cause::new("cpu_contention", found, fewer.as_deref().unwrap_or(fix)).measured(best.and(measured));
    (slowed >= EXPLAINED * (full.total.mean - evidence.free_step())).then_some(cause)
}

pub fn thread_oversubscription(case: &Case) -> Option<Cause> {
    let (evidence, loading) = (&case.evidence, &case.evidence.loading);
    let pools = loading.in_workers && loading.helper_cpu >= LARGE_PART * loading.cpu;
    let queues = loading.run_queue.is_none_or(|waited| waited >= LARGE_PART * loading.wall);
    if !(pools && queues && evidence.workers() > 1 && evidence.cores_are_full(&evidence.full)) {
        return None;
    }
    let found = format!(
        "Each of the {} workers runs a pool of threads of its own, and they fight over {}.",
        evidence.workers(),
        counted(evidence.cores(), "core")
    );
    let (_, measured) = tuned(case, |settings| settings.cap_threads);
    Some(Cause::new("thread_oversubscription", found, format!("Set {THREAD_CAPS}.")).measured(measured))
}

pub fn cpu_limit(case: &Case) -> Option<Cause> {
    let (evidence, machine) = (&case.evidence, &case.evidence.recording.machine);
    let on_cpu = case.ruling().bottleneck() == Bottleneck::Compute && !evidence.facts.model.is_on_gpu();
    if !(case.ruling() == Ruling::DataLoading || on_cpu) || !evidence.cores_are_full(&evidence.full) {
        return None;
    }
    let (usable, all) = (machine.usable_cores(), f64::from(machine.logical_cores));
    let has = format!("{} of the machine's {all}", counted(usable, "core"));
    let (found, fix) = if usable > CORES_BUSY * all {
        let found = format!("The CPU is held below its speed by {}.", machine.cpu_slowed_by.as_ref()?);
        return Some(Cause::new(
            "cpu_limit",
            found,
            "Plug the machine in, choose the performance mode, and check its cooling.",
        ));
    } else if machine.quota_cores == Some(usable) {
        (format!("A CPU quota allows only {has}."), "Raise it: docker run --cpus, or the pod's CPU limit.")
    } else {
        (
            format!("CPU affinity allows only {has}."),
            "Widen it: taskset, os.sched_setaffinity, or Slurm's --cpus-per-task.",
        )
    };
    // A host may have a hundred cores that are not this user's to have.
    let gain = case.data_gain(|pipeline| pipeline.set_cores(all.min(4.0 * usable) / evidence.ranks_on_node()));
    let cause = Cause::new("cpu_limit", found, fix);
    Some(if on_cpu { cause } else { cause.predicted(gain) })
}

pub fn swapping(case: &Case) -> Option<Cause> {
    let rate = case.evidence.full.rate(|usage| usage.swapped_in_bytes).filter(|_| case.evidence.is_swapping())?;
    let found = format!("The machine is out of memory and reads {} back from swap.", bytes_per_second(rate));
    Some(Cause::new("swapping", found, "Close other programs, hold less data in memory, or use fewer workers."))
}

pub fn shared_memory_limit(case: &Case) -> Option<Cause> {
    let (evidence, workers) = (&case.evidence, case.pipeline.best_workers(u32::MAX));
    let wanted = case.with_workers(workers);
    let room =
        evidence.recording.machine.shared_memory_bytes.filter(|_| !settings::fits_shared_memory(evidence, &wanted))?;
    let needed = settings::queued_bytes(evidence.facts, &wanted) * evidence.ranks_on_node();
    let found = format!(
        "/dev/shm has {}, and the batches of {} need {}.",
        bytes(room as f64),
        counted(workers.into(), "worker"),
        bytes(needed)
    );
    let line = settings::line_to_paste(evidence, &wanted);
    let fix = format!("Enlarge it (docker run --shm-size={}g), then use {line}.", (2.0 * needed / 1e9).ceil());
    let gain = case.data_gain(|pipeline| pipeline.set_workers(workers));
    (workers > evidence.workers()).then(|| Cause::new("shared_memory_limit", found, fix).predicted(gain))
}

pub fn memory_growth(case: &Case) -> Option<Cause> {
    let evidence = &case.evidence;
    // With no workers, the batches that are kept for replay would count as growth.
    let windows =
        timed_full_steps(evidence.record).into_iter().filter(|w| evidence.workers() > 0 || w.role == Role::Soak);
    let levels: Vec<(f64, f64)> = windows.filter_map(|w| Some((w.usage.at, w.usage.memory.loader_bytes?))).collect();
    let (first, middle, last) = (levels.first()?, levels.get(levels.len() / 2)?, levels.last()?);
    let (growth, late_rate) = (last.1 - first.1, ratio(last.1 - middle.1, last.0 - middle.0)?);
    let steady = late_rate >= 0.5 * ratio(growth, last.0 - first.0)? && middle.1 - first.1 >= growth / 5.0;
    if growth < MEMORY_GROWTH || !steady {
        return None;
    }
    let found = format!(
        "The loader's memory grew by {} in {} and was still growing. At that rate it runs out in {}.",
        bytes(growth),
        duration(last.0 - first.0),
        duration(evidence.recording.machine.usable_memory_bytes as f64 / late_rate)
    );
    let fix = "Look for a cache in the Dataset, and keep long lists in NumPy arrays, which workers do not copy.";
    Some(Cause::new("memory_growth", found, fix))
}
