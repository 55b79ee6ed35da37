//! The sizes of the source's images, by their names. It keeps some tens of bytes for each image, and no path.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Mutex;

use super::masks;
use super::raster::Size;
use crate::locks::lock;

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What an image's name shares with that of its mask, or of itself at another scale.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Subject(u64);

impl Subject {
    pub fn of(path: &Path) -> Subject {
        let words = masks::words(&path.file_stem().unwrap_or_default().to_string_lossy());
        // As in `001_LR2`.
        let is_factor = |place: usize| place > 1 && words[place].len() == 1 && words[place - 1].starts_with("lr");
        let kept = words.iter().enumerate().filter(|(place, word)| !masks::names_a_version(word) && !is_factor(*place));
        Subject(digest(Vec::from_iter(kept.map(|(_, word)| word))))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Resized {
    pub old: Size,
    pub new: Size,
}

impl Resized {
    pub fn scale(self) -> [f64; 2] {
        let (old, new) = (self.old, self.new);
        [f64::from(new.width) / f64::from(old.width), f64::from(new.height) / f64::from(old.height)]
    }
}

#[derive(Default)]
pub struct Sizes {
    short_side: u32,
    count: usize,
    any_shrinks: bool,
    /// Each size once.
    by_stem: HashMap<u64, Vec<Size>>,
    /// With the number of images of that size.
    by_subject: HashMap<Subject, Vec<(Size, u32)>>,
    /// Images that turned out not to be resizable. What belongs to them keeps its size too.
    kept: Mutex<HashSet<(Subject, Size)>>,
}

impl Sizes {
    pub fn new(short_side: u32) -> Sizes {
        Sizes { short_side, ..Sizes::default() }
    }

    pub fn add(&mut self, path: &Path, size: Size) {
        self.count += 1;
        self.any_shrinks |= size.short_side() > self.short_side;
        let of_stem = self.by_stem.entry(digest(stem(&path.to_string_lossy()))).or_default();
        of_stem.extend((!of_stem.contains(&size)).then_some(size));
        let of_subject = self.by_subject.entry(Subject::of(path)).or_default();
        match of_subject.iter_mut().find(|(known, _)| *known == size) {
            Some((_, images)) => *images += 1,
            None => of_subject.push((size, 1)),
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn any_shrinks(&self) -> bool {
        self.any_shrinks
    }

    pub fn has_stem(&self, word: &str) -> bool {
        self.by_stem.contains_key(&digest(word.to_lowercase()))
    }

    pub fn has_stem_of(&self, path: &Path) -> bool {
        self.has_stem(&stem(&path.to_string_lossy()))
    }

    /// The sizes of the images with this one's subject, each with their number.
    pub fn of_subject(&self, path: &Path) -> &[(Size, u32)] {
        self.by_subject.get(&Subject::of(path)).map_or(&[], Vec::as_slice)
    }

    /// For an image that a label file names, with the size that it states. `None` if there is no such image.
    pub fn change_of(&self, name: &str, stated: Option<Size>) -> Result<Option<Resized>, String> {
        let Some(found) = self.by_stem.get(&digest(stem(name))) else { return Ok(None) };
        // A label tool may have turned the image by its EXIF orientation.
        let fits = |size: &&Size| stated.is_none_or(|stated| stated == **size || stated == size.turned());
        let stored = match (Vec::from_iter(found.iter().filter(fits)).as_slice(), stated) {
            ([size], _) | ([size, ..], Some(_)) => **size,
            (_, Some(stated)) => return Err(format!("gives {name} as {stated}, and that image is {}", found[0])),
            (_, None) => return Err(format!("gives no size for {name}, and images of several sizes have that name")),
        };
        let old = stated.unwrap_or(stored);
        let new = old.shrunk_to(self.short_side).filter(|_| !self.is_kept(name.as_ref(), stored));
        Ok(Some(Resized { old, new: new.unwrap_or(old) }))
    }

    pub fn keep(&self, path: &Path, size: Size) {
        lock(&self.kept).insert((Subject::of(path), size));
    }

    pub fn is_kept(&self, path: &Path, size: Size) -> bool {
        lock(&self.kept).contains(&(Subject::of(path), size))
    }

    pub fn keeps_any(&self) -> bool {
        !lock(&self.kept).is_empty()
    }
}

/// Label files spell paths as the system did on which they were made.
fn stem(path: &str) -> String {
    let name = path.rsplit(['/', '\\']).next().unwrap_or(path);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem).to_lowercase()
}
