//! Opens a saved report, whatever tool last saved it.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::findings::Findings;
use super::survey::SurveyReport;
use super::{Report, SCHEMA_VERSION};
use crate::recording::survey::Survey;

/// A report of 512 ranks is under 1 MB.
const MAX_BYTES: u64 = 16_000_000;
/// Up to here a float holds every whole number.
const EXACT_FLOATS: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
const REMEDY: &str = "give a file that --json wrote";

#[derive(Debug, Clone, PartialEq)]
pub enum Saved {
    Run(Box<Report>),
    Data(Box<SurveyReport>),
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
    // Follows a byte-order mark: PowerShell's `>` writes UTF-16.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\u{1a}', '\0']);
    // As copied from a forum post.
    let fenced = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let text = fenced.map_or(text, |inside| inside.trim_start_matches(char::is_alphabetic));
    ensure!(!text.trim().is_empty(), "is empty; {REMEDY}");
    let mut value: Value = serde_json::from_str(text).map_err(|error| match error.is_eof() {
        true => anyhow!("is cut short at line {}; copy it again, whole", error.line()),
        false => anyhow!("is not JSON ({error}); {REMEDY}"),
    })?;
    restore_whole_numbers(&mut value);
    let is_survey = value.get("storage").is_some() && value.get("files").is_some();
    let Some(written) = value.get("schema_version") else { bail!("is JSON, but not a stallcheck report; {REMEDY}") };
    let Some(version) = written.as_u64().filter(|&version| version > 0) else {
        bail!("has a schema_version that is not a whole number, so another tool wrote it; {REMEDY}")
    };
    ensure!(
        version <= SCHEMA_VERSION.into(),
        "has format version {version}, from a newer stallcheck; upgrade to read it"
    );
    ensure!(is_survey || value.get("verdict").is_some(), "is JSON, but not a stallcheck report; {REMEDY}");
    // A flattened part goes first by itself, or an error in it would not name its field.
    if is_survey {
        typed::<Survey>(&value).and_then(|_| typed(&value)).map(Saved::Data)
    } else {
        typed::<Findings>(&value).and_then(|_| typed(&value)).map(Saved::Run)
    }
}

fn typed<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| anyhow!("is damaged, or from a newer stallcheck ({error}); upgrade, or copy it again"))
}

/// JSON has one kind of number, and tools such as pandas write a count as `20.0`.
fn restore_whole_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(restore_whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(restore_whole_numbers),
        _ => {
            if let Some(whole) = value.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < EXACT_FLOATS) {
                *value = Value::from(whole as i64);
            }
        }
    }
}
