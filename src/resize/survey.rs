//! Looks through the source before anything is written, for what would be wrong in a resized copy.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use anyhow::Result;
use regex_lite::Regex;
use walkdir::WalkDir;

use super::labels::{self, Labels};
use super::masks::Named;
use super::raster::Size;
use super::sizes::{Sizes, Subject};
use super::source::{Entry, Source};
use super::threads::Threads;
use super::{Target, audio, formats, header_size};
use crate::images::decode::{self, Decoder};
use crate::locks::lock;

/// Bounds on the images that are compared for being one scene at two scales.
const SUBJECTS_COMPARED: usize = 24;
const VERSIONS_COMPARED: usize = 6;
const THUMBNAIL_SIDE: usize = 12;
const SAME_SCENE: f64 = 0.95;
/// Bounds on the search for labels beside the source.
const NEIGHBOURS_READ: usize = 200;
const NEIGHBOUR_BYTES: u64 = 1 << 20;
const TABLES: [&str; 6] = ["csv", "tsv", "txt", "json", "jsonl", "xml"];

static COORDINATES_IN_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^xy_\d+_\d+|\d&\d+_\d+&\d|(?i)(?:^|[_-])x\d+[_-]y\d+[_-]w\d+").expect("valid"));
/// They hold no labels that a loader reads.
const TOOLS_FOLDERS: [&str; 7] = [".git", ".svn", ".hg", ".dvc", ".cache", ".ipynb_checkpoints", "__MACOSX"];

pub struct Survey {
    pub files: u64,
    pub sizes: Sizes,
    pub doubts: Doubts,
}

/// The files that may not fit the copy.
#[derive(Default)]
pub struct Doubts {
    pub count: u64,
    /// The first few by name, each with the reason.
    pub named: BTreeMap<PathBuf, String>,
}

impl Doubts {
    const MOST_NAMED: usize = 12;

    fn add(&mut self, path: PathBuf, reason: String) {
        self.count += 1;
        self.named.insert(path, reason);
        if self.named.len() > Doubts::MOST_NAMED {
            self.named.pop_last();
        }
    }
}

pub fn take(source: &Source, target: Target, threads: &Threads) -> Result<Survey> {
    match target {
        Target::ShortSide(short_side) => of_images(source, short_side, threads),
        Target::SampleRate(rate) => of_audio(source, rate, threads),
    }
}

fn of_audio(source: &Source, rate: u32, threads: &Threads) -> Result<Survey> {
    let (mut files, mut recordings, mut any_shrinks) = (0, 0, false);
    let (mut ids, mut others) = (HashSet::new(), Vec::new());
    for entry in source.walk().take_while(|_| !threads.are_interrupted()) {
        let entry = entry?;
        files += u64::from(!matches!(entry, Entry::Folder(_)));
        match entry {
            Entry::File(name) if audio::is_audio(&name) => {
                any_shrinks = any_shrinks || audio::header(&source.path(&name)).is_some_and(|found| found.rate > rate);
                ids.extend(labels::ids_in(&name));
                recordings += 1;
            }
            Entry::File(name) if !formats::is_image(&name) && !is_in_tools_folder(&name) => others.push(name),
            _ => {}
        }
    }
    let mut doubts = Doubts::default();
    for path in others.iter().map(|name| source.path(name)).take_while(|_| any_shrinks && !threads.are_interrupted()) {
        if let Ok(Some(reason)) = labels::judge_for_audio(&path, recordings, &ids) {
            doubts.add(path, reason);
        }
    }
    // No image changes its size.
    Ok(Survey { files, sizes: Sizes::new(u32::MAX), doubts })
}

