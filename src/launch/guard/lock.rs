//! The kernel's lock: refuses the writes that diversion missed. See landlock(7).

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus,
    path_beneath_rules,
};

use super::Place;

/// Version 1 refuses every move between folders, even in scratch.
const OLDEST: ABI = ABI::V2;
/// Adds truncation. Later rights, to control devices and reach sockets, are ones that CUDA and NCCL need.
const WANTED: ABI = ABI::V3;

const SHARED_MEMORY: &str = "/dev/shm";

pub fn is_available() -> bool {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    strict.handle_access(AccessFs::from_write(OLDEST)).and_then(Ruleset::create).is_ok()
}

/// Confines the calling thread and all that it starts, for good.
pub fn take(places: &[Place]) -> Result<()> {
    load_cuda_module();
    // Workers hand their batches over in segments that they make and remove in /dev/shm.
    restrict(places, &["/dev", "/proc", "/sys"].map(PathBuf::from), &[SHARED_MEMORY])
}

/// A further lock, under which /dev/shm is as safe as any other folder.
pub fn take_without_shared_memory(places: &[Place]) -> Result<()> {
    let devices = std::fs::read_dir("/dev")?.flatten().filter(|entry| !entry.path().is_symlink());
    let devices = devices.map(|entry| entry.path()).filter(|path| path != Path::new(SHARED_MEMORY));
    restrict(places, &Vec::from_iter(devices.chain(["/proc".into()])), &[])
}

fn restrict(places: &[Place], devices: &[PathBuf], segments: &[&str]) -> Result<()> {
    // As root, NVIDIA's driver makes its device nodes on first use.
    let changes = AccessFs::from_write(WANTED) & !AccessFs::MakeChar;
    let overwrite: BitFlags<AccessFs> = AccessFs::WriteFile | AccessFs::Truncate;
    let status = Ruleset::default()
        .handle_access(changes)?
        .create()?
        .add_rules(path_beneath_rules(places.iter().map(|place| &place.path), changes))?
        .add_rules(path_beneath_rules(devices, overwrite))?
        .add_rules(path_beneath_rules(segments, overwrite | AccessFs::MakeReg | AccessFs::RemoveFile))?
        .restrict_self()?;
    ensure!(status.ruleset != RulesetStatus::NotEnforced, "Landlock is not enabled");
    Ok(())
}

/// The first CUDA program after a boot runs this setuid helper, which gains no rights under the lock.
fn load_cuda_module() {
    if Path::new("/proc/driver/nvidia").exists() && !Path::new("/dev/nvidia-uvm").exists() {
        let _ = Command::new("nvidia-modprobe").args(["-u", "-c=0"]).stdin(Stdio::null()).output();
    }
}
