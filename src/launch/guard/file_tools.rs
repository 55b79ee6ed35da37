//! Runs `rm`, `tar` and their kin under a stricter lock than the training can bear.
//!
//! The training needs /dev/shm and the caches, and Landlock does not cover modes, owners and times. So links to this
//! binary come first on the PATH, under those tools' names. Each gives up those rights, and becomes the real tool.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::{Guard, Place, PlaceKind, lock};

const TOOLS: &str = "7z bunzip2 chgrp chmod chown cp dd find gunzip gzip install ln mv pigz rm rmdir rsync sed shred \
    sort split tar tee touch truncate unlink unrar unxz unzip xz zip zstd";
/// In the private folder.
const FOLDER: &str = "tools";
/// In that folder.
const PLACES: &str = "stallcheck-places.json";
/// The libc crate has this number for only some processors, although it is the same on all.
const FCHMODAT2: i64 = 452;

/// Gives the PATH under which they are found.
pub fn install(private_folder: &Path, guard: &Guard) -> Result<OsString> {
    let (folder, own) = (private_folder.join(FOLDER), env::current_exe()?);
    fs::create_dir(&folder)?;
    let places = guard.places.iter().filter(|place| matches!(place.kind, PlaceKind::Private | PlaceKind::Allowed));
    fs::write(folder.join(PLACES), serde_json::to_vec(&Vec::from_iter(places))?)?;
    for tool in TOOLS.split_whitespace().filter(|tool| which::which(tool).is_ok()) {
        std::os::unix::fs::symlink(&own, folder.join(tool))?;
    }
    Ok(env::join_paths([folder].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())))?)
}

/// Whether this binary was started as one of them.
pub fn is_one(program: &OsString) -> bool {
    Path::new(program).file_name().is_some_and(|name| TOOLS.split_whitespace().any(|tool| name == tool))
}

/// Returns only if it fails.
pub fn run(program: &OsString, arguments: &[OsString]) -> Result<()> {
    let (program, search_path) = (Path::new(program), env::var_os("PATH").unwrap_or_default());
    let mut folders = program.parent().map(Path::to_owned).into_iter().chain(env::split_paths(&search_path));
    let places = folders.find_map(|folder| fs::read(folder.join(PLACES)).ok());
    let places: Vec<Place> = places.map_or(Ok(Vec::new()), |text| serde_json::from_slice(&text))?;
    let name = program.file_name().unwrap_or_default();
    let real = which::which_all(name)?.find(|path| !path.with_file_name(PLACES).exists());
    let real = real.with_context(|| format!("{}: command not found", name.display()))?;
    lock::take_without_shared_memory(&places)?;
    ignore_changes_to_metadata()?;
    Err(Command::new(real).arg0(name).args(arguments).exec().into())
}

/// They seem to succeed, since a tool that fills the scratch folder makes them too.
fn ignore_changes_to_metadata() -> Result<()> {
    use libc::*;
    let Ok(processor) = env::consts::ARCH.try_into() else { return Ok(()) };
    let calls = [SYS_fchmod, SYS_fchmodat, FCHMODAT2, SYS_fchown, SYS_fchownat, SYS_utimensat];
    let attributes = [SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr];
    #[cfg(target_arch = "x86_64")]
    let older = [SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat];
    #[cfg(not(target_arch = "x86_64"))]
    let older = [];
    let rules = BTreeMap::from_iter(calls.into_iter().chain(attributes).chain(older).map(|call| (call, Vec::new())));
    let filter: BpfProgram =
        SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(0), processor)?.try_into()?;
    Ok(seccompiler::apply_filter(&filter)?)
}
