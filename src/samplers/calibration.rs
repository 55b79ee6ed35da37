//! Times a fixed piece of work, which shows how fast this machine is just now, whatever the workload is.

use std::hint::black_box;
use std::time::Instant;

use crate::recording::usage::Calibration;

/// About 8 ms on a server core. Changing the work would make every saved baseline incomparable.
const PASSES: usize = 80;
const VALUES: usize = 1 << 14;
/// A neighbour on the same physical core slows scalar work less than it slows training, and vector work more.
/// With this much of the second, about a fifth of the time, the mix loses about as much as training does.
const VECTOR_ROUNDS: usize = 80;
const MAX_THREADS: usize = 8;

/// The cores of a shared host differ from moment to moment, so one thread goes where `trainer` last ran.
pub fn time_fixed_work(trainer: u32, cores: f64) -> Option<Calibration> {
    let own_core = || {
        move_to_core_of(trainer);
        time_work()
    };
    let seconds: Vec<f64> = std::thread::scope(|scope| {
        let mut threads = vec![scope.spawn(own_core)];
        threads.extend((1..MAX_THREADS.min(cores as usize)).map(|_| scope.spawn(time_work)));
        threads.into_iter().map(|thread| thread.join().ok()).collect::<Option<_>>()
    })?;
    Some(Calibration { own_core: seconds[0], all_cores: seconds.iter().sum::<f64>() / seconds.len() as f64 })
}

#[cfg(target_os = "linux")]
fn move_to_core_of(pid: u32) {
    use rustix::thread::{CpuSet, sched_setaffinity};
    let stat = procfs::process::Process::new(pid as i32).and_then(|process| process.stat());
    let core = stat.ok().and_then(|stat| usize::try_from(stat.processor?).ok());
    if let Some(core) = core.filter(|&core| core < CpuSet::MAX_CPU) {
        let mut only = CpuSet::new();
        only.set(core);
        let _ = sched_setaffinity(None, &only);
    }
}

#[cfg(not(target_os = "linux"))]
fn move_to_core_of(_pid: u32) {}

fn time_work() -> f64 {
    let (mut values, mut state) = (vec![1u64; VALUES], 1u64);
    let (inputs, mut sums, began) = (vec![1f32; VALUES / 8], vec![0.5f32; VALUES / 8], Instant::now());
    // An unoptimised build is far slower, and comparable with no other anyway.
    for _ in 0..if cfg!(debug_assertions) { 4 } else { PASSES } {
        // Each result is needed for the next, so that no compiler can shorten it.
        for _ in 0..VALUES {
            let slot = &mut values[(state >> 40) as usize % VALUES];
            state = black_box(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(*slot));
            *slot = state | 1;
        }
        for _ in 0..VECTOR_ROUNDS {
            sums.iter_mut().zip(black_box(&inputs)).for_each(|(sum, input)| *sum = 0.5 * *sum + input);
            black_box(&mut sums);
        }
    }
    began.elapsed().as_secs_f64()
}
