//! Keeps the list of a process's descendants current, without reading every process each time.

use std::collections::HashMap;

use procfs::process::Process;

use crate::samplers::ancestry::descendants;

#[derive(Default)]
pub struct Tree {
    parents: HashMap<u32, u32>,
    newest_pid: Option<String>,
    members: Vec<u32>,
}

impl Tree {
    /// Parents first. May include processes that have just ended.
    pub fn members(&mut self, root: u32) -> Vec<u32> {
        let load = std::fs::read_to_string("/proc/loadavg").ok();
        let newest_pid = load.and_then(|load| Some(load.split_whitespace().last()?.to_owned()));
        // Sandboxes report a constant zero.
        if newest_pid != self.newest_pid || newest_pid.as_deref().is_none_or(|pid| pid == "0") {
            self.newest_pid = newest_pid;
            self.rescan(root);
        }
        self.members.clone()
    }

    fn rescan(&mut self, root: u32) {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
        let parent_of = |pid: u32| match self.parents.get(&pid) {
            // An orphan gets a new parent, which matters only inside the tree.
            Some(&parent) if !self.members.contains(&pid) => Some(parent),
            _ => Some(Process::new(pid as i32).ok()?.stat().ok()?.ppid as u32),
        };
        self.parents = pids.filter_map(|pid| Some((pid, parent_of(pid)?))).collect();
        self.members = descendants(root, self.parents.iter().map(|(&child, &parent)| (child, parent)));
    }
}
