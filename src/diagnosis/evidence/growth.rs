//! Tells a step that grows longer from a machine that drifts.

use crate::diagnosis::estimate::{mean, median, ratio};
use crate::diagnosis::thresholds::{NEIGHBOURS, NEW_SHAPES, ONE_THREAD, SLOWDOWN, STALL, SWAPPING};
use crate::recording::facts::LoaderKind;
use crate::recording::timing::Stage;
use crate::recording::usage::Usage;
use crate::recording::{RankRecord, Recording, Role, Window};

/// The run is cut into this many stretches, and each must be slower than the one before. One jump is not growth.
const STRETCHES: usize = 4;
/// So that the median of a stretch survives one disturbed window.
const WINDOWS_IN_STRETCH: usize = 3;
/// Of each stretch over the one before.
const LEAST_RISE: f64 = 1.03;
/// From the first stretch to the last. So much is worth a few more windows.
const SUSPICIOUS: f64 = 1.1;
/// No GPU loses this much speed to heat, so a larger factor needs no reading of its clock.
const BEYOND_THROTTLING: f64 = 2.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Growth {
    pub early: StepAt,
    pub late: StepAt,
    /// Bytes for each step, where the memory grew as steadily.
    pub memory: Option<f64>,
}

/// The step's own time at some point of the training, without waits for data or for a core.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct StepAt {
    pub step: f64,
    pub seconds: f64,
}

pub fn find(recording: &Recording, record: &RankRecord) -> Option<Growth> {
    let windows = comparable(record);
    let stretches = cut(&windows, STRETCHES, WINDOWS_IN_STRETCH)?;
    let own = |window: &Window| own_seconds(window, record);
    let factor = steady_rise(&stretches, own)?;
    let (first, last) = (stretches[0], stretches[STRETCHES - 1]);
    // A machine that gets quieter must not make a steady step look as if it grew.
    let on_clock = |window: &Window| ratio(window.times.seconds - window.times.wait, window.times.batches as f64);
    let factor = factor.min(ratio(level(last, on_clock)?, level(first, on_clock)?)?);
    let machine = cpu_slowed_by(first, last)?.max(gpu_slowed_by(recording, record, first, last));
    let at = |stretch: &[&Window]| {
        let steps = stretch.iter().map(|window| window.times.step as f64 - window.times.batches as f64 / 2.0);
        Some(StepAt { step: median(steps)?, seconds: level(stretch, own)? })
    };
    let (early, late) = (at(first)?, at(last)?);
    let bytes = |window: &Window| window.usage.memory.tree_bytes;
    let memory = steady_rise(&stretches, bytes)
        .and_then(|_| ratio(level(last, bytes)? - level(first, bytes)?, late.step - early.step));
    (factor >= SLOWDOWN * machine && !is_crowded_out(recording, first, last)).then_some(Growth { early, late, memory })
}

/// Whether the windows so far rise enough to be worth more of them.
pub fn is_suspected(record: &RankRecord) -> bool {
    let windows = comparable(record);
    let Some(thirds) = cut(&windows, 3, 2) else { return false };
    let rise = steady_rise(&thirds, |window| own_seconds(window, record));
    rise.zip(cpu_slowed_by(thirds[0], thirds[2])).is_some_and(|(rise, machine)| rise >= SUSPICIOUS * machine)
}

/// Empty where the batches keep changing shape, since data that is sorted by length slows the step by design.
fn comparable(record: &RankRecord) -> Vec<&Window> {
    // A device works on during a wait for data, and a wait for a core cannot be split between loading and the step.
    let waits = |window: &Window| window.times.wait > STALL * window.times.seconds;
    let timed = record.windows.iter().filter(|window| {
        matches!(window.role, Role::Measured | Role::Soak | Role::Growth)
            && window.stage != Stage::LoaderOnly
            && window.trial.is_none()
            && window.times.batches > 0
    });
    let full = || timed.clone().filter(|window| window.stage == Stage::FullStep).map(|window| &window.times);
    let new_shapes = full().filter(|times| times.new_shapes > 0).count() as f64;
    let reshapes = new_shapes > NEW_SHAPES * full().count() as f64;
    timed.clone().filter(|window| !reshapes && !waits(window)).collect()
}

