//! Finds the text of a cause's line, and the library call that takes that line's time.

use super::Cause;
use crate::diagnosis::case::Case;
use crate::diagnosis::evidence::{sites, stacks};
use crate::recording::timing::Stack;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Citation {
    pub source: Option<String>,
    pub call: Option<String>,
}

pub fn of(case: &Case, cause: &Cause) -> Citation {
    let Some(place) = &cause.place else { return Citation::default() };
    let (evidence, profile) = (&case.evidence, &case.evidence.record.profile);
    let periodic = evidence.chores.iter().chain(&evidence.gathering).flat_map(|chore| chore.stacks.iter().copied());
    let all = stacks::of_fetches(profile).chain(stacks::of_step(profile)).chain(&profile.sampler_stacks);
    let through = |stack: &&Stack| stack.frames.iter().any(|frame| sites::is_at(frame, place));
    let samples = Vec::from_iter(all.chain(&profile.sampler_start_stacks).chain(periodic).filter(through));
    let ends_there =
        |stack: &&&Stack| stack.frames.iter().rfind(|frame| frame.own_code).is_some_and(|own| sites::is_at(own, place));
    // The probe has the text that ran, even for a notebook or a patched file.
    let sampled = samples.iter().find(ends_there).map(|stack| &stack.own_source);
    let read = evidence.recording.sources.iter().find(|(known, _)| known == place).map(|(_, text)| text);
    let call_of =
        |stack: &Stack| sites::library_call(stack, place).map(|frame| stacks::short(&frame.place.function).to_owned());
    let mut calls = samples.iter().filter_map(|stack| call_of(stack));
    Citation {
        source: sampled.filter(|text| !text.is_empty()).or(read).cloned(),
        call: calls.find(|call| stacks::mostly(&samples, |stack| call_of(stack).as_ref() == Some(call))),
    }
}
