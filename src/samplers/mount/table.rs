//! `/proc/self/mountinfo`. The procfs crate leaves its paths escaped, and refuses the whole table if one is not UTF-8.

use std::path::PathBuf;

pub struct Entry {
    /// `major:minor`.
    pub device_number: String,
    /// The folder of the file system that appears at the mount point.
    pub root: PathBuf,
    pub mount_point: PathBuf,
    pub file_system: String,
    pub source: PathBuf,
    pub options: Vec<String>,
}

pub fn read() -> Vec<Entry> {
    parse(&String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo").unwrap_or_default()))
}

pub fn parse(text: &str) -> Vec<Entry> {
    text.lines().filter_map(parse_line).collect()
}

fn parse_line(line: &str) -> Option<Entry> {
    let (mount, file_system) = line.split_once(" - ")?;
    let mut mount = mount.split(' ').skip(2).map(unescape);
    let mut file_system = file_system.split(' ').map(unescape);
    Some(Entry {
        device_number: mount.next()?,
        root: mount.next()?.into(),
        mount_point: mount.next()?.into(),
        file_system: file_system.next()?,
        source: file_system.next()?.into(),
        options: file_system.next()?.split(',').map(str::to_owned).collect(),
    })
}

fn unescape(field: &str) -> String {
    field.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", r"\")
}
