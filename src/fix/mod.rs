//! `stallcheck fix`: takes the candidates that win their trials, and has `verify` decide on them. See `docs/fix.md`.

mod approximation;
mod removal;
mod result;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
pub use result::{Dropped, FixResult, Offer, PlannedCopy, Why};

use crate::diagnosis::case::{Case, step_trials};
use crate::diagnosis::estimate::Estimate;
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::speed::{self, PAIRS};
use crate::diagnosis::thresholds::{AS_GOOD, NEARLY_AS_GOOD};
use crate::edit::choices::{Choices, Snapshot};
use crate::edit::plan::Plan;
use crate::fixes::{self, Candidate, Trait, Trial};
use crate::recording::Recording;
use crate::recording::change::{Change, Effect};
use crate::recording::edits::{Edit, EditKind};
use crate::recording::ending::Status;
use crate::supervisor::job::{Goal, Searched};
use crate::verify::findings::{Doubt, Results};
use crate::verify::timing::{Failure, Terms, Timing};
use crate::verify::{Judge, Launcher, Version};

/// Each looks at the script as the one before has left it.
const MOST_ROUNDS: usize = 3;
/// Of launches, for a change that no trial has screened.
const PAIRS_FOR_A_GUESS: usize = 6;
/// Of the training's time.
const SLIGHT: f64 = 0.05;

type Files = BTreeMap<PathBuf, Vec<u8>>;

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub lower_precision: bool,
    pub approximate: bool,
    pub interrupted: &'a AtomicBool,
}

pub fn run(command: Vec<OsString>, options: Options, launcher: &mut dyn Launcher) -> Result<FixResult> {
    let original = Plan { command, ..Plan::default() };
    let first = launcher.run(&version(&original), Goal::Search(Searched::default()))?;
    let is_interrupted = first.ending.status == Status::Interrupted;
    let result = FixResult { first, plan: original.clone(), is_interrupted, ..FixResult::default() };
    let (judge, keras_judge) = (Judge::of(version(&original)), Judge::of_keras_input(version(&original)));
    let (caches, searched) = ((false, false), Searched::default());
    let mut search = Search { launcher, judge, keras_judge, caches, searched, options, approximation: None, result };
    if search.approximates_first() {
        search.approximate();
    }
    for round in 1..=MOST_ROUNDS {
        if !(search.remove_work(true) || search.go_round(round == MOST_ROUNDS) || search.remove_work(false)) {
            break;
        }
    }
    while search.try_one_by_launches() {}
    if search.approximation.is_none() {
        search.searched.loader_is_tuned = true;
        search.approximate();
    }
    search.prove(&original);
    search.settle_approximation();
    Ok(search.result)
}

pub fn version(plan: &Plan) -> Version {
    Version {
        command: plan.command.clone(),
        variables: plan.variables.clone(),
        files: plan.files.iter().map(|(path, file)| (path.clone(), file.content.clone())).collect(),
        expected: plan.changes(),
        is_changed: !plan.made.is_empty(),
    }
}

struct Search<'a> {
    launcher: &'a mut dyn Launcher,
    judge: Judge,
    keras_judge: Judge,
    /// As `Judge::caches` had it for the plan.
    caches: (bool, bool),
    searched: Searched,
    options: Options<'a>,
    approximation: Option<approximation::Approximation>,
    result: FixResult,
}

/// A plan that runs, and learns the same.
struct Passed {
    plan: Plan,
    recording: Recording,
    results: Results,
}

/// `ignored` are the changes that were not in force, where that is why.
struct Miss {
    why: Why,
    ignored: Vec<Change>,
}

impl From<Why> for Miss {
    fn from(why: Why) -> Miss {
        Miss { why, ignored: Vec::new() }
    }
}

