//! The tuned loader: an endless stream of augmented batches from an image folder.
//!
//! Its threads take one image at a time and so fill the same batch together. Batches therefore arrive
//! evenly, where a worker for each batch would deliver them in bursts.

mod epochs;
mod queue;
mod worker;

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};

use super::folder::ImageFolder;
use crate::locks::lock;
use crate::recording::facts::SkippedImage;
use crate::recording::timing::LoaderWork;
use epochs::Epochs;
pub use epochs::NothingReadable;
pub use queue::Batch;
use queue::Queue;
pub use worker::PARTS;
use worker::{Tally, Worker};

/// Finished batches to keep ahead of the step, beside those being filled.
const PREFETCH: u32 = 2;

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub batch_size: u32,
    /// The width and height of a sample.
    pub side: u32,
}

/// What the loader has done since it was last asked.
#[derive(Debug, Default)]
pub struct Activity {
    /// One for each thread.
    pub work: Vec<LoaderWork>,
    /// Seconds in each of [`PARTS`], over all threads, without time spent waiting for a core.
    pub parts: [f64; PARTS.len()],
    pub skipped: Vec<SkippedImage>,
}

/// Turns a full batch into what the consumer wants, on a loader thread: pinning belongs here.
type HandOver<B> = Box<dyn Fn(Batch) -> Result<B> + Send + Sync>;

struct Shared<B> {
    shape: Shape,
    epochs: Epochs,
    queue: Queue<B>,
    hand_over: HandOver<B>,
}

pub struct Loader<B: Send + 'static> {
    shared: Arc<Shared<B>>,
    threads: Vec<JoinHandle<()>>,
    /// Does the work when there are no threads.
    inline: Option<Worker<B>>,
    tallies: Vec<Arc<Mutex<Tally>>>,
}

impl<B: Send + 'static> Loader<B> {
    /// With no workers, [`Self::next_batch`] loads on the calling thread.
    pub fn start(
        folder: ImageFolder,
        shape: Shape,
        workers: u32,
        hand_over: impl Fn(Batch) -> Result<B> + Send + Sync + 'static,
    ) -> Result<Self> {
        anyhow::ensure!(shape.batch_size > 0 && shape.side > 0, "the batch size and image size must be at least 1");
        let shared =
            Shared { shape, epochs: Epochs::new(folder), queue: Queue::new(shape), hand_over: Box::new(hand_over) };
        let mut loader = Self { shared: Arc::new(shared), threads: Vec::new(), inline: None, tallies: Vec::new() };
        loader.restart(workers)?;
        Ok(loader)
    }

    /// Drops the queued batches but keeps its place in the epoch, so that it goes on to unread files.
    pub fn restart(&mut self, workers: u32) -> Result<()> {
        self.stop();
        // SAFETY: only workers hold slots, and none is running.
        unsafe { self.shared.queue.open(self.depth_for(workers).max(1) as usize) };
        self.tallies = (0..workers.max(1)).map(|_| Arc::default()).collect();
        self.inline = (workers == 0).then(|| Worker::new(self.shared.clone(), self.tallies[0].clone()));
        for number in 0..workers {
            let (shared, tally) = (self.shared.clone(), self.tallies[number as usize].clone());
            let thread = thread::Builder::new().name(format!("loader-{number}"));
            let thread = thread.spawn(move || Worker::new(shared, tally).run());
            self.threads.push(thread.with_context(|| format!("cannot start {workers} loader threads"))?);
        }
        Ok(())
    }

    pub fn next_batch(&mut self) -> Result<B> {
        if let Some(worker) = &mut self.inline {
            for _ in 0..self.shared.shape.batch_size {
                worker.load_sample()?;
            }
        }
        self.shared.queue.take()
    }

    pub fn workers(&self) -> u32 {
        self.threads.len() as u32
    }

    /// The most batches that can be ready before they are asked for.
    pub fn queue_depth(&self) -> u32 {
        self.depth_for(self.workers())
    }

    pub fn take_activity(&mut self) -> Activity {
        let mut activity = Activity { skipped: self.shared.epochs.take_skipped(), ..Activity::default() };
        for (number, tally) in self.tallies.iter().enumerate() {
            let tally = std::mem::take(&mut *lock(tally));
            activity.parts.iter_mut().zip(tally.parts()).for_each(|(total, seconds)| *total += seconds);
            let worker = self.inline.is_none().then_some(number as u32);
            activity.work.push(tally.into_work(worker, self.shared.shape.batch_size));
        }
        activity
    }

    fn depth_for(&self, workers: u32) -> u32 {
        if workers == 0 { 0 } else { PREFETCH + workers.div_ceil(self.shared.shape.batch_size) }
    }

    fn stop(&mut self) {
        self.shared.queue.close();
        for thread in self.threads.drain(..) {
            // A worker catches its own panic and reports it through the queue.
            let _ = thread.join();
        }
    }
}

impl<B: Send + 'static> Drop for Loader<B> {
    fn drop(&mut self) {
        self.stop();
    }
}
