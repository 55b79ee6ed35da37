//! All judgement: a pure function from a recording to findings. `docs/method.md` gives the reasoning.
//!
//! Findings are numbers and types. `report::wording` has every word that a user reads about them.
//!
//! Each folder builds on the ones before it: `evidence` (the figures), `case` (the verdict, the forecast and the
//! trials), `causes` (the rules) and `findings` (what a report shows).

pub mod case;
pub mod causes;
pub mod estimate;
pub mod evidence;
pub mod findings;
pub mod speed;
pub mod survey;
pub mod thresholds;

use case::{Case, ranks};
use evidence::{Evidence, soak};
use findings::{Breakdown, Diagnosis, headline, observed, questions, stages, upgrades};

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
