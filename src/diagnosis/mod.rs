//! All judgement: a pure function from a recording to findings. `docs/method.md` gives the reasoning.

pub mod case;
mod causes;
pub mod change;
pub mod estimate;
pub mod evidence;
mod figures;
pub mod findings;
mod forecast;
pub mod gpu_load;
mod headline;
mod loading;
mod observed;
mod pace;
mod parts;
mod questions;
mod ranks;
pub mod settings;
mod soak;
pub mod thresholds;
pub mod trials;
pub mod verdict;

use case::Case;
use evidence::Evidence;
use findings::{Breakdown, Findings, Verdict};

use crate::recording::{Engine, Recording};

pub fn diagnose(recording: &Recording) -> Findings {
    if recording.engine == Engine::Observed {
        return observed::diagnose(recording);
    }
    let Some(case) = Evidence::of_job(recording).map(Case::new) else {
        return Findings {
            verdict: Verdict { summary: headline::TOO_FEW_STEPS.into(), ..Verdict::default() },
            ..Findings::default()
        };
    };
    let evidence = &case.evidence;
    let full_step = case
        .judgement
        .stall
        .map(|stall| figures::full_step_parts(evidence, case.ruling(), stall.mean))
        .unwrap_or_default();
    Findings {
        answers: questions::answers(&case),
        verdict: headline::verdict(&case, causes::find(&case)),
        stages: figures::stages(evidence),
        breakdown: Breakdown { full_step, loader: case.parts.loader.clone(), step: case.parts.step.clone() },
        what_would_help: questions::what_would_help(&case),
        tuning: case.tuning.clone(),
        soak: soak::summarise(evidence),
        ranks: ranks::rows(&case),
        observed: None,
    }
}
