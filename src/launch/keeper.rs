//! The process between the supervisor and the workload. It stays outside the kernel's lock, to clean up.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use super::guard::shared_memory::Segments;
use super::{Launch, system};
use crate::protocol::{Event, channel};

pub const COMMAND: &str = "__keeper";

pub fn run(private_folder: &Path) -> Result<()> {
    let outcome = keep(private_folder);
    system::remove_tree(private_folder);
    outcome
}

/// Returns once the supervisor has closed our input, and all that we started is dead.
fn keep(private_folder: &Path) -> Result<()> {
    let descendants = system::Descendants::take()?;
    let mut input = std::io::stdin().lock();
    let Some(launch) = channel::read_message::<Launch>(&mut input)? else { return Ok(()) };
    let (supervisor, _) = channel::connect()?;
    let _placeholders = launch.guard.make_missing_places();
    let mut segments = Segments::before_run(private_folder);
    let (started, has_started) = std::sync::mpsc::channel::<()>();
    // The lock binds only the thread that takes it, and that thread's children.
    std::thread::spawn(move || {
        let child = start(&launch);
        drop(started);
        match child {
            Ok(child) => system::reap_all(child, |code, signal| drop(supervisor.send(&Event::Exited { code, signal }))),
            Err(error) => drop(supervisor.send(&Event::NotStarted { reason: format!("{error:#}") })),
        }
    });
    let _ = has_started.recv();
    let _ = input.read(&mut [0]);
    descendants.kill_all(|stopped| segments.note_held_by(stopped));
    segments.remove();
    Ok(())
}

fn start(launch: &Launch) -> Result<Child> {
    let (program, arguments) = launch.command.split_first().context("no command")?;
    launch.guard.lock_this_thread()?;
    let mut command = Command::new(program);
    // With no input, a script that asks a question fails at once instead of waiting for ever.
    Ok(command.args(arguments).envs(launch.environment.iter().cloned()).stdin(Stdio::null()).spawn()?)
}
