//! Which file system, on what kind of storage, holds a path.

use std::path::Path;

pub use crate::recording::storage::{Mount, StorageKind};

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod portable;
#[cfg(target_os = "linux")]
pub(super) mod table;

#[cfg(target_os = "linux")]
use linux as platform;
#[cfg(not(target_os = "linux"))]
use portable as platform;

/// The mount that holds `path`, after following links. `None` if there is no such path.
pub fn of(path: &Path) -> Option<Mount> {
    platform::of(&path.canonicalize().ok()?)
}

/// The bytes that this user may still write under `folder`.
#[cfg(unix)]
pub fn free_bytes(folder: &Path) -> Option<u64> {
    let space = rustix::fs::statvfs(folder).ok()?;
    Some(space.f_bavail.saturating_mul(space.f_frsize))
}

/// The bytes that this user may still write under `folder`.
#[cfg(windows)]
pub fn free_bytes(folder: &Path) -> Option<u64> {
    platform::with_disk(&folder.canonicalize().ok()?, sysinfo::Disk::available_space)
}

/// The kind, where the file system's name alone decides it.
#[cfg(unix)]
fn kind_by_name(file_system: &str) -> Option<StorageKind> {
    match file_system {
        "tmpfs" | "ramfs" | "devtmpfs" | "hugetlbfs" => Some(StorageKind::Memory),
        "nfs" | "nfs4" | "cifs" | "smb3" | "smbfs" | "afpfs" | "webdav" | "afs" | "ceph" | "lustre" | "gpfs"
        | "beegfs" | "wekafs" | "panfs" | "pvfs2" | "9p" | "drvfs" | "virtiofs" | "vboxsf" | "prl_fs" => {
            Some(StorageKind::Network)
        }
        // These are FUSE over a local disk: NTFS, exFAT, rootless containers.
        "fuseblk" | "fuse.fuse-overlayfs" => None,
        name if name.contains("fuse") => Some(StorageKind::Fuse),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_folder_has_a_mount_and_a_missing_one_has_none() {
        let folder = tempfile::tempdir().unwrap();
        assert!(!of(folder.path()).unwrap().file_system.is_empty());
        assert!(free_bytes(folder.path()).unwrap() > 0);
        assert_eq!(of(&folder.path().join("missing")), None);
    }

    #[cfg(unix)]
    #[test]
    fn remote_file_systems_are_known_by_name() {
        let is_remote = |name| kind_by_name(name).is_some_and(StorageKind::is_remote);
        assert!(["nfs4", "9p", "drvfs", "fuse", "fuse.gcsfuse", "macfuse"].into_iter().all(is_remote));
        assert!(!["ext4", "fuseblk", "tmpfs", "overlay"].into_iter().any(is_remote));
    }
}
