//! Finds the training images under a folder, and their classes.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use walkdir::{DirEntry, WalkDir};

const EXTENSIONS: [&str; 11] = ["jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "tif", "tiff", "ppm", "pgm"];
const TRAINING_SPLITS: [&str; 2] = ["train", "training"];
const OTHER_SPLITS: [&str; 6] = ["val", "valid", "validation", "test", "testing", "eval"];

#[derive(Debug, Clone, PartialEq)]
pub struct ImageFolder {
    /// The folder really used, such as `train` under the one that was given.
    pub root: PathBuf,
    /// Each image with its class, sorted by path.
    pub images: Vec<(PathBuf, u32)>,
    pub classes: usize,
}

/// Lists the images without opening any of them.
pub fn scan(root: &Path) -> Result<ImageFolder> {
    let shown = root.display();
    match fs::read_dir(root) {
        Ok(_) => {}
        Err(error) if error.kind() == ErrorKind::NotFound => bail!("the folder {shown} does not exist: check the path"),
        Err(_) if root.is_file() => bail!("{shown} is a file: give the folder that holds the images"),
        Err(error) => bail!("cannot read the folder {shown}: {error}"),
    }
    // Looking for the split first spares a walk through the validation images.
    let start = training_split(root).unwrap_or_else(|| root.to_owned());
    let mut paths = image_paths(&start);
    if paths.is_empty() {
        bail!("no images in {}: looked for JPEG, PNG, WebP, BMP, TIFF and PPM files at every depth", start.display());
    }
    if let Some(split) = training_split(&common_folder(&paths))
        && paths.iter().any(|path| path.starts_with(&split))
    {
        paths.retain(|path| path.starts_with(&split));
    }
    Ok(classify(common_folder(&paths), paths))
}

pub fn has_image_extension(path: &Path) -> bool {
    is_one_of(path.extension(), &EXTENSIONS)
}

fn is_one_of(name: Option<&OsStr>, names: &[&str]) -> bool {
    name.is_some_and(|name| names.iter().any(|known| name.eq_ignore_ascii_case(known)))
}

/// `train` is a split only beside another split: in CIFAR-100 it is a class.
fn training_split(folder: &Path) -> Option<PathBuf> {
    let children = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
    let is_split = |path: &Path, names| is_one_of(path.file_name(), names) && path.is_dir();
    let (training, others): (Vec<_>, Vec<_>) = children
        .filter(|path| is_split(path, &TRAINING_SPLITS) || is_split(path, &OTHER_SPLITS))
        .partition(|path| is_one_of(path.file_name(), &TRAINING_SPLITS));
    training.into_iter().min().filter(|_| !others.is_empty())
}

fn image_paths(root: &Path) -> Vec<PathBuf> {
    let real_root = root.canonicalize().unwrap_or_else(|_| root.to_owned());
    let mut followed = HashSet::new();
    let mut leads_somewhere_new = |link: &Path| {
        link.canonicalize().is_ok_and(|target| {
            !target.starts_with(&real_root) && !real_root.starts_with(&target) && followed.insert(target)
        })
    };
    let walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(|entry| {
        let is_folder_link = entry.path_is_symlink() && entry.file_type().is_dir();
        entry.depth() == 0 || (!is_litter(entry) && (!is_folder_link || leads_somewhere_new(entry.path())))
    });
    walk.filter_map(|entry| match entry {
        Ok(entry) => entry.file_type().is_file().then(|| entry.into_path()),
        // A link to nothing is listed, so that the loader names it as broken.
        Err(error) => error.path().filter(|path| !path.exists()).map(Path::to_owned),
    })
    .filter(|path| has_image_extension(path))
    .collect()
}

/// What file managers, archivers and notebooks leave behind.
fn is_litter(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".")
        || is_one_of(Some(entry.file_name()), &["__MACOSX", "@eaDir"])
}

/// The deepest folder above all of these sorted paths, which drops wrappers left by unpacking.
fn common_folder(sorted: &[PathBuf]) -> PathBuf {
    let (Some(first), Some(last)) = (sorted.first(), sorted.last()) else { return PathBuf::new() };
    first.ancestors().skip(1).find(|folder| last.starts_with(folder)).map(Path::to_owned).unwrap_or_default()
}

/// Each folder directly under the root is a class. Images in the root itself make one more.
fn classify(root: PathBuf, paths: Vec<PathBuf>) -> ImageFolder {
    let mut numbers = HashMap::new();
    let classes: Vec<u32> = paths
        .iter()
        .map(|path| {
            let name = path.parent().and_then(|parent| parent.strip_prefix(&root).ok()?.iter().next());
            let next = numbers.len() as u32;
            *numbers.entry(name).or_insert(next)
        })
        .collect();
    ImageFolder { classes: numbers.len(), images: paths.into_iter().zip(classes).collect(), root }
}
