//! Works out the data set from the few files that the loader was seen to read.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::workload::Workload;
use crate::diagnosis::case::verdict::judge;
use crate::diagnosis::estimate::mean;
use crate::diagnosis::evidence::Evidence;
use crate::images::{cost, decode, folder};
use crate::launch::guard::caches;
use crate::launch::guard::mirror::Mirror;
use crate::recording::Recording;
use crate::recording::machine::{DataSet, Images};
use crate::recording::storage::Mount;
use crate::samplers::{Seen, Sighting, mount};

/// Looking at files takes a round trip each on a network share.
const TIME_FOR_SIZES: Duration = Duration::from_millis(200);
const TIME_FOR_COUNTING: Duration = Duration::from_millis(400);
const TIME_FOR_DECODING: Duration = Duration::from_millis(250);
const IMAGES_LOOKED_AT: usize = 12;
const MEMBERS_LOOKED_AT: usize = 32;
/// A thumbnail and a colour profile may come before the size.
const HEADER_BYTES: u64 = 256 << 10;
/// Of the files of the largest kind. A kind with fewer, such as a config or an index, is not data.
const SECOND_KIND: f64 = 0.1;

/// The kinds of file that compilers and package managers keep in their caches.
const COMPILED: [&str; 24] = [
    "",
    "so",
    "dll",
    "pyd",
    "o",
    "py",
    "pyc",
    "nbi",
    "nbc",
    "cpp",
    "cu",
    "h",
    "gch",
    "ptx",
    "cubin",
    "hsaco",
    "llir",
    "ttir",
    "ttgir",
    "json",
    "lock",
    "ninja",
    "best_config",
    "source",
];
/// How the folders of one data set start their names.
const PARTS: [&str; 9] = ["train", "val", "test", "dev", "image", "jpegimages", "annotation", "label", "mask"];

pub fn describe(workload: &dyn Workload, recording: &Recording) -> Option<DataSet> {
    let Some(evidence) = Evidence::of_job(recording) else { return workload.describe_data(None, None) };
    let ranks = recording.ranks.len() as f64;
    let opens = evidence.boundary.batches_per_epoch.map(|batches| batches * evidence.loading.files * ranks);
    // Timing the tuned decoder takes a moment, and matters only where the loader does.
    let size = evidence.facts.loader.image_size().filter(|_| judge(&evidence).ruling.is_data_side());
    workload
        .describe_data(opens.filter(|&opens| opens >= 1.0), size.map(|(width, height)| (width * height).isqrt() as u32))
}

/// The files of one kind that were seen.
pub struct DataFiles {
    pub files: Vec<PathBuf>,
    mean_bytes: f64,
    /// The deepest folder above them all.
    pub root: PathBuf,
    /// The same, unless the script made the data and the write guard diverted it.
    shown_root: PathBuf,
    pub mount: Option<Mount>,
}

impl DataFiles {
    /// The kind that makes up most of what was seen.
    pub fn find(sightings: &[Sighting], private_folder: &Path) -> Option<DataFiles> {
        DataFiles::of_each_kind(sightings, private_folder).into_iter().next()
    }

    /// The largest first, and then such as the masks beside images.
    pub fn of_each_kind(sightings: &[Sighting], private_folder: &Path) -> Vec<DataFiles> {
        let mirror = Mirror::inside(private_folder);
        let compile_caches = caches::of_compilers();
        let is_data = |sighting: &&Sighting| {
            let path = mirror.as_the_script_sees(&sighting.path);
            let is_compiled = COMPILED.iter().any(|kind| extension(&path) == *kind);
            // A cache's variable may point at a folder that holds the data too.
            let is_in_cache = compile_caches.iter().any(|folder| path.starts_with(folder));
            !(path.starts_with(private_folder) || (is_in_cache && is_compiled))
        };
        let seen: Vec<&Sighting> = sightings.iter().filter(is_data).collect();
        // Files that are merely held include fonts and locks, so they count only where nothing better does.
        // So do those that the script wrote, such as checkpoints, unless a fetch opened them.
        let is_written = |path: &Path| mirror.as_the_script_sees(path) != path;
        let is_likely = |sighting: &Sighting| {
            sighting.how == Seen::OpenedInFetch || (sighting.how != Seen::Held && !is_written(&sighting.path))
        };
        let best = seen.iter().any(|sighting| is_likely(sighting));
        let mut kinds: BTreeMap<OsString, BTreeSet<PathBuf>> = BTreeMap::new();
        for sighting in seen.into_iter().filter(|sighting| !best || is_likely(sighting)) {
            kinds.entry(extension(&sighting.path)).or_default().insert(mirror.locate(&sighting.path));
        }
        let deadline = Instant::now() + TIME_FOR_SIZES;
        let sized = |files: BTreeSet<PathBuf>| DataFiles::sized(files.into_iter().collect(), &mirror, deadline);
        let mut found: Vec<DataFiles> = kinds.into_values().filter_map(sized).collect();
        let bytes = |data: &DataFiles| data.mean_bytes * data.files.len() as f64;
        found.sort_by(|a, b| bytes(b).total_cmp(&bytes(a)));
        let others = found.split_off(found.len().min(1));
        let least = found.first().map_or(0.0, |largest| SECOND_KIND * largest.files.len() as f64).max(2.0);
        found.extend(others.into_iter().filter(|data| data.files.len() as f64 >= least));
        found
    }

