//! `stallcheck run`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};

use super::arguments::{EngineName, Images, Output, Run};
use super::output::replace;
use super::present::Additions;
use super::{Exit, complain, present};
use crate::images::synthetic;
use crate::launch::Keeper;
use crate::launch::guard::Allowed;
use crate::launch::probe::ProbeOptions;
use crate::recording::ending::Status;
use crate::recording::{Engine, Recording};
use crate::report::gates::Gates;
use crate::report::trace;
use crate::samplers::machine;
use crate::supervisor::job::{Goal, Job, Precision, Training};
use crate::supervisor::progress::Progress;
use crate::{supervisor, trainer};

/// Names a file that gets the raw recording, unredacted, for a bug report or a test fixture.
const RECORDING_VARIABLE: &str = "STALLCHECK_RECORDING";
const MOST_WORKERS_BY_DEFAULT: u32 = 8;

impl Run {
    /// Checks each path before anything runs, and loads the gates. `fix` writes a patch, and `verify` reads one.
    pub fn prepare(&self, reads: Option<&Path>, writes: Option<&PathBuf>) -> Result<Gates> {
        let inputs = Vec::from_iter(self.gates.baseline.as_deref().into_iter().chain(reads));
        self.output.check(&inputs, &[("--trace", self.trace.as_ref()), ("--patch", writes)])?;
        self.gates.load()
    }
}

pub fn run(arguments: Run, interrupted: &AtomicBool) -> Result<Exit> {
    let gates = arguments.prepare(None, None)?;
    let (job, _samples) = job(&arguments, &gates)?;
    let outcome = supervisor::run(&job, &Progress::new(!job.show_output), interrupted)?;
    let Some(recording) = outcome else {
        let _ = writeln!(std::io::stderr(), "This node is done. The one with rank 0 prints the report.");
        return Ok(Exit::Report);
    };
    conclude(recording, Additions::default(), &arguments, &gates)
}

/// With the keeper of any sample images.
pub fn job(arguments: &Run, gates: &Gates) -> Result<(Job, Option<Keeper>)> {
    let (training, samples) = match arguments.command.is_empty() {
        true => image_training(&arguments.images)?,
        false => {
            let allowed = Allowed {
                paths: arguments.script.allow_writes.clone(),
                programs: arguments.script.allow_program.clone(),
                hosts: arguments.script.allow_host.clone(),
                libraries: arguments.script.allow_library.clone(),
            };
            let options = ProbeOptions { loader: arguments.script.loader.clone(), allowed, ..ProbeOptions::default() };
            (Training::Script { command: arguments.command.clone(), options }, None)
        }
    };
    let Run { budget, soak, tune, cold, share_gpu, show_output, .. } = *arguments;
    let job = Job {
        training,
        budget,
        soak,
        goal: if tune { Goal::Tune } else { Goal::Diagnose },
        expected: Vec::new(),
        cold,
        trace: arguments.trace.is_some(),
        precision: match (arguments.precise, gates.any()) {
            (true, _) => Precision::Baseline,
            (false, true) => Precision::Gate,
            (false, false) => Precision::Verdict,
        },
        share_gpu,
        show_output,
    };
    gates.check_engine(job.engine())?;
    ensure!(!(job.trace && job.engine() == Engine::Tch), "--trace needs PyTorch's profiler: add --engine python");
    Ok((job, samples))
}

pub fn typed_command() -> Vec<String> {
    let typed = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    ["stallcheck".to_owned()].into_iter().chain(typed).collect()
}

/// Writes all that was asked for.
pub fn conclude(mut recording: Recording, additions: Additions, arguments: &Run, gates: &Gates) -> Result<Exit> {
    recording.command = typed_command();
    save_raw(&recording);
    if recording.ranks.is_empty() && additions.verify.is_none() {
        // With nothing measured there is no report, and an older one stays as it is.
        let ending = recording.ending;
        present::explain(&ending, &arguments.output)?;
        return Ok(if ending.status == Status::Interrupted { Exit::Interrupted } else { Exit::BrokeOff });
    }
    let traced = arguments.trace.as_deref().map(|path| save_trace(&recording, path, &arguments.output));
    let exit = present::recording(recording, additions, gates, &arguments.output)?;
    if exit == Exit::Interrupted { Ok(exit) } else { traced.transpose().map(|_| exit) }
}

fn save_trace(recording: &Recording, path: &Path, output: &Output) -> Result<()> {
    let redactor = output.redactor(&recording.command);
    let trace = trace::render(recording, &|text| redactor.quote(text));
    replace(path, trace.context("no trace was written, since the script did not get that far; give it more steps")?)
}

fn save_raw(recording: &Recording) {
    let Some(path) = std::env::var_os(RECORDING_VARIABLE) else { return };
    if let Err(error) =
        serde_json::to_vec(recording).map_err(std::io::Error::from).and_then(|json| std::fs::write(path, json))
    {
        complain(&[], &format!("cannot write to ${RECORDING_VARIABLE}: {error}"));
    }
}

/// With the keeper of the sample images' folder.
fn image_training(images: &Images) -> Result<(Training, Option<Keeper>)> {
    let has_tch = cfg!(feature = "tch");
    ensure!(
        has_tch || images.engine != Some(EngineName::Tch),
        "this build has no tch engine: use --engine python, or build with --features tch"
    );
    trainer::check_model(&images.model)?;
    let samples = images.synthetic.then(|| Keeper::start(false)).transpose()?;
    samples.iter().try_for_each(|keeper| synthetic::write(keeper.folder()))?;
    let data = images.data.as_deref().or(samples.as_ref().map(Keeper::folder)).context("give --data or --synthetic")?;
    let cores = || machine::describe().usable_cores().ceil() as u32;
    let options = trainer::Options {
        data: data.into(),
        model: images.model.clone(),
        batch_size: images.batch_size,
        workers: images.workers.unwrap_or_else(|| cores().min(MOST_WORKERS_BY_DEFAULT)),
        image_size: images.image_size,
        device: images.device.clone(),
        amp: images.amp,
    };
    let engine = if has_tch && images.engine != Some(EngineName::Python) { Engine::Tch } else { Engine::Python };
    Ok((Training::Images { options, engine }, samples))
}
