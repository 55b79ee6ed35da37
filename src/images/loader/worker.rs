//! One thread's work, a sample at a time, and the account that it keeps of it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use fastrand::Rng;

use super::{Shared, lock};
use crate::images::augment::{Augmenter, decode_random_crop};
use crate::images::decode::{Decoder, read_file};
use crate::recording::timing::LoaderWork;
use crate::samplers::thread_clock::{ThreadClock, ThreadTimes, cpu_seconds};

/// Normalising writes straight into the batch, so it is all the collating that there is.
pub const PARTS: [&str; 5] = ["read", "decode", "crop and resize", "normalise and collate", "hand-over"];

#[derive(Clone, Copy)]
enum Part {
    Read,
    Decode,
    Resize,
    Normalise,
    HandOver,
}

/// Enough to tell which disk the data is on and what the files are like.
const FILES_NAMED: usize = 8;

#[derive(Default)]
pub struct Tally {
    parts: [f64; PARTS.len()],
    samples: u64,
    file_wait: f64,
    work: LoaderWork,
}

impl Tally {
    /// CPU time in each of [`PARTS`], with the wait for files added to reading.
    pub fn parts(&self) -> [f64; PARTS.len()] {
        let mut parts = self.parts;
        parts[Part::Read as usize] += self.file_wait.max(0.0);
        parts
    }

    pub fn into_work(self, worker: Option<u32>, batch_size: u32) -> LoaderWork {
        let batches = self.samples as f64 / f64::from(batch_size);
        LoaderWork { worker, batches, file_wait: Some(self.file_wait.max(0.0)), ..self.work }
    }
}

/// Times one sample. It joins the tally whole, so that no report holds time without its sample.
struct Laps {
    /// The CPU clock. Wall time would blame whichever part the thread lost its core in.
    last: f64,
    parts: [f64; PARTS.len()],
    file_wait: f64,
    files_opened: u64,
}

impl Laps {
    fn end(&mut self, part: Part) {
        let now = cpu_seconds();
        self.parts[part as usize] += now - std::mem::replace(&mut self.last, now);
    }
}

pub struct Worker<B> {
    shared: Arc<Shared<B>>,
    tally: Arc<Mutex<Tally>>,
    clock: ThreadClock,
    random: Rng,
    file: Vec<u8>,
    decoder: Decoder,
    augmenter: Augmenter,
}

impl<B> Worker<B> {
    pub(super) fn new(shared: Arc<Shared<B>>, tally: Arc<Mutex<Tally>>) -> Self {
        let (augmenter, clock) = (Augmenter::new(shared.shape.side), ThreadClock::for_this_thread());
        Self { shared, tally, clock, random: Rng::new(), file: Vec::new(), decoder: Decoder::default(), augmenter }
    }

    /// Works until the queue closes. A failure closes it, or the consumer would wait for ever.
    pub fn run(mut self) {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            while self.load_sample()? {}
            Ok(())
        }));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("a loader thread crashed"))) {
            self.shared.queue.fail(error);
        }
    }

    /// Fills the next free slot. False once the queue is closed.
    pub fn load_sample(&mut self) -> Result<bool> {
        let shared = self.shared.clone();
        let Some(slot) = shared.queue.claim()? else { return Ok(false) };
        let started = self.clock.read();
        let mut laps = Laps { last: cpu_seconds(), parts: Default::default(), file_wait: 0.0, files_opened: 0 };
        let (path, label) = loop {
            let (number, path, label) = shared.epochs.next_image()?;
            match self.prepare(path, &mut laps) {
                Ok(()) => break (path, label),
                Err(reason) => shared.epochs.skip(number, reason.to_string()),
            }
        };
        self.augmenter.normalise(self.random.bool(), slot.pixels);
        laps.end(Part::Normalise);
        let batch = shared.queue.finish(slot, label).map(&shared.hand_over).transpose()?;
        laps.end(Part::HandOver);
        self.account(&started, &laps, path);
        if let Some(batch) = batch {
            shared.queue.deliver(batch);
        }
        Ok(true)
    }

    /// Takes a file as far as the augmenter's square.
    fn prepare(&mut self, path: &Path, laps: &mut Laps) -> Result<()> {
        let before = self.clock.read();
        let read = read_file(path, &mut self.file);
        laps.file_wait += self.clock.read().since(&before).blocked();
        laps.files_opened += 1;
        laps.end(Part::Read);
        let decoded = read.and_then(|()| decode_random_crop(&mut self.decoder, &self.file, &mut self.random));
        laps.end(Part::Decode);
        let (picture, crop) = decoded?;
        self.augmenter.crop_and_resize(picture, crop)?;
        laps.end(Part::Resize);
        Ok(())
    }

    fn account(&self, started: &ThreadTimes, laps: &Laps, path: &Path) {
        let span = self.clock.read().since(started);
        let mut tally = lock(&self.tally);
        tally.samples += 1;
        tally.file_wait += laps.file_wait;
        tally.parts.iter_mut().zip(laps.parts).for_each(|(total, seconds)| *total += seconds);
        let work = &mut tally.work;
        work.seconds += span.wall;
        work.cpu += span.cpu;
        work.run_queue = span.run_queue.map(|seconds| seconds + work.run_queue.unwrap_or(0.0));
        work.files_opened += laps.files_opened;
        if work.files.len() < FILES_NAMED {
            work.files.push(path.display().to_string());
        }
    }
}
