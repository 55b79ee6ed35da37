//! The result of `stallcheck fix`.

use super::{Wording, verify};
use crate::diagnosis::thresholds::AS_GOOD;
use crate::edit::patch;
use crate::fix::{self, FixResult, Offer, PlannedCopy, Why};
use crate::fixes;
use crate::recording::change::{Change, Effect, Toggle};
use crate::recording::edits::{Edit, EditKind};
use crate::report::document::Block;
use crate::report::fix::{Cache, Copy, Dropped, Fix, Made, ToRun};
use crate::report::verify::Verify;
use crate::units::{bytes, percent, speedup};
use crate::verify::findings::Results;

impl Wording<'_> {
    pub fn fix(&self, outcome: &FixResult, to_run: ToRun) -> Fix {
        let effect = outcome.results.as_ref().map_or(Effect::Identical, Results::effect);
        let made = |(change, edit): &(Change, Edit)| {
            let candidate = fixes::candidate(change, &outcome.first.ranks[0].facts);
            Made {
                id: candidate.cause.map_or(change.id.clone(), |cause| <&str>::from(cause).into()),
                setting: change.clone(),
                // The check was of all the changes together, and not each can have lowered the precision.
                effect: effect.min(candidate.effect.max(Effect::Rounding)),
                spelling: edit.kind,
                summary: format!("{}, {}", self.change(change), self.edit(edit)),
            }
        };
        let left = outcome.remaining();
        let of_last = Wording::of(outcome.last.as_ref().unwrap_or(&outcome.first)).quoting(self.quote);
        let proof = self.proof(outcome);
        let first = &outcome.first;
        let failures = first.trials.iter().filter(|trial| !trial.changes.is_empty()).map(|trial| &trial.failure);
        let mut failures = failures.chain(first.step_trials.iter().map(|trial| &trial.failure));
        let cache = outcome.plan.made.iter().find_map(|(_, edit)| edit.cache.as_ref()).map(|cache| Cache {
            folder: cache.folder.as_deref().map(patch::relative),
            bytes: cache.bytes,
            first_epoch_cost: cache.filling,
        });
        Fix {
            to_run,
            measured_speedup: proof.speedup.unwrap_or(1.0),
            seconds_per_batch_before: proof.seconds_per_batch_before,
            seconds_per_batch_after: proof.seconds_per_batch_after,
            launches: proof.launches,
            searched: outcome.first.edits.is_some(),
            tried_any: Some(failures.any(Option::is_none)),
            offers: outcome.offers.iter().map(|offer| self.offer(offer)).collect(),
            changes: outcome.plan.made.iter().map(made).collect(),
            dropped: outcome.dropped.iter().map(|dropped| self.dropped(dropped)).collect(),
            remaining: of_last.verdict(&left.headline, &left.causes).causes,
            applied: false,
            cache,
            copy: outcome.copy.as_ref().map(copy),
        }
    }

    fn offer(&self, offer: &Offer) -> String {
        let (change, gain) = (self.change(&offer.change), speedup(offer.speedup));
        match offer.error.map(verify::input_error) {
            Some(error) => format!(
                "With --approximate, fix also uses {change}. Fresh launches ran {gain} as fast with that. The labels \
                 were exact, and the inputs differed by {error}."
            ),
            None => format!("With --lower-precision, fix also tries {change}: in a trial the step ran {gain} as fast."),
        }
    }

    /// Of the script as `fix` leaves it, against the script as written.
    pub fn proof(&self, outcome: &FixResult) -> Verify {
        match &outcome.results {
            Some(results) => self.verify(results, outcome.timing.as_ref()),
            None => Verify { speedup: Some(1.0), results: Effect::Identical, ..Verify::default() },
        }
    }

    fn edit(&self, edit: &Edit) -> String {
        let cures = Vec::from_iter(edit.cures.iter().map(|name| self.quote(name))).join(" and ");
        let cure = format!(", with a worker_init_fn that gives each worker its own {cures}");
        let saved = self.located(edit.saving.as_ref().map(|saving| &saving.place));
        self.means(edit) + &saved + if cures.is_empty() { "" } else { &cure }
    }

    fn means(&self, edit: &Edit) -> String {
        let file = edit.replacements.first().map(|edit| self.quote(&patch::relative(&edit.file))).unwrap_or_default();
        match edit.kind {
            EditKind::Implied => "which follows from the workers".into(),
            EditKind::Flag if edit.arguments.is_empty() => {
                format!("by leaving out {}", self.quote(&edit.replaces.join(" ")))
            }
            EditKind::Flag => format!("by {}", self.quote(&edit.arguments.join(" "))),
            EditKind::Variable => {
                let assignments = edit.variables.iter().map(|(name, value)| format!("{}={value}", self.quote(name)));
                format!("by the variable {}", Vec::from_iter(assignments).join(" and "))
            }
            EditKind::Config | EditKind::Source => format!("by a patch to {file}"),
        }
    }

    fn dropped(&self, dropped: &fix::Dropped) -> Dropped {
        let why = match &dropped.why {
            Why::NoEdit if dropped.change.toggle() == Some(Toggle::FreezeUntrained) => {
                "it was faster in a trial, but is right only if nothing trains those parts later or reads their gradients".into()
            }
            Why::NoEdit => "it was faster in a trial, but stallcheck found no flag or file of yours that sets it".into(),
            Why::Unreadable(cause) => format!("it was faster in a trial, but {}", self.quote(cause)),
            Why::Declined(cause) => format!("it was not tried, since {}", self.quote(cause)),
            Why::Ignored => "the script ran as before".into(),
            Why::Failed(error) => format!("the launch failed: {}", self.quote(error)),
            Why::AltersTraining(difference) => format!("it changes the results. {}", self.difference(difference).summary),
            Why::Unchecked(doubt) => format!("its results could not be checked. {}", self.doubt(doubt)),
            Why::LowersPrecision => "it also lowers the precision".into(),
            Why::NotTimed => "a fresh launch ended before it could be timed".into(),
            Why::GainsTooLittle => format!("fresh launches did not gain {}", percent(AS_GOOD - 1.0)),
            Why::TooNoisy => "fresh launches varied too much to show a gain. Try again on a quiet machine".into(),
        };
        let what = match &dropped.edit {
            Some(edit) => format!("{}, {}", self.change(&dropped.change), self.edit(edit)),
            None => dropped
                .change
                .toggle()
                .map_or_else(|| self.change(&dropped.change), |toggle| self.line_to_paste(&[toggle])),
        };
        let gain = dropped.speedup.map(|gain| format!("fresh launches ran {} as fast, but ", speedup(gain)));
        let summary = format!("{what}: {}{}.", gain.unwrap_or_default(), why.trim_end_matches('.'));
        let results = match dropped.why {
            Why::AltersTraining(_) => Some(Effect::Differs),
            Why::Unchecked(_) => Some(Effect::Unchecked),
            _ => None,
        };
        Dropped {
            setting: dropped.change.clone(),
            spelling: dropped.edit.as_ref().map(|edit| edit.kind),
            results,
            measured_speedup: dropped.speedup,
            summary,
        }
    }
}