fn of_images(source: &Source, short_side: u32, threads: &Threads) -> Result<Survey> {
    let survey = Mutex::new(Survey { files: 0, sizes: Sizes::new(short_side), doubts: Doubts::default() });
    threads.work_through(source.walk(), |entry| {
        let entry = entry?;
        lock(&survey).files += u64::from(!matches!(entry, Entry::Folder(_)));
        if let Entry::File(name) = entry
            && let Some(size) = header_size(&source.path(&name))
        {
            lock(&survey).sizes.add(&name, size);
        }
        Ok(())
    })?;
    let Survey { files, sizes, doubts } = survey.into_inner().expect("no thread is left");
    if !sizes.any_shrinks() {
        return Ok(Survey { files, sizes, doubts });
    }
    let (doubts, versions) = (Mutex::new(doubts), Mutex::new(BTreeMap::<Subject, BTreeSet<PathBuf>>::new()));
    threads.work_through(source.walk(), |entry| {
        let Entry::File(name) = entry? else { return Ok(()) };
        let (path, of_subject) = (source.path(&name), sizes.of_subject(&name));
        if !formats::is_image(&name) {
            // One that cannot be read is reported when its turn comes.
            if let (false, Ok(Labels::MayNotFit(reason))) = (is_in_tools_folder(&name), labels::judge(&path, &sizes)) {
                lock(&doubts).add(path, reason);
            }
        } else if Named::of(&source.real.join(&name)) == Some(Named::PerPixel)
            && is_large_and_lossless(&path, short_side)
        {
            lock(&doubts)
                .add(path, "is named as disparity, flow, density or the like, whose values depend on its size".into());
        } else if COORDINATES_IN_NAME.is_match(&name.file_stem().unwrap_or_default().to_string_lossy()) {
            lock(&doubts).add(path, "seems to have pixel coordinates in its name".into());
        } else if of_subject.len() > 1 && of_subject.iter().any(|(size, _)| size.short_side() > short_side) {
            let mut versions = lock(&versions);
            let names = versions.entry(Subject::of(&name)).or_default();
            names.insert(name);
            if names.len() > VERSIONS_COMPARED {
                names.pop_last();
            }
            if versions.len() > SUBJECTS_COMPARED {
                versions.pop_last();
            }
        }
        Ok(())
    })?;
    let mut doubts = doubts.into_inner().expect("no thread is left");
    let pair = two_scales(source, versions.into_inner().expect("no thread is left").into_values());
    for (path, reason) in pair.into_iter().chain(labels_outside(source, &sizes)) {
        doubts.add(path, reason);
    }
    Ok(Survey { files, sizes, doubts })
}

pub fn is_in_tools_folder(name: &Path) -> bool {
    name.iter().any(|part| TOOLS_FOLDERS.iter().any(|folder| part == *folder))
}

fn is_large_and_lossless(path: &Path, short_side: u32) -> bool {
    decode::header(path).is_ok_and(|header| header.format != "JPEG" && header.width.min(header.height) > short_side)
}

/// One scene at two scales, as for super-resolution. Class folders also repeat their names, but not their scenes.
fn two_scales(source: &Source, subjects: impl Iterator<Item = BTreeSet<PathBuf>>) -> Option<(PathBuf, String)> {
    let (mut compared, mut alike) = (0, Vec::new());
    for names in subjects {
        let sized = names.iter().filter_map(|name| Some((name, header_size(&source.path(name))?)));
        let sized = Vec::from_iter(sized);
        let mut pairs = sized.iter().flat_map(|a| sized.iter().map(move |b| (a, b)));
        let Some((small, large)) = pairs.find(|(small, large)| is_smaller_version(small.1, large.1)) else { continue };
        let (paths, named) =
            ([small, large].map(|(name, _)| source.path(name)), [small, large].map(|(name, _)| Named::of(name)));
        let is_named_as_pair = named[0] != named[1] || named == [Some(Named::Scale); 2];
        compared += 1;
        if is_named_as_pair || likeness(&paths).is_some_and(|likeness| likeness > SAME_SCENE) {
            let [path, other] = paths;
            let reason = format!(
                "is {} and belongs to {} at {}, and that ratio would be lost",
                small.1,
                other.display(),
                large.1
            );
            alike.push((path, reason));
        }
    }
    (2 * alike.len() >= compared).then(|| alike.into_iter().next()).flatten()
}

