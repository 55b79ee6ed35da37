//! The GPUs: NVIDIA's through NVML, and those of another maker once the model is known to be on one.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::other_gpus::Card;
use crate::recording::facts::OtherGpu;
use crate::recording::machine::Gpu;
use crate::recording::usage::{GpuReading, Throttle};

/// The path of the NVML library, where it is not in a usual place.
pub const LIBRARY_VARIABLE: &str = "STALLCHECK_NVML";

/// Enough to span NVML's shortest averaging window twice.
const LOOKS_BEFORE_RUN: u32 = 3;
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(170);
/// NVML's longest averaging window, and a load that is too high to be a desktop's.
const LINGERING: (Duration, f64) = (Duration::from_secs(1), 0.1);

#[derive(Default)]
pub struct Gpus {
    nvml: Option<Nvml>,
    described: Vec<Gpu>,
    /// Not yet known to matter. Most are the graphics of a laptop, which train nothing.
    others: Vec<Card>,
    /// Where there are any, `described` is of these.
    followed: Vec<Card>,
    /// Why each kind of reading is missing.
    gaps: BTreeMap<String, String>,
}

fn library_paths() -> Vec<OsString> {
    if let Some(path) = std::env::var_os(LIBRARY_VARIABLE) {
        return vec![path];
    }
    if cfg!(windows) {
        let mut older_drivers = std::env::var_os("ProgramW6432").unwrap_or_else(|| r"C:\Program Files".into());
        older_drivers.push(r"\NVIDIA Corporation\NVSMI\nvml.dll");
        return vec!["nvml.dll".into(), older_drivers];
    }
    vec!["libnvidia-ml.so.1".into(), "/usr/lib/wsl/lib/libnvidia-ml.so.1".into()]
}

fn reason(error: &NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(_) => "no NVIDIA driver was found".into(),
        NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_) => "this GPU or driver does not report it".into(),
        NvmlError::GpuLost => "the GPU was lost during the run (it fell off the bus)".into(),
        other => other.to_string(),
    }
}

impl Gpus {
    /// Never fails: without NVML there are no GPUs, and [`Gpus::unavailable`] says why.
    pub fn open() -> Gpus {
        let mut gpus = Gpus { others: Card::find_idle(), ..Gpus::default() };
        let attempts = library_paths().into_iter().map(|path| Nvml::builder().lib_path(&path).init());
        let found =
            attempts.reduce(|best, next| if matches!(best, Err(NvmlError::LibloadingError(_))) { next } else { best });
        match found.unwrap_or(Err(NvmlError::LibraryNotFound)) {
            Ok(nvml) => {
                let devices =
                    (0..nvml.device_count().unwrap_or(0)).filter_map(|n| Some((n, nvml.device_by_index(n).ok()?)));
                gpus.described = devices.map(|(index, device)| describe(index, &device)).collect();
                gpus.nvml = Some(nvml);
            }
            Err(error) => drop(gpus.gaps.insert("GPU readings".into(), reason(&error))),
        }
        gpus
    }

    /// Notes how busy each GPU is before the workload starts.
    pub fn look_before_run(&mut self) {
        // The last launch of `fix` or `verify` still shows just after it was killed, and would pass for another job.
        if self.read().iter().any(|gpu| gpu.utilization >= Some(LINGERING.1)) {
            std::thread::sleep(LINGERING.0);
        }
        let mut looks = vec![self.read()];
        // A job that is starved of data uses its GPU only in bursts.
        let in_use = self.described.iter().any(|gpu| gpu.processes_before != Some(0));
        while (in_use || looks[0].iter().any(|gpu| gpu.utilization > Some(0.0)))
            && looks.len() < LOOKS_BEFORE_RUN as usize
        {
            std::thread::sleep(PAUSE_BETWEEN_LOOKS);
            looks.push(self.read());
        }
        for (position, gpu) in self.described.iter_mut().enumerate() {
            let total: Option<f64> = looks.iter().map(|look| look[position].utilization).sum();
            gpu.utilization_before = total.map(|total| total / looks.len() as f64);
        }
    }

    /// Reads the cards of this kind from now on, in place of NVIDIA's.
    pub fn follow(&mut self, kind: OtherGpu, name: &str) {
        self.followed.extend(self.others.drain(..).filter(|card| card.kind == kind));
        self.described = (0..).zip(&self.followed).map(|(index, card)| card.describe(index, name)).collect();
        self.nvml = None;
        self.gaps.clear();
        if self.followed.is_empty() {
            self.gaps.insert("GPU readings".into(), "the system gives none, or the GPU was busy before the run".into());
        }
    }

