//! `stallcheck resize`: its options, its progress bar and its messages.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::{Args, value_parser};
use indicatif::{ProgressBar, ProgressStyle};

use super::{Exit, output};
use crate::resize::{self, Doubts, Event, FileResult, Options};
use crate::supervisor::progress::Progress;
use crate::units::{bytes, count, counted, duration};

#[derive(Debug, Args)]
pub struct Resize {
    /// The data set. It is only read
    #[arg(value_name = "SRC")]
    source: PathBuf,
    /// A new or empty folder, or that of an earlier run to resume
    #[arg(value_name = "DST")]
    destination: PathBuf,
    /// Pixels on the shorter side of each image. Smaller images are copied as they are
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=65_535))]
    short_side: u32,
    /// Make the copy although some files may depend on the images' sizes. They are named, and copied as they are
    #[arg(long)]
    allow_unscaled: bool,
}

pub fn run(
    Resize { source, destination, short_side, allow_unscaled }: Resize,
    interrupted: &AtomicBool,
) -> Result<Exit> {
    let (source, destination) = (expand_home(source), expand_home(destination));
    let options = Options { source, destination, short_side, allows_unscaled: allow_unscaled };
    let (began, display) = (Instant::now(), Mutex::new(Display::new()?));
    let tell = |event: Event| display.lock().unwrap_or_else(PoisonError::into_inner).take(event);
    let outcome = resize::run(&options, &tell, interrupted);
    let display = display.into_inner().unwrap_or_else(PoisonError::into_inner);
    display.bar.finish_and_clear();
    let doubts = outcome?;
    if interrupted.load(Ordering::Relaxed) {
        display.say("Interrupted. Run the same command again to resume.");
        return Ok(Exit::Interrupted);
    }
    if doubts.count > 0 && !allow_unscaled {
        bail!(
            "nothing was written, since the copy could be wrong:\n{}\nIf that does not matter to your training, or if you \
             will scale those files yourself, add --allow-unscaled.",
            list(&doubts)
        );
    }
    let tally = &display.tally;
    output::print(&tally.summary(began.elapsed().as_secs_f64()))?;
    if doubts.count > 0 {
        display.say("warning: these files were not scaled, and may no longer fit the images:");
        list(&doubts).lines().for_each(|line| display.say(line));
    }
    ensure!(
        tally.unreadable == 0,
        "the copy lacks what could not be read, named above: check its permissions, and run the same command again"
    );
    Ok(Exit::Report)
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
    tally: Tally,
}

impl Display {
    fn new() -> Result<Display> {
        let style = ProgressStyle::with_template("[{wide_bar}] {human_pos} of {human_len} files, {eta} left")?;
        let bar = ProgressBar::no_length().with_style(style.progress_chars("#."));
        let display = Display { bar, log: Progress::new(false), tally: Tally::default() };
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
                if let Some(warning) = warning(&outcome) {
                    self.say(&format!("warning: {} {warning}", file.display()));
                }
                self.tally.add(&outcome, bytes);
                self.bar.inc(1);
            }
            Event::Restored(file) => {
                self.say(&format!("warning: {} keeps its size, like the image of that name above", file.display()));
                self.tally.resized = self.tally.resized.saturating_sub(1);
                self.tally.unchanged += 1;
            }
        }
        if self.bar.is_hidden() {
            let (done, files) = (self.bar.position(), self.bar.length().unwrap_or(0));
            self.log.show("Resizing", &format!("{} of {} files", count(done), count(files)));
        }
    }
}

#[derive(Default)]
struct Tally {
    resized: u64,
    small_enough: u64,
    labels_scaled: u64,
    not_images: u64,
    unchanged: u64,
    already_there: u64,
    left_out: u64,
    unreadable: u64,
    bytes: u64,
}

impl Tally {
    fn add(&mut self, outcome: &FileResult, bytes: u64) {
        *match outcome {
            FileResult::Resized => &mut self.resized,
            FileResult::SmallEnough => &mut self.small_enough,
            FileResult::LabelsScaled => &mut self.labels_scaled,
            FileResult::NotAnImage => &mut self.not_images,
            FileResult::Unchanged(_) => &mut self.unchanged,
            FileResult::AlreadyThere => &mut self.already_there,
            FileResult::LeftOut(_) => &mut self.left_out,
            FileResult::Unreadable(_) => &mut self.unreadable,
        } += 1;
        self.bytes += bytes;
    }

    fn summary(&self, seconds: f64) -> String {
        let (images, size) = (counted(self.resized as f64, "image"), bytes(self.bytes as f64));
        let rest = [
            ("Label files scaled", self.labels_scaled),
            ("Done by an earlier run", self.already_there),
            ("Small enough, and copied", self.small_enough),
            ("Not resizable, and copied", self.unchanged),
            ("Other files copied", self.not_images),
            ("Left out", self.left_out + self.unreadable),
        ];
        let lines = rest.iter().filter(|row| row.1 > 0).map(|(name, files)| format!("{name}: {}\n", count(*files)));
        format!("Resized {images} in {}. The copy takes {size}.\n{}", duration(seconds), lines.collect::<String>())
    }
}

fn warning(outcome: &FileResult) -> Option<String> {
    match outcome {
        FileResult::Unchanged(reason) => Some(format!("cannot be resized, and is copied as it is: {reason}")),
        FileResult::LeftOut(reason) => Some(format!("is left out: {reason}")),
        FileResult::Unreadable(reason) => Some(format!("cannot be read: {reason}")),
        FileResult::Resized
        | FileResult::SmallEnough
        | FileResult::LabelsScaled
        | FileResult::NotAnImage
        | FileResult::AlreadyThere => None,
    }
}

fn list(doubts: &Doubts) -> String {
    let named = doubts.named.iter().map(|(file, reason)| format!("  {} {reason}.", file.display()));
    let more = doubts.count - doubts.named.len() as u64;
    Vec::from_iter(named.chain((more > 0).then(|| format!("  And {} more.", count(more))))).join("\n")
}