    fn sized(files: Vec<PathBuf>, mirror: &Mirror, deadline: Instant) -> Option<DataFiles> {
        let in_time = files.iter().enumerate().take_while(|(n, _)| *n < 3 || Instant::now() < deadline);
        let found = in_time.filter_map(|(_, path)| path.metadata().ok().filter(|found| found.is_file()));
        let mean_bytes = mean(found.map(|found| found.len() as f64))?;
        let root = files[0].ancestors().skip(1).find(|folder| files.iter().all(|file| file.starts_with(folder)))?;
        let shown_root = mirror.as_the_script_sees(root);
        Some(DataFiles { root: root.to_owned(), shown_root, mount: mount::of(&files[0]), mean_bytes, files })
    }

    fn walk(&self, folder: &Path) -> impl Iterator<Item = Option<PathBuf>> {
        let kind = extension(&self.files[0]);
        let entries = walkdir::WalkDir::new(folder).follow_links(true).into_iter().flatten();
        entries.map(move |e| (e.file_type().is_file() && extension(e.path()) == kind).then(|| e.into_path()))
    }

    /// How many files like these lie under the folder, and whether there was time to see them all.
    fn count_under(&self, folder: &Path) -> (f64, bool) {
        let deadline = Instant::now() + TIME_FOR_COUNTING;
        let count = self.walk(folder).take_while(|_| Instant::now() < deadline).flatten().count();
        (count as f64, Instant::now() < deadline)
    }

    /// `opens_per_epoch` bounds the count where the folder holds more than is used, or too much to count.
    /// `image_side` is the size that images have in the batch.
    pub fn describe(&self, opens_per_epoch: Option<f64>, image_side: Option<u32>) -> DataSet {
        let seen = self.files.len() as f64;
        let in_one_folder = self.files.iter().all(|file| file.parent() == Some(&self.root));
        let files = match (self.count_under(&self.root), opens_per_epoch) {
            // One file that is kept open, such as an HDF5 file, has nothing to do with those beside it.
            _ if self.files.len() == 1 => 1.0,
            ((counted, false), opens) => opens.unwrap_or(counted).max(counted.min(seen)),
            // A loader that does not shuffle has shown only its first folder.
            ((counted, true), Some(opens)) if in_one_folder && opens > 1.5 * counted => {
                match self.count_under(self.root.parent().unwrap_or(&self.root)) {
                    (wider, true) => wider.min(opens),
                    (_, false) => opens,
                }
            }
            ((counted, true), opens) => counted.min(opens.unwrap_or(counted)),
        };
        let files = files.max(seen).round();
        DataSet {
            root: self.shown_root.to_string_lossy().into_owned(),
            whole_set: whole_set(&self.shown_root).map(|folder| folder.to_string_lossy().into_owned()),
            mount: self.mount.clone(),
            files: files as u64,
            bytes: (files * self.mean_bytes) as u64,
            images: self.images(image_side),
        }
    }

    fn images(&self, side: Option<u32>) -> Option<Images> {
        let spread = self.files.iter().step_by(self.files.len().div_ceil(IMAGES_LOOKED_AT));
        let paths: Vec<PathBuf> = spread.filter(|path| folder::has_image_extension(path)).cloned().collect();
        let mut sizes: Vec<_> = paths.iter().filter_map(|path| decode::header(path).ok()).collect();
        let in_shards = extension(&self.files[0]) == "tar";
        sizes.extend(in_shards.then(|| headers_in_shard(&self.files[0]).ok()).flatten().unwrap_or_default());
        sizes.sort_by_key(|size| u64::from(size.width) * u64::from(size.height));
        let median = sizes.get(sizes.len() / 2)?;
        let tuned = side.and_then(|side| cost::cpu_seconds_per_image(&paths, side, TIME_FOR_DECODING));
        let tuned_seconds_per_image = tuned.map(|cost| cost.as_stored);
        Some(Images { width: median.width, height: median.height, tuned_seconds_per_image, in_shards })
    }
}

fn headers_in_shard(path: &Path) -> io::Result<Vec<decode::Header>> {
    let (mut archive, mut headers) = (tar::Archive::new(File::open(path)?), Vec::new());
    let members = archive.entries_with_seek()?.take(MEMBERS_LOOKED_AT).map_while(Result::ok);
    for member in members.filter(|member| member.path().is_ok_and(|name| folder::has_image_extension(&name))) {
        let mut start = Vec::new();
        member.take(HEADER_BYTES).read_to_end(&mut start)?;
        headers.extend(decode::header_in(Cursor::new(start)));
    }
    Ok(headers)
}

/// The highest folder above `root` that is made of splits, or of images and labels. Never the working folder.
fn whole_set(root: &Path) -> Option<&Path> {
    let is_part = |folder: &Path| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        PARTS.iter().any(|part| name.starts_with(part) && !name.starts_with("imagen")) && folder.is_dir()
    };
    let here = std::env::current_dir().unwrap_or_default();
    let has_other_part = |folder: &Path| {
        let mut others = folder.parent().and_then(|above| above.read_dir().ok()).into_iter().flatten().flatten();
        others.any(|other| other.path() != folder && is_part(&other.path()))
    };
    // A loader that does not shuffle has shown only its first class.
    let parts = root.ancestors().skip(usize::from(!is_part(root))).take_while(|folder| is_part(folder));
    parts.filter(|part| has_other_part(part)).filter_map(Path::parent).filter(|above| !here.starts_with(above)).last()
}

pub fn extension(path: &Path) -> OsString {
    path.extension().unwrap_or_default().to_ascii_lowercase()
}
