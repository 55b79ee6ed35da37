//! Carries out the supervisor's orders, and times them.

use std::time::Instant;

use anyhow::{Result, bail};
use tch::Device;

use super::device::{self, HostBatch};
use super::failure::usage;
use super::step::{self, Learner};
use super::{Options, check_model};
use crate::images::augment::sample_length;
use crate::images::folder;
use crate::images::loader::{self, Loader, Shape};
use crate::protocol::channel::{Receiver, Sender};
use crate::protocol::{Event, Order, Run};
use crate::recording::change::Toggle;
use crate::recording::facts::{Facts, LoaderFacts, LoaderKind, Software};
use crate::recording::timing::{Profile, Stage, Times};

/// Returns once the supervisor has gone.
pub fn serve(options: &Options, sender: &Sender, receiver: &mut Receiver) -> Result<()> {
    let mut session = Session::start(options, sender)?;
    while let Some(order) = receiver.receive()? {
        match order {
            Order::Run(run) => session.run(run)?,
            Order::Configure { changes } => session.configure(&changes)?,
            Order::Resume
            | Order::EndEpoch { .. }
            | Order::ForeseeEpochEnd
            | Order::Publish { .. }
            | Order::Collect { .. } => {}
            Order::Compare(_)
            | Order::ChangeStep { .. }
            | Order::Dissect { .. }
            | Order::Trace { .. }
            | Order::FindEdits { .. } => {
                bail!("only the probe looks into a step")
            }
        }
    }
    Ok(())
}

struct Session<'a> {
    sender: &'a Sender,
    device: Device,
    batch_size: u64,
    own_workers: u32,
    learner: Learner,
    loader: Loader<HostBatch>,
    /// Fetched just before the last edge. The next step trains on it, and `cached_batch` replays it.
    batch: HostBatch,
    last_edge: Instant,
    /// As last sent.
    facts: Facts,
}

impl<'a> Session<'a> {
    fn start(options: &Options, sender: &'a Sender) -> Result<Self> {
        let device = check(options)?;
        let folder = folder::scan(&options.data).map_err(usage)?;
        let learner = Learner::new(options, device, folder.classes)?;
        let shape = Shape { batch_size: options.batch_size, side: options.image_size };
        let mut facts = Facts {
            software: software(device),
            loader: loader_facts(folder.images.len(), shape, device),
            model: learner.facts(&options.model),
        };

        let started = Instant::now();
        let mut loader =
            Loader::start(folder, shape, options.workers, move |batch| HostBatch::new(batch, shape, device))?;
        let batch = loader.next_batch()?;
        let first_batch_seconds = started.elapsed().as_secs_f64();
        (facts.loader.workers, facts.loader.queue_depth) = (Some(loader.workers()), loader.queue_depth());
        sender.send(&Event::Ready { facts: Box::new(facts.clone()), first_batch_seconds, rank: None })?;
        let (batch_size, own_workers) = (options.batch_size.into(), options.workers);
        Ok(Self { sender, device, batch_size, own_workers, learner, loader, batch, last_edge: Instant::now(), facts })
    }

    fn run(&mut self, run: Run) -> Result<()> {
        for _ in 0..run.discard {
            self.batch = self.loader.next_batch()?;
        }
        let started = if run.continues && run.discard == 0 { self.last_edge } else { self.edge() };
        let mut step_parts = (run.profile && run.stage != Stage::LoaderOnly).then_some([0.0; step::PARTS.len()]);
        let mut wait = 0.0;
        for _ in 0..run.batches {
            if run.stage != Stage::LoaderOnly {
                self.learner.step(&self.batch, step_parts.as_mut())?;
            }
            if run.stage != Stage::CachedBatch {
                let asked = Instant::now();
                self.batch = self.loader.next_batch()?;
                wait += asked.elapsed().as_secs_f64();
            }
        }
        let seconds = (self.edge() - started).as_secs_f64();

        let loader_parts = self.send_activity()?;
        if run.profile {
            let mut profile = Profile::default();
            if let Some(parts) = step_parts {
                profile.step_parts = named(&step::PARTS, &parts);
                profile.step_parts.push(("rest".to_owned(), (seconds - wait - parts.iter().sum::<f64>()).max(0.0)));
            }
            if run.stage != Stage::CachedBatch {
                profile.loader_parts = named(&loader::PARTS, &loader_parts);
            }
            self.sender.send(&Event::Profile(Box::new(profile)))?;
        }
        let samples = Some(run.batches * self.batch_size);
        let times = Times { batches: run.batches, samples, seconds, wait, ..Times::default() };
        let facts = self.changed_facts();
        Ok(self.sender.send(&Event::Window { times, facts })?)
    }