pub fn lead(fix: &Fix, verify: Option<&Verify>) -> Block {
    let Some((before, after)) = fix.seconds_per_batch_before.zip(fix.seconds_per_batch_after) else {
        let why = match (fix.searched, fix.dropped.iter().any(|dropped| dropped.spelling.is_none())) {
            (false, _) => {
                "The run ended before a change could be tried. Give the script more steps, or raise --budget.".into()
            }
            _ if fix.dropped.iter().any(|dropped| dropped.results.is_some()) => {
                "No change could be shown to give the same results.".into()
            }
            (_, true) => "The remaining fixes need edits by hand.".into(),
            _ if !fix.dropped.is_empty() => "The speed-up did not hold when the script was launched again.".into(),
            _ => {
                let is_advised = fix.remaining.iter().any(|cause| !cause.fix.is_empty());
                let more = if is_advised { " The advice below has to be followed by hand." } else { "" };
                match fix.tried_any {
                    Some(false) => format!("No setting could be tried on this script.{more}"),
                    _ => format!("No setting that was tried gains {}.{more}", percent(AS_GOOD - 1.0)),
                }
            }
        };
        return Block::Lead("Nothing was changed.".into(), why);
    };
    // A report that was saved without an interval has only these.
    let times = Verify {
        seconds_per_batch_before: Some(before),
        seconds_per_batch_after: Some(after),
        launches: fix.launches,
        ..Verify::default()
    };
    Block::Lead(
        format!("Measured {} as fast.", speedup(fix.measured_speedup)),
        verify::timing(verify.unwrap_or(&times)),
    )
}