fn is_smaller_version(small: Size, large: Size) -> bool {
    let scale = |small: u32, large: u32| f64::from(large) / f64::from(small);
    let (across, down) = (scale(small.width, large.width), scale(small.height, large.height));
    across > 1.2 && (across / down - 1.0).abs() < 0.02
}

/// The correlation of two images' thumbnails.
fn likeness(paths: &[PathBuf; 2]) -> Option<f64> {
    let thumbnail = |path: &Path| {
        let (mut bytes, mut decoder) = (Vec::new(), Decoder::default());
        decode::read_file(path, &mut bytes).ok()?;
        let picture = decoder.decode(&bytes).ok()?;
        let (width, height) = (picture.width as usize, picture.height as usize);
        let mut cells = [(0.0, 0.0); THUMBNAIL_SIDE * THUMBNAIL_SIDE];
        for (place, pixel) in picture.pixels.chunks_exact(3).enumerate().step_by(1 + width * height / 50_000) {
            let (row, column) = (place / width * THUMBNAIL_SIDE / height, place % width * THUMBNAIL_SIDE / width);
            let (sum, count) = &mut cells[row * THUMBNAIL_SIDE + column];
            (*sum, *count) = (*sum + f64::from(pixel[1]), *count + 1.0);
        }
        let levels = cells.map(|(sum, count)| sum / f64::max(count, 1.0));
        let mean = levels.iter().sum::<f64>() / levels.len() as f64;
        Some(levels.map(|level| level - mean))
    };
    let (a, b) = (thumbnail(&paths[0])?, thumbnail(&paths[1])?);
    let product = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    Some(product(&a, &b) / (product(&a, &a) * product(&b, &b)).sqrt())
}

/// Masks or coordinates for these images in the folder above, where the copy would leave them as they are.
fn labels_outside(source: &Source, sizes: &Sizes) -> Option<(PathBuf, String)> {
    let is_named = |folder: &Path| matches!(Named::of(&folder.join("-")), Some(Named::Mask | Named::Depth));
    // One with images of its own is another data set.
    let is_for_labels = |folder: &Path| is_named(folder) && !folder.join("images").is_dir();
    let walk = WalkDir::new(source.real.parent()?).min_depth(1).max_depth(3).sort_by_file_name().into_iter();
    let near = walk.filter_entry(|entry| {
        entry.path() != source.real && (entry.depth() > 1 || entry.file_type().is_file() || is_for_labels(entry.path()))
    });
    let mut files = near.flatten().filter(|entry| entry.file_type().is_file()).take(NEIGHBOURS_READ);
    let found = files.find(|entry| match header_size(entry.path()) {
        Some(size) => {
            let is_mask = entry.depth() == 2 || (entry.depth() > 2 && is_large_and_lossless(entry.path(), 0));
            is_mask && sizes.of_subject(entry.path()).iter().any(|(own, _)| *own == size)
        }
        None => {
            let is_about_them =
                (entry.depth() > 1 && sizes.has_stem_of(entry.path())) || names_an_image(entry.path(), sizes);
            is_about_them && !matches!(labels::judge(entry.path(), sizes), Ok(Labels::StillFit) | Err(_))
        }
    })?;
    let above = source.real.parent()?;
    let reason =
        format!("belongs to these images and lies outside the source, so give the folder above: {}", above.display());
    Some((found.into_path(), reason))
}

fn names_an_image(path: &Path, sizes: &Sizes) -> bool {
    let is_table = path.extension().is_some_and(|found| TABLES.iter().any(|known| found.eq_ignore_ascii_case(known)));
    let mut head = Vec::new();
    if !is_table || File::open(path).and_then(|file| file.take(NEIGHBOUR_BYTES).read_to_end(&mut head)).is_err() {
        return false;
    }
    let text = encoding_rs::UTF_8.decode(&head).0;
    let mut words = text.split(|letter: char| letter.is_whitespace() || ",;|\"'<>".contains(letter)).map(Path::new);
    words.any(|word| formats::is_image(word) && sizes.has_stem_of(word))
}