impl Search<'_> {
    fn latest(&self) -> &Recording {
        self.result.last.as_ref().unwrap_or(&self.result.first)
    }

    fn candidate(&self, change: &Change) -> Candidate {
        fixes::candidate(change, &self.result.first.ranks[0].facts)
    }

    /// Of the changes that the latest launch has found edits for, those that are new and wanted.
    fn open_choices(&self, is_wanted: impl Fn(&Case, &Change) -> bool) -> Option<(Vec<Choices>, Files)> {
        let latest = self.latest();
        let is_sound = !self.result.is_interrupted && latest.ending.status != Status::BrokeOff;
        let (found, case) = (latest.edits.as_ref().filter(|_| is_sound)?, Case::new(Evidence::of_job(latest)?));
        let wanted = found
            .changes
            .iter()
            .filter(|each| !self.searched.tried.contains(&each.change) && is_wanted(&case, &each.change));
        let snapshot = Snapshot::of(found, &self.result.plan);
        Some((wanted.map(|each| snapshot.choices(each)).collect(), snapshot.files))
    }

    /// Notes what the latest launch's trials need no launch for: what lost, and what wins only with a flag.
    fn note_trials(&mut self) {
        let latest = self.result.last.as_ref().unwrap_or(&self.result.first);
        let Some(case) = Evidence::of_job(latest).map(Case::new) else { return };
        let best = case.best_loader_toggles();
        let timed = latest.trials.iter().filter(|trial| trial.failure.is_none()).flat_map(|trial| &trial.changes);
        self.result.lost.extend(timed.filter(|toggle| !best.contains(toggle)));
        for trial in case.step_tuning.iter().flat_map(|tuning| &tuning.outcomes) {
            let change = Change::from(trial.change);
            let is_offer = trial.wins && trial.effect == Effect::LowerPrecision && !self.options.lower_precision;
            let offer = |gain: Estimate| Offer { change: change.clone(), speedup: gain.mean, error: None };
            self.result.offers.extend(trial.speedup.filter(|_| is_offer).map(offer));
            self.result.lost.extend((trial.failure.is_none() && !trial.wins).then_some(trial.change));
            self.searched.tried.push(change);
        }
    }

    /// Adopts what won in the latest launch. False if nothing came of it.
    fn go_round(&mut self, is_last: bool) -> bool {
        let found = self.open_choices(|case, change| {
            let candidate = self.candidate(change);
            has_won(case, &candidate) && (self.options.lower_precision || candidate.effect != Effect::LowerPrecision)
        });
        self.note_trials();
        let Some((mut open, files)) = found else { return false };
        for choices in &open {
            self.searched.tried.push(choices.change.clone());
            choices
                .problem
                .iter()
                .for_each(|problem| self.drop(&choices.change, None, Why::Unreadable(problem.clone())));
        }
        let mut is_isolated = false;
        loop {
            for Choices { change, .. } in open.extract_if(.., |choices| choices.edits.is_empty()) {
                if !self.result.dropped.iter().any(|each| each.change == change && each.why != Why::Ignored) {
                    self.drop(&change, None, Why::NoEdit);
                }
            }
            let has_workers = self.latest().ranks[0].facts.loader.workers > Some(0)
                || open.iter().any(|each| self.candidate(&each.change).has(Trait::MayReachOtherLoaders));
            open.retain(|each| has_workers || !self.candidate(&each.change).has(Trait::NeedsWorkers));
            let chosen = Vec::from_iter(open.iter().map(|each| (each.change.clone(), each.edits[0].clone())));
            if chosen.is_empty() || self.result.is_interrupted {
                return false;
            }
            let changes_step = chosen.iter().any(|(change, _)| !self.candidate(change).is_of_loader());
            self.searched.loader_is_tuned = is_last || !changes_step;
            match self.attempt(&chosen, &files, Goal::Search(self.searched.clone())) {
                Ok(passed) => return self.adopt_if_faster(passed, chosen, changes_step),
                Err(Miss { ignored, .. }) if open.iter().any(|each| ignored.contains(&each.change)) => {
                    open.iter_mut()
                        .filter(|each| ignored.contains(&each.change))
                        .for_each(|each| self.drop_first(each, Why::Ignored));
                }
                // Each of them has passed a check, so the fault shows only later, and is not known to be whose.
                Err(miss) if is_isolated || open.len() == 1 => {
                    open.last_mut().into_iter().for_each(|last| self.drop_first(last, miss.why.clone()));
                }
                Err(_) => {
                    self.isolate_failure(&mut open, &files);
                    is_isolated = true;
                }
            }
        }
    }

    /// Finds whose fault a failure was, by adding one change at a time.
    fn isolate_failure(&mut self, open: &mut [Choices], files: &Files) {
        let mut passed: Vec<(Change, Edit)> = Vec::new();
        for choices in open {
            while let Some(edit) = choices.edits.front().filter(|_| !self.result.is_interrupted) {
                passed.push((choices.change.clone(), edit.clone()));
                let Err(miss) = self.attempt(&passed, files, Goal::Check) else { break };
                passed.pop();
                self.drop_first(choices, miss.why);
            }
        }
    }

    /// With the other edits that would give the same results. A flag and its default reach the same loaders.
    fn drop_first(&mut self, choices: &mut Choices, why: Why) {
        let first = choices.edits.pop_front();
        if let (Some(first), Why::AltersTraining(_) | Why::Unchecked(_)) = (&first, &why)
            && self.candidate(&choices.change).is_of_loader()
        {
            choices.edits.retain(|edit| edit.at_call || first.at_call || edit.cures != first.cures);
        }
        self.drop(&choices.change, first, why);
    }

    fn drop(&mut self, change: &Change, edit: Option<Edit>, why: Why) {
        if edit.as_ref().is_none_or(|edit| edit.kind != EditKind::Implied) {
            self.result.dropped.push(Dropped { change: change.clone(), edit, why, speedup: None });
        }
    }

    fn attempt(&mut self, edits: &[(Change, Edit)], files: &Files, goal: Goal) -> Result<Passed, Miss> {
        let plan =
            self.result.plan.with(edits, files).filter(|plan| !plan.runs_as(&self.result.plan)).ok_or(Why::Ignored)?;
        let results = self.results(&plan)?;
        self.launcher.expect(1 + 2 * PAIRS.0);
        let recording = self.launch(&plan, goal)?;
        let is_ignored = |change: &Change| recording.ranks.iter().any(|rank| fixes::is_absent(change, &rank.facts));
        let ignored = Vec::from_iter(plan.changes().into_iter().filter(is_ignored));
        if ignored.is_empty() {
            Ok(Passed { plan, recording, results })
        } else {
            Err(Miss { why: Why::Ignored, ignored })
        }
    }

    /// Only those that `fix` may leave the script with.
    fn results(&mut self, plan: &Plan) -> Result<Results, Why> {
        self.launcher.expect(3 + 2 * PAIRS.0);
        let is_keras_input = plan.made.iter().map(|(change, _)| self.candidate(change)).all(|each| {
            // The judges' original has the approximation already.
            each.has(Trait::OnlyKerasInput) || each.effect == Effect::Approximate
        });
        let judge = if is_keras_input { &mut self.keras_judge } else { &mut self.judge };
        let Some(results) = judge.results(self.launcher, &version(plan)) else {
            self.result.is_interrupted = true;
            return Err(Why::NotTimed);
        };
        let is_shared =
            |(change, edit): &(Change, Edit)| self.candidate(change).has(Trait::MayReachOtherLoaders) && !edit.at_call;
        if let Some(place) = self.judge.unreached_loader().filter(|_| plan.made.iter().any(is_shared)) {
            return Err(Why::Unchecked(Doubt::UnreachedLoader(place.clone()).into()));
        }
        match Why::unless_same(&results)?.0 {
            Effect::LowerPrecision if !self.options.lower_precision => Err(Why::LowersPrecision),
            _ => Ok(results),
        }
    }

    /// The recording has a rank.
    fn launch(&mut self, plan: &Plan, goal: Goal) -> Result<Recording, Why> {
        let recording = self.launcher.run(&version(plan), goal).map_err(|error| Why::Failed(format!("{error:#}")))?;
        let ending = &recording.ending;
        self.result.is_interrupted |= ending.status == Status::Interrupted;
        if recording.ranks.is_empty() || matches!(ending.status, Status::BrokeOff | Status::Interrupted) {
            return Err(Why::Failed(ending.last_words()));
        }
        Ok(recording)
    }

    /// The first changes are left to the proof, which has more launches to go by.
    fn is_faster(&self, passed: &Passed) -> bool {
        let step = |recording| Evidence::of_job(recording).map(|found| found.full.total.mean - found.full.epoch_end);
        self.result.last.as_ref().is_none_or(|last| step(&passed.recording) < step(last))
    }

    fn adopt_if_faster(&mut self, passed: Passed, added: Vec<(Change, Edit)>, changes_step: bool) -> bool {
        if !self.is_faster(&passed) {
            added.into_iter().for_each(|(change, edit)| self.drop(&change, Some(edit), Why::GainsTooLittle));
            return false;
        }
        // A faster step asks more of the loader.
        let lost =
            self.result.lost.iter().filter(|&&toggle| !(changes_step && self.candidate(&toggle.into()).is_of_loader()));
        self.result.lost = lost.copied().collect();
        self.adopt(passed);
        true
    }

    fn adopt(&mut self, Passed { plan, recording, results }: Passed) {
        (self.result.plan, self.result.last, self.result.results) = (plan, Some(recording), Some(results));
        self.result.timing = None;
        self.caches = (self.judge.caches().0, self.judge.caches().1 || self.searched.revisits);
    }

    /// Times the next change that has no trial, on top of the plan so far. False if none is left.
    fn try_one_by_launches(&mut self) -> bool {
        let found = self.open_choices(|case, change| {
            let is_proposed = || fixes::propose(case, true).iter().any(|(proposed, _)| proposed == change);
            self.candidate(change).trial == Trial::FreshLaunches && is_proposed()
        });
        let Some((Some(Choices { change, edits, .. }), files)) =
            found.map(|(open, files)| (open.into_iter().next(), files))
        else {
            return false;
        };
        self.searched.tried.push(change.clone());
        let in_plan = |edit: Edit| Some((self.result.plan.with(&[(change.clone(), edit.clone())], &files)?, edit));
        if let Some((plan, edit)) = edits.into_iter().find_map(in_plan)
            && let Err((why, speedup)) = self.time_alone(plan)
        {
            self.result.dropped.push(Dropped { change, edit: Some(edit), why, speedup });
        }
        true
    }

    /// It is timed even where its results cannot be checked, since nothing else would tell the user its gain.
    fn time_alone(&mut self, plan: Plan) -> Result<(), (Why, Option<f64>)> {
        let results = match self.results(&plan) {
            Err(why) if !matches!(why, Why::Unchecked(_)) => return Err((why, None)),
            results => results,
        };
        let timing = self.time(&self.result.plan.clone(), &plan, Some(PAIRS_FOR_A_GUESS));
        objection(&timing).map_or(Ok(()), |why| Err((why, None)))?;
        let results = results.map_err(|why| (why, timing.speedup().map(|speedup| speedup.mean)))?;
        self.searched.loader_is_tuned = true;
        let recording = self.launch(&plan, Goal::Search(self.searched.clone())).map_err(|why| (why, None))?;
        let is_only_change = self.result.last.is_none();
        self.adopt(Passed { plan, recording, results });
        // It has just been timed against the original.
        self.result.timing = is_only_change.then_some(timing);
        Ok(())
    }

    /// Goes back to the original unless the plan gains enough.
    fn prove(&mut self, original: &Plan) {
        if self.result.last.is_none() || self.result.timing.is_some() || self.result.is_interrupted {
            return;
        }
        let plan = self.result.plan.clone();
        let timing = self.time(original, &plan, None);
        if let Some(why) = objection(&timing) {
            plan.made.into_iter().for_each(|(change, edit)| self.drop(&change, Some(edit), why.clone()));
            (self.result.plan, self.result.last, self.result.results) = (original.clone(), None, None);
        }
        self.result.timing = Some(timing);
    }

    fn time(&mut self, before: &Plan, after: &Plan, most_pairs: Option<usize>) -> Timing {
        let case = Evidence::of_job(&self.result.first).map(Case::new);
        // Work between epochs takes long to reach, so where it is slight, each launch is not asked to.
        let full = case.as_ref().map(|case| &case.evidence.full);
        let periodic = full.filter(|full| full.epoch_end < SLIGHT * full.total.mean).map(|full| full.epoch_end);
        let only_feeds = after.made.iter().all(|(change, _)| self.candidate(change).has(Trait::OnlySavesWaiting));
        let wait = case.and_then(|case| case.judgement.stall).and_then(|stall| Some(stall.mean + stall.margin?));
        let ceiling = wait.filter(|&share| only_feeds && share < 1.0).map(|share| 1.0 / (1.0 - share));
        let caches = if before.made.is_empty() { self.caches } else { (self.caches.1, self.caches.1) };
        let terms = Terms { periodic, ceiling, caches, skips_first_epoch: self.searched.revisits, most_pairs };
        let timing = Timing::measure(self.launcher, &version(before), &version(after), &terms);
        self.result.is_interrupted |= timing.failure == Some(Failure::Interrupted);
        timing
    }
}

