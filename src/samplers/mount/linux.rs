use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::table::{self, Entry};
use super::{Mount, StorageKind, kind_by_name};

pub fn of(path: &Path) -> Option<Mount> {
    let entries = table::read();
    let entry = holder(&entries, path)?;
    let device = block_device(entry).or_else(|| {
        // An overlay has no device of its own. Outside a container, its upper layer can be found.
        let upper = entry.options.iter().find_map(|option| option.strip_prefix("upperdir="))?;
        block_device(holder(&entries, &Path::new(upper).canonicalize().ok()?)?)
    });
    let kind = kind_by_name(&entry.file_system).or_else(|| device.as_deref().map(kind_of_device));
    Some(Mount {
        mount_point: entry.mount_point.to_string_lossy().into_owned(),
        file_system: entry.file_system.clone(),
        kind: kind.unwrap_or(StorageKind::Unknown),
        device: device.as_deref().map(name_of),
    })
}

fn holder<'a>(entries: &'a [Entry], path: &Path) -> Option<&'a Entry> {
    deepest_mount(entries, path, &device_number(fs::metadata(path).ok()?.dev()))
}

/// The device number rules out hidden mounts. It only ranks, since Btrfs gives files other numbers than their mount.
fn deepest_mount<'a>(entries: &'a [Entry], path: &Path, device_number: &str) -> Option<&'a Entry> {
    entries
        .iter()
        .filter(|entry| path.starts_with(&entry.mount_point))
        .max_by_key(|entry| (entry.device_number == device_number, entry.mount_point.components().count()))
}

fn device_number(device: u64) -> String {
    format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device))
}

/// The device's folder in sysfs.
fn block_device(entry: &Entry) -> Option<PathBuf> {
    let by_number = |number: &str| Path::new("/sys/dev/block").join(number).canonicalize().ok();
    by_number(&entry.device_number).or_else(|| {
        let source = Some(&entry.source).filter(|source| source.starts_with("/dev"))?;
        by_number(&device_number(fs::metadata(source).ok()?.rdev()))
    })
}

fn name_of(device: &Path) -> String {
    device.file_name().unwrap_or_default().to_string_lossy().replace('!', "/")
}

fn kind_of_device(device: &Path) -> StorageKind {
    if let Some(disk) = device.parent().filter(|_| device.join("partition").exists()) {
        return kind_of_device(disk);
    }
    // LVM, encryption and RAID are whatever they are built on.
    let mut members = fs::read_dir(device.join("slaves")).into_iter().flatten().flatten();
    if let Some(member) = members.find_map(|member| member.path().canonicalize().ok()) {
        return kind_of_device(&member);
    }
    let attribute = |name| fs::read_to_string(device.join(name)).unwrap_or_default();
    let name = name_of(device);
    let is_named = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let maker = attribute("device/vendor") + &attribute("device/model");
    let hypervisors = ["QEMU", "VMware", "VBOX", "Msft", "Google", "nvme_card-pd", "Elastic Block Store"];

    if is_named(&["loop", "vd", "xvd", "nbd", "rbd"]) || hypervisors.iter().any(|name| maker.contains(name)) {
        StorageKind::Virtual
    } else if is_named(&["zram", "ram"]) {
        StorageKind::Memory
    } else if is_named(&["nvme"]) {
        StorageKind::Nvme
    } else {
        match attribute("queue/rotational").trim() {
            "0" => StorageKind::Ssd,
            "1" => StorageKind::HardDisk,
            _ => StorageKind::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_visible_mount_holds_a_path() {
        let entries = table::parse(
            "2 1 0:40 / /mnt/my\\040data/old rw - tmpfs tmpfs rw\n\
             1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
             3 1 0:41 / /mnt/my\\040data rw - nfs4 server:/data rw\n",
        );
        let file_system = |path, number| &deepest_mount(&entries, Path::new(path), number).unwrap().file_system;
        assert_eq!(file_system("/mnt/my data/old/a.jpg", "0:41"), "nfs4");
        assert_eq!(file_system("/mnt/my data/a.jpg", "0:99"), "nfs4");
        assert_eq!(file_system("/mnt/my database", "0:99"), "ext4");
    }

    #[test]
    fn partitions_and_volumes_take_the_kind_of_their_disk() {
        let sysfs = tempfile::tempdir().unwrap();
        let at = |path: &str| sysfs.path().join(path);
        for (file, content) in [
            ("sda/queue/rotational", "1\n"),
            ("sda/sda1/partition", "1\n"),
            ("sdb/queue/rotational", "0\n"),
            ("sdc/queue/rotational", "1\n"),
            ("sdc/device/vendor", "Msft    \n"),
            ("vda/queue/rotational", "1\n"),
            ("nvme0n1/queue/rotational", "0\n"),
            ("dm-0/queue/rotational", "0\n"),
        ] {
            fs::create_dir_all(at(file).parent().unwrap()).unwrap();
            fs::write(at(file), content).unwrap();
        }
        fs::create_dir(at("dm-0/slaves")).unwrap();
        std::os::unix::fs::symlink(at("sda/sda1"), at("dm-0/slaves/sda1")).unwrap();

        use StorageKind::*;
        let kinds = ["sda/sda1", "dm-0", "sdb", "sdc", "vda", "nvme0n1", "sdz"].map(|name| kind_of_device(&at(name)));
        assert_eq!(kinds, [HardDisk, HardDisk, Ssd, Virtual, Virtual, Nvme, Unknown]);
    }
}
