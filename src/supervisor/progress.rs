//! Shows on stderr what is running: one live line on a terminal, plain lines elsewhere.

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::locks::lock;

/// In a log, the same stage gets a new line no more often than this.
const REPEAT_EVERY: Duration = Duration::from_secs(10);

pub struct Progress {
    bar: Option<ProgressBar>,
    last: Mutex<(String, Instant)>,
    log: Mutex<Box<dyn Write + Send>>,
    said: Mutex<HashSet<String>>,
}

impl Progress {
    /// `live` is false where the script's own output shares the terminal.
    pub fn new(live: bool) -> Progress {
        let is_capable = std::io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let bar = (live && is_capable).then(|| {
            let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}");
            let bar = ProgressBar::new_spinner()
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()).tick_chars("|/-\\ "));
            bar.enable_steady_tick(Duration::from_millis(200));
            bar
        });
        let mut progress = Progress::logging_to(std::io::stderr());
        progress.bar = bar;
        progress
    }

    /// Plain lines only.
    pub fn logging_to(log: impl Write + Send + 'static) -> Progress {
        Progress {
            bar: None,
            last: Mutex::new((String::new(), Instant::now())),
            log: Mutex::new(Box::new(log)),
            said: Mutex::default(),
        }
    }

    pub fn show(&self, stage: &str, detail: &str) {
        let line = if detail.is_empty() { stage.to_owned() } else { format!("{stage}: {detail}") };
        if let Some(bar) = &self.bar {
            return bar.set_message(line);
        }
        let mut last = lock(&self.last);
        if last.0 != stage || last.1.elapsed() > REPEAT_EVERY {
            *last = (stage.to_owned(), Instant::now());
            self.say(&line);
        }
    }

    /// Names the stage at once on a terminal. A log waits for its first rate.
    pub fn begin(&self, stage: &str) {
        if let Some(bar) = self.bar.as_ref().filter(|bar| !bar.message().starts_with(stage)) {
            bar.set_message(stage.to_owned());
        }
    }

    /// For what holds for every launch.
    pub fn say_once(&self, line: &str) {
        if lock(&self.said).insert(line.into()) {
            self.say(line);
        }
    }

    pub fn say(&self, line: &str) {
        let line: String = line.chars().filter(|letter| !letter.is_control()).collect();
        match &self.bar {
            Some(bar) => bar.println(line),
            None => drop(writeln!(lock(&self.log), "{line}")),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
