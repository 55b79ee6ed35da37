//! Has glibc keep freed memory, which a model on the CPU would otherwise fault in anew at each step.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trial};
use crate::recording::change::Effect;
use crate::recording::facts::Facts;

/// Of the machine's memory. Kept blocks can be too fragmented to use again, so the process may grow.
const MOST_MEMORY: f64 = 0.33;

#[derive(Serialize, Deserialize)]
pub struct KeepFreedMemory;

impl Fix for KeepFreedMemory {
    const ID: &str = "keep_freed_memory";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let evidence = &context.case.evidence;
        let room = MOST_MEMORY * evidence.recording.machine.usable_memory_bytes as f64;
        let has_room = evidence.full.windows.iter().all(|window| window.usage.memory.tree_bytes < Some(room));
        (context.facts.model.is_on_cpu() && !context.facts.loader.is_keras() && context.tunes_kernels() && has_room)
            .then_some(KeepFreedMemory)
    }

    fn candidate(&self, _: &Facts) -> Candidate {
        Candidate { cause: None, is_in_force: None, trial: Trial::FreshLaunches, effect: Effect::Rounding, traits: &[] }
    }
}
