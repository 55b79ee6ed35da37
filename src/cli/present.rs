//! From a result to its output and the exit status.

use anyhow::Result;

use super::arguments::{self, Output, VerdictName};
use super::{Exit, complain};
use crate::diagnosis::findings::Bottleneck;
use crate::recording::ending::Status;
use crate::recording::{Engine, Recording};
use crate::report::document::{Block, Document};
use crate::report::gates::{Gates, Outcome};
use crate::report::html::charts;
use crate::report::{Report, layout, read};
use crate::survey::{self, Survey};

impl arguments::Gates {
    pub fn load(&self) -> Result<Gates> {
        let verdict = |name: &VerdictName| match name {
            VerdictName::DataLoading => Bottleneck::DataLoading,
            VerdictName::DiskIo => Bottleneck::DiskIo,
            VerdictName::Compute => Bottleneck::Compute,
        };
        let baseline = self.baseline.as_deref().map(read::open_run).transpose()?;
        Ok(Gates {
            fail_on: self.fail_on.iter().map(verdict).collect(),
            max_stall: self.max_stall,
            min_samples_per_second: self.min_samples_per_second,
            baseline: baseline.map(|baseline| (baseline, self.max_regression)),
        })
    }
}

pub fn recording(mut recording: Recording, gates: &Gates, output: &Output) -> Result<Exit> {
    let ending = recording.ending.clone();
    output.redactor(&recording.command).clean_recording(&mut recording)?;
    let made = Report::of(&recording);
    let lacks_verdict =
        made.findings.verdict.bottleneck == Bottleneck::Inconclusive && recording.engine != Engine::Observed;
    let gated = report(&made, gates, output)?;
    Ok(match ending.status {
        Status::Interrupted => Exit::Interrupted,
        Status::Complete | Status::OutOfTime => gated,
        Status::ScriptEnded if !lacks_verdict => gated,
        Status::ScriptEnded | Status::BrokeOff => {
            complain(&ending.output, ending.message.as_deref().unwrap_or_default());
            Exit::BrokeOff
        }
    })
}

pub fn report(report: &Report, gates: &Gates, output: &Output) -> Result<Exit> {
    let mut report = output.redactor(&report.run.command).clean(report)?;
    if gates.any() {
        report.gates = gates.judge(&report);
    }
    output.write(&report, &layout::of(&report), &charts::of(&report), None)?;
    let unpassed: Vec<_> = report.gates.iter().filter(|gate| gates.any() && gate.outcome != Outcome::Passed).collect();
    unpassed
        .iter()
        .for_each(|gate| complain(&[], &format!("gate {}: {}", gate.outcome.label().to_lowercase(), gate.reason)));
    Ok(if unpassed.is_empty() { Exit::Report } else { Exit::Gate })
}

pub fn survey(survey: &Survey, output: &Output) -> Result<()> {
    let survey = output.redactor(&[]).clean(survey)?;
    let text = survey::text::render(&survey);
    let top = vec![Block::Code(text.lines().map(String::from).collect())];
    output.write(&survey, &Document { title: "stallcheck data".into(), top, ..Document::default() }, "", Some(text))
}
