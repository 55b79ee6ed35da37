//! Unpacks the Python probe, and sets up the environment in which Python loads it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::json;

use super::guard::{Allowed, Guard, Place};
use super::system;
use crate::recording::audit::AuditOptions;
use crate::samplers::mount;

/// Every Python file under `src/probe`, as `build.rs` lists them.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/probe_files.rs"));

/// Room for a large model's checkpoint and its successor.
const MAX_SCRATCH_BYTES: u64 = 8_000_000_000;
/// Of the table in which the guard's processes mark the names that they divert.
const TABLE_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, Default)]
pub struct ProbeOptions {
    pub loader: Option<String>,
    /// Whether an earlier launch found `loader`, and not the user.
    pub loader_was_found: bool,
    pub allowed: Allowed,
    pub trace: bool,
    /// Whether to note where settings come from.
    pub finds_edits: bool,
    /// Whether every batch is to have the samples of the first.
    pub revisits: bool,
    /// Set for a launch that checks results, and times nothing.
    pub audit: Option<AuditOptions>,
    /// What the script is to find in these files.
    pub patched: BTreeMap<PathBuf, Vec<u8>>,
    pub variables: BTreeMap<String, String>,
}

pub struct Probe {
    code: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
}

impl Probe {
    pub fn unpack(private_folder: &Path, options: &ProbeOptions, guard: &Guard) -> Result<Probe> {
        let code = private_folder.join("probe");
        let copies = write_files(private_folder, &code).and_then(|()| write_copies(private_folder, &options.patched));
        let copies = copies.with_context(|| {
            format!("cannot write to {}; free some space or set TMPDIR to another disk", private_folder.display())
        })?;
        let describe = |place: &Place| json!({ "path": place.path.to_string_lossy(), "kind": place.kind, "missing": !Path::new(&place.path).exists() });
        let free_bytes = mount::free_bytes(private_folder).unwrap_or(u64::MAX);
        let settings = json!({
            "folder": private_folder.to_string_lossy(),
            "scratch_bytes": MAX_SCRATCH_BYTES.min(free_bytes / 3),
            "locked": guard.locked,
            "places": Vec::from_iter(guard.places.iter().map(describe)),
            "allowed_programs": options.allowed.programs,
            "allowed_hosts": options.allowed.hosts,
            "allowed_libraries": options.allowed.libraries,
            "trace": options.trace,
            "finds_edits": options.finds_edits,
            "revisits": options.revisits,
            "audit": options.audit,
            "patched": copies,
            "loader": options.loader,
            "loader_was_found": options.loader_was_found,
        });
        let theirs = env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
        let search_path = std::iter::once(code.clone()).chain(theirs.iter().flat_map(env::split_paths));
        let mut environment = vec![
            ("PYTHONPATH".into(), env::join_paths(search_path)?),
            ("STALLCHECK_PROBE".into(), settings.to_string().into()),
            // The script is killed, so what it had buffered would be lost.
            ("PYTHONUNBUFFERED".into(), "1".into()),
            // Into a pipe, Windows would use a code page that cannot hold a progress bar.
            ("PYTHONIOENCODING".into(), env::var_os("PYTHONIOENCODING").unwrap_or_else(|| "utf-8".into())),
            // On a terminal, a pager would wait for a key.
            ("PAGER".into(), "cat".into()),
            ("GIT_PAGER".into(), "cat".into()),
            // For programs other than Python, which the probe shows the user's own value.
            ("TMPDIR".into(), private_folder.join("tmp").into()),
            ("STALLCHECK_USERS_TMPDIR".into(), env::var_os("TMPDIR").unwrap_or_default()),
            // These would write as a side effect of reading: to .venv and uv.lock, and to git's index.
            ("UV_NO_SYNC".into(), "1".into()),
            ("GIT_OPTIONAL_LOCKS".into(), "0".into()),
        ];
        #[cfg(target_os = "linux")]
        if guard.locked {
            environment.push(("PATH".into(), super::guard::file_tools::install(private_folder, guard)?));
        }
        // uv does not start unless it can write to its cache.
        if guard.guarded_caches.iter().any(|variable| variable == "UV_CACHE_DIR") {
            environment.push(("UV_CACHE_DIR".into(), private_folder.join("tmp/uv").into()));
        }
        environment.extend(options.variables.iter().map(|(name, value)| (name.into(), value.into())));
        Ok(Probe { code, environment })
    }

    /// One of the scripts in `src/probe/stallcheck_scripts`.
    pub fn script(&self, name: &str) -> PathBuf {
        self.code.join("stallcheck_scripts").join(name)
    }
}

/// The place of each patched file's copy.
fn write_copies(folder: &Path, patched: &BTreeMap<PathBuf, Vec<u8>>) -> std::io::Result<BTreeMap<String, String>> {
    let write = |(number, (path, content)): (usize, (&PathBuf, &Vec<u8>))| {
        let copy = folder.join(format!("patched-{number}"));
        fs::write(&copy, content).map(|()| (path.to_string_lossy().into(), copy.to_string_lossy().into()))
    };
    patched.iter().enumerate().map(write).collect()
}

fn write_files(private_folder: &Path, code: &Path) -> std::io::Result<()> {
    for (name, source) in FILES {
        let path = code.join(name);
        fs::create_dir_all(path.parent().unwrap_or(code))?;
        fs::write(path, source)?;
    }
    for name in [super::guard::mirror::FOLDER, "own", "segments", "tmp"] {
        fs::create_dir(private_folder.join(name))?;
    }
    // A launcher may name data under the user's TMPDIR, as on a cluster's local disk.
    if let Some(theirs) = env::var_os("TMPDIR") {
        system::link_children(&std::path::absolute(theirs).unwrap_or_default(), &private_folder.join("tmp"));
    }
    // Written out, since touching a hole in a mapped file on a full disk ends the process with SIGBUS.
    fs::write(private_folder.join("table"), vec![0; TABLE_BYTES])
}