/// Its trial, and by enough to gain the whole training 5%.
fn has_won(case: &Case, candidate: &Candidate) -> bool {
    let best = case.best_loader_toggles();
    match candidate.trial {
        Trial::Loader(toggle) => best.contains(&toggle),
        Trial::Step(toggle) => {
            let won = case.step_tuning.as_ref().and_then(|tuning| tuning.outcome(toggle)).filter(|trial| trial.wins);
            // With a faster loader the step is a larger share of the time.
            won.and_then(|trial| trial.speedup)
                .is_some_and(|gain| !best.is_empty() || step_trials::for_the_whole(case, gain).mean > AS_GOOD)
        }
        Trial::Estimated | Trial::FreshLaunches => false,
        Trial::Unneeded => true,
    }
}

fn objection(timing: &Timing) -> Option<Why> {
    let could_gain = |speedup| speed::interval(&speedup).is_some_and(|(_, high)| high > NEARLY_AS_GOOD);
    match (&timing.failure, timing.speedup()) {
        (Some(Failure::Failed(error)), _) => Some(Why::Failed(error.clone())),
        (Some(_), _) | (_, None) => Some(Why::NotTimed),
        (_, Some(speedup)) if speed::is_worthwhile(&speedup) => None,
        (_, Some(speedup)) if could_gain(speedup) => Some(Why::TooNoisy),
        _ => Some(Why::GainsTooLittle),
    }
}
