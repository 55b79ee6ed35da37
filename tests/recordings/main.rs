//! The diagnosis and every form of the report, on recordings of a simulated machine.

mod causes;
mod fix;
mod forms;
mod gates;
mod keras_and_packages;
mod loader_advice;
mod loops;
mod privacy;
mod real_hardware;
mod samples;
mod saved;
mod secrets;
mod simulation;
mod speed;
mod step;
mod tuning;
mod verdicts;
mod waste;
mod wording;

use std::path::Path;
use std::process::{Command, Output};

use proptest::test_runner::{Config, RngSeed};

/// The same few cases on every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// Runs the real binary in this folder.
fn stallcheck(folder: &Path, arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_stallcheck")).args(arguments).current_dir(folder).output().unwrap()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
