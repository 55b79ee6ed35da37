//! Opens a saved report, whatever tool last saved it.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::{Report, SCHEMA_VERSION};
use crate::survey::Survey;

/// A report of 512 ranks is under 1 MB.
const MAX_BYTES: u64 = 16_000_000;
const REMEDY: &str = "give a file that --json wrote";

#[derive(Debug, Clone, PartialEq)]
pub enum Saved {
    Run(Box<Report>),
    Data(Box<Survey>),
}

pub fn open(path: &Path) -> Result<Saved> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    parse(&bytes).map_err(|error| anyhow!("{} {error}", path.display()))
}

pub fn open_run(path: &Path) -> Result<Report> {
    match open(path)? {
        Saved::Run(report) => Ok(*report),
        Saved::Data(_) => {
            bail!("{} is from stallcheck data, which has no stages; give a report of a run", path.display())
        }
    }
}

/// An error reads on from the file's name.
pub fn parse(bytes: &[u8]) -> Result<Saved> {
    ensure!(bytes.len() as u64 <= MAX_BYTES, "is over 16 MB, too large for a report; {REMEDY}");
    let text = decode(bytes);
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\u{1a}', '\0']);
    // As copied from a forum post.
    let fenced = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let text = fenced.map_or(text, |inside| inside.trim_start_matches(char::is_alphabetic));
    ensure!(!text.trim().is_empty(), "is empty; {REMEDY}");
    let value: Value = serde_json::from_str(text).map_err(|error| match error.is_eof() {
        true => anyhow!("is cut short at line {}; copy it again, whole", error.line()),
        false => anyhow!("is not JSON ({error}); {REMEDY}"),
    })?;
    let is_survey = value.get("storage").is_some() && value.get("files").is_some();
    let Some(written) = value.get("schema_version") else { bail!("is JSON, but not a stallcheck report; {REMEDY}") };
    let Some(version) = written.as_u64().filter(|&version| version > 0) else {
        bail!("has a schema_version that is not a plain whole number, so another tool wrote it; {REMEDY}")
    };
    ensure!(
        version <= SCHEMA_VERSION.into(),
        "has format version {version}, from a newer stallcheck; upgrade to read it"
    );
    ensure!(is_survey || value.get("verdict").is_some(), "is JSON, but not a stallcheck report; {REMEDY}");
    // From the text again, so that an error has its line.
    let saved = if is_survey {
        serde_json::from_str(text).map(Saved::Data)
    } else {
        serde_json::from_str(text).map(Saved::Run)
    };
    saved.map_err(|error| anyhow!("is damaged, or from a newer stallcheck ({error}); upgrade, or copy it again"))
}

/// PowerShell's `>` writes UTF-16, and older editors write Windows-1252.
fn decode(bytes: &[u8]) -> String {
    let units = |unit: fn([u8; 2]) -> u16| bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>();
    match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => String::from_utf16_lossy(&units(u16::from_le_bytes)),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => String::from_utf16_lossy(&units(u16::from_be_bytes)),
        _ => match std::str::from_utf8(bytes) {
            Ok(text) => text.into(),
            Err(_) => bytes.iter().map(|&byte| char::from(byte)).collect(),
        },
    }
}
