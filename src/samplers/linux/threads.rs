//! Samples whether the loader's threads are blocked on files.
//!
//! Time off the CPU alone cannot tell a slow disk from a lock, a sleep or a child process, and the
//! kernel's own I/O delay accounting is off by default and blind to FUSE.

use std::ffi::CStr;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::open_files::may_be_data;
use crate::samplers::{Seen, Sighting};

/// Threads read in one glance, however many there are, so that the cost is fixed.
const MAIN_THREADS_PER_GLANCE: usize = 4;
const OTHER_THREADS_PER_GLANCE: usize = 2;
const RELIST_EVERY: Duration = Duration::from_secs(2);
const MAX_PATHS_LOOKED_UP: usize = 200;

const CALLS_ON_A_DESCRIPTOR: [libc::c_long; 7] = [
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_pread64,
    libc::SYS_preadv,
    libc::SYS_preadv2,
    libc::SYS_fstat,
    libc::SYS_getdents64,
];
const CALLS_ON_A_PATH: [libc::c_long; 5] =
    [libc::SYS_openat, libc::SYS_newfstatat, libc::SYS_statx, libc::SYS_faccessat, libc::SYS_readlinkat];

/// Parts of the names of kernel functions in which remote file systems sleep interruptibly.
const REMOTE_WAITS: [&str; 10] = [
    "request_wait_answer",
    "fuse",
    "nfs",
    "rpc_wait",
    "wait_for_response",
    "smb",
    "p9_",
    "ceph",
    "ptlrpc",
    "folio_wait",
];

#[derive(Default)]
pub struct Threads {
    pids: Vec<u32>,
    listed_at: Option<Instant>,
    main: RoundRobin,
    others: RoundRobin,
    file_wait: f64,
    paths_looked_up: usize,
    sightings: Vec<Sighting>,
}

#[derive(Default)]
struct RoundRobin {
    /// Each as /proc/PID/task/TID.
    threads: Vec<PathBuf>,
    next: usize,
}

impl RoundRobin {
    /// The next few threads, and how many each stands for.
    fn take(&mut self, most: usize) -> (Vec<PathBuf>, f64) {
        let count = most.min(self.threads.len());
        let turn = (0..count).map(|offset| self.threads[(self.next + offset) % self.threads.len()].clone()).collect();
        self.next = (self.next + count) % self.threads.len().max(1);
        (turn, self.threads.len() as f64 / count.max(1) as f64)
    }
}

impl Threads {
    pub fn follow(&mut self, pids: &[u32]) {
        if pids == self.pids && self.listed_at.is_some_and(|at| at.elapsed() < RELIST_EVERY) {
            return;
        }
        (self.pids, self.listed_at) = (pids.to_vec(), Some(Instant::now()));
        self.main.threads = pids.iter().map(|pid| format!("/proc/{pid}/task/{pid}").into()).collect();
        let tasks = pids.iter().flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/task"))).flatten().flatten();
        self.others.threads = tasks.map(|task| task.path()).filter(|path| !self.main.threads.contains(path)).collect();
    }

    /// None in sandboxes, whose /proc shows no waits.
    pub fn file_wait(&self) -> Option<f64> {
        static SHOWN: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            ["/proc/self/syscall", "/proc/self/wchan"].iter().any(|path| Path::new(path).exists())
        });
        SHOWN.then_some(self.file_wait)
    }

    pub fn take_sightings(&mut self) -> Vec<Sighting> {
        std::mem::take(&mut self.sightings)
    }

    pub fn glance(&mut self, elapsed: f64) {
        for (threads, weight) in [self.main.take(MAIN_THREADS_PER_GLANCE), self.others.take(OTHER_THREADS_PER_GLANCE)] {
            let blocked = threads.iter().filter(|thread| self.waits_on_file(thread) == Some(true)).count();
            self.file_wait += blocked as f64 * weight * elapsed;
        }
    }

    fn waits_on_file(&mut self, thread: &Path) -> Option<bool> {
        let mut buffer = [0; 512];
        let Some(call) = read_start(&thread.join("syscall"), &mut buffer) else {
            // Reading that takes the right to trace, which `watch` may not have.
            return Some(sleeps_uninterruptibly(thread)? || sleeps_in_remote_wait(thread)?);
        };
        let mut words = call.split_whitespace();
        let number: libc::c_long = words.next()?.parse().ok()?;
        let mut argument = || u64::from_str_radix(words.next()?.trim_start_matches("0x"), 16).ok();
        let path = if CALLS_ON_A_DESCRIPTOR.contains(&number) {
            std::fs::read_link(thread.join(format!("fd/{}", argument()?))).ok()?
        } else if CALLS_ON_A_PATH.contains(&number) {
            let address = argument().and(argument())?;
            match self.path_argument(thread, address) {
                Some(path) => path,
                None => return Some(true),
            }
        } else {
            // Outside any call it is in a page fault, as on a mapped file.
            let may_block = number == -1 || [libc::SYS_close, libc::SYS_madvise, libc::SYS_mmap].contains(&number);
            return Some(may_block && (sleeps_uninterruptibly(thread)? || sleeps_in_remote_wait(thread)?));
        };
        let is_file = may_be_data(&path);
        if is_file && self.sightings.len() < MAX_PATHS_LOOKED_UP {
            self.sightings.push(Sighting { how: Seen::BlockedOn, path });
        }
        Some(is_file)
    }

    /// A C library that waits to open a file has no descriptor to show for it yet.
    fn path_argument(&mut self, thread: &Path, address: u64) -> Option<PathBuf> {
        self.paths_looked_up += 1;
        if self.paths_looked_up > MAX_PATHS_LOOKED_UP {
            return None;
        }
        let mut bytes = [0; 1024];
        File::open(thread.join("mem")).ok()?.read_at(&mut bytes, address).ok()?;
        let path = CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok().filter(|path| !path.is_empty())?;
        Some(std::fs::read_link(thread.join("cwd")).ok()?.join(path))
    }
}

fn read_start<'a>(path: &Path, buffer: &'a mut [u8]) -> Option<&'a str> {
    let length = File::open(path).ok()?.read_at(buffer, 0).ok()?;
    buffer[..length].utf8_chunks().next().map(|chunk| chunk.valid())
}

fn sleeps_uninterruptibly(thread: &Path) -> Option<bool> {
    Some(read_start(&thread.join("stat"), &mut [0; 128])?.rsplit_once(") ")?.1.starts_with('D'))
}

fn sleeps_in_remote_wait(thread: &Path) -> Option<bool> {
    let mut buffer = [0; 128];
    let function = read_start(&thread.join("wchan"), &mut buffer)?;
    Some(REMOTE_WAITS.iter().any(|part| function.contains(part)))
}
