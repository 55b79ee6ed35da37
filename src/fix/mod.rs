//! `stallcheck fix`: finds changes that win, spells them, and proves the result by launching it. See `docs/fix.md`.

pub mod patch;
pub mod plan;
pub mod shell;
mod tried;

use std::collections::VecDeque;
use std::ffi::OsString;

use anyhow::Result;

use crate::diagnosis::diagnose;
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::findings::Diagnosis;
use crate::diagnosis::speed::{self, PAIRS};
use crate::diagnosis::thresholds::NEARLY_AS_GOOD;
use crate::recording::Recording;
use crate::recording::change::{Change, Effect};
use crate::recording::ending::Status;
use crate::recording::spelling::{Spelling, Spellings, Way};
use crate::supervisor::job::{Fixing, Purpose};
use crate::verify::findings::{Difference, Doubt, Results};
use crate::verify::timing::{Failure, Terms, Timing};
use crate::verify::{Judge, Launcher};
use plan::Plan;

/// Each looks at the script as the one before has left it.
const MOST_ROUNDS: usize = 3;
/// Of the training's time.
const SLIGHT: f64 = 0.05;

#[derive(Debug, Default)]
pub struct Outcome {
    /// Of the script as written.
    pub first: Recording,
    /// Of the script under `plan`, where that differs.
    pub last: Option<Recording>,
    pub plan: Plan,
    /// Of `plan`, where it changes anything.
    pub results: Option<Results>,
    /// Also of changes that were then given up for gaining too little.
    pub timing: Option<Timing>,
    /// Changes to lower precision that won a trial, and were not allowed. With their gain for the step.
    pub offers: Vec<(Change, f64)>,
    pub dropped: Vec<Dropped>,
    /// In trials, with the step as `plan` leaves it.
    pub lost: Vec<Change>,
    pub is_interrupted: bool,
}

