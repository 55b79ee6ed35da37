//! Why a gate passed or failed.

use crate::report::gates::{GateStatus, Grounds};
use crate::report::layout::rate;
use crate::units::percent;

impl GateStatus {
    pub fn label(self) -> &'static str {
        match self {
            GateStatus::Passed => "passed",
            GateStatus::Failed => "FAILED",
            GateStatus::Undecided => "UNDECIDED",
        }
    }
}

pub fn reason(gate: &str, grounds: Grounds) -> String {
    let reason = match grounds {
        Grounds::Bottleneck(bottleneck) => format!("the bottleneck is {}", bottleneck.label()),
        Grounds::Stall { share, most } => {
            format!("data costs {} of a step, and the limit is {}", percent(share), percent(most))
        }
        Grounds::Rate { samples_per_second, least } => {
            format!("{} samples/s, and the least is {least}", rate(samples_per_second))
        }
        Grounds::Regression { stage, excess, machine, most } => {
            let allowance = match machine {
                Some(factor) => format!("allowing for a machine that takes {factor:.2}x as long"),
                None => "with no allowance for the machine's speed (make both reports with --precise)".into(),
            };
            let size = format!("{} {}", percent(excess.abs()), if excess < 0.0 { "faster" } else { "slower" });
            let (stage, most) = (stage.label(), percent(most));
            format!("the {stage} stage is {size} than the baseline, {allowance}, and the limit is {most}")
        }
        Grounds::Inconclusive => "the run was inconclusive".into(),
        Grounds::Unmeasured => "its figure was not measured".into(),
    };
    format!("--{gate}: {reason}.")
}
