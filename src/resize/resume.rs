//! Tells an earlier copy of this source from a folder that holds other files. Names and dates prove nothing, so it
//! compares each file with what would be written now.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, anyhow, bail};
use walkdir::WalkDir;

use super::labels::Labels;
use super::{Job, Target, destination, header_size};
use crate::locks::lock;

/// What a file system or a file manager puts into a folder unasked.
const LITTER: [&str; 4] = ["lost+found", ".DS_Store", "Thumbs.db", "desktop.ini"];

#[derive(Default)]
struct Found {
    holds_resized: bool,
    /// Empty, or older than an original that has changed.
    stale: HashSet<PathBuf>,
    different: Option<PathBuf>,
    /// Large files that were copied as they are, although they can be resized.
    full_size: Vec<PathBuf>,
}

/// Refuses a destination with anything in it that the same command would not have put there. Gives the files in it
/// that must be made again.
pub fn check(job: &Job) -> Result<HashSet<PathBuf>> {
    let (root, shown, source) = (&job.destination.real, job.destination.given.display(), job.source.given.display());
    let foreign = |name: &Path| {
        anyhow!(
            "{shown} holds other files, such as {}, which is no copy from {source}: choose a new folder",
            name.display()
        )
    };
    let found = Mutex::new(Found::default());
    // Images come first, since the labels depend on which of them keep their size.
    for shrinks in [true, false].into_iter().filter(|_| root.exists()) {
        let entries = WalkDir::new(root).min_depth(1).into_iter();
        let entries = entries.filter_entry(|entry| !LITTER.iter().any(|name| entry.file_name() == *name));
        job.threads.work_through(entries, |entry| {
            let entry = entry.map_err(|error| anyhow!("cannot list {shown} ({error}): check its permissions"))?;
            let (name, kind) = (entry.path().strip_prefix(root)?, entry.file_type());
            let original = job.source.path(name);
            match () {
                () if (kind.is_dir() && original.is_dir()) || (kind.is_file() && destination::is_unfinished(name)) => {
                    Ok(())
                }
                // That includes every link, since writing through one could reach the source.
                () if !(kind.is_file() && original.is_file()) => Err(foreign(name)),
                () if job.target.applies_to(name) != shrinks => Ok(()),
                () if shrinks => compare_shrunk(job, name, &found),
                () => {
                    compare_other(job, name, &found);
                    Ok(())
                }
            }
        })?;
    }
    let found = found.into_inner().expect("no thread is left");
    if job.threads.are_interrupted() {
        return Ok(found.stale);
    }
    for name in &found.full_size {
        // Unless it belongs to an image that cannot be resized, this may be a backup.
        let original = job.source.path(name);
        let is_kept = header_size(&original).is_some_and(|size| job.sizes.is_kept(name, size));
        if let Some(size) = job.target.measure(&original).filter(|_| !is_kept) {
            return Err(other_size(job, name, size));
        }
    }
    let changed = found.stale.iter().filter(|name| !is_empty(&job.destination.path(name))).min();
    match (found.different.as_ref().or(changed), found.holds_resized, &found.different) {
        // Only resized files show that the folder is ours, and so that its files may be replaced.
        (Some(name), false, _) => Err(foreign(name)),
        (_, true, Some(name)) => bail!(
            "{} is not what {} gives now: choose a new folder, or delete that file to have it made again",
            job.destination.given.join(name).display(),
            job.source.path(name).display()
        ),
        _ => Ok(found.stale),
    }
}

fn compare_shrunk(job: &Job, name: &Path, found: &Mutex<Found>) -> Result<()> {
    let (original, path) = (job.source.path(name), job.destination.path(name));
    let is_copied = have_same_bytes(&original, &path).unwrap_or(false);
    let copy = if is_copied { Vec::new() } else { fs::read(&path).unwrap_or_default() };
    if job.journal.has(name, &original, &copy) {
        lock(found).holds_resized = true;
        return Ok(());
    }
    let sizes = job.target.measure(&original).zip(job.target.measure(&path));
    match job.shrink(name)? {
        Ok(Some(resized)) if resized.smaller == copy => lock(found).holds_resized = true,
        Ok(Some(_)) if is_copied => lock(found).full_size.push(name.to_owned()),
        _ if is_copied => {}
        _ => match sizes {
            Some((old, new)) if old != new && new != job.target.value() && !is_older(&path, &original) => {
                return Err(other_size(job, name, new));
            }
            _ => note_difference(job, name, found),
        },
    }
    Ok(())
}

fn compare_other(job: &Job, name: &Path, found: &Mutex<Found>) {
    let (original, path) = (job.source.path(name), job.destination.path(name));
    let is_copied = have_same_bytes(&original, &path).unwrap_or(false);
    match job.labels(name) {
        Labels::Scaled(scaled) if fs::read(&path).is_ok_and(|copy| copy == scaled) => {}
        Labels::Scaled(_) if is_copied => drop(lock(found).stale.insert(name.to_owned())),
        _ if is_copied => {}
        // The user was told to scale it.
        Labels::MayNotFit(_) if !is_older(&path, &original) && !is_empty(&path) => {}
        _ => note_difference(job, name, found),
    }
}

fn note_difference(job: &Job, name: &Path, found: &Mutex<Found>) {
    let (path, mut found) = (job.destination.path(name), lock(found));
    // A power cut can leave a file empty.
    if is_empty(&path) || is_older(&path, &job.source.path(name)) {
        found.stale.insert(name.to_owned());
    } else {
        found.different = found.different.take().into_iter().chain([name.to_owned()]).min();
    }
}

fn other_size(job: &Job, name: &Path, size: u32) -> anyhow::Error {
    let (files, measure) = match job.target {
        Target::ShortSide(_) => ("images of another size", "short side"),
        Target::SampleRate(_) => ("recordings at another rate", "sample rate"),
    };
    anyhow!(
        "{} holds {files}, such as {} with a {measure} of {size}: choose a new folder for {} {}",
        job.destination.given.display(),
        name.display(),
        job.target.flag(),
        job.target.value()
    )
}

fn is_empty(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() == 0)
}

fn is_older(path: &Path, other: &Path) -> bool {
    let changed = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    changed(path) < changed(other)
}

fn have_same_bytes(a: &Path, b: &Path) -> io::Result<bool> {
    if a.metadata()?.len() != b.metadata()?.len() {
        return Ok(false);
    }
    let (mut a, mut b) = (BufReader::new(File::open(a)?), BufReader::new(File::open(b)?));
    loop {
        let (ours, theirs) = (a.fill_buf()?, b.fill_buf()?);
        let length = ours.len().min(theirs.len());
        if length == 0 || ours[..length] != theirs[..length] {
            return Ok(ours.is_empty() && theirs.is_empty());
        }
        a.consume(length);
        b.consume(length);
    }
}
