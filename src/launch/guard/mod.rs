//! The write guard's half outside Python: where a run may really write, and the kernel's lock on all the rest.
//! See docs/write-guard.md.

pub mod caches;
#[cfg(target_os = "linux")]
pub mod file_tools;
#[cfg_attr(not(target_os = "linux"), path = "no_lock.rs")]
mod lock;
pub mod mirror;
mod placeholders;
pub mod shared_memory;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use placeholders::Placeholders;

/// Set to 1, it leaves the lock out, as on Windows and macOS.
const NO_LOCK_VARIABLE: &str = "STALLCHECK_NO_LANDLOCK";

/// What the user lets through.
#[derive(Debug, Clone, Default)]
pub struct Allowed {
    pub paths: Vec<PathBuf>,
    pub programs: Vec<String>,
    pub hosts: Vec<String>,
    pub libraries: Vec<String>,
}

impl Allowed {
    pub fn is_nothing(&self) -> bool {
        self.paths.is_empty() && self.programs.is_empty() && self.hosts.is_empty() && self.libraries.is_empty()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Guard {
    pub locked: bool,
    pub places: Vec<Place>,
    /// The variables whose caches are not among the places.
    pub guarded_caches: Vec<String>,
}

/// A file or folder in which changes may be real.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Place {
    /// Not a `PathBuf`, which serialises only if it is Unicode.
    pub path: OsString,
    pub kind: PlaceKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlaceKind {
    Private,
    CompileCache,
    DownloadCache,
    Allowed,
}

impl Guard {
    pub fn new(private_folder: &Path, allowed: &[PathBuf]) -> Result<Guard> {
        let mut places = vec![Place { path: private_folder.into(), kind: PlaceKind::Private }];
        for path in allowed {
            let absolute = std::path::absolute(path).with_context(|| format!("--allow-writes {}", path.display()))?;
            places.push(Place { path: absolute.into(), kind: PlaceKind::Allowed });
        }
        places.extend(caches::find());
        let is_wanted = std::env::var_os(NO_LOCK_VARIABLE).is_none_or(|value| value != "1");
        let guarded_caches = caches::guarded_variables(&places);
        Ok(Guard { locked: is_wanted && lock::is_available(), places, guarded_caches })
    }

    /// The line that a run starts with.
    pub fn summary(&self) -> String {
        let mut line = String::from(match self.locked {
            true => "Write guard: Python's writes go to a scratch folder, and the kernel blocks all other writes",
            false => {
                "Write guard: Python's writes go to a scratch folder, and since there is no kernel lock here, unknown \
                 programs and native libraries stop the run"
            }
        });
        if self.places.iter().any(|place| place.kind == PlaceKind::Allowed) {
            line += ". Writes to the --allow-writes paths are real";
        }
        if !self.guarded_caches.is_empty() {
            let variables = self.guarded_caches.join(", ");
            line += &format!(". The folder in {variables} is guarded too, since it may hold more than a cache");
        }
        line + "."
    }

    /// The kernel grants only paths that exist.
    pub(super) fn make_missing_places(&self) -> Placeholders {
        Placeholders::make(&self.places)
    }

    pub(super) fn lock_this_thread(&self) -> Result<()> {
        if !self.locked {
            return Ok(());
        }
        lock::take(&self.places)
            .with_context(|| format!("the kernel refused its lock, which {NO_LOCK_VARIABLE}=1 leaves out"))
    }
}
