//! Causes that only a job of several ranks has.

use crate::diagnosis::case::Case;
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::findings::{Bottleneck, Cause};
use crate::diagnosis::ranks::{self, Lag};
use crate::diagnosis::thresholds::{HOST_OVERHEAD, WORTH_FIXING};
use crate::units::{duration, percent};

pub fn straggler(case: &Case) -> Option<Cause> {
    let Lag { rank, own, typical, on_data } =
        ranks::lag(case).filter(|_| case.ruling().bottleneck() != Bottleneck::Inconclusive)?;
    let (own_time, typical_time) = (duration(own), duration(typical));
    let (found, fix) = if on_data {
        let what = case.ruling().bottleneck().label();
        (
            format!(
                "Rank {rank} waits {own_time} for each batch ({what}), a typical rank {typical_time}. The others wait for it."
            ),
            "The other causes here are that rank's. Look at what differs in its data and its machine.",
        )
    } else {
        (
            format!(
                "Rank {rank} takes {own_time} for its own step, a typical rank {typical_time}. The others wait for it."
            ),
            "Look for work that only it does, such as logging, for larger samples, or for a slower GPU.",
        )
    };
    let full = case.evidence.full.total.mean;
    let gain = ratio(full, full - (own - typical)).unwrap_or(WORTH_FIXING);
    let gain = if on_data { gain.min(case.max_speedup()?) } else { gain };
    Some(Cause::new("straggler", found, fix).predicted(gain))
}

pub fn communication(case: &Case) -> Option<Cause> {
    let (exchange, share) = ranks::exchange(case).filter(|found| found.1 >= HOST_OVERHEAD)?;
    let found =
        format!("Exchanging gradients between ranks takes {}, {} of the step.", duration(exchange), percent(share));
    let fix = "Accumulate gradients over 4 steps under no_sync(), or use a faster link between the GPUs.";
    let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 - 0.75 * share));
    Some(Cause::new("communication", found, fix).predicted(gain))
}
