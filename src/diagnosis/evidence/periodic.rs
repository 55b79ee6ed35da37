//! The work that a loop does between its steps now and then: how long it takes, how often, and what was not reached.

use std::collections::BTreeMap;

use super::stacks;
use crate::diagnosis::estimate::{mean, ratio};
use crate::diagnosis::thresholds::{LARGE_PART, MOSTLY};
use crate::recording::facts::{LoaderKind, Place};
use crate::recording::periodic::{EarlyEnd, Evaluated, Pause, ScheduledWork};
use crate::recording::timing::{Frame, Stack};
use crate::recording::{RankRecord, Role, Window};

/// Steps. Loops count from zero or from one, and some fetch a batch ahead.
pub const SLACK: u64 = 2;
/// Periods. Work that has stayed away for this long does not keep the beat that it seemed to.
const OVERDUE: f64 = 1.5;
/// Of a rollout. A light simulator beside a large policy takes little of it.
const IN_ENVIRONMENT: f64 = 0.03;

/// One kind of periodic work.
#[derive(Debug, Clone)]
pub struct Chore<'a> {
    /// Of one time.
    pub seconds: f64,
    /// Steps from one time to the next.
    pub every: f64,
    pub beat: Beat,
    /// False where it was still going on, so that `seconds` is the least that it takes.
    pub finished: bool,
    pub stacks: Vec<&'a Stack>,
    /// Whether it is where a reinforcement-learning loop gets its experience.
    pub is_rollout: bool,
}

/// A rollout's time in seconds, and the shares of it that go to the environment and to the policy.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rollout {
    pub seconds: f64,
    pub every: f64,
    pub environment: f64,
    pub policy: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Beat {
    Epoch,
    Steps,
    /// It was seen once, and is taken to come again after as many steps.
    Guessed,
    /// It did not come again.
    Once,
}

/// Where a chore's time goes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Whereabouts {
    /// The function that the loop calls, and the loop's line.
    pub name: Option<String>,
    pub place: Option<Place>,
    /// A function of the user's within it, outside the model, with its share.
    pub mostly_in: Option<(Place, f64)>,
    /// The loaders that it goes through, each with its share. The largest comes first.
    pub data: Vec<(Evaluated, f64)>,
}

impl Chore<'_> {
    pub fn per_step(&self) -> f64 {
        if self.beat == Beat::Once { 0.0 } else { ratio(self.seconds, self.every).unwrap_or(0.0) }
    }

    pub fn share_of(&self, is_meant: impl Fn(&Stack) -> bool) -> f64 {
        let all = || self.stacks.iter().copied();
        ratio(stacks::seconds(all().filter(|stack| is_meant(stack))), stacks::seconds(all())).unwrap_or(0.0)
    }

    /// Whether it gathers what the next steps train on, as a rollout does, or reads it from files.
    pub fn gathers_data(&self) -> bool {
        let runs_model = self.share_of(stacks::runs_model) > 0.0;
        let gathers = |stack: &Stack| stacks::steps_environment(stack) || (!runs_model && stacks::reads_data(stack));
        self.is_rollout || (self.share_of(stacks::evaluates_or_saves) < MOSTLY && self.share_of(gathers) >= LARGE_PART)
    }

    /// A policy that acts is the model at work, and no wait for data.
    pub fn share_on_data(&self) -> f64 {
        self.as_rollout().map_or(1.0 - self.share_of(stacks::runs_model), |rollout| rollout.environment)
    }

    pub fn as_rollout(&self) -> Option<Rollout> {
        // The line that calls the policy also samples its action.
        let acting = Vec::from_iter(self.stacks.iter().filter(|stack| stacks::runs_model(stack)).map(|s| start_of(s)));
        let acts = |stack: &Stack| !stacks::steps_environment(stack) && acting.contains(&start_of(stack));
        let (environment, policy) = (self.share_of(stacks::steps_environment), self.share_of(acts));
        self.is_rollout.then_some(Rollout { seconds: self.seconds, every: self.every, environment, policy })
    }

    fn data(&self) -> Vec<(Evaluated, f64)> {
        let mut found: Vec<(Evaluated, f64)> = Vec::new();
        for loader in self.stacks.iter().filter_map(|stack| stack.reads.as_ref()) {
            if found.iter().all(|(known, _)| known != loader) {
                found.push((loader.clone(), self.share_of(|stack| stack.reads.as_ref() == Some(loader))));
            }
        }
        found.sort_by(|a, b| b.1.total_cmp(&a.1));
        found
    }

    /// The setting with which a package turns most of it off, and that share. Never one that would stop the saving.
    pub fn validation_switch(&self) -> Option<(String, f64)> {
        let switches = self.stacks.iter().filter_map(|stack| stack.switch.as_ref());
        let shares = switches
            .filter(|switch| stacks::names_validation(switch))
            .map(|switch| (switch.clone(), self.share_of(|stack| stack.switch.as_ref() == Some(switch))));
        shares.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|&(_, share)| share >= LARGE_PART)
    }

    pub fn whereabouts(&self) -> Whereabouts {
        let start =
            |stack: &'_ Stack| (stack.frames.first().map(|frame| frame.place.clone()), stacks::first_call(stack));
        let by_start =
            self.stacks.iter().map(|stack| (start(stack), self.share_of(|other| start(other) == start(stack))));
        let Some(((place, name), _)) = by_start.max_by(|a, b| a.1.total_cmp(&b.1)) else {
            return Whereabouts::default();
        };
        let beside_model = || self.stacks.iter().copied().filter(|stack| !stacks::runs_model(stack));
        let line = stacks::busiest_line(beside_model()).filter(|line| {
            place.as_ref().is_none_or(|place| place.function != line.function)
                && name.as_deref() != Some(stacks::short(&line.function))
        });
        let mostly_in = line.map(|line| {
            let is_in_it = |stack: &Stack| stacks::own_place(stack).is_some_and(|own| own.function == line.function);
            let share = self.share_of(|stack| is_in_it(stack) && !stacks::runs_model(stack));
            (line, share)
        });
        Whereabouts { name, place, data: self.data(), mostly_in: mostly_in.filter(|&(_, share)| share >= LARGE_PART) }
    }
}

