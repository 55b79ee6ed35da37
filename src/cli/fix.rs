//! `stallcheck fix`.

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};

use super::arguments::Fix;
use super::launcher::RealLauncher;
use super::output::replace;
use super::present::Additions;
use super::{Exit, run};
use crate::edit::patch;
use crate::edit::shell::Shell;
use crate::fix;
use crate::launch::command;
use crate::recording::ending::Status;
use crate::report::fix::ToRun;
use crate::report::wording::Wording;

pub fn run(arguments: Fix, interrupted: &AtomicBool) -> Result<Exit> {
    let Fix { patch: patch_file, apply, lower_precision, run: arguments } = arguments;
    ensure!(!arguments.command.is_empty(), "fix needs a script. For an image folder, use: stallcheck run --tune");
    let gates = arguments.prepare(None, patch_file.as_ref())?;
    patch_file.as_deref().map(check_holds_no_other_file).transpose()?;
    let (job, _) = run::job(&arguments, &gates)?;

    let mut launcher = RealLauncher::new(&job, interrupted);
    let mut outcome = fix::run(arguments.command.clone(), lower_precision, &mut launcher)?;
    drop(launcher);
    if interrupted.load(Ordering::Relaxed) {
        let ending = &mut outcome.first.ending;
        ending.status = Status::Interrupted;
        ending.message.get_or_insert("interrupted before a change was verified. Nothing was changed.".into());
    }
    if matches!(outcome.first.ending.status, Status::Interrupted | Status::BrokeOff) {
        return run::conclude(outcome.first, Additions::default(), &arguments, &gates);
    }

    let files = &outcome.plan.files;
    let diff = (!files.is_empty()).then(|| patch::diff(files));
    let saved = patch_file.as_deref().zip(diff.as_ref()).map(|(path, diff)| replace(path, diff).map(|()| path));
    let outside_project = patch::outside_project(files, &arguments.command);
    let applied =
        (apply && diff.is_some() && outside_project.is_empty()).then(|| patch::apply(files, patch::overwrite));
    let to_run = ToRun {
        command: to_type(&outcome.plan.command),
        environment: outcome.plan.variables.clone(),
        patch: diff.as_deref().map(|diff| String::from_utf8_lossy(diff).into()),
        patch_is_redacted: diff.as_deref().is_some_and(|diff| str::from_utf8(diff).is_err()),
        outside_project,
        patch_file: saved.as_ref().and_then(|saved| Some(saved.as_ref().ok()?.to_string_lossy().into())),
        shell: Shell::of_user(),
    };
    let redactor = arguments.output.redactor(&run::typed_command());
    let quote = |text: &str| redactor.quote(text);
    let wording = Wording::of(&outcome.first).quoting(&quote);
    let (mut result, verify) = (wording.fix(&outcome, to_run), Some(wording.proof(&outcome)));
    result.applied = matches!(applied, Some(Ok(())));
    let exit = run::conclude(outcome.first, Additions { fix: Some(result), verify }, &arguments, &gates)?;
    applied.transpose().context("the patch was not applied")?;
    saved.transpose().map(|_| exit)
}

/// A slip must not put a patch in the place of a config file.
fn check_holds_no_other_file(path: &Path) -> Result<()> {
    let content = if path.is_file() { std::fs::read(path).unwrap_or_default() } else { Vec::new() };
    let is_free = content.is_empty() || content.starts_with(b"--- ");
    ensure!(is_free, "--patch {} would replace a file that is not a patch; give another name", path.display());
    Ok(())
}

/// stallcheck takes a bare `train.py`, and a shell does not.
fn to_type(typed: &[OsString]) -> Vec<String> {
    let extension = typed.first().and_then(|first| Path::new(first).extension()).unwrap_or_default();
    let runner = match extension.to_ascii_lowercase().to_str() {
        Some("py") => command::python().ok().and_then(|python| python.file_stem().map(OsString::from)),
        Some("sh") if command::needs_bash(Path::new(&typed[0])) => Some("bash".into()),
        _ => None,
    };
    runner.iter().chain(typed).map(|word| word.to_string_lossy().into()).collect()
}
