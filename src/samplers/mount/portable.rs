//! Windows and macOS. sysinfo knows their local disks but lists no network shares.

use std::path::Path;

use sysinfo::{Disk, DiskKind, Disks};

use super::{Mount, StorageKind};

#[cfg(windows)]
pub fn of(path: &Path) -> Option<Mount> {
    use std::path::{Component, Prefix};

    // The canonical form of a mapped drive is its share's address.
    if let Some(Component::Prefix(prefix)) = path.components().next()
        && let Prefix::VerbatimUNC(server, share) | Prefix::UNC(server, share) = prefix.kind()
    {
        let server = server.to_string_lossy();
        let is_wsl = ["wsl$", "wsl.localhost"].iter().any(|name| server.eq_ignore_ascii_case(name));
        return Some(Mount {
            mount_point: format!(r"\\{server}\{}", share.display()),
            file_system: if is_wsl { "9p" } else { "smb" }.to_owned(),
            kind: StorageKind::Network,
            device: None,
        });
    }
    with_disk(path, |disk| Mount {
        mount_point: disk.mount_point().to_string_lossy().into_owned(),
        file_system: disk.file_system().to_string_lossy().into_owned(),
        kind: kind_of(disk),
        device: None,
    })
}

#[cfg(unix)]
pub fn of(path: &Path) -> Option<Mount> {
    let text = |field: &[libc::c_char]| {
        let bytes: Vec<u8> = field.iter().take_while(|&&byte| byte != 0).map(|&byte| byte as u8).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    let status = rustix::fs::statfs(path).ok()?;
    let (mount_point, file_system) = (text(&status.f_mntonname), text(&status.f_fstypename));
    let kind = super::kind_by_name(&file_system).or_else(|| with_disk(Path::new(&mount_point), kind_of));
    Some(Mount { mount_point, file_system, kind: kind.unwrap_or(StorageKind::Unknown), device: None })
}

/// Reads something from the local disk that holds the canonical `path`.
pub fn with_disk<T>(path: &Path, read: impl FnOnce(&Disk) -> T) -> Option<T> {
    let disks = Disks::new_with_refreshed_list().ok()?;
    let holds_path = |disk: &&Disk| disk.mount_point().canonicalize().is_ok_and(|root| path.starts_with(root));
    disks.iter().filter(holds_path).max_by_key(|disk| disk.mount_point().components().count()).map(read)
}

fn kind_of(disk: &Disk) -> StorageKind {
    match disk.kind() {
        DiskKind::SSD => StorageKind::Ssd,
        DiskKind::HDD => StorageKind::HardDisk,
        DiskKind::Unknown(_) => StorageKind::Unknown,
    }
}