    fn edge(&mut self) -> Instant {
        device::synchronise(self.device);
        self.last_edge = Instant::now();
        self.last_edge
    }

    /// Returns the loader's parts, which cover the same time as the work that is sent.
    fn send_activity(&mut self) -> Result<[f64; loader::PARTS.len()]> {
        let activity = self.loader.take_activity();
        let work = activity.work.into_iter().map(Event::Work);
        for event in work.chain(activity.skipped.into_iter().map(Event::SkippedImage)) {
            self.sender.send(&event)?;
        }
        Ok(activity.parts)
    }

    fn changed_facts(&mut self) -> Option<Box<Facts>> {
        let (facts, workers) = (&mut self.facts.loader, Some(self.loader.workers()));
        if facts.workers == workers {
            return None;
        }
        (facts.workers, facts.queue_depth) = (workers, self.loader.queue_depth());
        Some(Box::new(self.facts.clone()))
    }

    fn configure(&mut self, changes: &[Toggle]) -> Result<()> {
        let error = self.apply(changes).err().map(|error| format!("{error:#}"));
        if error.is_some() {
            self.apply(&[])?;
        }
        self.batch = self.loader.next_batch()?;
        self.edge();
        Ok(self.sender.send(&Event::Configured { error })?)
    }

    fn apply(&mut self, changes: &[Toggle]) -> Result<()> {
        let mut workers = self.own_workers;
        for change in changes {
            match change {
                Toggle::Workers(wanted) => workers = *wanted,
                _ => bail!("the tch engine can change only its number of workers"),
            }
        }
        self.loader.restart(workers)
    }
}

/// Refuses what cannot work, before anything slow is done.
fn check(options: &Options) -> Result<Device> {
    check_model(&options.model).map_err(usage)?;
    if options.batch_size == 0 || options.image_size == 0 {
        return Err(usage("--batch-size and --image-size must be at least 1"));
    }
    let device = device::choose(&options.device)?;
    if options.amp && !device.is_cuda() {
        let device = device::name(device);
        return Err(usage(format!(
            "--amp needs a CUDA GPU in the tch engine, and the device is {device}: leave it out"
        )));
    }
    Ok(device)
}

fn software(device: Device) -> Software {
    let cuda = device.is_cuda().then(tch::utils::version_cudart);
    Software {
        torch: option_env!("LIBTORCH_VERSION").map(str::to_owned),
        cuda: cuda.map(|version| format!("{}.{}", version / 1000, version % 1000 / 10)),
        ..Software::default()
    }
}

fn loader_facts(images: usize, shape: Shape, device: Device) -> LoaderFacts {
    let batch_size = u64::from(shape.batch_size);
    let sample_bytes = sample_length(shape.side) * size_of::<f32>() + size_of::<i64>();
    LoaderFacts {
        kind: LoaderKind::BuiltIn,
        name: "stallcheck's tuned loader".to_owned(),
        batch_size: Some(batch_size),
        batches_per_epoch: Some((images as u64).div_ceil(batch_size)),
        persistent_workers: Some(true),
        pin_memory: Some(device.is_cuda()),
        batch_shape: [shape.batch_size, 3, shape.side, shape.side].map(u64::from).to_vec(),
        batch_bytes: batch_size.checked_mul(sample_bytes as u64),
        tunable: true,
        ..LoaderFacts::default()
    }
}

fn named(names: &[&str], seconds: &[f64]) -> Vec<(String, f64)> {
    names.iter().map(|name| name.to_string()).zip(seconds.iter().copied()).collect()
}
