//! Spending a time budget: when to stop, and working in parallel until then.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// Enough to hide a network share's round trips in work that is not being timed.
pub const HELPER_THREADS: usize = 16;

#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    at: Instant,
    interrupted: &'a AtomicBool,
}

impl<'a> Deadline<'a> {
    pub fn after(duration: Duration, interrupted: &'a AtomicBool) -> Self {
        Self { at: Instant::now() + duration, interrupted }
    }

    /// This deadline or `duration` from now, whichever comes first.
    pub fn within(self, duration: Duration) -> Self {
        Self { at: self.at.min(Instant::now() + duration), ..self }
    }

    pub fn has_passed(self) -> bool {
        self.check().is_err()
    }

    /// Gives the reason for stopping, if it is time to.
    pub fn check(self) -> Result<(), String> {
        if self.interrupted.load(Ordering::Relaxed) {
            Err("the survey was interrupted".to_owned())
        } else if Instant::now() >= self.at {
            Err("time ran out: raise --budget".to_owned())
        } else {
            Ok(())
        }
    }
}

/// Hands items out to threads, from the front, until a deadline. The first is always handed out.
pub struct Queue<'a, T> {
    items: &'a [T],
    next: AtomicUsize,
    deadline: Deadline<'a>,
}

impl<'a, T> Queue<'a, T> {
    pub fn new(items: &'a [T], deadline: Deadline<'a>) -> Self {
        Self { items, next: AtomicUsize::new(0), deadline }
    }

    pub fn take(&self) -> Option<(usize, &'a T)> {
        let index = self.next.fetch_add(1, Ordering::Relaxed);
        self.items.get(index).filter(|_| index == 0 || !self.deadline.has_passed()).map(|item| (index, item))
    }
}

/// Runs `work` once for each input, each on a thread of its own.
pub fn on_threads<T: Send, R: Send>(inputs: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = inputs.into_iter().map(|input| scope.spawn(|| work(input))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// Maps as many leading items as time allows, keeping their order.
pub fn map_until<T: Sync, R: Send>(items: &[T], deadline: Deadline, map: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let queue = Queue::new(items, deadline);
    let results = on_threads(0..HELPER_THREADS.min(items.len()), |_| {
        std::iter::from_fn(|| queue.take()).map(|(index, item)| (index, map(item))).collect::<Vec<_>>()
    });
    let mut results: Vec<_> = results.into_iter().flatten().collect();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Splits `items` evenly among the helper threads.
pub fn map_chunks<T: Sync, R: Send>(items: &[T], map: impl Fn(&[T]) -> R + Sync) -> Vec<R> {
    on_threads(items.chunks(items.len().div_ceil(HELPER_THREADS).max(1)), map)
}
