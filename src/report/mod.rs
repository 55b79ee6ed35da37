//! The report: what is saved as JSON, and what every other form is drawn from.

pub mod compare;
pub mod document;
pub mod findings;
pub mod fix;
pub mod gates;
pub mod html;
pub mod layout;
pub mod markdown;
pub mod read;
pub mod redact;
mod regression;
pub mod step;
pub mod survey;
pub mod text;
pub mod trace;
pub mod verify;
pub mod wording;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::diagnose;
use crate::recording::ending::{Ending, GuardLog, Status};
use crate::recording::facts::{Facts, SkippedImage};
use crate::recording::machine::{DataSet, Machine, Neighbour};
use crate::recording::timing::Stage;
use crate::recording::usage::Moment;
use crate::recording::{Engine, Recording};
use findings::Findings;
use gates::GateResult;
use wording::{Quote, Wording};

pub const SCHEMA_VERSION: u32 = 1;
const SKIPPED_IMAGES_NAMED: usize = 100;
/// Windows of one stage that are this close are drawn as one span.
const SAME_SPAN: f64 = 0.3;

/// What `stallcheck run` and `stallcheck watch` write. A figure that was not measured is null.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub schema_version: u32,
    #[serde(default)]
    pub stallcheck_version: String,
    /// From `stallcheck fix`. All else is about the script as it was written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<fix::Fix>,
    /// From `stallcheck verify` and `fix`. With `verify`, all else is about the changed version, if that runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<verify::Verify>,
    #[serde(flatten)]
    pub findings: Findings,
    #[serde(default)]
    pub gates: Vec<GateResult>,
    #[serde(default)]
    pub run: RunDetails,
    #[serde(default)]
    pub machine: Machine,
    pub data: Option<DataSet>,
    /// Other processes that were busy.
    #[serde(default)]
    pub neighbours: Vec<Neighbour>,
    #[serde(default)]
    pub timeline: Timeline,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RunDetails {
    pub engine: Engine,
    pub command: Vec<String>,
    /// Of the first rank.
    #[serde(flatten)]
    pub facts: Facts,
    pub ranks: u32,
    pub ending: Ending,
    pub guard: Option<GuardLog>,
    pub skipped_image_count: u64,
    /// The first hundred.
    pub skipped_images: Vec<SkippedImage>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Timeline {
    /// Of the script as written. Trials of other settings lie in the gaps.
    pub stages: Vec<Span>,
    pub moments: Vec<Moment>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Span {
    pub stage: Stage,
    pub from: f64,
    pub to: f64,
}

impl Report {
    /// The run was cut short, or ended before it had a verdict.
    pub fn is_partial(&self) -> bool {
        match self.run.ending.status {
            Status::Complete => false,
            // A short script leaves the bottleneck open, and its results can still be compared.
            Status::OutOfTime | Status::ScriptEnded if self.is_of_verify() => false,
            Status::Interrupted | Status::BrokeOff => true,
            Status::OutOfTime | Status::ScriptEnded => {
                self.findings.verdict.bottleneck == Bottleneck::Inconclusive && self.run.engine != Engine::Observed
            }
        }
    }

    pub fn is_of_verify(&self) -> bool {
        self.verify.is_some() && self.fix.is_none()
    }

    pub fn of(recording: &Recording) -> Report {
        Report::quoting(recording, &str::to_owned)
    }

    /// `quote` gets the user's own text wherever a sentence has it.
    pub fn quoting(recording: &Recording, quote: Quote) -> Report {
        let first = recording.ranks.first();
        let mut stages: Vec<Span> = Vec::new();
        for window in first.iter().flat_map(|record| &record.windows).filter(|window| window.trial.is_none()) {
            let (from, to) = (window.usage.at, window.usage.at + window.usage.seconds);
            match stages.last_mut() {
                Some(last) if last.stage == window.stage && from - last.to < SAME_SPAN => last.to = to,
                _ => stages.push(Span { stage: window.stage, from, to }),
            }
        }
        Report {
            schema_version: SCHEMA_VERSION,
            stallcheck_version: env!("CARGO_PKG_VERSION").into(),
            fix: None,
            verify: None,
            findings: Wording::of(recording).quoting(quote).findings(&diagnose(recording)),
            gates: Vec::new(),
            run: RunDetails {
                engine: recording.engine,
                command: recording.command.clone(),
                facts: first.map(|record| record.facts.clone()).unwrap_or_default(),
                ranks: recording.ranks.len() as u32,
                ending: recording.ending.clone(),
                guard: recording.guard.clone(),
                skipped_image_count: recording.skipped_images.len() as u64,
                skipped_images: recording.skipped_images.iter().take(SKIPPED_IMAGES_NAMED).cloned().collect(),
            },
            machine: recording.machine.clone(),
            data: recording.data.clone(),
            neighbours: recording.neighbours.clone(),
            timeline: Timeline { stages, moments: recording.timeline.clone() },
        }
    }
}
