//! Starts a workload, and makes sure that none of it outlives the run.
//!
//! The supervisor starts a keeper (this binary again), and the keeper starts the command. When the
//! keeper's input closes, even because the supervisor was killed, it kills all below it.

pub mod command;
pub mod keeper;
pub mod output;
pub mod probe;
mod system;
pub mod unprobed;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow};
use interprocess::local_socket::Listener;
use tempfile::TempDir;

use crate::protocol::channel;
use output::Tail;

pub use system::{freeze_wrappers, signal_name};

/// A Unix socket's path has about a hundred bytes, and Python's multiprocessing puts its own in here too.
const MAX_TEMPORARY_PATH: usize = 40;

/// A folder that only this user can enter, for the channel, the probe and the scratch files.
pub fn private_folder() -> Result<TempDir> {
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
#[derive(Debug, Clone, Default)]
pub struct Launch {
    pub command: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub show_output: bool,
}

/// Dropping it kills the workload and waits until it has gone.
pub struct Workload {
    keeper: Child,
    pub output: Tail,
}

impl Workload {
    pub fn start(launch: &Launch, private_folder: &Path) -> Result<(Workload, Listener)> {
        let (listener, address) = channel::listen(private_folder)
            .with_context(|| format!("cannot open a channel in {}; try another TMPDIR", private_folder.display()))?;
        let (reader, writer) = std::io::pipe()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(keeper::COMMAND).arg(private_folder).args(&launch.command);
        command.envs(launch.environment.iter().cloned()).env(channel::ADDRESS_VARIABLE, address);
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
        system::detach(&mut command);
        let keeper = command.spawn().context("cannot start the workload")?;
        Ok((Workload { keeper, output: Tail::follow(reader, launch.show_output) }, listener))
    }

    /// The keeper's id. Every process of the workload descends from it.
    pub fn root(&self) -> u32 {
        self.keeper.id()
    }

    pub fn kill(&mut self) {
        if let Some(mut input) = self.keeper.stdin.take() {
            keeper::dismiss(&mut input);
        }
        let _ = self.keeper.wait();
        self.output.finish();
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.kill();
    }
}
