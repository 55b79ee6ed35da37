//! The bounded queue between the workers and the consumer, and the batches that pass through it.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use anyhow::{Context, Error, Result, bail};

use super::{Shape, lock};
use crate::images::augment::sample_length;

/// Buffers are used again, because the page faults of a fresh one cost more than filling it.
type Spares = Arc<Mutex<Vec<Vec<f32>>>>;

pub struct Batch {
    /// Indexed by sample, channel, row and column.
    pub pixels: Vec<f32>,
    pub labels: Vec<i64>,
    spares: Spares,
}

impl Drop for Batch {
    fn drop(&mut self) {
        lock(&self.spares).push(std::mem::take(&mut self.pixels));
    }
}

/// The sole right to write one sample of a batch.
pub struct Slot<'a> {
    pub pixels: &'a mut [f32],
    batch: usize,
    position: usize,
}

pub struct Queue<B> {
    batch_size: usize,
    sample_length: usize,
    state: Mutex<State<B>>,
    has_room: Condvar,
    has_batch: Condvar,
    spares: Spares,
}

struct State<B> {
    /// Slots may be handed out up to this one, counted from the start. `None` once closed.
    slot_limit: Option<usize>,
    next_slot: usize,
    /// Batches by number, each with its count of finished samples.
    filling: HashMap<usize, (Batch, usize)>,
    ready: VecDeque<B>,
    failure: Option<Error>,
}

impl<B> State<B> {
    fn new(slot_limit: Option<usize>) -> Self {
        Self { slot_limit, next_slot: 0, filling: HashMap::new(), ready: VecDeque::new(), failure: None }
    }
}

impl<B> Queue<B> {
    pub fn new(shape: Shape) -> Self {
        Self {
            batch_size: shape.batch_size as usize,
            sample_length: sample_length(shape.side),
            state: Mutex::new(State::new(None)),
            has_room: Condvar::new(),
            has_batch: Condvar::new(),
            spares: Spares::default(),
        }
    }

    /// Starts afresh, with room for `depth` batches.
    ///
    /// # Safety
    ///
    /// No [`Slot`] may be alive: this frees the batches that were being filled.
    pub unsafe fn open(&self, depth: usize) {
        *lock(&self.state) = State::new(Some(depth * self.batch_size));
    }

    pub fn close(&self) {
        lock(&self.state).slot_limit = None;
        self.has_room.notify_all();
        self.has_batch.notify_all();
    }

    pub fn fail(&self, error: Error) {
        lock(&self.state).failure.get_or_insert(error);
        self.close();
    }

    /// Waits for room. `None` once the queue is closed.
    pub fn claim(&self) -> Result<Option<Slot<'_>>> {
        let is_full = |state: &mut State<B>| state.slot_limit == Some(state.next_slot);
        let mut state = self.has_room.wait_while(lock(&self.state), is_full).unwrap_or_else(PoisonError::into_inner);
        if state.slot_limit.is_none() {
            return Ok(None);
        }
        let (batch, position) = (state.next_slot / self.batch_size, state.next_slot % self.batch_size);
        if position == 0 {
            state.filling.insert(batch, (self.empty_batch()?, 0));
        }
        state.next_slot += 1;
        let start = state.filling.get_mut(&batch).expect("a batch with a free slot is filling").0.pixels.as_mut_ptr();
        // SAFETY: the range lies in the buffer and is handed out once. The buffer is neither touched nor
        // freed until every slot of it has been given up in `finish`.
        let pixels =
            unsafe { std::slice::from_raw_parts_mut(start.add(position * self.sample_length), self.sample_length) };
        Ok(Some(Slot { pixels, batch, position }))
    }

    /// Returns the batch if this was its last sample. The caller must then `deliver` it.
    pub fn finish(&self, Slot { batch: number, position, .. }: Slot, label: u32) -> Option<Batch> {
        let mut state = lock(&self.state);
        let (batch, finished) = state.filling.get_mut(&number)?;
        batch.labels[position] = label.into();
        *finished += 1;
        if *finished < self.batch_size {
            return None;
        }
        state.filling.remove(&number).map(|(batch, _)| batch)
    }

    pub fn deliver(&self, batch: B) {
        lock(&self.state).ready.push_back(batch);
        self.has_batch.notify_one();
    }

    /// Waits for a batch.
    pub fn take(&self) -> Result<B> {
        let is_due = |state: &mut State<B>| state.ready.is_empty() && state.slot_limit.is_some();
        let mut state = self.has_batch.wait_while(lock(&self.state), is_due).unwrap_or_else(PoisonError::into_inner);
        if let Some(error) = state.failure.take() {
            return Err(error);
        }
        let Some(batch) = state.ready.pop_front() else { bail!("the loader has stopped") };
        state.slot_limit = state.slot_limit.map(|limit| limit + self.batch_size);
        drop(state);
        self.has_room.notify_all();
        Ok(batch)
    }

    fn empty_batch(&self) -> Result<Batch> {
        let length = self.batch_size.saturating_mul(self.sample_length);
        let mut pixels = lock(&self.spares).pop().unwrap_or_default();
        pixels.try_reserve_exact(length.saturating_sub(pixels.len())).context("out of memory for a batch")?;
        pixels.resize(length, 0.0);
        Ok(Batch { pixels, labels: vec![0; self.batch_size], spares: self.spares.clone() })
    }
}
