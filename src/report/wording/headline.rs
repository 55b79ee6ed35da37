//! The verdict, with its caveats and its grounds.

use super::{Wording, loops};
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::case::verdict::Doubt;
use crate::diagnosis::causes::Cause;
use crate::diagnosis::estimate::Estimate;
use crate::diagnosis::evidence::periodic::Beat;
use crate::diagnosis::findings::caveats::{Caveat, Ground, LaterEpochs, Length};
use crate::diagnosis::findings::headline::{Headline, InVain, StepLimit, Summary};
use crate::diagnosis::findings::observed::Observation;
use crate::report::findings::Verdict;
use crate::units::{bytes, bytes_per_second, count, counted, decimal, duration, percent};

impl Bottleneck {
    pub fn label(self) -> &'static str {
        match self {
            Bottleneck::DataLoading => "data loading",
            Bottleneck::DiskIo => "disk I/O",
            Bottleneck::Compute => "compute",
            Bottleneck::Inconclusive => "inconclusive",
        }
    }
}

impl Wording<'_> {
    pub(super) fn verdict(&self, headline: &Headline, causes: &[Cause]) -> Verdict {
        Verdict {
            bottleneck: headline.bottleneck,
            grade: Some(headline.grade),
            limited_by: headline.limited_by,
            stall_share: headline.stall.map(|stall| stall.mean),
            stall_share_margin: headline.stall.and_then(|stall| stall.margin),
            max_speedup: headline.max_speedup,
            epoch_seconds: headline.epoch_seconds,
            epoch_seconds_with_free_data: headline.epoch_seconds_with_free_data,
            summary: summary(headline),
            caveats: headline.caveats.iter().map(|caveat| self.caveat(caveat)).collect(),
            evidence: headline.grounds.iter().map(|ground| self.ground(ground)).collect(),
            causes: causes.iter().map(|cause| self.cause(cause)).collect(),
            will_not_help: headline.will_not_help.iter().map(in_vain).collect(),
        }
    }

    fn caveat(&self, caveat: &Caveat) -> String {
        let not_yours = |whose| format!("This was {whose}, not yours. For yours: stallcheck run -- python train.py");
        match caveat {
            Caveat::TunedLoader => not_yours("stallcheck's tuned loader"),
            Caveat::StockLoader => not_yours("the stock torchvision loader"),
            Caveat::LaterEpochs(outlook) => later_epochs(outlook),
            Caveat::WarmedUp { seconds_per_batch_at_first: seconds } => {
                format!("At first a batch took {}. The verdict is about the time after that.", duration(*seconds))
            }
            Caveat::ColdFailed { reason } => {
                format!("--cold did not work, so cached files may flatter the disk: {}.", self.quote(reason))
            }
            Caveat::OnlyCachedSamples => {
                "The data does not fit in memory, but these samples were cached. Check the disk with --cold.".into()
            }
            Caveat::UnexplainedWait { wait, unexplained } => format!(
                "The loader's parts do not explain {} of the {} wait for each batch, so none of them is blamed. \
                 --tune measures what other settings would gain.",
                duration(*unexplained),
                duration(*wait)
            ),
            Caveat::FedFromOutside => {
                "Other processes fill the queue. What they spend their time on is not seen, so no cause is named."
                    .into()
            }
            Caveat::DuplicatedSamples => {
                "The stream never calls get_worker_info(), so each worker may be yielding the same samples.".into()
            }
            Caveat::WorkersOverridden(setting) => format!(
                "On this machine {} overrides {}{}, so setting that changes nothing.",
                self.quote(&setting.package),
                self.quote(&setting.name),
                self.located(setting.overridden_at.as_ref())
            ),
            Caveat::CacheMayFill => {
                "The pipeline has .cache(), which fills only once an epoch is read to its end, so this may hold for the \
                 first epoch alone. To measure later ones, read the pipeline through once before fit."
                    .into()
            }
            Caveat::OnlySampled(generator) => self.sampled(generator.as_deref()),
            Caveat::NotReached(work) => self.not_reached(work),
            Caveat::EpochEndUnfinished(seconds) => format!(
                "The work between two epochs was still going on after {}, and the times count only that much of it. \
                 --soak runs through it.",
                duration(*seconds)
            ),
            Caveat::OnlyObserved => {
                "Observed, not staged: the job was not touched, so there is no stall share and no gain to predict."
                    .into()
            }
            Caveat::GpusShared => {
                "Several processes use the GPUs, so their load cannot be put down to this job.".into()
            }
        }
    }
}

