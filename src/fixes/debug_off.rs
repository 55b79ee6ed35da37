//! Turns off anomaly detection, a profiler or `CUDA_LAUNCH_BLOCKING`.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trial};
use crate::diagnosis::causes::CauseId;
use crate::recording::change::{DebugMode, Effect, Toggle};
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct DebugOff(DebugMode);

impl Fix for DebugOff {
    const ID: &str = "debug_off";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let modes = context.facts.model.step.debug_switches.iter().map(|switch| switch.mode);
        modes.filter(|&mode| mode == DebugMode::LaunchBlocking || context.step_matters()).map(DebugOff)
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::DebugMode),
            is_in_force: Some(facts.model.step.debug_switches.iter().all(|switch| switch.mode != self.0)),
            trial: match self.0 {
                // CUDA reads this only when it starts.
                DebugMode::LaunchBlocking => Trial::Unneeded,
                DebugMode::Anomaly | DebugMode::Profiler => Trial::Step(Toggle::DebugOff(self.0)),
            },
            effect: Effect::Identical,
            traits: &[],
        }
    }
}
