//! Saved reports, the protocol's reader, and the command line's refusals.

use std::path::{Path, PathBuf};

use proptest::prelude::*;
use serde_json::Value;
use stallcheck::protocol::{Event, channel};
use stallcheck::report::html::{self, charts};
use stallcheck::report::read::{self, Saved};
use stallcheck::report::{layout, markdown, text as plain};

use crate::{stallcheck, text};

const RUN: &str = include_str!("../fixtures/reports/v1-run.json");

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Every field of `old` is in `new` with its value. A later release may add more.
fn assert_holds(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().for_each(|(key, old)| {
                assert_holds(new.get(key).unwrap_or_else(|| panic!("{path}.{key} is lost")), old, key)
            });
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_holds(new, old, path));
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

#[test]
fn every_report_that_a_release_saved_opens_whole() {
    let folder = in_repository("tests/fixtures/reports");
    let names: Vec<_> =
        std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    assert!(names.len() >= 3);
    for name in names {
        let again = stallcheck(&folder, &["report", &name, "--json", "-", "--no-redact"]);
        let saved = serde_json::from_slice(&std::fs::read(folder.join(&name)).unwrap()).unwrap();
        assert_holds(&serde_json::from_slice(&again.stdout).unwrap(), &saved, &name);
    }
}

#[test]
fn a_cause_from_a_later_release_is_shown() {
    let mut saved: Value = serde_json::from_str(RUN).unwrap();
    saved["verdict"]["causes"][0] = serde_json::json!({"id": "moon_phase", "evidence": "It is full.", "fix": "Wait."});
    let Saved::Run(report) = read::parse(saved.to_string().as_bytes()).unwrap() else { panic!("not a run") };
    assert_eq!(report.findings.verdict.causes[0].id, "moon_phase");
    assert!(plain::render(&layout::of(&report), false).contains("1. It is full. Wait."));
}

#[test]
fn the_command_can_be_pasted_into_a_shell() {
    let Saved::Run(mut report) = read::parse(RUN.as_bytes()).unwrap() else { panic!("not a run") };
    report.run.command = ["run", "--lr=0.1", "--name=a b", "$(id);", "it's", "", "~/my data"].map(String::from).into();
    let shown = plain::render(&layout::of(&report), false);
    assert!(shown.contains(r#"run --lr=0.1 --name='a b' '$(id);' "it's" '' ~/'my data'"#), "{shown}");
}

#[test]
fn the_published_schemas_are_those_of_the_types() {
    for (file, arguments) in
        [("docs/report.schema.json", &["schema"][..]), ("docs/data.schema.json", &["schema", "--data"])]
    {
        let published: Value = serde_json::from_slice(&std::fs::read(in_repository(file)).unwrap()).unwrap();
        let current: Value = serde_json::from_slice(&stallcheck(Path::new("."), arguments).stdout).unwrap();
        assert!(published == current, "run: stallcheck {} > {file}", arguments.join(" "));
    }
}

#[test]
fn a_report_saved_again_by_other_tools_is_the_same_report() {
    let resaved = format!("\u{feff}{}", RUN.replace('\n', "\r\n"));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let variants = [
        utf16(&resaved, u16::to_le_bytes),
        utf16(&resaved, u16::to_be_bytes),
        regex_lite::Regex::new(r"(?m)(: \d+)(,?)$").unwrap().replace_all(RUN, "$1.0$2").into_owned().into(),
        resaved.into(),
        format!("```json\n{RUN}```\n").into(),
    ];
    for bytes in variants {
        assert_eq!(read::parse(&bytes).unwrap(), read::parse(RUN.as_bytes()).unwrap());
    }
}

#[test]
fn what_cannot_work_is_refused_with_its_cause_and_nothing_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("good.json", RUN.to_owned()),
        ("cut.json", RUN[..RUN.len() / 2].into()),
        ("foreign.json", "{\"name\": \"left-pad\"}".into()),
        ("newer.json", RUN.replacen("\"schema_version\": 1", "\"schema_version\": 2", 1)),
        ("float.json", RUN.replacen("\"schema_version\": 1", "\"schema_version\": 1.5", 1)),
        ("damaged.json", RUN.replacen("\"batches\": ", "\"batches\": -", 1)),
        ("huge.json", " ".repeat(17_000_000)),
        ("post.md", "**Bottleneck**".into()),
        ("model.pt", "weights".into()),
    ];
    files.iter().for_each(|(name, content)| std::fs::write(folder.path().join(name), content).unwrap());
    let refusals = [
        ("report cut.json", "cut.json is cut short"),
        ("report foreign.json", "not a stallcheck report"),
        ("report newer.json", "format version 2, from a newer stallcheck"),
        ("report float.json", "schema_version that is not a whole number"),
        ("report damaged.json", "stages.full_step.batches: invalid value"),
        ("report huge.json", "over 16 MB"),
        ("report post.md", "is not JSON"),
        ("report missing.json", "cannot read missing.json"),
        ("report good.json --html good.json", "would replace that file"),
        ("report good.json --json - --markdown -", "another output goes there too"),
        ("run --json model.pt train.py", "would replace that file"),
        ("run --json nowhere/r.json train.py", "its folder does not exist"),
        ("run --json . train.py", "is a folder"),
        ("run --baseline cut.json train.py", "cut short"),
        ("run train.py", "there is no file train.py"),
        ("run --batch-size 8 train.py", "cannot be used with"),
        ("run --max-stall 20 train.py", "such as 20%"),
        ("run -- no-such-program", "no such program"),
        ("watch 4194305", "no process has the id"),
    ];
    for (command, cause) in refusals {
        let output = stallcheck(folder.path(), &command.split(' ').collect::<Vec<_>>());
        assert!(
            output.status.code() == Some(2) && text(&output.stderr).contains(cause),
            "{command}: {}",
            text(&output.stderr)
        );
    }
    assert!(files.iter().all(|(name, content)| std::fs::read_to_string(folder.path().join(name)).unwrap() == *content));
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), files.len());
}