fn summary(headline: &Headline) -> String {
    let stall = headline.stall.unwrap_or(Estimate { mean: 0.0, margin: None });
    let share = percent(stall.mean);
    let waits = |on_gpu: bool, what: &str| {
        format!("{} waits for {what} {share} of each step.", if on_gpu { "The GPU" } else { "Training" })
    };
    match headline.summary {
        Summary::WaitsForStorage { on_gpu, remote: true } => waits(on_gpu, "remote storage"),
        Summary::WaitsForStorage { on_gpu, remote: false } => waits(on_gpu, "the disk"),
        Summary::WaitsForData { on_gpu } => waits(on_gpu, "data"),
        Summary::LoaderTakesCores => format!("The loader takes the step's cores, which costs {share} of each step."),
        Summary::LoaderHoldsLock => {
            format!("The loader's thread holds Python's lock and slows the step, which costs {share} of each step.")
        }
        Summary::PreparesInStep => {
            format!("The loop's own work on each batch is the limit. The loader costs {share} of each step.")
        }
        Summary::Step(limit) => format!("{} Data costs {share} of each step.", step_limit(limit)),
        Summary::Unsure(doubt) => unsure(doubt, stall),
        Summary::Observed(observation) => observed(observation),
    }
}

fn step_limit(limit: StepLimit) -> &'static str {
    match limit {
        StepLimit::Gpu => "The GPU is the limit, and a faster one would help.",
        StepLimit::LinkBetweenRanks => "The link between the ranks is the limit, and a faster GPU would help little.",
        StepLimit::GpuMemory => "GPU memory is the limit.",
        StepLimit::Host => "The CPU's part of the step is the limit, so a faster GPU would help little.",
        StepLimit::ModelOnCpu { machine_has_gpu: false } => "The model runs on the CPU: no NVIDIA GPU was found.",
        StepLimit::ModelOnCpu { machine_has_gpu: true } => "The model runs on the CPU, so a faster GPU would not help.",
        StepLimit::Unknown => {
            "The step is the limit. With no GPU reading, it is not known whether a faster GPU would help."
        }
    }
}

fn unsure(doubt: Doubt, stall: Estimate) -> String {
    let margin = stall.margin.unwrap_or(0.0);
    match doubt {
        Doubt::TooFewSteps => {
            "Too few steps were timed to tell. Let the script train longer, or give a longer --budget.".into()
        }
        Doubt::Noisy => format!(
            "Step times vary too much: data costs between {} and {} of a step. \
             Close other programs, or give a longer --budget.",
            percent((stall.mean - margin).max(0.0)),
            percent((stall.mean + margin).min(1.0))
        ),
        Doubt::Unexplained => format!(
            "A replayed batch is {} faster than real ones, yet the loader is not why. \
             The step's time may depend on what is in a batch: profile the model.",
            percent(stall.mean)
        ),
        Doubt::Conflict => "The loader alone was slower than the full step that contains it, \
                            so something changed during the run. Try --soak 5m."
            .into(),
        Doubt::OnlyCached => {
            "The data does not fit in memory, but the samples measured came from the cache. Run again with --cold."
                .into()
        }
    }
}

fn observed(observation: Observation) -> String {
    match observation {
        Observation::TooBrief => "The job was watched too briefly to tell.".into(),
        Observation::GpuBusy { utilization } => format!("The GPU is busy {} of the time.", percent(utilization)),
        Observation::Swapping => "The job waits while the machine swaps. Free some memory.".into(),
        Observation::WaitsForFiles { bytes_per_second: rate } => {
            let arrive = rate.map(|rate| format!(", which arrive at {},", bytes_per_second(rate)));
            format!("The job spends more time waiting for files{} than on the CPU.", arrive.unwrap_or_default())
        }
        Observation::CpuBusy { cores } => format!(
            "The job keeps {} busy. Counters cannot show whether with loading or with the model: \
             stallcheck run can tell.",
            counted(cores, "core")
        ),
        Observation::NothingFull => "No resource is clearly full. stallcheck run can tell.".into(),
    }
}

