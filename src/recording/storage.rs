//! Where files live.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mount {
    pub mount_point: String,
    pub file_system: String,
    pub kind: StorageKind,
    /// The block device, as `/proc/diskstats` names it.
    pub device: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StorageKind {
    Nvme,
    Ssd,
    HardDisk,
    /// A loop device or a virtual machine's disk, which does not say what is behind it.
    Virtual,
    Memory,
    /// A network file system, or a folder shared into a virtual machine.
    Network,
    /// Served by a program, most often from a bucket or another machine.
    Fuse,
    Unknown,
}

impl StorageKind {
    /// Whether reads wait on something that no local disk counter sees.
    pub fn is_remote(self) -> bool {
        matches!(self, Self::Network | Self::Fuse)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Nvme => "NVMe SSD",
            Self::Ssd => "SSD",
            Self::HardDisk => "hard disk",
            Self::Virtual => "virtual disk",
            Self::Memory => "RAM disk",
            Self::Network => "network share",
            Self::Fuse => "FUSE mount",
            Self::Unknown => "disk",
        }
    }
}
