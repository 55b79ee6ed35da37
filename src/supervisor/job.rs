//! What to measure, and how to start it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::images::{decode, folder};
use crate::launch::guard::Guard;
use crate::launch::probe::{Probe, ProbeOptions};
use crate::launch::{Launch, command};
use crate::recording::Engine;
use crate::recording::audit::AuditOptions;
use crate::recording::change::Change;
use crate::trainer;

/// With no `--budget`. Most runs end in a tenth of it, but steps of several seconds need it all.
const DEFAULT_BUDGET: Duration = Duration::from_secs(120);
/// Imports, downloads and compilation come before the first batch, and are not part of the budget.
const LONGEST_START: Duration = Duration::from_secs(3600);
const DEFAULT_PAUSE: Duration = Duration::from_secs(240);
const SHORTEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub enum Training {
    Script { command: Vec<OsString>, options: ProbeOptions },
    Images { options: trainer::Options, engine: Engine },
}

#[derive(Debug, Clone)]
pub struct Job {
    pub training: Training,
    pub budget: Option<Duration>,
    pub soak: Option<Duration>,
    pub goal: Goal,
    /// The launch ends early unless all of these are in force.
    pub expected: Vec<Change>,
    pub precision: Precision,
    pub cold: bool,
    pub trace: bool,
    pub share_gpu: bool,
    pub show_output: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Goal {
    Diagnose,
    /// Also try changes.
    Tune,
    /// For `fix`: also find the edits that would make them.
    Search(Searched),
    /// Only see which changes are in force.
    Check,
    /// Only time the full step. With `revisits`, on samples that a cache holds, as in the epochs after the first.
    Time {
        revisits: bool,
        meets_periodic_work: bool,
    },
}

/// What the earlier launches of `fix` have settled.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Searched {
    /// Against this same step.
    pub loader_is_tuned: bool,
    pub tried: Vec<Change>,
    /// Whether a cache has been added, which is to be measured as in the epochs after the first.
    pub revisits: bool,
}

/// How long to go on measuring.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Precision {
    /// Until the verdict is clear.
    Verdict,
    /// To a fixed precision.
    Gate,
    /// For longer still, since its error will be in every comparison with it.
    Baseline,
}

impl Job {
    pub fn tunes(&self) -> bool {
        matches!(self.goal, Goal::Tune | Goal::Search(_))
    }

    pub fn searched(&self) -> Option<&Searched> {
        if let Goal::Search(searched) = &self.goal { Some(searched) } else { None }
    }

    pub fn is_precise(&self) -> bool {
        self.precision != Precision::Verdict
    }

    pub fn budget(&self) -> Duration {
        self.budget.unwrap_or(DEFAULT_BUDGET)
    }

    /// How long a start may go on without reading.
    pub fn longest_pause(&self) -> Duration {
        self.budget.map_or(DEFAULT_PAUSE, |budget| budget.max(SHORTEST_PAUSE))
    }

    pub fn longest_start(&self) -> Duration {
        self.budget().max(LONGEST_START)
    }

    pub fn engine(&self) -> Engine {
        match self.training {
            Training::Script { .. } => Engine::Script,
            Training::Images { engine, .. } => engine,
        }
    }

    pub fn launch(&self, private_folder: &Path) -> Result<Launch> {
        let allowed = match &self.training {
            Training::Script { options, .. } => &options.allowed.paths[..],
            Training::Images { .. } => &[],
        };
        let guard = Guard::new(private_folder, allowed)?;
        let mut training_line = None;
        let (command, environment) = match &self.training {
            Training::Script { command, options } => {
                let finds_edits = self.searched().is_some();
                let revisits = matches!(
                    self.goal,
                    Goal::Time { revisits: true, .. } | Goal::Search(Searched { revisits: true, .. })
                );
                // The code after the training saves and cleans up, so it runs only where nothing can get past the guard.
                let runs_ending = guard.locked && options.allowed.is_nothing();
                let audit = options.audit.clone().map(|audit| AuditOptions { runs_ending, ..audit });
                let options = ProbeOptions { trace: self.trace, finds_edits, revisits, audit, ..options.clone() };
                let probe = Probe::unpack(private_folder, &options, &guard)?;
                let resolved = command::resolve(command, &probe, &guard)?;
                training_line = resolved.training_line;
                (resolved.command, probe.environment)
            }
            Training::Images { options, engine: Engine::Tch } => {
                let options = serde_json::to_string(options).context("the path of --data must be valid Unicode")?;
                (vec![std::env::current_exe()?.into(), trainer::COMMAND.into(), options.into()], Vec::new())
            }
            Training::Images { options, .. } => {
                let list = list_images(options, private_folder)?;
                let probe =
                    Probe::unpack(private_folder, &ProbeOptions { trace: self.trace, ..Default::default() }, &guard)?;
                (
                    vec![command::python()?.into(), probe.script("image_folder.py").into(), list.into()],
                    probe.environment,
                )
            }
        };
        Ok(Launch { command, environment, guard, training_line })
    }
}

/// Both engines take the same images from a folder, because both go by this one scan.
fn list_images(options: &trainer::Options, private_folder: &Path) -> Result<PathBuf> {
    let found = folder::scan(&options.data)?;
    let spelled = |path: &Path| path.to_str().map_or_else(|| json!(path.as_os_str().as_encoded_bytes()), Value::from);
    let images: Vec<(Value, u32)> = found.images.iter().map(|(path, class)| (spelled(path), *class)).collect();
    let options = trainer::Options { data: PathBuf::new(), ..options.clone() };
    let job =
        json!({ "options": options, "images": images, "classes": found.classes, "max_pixels": decode::MAX_PIXELS });
    let list = private_folder.join("images.json");
    std::fs::write(&list, job.to_string())
        .with_context(|| format!("cannot write {}; free some space", list.display()))?;
    Ok(list)
}
