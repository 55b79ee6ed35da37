//! Finds the folders of a process's control groups.

use std::path::{Component, Path, PathBuf};

use super::cgroup::Cgroup;
use crate::samplers::mount::table::{self, Entry};

pub fn of(pid: u32) -> Option<Cgroup> {
    let membership = |process: &str| std::fs::read_to_string(format!("/proc/{process}/cgroup")).ok();
    let own = membership("self")?;
    let theirs = if pid == std::process::id() { own.clone() } else { membership(&pid.to_string())? };
    Some(locate(&theirs, &own, &table::read()))
}

fn locate(membership: &str, own_membership: &str, mounts: &[Entry]) -> Cgroup {
    let groups = |controller| groups(controller, membership, own_membership, mounts).unwrap_or_default();
    Cgroup { cpu: groups("cpu"), memory: groups("memory") }
}

/// Lines are `id:controllers:path`. Version 2 has one line, with no controllers named.
fn path_in<'a>(membership: &'a str, controller: &str) -> Option<&'a Path> {
    let mut lines = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    lines.find(|(names, _)| names.split(',').any(|name| name == controller)).map(|(_, path)| Path::new(path))
}

fn groups(controller: &str, membership: &str, own_membership: &str, mounts: &[Entry]) -> Option<Vec<PathBuf>> {
    let version_1 = path_in(membership, controller);
    let hierarchy = if version_1.is_some() { controller } else { "" };
    let path = path_in(membership, hierarchy)?;
    let serves_controller = |mount: &&Entry| match version_1 {
        Some(_) => mount.file_system == "cgroup" && mount.options.iter().any(|option| option == controller),
        None => mount.file_system == "cgroup2",
    };
    let mount = mounts.iter().filter(serves_controller).max_by_key(|mount| path.starts_with(&mount.root))?;

    // A container often sees the host's name for its group, with only that group mounted.
    let below = path.strip_prefix(&mount.root).ok();
    let below = below.filter(|below| !below.components().any(|part| part == Component::ParentDir));
    // That group is ours, so it says nothing of a process in another.
    let is_ours = path_in(own_membership, hierarchy) == Some(path);
    let below = below.or(is_ours.then_some(Path::new("")))?;
    Some(below.ancestors().map(|group| mount.mount_point.join(group)).collect())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::super::cgroup::throttled_seconds;
    use super::*;

    /// `@` in `mounts` stands for the folder that holds `files`.
    fn machine(membership: &str, mounts: &str, files: &[(&str, &str)]) -> (Cgroup, tempfile::TempDir) {
        let root = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{content}\n")).unwrap();
        }
        (locate(membership, membership, &table::parse(&mounts.replace('@', root.path().to_str().unwrap()))), root)
    }

    #[test]
    fn version_2_takes_the_tightest_ancestor() {
        let (cgroup, _root) = machine(
            "0::/slurm/job/step\n",
            "1 0 0:1 / @ rw - cgroup2 cgroup2 rw",
            &[
                ("slurm/job/step/cpu.max", "400000 100000"),
                ("slurm/job/step/memory.max", "max"),
                ("slurm/job/cpu.max", "150000 100000"),
                ("slurm/job/cpu.stat", "nr_throttled 4\nthrottled_usec 2500000"),
                ("slurm/job/memory.max", "8000"),
                ("slurm/job/memory.current", "7000"),
                ("slurm/job/memory.stat", "anon 2000\ninactive_file 4000\nactive_file 1000"),
                ("slurm/cpu.max", "max 100000"),
                ("slurm/memory.high", "9000"),
            ],
        );
        let (cores, group) = cgroup.tightest_quota().unwrap();
        assert_eq!((cores, throttled_seconds(group)), (1.5, Some(2.5)));
        assert_eq!((cgroup.memory_limit_bytes(), cgroup.memory_left_bytes()), (Some(8000), Some(6000)));
    }

    #[test]
    fn version_1_in_a_container_that_sees_only_its_own_group() {
        let (cgroup, _root) = machine(
            "5:cpuset:/\n4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/\n",
            "1 0 0:1 /docker/abc @/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
             2 0 0:2 /docker/abc @/memory rw - cgroup cgroup rw,memory\n\
             3 0 0:3 / @/unified rw - cgroup2 cgroup2 rw",
            &[
                ("cpu/cpu.cfs_quota_us", "50000"),
                ("cpu/cpu.cfs_period_us", "100000"),
                ("cpu/cpu.stat", "throttled_time 3000000000"),
                ("memory/memory.limit_in_bytes", "9223372036854771712"),
                ("memory/memory.usage_in_bytes", "3000"),
                ("memory/memory.stat", "active_file 1\nhierarchical_memory_limit 4000\ntotal_active_file 2000"),
            ],
        );
        let (cores, group) = cgroup.tightest_quota().unwrap();
        assert_eq!((cores, throttled_seconds(group)), (0.5, Some(3.0)));
        assert_eq!((cgroup.memory_limit_bytes(), cgroup.memory_left_bytes()), (Some(4000), Some(3000)));
    }

    #[test]
    fn a_group_outside_the_namespace_falls_back_to_the_mounted_one() {
        let files = [("memory.max", "500")];
        let (cgroup, _root) = machine("0::/../other\n", "1 0 0:1 / @ rw - cgroup2 cgroup2 rw", &files);
        assert_eq!((cgroup.memory.len(), cgroup.memory_limit_bytes()), (1, Some(500)));
    }

    #[test]
    fn another_process_has_its_own_groups_and_never_ours() {
        let mounts = table::parse("1 0 0:1 / /groups rw - cgroup2 cgroup2 rw");
        let visible = locate("0::/job\n", "0::/shell\n", &mounts);
        assert_eq!(visible.cpu, ["/groups/job", "/groups"].map(PathBuf::from));
        assert!(locate("0::/../other\n", "0::/\n", &mounts).memory.is_empty());
    }

    #[test]
    fn unlimited_is_absent() {
        let (cgroup, _root) = machine(
            "1:cpu,memory:/\n",
            "1 0 0:1 / @ rw - cgroup cgroup rw,cpu,memory",
            &[
                ("cpu.cfs_quota_us", "-1"),
                ("cpu.cfs_period_us", "100000"),
                ("memory.limit_in_bytes", "9223372036854771712"),
            ],
        );
        assert_eq!((cgroup.tightest_quota(), cgroup.memory_limit_bytes()), (None, None));
    }
}
