//! Lays a report out as a document.

use super::Report;
use super::document::{Bar, Block, Document, section};
use super::findings::{Cause, Part, RankRow, Remedy, Tuning};
use super::fix::Fix;
use super::gates::GateResult;
use super::step::{Model, StepTrials};
use super::wording::{by_hand, gains, if_some, setup, verify};
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::findings::{Load, StageFigures};
use crate::units::{bytes, bytes_per_second, capitalised, count, duration, percent};

/// More than these go into the details.
const CAUSES_ON_TOP: usize = 3;
const RANKS_SHOWN: usize = 4;
const PARTS_SHOWN: usize = 7;
pub const ABSENT: &str = "-";

pub fn of(report: &Report) -> Document {
    let (findings, verdict) = (&report.findings, &report.findings.verdict);
    // Fresh launches may have disproved what a trial promised.
    let stands = |cause: &&Cause| report.fix.as_ref().is_none_or(|fix| fix.upholds(cause));
    let standing = Vec::from_iter(verdict.causes.iter().filter(stands));
    let causes = Vec::from_iter(standing.iter().map(|cause| gains::cause(cause, Some(verdict))));
    let (first, later) = causes.split_at(causes.len().min(CAUSES_ON_TOP));
    let in_short = [headline_of(report), stage_table(report)];
    let step_trials = findings.step_trials.iter().flat_map(StepTrials::sections).collect();
    let tried = [section("Trials", findings.tuning.iter().flat_map(trials)), step_trials].concat();
    let mut top = report.fix.as_ref().map(|fix| fix.blocks(report.verify.as_ref())).unwrap_or_default();
    let mut details = vec![report.fix.as_ref().map(Fix::details).unwrap_or_default()];
    if let Some(verify) = report.verify.as_ref().filter(|_| report.is_of_verify()) {
        top.extend([verify::results(verify)].into_iter().chain(verify::speed(verify)));
        if verify.speedup.is_some() && verdict.bottleneck != Bottleneck::Inconclusive {
            details.push(section("With the change", in_short.into_iter().chain([Block::Numbered(first.to_vec())])));
        }
    } else if report.fix.as_ref().is_some_and(|fix| !fix.changes.is_empty()) {
        // The advice has been followed, or is listed as left.
        details.extend([section("Before the change", in_short), tried]);
    } else {
        top.extend(verdict_of(report, first));
        top.extend(by_hand::blocks(verdict, &standing[..first.len()]));
        details.extend([section("Smaller causes", later.iter().cloned().map(Block::Paragraph)), tried]);
        details.extend(details_of(report));
    }
    let gate = |gate: &GateResult| Block::Lead(format!("Gate {}:", gate.outcome.label()), gate.reason.clone());
    top.extend(report.gates.iter().map(gate));
    top.retain(|block| !block.is_empty());
    let title = format!("stallcheck: {}", if report.is_of_verify() { "verify" } else { verdict.bottleneck.label() });
    Document { title, top, setup: section("Setup", [Block::Facts(setup::facts(report))]), details: details.concat() }
}

fn verdict_of(report: &Report, causes: &[String]) -> Vec<Block> {
    let (findings, verdict) = (&report.findings, &report.findings.verdict);
    let mut top = vec![headline_of(report)];
    let ending = report.run.ending.message.as_deref().and_then(|message| message.lines().next());
    top.extend(verdict.caveats.iter().cloned().chain(ending.map(capitalised)).map(Block::Paragraph));
    top.extend([stage_table(report), bars(&findings.breakdown.full_step), Block::Paragraph(gains::epoch(verdict))]);
    top.extend([Block::Numbered(causes.to_vec()), Block::Paragraph(verdict.will_not_help.join(" "))]);
    top.extend(findings.answers.iter().map(|answer| Block::Lead(answer.question.clone(), answer.answer.clone())));
    top.extend(ranks(&findings.ranks));
    top.extend(findings.soak.iter().map(|soak| Block::Lead("Soak.".into(), soak.summary.clone())));
    let tuning = findings.tuning.iter().filter(|_| report.fix.is_none());
    top.extend(tuning.map(|tuning| Block::Lead("Tuning.".into(), gains::tuning(tuning))));
    top
}

fn details_of(report: &Report) -> [Vec<Block>; 7] {
    let (findings, verdict) = (&report.findings, &report.findings.verdict);
    let row = |upgrade: &Remedy| vec![upgrade.change.clone(), gains::predicted(upgrade.speedup, Some(verdict))];
    let in_worker = if report.run.facts.loader.workers > Some(0) { " in one worker" } else { "" };
    [
        section("What would help", [table(&["change", "predicted gain"], findings.what_would_help.iter().map(row))]),
        section(&format!("Inside the loader, for one batch{in_worker}"), [bars(&findings.breakdown.loader)]),
        section("Inside the step", [bars(&findings.breakdown.step)]),
        findings.model.as_ref().map(Model::sections).unwrap_or_default(),
        section("Evidence", [Block::Paragraph(verdict.evidence.join(" "))]),
        section("Notes", setup::notes(report).into_iter().map(Block::Paragraph)),
        section("The end of the script's output", [Block::Code(report.run.ending.output.clone())]),
    ]
}

