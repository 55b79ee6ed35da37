//! Redaction, and users' text staying text.

use proptest::prelude::*;
use pulldown_cmark::{Event, Options, Parser};
use stallcheck::recording::Recording;
use stallcheck::recording::facts::{LoaderKind, Place, SkippedImage};
use stallcheck::recording::machine::Neighbour;
use stallcheck::recording::timing::{Frame, Stack, Stage};
use stallcheck::report::html::{self, charts};
use stallcheck::report::redact::{Identity, Redactor};
use stallcheck::report::{Report, layout, markdown, text};

use crate::simulation::*;

fn redacted(recording: &Recording, identity: Option<Identity>) -> Report {
    let redactor = Redactor::new(identity, &recording.command, std::iter::empty());
    redactor.clean_report(&Report::quoting(recording, &|text| redactor.quote(text))).unwrap()
}

fn called(name: &str) -> Option<Identity> {
    Some(Identity::new(None, vec![name.into()]))
}

/// JSON, text, Markdown and HTML.
fn forms(recording: Recording, identity: Option<Identity>) -> [String; 4] {
    let report = redacted(&recording, identity);
    let document = layout::of(&report);
    let json = serde_json::to_string(&report).unwrap();
    [json, text::render(&document, false), markdown::render(&document), html::render(&document, &charts::of(&report))]
}

fn with_users_text(words: &str) -> Recording {
    let mut recording = Pipeline { workers: 2, ..CPU_BOUND }.record();
    recording.command.push(words.into());
    recording.data.as_mut().unwrap().root = words.into();
    recording.skipped_images = vec![SkippedImage { path: words.into(), reason: words.into() }];
    (recording.ending.message, recording.ending.output) = (Some(format!("it failed: {words}")), vec![words.into()]);
    let record = &mut recording.ranks[0];
    record.facts.loader.place.as_mut().unwrap().file = words.into();
    record.profile.loader_parts.push((words.into(), 9.0));
    recording
}

fn markup(post: &str) -> Vec<String> {
    let events = Parser::new_ext(post, Options::all() - Options::ENABLE_SMART_PUNCTUATION);
    events.filter(|event| !matches!(event, Event::Text(_))).map(|event| format!("{event:?}")).collect()
}

proptest! {
    #![proptest_config(crate::seeded(40))]

    #[test]
    fn no_form_names_the_user_the_host_or_a_secret(
        user in "zq[a-z]{3,8}", host in "xj[a-z]{3,8}", secret in "Qz[A-Za-z0-9]{6,20}",
        way in 0..7usize, home in prop::sample::select(vec!["/home/", "/Users/", "C:\\Users\\", "/scratch/"]),
    ) {
        let mut recording = with_users_text(&format!("{home}{user}/runs/{}-1/train.py", host.to_uppercase()));
        let given = [
            vec!["--token".into(), secret.clone()],
            vec![format!("--hf_token={secret}")],
            vec![format!("HF_TOKEN={secret}")],
            vec![format!("https://me:{secret}@example.org/data")],
            vec![format!("https://example.org/data?signature={secret}")],
            vec![format!("WANDB_API_KEY='{secret}' python train.py")],
            vec![format!("python train.py --password {secret} --lr 1")],
        ];
        recording.command.extend(given[way].clone());
        recording.ending.output.push(given[way].join(" "));
        let identity = Identity::new(None, vec![user.clone(), format!("{host}.example.org")]);
        for form in forms(recording.clone(), Some(identity)) {
            for private in [&user, &host, &secret, "12345678-aaaa"] {
                prop_assert!(!form.to_lowercase().contains(&private.to_lowercase()), "{private} in {form}");
            }
        }
        let [kept, ..] = forms(recording, None);
        prop_assert!(kept.contains(&user) && !kept.contains(&secret));
    }

    #[test]
    fn users_text_adds_no_markup_and_no_escape(
        pieces in prop::collection::vec(prop::sample::select(vec![
            "<script>", "</details>", "```", "`", "\n", "\r", "\n# ", "| a |", "[x](y)", "![", "**", "_", "__x__", "~~", "&lt;",
            "\u{1b}[2J", "\u{9b}", "\u{7}", "\u{202e}", "\\", "$x$", "\"", "1. ", "- ", "> ", " ", "a", "<!--", "]]>",
        ]), 1..8),
    ) {
        let [_, plain, post, page] = forms(with_users_text(&format!("{}x", pieces.concat())), None);
        let [_, _, tame_post, tame_page] = forms(with_users_text("x"), None);
        prop_assert!(!plain.contains(|letter: char| (letter.is_control() && letter != '\n') || letter == '\u{202e}'), "{}", plain);
        prop_assert_eq!(markup(&post), markup(&tame_post), "{}", post);
        prop_assert_eq!(page.matches(['<', '"']).count(), tame_page.matches(['<', '"']).count());
    }
}

