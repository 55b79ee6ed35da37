//! Reads the lines that a report will cite, so that the diagnosis needs no files.

use super::job::{Job, Training};
use crate::diagnosis::diagnose;
use crate::recording::Recording;
use crate::recording::facts::Place;

/// As the probe cuts the lines that it samples.
const MOST_CHARACTERS: usize = 200;

pub fn note(job: &Job, recording: &mut Recording) {
    let Training::Script { command, options } = &job.training else { return };
    let named = options.loader.iter().filter(|_| !options.loader_was_found);
    let flags = named.flat_map(|name| ["--loader".into(), name.clone()]).chain(["--".into()]);
    recording.script_arguments = flags.chain(command.iter().map(|word| word.to_string_lossy().into())).collect();
    // A patched launch ran other text than the files hold.
    if options.patched.is_empty() {
        let places = diagnose(recording).causes.into_iter().filter_map(|cause| cause.place);
        recording.sources = places.filter_map(|place| line_at(&place).map(|text| (place, text))).collect();
    }
}

fn line_at(place: &Place) -> Option<String> {
    let text = std::fs::read_to_string(&place.file).ok()?;
    Some(text.lines().nth(place.line.checked_sub(1)? as usize)?.trim().chars().take(MOST_CHARACTERS).collect())
}
