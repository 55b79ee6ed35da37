//! `--cold`: which files make up the data, of which the loader has shown only a few, and dropping them from the cache.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Instant;

use walkdir::WalkDir;

use crate::samplers::page_cache;
use crate::supervisor::data_set::{DataFiles, extension};

/// Of the files that an epoch opens, which is itself an estimate. With fewer, part of the data lies elsewhere.
const ALL_FOUND: f64 = 0.9;
const FILES_AT_ONCE: usize = 2000;

/// Files of one kind under one folder.
#[derive(Debug, Clone)]
struct Extent {
    folder: PathBuf,
    extension: OsString,
    /// How many levels down they may lie. Beside the loader's own folder, only files as deep as its own are like them.
    depths: (usize, usize),
    /// For one file of a numbered series, such as a shard: the name without its digits.
    series: Option<String>,
}

impl Extent {
    fn seen(data: &DataFiles) -> Extent {
        let series = if let [only] = &data.files[..] { Some(without_digits(only)) } else { None };
        let deepest = if series.is_some() { 1 } else { usize::MAX };
        Extent { folder: data.root.clone(), extension: extension(&data.files[0]), depths: (1, deepest), series }
    }

    fn holds(&self, path: &Path) -> bool {
        let Ok(below) = path.strip_prefix(&self.folder) else { return false };
        (self.depths.0..=self.depths.1).contains(&below.components().count())
            && extension(path) == self.extension
            && self.series.as_ref().is_none_or(|series| without_digits(path) == *series)
    }

    /// The same kind of files one folder further up, unless that leaves the file system.
    fn wider(&self, data: &DataFiles) -> Option<Extent> {
        let is_top = data.mount.as_ref().is_some_and(|mount| self.folder == Path::new(&mount.mount_point));
        let folder = self.folder.parent().filter(|parent| !is_top && parent.parent().is_some())?;
        let depths = data.files.iter().filter_map(|file| Some(file.strip_prefix(folder).ok()?.components().count()));
        Some(Extent { folder: folder.to_owned(), depths: (depths.clone().min()?, depths.max()?), ..self.clone() })
    }

    /// Evicts its files but those under `done`, and says how many there were.
    fn evict(&self, done: Option<&Path>, deadline: Instant) -> Result<usize, String> {
        let walk = WalkDir::new(&self.folder).follow_links(true).max_depth(self.depths.1).into_iter();
        let entries = walk.filter_entry(|entry| Some(entry.path()) != done).take_while(|_| Instant::now() < deadline);
        let files = entries.flatten().filter(|entry| entry.file_type().is_file() && self.holds(entry.path()));
        let (mut paths, mut count) = (files.map(|entry| entry.into_path()).peekable(), 0);
        while paths.peek().is_some() {
            let some: Vec<PathBuf> = paths.by_ref().take(FILES_AT_ONCE).collect();
            page_cache::evict(&some)?;
            count += some.len();
        }
        if Instant::now() < deadline { Ok(count) } else { Err("there are too many files for the --budget".into()) }
    }
}

/// What has been dropped from the cache so far.
#[derive(Default)]
pub struct Evicted(Vec<Extent>);

impl Evicted {
    pub fn evict(
        &mut self,
        kinds: &[DataFiles],
        opens_per_epoch: Option<f64>,
        deadline: Instant,
    ) -> Result<(), String> {
        if kinds.is_empty() {
            return Err("the loader was not seen to read any file".into());
        }
        self.0.clear();
        let seen: usize = kinds.iter().map(|data| data.files.len()).sum();
        for data in kinds {
            let share = data.files.len() as f64 / seen as f64;
            self.evict_kind(data, opens_per_epoch.map_or(0.0, |opens| share * opens), deadline)?;
        }
        Ok(())
    }

    /// A loader that does not shuffle has shown only its first folder, so this climbs until it has `expected` files.
    fn evict_kind(&mut self, data: &DataFiles, expected: f64, deadline: Instant) -> Result<(), String> {
        let mut extent = Extent::seen(data);
        let mut count = extent.evict(None, deadline)?;
        self.0.push(extent.clone());
        while (count as f64) < ALL_FOUND * expected && extent.series.is_none() {
            let Some(wider) = extent.wider(data) else { break };
            let added = wider.evict(Some(&extent.folder), deadline)?;
            self.0.push(wider.clone());
            if added == 0 && !only_wraps(&wider.folder) {
                break;
            }
            (extent, count) = (wider, count + added);
        }
        Ok(())
    }

