//! Looks for repeated, discarded and growing work, once the verdict is settled.

use super::inside_step::within;
use super::job::Job;
use super::session::Session;
use super::stop::Stop;
use super::window_planner::Block;
use crate::diagnosis::case::verdict::{Bottleneck, judge};
use crate::diagnosis::evidence::{Evidence, growth, sites, stacks};
use crate::protocol::{Compare, Order, Scope};
use crate::recording::facts::LoaderKind;
use crate::recording::timing::Stage;
use crate::recording::{Engine, Role};

/// The most that the comparisons add to a run.
const SECONDS: f64 = 3.0;
/// Of those, the part for more windows where the step seems to grow, and how many windows that is.
const TO_CONFIRM_GROWTH: (f64, usize) = (2.0, 8);
/// Fewer steps or samples than this show no repetition, and no pile.
const FEWEST: f64 = 3.0;
/// Seconds on top, after which a script that hangs under the comparisons is given up.
const GRACE: f64 = 2.0;

/// Times more steps where those so far kept getting slower. Noise does not go on rising.
pub fn confirm_growth(session: &mut Session) -> Result<(), Stop> {
    let (seconds, windows) = TO_CONFIRM_GROWTH;
    if !growth::is_suspected(session.record()) || session.time_left() < 4.0 * seconds {
        return Ok(());
    }
    let stage = session.fastest_stage();
    let block = Block { label: "does the step grow?", ..Block::of(stage, Role::Growth, seconds / windows as f64) };
    let until = session.now() + seconds;
    for _ in 0..windows {
        if session.now() + session.seconds_per_batch(stage, None) > until {
            break;
        }
        session.block(&block, 1)?;
    }
    Ok(())
}

/// The step's calls are compared before the loader is drained, which may use the epoch up. The loader's are compared
/// afterwards, when it is known which of them are costly. False if the script takes no more orders.
pub fn compare(session: &mut Session, job: &Job, is_drained: bool) -> Result<bool, Stop> {
    // Such a launch takes the same samples for each batch, so all work would seem to repeat.
    if job.searched().is_some_and(|searched| searched.revisits) {
        return Ok(true);
    }
    let Some(order) = plan(session).filter(|order| is_drained == (order.scope == Scope::Loader)) else {
        return Ok(true);
    };
    // An evaluation or an epoch's end may fall among its steps.
    let interruptions = Evidence::of_job(&session.recording).map_or(0.0, |evidence| {
        let chores = evidence.chores.iter().chain(&evidence.gathering).map(|chore| chore.seconds);
        chores.sum::<f64>() + evidence.boundary.restart.unwrap_or(0.0)
    });
    match within(session, "comparing calls", order.seconds + GRACE + 2.0 * interruptions, Order::Compare(order)) {
        Err(Stop::Interrupted) => Err(Stop::Interrupted),
        outcome => Ok(outcome.is_ok()),
    }
}

fn plan(session: &Session) -> Option<Compare> {
    let evidence = Evidence::of_job(&session.recording).filter(|_| session.recording.engine == Engine::Script)?;
    let (profile, facts, ruling) = (&evidence.record.profile, evidence.facts, judge(&evidence).ruling);
    let confirming = evidence.record.windows.iter().filter(|window| window.role == Role::Growth);
    let seconds = (SECONDS - confirming.map(|window| window.usage.seconds).sum::<f64>()).min(session.time_left());
    let (scope, sites) = if evidence.growth.is_some() {
        (Scope::Piles, Vec::new())
    } else if ruling.is_data_side() {
        (Scope::Loader, sites::hot(stacks::of_fetches(profile), stacks::seconds(stacks::of_fetches(profile))))
    } else if ruling.bottleneck() == Bottleneck::Compute && !facts.model.compiled {
        // A compiled model would compile the tracer.
        (Scope::Step, sites::hot(sites::of_loop(profile), stacks::seconds(stacks::of_step(profile))))
    } else {
        return None;
    };
    let stage = if scope == Scope::Piles { session.fastest_stage() } else { Stage::FullStep };
    let updates = (seconds / session.seconds_per_batch(stage, None) / session.steps_per_update()).floor();
    let steps = if updates >= FEWEST { (updates * session.steps_per_update()) as u64 } else { 0 };
    let sample = evidence.loading.wall / evidence.batch_size().unwrap_or(1.0);
    let can_fetch = matches!(facts.loader.kind, LoaderKind::MapStyle | LoaderKind::Iterable);
    let is_useful = match scope {
        Scope::Piles => true,
        Scope::Loader => !sites.is_empty() && (steps > 0 || (can_fetch && 2.0 * FEWEST * sample <= seconds)),
        Scope::Step => steps > 0 && (!sites.is_empty() || facts.model.step.has_modules),
    };
    is_useful.then_some(Compare { scope, sites, seconds, steps })
}
