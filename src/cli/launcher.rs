//! Launches the versions that `fix` and `verify` ask for, and says how long is left.

use std::sync::atomic::AtomicBool;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::recording::Recording;
use crate::recording::audit::{Audit, AuditOptions};
use crate::supervisor;
use crate::supervisor::job::{Goal, Job, Precision, Training};
use crate::supervisor::progress::Progress;
use crate::units::duration;
use crate::verify::{Launcher, Version};

/// Seconds that a timed launch takes beyond its start.
const TIMING: f64 = 4.0;

pub struct RealLauncher<'a> {
    job: &'a Job,
    progress: Progress,
    interrupted: &'a AtomicBool,
    launches: usize,
    left: usize,
    /// What the next launch is likely to take, in seconds.
    usual: Option<f64>,
}

impl<'a> RealLauncher<'a> {
    pub fn new(job: &'a Job, interrupted: &'a AtomicBool) -> RealLauncher<'a> {
        RealLauncher { job, progress: Progress::new(!job.show_output), interrupted, launches: 0, left: 0, usual: None }
    }

    /// As `stallcheck run` does.
    pub fn diagnose(&mut self, version: &Version) -> Result<Recording> {
        self.run(version, if self.launches == 0 { self.job.goal.clone() } else { Goal::Diagnose })
    }

    /// The report is of the first launch, so only that one soaks, traces or measures for a gate.
    fn begin(&mut self, version: &Version, purpose: &str) -> Job {
        self.launches += 1;
        let subject = if version.is_changed { "with changes" } else { "as written" };
        let left = self.usual.filter(|_| self.left > 0).map(|usual| (usual * self.left as f64 / 5.0).ceil() * 5.0);
        let left = left.map(|seconds| format!(" About {} left, or more.", duration(seconds).replace(".0 s", " s")));
        self.progress.say(&format!("Launch {}, {subject}: {purpose}.{}", self.launches, left.unwrap_or_default()));
        self.left = self.left.saturating_sub(1).max(1);
        let mut job = Job { expected: version.expected.clone(), ..self.job.clone() };
        if self.launches > 1 {
            job = Job { soak: None, trace: false, precision: Precision::Verdict, ..job };
        }
        if let Training::Script { command, options } = &mut job.training {
            command.clone_from(&version.command);
            options.variables.clone_from(&version.variables);
            options.patched.clone_from(&version.files);
        }
        job
    }

    fn supervise(&mut self, job: &Job) -> Result<Recording> {
        let began = Instant::now();
        let recording = supervisor::run(job, &self.progress, self.interrupted)?.context("nothing ran")?;
        let is_timed = matches!(job.goal, Goal::Time { .. });
        let seconds = began.elapsed().as_secs_f64();
        let like_it = if is_timed { seconds } else { seconds - recording.ending.seconds.unwrap_or(0.0) + TIMING };
        self.usual = Some(self.usual.map_or(like_it, |usual| usual.midpoint(like_it)));
        Ok(recording)
    }
}

impl Launcher for RealLauncher<'_> {
    fn run(&mut self, version: &Version, goal: Goal) -> Result<Recording> {
        let purpose = match goal {
            Goal::Diagnose | Goal::Tune => "finding the bottleneck",
            Goal::Search(_) => "looking for changes",
            Goal::Check => "checking that the changes took effect",
            Goal::Time { .. } => "timing",
        };
        let job = Job { goal, ..self.begin(version, purpose) };
        self.supervise(&job)
    }

    fn audit(&mut self, version: &Version, audit: AuditOptions) -> Audit {
        let mut job = self.begin(version, "checking the results");
        if let Training::Script { options, .. } = &mut job.training {
            options.audit = Some(audit);
        }
        supervisor::audit(&job, &self.progress, self.interrupted)
    }

    fn expect(&mut self, launches: usize) {
        self.left = launches;
    }
}
