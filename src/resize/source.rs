//! The folder that is copied. It is only ever read.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use walkdir::{DirEntry, WalkDir};

use super::FileResult;
use super::destination::Destination;

pub struct Source<'a> {
    pub given: &'a Path,
    /// With no link in it.
    pub real: PathBuf,
    destination: &'a Destination,
}

/// Paths are relative to the source.
pub enum Entry {
    Folder(PathBuf),
    File(PathBuf),
    Skipped(PathBuf, FileResult),
}

impl<'a> Source<'a> {
    pub fn open(given: &'a Path, destination: &'a Destination) -> Result<Source<'a>> {
        let (shown, copy) = (given.display(), destination.given.display());
        ensure!(!given.is_file(), "{shown} is a file: give the folder that holds the data");
        let real = given
            .read_dir()
            .and_then(|_| given.canonicalize())
            .map_err(|error| anyhow!("cannot list {shown} ({}): check the path and its permissions", error.kind()))?;
        ensure!(
            !destination.real.starts_with(&real),
            "{copy} is inside {shown}, which is never written to: choose a folder outside it"
        );
        ensure!(!real.starts_with(&destination.real), "{shown} is inside {copy}: choose a new folder for the copy");
        Ok(Source { given, real, destination })
    }

    pub fn path(&self, name: &Path) -> PathBuf {
        self.given.join(name)
    }

    /// Follows links as a loader does, since a link in the copy would lead back to a large image.
    pub fn walk(&self) -> impl Iterator<Item = Result<Entry>> + Send {
        WalkDir::new(self.given).follow_links(true).min_depth(1).into_iter().map(|found| match found {
            Ok(entry) => self.classify(&entry),
            Err(error) => Ok(self.skip(error)),
        })
    }

    fn classify(&self, entry: &DirEntry) -> Result<Entry> {
        if entry.path_is_symlink()
            && let Ok(target) = entry.path().canonicalize()
        {
            let copy = &self.destination.real;
            ensure!(
                !copy.starts_with(&target) && !target.starts_with(copy),
                "{} is inside {} by way of the link {}: choose a folder that no link there leads to",
                self.destination.given.display(),
                self.given.display(),
                entry.path().display()
            );
        }
        let name = self.name(entry.path());
        Ok(match entry.file_type() {
            kind if kind.is_dir() => Entry::Folder(name),
            kind if kind.is_file() => Entry::File(name),
            _ => Entry::Skipped(name, FileResult::LeftOut("it is neither a file nor a folder")),
        })
    }

    fn skip(&self, error: walkdir::Error) -> Entry {
        let name = error.path().map(|path| self.name(path)).unwrap_or_default();
        let outcome = match error.into_io_error() {
            None => FileResult::LeftOut("it links to a folder above itself"),
            Some(error) if error.kind() == ErrorKind::NotFound => FileResult::LeftOut("it links to nothing"),
            Some(error) => FileResult::Unreadable(error.into()),
        };
        Entry::Skipped(name, outcome)
    }

    fn name(&self, path: &Path) -> PathBuf {
        path.strip_prefix(self.given).unwrap_or(path).to_owned()
    }
}
