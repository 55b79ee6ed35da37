//! The changes that take work out of the loop's way and leave the samples as they are: caches, and prefetching.

use super::{Files, Miss, Search, Why, version};
use crate::diagnosis::case::Case;
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::thresholds::{AS_GOOD, MEMORY_SHARE};
use crate::edit::choices::Choices;
use crate::fixes::Trial;
use crate::recording::change::{Change, Effect};
use crate::recording::edits::Edit;
use crate::supervisor::job::{Goal, Searched};
use crate::units::bytes;
use crate::verify::Judge;

/// Bytes a second, from a cache that is too large to stay in memory. Any SSD does more, and a hard disk hardly less.
const DISK_RATE: f64 = 200e6;
/// Of the memory, for a cache that lives there. The same code may also cache the validation data.
const MOST_MEMORY: f64 = 0.25;

impl Search<'_> {
    /// Adopts the one with the largest expected gain that passes. False if none does.
    ///
    /// With `yields_to_trials`, it must promise more than the trials' winners, which need no patch and no space.
    pub(super) fn remove_work(&mut self, yields_to_trials: bool) -> bool {
        let found = self.open_choices(|_, change| {
            let candidate = self.candidate(change);
            candidate.trial == Trial::Estimated && candidate.effect < Effect::Approximate
        });
        let (Some((open, files)), Some(case)) = (found, Evidence::of_job(self.latest()).map(Case::new)) else {
            return false;
        };
        let best = case.tuning.as_ref().and_then(|tuning| tuning.best.as_ref()).filter(|_| yields_to_trials);
        let least = AS_GOOD * best.map_or(1.0, |best| best.speedup.mean);
        let memory = case.evidence.recording.machine.usable_memory_bytes as f64;
        let room = MOST_MEMORY * memory / case.evidence.recording.ranks.len() as f64;
        let gain = |choices: &Choices| expected_gain(&case, choices.edits.front());
        let mut ranked = Vec::from_iter(open.into_iter().map(|choices| (gain(&choices), choices)));
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (_, Choices { change, edits, problem }) in ranked.into_iter().filter(|(gain, _)| *gain > least) {
            self.searched.tried.push(change.clone());
            if let Some(reason) = problem {
                self.drop(&change, None, Why::Declined(reason));
            }
            for edit in edits {
                if self.result.is_interrupted {
                    return false;
                }
                if let Some(cache) = edit.cache.as_ref().filter(|cache| cache.folder.is_none() && cache.bytes > room) {
                    let reason = format!("it would take {} of your {} of memory", bytes(cache.bytes), bytes(memory));
                    self.drop(&change, None, Why::Declined(reason));
                    break;
                }
                let revisits = self.searched.revisits || edit.cache.is_some();
                let searched = Searched { loader_is_tuned: false, revisits, ..self.searched.clone() };
                let edits = [(change.clone(), edit.clone())];
                let prepared = self.seed_moved_calls(&change, &edit, &files);
                match prepared.map_err(Miss::from).and_then(|()| self.attempt(&edits, &files, Goal::Search(searched))) {
                    // A copy leaves little to gain, and no proof of its own would follow.
                    Ok(passed) if self.approximation.is_some() && !self.is_faster(&passed) => {
                        self.drop(&change, Some(edit), Why::GainsTooLittle);
                        break;
                    }
                    Ok(passed) => {
                        self.searched.revisits = revisits;
                        self.result.lost.clear();
                        self.adopt(passed);
                        return true;
                    }
                    Err(miss) => self.drop(&change, Some(edit), miss.why),
                }
            }
        }
        false
    }

    /// Both versions need the function, so a new one is first checked alone, and then joins the original.
    fn seed_moved_calls(&mut self, change: &Change, edit: &Edit, files: &Files) -> Result<(), Why> {
        let only_extraction = Edit { replacements: edit.extraction.clone(), ..Edit::default() };
        let plan = self.result.plan.with(&[(change.clone(), only_extraction)], files).ok_or(Why::Ignored)?;
        if !edit.extraction.is_empty() && self.judge.original.files != version(&plan).files {
            self.results(&plan)?;
            self.judge = Judge::of(version(&plan));
        }
        edit.moved_function.iter().for_each(|function| self.judge.seed_calls_of(function));
        Ok(())
    }
}

/// An edit with no measured saving may remove all of the wait.
fn expected_gain(case: &Case, edit: Option<&Edit>) -> f64 {
    let (evidence, most) = (&case.evidence, case.max_speedup().unwrap_or(1.0));
    let Some((edit, saving)) = edit.and_then(|edit| Some((edit, edit.saving.as_ref()?))) else { return most };
    let (total, fetch) = (evidence.full.total.mean, evidence.loading.wall);
    let in_memory = MEMORY_SHARE * evidence.recording.machine.usable_memory_bytes as f64;
    let on_disk =
        edit.cache.iter().find(|cache| cache.folder.is_some() && cache.bytes > in_memory).map(|cache| cache.bytes);
    let batches = evidence.facts.loader.batches_per_epoch;
    let reading = on_disk.zip(batches).map_or(0.0, |(bytes, batches)| bytes / batches as f64 / DISK_RATE);
    let left = match evidence.loading.in_workers {
        true => (total * (1.0 - saving.share)).max(reading),
        false => total - fetch * saving.share + reading,
    };
    total / left.max(total / most)
}
