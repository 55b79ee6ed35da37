//! The changes that resample the inputs once more. They are measured in any case, and made only with `--approximate`.

use std::path::Path;

use anyhow::{Result, ensure};

use super::result::{Offer, PlannedCopy};
use super::{Files, Search, Why, objection, version};
use crate::edit::choices::Choices;
use crate::edit::plan::Plan;
use crate::fixes::SmallerCopy;
use crate::launch::Keeper;
use crate::recording::change::{Change, Effect};
use crate::recording::edits::{Copy, Edit};
use crate::resize::sample::Sample;
use crate::resize::{self, sample};
use crate::samplers::mount;
use crate::supervisor::job::Goal;
use crate::units::bytes;
use crate::verify::Judge;

/// The plan as it is launched while its copy does not exist, and what removes its files.
pub(super) struct StandIn {
    pub plan: Plan,
    _scratch: Keeper,
}

impl Search<'_> {
    /// A copy if one can be made, or else draft decoding.
    pub(super) fn approximate(&mut self) {
        // A cache hides the resize that decides the copy's size, so the script as written must ask for the same.
        let as_written = self.result.first.edits.iter().flat_map(|found| &found.changes);
        let is_sound =
            |change: &Change| !self.searched.revisits || as_written.clone().any(|each| each.change == *change);
        let found =
            self.open_choices(|_, change| self.candidate(change).effect == Effect::Approximate && is_sound(change));
        let Some((open, files)) = found else { return };
        for Choices { change, edits, problem } in open {
            problem.into_iter().for_each(|reason| self.drop(&change, None, Why::Declined(reason)));
            for edit in edits {
                match self.try_approximation(&change, &edit, &files) {
                    _ if self.result.is_interrupted => return,
                    Ok(()) => return,
                    Err(why) => {
                        let is_final = !matches!(why, Why::Ignored | Why::Failed(_));
                        self.drop(&change, Some(edit).filter(|_| !matches!(why, Why::Declined(_))), why);
                        if is_final {
                            break;
                        }
                    }
                }
            }
        }
    }

    fn try_approximation(&mut self, change: &Change, edit: &Edit, files: &Files) -> Result<(), Why> {
        let base = self.result.plan.clone();
        let with = |edit: Edit| base.with(&[(change.clone(), edit)], files).ok_or(Why::Ignored);
        let plan = with(edit.clone())?;
        let sampled = edit.copy.as_ref().map(|copy| Ok((copy, self.sample(copy, change)?))).transpose();
        let sampled = sampled.map_err(|error: anyhow::Error| Why::Declined(format!("{error:#}")))?;
        let (before, after) = match &sampled {
            Some((copy, (_, sample, _))) => {
                (with(pointed_at(edit, copy, &sample.as_stored))?, with(pointed_at(edit, copy, &sample.resized))?)
            }
            None => (base.clone(), plan.clone()),
        };
        self.launcher.expect(4 + 2 * super::PAIRS.0);
        let results = Judge::allowing_approximation(version(&before), self.result.is_keras())
            .results(self.launcher, &version(&after));
        self.result.is_interrupted |= results.is_none();
        let error = Why::unless_same(results.as_ref().ok_or(Why::NotTimed)?)?.1.error.ok_or(Why::Ignored)?;
        let timing = self.time(&before, &after, None);
        objection(&timing).map_or(Ok(()), Err)?;
        if !self.options.approximate {
            let speedup = timing.speedup().map_or(1.0, |speedup| speedup.mean);
            self.result.offers.push(Offer { change: change.clone(), speedup, error: Some(error) });
            return Ok(());
        }
        self.searched.loader_is_tuned = true;
        let recording = self.launch(&after, Goal::Search(self.searched.clone()))?;
        // As the only change, it has just been timed against the original.
        self.result.timing = self.result.last.is_none().then_some(timing);
        (self.result.plan, self.result.last, self.result.results) = (plan, Some(recording), results);
        if let Some((_, (options, sample, scratch))) = sampled {
            self.result.copy = Some(PlannedCopy { options, bytes: sample.bytes, without: version(&base) });
            self.stand_in = Some(StandIn { plan: after, _scratch: scratch });
        }
        Ok(())
    }

    fn sample(&self, copy: &Copy, change: &Change) -> Result<(resize::Options, Sample, Keeper)> {
        let (source, destination) = (copy.source.clone(), copy.destination.clone());
        let written = self.result.first.guard.iter().flat_map(|guard| &guard.diverted);
        let real = source.canonicalize()?;
        let is_inside = |path: &&String| std::path::absolute(path).is_ok_and(|path| path.starts_with(&real));
        if let Some(path) = written.clone().find(is_inside) {
            anyhow::bail!("the script writes {path} there, and would then write into the copy");
        }
        let target = serde_json::from_value::<SmallerCopy>(change.value.clone())?.target;
        let (options, scratch) =
            (resize::Options { source, destination, target, allows_unscaled: false }, Keeper::start(false)?);
        let sample = sample::make(&options, scratch.folder(), self.options.interrupted)?;
        let parent = std::path::absolute(&options.destination)?.parent().and_then(mount::free_bytes);
        ensure!(
            parent.is_none_or(|free| free as f64 > 2.0 * sample.bytes),
            "it would take {}, more than half of the free space",
            bytes(sample.bytes)
        );
        Ok((options, sample, scratch))
    }
}

/// The same edit, with another folder in the place of the copy.
fn pointed_at(edit: &Edit, copy: &Copy, folder: &Path) -> Edit {
    // A backslash would be an escape in Python and in YAML.
    let folder = folder.to_string_lossy().replace('\\', "/");
    let mut edit = edit.clone();
    for text in edit.arguments.iter_mut().chain(edit.variables.values_mut()) {
        *text = text.replace(&copy.written, &folder);
    }
    for replacement in &mut edit.replacements {
        replacement.text = String::from_utf8_lossy(&replacement.text).replace(&copy.written, &folder).into();
    }
    edit
}
