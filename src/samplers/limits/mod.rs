//! The CPU and memory that a process may use, which in a container or a cluster job is less than the machine has.

use std::path::PathBuf;

use sysinfo::System;

// Only Linux has control groups. Elsewhere there are no folders to read, and so no limits.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
mod cgroup;
#[cfg(target_os = "linux")]
mod locate;

use cgroup::Cgroup;

use crate::recording::machine::Machine;

#[derive(Debug, Clone, Default)]
pub struct Limits {
    cgroup: Cgroup,
    /// The tightest CPU quota in cores, and the group that sets it.
    quota: Option<(f64, PathBuf)>,
}

impl Limits {
    pub fn own() -> Limits {
        Limits::of(std::process::id()).unwrap_or_default()
    }

    /// `None` where its control groups cannot be read, as once it has gone.
    pub fn of(pid: u32) -> Option<Limits> {
        let cgroup = locate::of(pid)?;
        let quota = cgroup.tightest_quota().map(|(cores, group)| (cores, group.to_owned()));
        Some(Limits { cgroup, quota })
    }

    /// A running total of the time that the tightest quota has held its processes back. `None` without a quota.
    #[cfg(target_os = "linux")]
    pub fn throttled_seconds(&self) -> Option<f64> {
        cgroup::throttled_seconds(&self.quota.as_ref()?.1)
    }

    /// Gives the machine the quota and the memory that these limits leave.
    pub fn apply_to(&self, machine: &mut Machine) {
        let system = System::new().ok().map(|mut system| {
            system.refresh_memory();
            system
        });
        let least = |whole: Option<u64>, limit: Option<u64>| whole.into_iter().chain(limit).min().unwrap_or_default();
        machine.quota_cores = self.quota.as_ref().map(|quota| quota.0);
        machine.memory_bytes = least(system.as_ref().map(System::total_memory), self.cgroup.memory_limit_bytes());
        machine.usable_memory_bytes =
            least(system.as_ref().map(System::available_memory), self.cgroup.memory_left_bytes());
    }
}

#[cfg(not(target_os = "linux"))]
mod locate {
    pub fn of(_pid: u32) -> Option<super::Cgroup> {
        None
    }
}

/// This process's tightest CPU quota. `None` where there is none.
pub fn cpu_quota_cores() -> Option<f64> {
    Limits::own().quota.map(|quota| quota.0)
}

/// The memory that could hold this process's cached files: what is free or holds them now, within its limit.
pub fn usable_memory_bytes() -> u64 {
    let mut machine = Machine::default();
    Limits::own().apply_to(&mut machine);
    machine.usable_memory_bytes
}
