//! Choosing the device, and getting batches to it.

use anyhow::Result;
use tch::{Cuda, Device, Kind, Tensor};

use super::failure::usage;
use crate::images::loader::{Batch, Shape};

pub fn choose(name: &str) -> Result<Device> {
    let gpus = Cuda::device_count() as usize;
    let cuda_index = if name == "cuda" { Some(0) } else { name.strip_prefix("cuda:").and_then(|n| n.parse().ok()) };
    let problem = match (name, cuda_index) {
        ("auto", _) if gpus > 0 => return Ok(Device::Cuda(0)),
        ("auto" | "mps", _) if tch::utils::has_mps() => return Ok(Device::Mps),
        ("auto" | "cpu", _) => return Ok(Device::Cpu),
        (_, Some(index)) if index < gpus => return Ok(Device::Cuda(index)),
        (_, Some(_)) if gpus > 0 => format!("the last GPU here is cuda:{}", gpus - 1),
        (_, Some(_)) => "libtorch finds no CUDA GPU; check the driver with nvidia-smi, or use --device cpu".to_owned(),
        ("mps", _) => "libtorch finds no Apple GPU; use --device cpu".to_owned(),
        _ => "the choices are auto, cpu, cuda, cuda:N and mps".to_owned(),
    };
    Err(usage(format!("cannot use --device {name}: {problem}")))
}

/// As PyTorch spells it.
pub fn name(device: Device) -> String {
    match device {
        Device::Cuda(index) => format!("cuda:{index}"),
        other => format!("{other:?}").to_lowercase(),
    }
}

/// Waits for all work queued on the device.
pub fn synchronise(device: Device) {
    match device {
        Device::Cpu => {}
        Device::Cuda(index) => Cuda::synchronize(index as i64),
        // tch has no call for this, but reading a value back waits for the queue.
        _ => drop(Tensor::ones(1, (Kind::Float, device)).to_device(Device::Cpu)),
    }
}

/// A batch in host memory, pinned if it is bound for a CUDA GPU.
pub struct HostBatch {
    images: Tensor,
    labels: Tensor,
    /// The memory under `images`, unless that is a pinned copy.
    _borrowed: Option<Batch>,
}

impl HostBatch {
    /// Runs on a loader thread.
    pub fn new(batch: Batch, shape: Shape, device: Device) -> Result<Self> {
        let size = [shape.batch_size, 3, shape.side, shape.side].map(i64::from);
        // SAFETY: the buffer holds exactly these values, and lives as long as the tensor does.
        let images =
            unsafe { Tensor::f_from_blob(batch.pixels.as_ptr().cast(), &size, &[], Kind::Float, Device::Cpu)? };
        let labels = Tensor::f_from_slice(&batch.labels)?;
        if !device.is_cuda() {
            return Ok(Self { images, labels, _borrowed: Some(batch) });
        }
        // Or each loader thread would start a pool of its own for the copy.
        if tch::get_num_threads() > 1 {
            tch::set_num_threads(1);
        }
        // libtorch reuses pinned memory only once the GPU has read it. The public call warns about its argument.
        Ok(Self {
            images: images.f_internal_pin_memory(device)?,
            labels: labels.f_internal_pin_memory(device)?,
            _borrowed: None,
        })
    }

    /// Images and labels. Without `copy`, the CPU gets this batch's own memory: drop them before the batch.
    pub fn to_device(&self, device: Device, copy: bool) -> (Tensor, Tensor) {
        let send = |tensor: &Tensor| tensor.to_device_(device, tensor.kind(), device.is_cuda(), copy);
        (send(&self.images), send(&self.labels))
    }
}
