//! Causes in how batches are put together and passed on, as opposed to what is done to each sample.

use super::remedy::Slicing;
use super::rule::{Priority, Rule, Side};
use super::{Cause, CauseId, Figures, Remedy};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::forecast::COPY_RATE;
use crate::diagnosis::case::verdict::Ruling;
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::stacks::{self, passes};
use crate::diagnosis::thresholds::*;
use crate::recording::facts::LoaderKind;
use crate::recording::timing::{Frame, Stack};

pub const RULES: &[Rule] = &[
    Rule::new(CauseId::SlowSampler, Side::Data, slow_sampler).ranked(Priority::Waste),
    // It says more about the same time.
    Rule::new(CauseId::PerSampleOverhead, Side::Data, per_sample_overhead)
        .ranked(Priority::Waste)
        .superseding(|other| matches!(other, Figures::SlowPreprocessing(_))),
    Rule::new(CauseId::ManySmallTensors, Side::Data, many_small_tensors).ranked(Priority::Waste),
];

/// The tensors of a batch whose fields have been joined: inputs, labels, lengths and one more.
const FEW_TENSORS: f64 = 4.0;
/// Calls that only index, convert or regroup, and work as well on a whole batch.
const MOVING_CALLS: [&str; 40] = [
    "tensor",
    "Tensor",
    "FloatTensor",
    "LongTensor",
    "as_tensor",
    "from_numpy",
    "array",
    "asarray",
    "astype",
    "float32",
    "to_numpy",
    "numpy",
    "tolist",
    "item",
    "to",
    "type",
    "float",
    "int",
    "long",
    "copy",
    "clone",
    "view",
    "reshape",
    "squeeze",
    "unsqueeze",
    "stack",
    "cat",
    "concatenate",
    "drop",
    "row",
    "dict",
    "list",
    "tuple",
    "zip",
    "len",
    "items",
    "values",
    "get",
    "append",
    "__getitem__",
];
const ROW_LIBRARIES: [&str; 4] =
    ["torch/utils/data/", "torch/_tensor.py", "/datasets/arrow_dataset.py", "/datasets/formatting/"];

fn slow_sampler(case: &Case) -> Option<Cause> {
    let evidence = &case.evidence;
    let (each_batch, start) = (evidence.loading.sampler, evidence.sampler_start());
    let at_start = evidence.boundary.per_batch(Some(start)) > each_batch;
    let gain = case.data_gain(|pipeline| (pipeline.sampler, pipeline.sampler_start) = (0.0, 0.0));
    if gain < WORTH_FIXING {
        return None;
    }
    let profile = &evidence.record.profile;
    let stacks = if at_start { &profile.sampler_start_stacks } else { &profile.sampler_stacks };
    let line = stacks::busiest_line(stacks);
    let largest = stacks.iter().max_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let figures = Figures::SlowSampler {
        name: largest.and_then(stacks::sampler_name),
        seconds: if at_start { start } else { each_batch },
        at_start,
    };
    // What a library's sampler does is not the user's to move.
    let remedy = line.is_some().then_some(Remedy::PrepareSamplerOnce { at_start });
    Some(Cause::new(figures, remedy).at(line.as_ref().or(evidence.facts.loader.place.as_ref())).predicted(case, gain))
}

fn per_sample_overhead(case: &Case) -> Option<Cause> {
    let (evidence, loading) = (&case.evidence, &case.evidence.loading);
    let (profile, inspection) = (&evidence.record.profile, evidence.inspection()?);
    let rows = evidence.batch_size().filter(|&rows| rows >= MANY_SAMPLES)?;
    let moving = || stacks::of_fetches(profile).filter(|stack| only_moves_data(stack));
    let share = ratio(stacks::seconds(moving()), stacks::seconds(stacks::of_fetches(profile)))?;
    let (overhead, copying) = (share * loading.cpu, inspection.bytes as f64 / COPY_RATE);
    let is_cheap = loading.cpu / rows <= CHEAP_SAMPLE && loading.files < rows / 2.0;
    // Indexing an array is no call, so a comprehension over the rows shows only in its source.
    let one_by_one = inspection.calls as f64 >= rows || moving().any(|stack| stack.own_source.contains(" for "));
    let working = loading.wall - loading.run_queue.unwrap_or(0.0);
    let dominates = overhead >= MOSTLY * working && overhead >= AMPLIFIED * copying;
    if !(case.ruling() == Ruling::DataLoading && is_cheap && one_by_one && dominates) {
        return None;
    }
    let line = stacks::busiest_line(moving());
    let uses = |files: &[&str]| moving().any(|stack| passes(stack, files));
    let slicing = match evidence.facts.loader.kind {
        LoaderKind::MapStyle if uses(&["/pandas/", "/polars/"]) => Slicing::DataFrame,
        LoaderKind::MapStyle if line.is_none() && inspection.function("TensorDataset.__getitem__").is_some() => {
            Slicing::TensorDataset
        }
        LoaderKind::MapStyle => Slicing::Dataset,
        _ => Slicing::Stream,
    };
    let figures = Figures::PerSampleOverhead { rows, seconds: overhead, sample_bytes: inspection.bytes as f64 / rows };
    let gain = case.gain_without(share * (loading.wall - loading.storage) - copying);
    let cause = Cause::new(figures, Remedy::SliceBatches(slicing));
    Some(cause.at(line.as_ref().or(evidence.facts.loader.place.as_ref())).predicted(case, gain))
}