#[test]
fn a_user_with_an_everyday_name_does_not_garble_the_verdict_and_ordinary_flags_stay() {
    let mut recording = CPU_BOUND.record();
    recording.command.extend(["--max-tokens", "4096", "--tokenizer=bert-base", "--data"].map(String::from));
    recording.ending.message = Some("the data ran out".into());
    let [_, plain, ..] = forms(recording, Some(Identity::new(Some("/home/data".into()), vec!["data".into()])));
    for kept in ["waits for data", "waiting for data", "The data ran out", "/***/photos", "--data"] {
        assert!(plain.contains(kept), "{kept} in {plain}");
    }
    assert!(plain.contains("--max-tokens 4096 --tokenizer=bert-base"), "{plain}");
}

#[test]
fn no_word_of_ours_is_taken_for_a_name() {
    for pipeline in [HEALTHY, CPU_BOUND, DISK_BOUND] {
        let recording = pipeline.record();
        let plain = Report::of(&recording).findings;
        for name in ["data", "disk", "step", "core", "loader", "waiting", "forward", "batch", "epoch"] {
            assert_eq!(redacted(&recording, called(name)).findings, plain, "{name}");
        }
    }
}

#[test]
fn the_diagnosis_is_the_same_with_and_without_redaction() {
    // The diagnosis knows a library by its path and a transform by its name, and these accounts are called the same.
    let mut recording = CPU_BOUND.record();
    let images = recording.data.as_mut().unwrap().images.as_mut().unwrap();
    (images.width, images.height) = (1440, 1080);
    let place = Place { file: "/env/imageio/core.py".into(), line: 1, function: "get".into() };
    let stack = Stack { frames: vec![Frame { place, own_code: false }], seconds: 1.0, ..Stack::default() };
    recording.ranks[0].profile.loader_stacks.push(stack);
    let plain = Report::of(&recording).findings;
    assert_eq!(ids(&plain), ["oversized_images"]);
    for name in ["imageio", "resize"] {
        let found = redacted(&recording, called(name)).findings;
        assert_eq!((&found.verdict, &found.what_would_help), (&plain.verdict, &plain.what_would_help), "{name}");
    }
}

/// Its causes quote a loader, a transform, a function, a file and a process.
fn quoting_anna(workers: u32) -> Recording {
    let mut recording = Pipeline { workers, cores: 4, ..CPU_BOUND }.record();
    recording.neighbours = vec![Neighbour { name: "anna".into(), pid: 7, cpu_cores: 2.5, ..Neighbour::default() }];
    in_stage(&mut recording, Stage::FullStep, |window| {
        window.usage.machine_cpu = window.usage.cpu.map(|cpu| cpu + 2.5 * window.usage.seconds)
    });
    let record = &mut recording.ranks[0];
    record.profile.loader_parts.push(("blur_by_anna".into(), 9.0));
    (record.facts.loader.kind, record.facts.loader.name) = (LoaderKind::Custom, "anna_batches".into());
    record.facts.loader.place = Some(Place { file: "/work/anna_v2.py".into(), line: 3, function: "Anna.fit".into() });
    recording
}

#[test]
fn a_name_inside_a_sentence_goes_from_a_new_report_and_from_one_that_was_saved_unredacted() {
    let sentences =
        [(1, "the work of ***_batches (***.fit, ***_v2.py:3)"), (1, "blur_by_*** is"), (4, "most of all *** (pid 7)")];
    let redactor = Redactor::new(called("anna"), &[], std::iter::empty());
    for (workers, expected) in sentences {
        let recording = quoting_anna(workers);
        for report in [redacted(&recording, called("anna")), redactor.clean_report(&Report::of(&recording)).unwrap()] {
            let json = serde_json::to_string(&report).unwrap();
            assert!(!json.to_lowercase().contains("anna"), "{json}");
            assert!(json.contains(expected), "{expected} in {:#?}", report.findings.verdict.causes);
        }
    }
}

#[test]
fn a_name_in_a_post_calls_nobody_and_links_nowhere() {
    assert_eq!(markdown::escape("@admin at http://x and www.x"), "@&#8288;admin at http:&#8288;//x and www&#8288;.x");
}