fn later_epochs(outlook: &LaterEpochs) -> String {
    let length = |length| match length {
        Length::Epoch(seconds) => duration(seconds),
        Length::Batch(seconds) => format!("{} a batch", duration(seconds)),
    };
    match *outlook {
        LaterEpochs::ExceedMemory { data_bytes, at_best } => format!(
            "Later epochs will be slow too ({} at best): the data, {}, does not fit in memory.",
            length(at_best),
            bytes(data_bytes)
        ),
        LaterEpochs::ReadAgain => {
            "Later epochs will be slow too: files that were read before came from storage again.".into()
        }
        LaterEpochs::Cached { data_bytes, then, remote: true } => format!(
            "If this mount lets files be cached, later epochs will take about {}: the data, {}, fits in memory.",
            length(then),
            bytes(data_bytes)
        ),
        LaterEpochs::Cached { data_bytes, then, remote: false } => format!(
            "This is a first epoch. The data, {}, fits in memory, so later ones should take about {}.",
            bytes(data_bytes),
            length(then)
        ),
    }
}

impl Wording<'_> {
    fn ground(&self, ground: &Ground) -> String {
        match *ground {
            Ground::Staged => "Staged: the loop was timed as written, and on replayed batches.".into(),
            Ground::FetchesPerStep(fetches) if fetches > 1.0 => {
                format!("A batch here is what the model takes, which is {} fetches from the loader.", decimal(fetches))
            }
            Ground::FetchesPerStep(fetches) => {
                format!("A batch here is what the model takes, and one fetch makes {} of them.", decimal(1.0 / fetches))
            }
            Ground::Periodic { ref whereabouts, seconds, every, beat } => {
                let (what, seconds, every) =
                    (self.chore(whereabouts, "other work"), duration(seconds), loops::batches(every));
                match beat {
                    Beat::Once => format!("Once in {every}, {what} took {seconds}. The times above leave that out."),
                    Beat::Guessed => {
                        format!("After {every}, {what} took {seconds}. The times above assume that it recurs.")
                    }
                    Beat::Epoch | Beat::Steps => {
                        format!("Every {every}, {what} takes {seconds}. The times above include that.")
                    }
                }
            }
            Ground::NoPeriodicWork(steps) => format!(
                "No evaluation or saving was seen in {} steps. --soak runs through what comes later.",
                count(steps)
            ),
            Ground::WaitForBatch(seconds) => {
                format!("In the full step, the loop waits {} for each batch.", duration(seconds))
            }
            Ground::MakingBatch { wall, cpu, storage, run_queue } => {
                let queued = run_queue.map(|seconds| format!(", {} waiting for a core", duration(seconds)));
                let ([wall, cpu, storage], queued) = ([wall, cpu, storage].map(duration), queued.unwrap_or_default());
                format!("Making a batch takes {wall}: {cpu} on the CPU, {storage} waiting for storage{queued}.")
            }
            Ground::BetweenEpochs { script, restart } => {
                let restart = restart.map(|seconds| format!(", and the loader {} to start again", duration(seconds)));
                let (script, restart) = (duration(script), restart.unwrap_or_default());
                format!("Between two epochs the script takes {script}{restart}. The times above include that.")
            }
            Ground::NoEpochEnded => {
                "No epoch ended, so validation and checkpoints are unmeasured. --soak runs through them.".into()
            }
            Ground::BlockedOnFiles { threads } => {
                format!("On average {threads:.1} of its threads were blocked on files.")
            }
        }
    }
}

fn in_vain(change: &InVain) -> String {
    match *change {
        InVain::WorkersOrDisk => "More workers or a faster disk will not help.".into(),
        InVain::WorkersOnSameStorage => "More workers are unlikely to help: they would share the same storage.".into(),
        InVain::WorkersBesideNeighbours { cores_taken } => {
            format!("More workers will not help while other processes keep {} busy.", counted(cores_taken, "core"))
        }
        InVain::WorkersOnFullCpu { usable_cores } => {
            format!("More workers will not help: the CPU is full ({}).", counted(usable_cores, "usable core"))
        }
        InVain::Disk => "The disk is not the limit.".into(),
    }
}
