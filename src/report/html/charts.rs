//! The page's charts. Their labels are HTML around a stretched drawing, so that they stay readable on a phone.

use maud::{Markup, html};

use super::bar;
use crate::recording::timing::Stage;
use crate::recording::usage::Moment;
use crate::report::findings::Tuning;
use crate::report::step::Model;
use crate::report::wording::step::module_name;
use crate::report::{Report, Span, layout};
use crate::units::{bytes_per_second, counted, duration, percent};

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;

pub fn of(report: &Report) -> String {
    let soak = report.findings.soak.as_ref().map(|soak| {
        let end = ["0 s".into(), duration(soak.seconds)];
        Plot { title: "Time per batch", lines: vec![soak.series.clone()], floor: 0.0, top: duration, ends: end }
            .draw(&[])
    });
    let sections = [
        ("Stages, with 95% intervals", stages(report)),
        ("The step, part by part", report.findings.model.as_ref().map(step_parts).unwrap_or_default()),
        ("Over time", timelines(report)),
        ("The soak", soak.unwrap_or_default()),
        ("Tuning", report.findings.tuning.as_ref().map(tuning).unwrap_or_default()),
    ];
    let drawn = sections.into_iter().filter(|(_, body)| !body.0.is_empty());
    html! { @for (title, body) in drawn { h2 { (title) } "\n" (body) "\n" } }.into_string()
}

fn class(stage: Stage) -> &'static str {
    match stage {
        Stage::FullStep => "full",
        Stage::LoaderOnly => "loader",
        Stage::CachedBatch => "cached",
    }
}

fn stages(report: &Report) -> Markup {
    let each = report.findings.stages.each();
    let upper =
        each.iter().filter_map(|(_, figures)| Some(figures.seconds_per_batch? + figures.margin_seconds.unwrap_or(0.0)));
    let longest = upper.fold(f64::MIN_POSITIVE, f64::max);
    let draw = each.iter().filter_map(|(stage, figures)| {
        let mean = figures.seconds_per_batch? / longest;
        let interval = figures.margin_seconds.map(|margin| (mean - margin / longest, mean + margin / longest));
        Some(bar(stage.label(), &format!("{} ms", layout::milliseconds(figures)), class(*stage), mean, interval))
    });
    html! { @for bar in draw { (bar) } }
}

/// The step from left to right, as it runs: forward, backward, the optimizer and the rest.
fn step_parts(model: &Model) -> Markup {
    let (shown, others) = model.largest_modules();
    let forward = shown.iter().map(|row| ("full", format!("{}, forward", module_name(row)), row.forward_seconds));
    let backward = shown.iter().map(|row| ("cached", format!("{}, backward", module_name(row)), row.backward_seconds));
    let lumps = [("loader", "optimizer", model.optimizer_seconds), ("other", "the rest", others + model.rest_seconds)];
    let parts = forward.chain(backward).chain(lumps.map(|(class, name, seconds)| (class, name.into(), seconds)));
    let legend = [("full", "forward"), ("cached", "backward"), ("loader", "optimizer"), ("other", "the rest")];
    html! {
        @if !shown.is_empty() && model.seconds() > 0.0 {
            div.strip {
                @for (class, name, seconds) in parts {
                    @let width = format!("width:{:.1}%", 100.0 * seconds / model.seconds());
                    b class=(class) style=(width) title={ (name) ": " (duration(seconds)) } { (name) }
                }
            }
            p.legend { @for (class, name) in legend { span { b class=(class) {} (name) } } }
        }
    }
}

fn timelines(report: &Report) -> Markup {
    let (moments, spans) = (&report.timeline.moments, &report.timeline.stages);
    let line = |value: &dyn Fn(&Moment) -> Option<f64>| {
        moments.iter().filter_map(|m| Some((m.at, value(m)?))).collect::<Vec<_>>()
    };
    let gpus =
        (0..report.machine.gpus.len()).map(|index| line(&|moment| moment.gpus.get(index)?.utilization)).collect();
    let ends = [moments.first(), moments.last()].map(|moment| duration(moment.map_or(0.0, |moment| moment.at)));
    let plot = |title, lines, floor, top| Plot { title, lines, floor, top, ends: ends.clone() }.draw(spans);
    let plots = [
        plot("CPU", vec![line(&|moment| moment.cpu_cores)], report.machine.usable_cores(), |cores| {
            counted(cores, "core")
        }),
        plot("Disk", vec![line(&|moment| moment.disk_bytes_per_second)], 1e6, bytes_per_second),
        plot("GPU", gpus, 1.0, percent),
    ];
    html! {
        @if !spans.is_empty() && plots.iter().any(|plot| !plot.0.is_empty()) {
            p.legend {
                @for (stage, _) in report.findings.stages.each() { span { b class=(class(stage)) {} (stage.label()) } }
                small { "Start-up and trials are not shaded." }
            }
        }
        @for plot in plots { (plot) }
    }
}

fn tuning(tuning: &Tuning) -> Markup {
    let best = tuning.trials.iter().filter_map(|trial| trial.speedup).fold(1.0, f64::max);
    let tried = tuning.trials.iter().filter_map(|trial| Some((trial.change.as_str(), trial.speedup?)));
    let bars = [("as written", 1.0)]
        .into_iter()
        .chain(tried)
        .map(|(change, gain)| bar(change, &format!("{gain:.2}x"), "", gain / best, None));
    let own_precision = tuning.sweep.iter().filter(|point| point.amp == tuning.sweep[0].amp);
    let mut rates: Vec<(f64, f64)> =
        own_precision.filter_map(|p| Some((p.batch_size.into(), p.samples_per_second?))).collect();
    rates.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ends = [rates.first(), rates.last()].map(|point| format!("batch size {}", point.map_or(0.0, |point| point.0)));
    let curve = Plot { title: "Samples/s on a cached batch", lines: vec![rates], floor: 0.0, top: layout::rate, ends };
    html! { @for bar in bars { (bar) } (curve.draw(&[])) }
}

struct Plot {
    title: &'static str,
    lines: Vec<Vec<(f64, f64)>>,
    /// The scale reaches at least this.
    floor: f64,
    top: fn(f64) -> String,
    ends: [String; 2],
}

impl Plot {
    fn draw(&self, spans: &[Span]) -> Markup {
        let points = || self.lines.iter().flatten();
        let (left, right) =
            points().fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), p| (low.min(p.0), high.max(p.0)));
        let top = points().fold(self.floor, |top, point| top.max(point.1));
        if right <= left || top <= 0.0 {
            return Markup::default();
        }
        let x = |at: f64| WIDTH * ((at - left) / (right - left)).clamp(0.0, 1.0);
        let point =
            |&(at, value): &(f64, f64)| format!("{:.1},{:.1}", x(at), HEIGHT - 2.0 - (HEIGHT - 4.0) * value / top);
        let view = format!("0 0 {WIDTH} {HEIGHT}");
        html! {
            figure {
                figcaption { span { (self.title) } small { "0 to " ((self.top)(top)) } }
                svg viewBox=(view) preserveAspectRatio="none" role="img" aria-label=(self.title) {
                    @for span in spans {
                        @let width = format!("{:.1}", (x(span.to) - x(span.from)).max(0.0));
                        rect class=(class(span.stage)) x=(format!("{:.1}", x(span.from))) width=(width) height="100%" {}
                    }
                    @for line in &self.lines {
                        polyline points=(line.iter().map(point).collect::<Vec<_>>().join(" ")) {}
                    }
                }
                div { small { (self.ends[0]) } small { (self.ends[1]) } }
            }
        }
    }
}
