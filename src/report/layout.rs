//! Lays a report out as a document.

use super::Report;
use super::document::{Bar, Block, Document, section};
use super::findings::{Cause, Part, RankRow, Tuning};
use super::fix::Fix;
use super::step::{Model, StepTrials};
use super::wording::{gains, setup, verify};
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::findings::{Load, StageFigures};
use crate::units::{bytes, bytes_per_second, capitalised, count, duration, percent, speedup};

/// More than these go into the details.
const CAUSES_ON_TOP: usize = 3;
const RANKS_SHOWN: usize = 4;
const PARTS_SHOWN: usize = 7;
pub const ABSENT: &str = "-";

pub fn of(report: &Report) -> Document {
    let (findings, verdict) = (&report.findings, &report.findings.verdict);
    let mut top = vec![headline_of(report)];
    let ending = report.run.ending.message.as_deref().and_then(|message| message.lines().next());
    top.extend(verdict.caveats.iter().cloned().chain(ending.map(capitalised)).map(Block::Paragraph));
    top.extend([stage_table(report), bars(&findings.breakdown.full_step), Block::Paragraph(gains::epoch(verdict))]);
    // Fresh launches may have disproved what a trial promised.
    let stands = |cause: &&Cause| report.fix.as_ref().is_none_or(|fix| fix.upholds(cause));
    let causes: Vec<String> = verdict.causes.iter().filter(stands).map(gains::cause).collect();
    let (first, later) = causes.split_at(causes.len().min(CAUSES_ON_TOP));
    top.extend([Block::Numbered(first.to_vec()), Block::Paragraph(verdict.will_not_help.join(" "))]);
    top.extend(findings.answers.iter().map(|answer| Block::Lead(answer.question.clone(), answer.answer.clone())));
    top.extend(ranks(&findings.ranks));
    top.extend(findings.soak.iter().map(|soak| Block::Lead("Soak.".into(), soak.summary.clone())));
    let tuning = findings.tuning.iter().filter(|_| report.fix.is_none());
    top.extend(tuning.map(|tuning| Block::Lead("Tuning.".into(), gains::tuning(tuning))));
    let fixed = report.fix.as_ref().filter(|fix| !fix.changes.is_empty());
    // Where changes were made, the advice has been followed or is listed as left.
    top.retain(|_| fixed.is_none());
    top.splice(..0, report.fix.iter().flat_map(|fix| fix.blocks(report.verify.as_ref())));
    if let Some(verify) = report.verify.as_ref().filter(|_| report.is_of_verify()) {
        top = [verify::results(verify)].into_iter().chain(verify::speed(verify)).collect();
    }
    top.extend(gates(report));
    top.retain(|block| !block.is_empty());

    let remedies = findings.what_would_help.iter().map(|remedy| vec![remedy.change.clone(), speedup(remedy.speedup)]);
    let in_worker = if report.run.facts.loader.workers > Some(0) { " in one worker" } else { "" };
    let step_trials = findings.step_trials.as_ref().map(StepTrials::sections).unwrap_or_default();
    let mut details = vec![
        report.fix.as_ref().map(Fix::details).unwrap_or_default(),
        section("Smaller causes", later.iter().cloned().map(Block::Paragraph)),
        section("Trials", findings.tuning.iter().flat_map(trials)),
        step_trials.clone(),
        section("What would help", [table(&["change", "predicted"], remedies)]),
        section(&format!("Inside the loader, for one batch{in_worker}"), [bars(&findings.breakdown.loader)]),
        section("Inside the step", [bars(&findings.breakdown.step)]),
        findings.model.as_ref().map(Model::sections).unwrap_or_default(),
        section("Evidence", [Block::Paragraph(verdict.evidence.join(" "))]),
        section("Notes", setup::notes(report).into_iter().map(Block::Paragraph)),
        section("The end of the script's output", [Block::Code(report.run.ending.output.clone())]),
    ];
    if fixed.is_some() {
        let tried = [section("Trials", findings.tuning.iter().flat_map(trials)), step_trials];
        details.splice(
            1..,
            [section("As it was written", [headline_of(report), stage_table(report)])].into_iter().chain(tried),
        );
    }
    if let Some(verify) = report.verify.as_ref().filter(|_| report.is_of_verify()) {
        let is_timed = verify.speedup.is_some() && verdict.bottleneck != Bottleneck::Inconclusive;
        let now = [headline_of(report), stage_table(report), Block::Numbered(first.to_vec())];
        details = vec![section("With the change", now.into_iter().filter(|_| is_timed))];
    }
    Document {
        title: format!("stallcheck: {}", if report.is_of_verify() { "verify" } else { verdict.bottleneck.label() }),
        top,
        setup: section("Setup", [Block::Facts(setup::facts(report))]),
        details: details.concat(),
    }
}

