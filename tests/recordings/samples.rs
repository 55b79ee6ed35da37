//! The reports that the manual shows. `scripts/samples` rewrites them.

use std::path::Path;

use regex_lite::{Captures, Regex};
use stallcheck::recording::Role;
use stallcheck::recording::facts::LoaderKind;
use stallcheck::recording::timing::Stage;
use stallcheck::report::document::{Block, Document};
use stallcheck::report::html::{self, charts};
use stallcheck::report::{Report, layout, read, text};

use crate::simulation::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn report(name: &str) -> Report {
    let mut recording = match name {
        "fix" | "verify" => {
            return read::open_run(&Path::new(ROOT).join(format!("tests/fixtures/samples/{name}.json"))).unwrap();
        }
        "task-manager" | "batch-size" | "fading-disk" => HEALTHY.record(),
        "own-loader" => Pipeline { workers: 0, cpu: 0.4, ..HEALTHY }.record(),
        real => {
            serde_json::from_slice(&std::fs::read(format!("{ROOT}/tests/corpus/runs/{real}.recording.json")).unwrap())
                .unwrap()
        }
    };
    match name {
        "task-manager" => recording.machine.windows = true,
        "fading-disk" => {
            recording = DISK_BOUND.record();
            DISK_BOUND.extend(&mut recording, Stage::FullStep, Role::Soak, 8);
            Pipeline { storage: 4.0, ..DISK_BOUND }.extend(&mut recording, Stage::FullStep, Role::Soak, 8);
        }
        "own-loader" => {
            let loader = &mut recording.ranks[0].facts.loader;
            (loader.kind, loader.name, loader.tunable) = (LoaderKind::Custom, "load_batch".into(), false);
            loader.place = Some(place("load_batch", 14));
        }
        _ => {}
    }
    Report::of(&recording)
}

/// The top of the report. `NAME, HEADING` adds that section, and `NAME, short` ends at the first advice or patch.
fn sample(marker: &str) -> String {
    let (name, extent) = marker.split_once(", ").unwrap_or((marker, ""));
    let Document { mut top, details, .. } = layout::of(&report(name));
    if extent == "short" {
        top.retain(|block| !matches!(block, Block::Bars(_)));
        let end = top.iter().position(|block| matches!(block, Block::Diff(_)));
        top.truncate(end.or(top.iter().position(|block| matches!(block, Block::Numbered(_)))).unwrap() + 1);
        if let Some(Block::Numbered(advice)) = top.last_mut() {
            advice.truncate(1);
        }
    } else if !extent.is_empty() {
        let at =
            details.iter().position(|block| matches!(block, Block::Heading(heading) if heading == extent)).unwrap();
        top.extend_from_slice(&details[at..at + 2]);
    }
    text::render(&Document { top, ..Document::default() }, false)
}

#[test]
fn the_manual_shows_what_the_reports_say() {
    let marked = Regex::new(r"(?s)<!-- sample: (.+?) -->\n.*?<!-- end -->").unwrap();
    let rewrites = std::env::var_os("SAMPLES_PAGE").inspect(|page| {
        let report = report("large-photos");
        std::fs::write(page, html::render(&layout::of(&report), &charts::of(&report))).unwrap();
    });
    let pages = Path::new(ROOT).join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for page in pages.chain([Path::new(ROOT).join("README.md")]).filter(|page| page.extension() == Some("md".as_ref()))
    {
        let old = std::fs::read_to_string(&page).unwrap();
        let new = marked.replace_all(&old, |found: &Captures| {
            format!("<!-- sample: {} -->\n```text\n{}```\n<!-- end -->", &found[1], sample(&found[1]))
        });
        match rewrites {
            Some(_) => std::fs::write(&page, new.as_bytes()).unwrap(),
            None => assert!(old == new, "a sample in {} is stale: run scripts/samples", page.display()),
        }
    }
}
