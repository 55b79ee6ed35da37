//! Where the calling thread's time goes: on a core, waiting for one, or blocked.

use std::marker::PhantomData;
use std::time::Instant;

/// The clocks of the thread that made it.
pub struct ThreadClock {
    run_queue: run_queue::Counter,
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
        Self { run_queue: run_queue::Counter::open(), stays_on_its_thread: PhantomData }
    }

    pub fn read(&self) -> ThreadTimes {
        // Losing the core between two clocks would look like being blocked, so read until they agree.
        let mut before = self.run_queue.nanoseconds();
        loop {
            let (cpu, at) = (cpu_seconds(), Instant::now());
            let after = self.run_queue.nanoseconds();
            if after == before {
                return ThreadTimes { at, cpu, run_queue: after.map(|nanoseconds| nanoseconds as f64 * 1e-9) };
            }
            before = after;
        }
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

#[cfg(target_os = "linux")]
mod run_queue {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    /// Kept open, because it is read several times for every image.
    pub struct Counter(Option<File>);

    impl Counter {
        pub fn open() -> Self {
            Self(File::open("/proc/thread-self/schedstat").ok())
        }

        pub fn nanoseconds(&self) -> Option<u64> {
            let mut line = [0; 80];
            let length = self.0.as_ref()?.read_at(&mut line, 0).ok()?;
            str::from_utf8(&line[..length]).ok()?.split(' ').nth(1)?.parse().ok()
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod run_queue {
    pub struct Counter;

    impl Counter {
        pub fn open() -> Self {
            Self
        }

        pub fn nanoseconds(&self) -> Option<u64> {
            None
        }
    }
}
