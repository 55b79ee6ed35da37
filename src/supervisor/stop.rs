//! The ways in which a run can end early, and what to tell the user about each.

use crate::launch::command::without_launcher;
use crate::launch::{crash_name, signal_name};
use crate::protocol::{Candidate, Fault};
use crate::recording::ending::{Ending, Status};
use crate::units::counted;

#[derive(Debug, Clone, PartialEq)]
pub enum Stop {
    Interrupted,
    /// The budget is spent. With the line that the script was on.
    OutOfTime(Option<String>),
    /// The same, with nothing happening: who is stuck, and where.
    Hung(String),
    Finished,
    /// The same, where the number of its steps is known.
    FinishedAfter(u64),
    Failed {
        who: String,
        fault: Fault,
        message: String,
    },
    Exited {
        who: String,
        code: Option<i32>,
        signal: Option<i32>,
    },
    /// These ranks, on another node, no longer answer.
    NodeLost(String),
    NoLoader {
        why: NoLoader,
        candidates: Vec<Candidate>,
    },
    /// This command trains, or may, without the probe.
    Unprobed(String),
    /// The disk under this temporary folder has no room left.
    ScratchFull(String),
    /// Another loader has turned out to be the training loader.
    Reselected,
}

#[derive(Debug, Clone, PartialEq)]
pub enum NoLoader {
    Ended,
    /// With the line that the script was on.
    TimedOut(Option<String>),
}

impl Stop {
    pub fn usage(message: String) -> Stop {
        Stop::Failed { who: String::new(), fault: Fault::Usage, message }
    }

    /// `stage` is what was running, and `output` the end of what the workload printed.
    pub fn ending(&self, stage: &str, output: Vec<String>) -> Ending {
        let stage = stage.trim_start_matches("inside ");
        let hint = |message: &str| hint(&format!("{}\n{message}", output.join("\n")), stage);
        let (status, message, shows_output) = match self {
            Stop::Interrupted => (Status::Interrupted, format!("interrupted during {stage}"), false),
            Stop::OutOfTime(place) => {
                let place = place.as_ref().map(|place| format!(", at {place}")).unwrap_or_default();
                (
                    Status::OutOfTime,
                    format!("the budget ran out during {stage}{place}. A longer --budget gets the rest."),
                    false,
                )
            }
            Stop::Finished => {
                let remedy = "To get the rest, give it more epochs or steps.";
                (Status::ScriptEnded, format!("the script ended during {stage}. {remedy}"), false)
            }
            Stop::FinishedAfter(steps) => {
                let steps = counted(*steps as f64, "step");
                let message = match stage {
                    START_UP => format!("the script ended after only {steps}, too few to measure. To get a verdict"),
                    _ => format!("the script ended after {steps}, during {stage}. To get the rest"),
                };
                (Status::ScriptEnded, format!("{message}, give it more epochs or steps."), false)
            }
            Stop::Failed { fault: Fault::Usage, message, .. } => (Status::BrokeOff, message.clone(), false),
            Stop::Failed { fault: Fault::Probe, message, .. } => {
                let apology = "This is a fault in stallcheck, not in your script. Please report it";
                (
                    Status::BrokeOff,
                    format!("the probe failed during {stage}. {apology}:\n{}", message.trim_end()),
                    false,
                )
            }
            Stop::Failed { who, fault, message } => {
                let what = if *fault == Fault::OutOfMemory { "ran out of memory" } else { "failed" };
                (Status::BrokeOff, format!("{who} {what} during {stage}: {message}{}", hint(message)), true)
            }
            Stop::Exited { who, code, signal } => {
                let how = match (code, signal) {
                    // A shell reports its child's signal as 128 and its number.
                    (_, Some(9)) | (Some(137), _) => "was killed (SIGKILL), most likely for lack of memory,".into(),
                    (_, Some(signal)) => format!("was ended by {}", signal_name(*signal)),
                    (Some(code), _) if let Some(crash) = crash_name(*code) => format!("crashed with {crash}"),
                    (Some(code), _) => format!("exited with status {code}"),
                    (None, None) => "was killed or crashed, perhaps for lack of memory,".into(),
                };
                (Status::BrokeOff, format!("{who} {how} during {stage}.{}", hint("")), true)
            }
            Stop::Hung(stuck) => (
                Status::BrokeOff,
                format!("the run hung during {stage}: {stuck}. If it is only slow, give a longer --budget."),
                true,
            ),
            Stop::NodeLost(who) => (
                Status::BrokeOff,
                format!("{who}, on another node, stopped answering during {stage}. See that node's output."),
                false,
            ),
            Stop::NoLoader { why, candidates } => (Status::BrokeOff, no_loader(why, candidates) + &hint(""), true),
            Stop::Unprobed(command) => {
                let message = format!(
                    "{command} was stopped during {stage}, because it did not load stallcheck's probe and so had no write \
                     guard. Start Python without -I, -E or -S, keep PYTHONPATH, and run stallcheck inside any container."
                );
                (Status::BrokeOff, message, true)
            }
            Stop::ScratchFull(place) => (
                Status::BrokeOff,
                format!("the temporary folder {place} filled up during {stage}. {SCRATCH_FULL}"),
                true,
            ),
            Stop::Reselected => (
                Status::BrokeOff,
                "the script keeps changing its training loader. Name one with --loader.".into(),
                false,
            ),
        };
        Ending { status, message: Some(message), output: if shows_output { output } else { Vec::new() }, seconds: None }
    }

