//! Finds the files that a loader holds open or mapped, which covers C libraries too.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use procfs::process::{MMapPath, Process};

use crate::samplers::{Seen, Sighting};

const SYSTEM_FOLDERS: [&str; 8] = ["/dev", "/proc", "/sys", "/etc", "/usr/lib", "/usr/share", "/lib", "/run/user"];
/// A process that has imported PyTorch has a thousand mappings, so they are read only now and then.
const MAPS_READ_AT_TURNS: [u32; 3] = [2, 6, 20];

#[derive(Default)]
pub struct OpenFiles {
    loaders: Vec<u32>,
    turn: u32,
}

impl OpenFiles {
    /// Looks at one of the processes, a different one each time.
    pub fn of_next(&mut self, pids: &[u32]) -> Vec<Sighting> {
        if self.loaders.is_empty() || !pids.iter().any(|pid| self.loaders.contains(pid)) {
            self.turn = 0;
        }
        self.loaders = pids.to_vec();
        self.turn += 1;
        let Some(&pid) = pids.iter().rev().cycle().nth(self.turn as usize % pids.len().max(1)) else {
            return Vec::new();
        };
        let mapped = if MAPS_READ_AT_TURNS.contains(&self.turn) { mapped_by(pid) } else { Vec::new() };
        let paths = opened_by(pid).chain(mapped).filter(|path| may_be_data(path));
        paths.map(|path| Sighting { how: Seen::Held, path }).collect()
    }
}

fn opened_by(pid: u32) -> impl Iterator<Item = PathBuf> {
    let links = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().take(256);
    links.filter_map(|link| {
        let path = std::fs::read_link(link.path()).ok().filter(|path| path.is_absolute())?;
        // The link's own mode says how the file was opened. Logs are opened only for writing.
        (link.metadata().ok()?.permissions().mode() & 0o400 != 0).then_some(path)
    })
}

fn mapped_by(pid: u32) -> Vec<PathBuf> {
    let maps = Process::new(pid as i32).and_then(|process| process.maps()).map(|maps| maps.0).unwrap_or_default();
    let mut paths: Vec<PathBuf> = maps
        .into_iter()
        .filter_map(|map| if let MMapPath::Path(path) = map.pathname { Some(path) } else { None })
        .collect();
    paths.dedup();
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).ok();
    paths.retain(|path| Some(path) != program.as_ref());
    paths
}

pub fn may_be_data(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let is_code = text.contains(".so.") || [".so", ".py", ".pyc", " (deleted)"].iter().any(|end| text.ends_with(end));
    let is_system = SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder)) || text.contains("-packages/");
    path.is_absolute() && !is_code && !is_system
}
