//! Remembers which files an unfinished run has resized, so that the next need not decode them again.
//!
//! It only saves time: each entry is a digest of an original and its copy. It lies beside the destination, since a file
//! inside would trip up a loader that lists the folder, and it goes when the copy is complete.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::Target;
use super::sizes::digest;

pub struct Journal {
    path: PathBuf,
    target: Target,
    earlier: HashSet<u64>,
    file: OnceLock<Option<File>>,
}

impl Journal {
    pub fn beside(destination: &Path, target: Target) -> Journal {
        let name = destination.file_name().unwrap_or_default().to_string_lossy();
        let path = destination.with_file_name(format!(".{name}.stallcheck-resume"));
        let earlier =
            fs::read(&path).unwrap_or_default().as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        Journal { path, target, earlier, file: OnceLock::new() }
    }

    fn entry(&self, name: &Path, original: &[u8], copy: &[u8]) -> u64 {
        digest((name, self.target, original, copy))
    }

    pub fn has(&self, name: &Path, original: &Path, copy: &[u8]) -> bool {
        !self.earlier.is_empty()
            && fs::read(original).is_ok_and(|bytes| self.earlier.contains(&self.entry(name, &bytes, copy)))
    }

    pub fn add(&self, name: &Path, original: &[u8], copy: &[u8]) {
        let open =
            || File::options().append(true).create(true).open(&self.path).ok().filter(|_| !self.path.is_symlink());
        if let Some(mut file) = self.file.get_or_init(open).as_ref() {
            let _ = file.write_all(&self.entry(name, original, copy).to_le_bytes());
        }
    }

    pub fn remove(self) {
        drop(self.file);
        let _ = fs::remove_file(self.path);
    }
}