    /// Where the write guard may be why the script failed. `held_back` is what did not reach a server.
    pub fn about_guard(&self, stage: &str, held_back: &[String], training_line: Option<&str>) -> String {
        let has_exited = matches!(self, Stop::Exited { .. } | Stop::NoLoader { why: NoLoader::Ended, .. });
        let has_raised = matches!(self, Stop::Failed { fault, .. } if !matches!(fault, Fault::Usage | Fault::Probe));
        let request = held_back.iter().rev().find_map(|request| Some((request, held_back_host(request)?)));
        let for_server = request.filter(|_| has_exited || has_raised).map(|(request, host)| {
            format!(
                "\nThe write guard held back {request}, and made up its answer. If the script needs the real one, and \
                 may change what is stored there, add --allow-host {host}."
            )
        });
        let for_launcher = training_line.filter(|_| (has_exited || has_raised) && stage == START_UP).map(|line| {
            format!(
                "\nUnder the write guard a launcher cannot unpack, copy or remove files, nor enter a folder that it has \
                 made. If that is the cause: {}",
                without_launcher(line)
            )
        });
        for_server.into_iter().chain(for_launcher).collect()
    }
}

/// From `POST https://host:port/path`. What went to an object store has no verb.
fn held_back_host(request: &str) -> Option<&str> {
    let (verb_and_scheme, rest) = request.split_once("://")?;
    rest.split(['/', ':']).next().filter(|_| verb_and_scheme.contains(' '))
}

/// Whether an error is torch.distributed's own word that another rank is gone. A script's network error is not.
pub fn lost_a_peer(message: &str) -> bool {
    let signs = ["gloo/transport", "gloo\\transport", "DistNetworkError", "ncclRemoteError", "remote process exit"];
    signs.iter().any(|sign| message.contains(sign))
}

fn hint(text: &str, stage: &str) -> String {
    let text = text.to_lowercase();
    let has = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
    let hint = if has(&["eoferror: eof when reading"]) {
        "It asked for input on stdin, which stallcheck does not give: pass the answer as an argument."
    } else if has(&["bus error", "shared memory (shm)", "unable to write to file </torch_", "allocate shared memory"]) {
        "/dev/shm is too small for the workers' batches: enlarge it (docker run --shm-size), or use fewer workers."
    } else if has(&["out of memory", "memoryerror", "killed by signal: killed"]) && !has(&["--batch-size"]) {
        "Memory ran out: lower the batch size or the number of workers."
    } else if has(&["no space left on device", "disk quota exceeded", "not enough space on the disk"]) {
        SCRATCH_FULL
    } else if has(&["permissionerror", "permission denied"]) {
        // Never --allow-writes: the refused write may be one that would have destroyed something.
        "The write guard refuses the writes that it cannot divert: a launch script's, another program's or a C \
         library's. If this was one, leave that step out for this run; data that it unpacks can be unpacked \
         beforehand. In place of a launch script, give stallcheck the python or torchrun line alone."
    } else if has(&["no module named 'torch"]) {
        "Activate the environment that has PyTorch, then run stallcheck again."
    } else if stage.contains("cached") {
        "That stage repeats one batch, which may be what the script objects to."
    } else {
        return String::new();
    };
    format!("\n{hint}")
}

const SCRATCH_FULL: &str =
    "The run keeps what the script writes in the temporary folder: free some space, or set TMPDIR to a larger disk.";

pub const START_UP: &str = "start-up";

fn no_loader(why: &NoLoader, candidates: &[Candidate]) -> String {
    let what = match why {
        NoLoader::Ended => {
            "the script ended during start-up, and never trained: it made no backward pass and no optimizer step. \
             Check that these arguments start the training."
        }
        NoLoader::TimedOut(place) => &format!(
            "no training loader showed up during start-up{}. Check that its data is there and not empty. If the script \
             is only slow to start, give a longer --budget.",
            place.as_ref().map(|place| format!(", which was last at {place}")).unwrap_or_default()
        ),
    };
    let lines: String =
        candidates.iter().map(|one| format!("\n    --loader {}    ({})", one.name, one.place)).collect();
    match lines.is_empty() {
        true => format!("{what}\nIf it trains without PyTorch, name what makes its batches with --loader NAME."),
        false => {
            format!("{what}\nIf it trains without PyTorch, name what makes its batches. The likeliest first:{lines}")
        }
    }
}