impl Outcome {
    /// What slows the script under `plan`.
    pub fn remaining(&self) -> Diagnosis {
        let mut diagnosis = diagnose(self.last.as_ref().unwrap_or(&self.first));
        let is_unmade = |change: &Change| !self.plan.changes().iter().any(|made| made.is_same_kind(*change));
        let launched = self.dropped.iter().filter(|dropped| dropped.why != Why::NoWay).map(|dropped| dropped.change);
        let dropped = Vec::from_iter(launched.filter(is_unmade).chain(self.offers.iter().map(|offer| offer.0)));
        diagnosis.causes.retain(|cause| !tried::is_disproved(cause, &self.lost) && !tried::is_dropped(cause, &dropped));
        diagnosis
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Dropped {
    pub change: Change,
    pub way: Option<Way>,
    pub why: Why,
    /// Where fresh launches timed it alone.
    pub speedup: Option<f64>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Why {
    /// It won its trial, and nothing of the user's can safely make it.
    NoWay,
    Ignored,
    /// With the launch's message.
    Failed(String),
    AltersTraining(Box<Difference>),
    Unchecked(Doubt),
    /// Beside what it was meant to do.
    LowersPrecision,
    NotTimed,
    GainsTooLittle,
    /// The launches show no gain, and disagree by so much that they could hide one.
    TooNoisy,
}

pub fn run(command: Vec<OsString>, lower_precision: bool, launcher: &mut dyn Launcher) -> Result<Outcome> {
    let (original, fixing) = (Plan { command, ..Plan::default() }, Fixing { lower_precision, ..Fixing::default() });
    let first = launcher.run(&original.version(), fixing.clone())?;
    let is_interrupted = first.ending.status == Status::Interrupted;
    let outcome = Outcome { first, plan: original.clone(), is_interrupted, ..Outcome::default() };
    let mut search = Search { launcher, judge: Judge::of(original.version()), caches: (false, false), fixing, outcome };
    for round in 1..=MOST_ROUNDS {
        if !search.go_round(round == MOST_ROUNDS) {
            break;
        }
    }
    search.try_by_launches();
    search.prove(&original);
    Ok(search.outcome)
}

struct Search<'a> {
    launcher: &'a mut dyn Launcher,
    judge: Judge,
    /// As `Judge::caches` had it for the plan.
    caches: (bool, bool),
    fixing: Fixing,
    outcome: Outcome,
}

impl Search<'_> {
    fn latest(&self) -> &Recording {
        self.outcome.last.as_ref().unwrap_or(&self.outcome.first)
    }

    /// Adopts what won in the latest launch. False if nothing came of it.
    fn go_round(&mut self, is_last: bool) -> bool {
        let latest = self.latest();
        let is_sound = !self.outcome.is_interrupted && latest.ending.status != Status::BrokeOff;
        let Some(spellings) = latest.spellings.clone().filter(|_| is_sound) else { return false };
        let wanted = tried::winners(latest).into_iter().filter(|&change| self.fixing.allows(change));
        let mut open = Vec::from_iter(wanted.map(|change| (change, VecDeque::from(spellings.of(change).to_vec()))));
        let tried = Vec::from_iter(latest.step_trials.iter().flat_map(|trial| trial.changes.clone()));
        let lost = tried::losers(latest);
        let offers = tried::of_lower_precision(latest).into_iter().filter(|(change, _)| !self.fixing.allows(*change));
        self.outcome.offers.extend(Vec::from_iter(offers));
        self.outcome.lost.extend(lost);
        self.fixing.tried.extend(tried.into_iter().chain(open.iter().map(|(change, _)| *change)));
        let mut is_sifted = false;
        loop {
            for (change, _) in open.extract_if(.., |(_, ways)| ways.is_empty()) {
                let has_failed = |each: &Dropped| each.change == change && each.why != Why::Ignored;
                if !self.outcome.dropped.iter().any(has_failed) {
                    self.outcome.dropped.push(Dropped { change, way: None, why: Why::NoWay, speedup: None });
                }
            }
            // These two do nothing without the workers that they were tried with.
            let has_workers = self.latest().ranks[0].facts.loader.workers > Some(0)
                || open.iter().any(|each| matches!(each.0, Change::Workers(_)));
            open.retain(|(change, _)| {
                has_workers || !matches!(change, Change::PersistentWorkers(_) | Change::PrefetchFactor(_))
            });
            let chosen = Vec::from_iter(open.iter().map(|(change, ways)| (*change, ways[0].clone())));
            if chosen.is_empty() || self.outcome.is_interrupted {
                return false;
            }
            self.fixing.loader_is_tuned = is_last || !chosen.iter().any(|(change, _)| change.is_of_step());
            match self.attempt(&chosen, &spellings, Purpose::Search) {
                Ok(passed) => return self.adopt(passed, chosen),
                Err(Miss::Ignored(ignored)) if ignored.iter().any(|one| open.iter().any(|each| each.0 == *one)) => {
                    for (change, ways) in open.iter_mut().filter(|(change, _)| ignored.contains(change)) {
                        self.drop(*change, ways.pop_front(), Why::Ignored);
                    }
                }
                // Each of them has passed a check, so the fault shows only later, and is not known to be whose.
                Err(miss) if is_sifted || open.len() == 1 => {
                    open.last_mut().into_iter().for_each(|(change, ways)| self.drop_first(*change, ways, miss.why()));
                }
                Err(_) => {
                    self.sift(&mut open, &spellings);
                    is_sifted = true;
                }
            }
        }
    }

    /// Times each change that has no trial, on top of the plan so far.
    fn try_by_launches(&mut self) {
        for change in tried::for_fresh_launches(self.latest()) {
            let Some(spellings) = self.latest().spellings.clone().filter(|_| !self.outcome.is_interrupted) else {
                return;
            };
            let in_plan =
                |way: &Way| Some((self.outcome.plan.with(&[(change, way.clone())], &spellings)?, way.clone()));
            let Some((plan, way)) = spellings.of(change).iter().find_map(in_plan) else { continue };
            if let Err((why, speedup)) = self.time_alone(plan) {
                self.outcome.dropped.push(Dropped { change, way: Some(way), why, speedup });
            }
        }
    }

    /// It is timed even where its results cannot be checked, since nothing else would tell the user its gain.
    fn time_alone(&mut self, plan: Plan) -> Result<(), (Why, Option<f64>)> {
        self.launcher.expect(3 + 2 * PAIRS.0);
        let results = match self.results(&plan) {
            Err(why) if !matches!(why, Why::Unchecked(_)) => return Err((why, None)),
            results => results,
        };
        let terms = Terms { caches: self.judge.caches(), ..self.terms(&plan) };
        let timing = self.time(&self.outcome.plan.clone(), &plan, &terms);
        if let Some(why) = objection(&timing) {
            return Err((why, None));
        }
        let speedup = timing.speedup().map(|speedup| speedup.mean);
        let results = results.map_err(|why| (why, speedup))?;
        (self.fixing.loader_is_tuned, self.fixing.tried) = (true, [self.fixing.tried.clone(), plan.changes()].concat());
        let recording = self.launch(&plan, Purpose::Search).map_err(|why| (why, None))?;
        // As the only change, it has just been timed against the original.
        self.outcome.timing = self.outcome.last.is_none().then_some(timing);
        (self.outcome.plan, self.outcome.last, self.outcome.results) = (plan, Some(recording), Some(results));
        self.caches = terms.caches;
        Ok(())
    }

    /// Finds whose fault a failure was, by adding one change at a time.
    fn sift(&mut self, open: &mut [(Change, VecDeque<Way>)], spellings: &Spellings) {
        let mut passed: Vec<(Change, Way)> = Vec::new();
        for (change, ways) in open {
            while let Some(way) = ways.front().filter(|_| !self.outcome.is_interrupted) {
                passed.push((*change, way.clone()));
                let Err(miss) = self.attempt(&passed, spellings, Purpose::Check) else { break };
                passed.pop();
                self.drop_first(*change, ways, miss.why());
            }
        }
    }

    /// With the other ways that would give the same results. A flag and its default reach the same loaders.
    fn drop_first(&mut self, change: Change, ways: &mut VecDeque<Way>, why: Why) {
        let first = ways.pop_front();
        if let (Some(first), Why::AltersTraining(_) | Why::Unchecked(_)) = (&first, &why) {
            ways.retain(|way| way.at_call || first.at_call || way.cures != first.cures || change.is_of_step());
        }
        self.drop(change, first, why);
    }

    fn drop(&mut self, change: Change, way: Option<Way>, why: Why) {
        if way.as_ref().is_some_and(|way| way.kind != Spelling::Implied) {
            self.outcome.dropped.push(Dropped { change, way, why, speedup: None });
        }
    }

    fn attempt(&mut self, ways: &[(Change, Way)], spellings: &Spellings, purpose: Purpose) -> Result<Passed, Miss> {
        let plan = self.outcome.plan.with(ways, spellings).ok_or(Miss::Other(Why::Ignored))?;
        if plan.runs_as(&self.outcome.plan) {
            return Err(Miss::Other(Why::Ignored));
        }
        self.launcher.expect(3 + 2 * PAIRS.0);
        let results = self.results(&plan).map_err(Miss::Other)?;
        self.launcher.expect(1 + 2 * PAIRS.0);
        let recording = self.launch(&plan, purpose).map_err(Miss::Other)?;
        let has_taken = |change: &Change| recording.ranks.iter().all(|record| change.has_taken(&record.facts));
        let ignored = Vec::from_iter(plan.changes().into_iter().filter(|change| !has_taken(change)));
        if ignored.is_empty() { Ok(Passed { plan, recording, results }) } else { Err(Miss::Ignored(ignored)) }
    }

    /// Only those that `fix` may leave the script with.
    fn results(&mut self, plan: &Plan) -> Result<Results, Why> {
        let Some(results) = self.judge.results(self.launcher, &plan.version()) else {
            self.outcome.is_interrupted = true;
            return Err(Why::NotTimed);
        };
        let is_shared = |(change, way): &(Change, Way)| matches!(change, Change::Workers(_)) && !way.at_call;
        if let Some(place) = self.judge.unreached_loader().filter(|_| plan.made.iter().any(is_shared)) {
            return Err(Why::Unchecked(Doubt::UnreachedLoader(place.clone())));
        }
        match results {
            Results::Same(Effect::LowerPrecision, _) if !self.fixing.lower_precision => Err(Why::LowersPrecision),
            Results::Same(..) => Ok(results),
            Results::Differs(difference) => Err(Why::AltersTraining(Box::new(difference))),
            Results::Unchecked(doubt) => Err(Why::Unchecked(doubt)),
        }
    }

    /// The recording has a rank.
    fn launch(&mut self, plan: &Plan, purpose: Purpose) -> Result<Recording, Why> {
        let fixing = Fixing { purpose, expected: plan.changes(), ..self.fixing.clone() };
        let recording =
            self.launcher.run(&plan.version(), fixing).map_err(|error| Why::Failed(format!("{error:#}")))?;
        let ending = &recording.ending;
        self.outcome.is_interrupted |= ending.status == Status::Interrupted;
        if recording.ranks.is_empty() || matches!(ending.status, Status::BrokeOff | Status::Interrupted) {
            return Err(Why::Failed(ending.last_words()));
        }
        Ok(recording)
    }

    fn adopt(&mut self, Passed { plan, recording, results }: Passed, added: Vec<(Change, Way)>) -> bool {
        // The first round's changes are left to the proof, which has more launches to go by.
        let step =
            |recording| Evidence::of_job(recording).map(|evidence| evidence.full.total.mean - evidence.full.epoch_end);
        if self.outcome.last.as_ref().is_some_and(|last| step(&recording) >= step(last)) {
            added.into_iter().for_each(|(change, way)| self.drop(change, Some(way), Why::GainsTooLittle));
            return false;
        }
        if added.iter().any(|(change, _)| change.is_of_step()) {
            // A faster step asks more of the loader.
            self.outcome.lost.retain(|change| change.is_of_step());
        }
        (self.outcome.plan, self.outcome.last, self.outcome.results) = (plan, Some(recording), Some(results));
        self.caches = self.judge.caches();
        true
    }

    /// Goes back to the original unless the plan gains enough.
    fn prove(&mut self, original: &Plan) {
        if self.outcome.last.is_none() || self.outcome.timing.is_some() || self.outcome.is_interrupted {
            return;
        }
        let plan = self.outcome.plan.clone();
        let timing = self.time(original, &plan, &self.terms(&plan));
        if let Some(why) = objection(&timing) {
            plan.made.into_iter().for_each(|(change, way)| self.drop(change, Some(way), why.clone()));
            (self.outcome.plan, self.outcome.last, self.outcome.results) = (original.clone(), None, None);
        }
        self.outcome.timing = Some(timing);
    }

    fn terms(&self, plan: &Plan) -> Terms {
        let first = &self.outcome.first;
        // Work between epochs takes long to reach, so where it is slight, each launch is not asked to.
        let periodic = Evidence::of_job(first).map(|evidence| (evidence.full.epoch_end, evidence.full.total.mean));
        Terms {
            expected: plan.changes(),
            periodic: periodic.filter(|(work, total)| *work < SLIGHT * total).map(|(work, _)| work),
            ceiling: tried::ceiling(first, &plan.changes()),
            caches: self.caches,
        }
    }

    fn time(&mut self, before: &Plan, after: &Plan, terms: &Terms) -> Timing {
        let timing = Timing::measure(self.launcher, &before.version(), &after.version(), terms);
        self.outcome.is_interrupted |= timing.failure == Some(Failure::Interrupted);
        timing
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

/// A plan that runs, and learns the same.
struct Passed {
    plan: Plan,
    recording: Recording,
    results: Results,
}

enum Miss {
    /// These are not in force.
    Ignored(Vec<Change>),
    Other(Why),
}

impl Miss {
    fn why(&self) -> Why {
        if let Miss::Other(why) = self { why.clone() } else { Why::Ignored }
    }
}
