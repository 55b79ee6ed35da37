//! Commands and config files before and after an edit. None of it needs PyTorch.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use stallcheck::edit::choices::{Choices, Snapshot};
use stallcheck::edit::patch;
use stallcheck::edit::plan::Plan;
use stallcheck::recording::change::Change;
use stallcheck::recording::edits::*;

fn change() -> Change {
    Change::new("workers", 4)
}

fn plan_of(command: &str) -> Plan {
    Plan { command: command.split(' ').map(Into::into).collect(), ..Plan::default() }
}

/// `lookup` is how the script reads it, such as `train.workers`.
fn by_key(kind: EditKind, lookup: &str, wanted: Value) -> Edit {
    let mut path = Vec::from_iter(lookup.split('.').map(String::from));
    let name = path.pop().unwrap();
    Edit { kind, config_key: Some(ConfigKey { name, path, wanted, is_for_fire: false }), ..Edit::default() }
}

/// With the plan that the first choice leads to.
fn choose(name: &str, content: &[u8], edit: Edit) -> (Choices, Option<Plan>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    let found = FoundEdits { configs: vec![ConfigFile { path, is_own: true }], ..FoundEdits::default() };
    let (plan, wanted) =
        (plan_of("python train.py"), EditsOfChange { change: change(), edits: vec![edit], error: None });
    let snapshot = Snapshot::of(&found, &plan);
    let choices = snapshot.choices(&wanted);
    let first = choices.edits.front().and_then(|edit| plan.with(&[(change(), edit.clone())], &snapshot.files));
    (choices, first)
}

/// In `text`, `«old→new»` marks the one edit. Each file is also tried as Windows programs save it.
#[track_caller]
fn assert_edits(name: &str, lookup: &str, wanted: Value, text: &str) {
    let (start, rest) = text.split_once('«').unwrap();
    let ((old, new), end) = rest.split_once('»').map(|(edit, end)| (edit.split_once('→').unwrap(), end)).unwrap();
    let savings: [fn(&str) -> Vec<u8>; 5] = [
        |text| text.into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| text.trim_end().into(),
        |text| encoding_rs::WINDOWS_1252.encode(text).0.into(),
    ];
    for save in savings {
        let [before, after] = [old, new].map(|value| save(&format!("{start}{value}{end}")));
        let (choices, plan) = choose(name, &before, by_key(EditKind::Config, lookup, wanted.clone()));
        let found =
            plan.and_then(|plan| plan.files.into_values().next()).map(|file| file.content.escape_ascii().to_string());
        assert_eq!(found, Some(after.escape_ascii().to_string()), "{choices:?}");
    }
}

#[test]
fn yaml_keeps_its_comments_quotes_and_layout() {
    for text in [
        "# größe: groß\nroot: /data/imgs\ntrain:\n  # workers: 0\n  workers: «0→4»  # few\n",
        "val:\n  workers: 0\ntrain:\n  workers: «0→4»\n",
        "---\ntrain: {batch: 8, workers: «0→4»}\n...\n",
        "train:\n    'workers' :   \"«0→4»\"\n",
        "train:\n  workers:\n    «null→4»\n",
        "train:\n  Workers: !!int «2→4»\n",
        "few: &few 0\nseed: *few\ntrain:\n  workers: «*few→4»\n",
        "base: &base\n  workers: «0→4»\ntrain:\n  <<: *base\n",
        "notes: |\n  workers: 0\nsets:\n- name: a\n  sizes: [1, 2]\n  workers: «0→4»\n",
        "train:\n  workers: ${jobs}\nmodel: !new:nets.Net\n  workers: «~→4»\n",
    ] {
        assert_edits("c.YAML", "train.workers", json!(4), text);
    }
    assert_edits("c.yml", "root", json!("/data/imgs-544"), "root: «/data/imgs→/data/imgs-544» # here\n");
    for text in ["pin-memory: «no→yes»\n", "pin_memory: «False→True»\n", "PIN_MEMORY: «OFF→ON»\n"] {
        assert_edits("c.yml", "pin_memory", json!(true), text);
    }
}

#[test]
fn toml_json_and_ini_do_too() {
    for (name, text) in [
        ("c.toml", "# é\n[val]\nworkers = 0\n\n[train]  # main\nworkers=«0→4» # few\n"),
        ("c.toml", "note = '''\nworkers = 0\n'''\ntrain = { sizes = [1, 2], workers = «0→4» }\n"),
        ("c.toml", "[[sets]]\ntrain.\"workers\" = «0→4»\n"),
        ("c.json", "{\n\t\"note\": \"é \\\"workers\\\": 0\",\n\t\"train\": {\"workers\": «0→4»}\n}\n"),
        ("c.json", "// few\n{\"sets\": [{\"workers\": «null→4»,}]}\n"),
        ("c.ini", "; workers = 0\n[val]\nworkers = 0\n[train] ; é\n# workers = 0\nWorkers = «0→4» ; few\n"),
        ("setup.cfg", "[train]\nurl = http://host/?a=1\n  workers: «0→4»\n"),
        ("a.env", "export WORKERS=\"«0→4»\"\n"),
        ("c.gin", "import data\nmake_loader.workers = «0→4»  # few\n"),
    ] {
        assert_edits(name, "train.workers", json!(4), text);
    }
}

