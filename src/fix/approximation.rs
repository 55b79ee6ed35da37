//! The changes that resample the inputs once more. They are measured in any case, and made only with `--approximate`.

use std::path::Path;

use anyhow::{Result, ensure};

use super::result::{Offer, PlannedCopy};
use super::{Files, Passed, Search, Why, objection, version};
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
use crate::verify::findings::Results;

/// The one that has been adopted. Later changes are checked on top of it.
pub(super) struct Approximation {
    results: Results,
    stand_in: Option<StandIn>,
}

/// What the plan points at during the search, since its copy does not exist yet.
struct StandIn {
    folder: String,
    copy: Copy,
    options: resize::Options,
    bytes: f64,
    _scratch: Keeper,
}

impl Search<'_> {
    /// Workers that gain on large files may only cost time on small ones. But an exact cache is to be preferred.
    pub(super) fn approximates_first(&self) -> bool {
        let found = self.result.first.edits.iter().flat_map(|found| &found.changes);
        self.options.approximate && found.flat_map(|each| &each.edits).all(|edit| edit.cache.is_none())
    }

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
            self.searched.tried.push(change.clone());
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
        let recording = self.launch(&after, Goal::Search(self.searched.clone()))?;
        let (results, is_only_change) = (results.ok_or(Why::NotTimed)?, self.result.last.is_none());
        (self.judge, self.keras_judge) = (Judge::of(version(&after)), Judge::of_keras_input(version(&after)));
        self.adopt(Passed { plan: Plan { made: plan.made, ..after }, recording, results: results.clone() });
        // It has just been timed against the original.
        self.result.timing = is_only_change.then_some(timing);
        let stand_in = sampled.map(|(copy, (options, sample, scratch))| StandIn {
            folder: as_text(&sample.resized),
            copy: copy.clone(),
            options,
            bytes: sample.bytes,
            _scratch: scratch,
        });
        self.result.lost.clear();
        self.approximation = Some(Approximation { results, stand_in });
        Ok(())
    }

    /// Points the plan at the real copy, once nothing more is launched.
    pub(super) fn settle_approximation(&mut self) {
        let Some(Approximation { results, stand_in }) =
            self.approximation.take().filter(|_| self.result.last.is_some())
        else {
            return;
        };
        self.result.results = Some(results);
        if let Some(StandIn { folder, copy, options, bytes, .. }) = stand_in {
            let without = version(&self.result.plan.with_text_replaced(&folder, &as_text(&copy.source)));
            self.result.plan = self.result.plan.with_text_replaced(&folder, &copy.written);
            self.result.copy = Some(PlannedCopy { options, bytes, without });
        }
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
    let (folder, mut edit) = (as_text(folder), edit.clone());
    for text in edit.arguments.iter_mut().chain(edit.variables.values_mut()) {
        *text = text.replace(&copy.written, &folder);
    }
    for replacement in &mut edit.replacements {
        replacement.text = String::from_utf8_lossy(&replacement.text).replace(&copy.written, &folder).into();
    }
    edit
}

/// A backslash would be an escape in Python and in YAML.
fn as_text(folder: &Path) -> String {
    folder.to_string_lossy().replace('\\', "/")
}
