//! `stallcheck resize`: its options, its progress bar and its messages.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args, value_parser};
use indicatif::{ProgressBar, ProgressStyle};

use super::{Exit, output};
use crate::locks::lock;
use crate::resize::{self, Doubts, Event, FileResult, Options, Target};
use crate::supervisor::progress::Progress;
use crate::units::{bytes, count, counted, duration};

const RESIZED: &str = "Resized";
const UNCHANGED: &str = "Not resizable, and copied";

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("target").required(true)))]
pub struct Resize {
    /// The data set. It is only read
    #[arg(value_name = "SRC")]
    source: PathBuf,
    /// A new or empty folder, or that of an earlier run to resume
    #[arg(value_name = "DST")]
    destination: PathBuf,
    /// Pixels on the shorter side of each image. Smaller images are copied as they are
    #[arg(long, value_name = "N", group = "target", value_parser = value_parser!(u32).range(1..=65_535))]
    short_side: Option<u32>,
    /// Samples per second in each WAV file, such as 16000. Files at a lower rate are copied as they are
    #[arg(long, value_name = "HZ", group = "target", value_parser = value_parser!(u32).range(1000..=384_000))]
    sample_rate: Option<u32>,
    /// Make the copy although some files may count in pixels or samples. They are named, and copied as they are
    #[arg(long)]
    allow_unscaled: bool,
}

pub fn run(arguments: Resize, interrupted: &AtomicBool) -> Result<Exit> {
    let Resize { source, destination, short_side, sample_rate, allow_unscaled } = arguments;
    let target = short_side.map(Target::ShortSide).or(sample_rate.map(Target::SampleRate)).expect("clap requires one");
    let (source, destination) = (expand_home(source), expand_home(destination));
    let options = Options { source, destination, target, allows_unscaled: allow_unscaled };
    let summary = copy(&options, interrupted)?;
    summary.map_or(Ok(Exit::Interrupted), |summary| output::print(&summary).map(|()| Exit::Report))
}

/// With a progress bar. Gives the summary, or `None` if it was interrupted.
pub fn copy(options: &Options, interrupted: &AtomicBool) -> Result<Option<String>> {
    let (began, display) = (Instant::now(), Mutex::new(Display::new()?));
    let tell = |event: Event| lock(&display).take(event);
    let outcome = resize::run(options, &tell, interrupted);
    let display = lock(&display);
    display.bar.finish_and_clear();
    let doubts = outcome?;
    if interrupted.load(Ordering::Relaxed) {
        display.say("Interrupted. Run the same command again to resume.");
        return Ok(None);
    }
    if doubts.count > 0 && !options.allows_unscaled {
        bail!(
            "nothing was written, since the copy could be wrong:\n{}\nIf that does not matter to your training, or if you \
             will scale those files yourself, add --allow-unscaled.",
            list(&doubts)
        );
    }
    let summary = display.summary(options.target, began.elapsed().as_secs_f64());
    if doubts.count > 0 {
        display.say(&format!(
            "warning: these files were not scaled, and may no longer fit the {}s:",
            options.target.noun()
        ));
        list(&doubts).lines().for_each(|line| display.say(line));
    }
    if display.has_gaps {
        output::print(&summary)?;
        bail!("the files named above could not be read: check their permissions, and run this again");
    }
    Ok(Some(summary))
}

/// Reports print the home folder as `~`, which a shell leaves alone inside quotes, and on Windows always.
fn expand_home(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}

/// A bar on a terminal, and a line now and then in a log.
struct Display {
    bar: ProgressBar,
    log: Progress,
    /// By their label in the summary.
    files: BTreeMap<&'static str, u64>,
    bytes: u64,
    has_gaps: bool,
}

impl Display {
    fn new() -> Result<Display> {
        let style = ProgressStyle::with_template("[{wide_bar}] {human_pos} of {human_len} files, {eta} left")?;
        let bar = ProgressBar::no_length().with_style(style.progress_chars("#."));
        let display = Display { bar, log: Progress::new(false), files: BTreeMap::new(), bytes: 0, has_gaps: false };
        display.say("Looking through the files");
        Ok(display)
    }

    fn say(&self, line: &str) {
        self.bar.suspend(|| self.log.say(line));
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Began { files } => {
                self.bar.set_length(files);
                self.bar.reset();
            }
            Event::Finished { file, outcome, bytes } => {
                let (label, warning) = describe(&outcome);
                warning.iter().for_each(|warning| self.say(&format!("warning: {} {warning}", file.display())));
                *self.files.entry(label).or_default() += 1;
                self.bytes += bytes;
                self.has_gaps |= matches!(outcome, FileResult::Unreadable(_));
                self.bar.inc(1);
            }
            Event::Restored(file) => {
                self.say(&format!("warning: {} keeps its size, like the image of that name above", file.display()));
                self.files.entry(RESIZED).and_modify(|files| *files = files.saturating_sub(1));
                *self.files.entry(UNCHANGED).or_default() += 1;
            }
        }
        if self.bar.is_hidden() {
            let (done, files) = (self.bar.position(), self.bar.length().unwrap_or(0));
            self.log.show("Resizing", &format!("{} of {} files", count(done), count(files)));
        }
    }

    fn summary(&self, target: Target, seconds: f64) -> String {
        let resized = counted(self.files.get(RESIZED).map_or(0.0, |&files| files as f64), target.noun());
        let rest = self.files.iter().filter(|row| *row.0 != RESIZED);
        let lines: String = rest.map(|(label, &files)| format!("{label}: {}\n", count(files))).collect();
        format!("Resized {resized} in {}. The copy takes {}.\n{lines}", duration(seconds), bytes(self.bytes as f64))
    }
}

/// Its label in the summary, and any warning.
fn describe(outcome: &FileResult) -> (&'static str, Option<String>) {
    match outcome {
        FileResult::Resized => (RESIZED, None),
        FileResult::LabelsScaled => ("Label files scaled", None),
        FileResult::AlreadyThere => ("Done by an earlier run", None),
        FileResult::SmallEnough => ("Small enough, and copied", None),
        FileResult::OfAnotherKind => ("Other files copied", None),
        FileResult::Unchanged(why) => (UNCHANGED, Some(format!("cannot be resized, and is copied as it is: {why}"))),
        FileResult::LeftOut(why) => ("Left out", Some(format!("is left out: {why}"))),
        FileResult::Unreadable(why) => ("Left out", Some(format!("cannot be read: {why}"))),
    }
}

fn list(doubts: &Doubts) -> String {
    let named = doubts.named.iter().map(|(file, reason)| format!("  {} {reason}.", file.display()));
    let more = doubts.count - doubts.named.len() as u64;
    Vec::from_iter(named.chain((more > 0).then(|| format!("  And {} more.", count(more))))).join("\n")
}
