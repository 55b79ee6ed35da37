//! Puts a diagnosis into words. Each topic has a file, and each `match` in them is exhaustive, so that a finding
//! with no sentence does not compile. The imports here are the vocabulary that all of those files share.

mod answers;
pub mod by_hand;
mod causes;
mod changes;
pub mod comparison;
pub mod fix;
pub mod gains;
mod headline;
mod keras_and_jax;
mod loops;
mod parts;
mod remedies;
mod resizing;
pub mod setup;
mod soak;
pub mod step;
pub mod survey;
pub mod survey_details;
mod trials;
pub mod verify;
mod waste;

use strum::EnumString;

use super::document::Block;
use super::findings::{self, Findings};
use crate::diagnosis::case::ranks::{Device, RankRow};
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::evidence::Process;
use crate::diagnosis::findings::Diagnosis;
use crate::recording::change::{Effect, Toggle};
use crate::recording::facts::{Facts, Hazard, LoaderKind, Place, Setting, SharedState};
use crate::recording::{Engine, Recording};
use crate::units::*;

/// What is done to the user's own text, such as the name of a function, on its way into a sentence.
pub type Quote<'a> = &'a dyn Fn(&str) -> String;

pub struct Wording<'a> {
    engine: Engine,
    framework: Framework,
    loader: LoaderKind,
    /// Where a package makes the loader, the setting for its workers.
    workers_setting: Option<Setting>,
    /// The package whose command was run, where the user has no script.
    package: Option<String>,
    shared_state: Vec<SharedState>,
    /// Where the script makes a `ReduceLROnPlateau`.
    plateau_scheduler: Option<Place>,
    /// What follows the subcommand in a command that starts this script.
    script_arguments: Vec<String>,
    quote: Quote<'a>,
}

/// What drives the loop, and so decides how a setting is spelled.
#[derive(Debug, Clone, Copy, Default, PartialEq, EnumString)]
#[strum(serialize_all = "lowercase")]
enum Framework {
    #[default]
    Torch,
    Lightning,
    Transformers,
    Accelerate,
    Fastai,
    Timm,
    Ultralytics,
    Keras,
    Jax,
}

impl<'a> Wording<'a> {
    /// Quotes the user's text as it is.
    pub fn of(recording: &Recording) -> Wording<'a> {
        let Facts { software, loader, model } =
            recording.ranks.first().map(|record| record.facts.clone()).unwrap_or_default();
        Wording {
            engine: recording.engine,
            framework: software.framework.and_then(|name| name.parse().ok()).unwrap_or_default(),
            loader: loader.kind,
            workers_setting: loader.workers_setting,
            package: software.package,
            shared_state: loader.shared_state,
            plateau_scheduler: model.step.plateau_scheduler,
            script_arguments: recording.script_arguments.clone(),
            quote: &str::to_owned,
        }
    }

    pub fn quoting(self, quote: Quote<'a>) -> Wording<'a> {
        Wording { quote, ..self }
    }

    pub fn findings(&self, diagnosis: &Diagnosis) -> Findings {
        let bottleneck = diagnosis.headline.bottleneck;
        Findings {
            verdict: self.verdict(&diagnosis.headline, &diagnosis.causes),
            stages: diagnosis.stages.clone(),
            breakdown: self.breakdown(&diagnosis.breakdown),
            what_would_help: diagnosis.upgrades.iter().map(answers::upgrade).collect(),
            answers: diagnosis.answers.iter().map(answers::answer).collect(),
            tuning: diagnosis.tuning.as_ref().map(|tuning| self.tuning(tuning, diagnosis.step_tuning.as_ref())),
            step_trials: diagnosis.step_tuning.as_ref().map(|tuning| self.step_trials(tuning)),
            model: diagnosis.anatomy.as_ref().map(|anatomy| self.model(anatomy)),
            soak: diagnosis.soak.as_ref().map(|soak| self.soak(soak)),
            ranks: diagnosis.ranks.iter().map(|row| rank_row(row, bottleneck)).collect(),
            observed: diagnosis.observed.clone(),
        }
    }

    /// Any text from the user's code, files or machine goes through this, or it would escape redaction.
    fn quote(&self, text: &str) -> String {
        (self.quote)(text)
    }

    /// ` (function, file:line)`, or nothing.
    fn located(&self, place: Option<&Place>) -> String {
        let Some(place) = place else { return String::new() };
        let place = Place { file: self.quote(&place.file), function: self.quote(&place.function), ..*place };
        format!(" ({place})")
    }

    /// `name (file:line)`, with the function too where that is another.
    fn placed(&self, name: &str, place: Option<&Place>) -> String {
        self.quote(name) + &self.located(place.map(|place| place.beside(name)).as_ref())
    }

    /// `ffmpeg (pid 77)`.
    fn process(&self, process: &Process) -> String {
        format!("{} (pid {})", self.quote(&process.name), process.pid)
    }
}

/// The words for an optional part of a sentence, or none.
pub fn if_some<T>(value: Option<T>, words: impl FnOnce(T) -> String) -> String {
    value.map(words).unwrap_or_default()
}

fn rank_row(row: &RankRow, bottleneck: Bottleneck) -> findings::RankRow {
    let state: &str = if row.waits { "waiting" } else { bottleneck.into() };
    let device = |device: &Device| match device {
        Device::Gpu(index) => format!("GPU {index}"),
        Device::Torch(name) => name.clone(),
    };
    findings::RankRow {
        rank: row.rank,
        state: state.into(),
        seconds_per_batch: Some(row.seconds_per_batch),
        data_wait_seconds: Some(row.data_wait_seconds),
        own_step_seconds: row.own_step_seconds,
        device: row.device.as_ref().map(device),
        gpu_utilization: row.gpu_utilization,
    }
}
