//! Removes the named shared memory that a run made, which would outlive its processes.
//!
//! Being new is no proof that a segment is ours, since other jobs make theirs meanwhile.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

const FOLDER: &str = "/dev/shm";
/// In the private folder. The probe puts an empty file there for each segment that Python makes.
const JOURNAL: &str = "segments";

pub struct Segments {
    journal: PathBuf,
    earlier: HashSet<OsString>,
    ours: Vec<OsString>,
}

fn names_in(folder: &Path) -> impl Iterator<Item = OsString> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name())
}

impl Segments {
    pub fn before_run(private_folder: &Path) -> Segments {
        Segments { journal: private_folder.join(JOURNAL), earlier: names_in(FOLDER.as_ref()).collect(), ours: vec![] }
    }

    /// Takes the new segments that these stopped processes, and no others, have open for writing.
    pub fn note_held_by(&mut self, pids: &[u32]) {
        let mut new: Vec<OsString> = names_in(FOLDER.as_ref()).filter(|name| !self.earlier.contains(name)).collect();
        keep_those_held_only_by(&mut new, pids);
        self.ours.extend(new);
    }

    pub fn remove(self) {
        self.ours.into_iter().chain(names_in(&self.journal)).for_each(|name| unlink(&name));
    }
}

#[cfg(unix)]
fn unlink(name: &OsString) {
    let _ = rustix::shm::unlink(Path::new("/").join(name));
}

/// Windows frees a segment with its last handle.
#[cfg(windows)]
fn unlink(_name: &OsString) {}

#[cfg(not(target_os = "linux"))]
fn keep_those_held_only_by(names: &mut Vec<OsString>, _pids: &[u32]) {
    names.clear();
}

#[cfg(target_os = "linux")]
fn keep_those_held_only_by(names: &mut Vec<OsString>, pids: &[u32]) {
    use std::os::unix::fs::MetadataExt;

    if names.is_empty() {
        return;
    }
    let (mut ours, mut theirs) = (HashSet::new(), HashSet::new());
    for process in procfs::process::all_processes().into_iter().flatten().flatten() {
        let holders = if pids.contains(&(process.pid as u32)) { &mut ours } else { &mut theirs };
        holders.extend(inodes_written_by(&process));
    }
    // By inode, since a semaphore is mapped under another name than the one that it keeps.
    let is_ours = |inode: u64| ours.contains(&inode) && !theirs.contains(&inode);
    names.retain(|name| Path::new(FOLDER).join(name).metadata().is_ok_and(|found| is_ours(found.ino())));
}

#[cfg(target_os = "linux")]
fn inodes_written_by(process: &procfs::process::Process) -> Vec<u64> {
    use procfs::process::{FDPermissions, FDTarget, MMPermissions, MMapPath};
    use std::os::unix::fs::MetadataExt;

    let mut inodes = Vec::new();
    for map in process.maps().into_iter().flatten() {
        let is_segment = matches!(&map.pathname, MMapPath::Path(path) if path.starts_with(FOLDER));
        if is_segment && map.perms.contains(MMPermissions::WRITE | MMPermissions::SHARED) {
            inodes.push(map.inode);
        }
    }
    for file in process.fd().into_iter().flatten().flatten() {
        if let FDTarget::Path(path) = &file.target
            && path.starts_with(FOLDER)
            && file.mode().contains(FDPermissions::WRITE)
        {
            inodes.extend(path.metadata().map(|found| found.ino()));
        }
    }
    inodes
}
