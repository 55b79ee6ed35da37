//! Works through files on all cores.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::thread;

use anyhow::Result;

use crate::locks::lock;

pub struct Threads<'a> {
    pub interrupted: &'a AtomicBool,
}

impl Threads<'_> {
    pub fn are_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// Each thread takes one item at a time, so no list of them is ever held. The first error stops them all.
    pub fn work_through<T>(
        &self,
        items: impl Iterator<Item = T> + Send,
        work: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<()> {
        let (items, failure) = (Mutex::new(items), OnceLock::new());
        let next = || lock(&items).next();
        thread::scope(|scope| {
            for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
                scope.spawn(|| {
                    while failure.get().is_none()
                        && !self.are_interrupted()
                        && let Some(item) = next()
                    {
                        if let Err(error) = work(item) {
                            let _ = failure.set(error);
                        }
                    }
                });
            }
        });
        failure.into_inner().filter(|_| !self.are_interrupted()).map_or(Ok(()), Err)
    }
}
