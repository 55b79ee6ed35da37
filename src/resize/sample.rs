//! Two stand-ins for a dataset, with all of its names and a few of its images or recordings: as they are, and smaller.
//!
//! So a copy can be tried in a time that hardly depends on the dataset's size.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

use anyhow::{Result, bail, ensure};

use super::destination::Destination;
use super::source::{Entry, Source};
use super::{Event, FileResult, Options};

/// Of each kind of file, at most this many, and about this many bytes.
const PICKED: (usize, u64) = (256, 300_000_000);

pub struct Sample {
    pub as_stored: PathBuf,
    pub resized: PathBuf,
    /// What the whole copy would take.
    pub bytes: f64,
}

/// It writes only into `scratch`. An error says why the copy is not to be offered.
pub fn make(options: &Options, scratch: &Path, interrupted: &AtomicBool) -> Result<Sample> {
    let destination = Destination::locate(&options.destination)?;
    let source = Source::open(&options.source, &destination)?;
    // A script may take something from the folder's own name.
    let [picked, as_stored, resized] = ["picked", "as-stored", "resized"]
        .map(|tree| scratch.join(tree).join(source.real.file_name().unwrap_or_default()));
    let mut kinds: BTreeMap<_, Vec<PathBuf>> = BTreeMap::new();
    for entry in source.walk().take_while(|_| !interrupted.load(Ordering::Relaxed)) {
        match entry? {
            Entry::File(name) => kinds.entry(name.extension().map(ToOwned::to_owned)).or_default().push(name),
            Entry::Folder(name) => {
                [&as_stored, &resized].iter().try_for_each(|tree| fs::create_dir_all(tree.join(&name)))?
            }
            Entry::Skipped(..) => {}
        }
    }
    let size = |path: PathBuf| path.metadata().map_or(0, |file| file.len());
    let groups = Vec::from_iter(kinds.values().flat_map(|names| {
        let count = (PICKED.1 / size(source.path(&names[0])).max(1)).clamp(1, PICKED.0 as u64);
        names.chunks(names.len().div_ceil(count as usize))
    }));
    for name in groups.iter().map(|group| &group[0]).filter(|name| size(source.path(name)) <= PICKED.1) {
        fs::create_dir_all(picked.join(name).parent().unwrap_or(&picked))?;
        fs::copy(source.path(name), picked.join(name))?;
    }
    let (small, scales_labels, shrinks) = (scratch.join("small"), AtomicBool::new(false), AtomicBool::new(false));
    let note = |event: Event| match event {
        Event::Finished { outcome: FileResult::LabelsScaled, .. } => scales_labels.store(true, Ordering::Relaxed),
        Event::Finished { outcome: FileResult::Resized, .. } => shrinks.store(true, Ordering::Relaxed),
        _ => {}
    };
    let of_sample = Options { source: picked.clone(), destination: small.clone(), ..*options };
    if let Some((file, reason)) = super::run(&of_sample, &note, interrupted)?.named.into_iter().next() {
        bail!("{} {reason}", source.path(file.strip_prefix(&picked).unwrap_or(&file)).display());
    }
    ensure!(!scales_labels.into_inner(), "its labels are in pixels, and would change with the images");
    ensure!(shrinks.into_inner(), "its {}s are in a format that stallcheck cannot write", options.target.noun());
    let mut bytes = 0.0;
    for (tree, made) in [(&as_stored, &picked), (&resized, &small)] {
        fs::create_dir_all(tree)?;
        for (name, first) in groups.iter().flat_map(|group| group.iter().map(|name| (name, &group[0]))) {
            ensure!(!interrupted.load(Ordering::Relaxed), "interrupted");
            match options.target.applies_to(name) {
                true => link(&made.join(first), &tree.join(name))?,
                false => point_at(&source.real.join(name), &tree.join(name))?,
            }
        }
    }
    for group in groups {
        bytes += (size(resized.join(&group[0])) * group.len() as u64) as f64;
    }
    Ok(Sample { as_stored, resized, bytes })
}

/// Some file systems have no hard links, and NTFS has only 1,023 for a file.
fn link(original: &Path, new: &Path) -> io::Result<()> {
    fs::hard_link(original, new).or_else(|_| fs::copy(original, new).map(drop))
}

/// Never by a hard link, which would change the original's time of change.
fn point_at(original: &Path, new: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(original, new);
    #[cfg(windows)]
    return std::os::windows::fs::symlink_file(original, new).or_else(|_| fs::copy(original, new).map(drop));
}