/// How many steps the script has taken.
pub fn steps_taken(record: &RankRecord) -> u64 {
    record.windows.iter().map(|window| window.times.step).max().unwrap_or(0)
}

/// The windows in which neither a trial nor a profiler changes how long the script's work takes.
fn undisturbed(record: &RankRecord) -> impl Iterator<Item = &Window> {
    record.windows.iter().filter(|window| window.trial.is_none() && window.role != Role::Profiled)
}

/// What the script does between two epochs of a loader that starts again.
pub fn between_epochs(record: &RankRecord) -> Option<Chore<'_>> {
    let crossed = mean(undisturbed(record).flat_map(|window| window.times.epoch_end.iter().copied()));
    let (seconds, finished, stacks) = match (crossed, &record.early_end) {
        (Some(seconds), _) => (seconds, true, &record.profile.epoch_end_stacks),
        (None, Some(EarlyEnd::Timed(gap))) => (gap.seconds, gap.finished, &gap.stacks),
        (None, _) => return None,
    };
    let every = record.facts.loader.batches_per_epoch.unwrap_or(0) as f64;
    Some(Chore { seconds, every, beat: Beat::Epoch, finished, stacks: stacks.iter().collect(), is_rollout: false })
}

/// The loop's pauses, by the line at which they begin.
pub fn between_steps(record: &RankRecord) -> Vec<Chore<'_>> {
    let mut by_line: BTreeMap<Line, Vec<&Pause>> = BTreeMap::new();
    for pause in record.windows.iter().flat_map(|window| &window.times.pauses) {
        by_line.entry(first_line(pause)).or_default().push(pause);
    }
    join_parts_of_one(&mut by_line);
    // One that shows only in trials may be their doing, as when added workers take the step's cores.
    let as_written = record.windows.iter().filter(|window| window.trial.is_none());
    let scheduled = record.facts.loader.scheduled_work.iter().map(|each| Some((&*each.place.file, each.place.line)));
    let own = Vec::from_iter(as_written.flat_map(|window| &window.times.pauses).map(first_line).chain(scheduled));
    by_line.into_iter().filter(|(line, _)| own.contains(line)).map(|(_, pauses)| chore_of(&pauses, record)).collect()
}

/// The rollout of a loop that has no loader.
pub fn rollout(record: &RankRecord) -> Option<Chore<'_>> {
    let chores = (record.facts.loader.kind == LoaderKind::Inline).then(|| between_steps(record))?;
    chores.into_iter().filter(|chore| chore.is_rollout).max_by(|a, b| a.per_step().total_cmp(&b.per_step()))
}

type Line<'a> = Option<(&'a str, u32)>;

