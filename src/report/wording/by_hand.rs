//! What a person or a coding agent needs in order to make a change that stallcheck cannot make.

use super::*;
use crate::edit::shell::Shell;
use crate::report::findings::{ByHand, Cause, Verdict};

/// Follows a cause's evidence.
pub fn citation(cause: &Cause) -> String {
    let named = cause.call.as_ref().filter(|call| !cause.evidence.contains(call.as_str()));
    match (&cause.source, named) {
        (Some(source), Some(call)) => format!(" The line is `{source}`, and most of its time goes to {call}."),
        (Some(source), None) => format!(" The line is `{source}`."),
        (None, call) => if_some(call, |call| format!(" Most of that goes to {call}.")),
    }
}

/// `causes` are those that the report shows.
pub fn blocks(verdict: &Verdict, causes: &[&Cause]) -> Vec<Block> {
    let Some(ByHand { cause: id, command }) = &verdict.by_hand else { return Vec::new() };
    let Some((number, cause)) = (1..).zip(causes).find(|(_, cause)| cause.id == *id) else { return Vec::new() };
    let (Some(place), Some(source)) = (&cause.place, &cause.source) else { return Vec::new() };
    let gain = if_some(cause.speedup, |gain| match cause.is_ceiling {
        true => format!(" Even with no cost left there, training would be at most {} as fast.", speedup(gain)),
        false => format!(" It could gain up to {}.", speedup(gains::at_most(gain, Some(verdict)))),
    });
    let (what, place) = (id.replace('_', " "), place.beside(&place.function));
    let edit = format!(
        "Cause {number} ({what}) needs an edit. Start at {place}, `{source}`.{gain} Commit your files first. After the edit, this \
         checks that training is faster and learns the same:"
    );
    vec![Block::Lead("To fix by hand.".into(), edit), Block::Verbatim(Shell::Posix.line(&Default::default(), command))]
}