    pub fn described(&self) -> &[Gpu] {
        &self.described
    }

    pub fn driver(&self) -> Option<String> {
        self.nvml.as_ref()?.sys_driver_version().ok()
    }

    pub fn unavailable(&self) -> Vec<String> {
        let mut by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (what, why) in &self.gaps {
            by_reason.entry(why).or_default().push(what);
        }
        by_reason.into_iter().map(|(why, what)| format!("{}: {why}.", what.join(", "))).collect()
    }

    /// Takes milliseconds and a driver lock, so it is not part of [`Gpus::read`].
    pub fn count_processes(&mut self) {
        let Some(nvml) = &self.nvml else { return };
        for gpu in &mut self.described {
            let now = nvml.device_by_index(gpu.index).ok().and_then(|device| process_count(&device));
            gpu.processes_during = gpu.processes_during.max(now);
        }
    }

    pub fn read(&mut self) -> Vec<GpuReading> {
        let Some(nvml) = &self.nvml else { return self.followed.iter().map(Card::read).collect() };
        let gaps = &mut self.gaps;
        let read_one = |gpu: &Gpu| {
            let device = known(gaps, "GPU readings", nvml.device_by_index(gpu.index))?;
            Some(GpuReading {
                utilization: known(gaps, "GPU utilisation", device.utilization_rates())
                    .map(|r| f64::from(r.gpu) / 100.0),
                memory_used_bytes: known(gaps, "GPU memory", device.memory_info()).map(|memory| memory.used),
                clock_mhz: known(gaps, "GPU clock", device.clock_info(Clock::SM)),
                power_watts: known(gaps, "GPU power", device.power_usage()).map(watts),
                temperature_celsius: known(gaps, "GPU temperature", device.temperature(TemperatureSensor::Gpu)),
                throttle: known(gaps, "GPU throttling", device.current_throttle_reasons()).map(throttle),
            })
        };
        self.described.iter().map(read_one).map(Option::unwrap_or_default).collect()
    }
}

fn known<T>(gaps: &mut BTreeMap<String, String>, what: &str, reading: Result<T, NvmlError>) -> Option<T> {
    reading.map_err(|error| gaps.insert(what.into(), reason(&error))).ok()
}

fn describe(index: u32, device: &Device) -> Gpu {
    let name = device.name().unwrap_or_else(|_| "NVIDIA GPU".into());
    Gpu {
        index,
        uuid: device.uuid().ok(),
        memory_bytes: device.memory_info().ok().map(|memory| memory.total),
        max_clock_mhz: device.max_clock_info(Clock::SM).ok(),
        power_limit_watts: device.enforced_power_limit().ok().map(watts),
        // The GTX 16 series has the compute capability but not the cores.
        tensor_cores: device.cuda_compute_capability().ok().map(|level| level.major >= 7 && !name.contains("GTX")),
        bfloat16: device.cuda_compute_capability().ok().map(|level| level.major >= 8),
        memory_used_before: device.memory_info().ok().map(|memory| memory.used),
        processes_before: process_count(device),
        name,
        ..Gpu::default()
    }
}

/// Only the number: in a container NVML gives the host's process ids.
fn process_count(device: &Device) -> Option<u32> {
    let computing = device.running_compute_processes().ok()?;
    // Windows lists every program with a window as both.
    let drawing =
        if computing.is_empty() { Vec::new() } else { device.running_graphics_processes().unwrap_or_default() };
    Some(computing.iter().filter(|process| drawing.iter().all(|other| other.pid != process.pid)).count() as u32)
}

fn watts(milliwatts: u32) -> f64 {
    f64::from(milliwatts) / 1000.0
}

fn throttle(reasons: ThrottleReasons) -> Throttle {
    if reasons.intersects(ThrottleReasons::SW_THERMAL_SLOWDOWN | ThrottleReasons::HW_THERMAL_SLOWDOWN) {
        Throttle::Heat
    } else if reasons.intersects(ThrottleReasons::HW_SLOWDOWN | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN) {
        Throttle::Hardware
    } else if reasons.contains(ThrottleReasons::SW_POWER_CAP) {
        Throttle::PowerCap
    } else {
        Throttle::None
    }
}