pub fn made(made: &Made) -> String {
    let lowers = if made.effect == Effect::LowerPrecision { " It lowers the precision." } else { "" };
    format!("{}.{lowers}", made.summary)
}

fn copy(PlannedCopy { options, bytes, .. }: &PlannedCopy) -> Copy {
    let [source, folder] = [&options.source, &options.destination].map(|path| path.to_string_lossy().into_owned());
    let words = ["stallcheck", "resize", &source, &folder, options.target.flag(), &options.target.value().to_string()];
    Copy { command: words.map(String::from).into(), folder, bytes: *bytes, made: false }
}

pub fn about_cache(Cache { folder, bytes: size, first_epoch_cost }: &Cache) -> String {
    let Some(folder) = folder else {
        return format!(
            "Each run first fills the cache, which takes as long as loading one epoch does now. That gain is for the \
             time after that. The training data takes about {} of memory there, and more if it grows.",
            bytes(*size)
        );
    };
    let cost = match *first_epoch_cost > AS_GOOD {
        true => format!("loads its samples {} more slowly than before", percent(first_epoch_cost - 1.0)),
        false => "is as slow as before".into(),
    };
    format!(
        "That gain is for the epochs after the first, and for later runs. The first epoch fills the cache, and {cost}. \
         The cache will take about {} in {folder}. Delete that folder at any time to free the space. A sample is \
         made anew when its file, your settings or your code change.",
        bytes(*size)
    )
}

pub fn about_copy(Copy { folder, bytes: size, made, .. }: &Copy) -> String {
    let size = bytes(*size);
    match made {
        true => format!("The copy is in {folder}, and takes about {size}. When your data changes, update it with:"),
        false => {
            format!(
                "The copy is not complete yet, and will take about {size}. Run again with --apply, or first make it with:"
            )
        }
    }
}

pub fn about_patch(fix: &Fix, new_files: &[String]) -> String {
    let ToRun { patch, patch_file, shell, patch_is_redacted, outside_project, .. } = &fix.to_run;
    let patch = patch.as_deref().unwrap_or_default();
    let git = |more: &[&str]| {
        let leaves_folder = patch.lines().any(|line| line.starts_with("--- a/../"));
        let words =
            ["git", "apply"].into_iter().chain(leaves_folder.then_some("--unsafe-paths")).chain(more.iter().copied());
        shell.line(&Default::default(), &Vec::from_iter(words.map(String::from)))
    };
    let sentence = match (fix.applied, patch_file) {
        (true, Some(file)) => format!("This patch has been applied. To undo it: {}", git(&["-R", file])),
        (true, None) if !new_files.is_empty() => {
            "This patch has been applied. To undo it, delete that file and the + lines, and put the - lines back."
                .into()
        }
        (true, None) => "This patch has been applied. To undo it, delete its + lines and put its - lines back.".into(),
        (false, _) if !outside_project.is_empty() => format!(
            "Your files are unchanged. {} lies outside this project, and others may use it, so --apply leaves this \
             edit to you{}",
            outside_project.join(" and "),
            patch_file.as_ref().map_or(".".into(), |file| format!(": {}", git(&[file])))
        ),
        (false, Some(file)) => format!("Your files are unchanged. To make this edit: {}", git(&[file])),
        (false, None) if !new_files.is_empty() => {
            "Your files are unchanged. Run again with --apply for this edit.".into()
        }
        (false, None) => "Your files are unchanged. Make this edit, or run again with --apply.".into(),
    };
    let inexact = match (patch.contains(char::REPLACEMENT_CHARACTER), patch_is_redacted) {
        (true, _) => " The file is not in UTF-8, so only --patch and --apply have its exact bytes.",
        (_, true) => " What may be a secret is shown as ***, so only --patch and --apply have its exact bytes.",
        _ => "",
    };
    let added = new_files.iter().map(|file| format!("The patch adds {file}, which is not shown here. "));
    String::from_iter(added) + &sentence + inexact
}

/// `None` where there is nothing to type.
pub fn about_command(fix: &Fix) -> Option<String> {
    let is_new = fix.changes.iter().any(|made| matches!(made.spelling, EditKind::Flag | EditKind::Variable));
    let is_notebook = fix.to_run.command.first().is_some_and(|word| word.to_lowercase().ends_with(".ipynb"));
    let sentence = if is_new { "From now on, run:" } else { "The command stays the same:" };
    (!fix.changes.is_empty() && !is_notebook).then(|| sentence.into())
}
