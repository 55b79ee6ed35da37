//! The advice to resize a copy of the images, for a run and for `stallcheck data`.

use super::*;
use crate::diagnosis::case::resizing::{Draft, ResizedCopy};

pub const CHANGES_PIXELS: &str = "The pixels change slightly, as they are resampled and compressed again.";
/// Starts the sentence on the lesser remedy, which the gain is not for.
pub const WITH_NO_COPY: &str = "For part of the gain without a copy,";

/// The command with its cost. `folder` is already redacted, where it is to be.
pub fn command(folder: &str, copy: &ResizedCopy) -> String {
    let side = copy.short_side;
    let source = if folder.starts_with('-') { format!("./{folder}") } else { folder.to_owned() };
    let destination = match source.trim_end_matches(['/', '\\']) {
        unnamed if matches!(unnamed.rsplit(['/', '\\']).next(), Some("." | "..")) => {
            format!("{unnamed}/../resized-{side}")
        }
        // Beside the home folder is no place to write, and inside it is refused.
        "" | "~" => format!("/var/tmp/resized-{side}"),
        named => format!("{named}-{side}"),
    };
    let about = if copy.is_lower_bound { "at least" } else { "about" };
    let time = if_some(copy.seconds, |seconds| format!("{} and ", duration(seconds.max(1.0))));
    let hint = if folder.contains("***") { " (--no-redact shows the whole path)" } else { "" };
    let (size, from, to) = (bytes(copy.bytes), for_shell(&source), for_shell(&destination));
    format!("The copy takes {about} {time}{size} of space{hint}: stallcheck resize {from} {to} --short-side {side}.")
}

/// The line to add, which keeps at least `side` pixels each way.
pub fn draft(place: Draft, side: u32) -> String {
    let call = format!("image.draft(\"RGB\", ({side}, {side}))");
    match place {
        Draft::AfterOpen => format!("{WITH_NO_COPY} call {call} right after Pillow's Image.open."),
        Draft::InLoaderOfImageFolder => {
            format!("{WITH_NO_COPY} pass ImageFolder a loader= that opens the file, calls {call}, and converts to RGB.")
        }
    }
}

/// A path is quoted for the system that it is from, wherever the report is read.
fn for_shell(path: &str) -> String {
    let is_windows = path.contains('\\') && !path.starts_with('/');
    match shlex::try_quote(path) {
        // A backslash at the end would escape the quote.
        _ if is_windows => format!("\"{path}{}\"", if path.ends_with('\\') { "." } else { "" }),
        Ok(quoted) => quoted.into_owned(),
        Err(_) => path.to_owned(),
    }
}
