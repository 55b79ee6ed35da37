//! Recordings of real runs, each held against what is true of its workload. `record.py` adds one.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use stallcheck::diagnosis::case::verdict::Bottleneck;
use stallcheck::recording::Recording;
use stallcheck::report::Report;
use stallcheck::report::findings::Verdict;

/// How far a gain may be from the true one.
const MEASURED_WITHIN: f64 = 0.1;
const PREDICTED_WITHIN: f64 = 0.2;
const MAX_BYTES: usize = 150_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expected {
    bottleneck: Bottleneck,
    /// `None` where the run must get no cause at all.
    first_cause: Option<String>,
    /// Whether other causes may be true of the workload too, so that `first_cause` need only be among them.
    #[serde(default)]
    among_others: bool,
    function: Option<String>,
    /// `None` where the cause must come with no gain.
    fix: Option<Fix>,
    never: Vec<String>,
}

#[derive(Deserialize)]
struct Fix {
    /// Of the bare script with the fix, over the bare script without.
    true_gain: f64,
}

fn recordings() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus/runs");
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let found: Vec<PathBuf> = paths.filter(|path| path.to_string_lossy().ends_with(".recording.json")).collect();
    assert!(!found.is_empty());
    found
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> T {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn fault(verdict: &Verdict, expected: &Expected) -> Option<String> {
    let ids: Vec<&String> = verdict.causes.iter().map(|cause| &cause.id).collect();
    if verdict.bottleneck != expected.bottleneck {
        return Some(format!("the bottleneck is {:?}", verdict.bottleneck));
    }
    let first = verdict.causes.iter().find(|c| !expected.among_others || Some(&c.id) == expected.first_cause.as_ref());
    if first.map(|cause| &cause.id) != expected.first_cause.as_ref() || ids.iter().any(|id| expected.never.contains(id))
    {
        return Some(format!("the causes are {ids:?}"));
    }
    let first = first?;
    if expected.function.is_some() && first.place.as_ref().map(|place| &place.function) != expected.function.as_ref() {
        return Some(format!("the place is {:?}", first.place));
    }
    let Some(Fix { true_gain: truth }) = expected.fix else {
        return first.speedup.map(|gain| format!("the gain is {gain}, and no true one is known"));
    };
    let within = if first.measured { MEASURED_WITHIN } else { PREDICTED_WITHIN };
    let is_near = first.speedup.is_some_and(|gain| (gain / truth - 1.0).abs() <= within);
    (!is_near).then(|| format!("the gain is {:?}, and the true one {truth}", first.speedup))
}

#[test]
fn each_recording_gives_its_findings() {
    let mut faults = Vec::new();
    for path in recordings() {
        let expected = read(&path.with_extension("").with_extension("expected.json"));
        let verdict = Report::of(&read(&path)).findings.verdict;
        faults.extend(fault(&verdict, &expected).map(|fault| format!("{}: {fault}", path.display())));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn recordings_are_small_versioned_and_hold_no_path_of_the_machine_that_made_them() {
    for path in recordings() {
        let text = std::fs::read_to_string(&path).unwrap();
        assert!(text.len() < MAX_BYTES && read::<Value>(&path)["format_version"].is_u64(), "{}", path.display());
        for (start, _) in text.match_indices("\"/") {
            let top = text[start + 2..].split(['/', '"']).next().unwrap();
            assert!(["", "project", "python", "data", "private"].contains(&top), "/{top} in {}", path.display());
        }
    }
}

#[test]
fn another_format_version_is_refused() {
    let error = serde_json::from_str::<Recording>(r#"{"format_version": 999}"#).unwrap_err();
    assert!(error.to_string().contains("format version 999"), "{error}");
}
