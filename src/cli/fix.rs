//! `stallcheck fix`.

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail, ensure};

use super::arguments::Fix;
use super::launcher::RealLauncher;
use super::output::replace;
use super::present::Additions;
use super::{Exit, resize, run};
use crate::edit::patch;
use crate::edit::shell::Shell;
use crate::fix::{self, FixResult, PlannedCopy};
use crate::launch::command;
use crate::recording::ending::Status;
use crate::report::fix::ToRun;
use crate::report::wording::Wording;
use crate::supervisor::job::Job;
use crate::verify::Judge;
use crate::verify::findings::Results;

pub fn run(arguments: Fix, interrupted: &AtomicBool) -> Result<Exit> {
    let Fix { patch: patch_file, apply, lower_precision, approximate, run: arguments } = arguments;
    ensure!(!arguments.command.is_empty(), "fix needs a script. For an image folder, use: stallcheck run --tune");
    let gates = arguments.prepare(None, patch_file.as_ref())?;
    patch_file.as_deref().map(check_holds_no_other_file).transpose()?;
    let (job, _) = run::job(&arguments, &gates)?;

    let mut launcher = RealLauncher::new(&job, interrupted);
    let options = fix::Options { lower_precision, approximate, interrupted };
    let mut outcome = fix::run(arguments.command.clone(), options, &mut launcher)?;
    drop(launcher);
    let planned = outcome.copy.as_ref().filter(|_| apply && !interrupted.load(Ordering::Relaxed));
    let copied = planned.map(|copy| make_copy(copy, &outcome, &job, interrupted));
    if let (Some(Ok(false)), Some(copy)) = (&copied, &outcome.copy) {
        run::conclude(outcome.first, Additions::default(), &arguments, &gates)?;
        bail!(
            "nothing was applied, since the script gets other batches from {} than from the original. If it lists \
             files, sort that list. Otherwise delete that folder, and leave out --approximate",
            copy.options.destination.display()
        );
    }
    let apply = apply && !matches!(copied, Some(Err(_)));
    if interrupted.load(Ordering::Relaxed) && copied.is_none() {
        let ending = &mut outcome.first.ending;
        ending.status = Status::Interrupted;
        ending.message.get_or_insert("interrupted before a gain was proved. Nothing was changed.".into());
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
    result.copy.iter_mut().for_each(|copy| copy.made = matches!(copied, Some(Ok(true))));
    let exit = run::conclude(outcome.first, Additions { fix: Some(result), verify }, &arguments, &gates)?;
    if matches!(copied, Some(Err(_))) && interrupted.load(Ordering::Relaxed) {
        return Ok(Exit::Interrupted);
    }
    copied.transpose().context("the copy is not complete, so nothing was applied")?;
    applied.transpose().context("the patch was not applied")?;
    saved.transpose().map(|_| exit)
}

/// False if the copy gives other batches. The proof was on a stand-in, and the real copy may list its files in another
/// order, which could change a split.
fn make_copy(copy: &PlannedCopy, outcome: &FixResult, job: &Job, interrupted: &AtomicBool) -> Result<bool> {
    resize::copy(&copy.options, interrupted)?.context("interrupted")?;
    let (mut judge, launcher) = (
        Judge::allowing_approximation(copy.without.clone(), outcome.is_keras()),
        &mut RealLauncher::new(job, interrupted),
    );
    let results = judge.results(launcher, &fix::version(&outcome.plan)).context("interrupted")?;
    Ok(matches!(results, Results::Same(..)))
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
