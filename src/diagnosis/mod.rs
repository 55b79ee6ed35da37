//! All judgement: a pure function from a recording to findings. `docs/method.md` gives the reasoning.
//!
//! Findings are numbers and types. `report::wording` has every word that a user reads about them.

pub mod anatomy;
pub mod case;
pub mod causes;
pub mod caveats;
pub mod estimate;
pub mod evidence;
pub mod findings;
mod forecast;
pub mod gpu_load;
pub mod headline;
mod loading;
pub mod observed;
mod pace;
pub mod parts;
pub mod periodic;
pub mod questions;
pub mod ranks;
pub mod reading;
pub mod resizing;
mod sampled;
pub mod settings;
pub mod shift;
pub mod soak;
pub mod speed;
mod stacks;
mod stages;
pub mod step_ideas;
pub mod step_trials;
pub mod survey;
pub mod thresholds;
pub mod trials;
pub mod upgrades;
pub mod verdict;

use case::Case;
use evidence::Evidence;
use findings::{Breakdown, Diagnosis};

use crate::recording::{Engine, Recording};

pub fn diagnose(recording: &Recording) -> Diagnosis {
    if recording.engine == Engine::Observed {
        return observed::diagnose(recording);
    }
    let Some(case) = Evidence::of_job(recording).map(Case::new) else { return Diagnosis::default() };
    let evidence = &case.evidence;
    let soak = soak::summarise(evidence);
    let detected = causes::detect(&case);
    let answers = questions::answers(&case, &detected, soak.as_ref());
    let causes = causes::worth_fixing(&case, detected);
    let full_step = case.judgement.stall.map(|stall| stages::full_step_parts(evidence, case.ruling(), stall.mean));
    Diagnosis {
        headline: headline::of(&case, &causes),
        causes,
        stages: stages::of(evidence),
        breakdown: Breakdown {
            full_step: full_step.unwrap_or_default(),
            loader: case.parts.loader.clone(),
            step: case.parts.step.clone(),
        },
        upgrades: upgrades::predict(&case),
        answers,
        tuning: case.tuning.clone(),
        step_tuning: case.step_tuning.clone(),
        anatomy: case.anatomy.clone(),
        soak,
        ranks: ranks::rows(&case),
        observed: None,
    }
}