    pub fn missed<'a>(&self, kinds: &'a [DataFiles]) -> Option<&'a Path> {
        let mut files = kinds.iter().flat_map(|data| &data.files).map(PathBuf::as_path);
        files.find(|file| !self.0.iter().any(|extent| extent.holds(file)))
    }
}

/// Whether it has just one folder in it, like `cat` in `cat/images/1.jpg`.
fn only_wraps(folder: &Path) -> bool {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.path().is_dir()).take(2).count() == 1
}

fn without_digits(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().replace(|letter: char| letter.is_ascii_digit(), "")
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::samplers::{Seen, Sighting};

    /// Writes the files and evicts as for a loader that has opened the first `opened`. Gives those that stay cached,
    /// and one that the eviction is said to have missed once the loader has opened them all.
    fn left_cached(names: &[&str], opened: usize, opens_per_epoch: Option<f64>) -> Option<(Vec<String>, bool)> {
        // Beside the test binary, since the temporary folder may be a RAM disk.
        let root = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        if page_cache::why_always_cached(root.path()).is_some() {
            return None;
        }
        let paths: Vec<PathBuf> = names.iter().map(|name| root.path().join(name)).collect();
        for path in &paths {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, [1; 8192]).unwrap();
        }
        let kinds = |paths: &[PathBuf]| {
            let seen = paths.iter().map(|path| Sighting { how: Seen::OpenedInFetch, path: path.clone() });
            DataFiles::of_each_kind(&seen.collect::<Vec<_>>(), Path::new("/proc"))
        };
        let mut evicted = Evicted::default();
        evicted.evict(&kinds(&paths[..opened]), opens_per_epoch, Instant::now() + Duration::from_secs(600)).unwrap();
        assert_eq!(evicted.missed(&kinds(&paths[..opened])), None);
        let is_cached = |name: &&&str| page_cache::cached_share(&[root.path().join(name)]) == Ok(1.0);
        let cached = names.iter().filter(is_cached).map(|name| name.to_string()).collect();
        Some((cached, evicted.missed(&kinds(&paths)).is_some()))
    }

    #[track_caller]
    fn assert_left(names: &[&str], opened: usize, opens_per_epoch: Option<f64>, cached: &[&str], missed: bool) {
        match left_cached(names, opened, opens_per_epoch) {
            Some(found) => {
                assert_eq!((Vec::from_iter(found.0.iter().map(String::as_str)), found.1), (cached.into(), missed))
            }
            None => eprintln!("skipped: this file system cannot be evicted"),
        }
    }

    #[test]
    fn the_classes_that_an_ordered_loader_has_not_reached_are_evicted_too() {
        let flat = ["train/cat/1.jpg", "train/cat/2.jpg", "train/dog/1.jpg", "train/dog/notes.txt"];
        assert_left(&flat, 2, Some(3.0), &["train/dog/notes.txt"], false);
        let nested = ["train/cat/images/1.jpg", "train/cat/images/2.jpg", "train/dog/images/1.jpg"];
        assert_left(&nested, 2, Some(3.0), &[], false);
    }

    #[test]
    fn files_beside_a_whole_data_set_stay_cached() {
        assert_left(&["data/1.jpg", "data/2.jpg", "other/1.jpg"], 2, Some(2.0), &["other/1.jpg"], true);
    }

    #[test]
    fn with_no_length_to_go_by_a_further_folder_is_noticed_once_it_is_read() {
        assert_left(&["cat/1.jpg", "cat/2.jpg", "dog/1.jpg"], 2, None, &["dog/1.jpg"], true);
    }

    #[test]
    fn the_first_shard_stands_for_its_series() {
        assert_left(&["d/train-00.tar", "d/train-01.tar", "d/backup.tar"], 1, None, &["d/backup.tar"], true);
    }

    #[test]
    fn masks_are_evicted_with_their_images() {
        let pairs = ["x/1.jpg", "x/2.jpg", "y/1.png", "y/2.png", "x/3.jpg", "y/3.png"];
        assert_left(&pairs, 4, Some(6.0), &[], false);
    }
}