fn only_moves_data(stack: &Stack) -> bool {
    if !stack.frames.iter().any(|frame| frame.own_code) {
        // Such as a TensorDataset, and the default collate function.
        let mut in_libraries = stack.frames.iter().filter(|frame| !frame.place.file.starts_with('<'));
        return in_libraries.all(|frame| stacks::is_in(frame, &ROW_LIBRARIES)) || is_indexing_helper(stack);
    }
    moves_data(&stack.own_source) || is_indexing_helper(stack)
}

/// A framework's own `__getitem__` and its helpers, whose lines check types and then index.
fn is_indexing_helper(stack: &Stack) -> bool {
    let Some(innermost) = stack.frames.last().filter(|frame| !frame.own_code) else { return false };
    let below_own = || stack.frames.iter().rev().take_while(|frame| !frame.own_code);
    let indexes = |frame: &Frame| ["getitem", "index", "collate"].iter().any(|w| frame.place.function.contains(w));
    let is_dispatch = |name: &str| MOVING_CALLS.contains(&name) || name.starts_with("is") || name.ends_with("attr");
    let only_dispatches = indexes(innermost) || called_names(&stack.source).all(is_dispatch);
    below_own().any(indexes) && only_dispatches && !stacks::transforms_or_decodes(stack)
}

fn moves_data(source: &str) -> bool {
    let line = source.split('#').next().unwrap_or_default();
    let touches_data = line.contains(['[', '(']) || line.starts_with("return");
    let is_loop = line.starts_with("for ") || line.starts_with("while ");
    let is_moving = |name: &str| MOVING_CALLS.contains(&name) || name == "default_collate";
    touches_data && !is_loop && called_names(line).all(is_moving)
}

fn called_names(line: &str) -> impl Iterator<Item = &str> {
    let before_brackets = line.match_indices('(').map(|(at, _)| &line[..at]);
    let names = before_brackets.filter_map(|text| text.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next());
    names.filter(|name| !name.is_empty())
}

fn many_small_tensors(case: &Case) -> Option<Cause> {
    let (evidence, loading) = (&case.evidence, &case.evidence.loading);
    let inspection = evidence.inspection().filter(|found| found.in_worker)?;
    let are_tensors = inspection.tensors >= MANY_TENSORS;
    if !are_tensors && inspection.objects < MANY_OBJECTS {
        return None;
    }
    let count = if are_tensors { inspection.tensors } else { inspection.objects };
    let fields = if are_tensors { count as f64 / evidence.batch_size().unwrap_or(1.0) } else { 0.0 };
    let kept = (fields.max(FEW_TENSORS) / count as f64).min(1.0);
    // The bytes still have to be copied: tensors into shared memory, and anything else through a pipe as well.
    let copying = inspection.bytes as f64 / COPY_RATE;
    let gain = case.data_gain(|pipeline| {
        let left = |seconds: f64, copying: f64| seconds.min(kept * seconds + copying);
        pipeline.handover_cpu = left(pipeline.handover_cpu, copying);
        pipeline.receiving = left(pipeline.receiving, if are_tensors { 0.0 } else { copying });
        pipeline.pinning = left(pipeline.pinning, copying);
    });
    let seconds = loading.handover_cpu + loading.receiving;
    if gain < WORTH_FIXING || seconds < 2.0 * copying {
        return None;
    }
    let figures = Figures::ManySmallTensors { count, are_tensors, bytes: inspection.bytes as f64, seconds };
    let place = inspection.made_in.as_ref().or(evidence.facts.loader.place.as_ref());
    Some(Cause::new(figures, Remedy::JoinFields).at(place).predicted(case, gain))
}
