//! What `fix` says where fresh launches did not bear a trial out.

use stallcheck::fix::{Dropped, Outcome, Why};
use stallcheck::recording::Recording;
use stallcheck::recording::change::Change;
use stallcheck::recording::spelling::{Spelling, Spellings, Way};
use stallcheck::report::fix::ToRun;
use stallcheck::report::wording::Wording;
use stallcheck::report::{Report, layout, text};

use crate::simulation::*;

const ADVICE: &str = "Use DataLoader(..., num_workers=8)";

fn said(why: Why, lost: Vec<Change>) -> String {
    let first = Recording { spellings: Some(Spellings::default()), ..Pipeline { workers: 2, ..CPU_BOUND }.record() };
    let way = Way { kind: Spelling::Flag, arguments: vec!["--workers=8".into()], ..Way::default() };
    let dropped = vec![Dropped { change: Change::Workers(8), way: Some(way), why }];
    let outcome = Outcome { first, dropped, lost, ..Outcome::default() };
    let fix = Some(Wording::of(&outcome.first).fix(&outcome, ToRun::default()));
    let text = text::render(&layout::of(&Report { fix, ..Report::of(&outcome.first) }), false);
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[test]
fn a_change_that_launches_disproved_is_not_advised() {
    let text = said(Why::GainsTooLittle, vec![Change::Workers(8)]);
    assert!(text.starts_with("Nothing was changed. What won its trial was not confirmed by fresh launches."), "{text}");
    assert!(text.contains("by --workers=8: a fresh launch did not gain 5%.") && !text.contains(ADVICE), "{text}");
}

#[test]
fn a_change_that_noisy_launches_left_open_is_still_advised() {
    let text = said(Why::TooNoisy, Vec::new());
    assert!(text.contains("varied too much to show a gain") && text.contains(ADVICE), "{text}");
}