fn gates(report: &Report) -> impl Iterator<Item = Block> {
    report.gates.iter().map(|gate| Block::Lead(format!("Gate {}:", gate.outcome.label()), gate.reason.clone()))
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
        return table(
            &["", "CPU", "disk", "GPU"],
            [["observed".to_owned()].into_iter().chain(load_cells(load)).collect()],
        );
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
    let bar = |label: &str, share: f64, seconds: f64, place: String| Bar {
        label: label.into(),
        share,
        note: format!("{}{place}", duration(seconds)),
    };
    let place = |part: &Part| part.place_beside_name().filter(|_| part.share >= 0.1).map(|place| format!(" ({place})"));
    let named =
        shown.iter().map(|part| bar(&part.name, part.share, part.seconds_per_batch, place(part).unwrap_or_default()));
    let sum = |field: fn(&Part) -> f64| others.iter().map(field).sum();
    let lumped = (!others.is_empty())
        .then(|| bar("smaller parts", sum(|p| p.share), sum(|p| p.seconds_per_batch), String::new()));
    Block::Bars(named.chain(lumped).filter(|bar| bar.share >= 0.005).collect())
}

fn ranks(rows: &[RankRow]) -> Vec<Block> {
    let mut shown: Vec<&RankRow> = rows.iter().collect();
    let mut blocks = Vec::new();
    if rows.len() > 2 * RANKS_SHOWN {
        let own = |row: &RankRow| row.data_wait_seconds.unwrap_or(0.0) + row.own_step_seconds.unwrap_or(0.0);
        shown.sort_by(|a, b| own(b).total_cmp(&own(a)));
        shown.truncate(RANKS_SHOWN);
        blocks.push(Block::Paragraph(format!(
            "These are the slowest {RANKS_SHOWN} of {}. The JSON report has all.",
            rows.len()
        )));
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
    blocks.insert(0, table(&["", "state", "data wait", "own step", "device", "GPU"], shown.into_iter().map(row)));
    blocks
}

fn trials(tuning: &Tuning) -> Vec<Block> {
    let measured =
        tuning.trials.iter().filter_map(|trial| Some((trial.change.clone(), format!("{:.2}x", trial.speedup?))));
    let failed =
        tuning.trials.iter().filter_map(|trial| Some(format!("{}: {}.", trial.change, trial.failure.as_ref()?)));
    let label = |point: &crate::recording::SweepPoint| {
        format!("batch size {}{}", point.batch_size, if point.amp { ", --amp" } else { "" })
    };
    let swept = tuning.sweep.iter().filter(|point| point.failure.is_none()).map(|point| {
        vec![
            label(point),
            cell(point.samples_per_second, rate),
            cell(point.peak_memory_bytes, |peak| bytes(peak as f64)),
        ]
    });
    let unswept =
        tuning.sweep.iter().filter_map(|point| Some(format!("{}: {}.", label(point), point.failure.as_ref()?)));
    let tables = [
        Block::Facts(measured.map(|(change, gain)| (gain, change)).collect()),
        table(&["with free data", "samples/s", "peak memory"], swept),
    ];
    tables.into_iter().chain(failed.chain(unswept).map(Block::Paragraph)).collect()
}
