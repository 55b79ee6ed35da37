//! From a result to its output and the exit status.

use anyhow::Result;

use super::arguments::{self, Output};
use super::{Exit, complain};
use crate::recording::Recording;
use crate::recording::ending::{Ending, Status};
use crate::report::fix::Fix;
use crate::report::gates::{GateStatus, Gates};
use crate::report::html::charts;
use crate::report::survey::{self, SurveyReport};
use crate::report::verify::Verify;
use crate::report::{Report, layout, read};

impl arguments::Gates {
    pub fn load(&self) -> Result<Gates> {
        let baseline = self.baseline.as_deref().map(read::open_run).transpose()?;
        Ok(Gates {
            fail_on: self.fail_on.clone(),
            max_stall: self.max_stall,
            min_samples_per_second: self.min_samples_per_second,
            baseline: baseline.map(|baseline| (baseline, self.max_regression)),
        })
    }
}

/// What `fix` and `verify` add to the report of a run.
#[derive(Default)]
pub struct Additions {
    pub fix: Option<Fix>,
    pub verify: Option<Verify>,
}

pub fn recording(recording: Recording, additions: Additions, gates: &Gates, output: &Output) -> Result<Exit> {
    let Additions { fix, verify } = additions;
    let redactor = output.redactor(&recording.command);
    let made = Report { fix, verify, ..Report::quoting(&recording, &|text| redactor.quote(text)) };
    let gated = report(&made, gates, output)?;
    let ending = &recording.ending;
    Ok(match ending.status {
        Status::Interrupted => Exit::Interrupted,
        Status::Complete | Status::OutOfTime => gated,
        Status::ScriptEnded if !made.is_partial() => gated,
        Status::ScriptEnded | Status::BrokeOff => {
            explain(ending, output)?;
            Exit::BrokeOff
        }
    })
}

/// Says why a run ended early. People paste this as they do a report.
pub fn explain(ending: &Ending, output: &Output) -> Result<()> {
    let ending = output.redactor(&super::run::typed_command()).clean(ending)?;
    complain(&ending.output, ending.message.as_deref().unwrap_or("nothing was measured"));
    Ok(())
}

pub fn report(report: &Report, gates: &Gates, output: &Output) -> Result<Exit> {
    let mut report = output.redactor(&report.run.command).clean_report(report)?;
    if gates.any() {
        report.gates = gates.judge(&report);
    }
    let output = if report.is_partial() { &output.for_partial_report() } else { output };
    output.write(&report, &layout::of(&report), &charts::of(&report))?;
    let mut exit = Exit::Report;
    for gate in report.gates.iter().filter(|gate| gates.any() && gate.outcome != GateStatus::Passed) {
        complain(&[], &format!("gate {}: {}", gate.outcome.label().to_lowercase(), gate.reason));
        exit = Exit::Gate;
    }
    Ok(exit)
}

pub fn survey(survey: &SurveyReport, output: &Output) -> Result<()> {
    let survey = output.redactor(&[]).clean(survey)?;
    output.write(&survey, &survey::layout(&survey), "")
}
