//! Times a fixed piece of work, which shows how fast this machine is just now, whatever the workload is.

use std::hint::black_box;
use std::time::Instant;

use crate::recording::usage::{Calibration, FixedWork};

/// Of each kind of work, about 8 ms on a server core. Changing the work would make every saved baseline incomparable.
/// An unoptimised build is far slower, and comparable with no other anyway.
const PASSES: usize = if cfg!(debug_assertions) { 1 } else { 48 };
const MAX_THREADS: usize = 8;

pub fn time_fixed_work(trainer: u32, cores: f64) -> Option<Calibration> {
    std::thread::scope(|scope| {
        // The cores of a shared host differ from moment to moment, so this goes where `trainer` last ran.
        let alone = scope.spawn(|| {
            move_to_core_of(trainer);
            time_work()
        });
        // One after the other: two cores may be the halves of one, and would slow each other.
        let own_core = alone.join().ok()?;
        let threads: Vec<_> = (0..(cores as usize).clamp(1, MAX_THREADS)).map(|_| scope.spawn(time_work)).collect();
        let each: Vec<FixedWork> = threads.into_iter().map(|thread| thread.join().ok()).collect::<Option<_>>()?;
        let mean = |kind: fn(&FixedWork) -> f64| each.iter().map(kind).sum::<f64>() / each.len() as f64;
        let all_cores = FixedWork { arithmetic: mean(|work| work.arithmetic), sorting: mean(|work| work.sorting) };
        Some(Calibration { own_core, all_cores })
    })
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

fn time_work() -> FixedWork {
    let time = |work: fn()| {
        let began = Instant::now();
        work();
        began.elapsed().as_secs_f64()
    };
    FixedWork { arithmetic: time(add_vectors), sorting: time(sort_lists) }
}

fn add_vectors() {
    let (inputs, mut sums) = (vec![1f32; 2048], vec![0.5f32; 2048]);
    for _ in 0..PASSES * 512 {
        sums.iter_mut().zip(black_box(&inputs)).for_each(|(sum, input)| *sum = 0.5 * *sum + input);
        black_box(&mut sums);
    }
}

fn sort_lists() {
    let mut state = black_box(1);
    for _ in 0..PASSES {
        for _ in 0..256 {
            black_box(shell_sort(random_list::<32>(&mut state), [1]));
        }
        black_box(shell_sort(random_list::<1024>(&mut state), black_box([121, 40, 13, 4, 1])));
    }
}

// This and the sort are written out, since a library's would change with its releases.
fn random_list<const LENGTH: usize>(state: &mut u64) -> [u32; LENGTH] {
    std::array::from_fn(|_| {
        *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (*state >> 32) as u32
    })
}

fn shell_sort<const LENGTH: usize>(mut list: [u32; LENGTH], gaps: impl IntoIterator<Item = usize>) -> [u32; LENGTH] {
    for gap in gaps {
        for mut at in gap..LENGTH {
            while at >= gap && list[at - gap] > list[at] {
                list.swap(at - gap, at);
                at -= gap;
            }
        }
    }
    list
}
