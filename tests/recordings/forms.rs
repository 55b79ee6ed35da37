use stallcheck::report::html::{self, charts};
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
