//! The built-in workload: real training with tch on an image folder, in a child process.

#[cfg(feature = "tch")]
mod device;
#[cfg(feature = "tch")]
mod failure;
#[cfg(feature = "tch")]
mod models;
#[cfg(feature = "tch")]
mod session;
#[cfg(feature = "tch")]
mod step;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub const COMMAND: &str = "__trainer";

#[derive(Serialize, Deserialize, Clone, Debug)]
pub struct Options {
    pub data: PathBuf,
    /// One of [`MODELS`], or the path of a TorchScript file.
    pub model: String,
    pub batch_size: u32,
    pub workers: u32,
    pub image_size: u32,
    /// `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
    pub device: String,
    pub amp: bool,
}

/// The models that are built in, under their torchvision names.
#[rustfmt::skip]
pub const MODELS: &[&str] = &[
    "resnet18", "resnet34", "resnet50", "resnet101", "resnet152",
    "vgg11", "vgg13", "vgg16", "vgg19", "vgg11_bn", "vgg13_bn", "vgg16_bn", "vgg19_bn",
    "densenet121", "densenet161", "densenet169", "densenet201",
    "efficientnet_b0", "efficientnet_b1", "efficientnet_b2", "efficientnet_b3",
    "efficientnet_b4", "efficientnet_b5", "efficientnet_b6", "efficientnet_b7",
    "mobilenet_v2", "squeezenet1_0", "squeezenet1_1",
];

pub fn check_model(model: &str) -> Result<()> {
    ensure!(
        MODELS.contains(&model) || Path::new(model).is_file(),
        "unknown model {model:?}: give a TorchScript file or one of {}",
        MODELS.join(", ")
    );
    Ok(())
}

/// Trains as the supervisor orders, until it goes away. Faults are sent to it, not returned.
#[cfg(feature = "tch")]
pub fn run(options: &Options) -> Result<()> {
    use crate::protocol::{Order, channel};

    let (sender, mut receiver) = channel::connect()?;
    if let Err(error) = failure::catching_panics(|| session::serve(options, &sender, &mut receiver)) {
        sender.send(&failure::event(&error))?;
        while let Ok(Some(_)) = receiver.receive::<Order>() {}
    }
    Ok(())
}

#[cfg(not(feature = "tch"))]
pub fn run(_: &Options) -> Result<()> {
    anyhow::bail!("this build has no tch engine: use --engine python, or build with --features tch")
}
