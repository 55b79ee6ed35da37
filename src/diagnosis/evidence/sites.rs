//! Finds the functions and lines that take much of the time, and the stack samples that belong to each.

use std::collections::{BTreeMap, BTreeSet};

use super::parts::StepPart;
use super::stacks::{self, is_in};
use crate::recording::facts::Place;
use crate::recording::timing::{Frame, Profile, Stack};
use crate::recording::waste::Site;

/// Of the samples. Several lines of this size in one function can add up to a cause.
const HOT: f64 = 0.08;
const MOST_SITES: usize = 24;
/// A library's calls below this depth are not the user's to change.
const LIBRARY_DEPTH: usize = 12;
/// They only pass calls on.
const PLUMBING: [&str; 6] =
    ["torch/utils/data/", "torch/nn/", "torch/autograd/", "torch/optim/", "torch/utils/_", "contextlib.py"];
/// Their names say no more than the line that calls them.
const PLAIN: [&str; 6] = [
    "torch/nn/modules/module.py",
    "torch/_tensor.py",
    "torch/autograd/",
    "torch/optim/",
    "torch/utils/data/",
    "contextlib.py",
];

/// The samples of the step, but for the backward pass and the optimizer, whose work is new at each step.
pub fn of_loop(profile: &Profile) -> impl Iterator<Item = &Stack> {
    stacks::of_step(profile).filter(|stack| {
        !matches!(stacks::step_part(stack, false), StepPart::Backward | StepPart::Optimizer | StepPart::Compiled)
    })
}

/// Those that take a large share of `total` seconds, the largest first.
pub fn hot<'a>(samples: impl Iterator<Item = &'a Stack>, total: f64) -> Vec<Site> {
    let mut seconds: BTreeMap<Site, f64> = BTreeMap::new();
    for stack in samples {
        let first_below_own = stack.frames.iter().rposition(|frame| frame.own_code).map_or(0, |own| own + 1);
        let reach = if first_below_own > 0 { first_below_own + LIBRARY_DEPTH } else { usize::MAX };
        let frames = stack.frames.iter().take(reach).filter(|frame| !is_in(frame, &PLUMBING));
        for site in frames.flat_map(sites_of).collect::<BTreeSet<Site>>() {
            *seconds.entry(site).or_default() += stack.seconds;
        }
    }
    let mut found = Vec::from_iter(seconds.into_iter().filter(|&(_, seconds)| seconds >= HOT * total));
    found.sort_by(|a, b| b.1.total_cmp(&a.1));
    found.into_iter().take(MOST_SITES).map(|(site, _)| site).collect()
}

fn sites_of(frame: &Frame) -> impl Iterator<Item = Site> {
    let Place { file, function, line } = &frame.place;
    let site = |line| Site { file: file.clone(), function: function.clone(), line };
    let is_function = !function.ends_with('>') && !is_wrapper(frame);
    let has_statements = frame.own_code && stacks::is_named(frame);
    is_function.then(|| site(None)).into_iter().chain(has_statements.then(|| site(Some(*line))))
}

/// A library's decorator.
fn is_wrapper(frame: &Frame) -> bool {
    let name = &frame.place.function;
    !frame.own_code && (name.contains("<locals>") || name.contains("wrap") || name == "inner")
}

impl Site {
    /// The depth at which a sample passes through it.
    pub fn depth_in(&self, stack: &Stack) -> Option<usize> {
        stack.frames.iter().position(|Frame { place, .. }| {
            place.file == self.file
                && place.function == self.function
                && self.line.is_none_or(|line| line == place.line)
        })
    }

    pub fn is_in(&self, stack: &Stack) -> bool {
        self.depth_in(stack).is_some()
    }

    /// Whether a library's function calls it, and none of the user's.
    pub fn is_within_library(&self, stack: &Stack) -> bool {
        let Some(depth) = self.depth_in(stack) else { return false };
        let mut callers =
            stack.frames[..depth].iter().rev().filter(|frame| !is_wrapper(frame) && !is_in(frame, &PLUMBING));
        !stack.frames[depth].own_code && callers.next().is_none_or(|caller| !caller.own_code)
    }

    /// The user's lines that lead a sample to it, outermost first. A line's path ends with itself.
    pub fn path_in<'a>(&self, stack: &'a Stack) -> Option<Vec<&'a Place>> {
        let outer = &stack.frames[..self.depth_in(stack)? + usize::from(self.line.is_some())];
        Some(outer.iter().filter(|frame| frame.own_code && stacks::is_named(frame)).map(|frame| &frame.place).collect())
    }
}

/// The library function that the user's line at `place` calls in this sample.
pub fn library_call<'a>(stack: &'a Stack, place: &Place) -> Option<&'a Frame> {
    let at = stack.frames.iter().rposition(|frame| is_at(frame, place))?;
    let below = &stack.frames[at + 1..];
    let in_libraries = &below[below.iter().rposition(|frame| frame.own_code).map_or(0, |own| own + 1)..];
    let is_shown = |frame: &&Frame| stacks::is_named(frame) && !is_wrapper(frame) && !is_in(frame, &PLAIN);
    in_libraries.iter().find(is_shown)
}

pub fn is_at(frame: &Frame, place: &Place) -> bool {
    frame.place.line == place.line && frame.place.file == place.file
}