fn headline_of(report: &Report) -> Block {
    let verdict = &report.findings.verdict;
    Block::Lead(format!("Bottleneck: {}.", verdict.bottleneck.label().to_uppercase()), verdict.summary.clone())
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Block {
    Block::Table([header.iter().map(|cell| cell.to_string()).collect()].into_iter().chain(rows).collect())
}

fn cell<T>(value: Option<T>, spell: impl FnOnce(T) -> String) -> String {
    value.map_or(ABSENT.into(), spell)
}

/// `148 +/- 4`.
pub fn milliseconds(figures: &StageFigures) -> String {
    let Some(mean) = figures.seconds_per_batch.map(|seconds| 1000.0 * seconds) else { return ABSENT.into() };
    let decimals = usize::from(mean < 100.0) + usize::from(mean < 10.0);
    let margin = figures.margin_seconds.map(|margin| format!(" +/- {:.decimals$}", 1000.0 * margin));
    format!("{mean:.decimals$}{}", margin.unwrap_or_default())
}

pub fn rate(per_second: f64) -> String {
    if per_second < 99.5 { format!("{per_second:.1}") } else { count(per_second.round() as u64) }
}

fn load_cells(load: &Load) -> [String; 3] {
    let disk = load.disk_bytes_per_second.or(load.requested_bytes_per_second);
    [cell(load.cpu_share, percent), cell(disk, bytes_per_second), cell(load.gpu_utilization, percent)]
}

fn stage_table(report: &Report) -> Block {
    if let Some(load) = &report.findings.observed {
        let row = ["observed".to_owned()].into_iter().chain(load_cells(load));
        return table(&["", "CPU", "disk", "GPU"], [row.collect()]);
    }
    let stages = report.findings.stages.each();
    let rows = stages.iter().map(|(stage, figures)| {
        let times = [stage.label().to_owned(), milliseconds(figures), cell(figures.samples_per_second, rate)];
        times.into_iter().chain(load_cells(&figures.load)).collect()
    });
    let measured = stages.iter().any(|(_, figures)| figures.seconds_per_batch.is_some());
    table(&["", "ms/batch", "samples/s", "CPU", "disk", "GPU"], rows.filter(|_| measured))
}

pub fn bars(parts: &[Part]) -> Block {
    let (shown, others) = parts.split_at(parts.len().min(PARTS_SHOWN));
    let named = shown.iter().map(|part| {
        let place = part.place.as_ref().filter(|_| part.share >= 0.1);
        let place = if_some(place, |place| format!(" ({})", place.beside(&part.name)));
        Bar { label: part.name.clone(), share: part.share, note: duration(part.seconds_per_batch) + &place }
    });
    let sum = |field: fn(&Part) -> f64| others.iter().map(field).sum();
    let rest =
        Bar { label: "smaller parts".into(), share: sum(|p| p.share), note: duration(sum(|p| p.seconds_per_batch)) };
    Block::Bars(named.chain([rest]).filter(|bar| bar.share >= 0.005).collect())
}

fn ranks(rows: &[RankRow]) -> [Block; 2] {
    let mut shown: Vec<&RankRow> = rows.iter().collect();
    let mut note = String::new();
    if rows.len() > 2 * RANKS_SHOWN {
        let own = |row: &RankRow| row.data_wait_seconds.unwrap_or(0.0) + row.own_step_seconds.unwrap_or(0.0);
        shown.sort_by(|a, b| own(b).total_cmp(&own(a)));
        shown.truncate(RANKS_SHOWN);
        note = format!("These are the slowest {RANKS_SHOWN} of {}. The JSON report has all.", rows.len());
    }
    let row = |row: &RankRow| {
        vec![
            format!("rank {}", row.rank),
            row.state.replace('_', " "),
            cell(row.data_wait_seconds, duration),
            cell(row.own_step_seconds, duration),
            cell(row.device.clone(), |device| device),
            cell(row.gpu_utilization, percent),
        ]
    };
    let header = ["", "state", "data wait", "own step", "device", "GPU"];
    [table(&header, shown.into_iter().map(row)), Block::Paragraph(note)]
}

fn trials(tuning: &Tuning) -> Vec<Block> {
    let (mut measured, mut swept, mut failed) = (Vec::new(), Vec::new(), Vec::new());
    for trial in &tuning.trials {
        measured.extend(trial.speedup.map(|gain| (format!("{gain:.2}x"), trial.change.clone())));
        failed.extend(trial.failure.iter().map(|why| Block::Paragraph(format!("{}: {why}.", trial.change))));
    }
    for point in &tuning.sweep {
        let label = format!("batch size {}{}", point.batch_size, if point.amp { ", --amp" } else { "" });
        let peak = cell(point.peak_memory_bytes, |peak| bytes(peak as f64));
        match &point.failure {
            Some(why) => failed.push(Block::Paragraph(format!("{label}: {why}."))),
            None => swept.push(vec![label, cell(point.samples_per_second, rate), peak]),
        }
    }
    [vec![Block::Facts(measured), table(&["cached batch", "samples/s", "peak memory"], swept)], failed].concat()
}
