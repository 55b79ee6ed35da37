//! One training step: transfer, forward, loss, backward, SGD.

use std::time::Instant;

use anyhow::Result;
use tch::nn::{Optimizer, OptimizerConfig, Sgd, VarStore};
use tch::{Cuda, Device, Kind, Tensor};

use super::Options;
use super::device::{self, HostBatch};
use super::failure::{blame_options, catching_panics, usage};
use super::models::Model;
use crate::recording::facts::ModelFacts;
use crate::samplers::cuda_uuid;

pub const PARTS: [&str; 4] = ["transfer", "forward", "backward", "optimizer"];

/// Low, so that a replayed batch does not drive the weights to values that are slow to compute with.
const LEARNING_RATE: f64 = 1e-4;

pub struct Learner {
    model: Model,
    optimizer: Optimizer,
    device: Device,
    amp: bool,
}

impl Learner {
    pub fn new(options: &Options, device: Device, classes: usize) -> Result<Self> {
        let store = VarStore::new(device);
        // With one class the loss and every gradient would be zero.
        let model = Model::build(&options.model, store.root(), classes.max(2) as i64)?;
        if store.trainable_variables().is_empty() {
            return Err(usage(format!("{} has no parameters to train: save it without freezing it", options.model)));
        }
        let optimizer = Sgd { momentum: 0.9, ..Sgd::default() }.build(&store, LEARNING_RATE)?;
        let learner = Self { model, optimizer, device, amp: options.amp };
        learner.check_input(options)?;
        if device.is_cuda() {
            Cuda::cudnn_set_benchmark(true);
        }
        Ok(learner)
    }

    /// Tells options that cannot work from a failure in training.
    fn check_input(&self, options: &Options) -> Result<()> {
        let Options { model, image_size: side, .. } = options;
        // Tracing can fix a script's batch size.
        let count = if self.model.is_script() { options.batch_size } else { 1 };
        let images = Tensor::f_zeros([count, 3, *side, *side].map(i64::from), (Kind::Float, self.device))?;
        catching_panics(|| tch::no_grad(|| self.model.forward(&images))).map(drop).map_err(|error| {
            blame_options(error, |reason| match self.model {
                Model::BuiltIn(_) if reason.contains("too small") || reason.contains("Kernel size") => {
                    format!("--image-size {side} is too small for {model}: use 32 or more")
                }
                Model::BuiltIn(_) => format!("{model} cannot run on {}: {reason}", device::name(self.device)),
                Model::Script(_) => {
                    format!("{model} cannot take a batch of {count}x3x{side}x{side} (check --image-size): {reason}")
                }
            })
        })
    }

    /// With `parts`, waits for the device after each of [`PARTS`] and adds its time there.
    pub fn step(&mut self, batch: &HostBatch, mut parts: Option<&mut [f64; PARTS.len()]>) -> Result<()> {
        let (device, mut part, mut last) = (self.device, 0, Instant::now());
        let mut end_part = || {
            if let Some(parts) = &mut parts {
                device::synchronise(device);
                let now = Instant::now();
                parts[part] += (now - last).as_secs_f64();
                (part, last) = (part + 1, now);
            }
        };
        // A script may edit its input in place, or keep it.
        let (images, labels) = batch.to_device(device, self.model.is_script());
        end_part();
        let loss =
            if self.amp { tch::autocast(true, || self.loss(&images, &labels)) } else { self.loss(&images, &labels) }?;
        end_part();
        loss.f_backward()?;
        end_part();
        self.optimizer.step();
        self.optimizer.zero_grad();
        end_part();
        Ok(())
    }

    fn loss(&self, images: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let scores = self.model.forward(images)?;
        // A script may have fewer outputs than the folder has classes.
        Ok(scores.cross_entropy_for_logits(&labels.remainder(scores.size()[1])))
    }

    pub fn facts(&self, name: &str) -> ModelFacts {
        ModelFacts {
            name: Some(name.to_owned()),
            devices: vec![device::name(self.device)],
            gpu_uuids: match self.device {
                Device::Cuda(index) => cuda_uuid::of_device(index).into_iter().collect(),
                _ => Vec::new(),
            },
            precision: Some(if self.amp { "mixed" } else { "float32" }.to_owned()),
            trains: true,
            threads: tch::get_num_threads().try_into().ok(),
            cudnn_benchmark: self.device.is_cuda().then_some(true),
            ..ModelFacts::default()
        }
    }
}
