//! How long a recording of 512 ranks takes to become a report in every form. Fails at one second.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/recordings/simulation.rs"]
mod simulation;

use std::time::Instant;

use stallcheck::report::html::{self, charts};
use stallcheck::report::redact::{Identity, Redactor};
use stallcheck::report::{Report, layout, markdown, text};

fn main() -> anyhow::Result<()> {
    let recording = simulation::job(512, simulation::CPU_BOUND);
    let began = Instant::now();
    let redactor = Redactor::new(Some(Identity::default()), &recording.command, std::iter::empty());
    let report = redactor.clean_report(&Report::quoting(&recording, &|text| redactor.quote(text)))?;
    let document = layout::of(&report);
    let json = serde_json::to_string_pretty(&report)?;
    let forms = [
        text::render(&document, false),
        markdown::render(&document),
        html::render(&document, &charts::of(&report)),
        json,
    ];
    let seconds = began.elapsed().as_secs_f64();
    println!(
        "512 ranks: {seconds:.2} s, for text, Markdown, HTML and JSON of {:?} bytes",
        forms.map(|form| form.len())
    );
    anyhow::ensure!(seconds < 1.0, "over a second");
    Ok(())
}
