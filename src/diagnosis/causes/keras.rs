//! What can be done about the loaders of Keras.

use super::{Cause, Figures, Remedy};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::forecast::COPY_RATE;
use crate::diagnosis::case::settings;
use crate::diagnosis::case::verdict::Ruling;
use crate::diagnosis::evidence::loading::threads_take_turns;
use crate::diagnosis::evidence::parts::{LoaderPart, Part};
use crate::diagnosis::thresholds::{MEMORY_SHARE, MOSTLY};
use crate::recording::change::Toggle;
use crate::recording::facts::{LoaderKind, TfPipeline};

/// `None` where the loader has no way to use that many.
pub fn more_workers(case: &Case, workers: u32) -> Option<Remedy> {
    let (facts, loader) = (case.evidence.facts, &case.evidence.facts.loader);
    if loader.kind == LoaderKind::PyDataset {
        let in_processes = loader.start_method.is_some() || threads_take_turns(loader);
        // Keras starts no thread for a single worker.
        let workers = workers.max(2).max(loader.workers.unwrap_or(0));
        let prerequisite = settings::prerequisite(facts, &[Toggle::Workers(u32::MAX)]).filter(|_| in_processes);
        return Some(Remedy::PyDatasetWorkers { workers, in_processes, prerequisite });
    }
    let pipeline = uncached_pipeline(case).filter(|pipeline| !computes_in_python(case, pipeline))?;
    // Left to itself, tf.data makes no more calls at once than there are cores.
    let calls = (f64::from(workers) > case.evidence.cores().ceil()).then_some(workers);
    let maps = pipeline.serial_maps.clone();
    (!maps.is_empty()).then_some(Remedy::ParallelMaps { maps, calls, prefetches: pipeline.prefetches })
}

/// A cache fills only in an epoch that is read to its end, so what was measured may hold for the first epoch alone.
fn uncached_pipeline<'a>(case: &Case<'a>) -> Option<&'a TfPipeline> {
    case.evidence.facts.loader.pipeline.as_ref().filter(|pipeline| !pipeline.caches)
}

fn computes_in_python(case: &Case, pipeline: &TfPipeline) -> bool {
    let loading = &case.evidence.loading;
    pipeline.runs_python && loading.cpu >= MOSTLY * loading.wall
}

/// Python cannot look into a tf.data pipeline, so it is one part.
pub fn slow_pipeline(case: &Case) -> Option<Cause> {
    let (evidence, loader) = (&case.evidence, &case.evidence.facts.loader);
    let pipeline = uncached_pipeline(case).filter(|_| case.ruling() == Ruling::DataLoading)?;
    let (kind, seconds_per_batch) = (LoaderPart::Transform(loader.name.clone()), evidence.loading.wall);
    let figures = Figures::SlowPreprocessing(Part { kind, share: 1.0, seconds_per_batch, place: loader.place.clone() });
    let room = MEMORY_SHARE * evidence.recording.machine.usable_memory_bytes as f64;
    let bytes = loader.batch_bytes.zip(pipeline.batches).map(|(each, batches)| (each * batches) as f64);
    // What Python code draws is not in the graph.
    let can_cache = !(pipeline.runs_python || pipeline.draws);
    // Each batch is still put together from the cache.
    let from_cache = evidence.free_step() + loader.batch_bytes.unwrap_or(0) as f64 / COPY_RATE;
    let gain = (evidence.full.total.mean / from_cache).clamp(1.0, case.max_speedup().unwrap_or(1.0).max(1.0));
    let cause = match bytes.filter(|&bytes| can_cache && bytes <= room) {
        Some(bytes) => Cause::new(figures, Remedy::CachePipeline { bytes }).predicted(case, gain),
        None => Cause::new(figures, computes_in_python(case, pipeline).then_some(Remedy::LeavePython)),
    };
    Some(cause.at(loader.place.as_ref()))
}
