//! Words for work that need not be done: what was seen of it, and how to be rid of it.

use super::loops::batches;
use super::*;
use crate::diagnosis::causes::bookkeeping::Cleanup;
use crate::diagnosis::causes::discarded::{Amount, Discard};
use crate::diagnosis::causes::repeated::{Repetition, Subject};
use crate::diagnosis::causes::slowdown::Slowdown;
use crate::diagnosis::evidence::growth::StepAt;
use crate::diagnosis::evidence::parts::StepPart;
use crate::recording::waste::{Pile, PileKind};

impl Wording<'_> {
    pub(super) fn repetition(&self, found: &Repetition, place: Option<&Place>) -> String {
        let takes =
            format!("{} of the {}", percent(found.share), if found.in_loader { "loader's time" } else { "step" });
        let module =
            |name: &str| format!("The frozen module {}{} takes {takes}", self.quote(name), self.located(place));
        match found.subject {
            Subject::Call { ref name, per_batch, calls, results, .. } => {
                let often = match per_batch.round() as u64 {
                    0 => format!("once every {}", batches(1.0 / per_batch.max(1e-3))),
                    1 => "once for each batch".into(),
                    times => format!("{} times for each batch", count(times)),
                };
                let gave = match results {
                    1 => "the same result".into(),
                    _ => format!("only {} different results", count(results)),
                };
                let what = self.call_or_line(name.as_deref(), place);
                format!("{what} runs {often} and takes {takes}, but {} calls gave {gave}.", count(calls))
            }
            Subject::Module { ref name, rows, inputs } => format!(
                "{}. Its {} inputs were only {} different samples, and each gave the same result every time.",
                module(name),
                count(rows),
                count(inputs)
            ),
            Subject::ModuleEachEpoch { ref name } => {
                format!("{}. The loader gives it the same samples in every epoch, so its results repeat.", module(name))
            }
        }
    }

    pub(super) fn discard(&self, found: &Discard, place: Option<&Place>) -> String {
        let (what, share) = (self.call_or_line(found.name.as_deref(), place), percent(found.share));
        let amount = match found.amount {
            Amount::Slices(unused) => format!("makes an array of which about {} never reaches", percent(unused)),
            Amount::Whole { made, unused, are_images, is_estimate } => {
                let kind = if are_images { "image" } else { "array" };
                let (all, lost) = (counted(made.round().max(1.0), kind), unused.round().max(1.0));
                let about = if is_estimate { "about " } else { "" };
                match lost >= made.round() {
                    true => format!("makes {all} for each sample, and none reaches"),
                    false => format!("makes {all} for each sample, and {about}{lost:.0} of them never reach"),
                }
            }
        };
        format!("{what} {amount} the batch. That wastes {share} of the loader's time.")
    }

    fn call_or_line(&self, name: Option<&str>, place: Option<&Place>) -> String {
        name.map_or("One line".into(), |name| self.quote(name)) + &self.located(place)
    }

    pub(super) fn slowdown(&self, found: &Slowdown, place: Option<&Place>) -> String {
        let at = |at: StepAt| format!("{} at step {}", duration(at.seconds), count(at.step.round() as u64));
        let part = match found.part {
            Some(StepPart::Forward) => "the forward pass",
            Some(StepPart::Backward) => "the backward pass",
            Some(StepPart::Optimizer) => "the optimizer",
            _ => "one line",
        };
        let part = if_some(place, |place| format!(" Most of the growth is in {part}{}.", self.located(Some(place))));
        let memory = if_some(found.growth.memory, |size| format!(" Memory grows by {} a step.", bytes(size)));
        let pile = found.pile.as_ref().map_or(memory, |pile| self.pile(pile));
        let (early, late) = (at(found.growth.early), at(found.growth.late));
        format!(
            "The step's own work took {early} and {late}, and the machine's speed does not explain that.{part}{pile}"
        )
    }

    fn pile(&self, pile: &Pile) -> String {
        let (size, more, name) = (count(pile.size as u64), count(pile.per_step.ceil() as u64), self.quote(&pile.name));
        let has = match pile.kind {
            PileKind::GraphNodes => format!("The graph behind the loss has {size} nodes"),
            PileKind::Hooks => format!("The model has {size} hooks"),
            PileKind::Items => format!("{name} has {size} items"),
            PileKind::Values => format!("{name} has {size} values"),
        };
        format!(" {has}, and each step adds {more}.")
    }
}

pub(super) fn compute_once(is_constant: bool, in_loader: bool) -> String {
    let before = if in_loader { "in __init__" } else { "before the loop" };
    match is_constant {
        true => format!("Compute it once, {before}, and reuse the result. Copy it first if later code changes it."),
        false => format!("Compute each result once, {before} or with functools.lru_cache, and look it up after that."),
    }
}

pub(super) fn stop_pile(kind: PileKind) -> &'static str {
    match kind {
        PileKind::GraphNodes => {
            "Call .detach() on the tensor that one step hands to the next, such as a hidden state or a running loss. \
             Then retain_graph=True is not needed."
        }
        PileKind::Hooks => "Register each hook once, before the loop, or call .remove() on its handle after the step.",
        PileKind::Items | PileKind::Values => {
            "Do not go through all of it at each step: keep a running total, or only its latest entries."
        }
    }
}

pub(super) fn find_pile(in_backward: bool) -> &'static str {
    match in_backward {
        true => {
            "Each step adds to autograd's work. Put any code that touches the parameters outside the forward pass, such \
             as copying or broadcasting them, under torch.no_grad(), and register hooks only once."
        }
        false => "Look for something that each step adds to and never clears, such as a list, a cache or a figure.",
    }
}

pub(super) fn cleanup(calls: Cleanup) -> &'static str {
    match (calls.collects_garbage, calls.empties_cache) {
        (true, true) => "gc.collect() and empty_cache()",
        (true, false) => "gc.collect()",
        (false, _) => "empty_cache()",
    }
}

pub(super) fn kilohertz(rate: u32) -> String {
    format!("{} kHz", f64::from(rate) / 1000.0)
}
