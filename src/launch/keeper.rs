//! The process between the supervisor and the workload.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::system;
use crate::protocol::{Event, channel};

pub const COMMAND: &str = "__keeper";

/// Tells the keeper that the supervisor lives, and will clean up after it.
pub(super) fn dismiss(input: &mut impl Write) {
    let _ = input.write_all(b"\n");
}

pub fn run(private_folder: &Path, command: &[OsString]) -> Result<()> {
    let (program, arguments) = command.split_first().context("no command")?;
    let (supervisor, _) = channel::connect()?;
    let descendants = system::Descendants::take()?;
    // With no input, a script that asks a question fails at once instead of waiting for ever.
    match Command::new(program).args(arguments).stdin(Stdio::null()).spawn() {
        Ok(child) => drop(std::thread::spawn(move || {
            system::reap_all(child, |code, signal| drop(supervisor.send(&Event::Exited { code, signal })));
        })),
        Err(error) => supervisor.send(&Event::NotStarted { reason: error.to_string() })?,
    }
    let dismissed = matches!(std::io::stdin().read(&mut [0]), Ok(1));
    descendants.kill_all();
    if !dismissed {
        let _ = std::fs::remove_dir_all(private_folder);
    }
    Ok(())
}
