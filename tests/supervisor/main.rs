//! The supervisor on a virtual clock.

mod failures;
mod fix;
mod periodic;
mod ranks;
mod schedule;
mod scripted;
mod start_up;
mod step;
mod storage;
mod tuning;
mod waste;

use std::time::Duration;

use stallcheck::supervisor::job::{Goal, Job, Precision, Training};

fn job() -> Job {
    Job {
        training: Training::Script { command: Vec::new(), options: Default::default() },
        budget: None,
        soak: None,
        goal: Goal::Diagnose,
        cold: false,
        trace: false,
        precision: Precision::Verdict,
        share_gpu: false,
        show_output: false,
        expected: Vec::new(),
    }
}

fn job_within(seconds: u64) -> Job {
    Job { budget: Some(Duration::from_secs(seconds)), ..job() }
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found / expected - 1.0).abs() <= share, "{found} is not within {share} of {expected}");
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in {text:?}");
}