#[test]
fn completions_and_the_man_page_know_the_flags() {
    for arguments in [&["completions", "bash"][..], &["completions", "powershell"], &["man"]] {
        assert!(text(&stallcheck(Path::new("."), arguments).stdout).replace('\\', "").contains("--max-regression"));
    }
}

fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    #[test]
    fn an_edited_report_is_refused_or_drawn_with_only_finite_coordinates(
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(vec!["0", "-1e308", "1e308", "1e-308", "null", "18446744073709551615"])), 1..4),
    ) {
        let mut value: Value = serde_json::from_str(RUN).unwrap();
        for (index, replacement) in edits {
            let mut numbers: Vec<&mut Value> = leaves(&mut value).into_iter().filter(|leaf| leaf.is_number()).collect();
            **index.get_mut(&mut numbers) = serde_json::from_str(replacement).unwrap();
        }
        match read::parse(value.to_string().as_bytes()) {
            Ok(Saved::Run(report)) => {
                let document = layout::of(&report);
                let forms = [plain::render(&document, false), markdown::render(&document), html::render(&document, &charts::of(&report))];
                prop_assert!(forms.iter().all(|form| form.contains("Bottleneck") && !form.contains("NaN")));
            }
            other => prop_assert!(other.unwrap_err().to_string().contains(';'), "an error gives its remedy"),
        }
    }

    #[test]
    fn a_message_is_read_whole_or_not_at_all(message in any::<String>(), cut in any::<prop::sample::Index>(), noise in any::<Vec<u8>>()) {
        let event = Event::NotStarted { reason: message };
        let line = [serde_json::to_vec(&event).unwrap(), vec![b'\n']].concat();
        let read = |bytes: &[u8]| channel::read_message::<Event>(&mut &bytes[..]);
        prop_assert_eq!(read(&[&line[..], &noise].concat()).unwrap(), Some(event));
        prop_assert_eq!(read(&line[..cut.index(line.len())]).unwrap(), None);
        prop_assert!(!matches!(read(&[&noise[..], b"\n"].concat()), Ok(Some(_))));
    }
}