/// Work that is written out in the loop has several lines, and chance decides which of them is sampled most. Two
/// lines belong together if each also shows in the pauses of the other.
fn join_parts_of_one<'a>(by_line: &mut BTreeMap<Line<'a>, Vec<&'a Pause>>) {
    let shows = |pauses: &[&'a Pause], line: Line<'a>| {
        pauses.iter().flat_map(|pause| &pause.stacks).any(|stack| start_of(stack) == line)
    };
    let mut lines = Vec::from_iter(by_line.keys().copied());
    lines.sort_by_key(|line| by_line[line].len());
    for (index, &line) in lines.iter().enumerate() {
        let is_partner = |&&other: &&Line<'a>| {
            let both = [line, other].map(|each| &by_line[&each]);
            let steps_environment =
                |pauses: &Vec<&Pause>| pauses.iter().flat_map(|pause| &pause.stacks).any(stacks::steps_environment);
            shows(both[0], other) && (shows(both[1], line) || both.into_iter().all(steps_environment))
        };
        if let Some(&partner) = lines[index + 1..].iter().rev().find(is_partner) {
            let pauses = by_line.remove(&line).unwrap_or_default();
            let joined = by_line.entry(partner).or_default();
            joined.extend(pauses);
            joined.sort_by_key(|pause| pause.step);
        }
    }
}

fn first_line(pause: &Pause) -> Line<'_> {
    start_of(pause.stacks.first()?)
}

fn start_of(stack: &Stack) -> Line<'_> {
    let start = stack.frames.first()?;
    Some((&start.place.file, start.place.line))
}

fn chore_of<'a>(pauses: &[&'a Pause], record: &RankRecord) -> Chore<'a> {
    let stacks: Vec<&Stack> = pauses.iter().flat_map(|pause| &pause.stacks).collect();
    let (loader, taken) = (&record.facts.loader, steps_taken(record));
    let (first, last, times) = (pauses[0].step, pauses[pauses.len() - 1].step, pauses.len() as f64);
    let since = taken.saturating_sub(last);
    let is_at_end = |length: u64| pauses.iter().all(|pause| (pause.step + SLACK) % length <= 2 * SLACK);
    let epoch = loader.batches_per_epoch.filter(|&length| loader.endless && length > 4 * SLACK && is_at_end(length));
    let starts_at = |place: &Place| {
        let mut starts = stacks.iter().filter_map(|stack| stack.frames.first());
        starts.any(|frame| frame.place.line == place.line && frame.place.file == place.file)
    };
    let scheduled = loader.scheduled_work.iter().find(|work| starts_at(&work.place));
    let keeps_beat = |every: f64| since as f64 <= OVERDUE * every + SLACK as f64;
    let (every, beat) = match (epoch, scheduled) {
        _ if times > 1.0 => {
            let spacing = (last - first) as f64 / (times - 1.0);
            let is_epoch = epoch.is_some_and(|length| (spacing - length as f64).abs() <= SLACK as f64);
            match keeps_beat(spacing) {
                true => (spacing, if is_epoch { Beat::Epoch } else { Beat::Steps }),
                false => (taken as f64 / times, Beat::Steps),
            }
        }
        (_, Some(work)) if keeps_beat(work.every as f64) => (work.every as f64, Beat::Steps),
        (Some(length), _) if first <= length + SLACK && keeps_beat(length as f64) => (length as f64, Beat::Epoch),
        _ if since > first + SLACK => (taken as f64, Beat::Once),
        _ => (first.max(since) as f64, Beat::Guessed),
    };
    let plain = undisturbed(record).flat_map(|window| &window.times.pauses);
    let seconds =
        mean(plain.filter(|pause| pauses.iter().any(|ours| std::ptr::eq(*ours, *pause))).map(|pause| pause.seconds))
            .unwrap_or_else(|| pauses.iter().map(|pause| pause.seconds).sum::<f64>() / times);
    let chore = Chore { seconds, every: every.max(1.0), beat, finished: true, stacks, is_rollout: false };
    // Where each step plays too, episodes between the steps are an evaluation. A rollout that was too short to be
    // a pause leaves samples in the steps as well, but at its own lines.
    let is_its_own = |frame: &Frame| chore.stacks.iter().any(|stack| stack.frames.first() == Some(frame));
    let plays_elsewhere = |stack: &Stack| stacks::steps_environment(stack) && !stack.frames.iter().any(is_its_own);
    let is_rollout = loader.kind == LoaderKind::Inline
        && chore.share_of(stacks::steps_environment) >= IN_ENVIRONMENT
        && chore.share_of(stacks::is_named_evaluation) < MOSTLY
        && !record.profile.loop_stacks.iter().any(plays_elsewhere);
    Chore { is_rollout, ..chore }
}

/// The branches of the loop that the run did not get to.
pub fn not_reached(record: &RankRecord) -> impl Iterator<Item = &ScheduledWork> {
    let taken = steps_taken(record);
    record.facts.loader.scheduled_work.iter().filter(move |work| work.due > taken)
}

/// Whether the loop has gone through an epoch's end that its iterator knows nothing of.
pub fn passed_endless_epoch(record: &RankRecord) -> bool {
    let loader = &record.facts.loader;
    loader.endless && loader.batches_per_epoch.is_some_and(|length| steps_taken(record) >= length + SLACK)
}
