//! Causes in the CPU and the memory that the workload gets.

use super::figures::{Contention, CpuLimit};
use super::rule::{Priority, Rule, Side};
use super::{Cause, CauseId, Figures, Remedy};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::settings;
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::case::verdict::Ruling;
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::Process;
use crate::diagnosis::evidence::shift::timed_full_steps;
use crate::diagnosis::thresholds::*;
use crate::recording::Role;
use crate::recording::change::Toggle;

pub const RULES: &[Rule] = &[
    Rule::new(CauseId::CpuContention, Side::Data, cpu_contention),
    Rule::new(CauseId::ThreadOversubscription, Side::Data, thread_oversubscription).ranked(Priority::FirstButForWaste),
    Rule::new(CauseId::SharedMemoryLimit, Side::Data, shared_memory_limit),
    Rule::new(CauseId::Swapping, Side::Data, swapping).ranked(Priority::First),
    Rule::new(CauseId::CpuLimit, Side::Either, cpu_limit),
    Rule::new(CauseId::MemoryGrowth, Side::Either, memory_growth),
];

fn cpu_contention(case: &Case) -> Option<Cause> {
    let evidence = &case.evidence;
    if case.ruling() != Ruling::DataLoading || !evidence.cores_are_full(&evidence.full) {
        return None;
    }
    if evidence.has_busy_neighbours() { Some(busy_neighbours(case)) } else { workers_slow_the_step(case) }
}

fn busy_neighbours(case: &Case) -> Cause {
    let evidence = &case.evidence;
    let busiest = evidence.recording.neighbours.iter().max_by(|a, b| a.cpu_cores.total_cmp(&b.cpu_cores));
    let cores = evidence.cores_taken(&evidence.full);
    let busiest = busiest.filter(|other| other.cpu_cores >= NEIGHBOURS * cores).map(Process::from);
    let figures = Figures::CpuContention(Contention::Neighbours { cores, busiest });
    let gain = case.data_gain(|pipeline| pipeline.cores = evidence.worth_of_cores());
    Cause::new(figures, Remedy::StopNeighbours).predicted(case, gain)
}

fn workers_slow_the_step(case: &Case) -> Option<Cause> {
    let (evidence, full) = (&case.evidence, &case.evidence.full);
    let slowed = evidence.slowed_by_loader();
    if slowed < EXPLAINED * (full.total.mean - evidence.free_step()) {
        return None;
    }
    let contention = Contention::Workers { step_beside_them: full.step, step_without: full.step - slowed };
    Some(Cause::new(Figures::CpuContention(contention), Remedy::LeaveCoresToLoader))
}

fn thread_oversubscription(case: &Case) -> Option<Cause> {
    let (evidence, loading) = (&case.evidence, &case.evidence.loading);
    let pools = loading.in_workers && loading.helper_cpu >= LARGE_PART * loading.cpu;
    let queues = loading.run_queue.is_none_or(|waited| waited >= LARGE_PART * loading.wall);
    if !(pools && queues && evidence.workers() > 1 && evidence.cores_are_full(&evidence.full)) {
        return None;
    }
    let figures = Figures::ThreadOversubscription { workers: evidence.workers(), cores: evidence.cores() };
    let cause = Cause::new(figures, Remedy::change(case, vec![Toggle::CapThreads]));
    let cause = cause.tried(case, case.credit(|change| change == Toggle::CapThreads));
    // A variable does not undo what a script or a library has set for itself.
    let Some(inspection) = evidence.inspection() else { return Some(cause) };
    let remedy = (!inspection.pools.is_empty()).then(|| Remedy::CapPools(inspection.pools.clone()));
    Some(Cause { remedy, ..cause })
}