#[test]
fn a_config_that_cannot_be_edited_is_refused_with_the_cause() {
    let utf16 = Vec::from_iter("\u{feff}workers: 0\n".encode_utf16().flat_map(u16::to_le_bytes));
    for (name, content, cause) in [
        ("c.yaml", &utf16[..], "c.yaml cannot be edited: it is saved as UTF-16; save it as UTF-8"),
        ("c.yaml", b"a: 1\n{% if big %}\nworkers: 0\n", "c.yaml cannot be edited: line 2"),
        ("c.toml", b"a = 1\nworkers = \n", "c.toml cannot be edited: line 2"),
    ] {
        let (choices, _) = choose(name, content, by_key(EditKind::Config, "workers", json!(4)));
        assert!(choices.edits.is_empty() && choices.problem.as_ref().unwrap().contains(cause), "{choices:?}");
    }
    for content in ["{% another: file", "workers: 4", "workers: auto", "workers: [0]"] {
        let (choices, _) = choose("c.yaml", content.as_bytes(), by_key(EditKind::Config, "workers", json!(4)));
        assert!(choices.edits.is_empty() && choices.problem.is_none(), "{choices:?}");
    }
}

#[test]
fn an_override_names_the_entry_by_its_section() {
    let config = b"val:\n  workers: 0\ndata:\n  workers: 0\npin: false\n";
    let (_, plan) = choose("c.yaml", config, by_key(EditKind::Flag, "workers", json!(4)));
    assert_eq!(plan.unwrap().command, plan_of("python train.py data.workers=4").command);
    let mut for_fire = by_key(EditKind::Flag, "pin", json!(true));
    for_fire.config_key.as_mut().unwrap().is_for_fire = true;
    assert_eq!(choose("c.yaml", config, for_fire).1.unwrap().command, plan_of("python train.py --pin True").command);
}

#[test]
fn the_last_words_that_set_it_are_replaced_and_new_ones_go_at_the_end() {
    for (before, old, new, after) in [
        ("python t.py", "", "--workers 4", "python t.py --workers 4"),
        ("srun -n 2 python t.py -n 2 --lr 2", "-n 2", "-n 4", "srun -n 2 python t.py -n 4 --lr 2"),
        ("python t.py --debug --fast", "--debug", "", "python t.py --fast"),
    ] {
        let [replaces, arguments] = [old, new].map(|words| words.split_whitespace().map(String::from).collect());
        let plan =
            plan_of(before).with(&[(change(), Edit { replaces, arguments, ..Edit::default() })], &BTreeMap::new());
        assert_eq!(plan.unwrap().command, plan_of(after).command);
    }
}

fn inserting(file: &Path, text: &str) -> Edit {
    let replacements = vec![Replacement { file: file.into(), start: 0, end: 0, text: text.into() }];
    Edit { kind: EditKind::Source, replacements, ..Edit::default() }
}

#[test]
fn a_source_that_is_not_what_the_script_read_is_left_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "edited meanwhile").unwrap();
    let found =
        FoundEdits { checksums: [(file.path().into(), crc32fast::hash(b"as read"))].into(), ..Default::default() };
    let wanted = EditsOfChange { change: change(), edits: vec![inserting(file.path(), "#")], error: None };
    let choices = Snapshot::of(&found, &Plan::default()).choices(&wanted);
    assert!(choices.edits.is_empty() && choices.problem.unwrap().ends_with("is not what the script read"));
}

#[test]
fn a_new_file_is_in_the_patch_and_never_replaces_one_that_has_appeared() {
    let folder = tempfile::tempdir().unwrap();
    let helper = folder.path().join("helper.py");
    let with_helper = || plan_of("python t.py").with(&[(change(), inserting(&helper, "x = 1\n"))], &BTreeMap::new());
    let files = with_helper().unwrap().files;
    let diff = String::from_utf8(patch::diff(&files)).unwrap();
    assert!(diff.starts_with("--- /dev/null\n") && diff.ends_with("helper.py\n@@ -0,0 +1 @@\n+x = 1\n"), "{diff}");
    patch::apply(&files, patch::overwrite).unwrap();
    assert_eq!(fs::read_to_string(&helper).unwrap(), "x = 1\n");
    assert!(with_helper().is_none() && patch::apply(&files, patch::overwrite).is_err());
}
