//! Puts a diagnosis into words. Each topic has a file, and each `match` in them is exhaustive, so that a finding
//! with no sentence does not compile.

mod answers;
mod causes;
mod changes;
pub mod comparison;
pub mod gains;
pub mod gates;
mod headline;
mod loops;
mod parts;
mod remedies;
pub mod setup;
mod soak;
pub mod survey;
pub mod survey_details;
mod trials;

use strum::EnumString;

use super::findings::{self, Findings};
use crate::diagnosis::findings::{Bottleneck, Diagnosis, Process};
use crate::diagnosis::ranks::{Device, RankRow};
use crate::recording::facts::Place;
use crate::recording::{Engine, Recording};

/// What is done to the user's own text, such as the name of a function, on its way into a sentence.
pub type Quote<'a> = &'a dyn Fn(&str) -> String;

pub struct Wording<'a> {
    engine: Engine,
    framework: Framework,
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
}

impl<'a> Wording<'a> {
    /// Quotes the user's text as it is.
    pub fn of(recording: &Recording) -> Wording<'a> {
        let name = recording.ranks.first().and_then(|record| record.facts.software.framework.as_deref());
        let framework = name.and_then(|name| name.parse().ok()).unwrap_or_default();
        Wording { engine: recording.engine, framework, quote: &str::to_owned }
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
            what_would_help: diagnosis
                .upgrades
                .iter()
                .map(|&(upgrade, gain)| answers::upgrade(upgrade, gain))
                .collect(),
            answers: diagnosis.answers.iter().map(answers::answer).collect(),
            tuning: diagnosis.tuning.as_ref().map(|tuning| self.tuning(tuning)),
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

    /// `ffmpeg (pid 77)`.
    fn process(&self, process: &Process) -> String {
        format!("{} (pid {})", self.quote(&process.name), process.pid)
    }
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
