use stallcheck::recording::timing::Stage;
use stallcheck::recording::{Role, Trial};
use stallcheck::report::document::{Block, Document};
use stallcheck::report::findings::Verdict;
use stallcheck::report::html::{self, charts};
use stallcheck::report::wording::gains;
use stallcheck::report::{Report, layout, markdown, text};

use crate::simulation::*;

fn each_verdict() -> impl Iterator<Item = (String, Report)> {
    let named = [("compute", HEALTHY), ("data_loading", CPU_BOUND), ("disk_io", DISK_BOUND), ("inconclusive", NOISY)];
    named.into_iter().flat_map(|(name, pipeline)| {
        [(true, "gpu"), (false, "no_gpu")].map(|(gpu, with)| {
            let report =
                Report { stallcheck_version: "1.2.3".into(), ..Report::of(&Pipeline { gpu, ..pipeline }.record()) };
            (format!("{name}_{with}"), report)
        })
    })
}

/// The verdict's lines down to the end of the first fix.
fn first_screen(text: &str) -> usize {
    text.lines()
        .position(|line| {
            ["2. ", "Weak CPU", "Is the disk", "Which batch", "What would help", "Inside the"]
                .iter()
                .any(|next| line.starts_with(next))
        })
        .unwrap()
}

#[test]
fn every_form_of_every_verdict() {
    for (name, report) in each_verdict() {
        let document = layout::of(&report);
        let (plain, post) = (text::render(&document, false), markdown::render(&document));
        assert!(
            plain.is_ascii() && plain.lines().all(|line| line.len() <= 80) && first_screen(&plain) <= 24,
            "{plain}"
        );
        assert!(post.lines().position(|line| line.starts_with("<details>")).unwrap() < 60);
        let page = html::render(&document, &charts::of(&report));
        assert!(
            ["http", "<script", "src=", "url("].iter().all(|outside| !page.replace("http-equiv", "").contains(outside))
        );
        // Rounded, so that the last bit of a sum cannot change a snapshot.
        let json = serde_json::to_string_pretty(&report.findings.verdict).unwrap();
        let json = regex_lite::Regex::new(r"(\.\d{3})\d+").unwrap().replace_all(&json, "$1");
        let body = page.split_once("<body>").unwrap().1;
        insta::assert_snapshot!(name, [&plain, &post, body, &json].join("\n========\n"));
    }
}

#[test]
fn a_job_of_512_ranks_still_fits_a_screen() {
    let report = Report::of(&job(512, CPU_BOUND));
    let plain = text::render(&layout::of(&report), false);
    assert_eq!(report.findings.ranks.len(), 512);
    assert!(plain.contains("1. Rank 511 waits") && first_screen(&plain) <= 24, "{plain}");
    assert_eq!(plain.lines().filter(|line| line.starts_with("rank ")).count(), 4);
}

#[test]
fn windows_users_are_told_which_gpu_figure_is_true() {
    let answers = |windows| {
        let findings = HEALTHY.with(|recording| recording.machine.windows = windows);
        findings.answers.into_iter().map(|answer| answer.id).collect::<Vec<_>>()
    };
    assert_eq!(answers(true), ["task_manager", "batch_size"]);
    assert_eq!(answers(false), ["batch_size"]);
}

#[test]
fn a_diff_is_coloured_and_never_wrapped() {
    let added = format!("+{}", "x = 1; ".repeat(20));
    let patch = format!("@@ -1 +1 @@\n-x = 0\n{added}\n kept\n");
    let document = Document { top: vec![Block::Diff(patch.clone())], ..Document::default() };
    assert_eq!(text::render(&document, false), patch);
    assert!(
        text::render(&document, true).ends_with(&format!("\x1b[31m-x = 0\x1b[0m\n\x1b[32m{added}\x1b[0m\n kept\n"))
    );
    assert!(markdown::render(&document).starts_with("```diff\n@@"));
    let page = html::render(&document, "");
    assert!(page.contains("<pre class=\"exact\">") && page.contains(&format!("added\">{added}\n")), "{page}");
}

#[test]
fn the_timeline_does_not_shade_a_trial_as_a_stage() {
    let mut recording = HEALTHY.record();
    let stages = Report::of(&recording).timeline.stages;
    HEALTHY.extend(&mut recording, Stage::FullStep, Role::Measured, 1);
    recording.ranks[0].windows.last_mut().unwrap().trial = Some(0);
    recording.trials.push(Trial::default());
    assert_eq!(Report::of(&recording).timeline.stages, stages);
}

#[test]
fn a_predicted_gain_is_a_range_between_nothing_and_instant_loading() {
    let verdict = Verdict { max_speedup: Some(5.0), ..Verdict::default() };
    let ranges = [1.0, 1.1, 3.0, 4.8, 6.0].map(|gain| gains::predicted(gain, Some(&verdict)));
    assert_eq!(ranges, ["none", "1.0x to 1.3x", "2.5x to 3.6x", "4.0x to 5.0x", "5.0x to 7.2x"]);
}
