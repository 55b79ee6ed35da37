//! The CPU and memory that this process may use, which in a container or a cluster job is less than the machine has.

use std::sync::LazyLock;

use sysinfo::System;

// Only Linux has control groups. Elsewhere there are no folders to read, and so no limits.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
mod cgroup;
#[cfg(target_os = "linux")]
mod locate;

use cgroup::Cgroup;

#[cfg(target_os = "linux")]
static OWN: LazyLock<Cgroup> = LazyLock::new(locate::own);
#[cfg(not(target_os = "linux"))]
static OWN: LazyLock<Cgroup> = LazyLock::new(Cgroup::default);

/// The tightest CPU quota. `None` where there is none.
pub fn cpu_quota_cores() -> Option<f64> {
    OWN.tightest_quota().map(|(cores, _)| cores)
}

/// A running total of the time that the tightest quota has held its processes back. `None` without a quota.
pub fn cpu_throttled_seconds() -> Option<f64> {
    static GROUP: LazyLock<Option<&std::path::Path>> = LazyLock::new(|| OWN.tightest_quota().map(|(_, group)| group));
    cgroup::throttled_seconds((*GROUP)?)
}

/// The tightest memory limit. `None` where there is none.
pub fn memory_limit_bytes() -> Option<u64> {
    OWN.memory_limit_bytes()
}

/// The memory that could hold cached files: what is free or holds them now, within the limit.
pub fn usable_memory_bytes() -> u64 {
    let available = System::new().ok().map(|mut system| {
        system.refresh_memory();
        system.available_memory()
    });
    available.into_iter().chain(OWN.memory_left_bytes()).min().unwrap_or_default()
}
