//! Keeps what the workload reports between windows.

use std::collections::{BTreeMap, HashMap};

use crate::protocol::GuardAction;
use crate::recording::ending::GuardLog;
use crate::recording::facts::SkippedImage;
use crate::recording::timing::{LoaderWork, Profile};

/// So that a long run that keeps making files or workers stays in bounded memory.
const MAX_PATHS: usize = 200;
const MAX_WORKERS: usize = 256;
const MAX_SKIPPED_IMAGES: usize = 10_000;

#[derive(Default)]
pub struct Collector {
    /// For each trainer, its latest workers.
    workers: HashMap<u32, Vec<u32>>,
    work: BTreeMap<(u32, Option<u32>), LoaderWork>,
    profiles: HashMap<u32, Profile>,
    pub guard: GuardLog,
    pub skipped_images: BTreeMap<String, SkippedImage>,
}

impl Collector {
    /// False if all were known.
    pub fn add_workers(&mut self, trainer: u32, pids: &[u32]) -> bool {
        let new: Vec<u32> =
            pids.iter().copied().filter(|pid| !self.workers.values().any(|known| known.contains(pid))).collect();
        let known = self.workers.entry(trainer).or_default();
        known.extend(&new);
        known.drain(..known.len().saturating_sub(MAX_WORKERS));
        !new.is_empty()
    }

    pub fn all_workers(&self) -> Vec<u32> {
        self.workers.values().flatten().copied().collect()
    }

    pub fn add_work(&mut self, pid: u32, work: &LoaderWork) {
        self.work
            .entry((pid, work.worker))
            .or_insert_with(|| LoaderWork { worker: work.worker, ..LoaderWork::default() })
            .add(work);
    }

    pub fn add_profile(&mut self, pid: u32, profile: Profile) {
        self.profiles.entry(pid).or_default().add(profile);
    }

    /// What this trainer and its workers did since the last `clear`. Other loaders' work is left out.
    pub fn take(&mut self, trainer: u32) -> (Vec<LoaderWork>, Profile) {
        let workers = self.workers.get(&trainer).map_or(&[][..], Vec::as_slice);
        let is_ours = |pid: &u32| *pid == trainer || workers.contains(pid);
        let work = self.work.extract_if(.., |key, _| is_ours(&key.0)).map(|(_, work)| work).collect();
        let mut profile = Profile::default();
        self.profiles.extract_if(|pid, _| is_ours(pid)).for_each(|(_, part)| profile.add(part));
        (work, profile)
    }

    pub fn clear(&mut self) {
        self.work.clear();
        self.profiles.clear();
    }

    pub fn add_skipped(&mut self, image: SkippedImage) {
        if self.skipped_images.len() < MAX_SKIPPED_IMAGES {
            self.skipped_images.insert(image.path.clone(), image);
        }
    }

    pub fn add_guarded(&mut self, action: GuardAction, path: String) {
        let list = match action {
            GuardAction::Diverted => &mut self.guard.diverted,
            GuardAction::Kept => &mut self.guard.kept,
            GuardAction::UploadSuppressed => &mut self.guard.uploads_suppressed,
            GuardAction::Skipped => &mut self.guard.lines_skipped,
        };
        if list.len() < MAX_PATHS && !list.contains(&path) {
            list.push(path);
        }
    }
}
