//! The order in which images are loaded: shuffled for each epoch, without those found broken.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::Mutex;

use super::lock;
use crate::images::folder::ImageFolder;
use crate::recording::facts::SkippedImage;

/// Every image in the folder has turned out to be broken.
#[derive(Debug)]
pub struct NothingReadable(String);

impl fmt::Display for NothingReadable {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for NothingReadable {}

pub struct Epochs {
    folder: ImageFolder,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    rest_of_epoch: Vec<usize>,
    broken: HashSet<usize>,
    first_broken: Option<SkippedImage>,
    unreported: Vec<SkippedImage>,
}

impl Epochs {
    pub fn new(folder: ImageFolder) -> Self {
        Self { folder, progress: Mutex::default() }
    }

    /// The next image's number, path and class.
    pub fn next_image(&self) -> Result<(usize, &Path, u32), NothingReadable> {
        let mut progress = lock(&self.progress);
        if progress.rest_of_epoch.is_empty() {
            let sound = (0..self.folder.images.len()).filter(|number| !progress.broken.contains(number));
            progress.rest_of_epoch = sound.collect();
            // Unseeded, or a second run would find the first one's files in the cache.
            fastrand::shuffle(&mut progress.rest_of_epoch);
        }
        let Some(number) = progress.rest_of_epoch.pop() else {
            let example = progress.first_broken.as_ref().map(|image| format!(" ({}: {})", image.path, image.reason));
            let root = self.folder.root.display();
            return Err(NothingReadable(format!("no image in {root} can be read{}", example.unwrap_or_default())));
        };
        let (path, class) = &self.folder.images[number];
        Ok((number, path, *class))
    }

    pub fn skip(&self, number: usize, reason: String) {
        let mut progress = lock(&self.progress);
        if progress.broken.insert(number) {
            let image = SkippedImage { path: self.folder.images[number].0.display().to_string(), reason };
            progress.first_broken.get_or_insert_with(|| image.clone());
            progress.unreported.push(image);
        }
    }

    pub fn take_skipped(&self) -> Vec<SkippedImage> {
        std::mem::take(&mut lock(&self.progress).unreported)
    }
}
