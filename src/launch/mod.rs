//! Starts a workload, and makes sure that nothing of it outlives the run.
//!
//! The supervisor starts a keeper (this binary again), and the keeper starts the command under the kernel's lock. When
//! the keeper's input closes, even because the supervisor was killed, it kills all below it and cleans up.

pub mod command;
pub mod guard;
pub mod keeper;
pub mod output;
pub mod probe;
mod system;
pub mod unprobed;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow};
use interprocess::local_socket::Listener;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::protocol::channel;
use crate::samplers::mount;
use guard::Guard;
use output::Tail;

pub use system::{crash_name, freeze_wrappers, signal_name};

/// A Unix socket's path has about a hundred bytes, and Python's multiprocessing puts its own in here too.
const MAX_TEMPORARY_PATH: usize = 40;
/// A file system refuses writes a little before its last block.
const NEARLY_FULL_BYTES: u64 = 256 << 10;

/// A folder that only this user can enter, for the channel, the probe and the scratch files.
fn private_folder() -> Result<TempDir> {
    let usual = std::env::temp_dir();
    let mut places = vec![usual.clone()];
    if cfg!(unix) {
        places.extend(["/tmp", "/var/tmp"].map(PathBuf::from));
        places.sort_by_key(|place| place.as_os_str().len() > MAX_TEMPORARY_PATH);
    }
    let mut errors = Vec::new();
    let made = places.iter().find_map(|place| system::private_folder_in(place).map_err(|e| errors.push(e)).ok());
    made.ok_or_else(|| {
        anyhow!("cannot make a folder in {} ({}); set TMPDIR to a writable folder", usual.display(), errors[0].kind())
    })
}

/// What to run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launch {
    pub command: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub guard: Guard,
    /// For a launch script, the line in it that trains.
    pub training_line: Option<String>,
}

/// A private folder, and the process that removes it however the supervisor ends.
///
/// Dropping it kills what was launched, and waits until all has gone.
pub struct Keeper {
    process: Child,
    pub output: Tail,
    /// Removed from here too, in case the keeper itself was killed.
    folder: TempDir,
}

impl Keeper {
    pub fn start(show_output: bool) -> Result<Keeper> {
        // Progress bars draw only on a terminal, and what they cost there is part of the step.
        let (reader, writer) = system::terminal_like_ours().map_or_else(std::io::pipe, Ok)?;
        let folder = private_folder()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(keeper::COMMAND).arg(folder.path()).env(channel::ADDRESS_VARIABLE, channel::address(folder.path()));
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
        system::detach(&mut command);
        let process = command.spawn().context("cannot start the workload")?;
        Ok(Keeper { process, output: Tail::follow(reader, show_output), folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Starts the command, whose processes then connect to the listener.
    pub fn launch(&mut self, launch: &Launch) -> Result<Listener> {
        let listener = channel::listen(&channel::address(self.folder()))
            .with_context(|| format!("cannot open a channel in {}; try another TMPDIR", self.folder().display()))?;
        let line = serde_json::to_string(launch)? + "\n";
        let input = self.process.stdin.as_mut().context("the run is over")?;
        input.write_all(line.as_bytes()).context("cannot start the workload")?;
        Ok(listener)
    }

    /// The keeper's id. Every process of the workload descends from it.
    pub fn root(&self) -> u32 {
        self.process.id()
    }

    /// The place of the private folder, if it has no room left. Ask before `kill`, which empties it.
    pub fn full_disk(&self) -> Option<&Path> {
        mount::free_bytes(self.folder()).filter(|&free| free < NEARLY_FULL_BYTES).and(self.folder().parent())
    }

    pub fn kill(&mut self) {
        drop(self.process.stdin.take());
        let _ = self.process.wait();
        self.output.finish();
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.kill();
    }
}
