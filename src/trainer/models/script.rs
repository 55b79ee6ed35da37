//! A model from a TorchScript file.

use anyhow::{Context, Result};
use tch::nn::Path;
use tch::{IValue, Tensor, TrainableCModule};

use crate::trainer::failure::blame_options;

pub fn load(file: &str, root: Path) -> Result<TrainableCModule> {
    let mut module = TrainableCModule::load(file, root).map_err(|error| {
        blame_options(error.into(), |_| {
            format!("cannot load {file} as TorchScript: save the model with torch.jit.save, not torch.save")
        })
    })?;
    module.f_set_train()?;
    Ok(module)
}

/// Whatever the model returns first counts as its scores, so a detector or an autoencoder trains too.
pub fn forward(module: &TrainableCModule, images: &Tensor) -> Result<Tensor> {
    let output = module.forward_is(&[IValue::Tensor(images.shallow_clone())])?;
    let scores = first_tensor(output).context("it returns no tensor")?;
    Ok(scores.f_reshape([images.size()[0], -1])?)
}

fn first_tensor(value: IValue) -> Option<Tensor> {
    match value {
        IValue::Tensor(tensor) => Some(tensor),
        IValue::TensorList(tensors) => tensors.into_iter().next(),
        IValue::Tuple(values) | IValue::GenericList(values) => values.into_iter().find_map(first_tensor),
        IValue::GenericDict(entries) => entries.into_iter().find_map(|(_, value)| first_tensor(value)),
        _ => None,
    }
}
