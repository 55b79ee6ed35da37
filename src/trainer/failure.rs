//! Turns what went wrong into a fault and one line.

use std::fmt;
use std::panic::{self, AssertUnwindSafe};

use anyhow::{Error, Result, anyhow};
use tch::TchError;

use crate::images::loader::NothingReadable;
use crate::protocol::{Event, Fault};

/// The options cannot work, and the message says what to change.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

pub fn usage(message: impl fmt::Display) -> Error {
    Usage(message.to_string()).into()
}

/// Blames the options for `error`, unless memory ran out.
pub fn blame_options(error: Error, explain: impl FnOnce(String) -> String) -> Error {
    if is_out_of_memory(&error) { error } else { usage(explain(one_line(&error))) }
}

/// Most of tch reports a libtorch error by panicking.
pub fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    panic::set_hook(hook);
    outcome.unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(from_panic(text.unwrap_or("the trainer crashed")))
    })
}

/// Recovers libtorch's message from the `Debug` form that `unwrap` printed.
fn from_panic(text: &str) -> Error {
    match text.split_once("Torch(\"") {
        Some((_, quoted)) => {
            TchError::Torch(quoted.trim_end_matches("\")").replace("\\n", "\n").replace("\\\"", "\"")).into()
        }
        None => anyhow!("{text}"),
    }
}

pub fn event(error: &Error) -> Event {
    let line = one_line(error);
    let (fault, message) = if error.is::<Usage>() || error.is::<NothingReadable>() {
        (Fault::Usage, line)
    } else if is_out_of_memory(error) {
        (Fault::OutOfMemory, "training ran out of memory: lower --batch-size or --image-size".to_owned())
    } else if error.is::<TchError>() {
        (Fault::Script, format!("training failed: {line}"))
    } else {
        (Fault::Probe, line)
    };
    Event::Failed { fault, message }
}

fn is_out_of_memory(error: &Error) -> bool {
    let text = format!("{error:#}").to_lowercase();
    ["out of memory", "can't allocate memory", "not enough memory", "alloc_failed"]
        .iter()
        .any(|sign| text.contains(sign))
}

/// libtorch follows its message with a C++ backtrace. TorchScript puts a Python one before it.
fn one_line(error: &Error) -> String {
    let text = match error.downcast_ref() {
        Some(TchError::Torch(text)) => text.clone(),
        _ => format!("{error:#}"),
    };
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let raised = lines.clone().rev().find(|line| line.split(": ").next().is_some_and(is_exception_name));
    raised.or(lines.next()).unwrap_or_default().to_owned()
}

fn is_exception_name(word: &str) -> bool {
    word.ends_with("Error") && !word.contains(' ')
}
