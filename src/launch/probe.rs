//! Unpacks the Python probe, and sets up the environment in which Python loads it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use crate::samplers::mount;

/// Every Python file under `src/probe`, as `build.rs` lists them.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/probe_files.rs"));

/// Room for a large model's checkpoint and its successor.
const MAX_SCRATCH_BYTES: u64 = 8_000_000_000;

#[derive(Debug, Clone, Default)]
pub struct ProbeOptions {
    pub loader: Option<String>,
    pub allow_writes: Vec<PathBuf>,
}

pub struct Probe {
    code: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
}

impl Probe {
    pub fn unpack(private_folder: &Path, options: &ProbeOptions) -> Result<Probe> {
        let (code, scratch) = (private_folder.join("probe"), private_folder.join("scratch"));
        let write_all = || -> std::io::Result<()> {
            for (name, source) in FILES {
                let path = code.join(name);
                std::fs::create_dir_all(path.parent().unwrap_or(&code))?;
                std::fs::write(path, source)?;
            }
            std::fs::create_dir_all(&scratch)
        };
        write_all().with_context(|| {
            format!("cannot write to {}; free some space or set TMPDIR to another disk", private_folder.display())
        })?;
        let allowed: Vec<PathBuf> = options.allow_writes.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
        let settings = json!({
            "folder": private_folder.to_string_lossy(),
            "scratch": scratch.to_string_lossy(),
            "scratch_bytes": mount::free_bytes(private_folder).map_or(MAX_SCRATCH_BYTES, |free| MAX_SCRATCH_BYTES.min(free / 3)),
            "allow_writes": allowed.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
            "loader": options.loader,
        });
        let theirs = std::env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
        let search_path = std::iter::once(code.clone()).chain(theirs.iter().flat_map(std::env::split_paths));
        let environment = vec![
            ("PYTHONPATH".into(), std::env::join_paths(search_path)?),
            ("STALLCHECK_PROBE".into(), settings.to_string().into()),
            // The script is killed, so what it had buffered would be lost.
            ("PYTHONUNBUFFERED".into(), "1".into()),
            // Into a pipe, Windows would use a code page that cannot hold a progress bar.
            ("PYTHONIOENCODING".into(), std::env::var_os("PYTHONIOENCODING").unwrap_or_else(|| "utf-8".into())),
        ];
        Ok(Probe { code, environment })
    }

    /// One of the scripts in `src/probe/stallcheck_scripts`.
    pub fn script(&self, name: &str) -> PathBuf {
        self.code.join("stallcheck_scripts").join(name)
    }
}
