//! Reads control group files. Versions 1 and 2 name them differently, so trying both tells them apart.

use std::fs;
use std::path::{Path, PathBuf};

/// Version 1 writes "no limit" as a number just under 2^63.
const UNLIMITED_BYTES: u64 = 1 << 62;

/// For each controller, the process's own group and every visible ancestor: all their limits apply.
#[derive(Debug, Clone, Default)]
pub struct Cgroup {
    pub cpu: Vec<PathBuf>,
    pub memory: Vec<PathBuf>,
}

impl Cgroup {
    /// The quota in cores, and the group that sets it.
    pub fn tightest_quota(&self) -> Option<(f64, &Path)> {
        let quotas = self.cpu.iter().filter_map(|group| Some((quota_cores(group)?, group.as_path())));
        quotas.min_by(|a, b| a.0.total_cmp(&b.0))
    }

    pub fn memory_limit_bytes(&self) -> Option<u64> {
        self.memory.iter().filter_map(|group| memory_limit(group)).min()
    }

    pub fn memory_left_bytes(&self) -> Option<u64> {
        self.memory.iter().filter_map(|group| Some(memory_limit(group)?.saturating_sub(memory_held(group)))).min()
    }
}

pub fn throttled_seconds(group: &Path) -> Option<f64> {
    let statistics = fs::read_to_string(group.join("cpu.stat")).ok()?;
    let version_2 = field(&statistics, "throttled_usec").map(|microseconds| microseconds as f64 / 1e6);
    version_2.or_else(|| Some(field(&statistics, "throttled_time")? as f64 / 1e9))
}

/// "max" and -1 both mean no quota, and neither parses.
fn quota_cores(group: &Path) -> Option<f64> {
    let (quota, period): (u64, u64) = match fs::read_to_string(group.join("cpu.max")) {
        Ok(text) => {
            let (quota, period) = text.trim().split_once(' ')?;
            (quota.parse().ok()?, period.parse().ok()?)
        }
        Err(_) => (number(group, "cpu.cfs_quota_us")?, number(group, "cpu.cfs_period_us")?),
    };
    (period > 0).then(|| quota as f64 / period as f64)
}

fn memory_limit(group: &Path) -> Option<u64> {
    // The page cache is reclaimed at `memory.high` already.
    let own = ["memory.max", "memory.high", "memory.limit_in_bytes"].into_iter().filter_map(|file| number(group, file));
    // Version 1 also tells of ancestors that a container cannot see.
    let inherited = field(&memory_statistics(group), "hierarchical_memory_limit");
    own.chain(inherited).filter(|&limit| limit < UNLIMITED_BYTES).min()
}

/// Memory in use, less the cached files that would make way.
fn memory_held(group: &Path) -> u64 {
    let used = number(group, "memory.current").or_else(|| number(group, "memory.usage_in_bytes"));
    let statistics = memory_statistics(group);
    let with_descendants = |name| field(&statistics, &format!("total_{name}")).or_else(|| field(&statistics, name));
    let cached = ["active_file", "inactive_file"].into_iter().filter_map(with_descendants).sum();
    used.unwrap_or_default().saturating_sub(cached)
}

fn memory_statistics(group: &Path) -> String {
    fs::read_to_string(group.join("memory.stat")).unwrap_or_default()
}

fn number(group: &Path, file: &str) -> Option<u64> {
    fs::read_to_string(group.join(file)).ok()?.trim().parse().ok()
}

fn field(statistics: &str, name: &str) -> Option<u64> {
    statistics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}