fn cpu_limit(case: &Case) -> Option<Cause> {
    let (evidence, machine) = (&case.evidence, &case.evidence.recording.machine);
    if let Some(cause) = confined_workers(case) {
        return Some(cause);
    }
    let on_cpu = case.ruling().bottleneck() == Bottleneck::Compute && !evidence.facts.model.is_on_gpu();
    if !(case.ruling() == Ruling::DataLoading || on_cpu) || !evidence.cores_are_full(&evidence.full) {
        return None;
    }
    let (usable, all) = (evidence.usable_cores(), machine.logical_cores);
    if usable > CORES_BUSY * f64::from(all) {
        let limit = CpuLimit::Speed { slowed_by: machine.cpu_slowed_by.clone()? };
        return Some(Cause::new(Figures::CpuLimit(limit), Remedy::RestoreCpuSpeed));
    }
    let cause = match machine.quota_cores == Some(usable) {
        true => Cause::new(Figures::CpuLimit(CpuLimit::Quota { usable, all }), Remedy::RaiseCpuQuota),
        false => Cause::new(Figures::CpuLimit(CpuLimit::Affinity { usable, all }), Remedy::WidenAffinity),
    };
    // A host may have a hundred cores that are not this user's to have.
    let within_reach = f64::from(all).min(4.0 * usable) / evidence.ranks_on_node();
    let gain = case.data_gain(|pipeline| pipeline.set_cores(within_reach));
    Some(if on_cpu { cause } else { cause.predicted(case, gain) })
}

fn confined_workers(case: &Case) -> Option<Cause> {
    let evidence = &case.evidence;
    let shared = evidence.workers_confined_to().filter(|_| case.ruling() == Ruling::DataLoading)?;
    let limit = CpuLimit::WorkerAffinity { workers: evidence.active_workers(), shared, usable: evidence.cores() };
    let gain = case.data_gain(|pipeline| pipeline.worker_cores = None);
    let cause = Cause::new(Figures::CpuLimit(limit), Remedy::WidenWorkerAffinity);
    Some(cause.at(evidence.facts.loader.place.as_ref()).predicted(case, gain))
}

fn swapping(case: &Case) -> Option<Cause> {
    let rate = case.evidence.full.rate(|usage| usage.swapped_in_bytes).filter(|_| case.evidence.is_swapping())?;
    Some(Cause::new(Figures::Swapping { rate }, Remedy::FreeMemory))
}

fn shared_memory_limit(case: &Case) -> Option<Cause> {
    let (evidence, workers) = (&case.evidence, case.pipeline.best_workers(u32::MAX));
    let more_workers = Toggle::Workers(workers);
    if workers <= evidence.workers() || settings::fits_shared_memory(evidence, &[more_workers]) {
        return None;
    }
    let size = evidence.recording.machine.shared_memory_bytes? as f64;
    let needed = settings::queued_bytes(evidence.facts, &[more_workers]) * evidence.ranks_on_node();
    let remedy = Remedy::EnlargeSharedMemory { bytes: 2.0 * needed, then: more_workers };
    let gain = case.data_gain(|pipeline| pipeline.set_workers(workers));
    Some(Cause::new(Figures::SharedMemoryLimit { size, needed, workers }, remedy).predicted(case, gain))
}

fn memory_growth(case: &Case) -> Option<Cause> {
    let evidence = &case.evidence;
    // With no workers, the batches that are kept for replay would count as growth.
    let windows =
        timed_full_steps(evidence.record).into_iter().filter(|w| evidence.workers() > 0 || w.role == Role::Soak);
    let levels: Vec<(f64, f64)> = windows.filter_map(|w| Some((w.usage.at, w.usage.memory.loader_bytes?))).collect();
    let (first, middle, last) = (levels.first()?, levels.get(levels.len() / 2)?, levels.last()?);
    let (growth, late_rate) = (last.1 - first.1, ratio(last.1 - middle.1, last.0 - middle.0)?);
    let steady = late_rate >= 0.5 * ratio(growth, last.0 - first.0)? && middle.1 - first.1 >= growth / 5.0;
    let floor = MEMORY_GROWTH.0.max(MEMORY_GROWTH.1 * f64::from(evidence.workers()) * evidence.ranks_on_node());
    if growth < floor || !steady {
        return None;
    }
    let runs_out_in = evidence.recording.machine.usable_memory_bytes as f64 / late_rate;
    let figures = Figures::MemoryGrowth { growth, within: last.0 - first.0, runs_out_in };
    Some(Cause::new(figures, Remedy::RemoveDatasetCache))
}