fn own_seconds(window: &Window, record: &RankRecord) -> Option<f64> {
    let (times, usage) = (&window.times, &window.usage);
    let reading = usage.file_wait.filter(|_| record.facts.loader.kind == LoaderKind::Inline);
    let held_up = ratio(usage.trainer_run_queue.unwrap_or(0.0) + reading.unwrap_or(0.0), usage.seconds)?;
    ratio((times.seconds - times.wait) * (1.0 - held_up), times.batches as f64).filter(|&seconds| seconds > 0.0)
}

fn cut<'a, 'b>(windows: &'a [&'b Window], parts: usize, least: usize) -> Option<Vec<&'a [&'b Window]>> {
    let edge = |part: usize| part * windows.len() / parts;
    (windows.len() >= parts * least).then(|| (0..parts).map(|part| &windows[edge(part)..edge(part + 1)]).collect())
}

fn level(stretch: &[&Window], figure: impl Fn(&Window) -> Option<f64>) -> Option<f64> {
    median(stretch.iter().filter_map(|window| figure(window)))
}

/// The last stretch over the first, if each is above the one before and those two lie apart.
fn steady_rise(stretches: &[&[&Window]], figure: impl Fn(&Window) -> Option<f64> + Copy) -> Option<f64> {
    let levels: Vec<f64> = stretches.iter().map(|stretch| level(stretch, figure)).collect::<Option<_>>()?;
    let (first, last) = (levels[0], levels[levels.len() - 1]);
    let stays_up = stretches.last()?.iter().all(|window| figure(window).is_none_or(|value| value > first));
    let rises = levels.windows(2).all(|pair| pair[1] >= LEAST_RISE * pair[0]);
    ratio(last, first).filter(|_| rises && stays_up)
}

/// `None` where the workload timed no fixed work, and so nothing can clear the machine.
fn cpu_slowed_by(first: &[&Window], last: &[&Window]) -> Option<f64> {
    let fixed_work = |window: &Window| window.times.fixed_work;
    Some(ratio(level(last, fixed_work)?, level(first, fixed_work)?)?.max(1.0))
}

fn gpu_slowed_by(recording: &Recording, record: &RankRecord, first: &[&Window], last: &[&Window]) -> f64 {
    let clock = |stretch: &[&Window]| {
        let (began, ended) = (stretch.first()?.usage.at, stretch.last().map(|end| end.usage.at + end.usage.seconds)?);
        let moments = recording.timeline.iter().filter(|moment| (began..=ended).contains(&moment.at));
        mean(moments.flat_map(|moment| &moment.gpus).filter_map(|gpu| gpu.clock_mhz).map(f64::from))
    };
    let by_clock = clock(first).zip(clock(last)).and_then(|(early, late)| ratio(early, late));
    if record.facts.model.is_on_gpu() { by_clock.unwrap_or(BEYOND_THROTTLING / SLOWDOWN) } else { 1.0 }
}

/// The training thread's wait for a core is taken out of its time, but not that of the threads which it waits for.
fn is_crowded_out(recording: &Recording, first: &[&Window], last: &[&Window]) -> bool {
    let rate = |stretch: &[&Window], field: fn(&Usage) -> Option<f64>| {
        Usage::rate(stretch.iter().map(|window| &window.usage), field)
    };
    let others = |stretch| rate(stretch, |usage| Some(usage.machine_cpu? - usage.cpu?)).unwrap_or(0.0);
    let threads = rate(first, |usage| usage.cpu).zip(rate(first, |usage| usage.trainer_cpu));
    let is_one_thread = threads.is_some_and(|(all, own)| all < ONE_THREAD * own);
    let is_accounted_for = is_one_thread && rate(last, |usage| usage.trainer_run_queue).is_some();
    let swaps = rate(last, |usage| usage.swapped_in_bytes) >= Some(SWAPPING);
    swaps || (!is_accounted_for && others(last) - others(first) >= NEIGHBOURS * recording.machine.usable_cores())
}
