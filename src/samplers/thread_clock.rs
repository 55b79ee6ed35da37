//! Where the calling thread's time goes: on a core, waiting for one, or blocked.

use std::fs::File;
use std::io::{Read, Seek};
use std::marker::PhantomData;
use std::time::Instant;

/// The clocks of the thread that made it.
pub struct ThreadClock {
    /// Only Linux has it. Kept open, because it is read several times for every image.
    schedstat: Option<File>,
    stays_on_its_thread: PhantomData<*const ()>,
}

#[derive(Debug, Clone, Copy)]
pub struct ThreadTimes {
    at: Instant,
    cpu: f64,
    run_queue: Option<f64>,
}

/// Seconds between two readings.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub wall: f64,
    pub cpu: f64,
    /// Time ready to run with no core free. Only Linux counts it.
    pub run_queue: Option<f64>,
}

impl ThreadClock {
    pub fn for_this_thread() -> Self {
        Self { schedstat: File::open("/proc/thread-self/schedstat").ok(), stays_on_its_thread: PhantomData }
    }

    pub fn read(&self) -> ThreadTimes {
        // Losing the core between two clocks would look like being blocked, so read until they agree.
        let mut before = self.nanoseconds_queued();
        loop {
            let (cpu, at) = (cpu_seconds(), Instant::now());
            let after = self.nanoseconds_queued();
            if after == before {
                return ThreadTimes { at, cpu, run_queue: after.map(|nanoseconds| nanoseconds as f64 * 1e-9) };
            }
            before = after;
        }
    }

    fn nanoseconds_queued(&self) -> Option<u64> {
        let (mut file, mut line) = (self.schedstat.as_ref()?, [0; 80]);
        let length = file.rewind().and_then(|()| file.read(&mut line)).ok()?;
        str::from_utf8(&line[..length]).ok()?.split(' ').nth(1)?.parse().ok()
    }
}

impl ThreadTimes {
    pub fn since(&self, earlier: &ThreadTimes) -> Span {
        Span {
            wall: (self.at - earlier.at).as_secs_f64(),
            cpu: self.cpu - earlier.cpu,
            run_queue: self.run_queue.zip(earlier.run_queue).map(|(now, then)| now - then),
        }
    }
}

impl Span {
    /// Time asleep. One span can come out negative where the CPU clock is coarse; sums are sound.
    pub fn blocked(&self) -> f64 {
        self.wall - self.cpu - self.run_queue.unwrap_or(0.0)
    }
}

/// CPU time of the calling thread, user and system.
#[cfg(unix)]
pub fn cpu_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// CPU time of the calling thread, user and system. It advances in ticks of about 16 ms.
#[cfg(windows)]
pub fn cpu_seconds() -> f64 {
    use windows_sys::Win32::Foundation::FILETIME;
    use windows_sys::Win32::System::Threading::{GetCurrentThread, GetThreadTimes};

    let [mut created, mut exited, mut kernel, mut user] = [FILETIME { dwLowDateTime: 0, dwHighDateTime: 0 }; 4];
    // SAFETY: the pointers are to live values, and a thread's handle to itself is always valid.
    unsafe { GetThreadTimes(GetCurrentThread(), &mut created, &mut exited, &mut kernel, &mut user) };
    let ticks = |time: FILETIME| (u64::from(time.dwHighDateTime) << 32) | u64::from(time.dwLowDateTime);
    (ticks(kernel) + ticks(user)) as f64 * 1e-7
}
