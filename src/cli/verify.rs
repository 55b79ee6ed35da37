//! `stallcheck verify`.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};

use super::arguments::Verify;
use super::launcher::RealLauncher;
use super::present::Additions;
use super::{Exit, run};
use crate::diagnosis::speed::PAIRS;
use crate::recording::Recording;
use crate::recording::ending::Status;
use crate::report::wording::Wording;
use crate::samplers::machine;
use crate::verify::findings::{Difference, Doubt, Results};
use crate::verify::timing::{Terms, Timing};
use crate::verify::{Judge, Launcher, Version, versions};

pub fn run(arguments: Verify, interrupted: &AtomicBool) -> Result<Exit> {
    let run = &arguments.run;
    ensure!(!run.command.is_empty(), "verify compares two versions of a script, and an image folder has none");
    let gates = run.prepare(arguments.patch.as_deref(), None)?;
    let (before, after) = versions_of(&arguments)?;
    let (job, _) = run::job(run, &gates)?;

    let mut launcher = RealLauncher::new(&job, interrupted);
    launcher.expect(3 + 2 * PAIRS.0);
    let (mut recording, found) = match arguments.results_only {
        true => {
            let results = Judge::of(before).results(&mut launcher, &after);
            (Recording { machine: machine::describe(), ..Recording::default() }, results.map(|results| (results, None)))
        }
        false => judge(&mut launcher, before, &after)?,
    };
    drop(launcher);
    if interrupted.load(Ordering::Relaxed) {
        recording.ending.status = Status::Interrupted;
    }
    let found = found.filter(|_| recording.ending.status != Status::Interrupted);
    let redactor = run.output.redactor(&run::typed_command());
    let quote = |text: &str| redactor.quote(text);
    let verify =
        found.map(|(results, timing)| Wording::of(&recording).quoting(&quote).verify(&results, timing.as_ref()));
    let fails = verify.as_ref().is_some_and(|verify| verify.fails());
    let exit = run::conclude(recording, Additions { fix: None, verify }, run, &gates)?;
    Ok(if fails && exit == Exit::Report { Exit::Gate } else { exit })
}

fn versions_of(arguments: &Verify) -> Result<(Version, Version)> {
    let typed = versions::with_variables(&arguments.run.command);
    ensure!(!typed.command.is_empty(), "no command follows the variables; add one, such as python train.py");
    let (before, after) = match (&arguments.patch, &arguments.before) {
        (Some(patch), _) => (typed.clone(), Version { files: versions::with_patch(patch, &typed.command)?, ..typed }),
        (_, Some(line)) => (versions::of_command(line)?, typed),
        _ => {
            let files = versions::at_commit(arguments.base.as_deref().unwrap_or("HEAD"), &typed.command)?;
            (Version { files, ..typed.clone() }, typed)
        }
    };
    ensure!(before != after, "--before is the same command; give the earlier one there, and the new one after --");
    Ok((before, Version { is_changed: true, ..after }))
}

type Found = Option<(Results, Option<Timing>)>;

/// The recording is of the changed version, or of the original where that one does not run.
fn judge(launcher: &mut RealLauncher, before: Version, after: &Version) -> Result<(Recording, Found)> {
    let recording = launcher.diagnose(after)?;
    match recording.ending.status {
        Status::Interrupted => return Ok((recording, None)),
        Status::BrokeOff => {
            let original = launcher.diagnose(&before)?;
            let fails = Results::Differs(Difference::Fails { error: recording.ending.last_words(), resuming: false });
            let both_fail = original.ending.status == Status::BrokeOff;
            return Ok(if both_fail { (recording, None) } else { (original, Some((fails, None))) });
        }
        _ => {}
    }
    let mut judge = Judge::of(before);
    let software = recording.ranks.first().map(|record| &record.facts.software);
    let is_other = software.is_some_and(|software| {
        software.torch.is_none() || matches!(software.framework.as_deref(), Some("keras" | "jax"))
    });
    let results = if is_other { Some(Doubt::NotPyTorch.into()) } else { judge.results(launcher, after) };
    let found = results.map(|results| {
        let terms = Terms { caches: judge.caches(), ..Terms::default() };
        let runs = !matches!(results, Results::Differs(Difference::Fails { .. }));
        (results, runs.then(|| Timing::measure(launcher, &judge.original, after, &terms)))
    });
    Ok((recording, found))
}
