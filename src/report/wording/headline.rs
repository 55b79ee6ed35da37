//! The verdict, with its caveats and its grounds.

use super::*;
use crate::diagnosis::case::verdict::Doubt;
use crate::diagnosis::causes::Cause;
use crate::diagnosis::estimate::Estimate;
use crate::diagnosis::evidence::periodic::Beat;
use crate::diagnosis::findings::caveats::{Caveat, Ground, LaterEpochs, Length};
use crate::diagnosis::findings::headline::{Headline, InVain, StepLimit, Summary};
use crate::diagnosis::findings::observed::Observation;
use crate::report::findings::Verdict;

const ONLY_CACHED: &str = "The data does not fit in memory, but these samples were cached. Run again with --cold.";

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
            by_hand: causes.iter().find(|cause| cause.needs_edit()).and_then(|cause| self.by_hand(cause)),
        }
    }

    fn by_hand(&self, cause: &Cause) -> Option<findings::ByHand> {
        let command = ["stallcheck", "verify"].map(String::from).into_iter().chain(self.script_arguments.clone());
        let found = findings::ByHand { cause: <&str>::from(cause.id()).into(), command: command.collect() };
        (!self.script_arguments.is_empty()).then_some(found)
    }

    fn caveat(&self, caveat: &Caveat) -> String {
        let not_yours = |whose| format!("This was {whose}, not yours. For yours: stallcheck run -- python train.py");
        match caveat {
            Caveat::TunedLoader => not_yours("stallcheck's tuned loader"),
            Caveat::StockLoader => not_yours("the stock torchvision loader"),
            Caveat::LaterEpochs(outlook) => later_epochs(outlook),
            Caveat::WarmedUp { seconds_per_batch_at_first: seconds } => {
                format!("At first a batch took {}. The verdict covers the time after that warm-up.", duration(*seconds))
            }
            Caveat::ColdFailed { reason } => {
                format!("--cold did not work, so files may be cached: {}.", self.quote(reason))
            }
            Caveat::OnlyCachedSamples => ONLY_CACHED.into(),
            Caveat::UnexplainedWait { wait, unexplained } => {
                let [wait, unexplained] = [*wait, *unexplained].map(duration);
                format!(
                    "Of the {wait} wait for each batch, {unexplained} is unexplained. --tune measures other settings."
                )
            }
            Caveat::FedFromOutside => {
                "No cause is named, as stallcheck cannot see the processes that fill the queue.".into()
            }
            Caveat::DuplicatedSamples => {
                "The dataset never calls get_worker_info(), so workers may yield the same samples.".into()
            }
            Caveat::WorkersOverridden(setting) => format!(
                "On this machine {} overrides {}{}, so setting that changes nothing.",
                self.quote(&setting.package),
                self.quote(&setting.name),
                self.located(setting.overridden_at.as_ref())
            ),
            Caveat::CacheMayFill => {
                ".cache() fills only after a whole epoch, so later epochs may be faster. To measure \
                 them, iterate over the dataset once before fit."
                    .into()
            }
            Caveat::OnlySampled(generator) => self.sampled(generator.as_deref()),
            Caveat::NotReached(work) => self.not_reached(work),
            Caveat::EpochEndUnfinished(seconds) => format!(
                "The work between epochs was still going on after {}, and only that much is counted. --soak times it all.",
                duration(*seconds)
            ),
            Caveat::OnlyObserved => "The job was only observed, so the cost of data and the gains are unknown.".into(),
            Caveat::GpusShared => "Several processes use the GPUs, so their load may not be this job's.".into(),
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
        Summary::SlowerWithData => {
            format!("Data loading costs {share} of each step, and only part of that is waiting.")
        }
        Summary::LoaderTakesCores => {
            format!("The loader takes CPU cores from the model, costing {share} of each step.")
        }
        Summary::LoaderHoldsLock => format!("The loader's thread holds the GIL, costing {share} of each step."),
        Summary::PreparesInStep => {
            format!("Preprocessing in the loop is the limit. The loader costs {share} of each step.")
        }
        Summary::Rollouts => format!("Collecting experience is the limit. Data costs {share} of each step."),
        Summary::StepGrows => {
            format!("The step keeps getting slower, so the times below will not hold. Data costs {share} of each step.")
        }
        Summary::WasteInStep => format!("The step does work that it need not do. Data costs {share} of each step."),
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
            "The training step is the limit. The GPU's load is unknown, so a faster GPU may not help."
        }
    }
}

fn unsure(doubt: Doubt, stall: Estimate) -> String {
    let margin = stall.margin.unwrap_or(0.0);
    match doubt {
        Doubt::TooFewSteps => "Too few steps were timed. Let the script train longer, or raise --budget.".into(),
        Doubt::Noisy => format!(
            "Step times vary too much: data costs between {} and {} of a step. \
             Close other programs, or raise --budget.",
            percent((stall.mean - margin).max(0.0)),
            percent((stall.mean + margin).min(1.0))
        ),
        Doubt::Unexplained => format!(
            "A cached batch takes {} less time, but not because of the loader. Step time may depend on the data: profile the model.",
            percent(stall.mean)
        ),
        Doubt::Conflict => {
            "The loader alone was slower than the full step, so the speed is unsteady. Try --soak 5m.".into()
        }
        Doubt::OnlyCached => ONLY_CACHED.into(),
    }
}

fn observed(observation: Observation) -> String {
    match observation {
        Observation::TooBrief => "The job was watched too briefly to tell.".into(),
        Observation::GpuBusy { utilization } => format!("The GPU is busy {} of the time.", percent(utilization)),
        Observation::Swapping => "The job waits while the machine swaps. Free some memory.".into(),
        Observation::WaitsForFiles { bytes_per_second: rate } => {
            let rate = if_some(rate, |rate| format!(" ({})", bytes_per_second(rate)));
            format!("The job spends more time waiting for files{rate} than on the CPU.")
        }
        Observation::CpuBusy { cores } => format!(
            "The job keeps {} busy. stallcheck run can tell whether with loading or with the model.",
            counted(cores, "core")
        ),
        Observation::NothingFull => "No resource is saturated. Use stallcheck run to find the bottleneck.".into(),
    }
}

fn later_epochs(outlook: &LaterEpochs) -> String {
    let length = |length| match length {
        Length::Epoch(seconds) => duration(seconds),
        Length::Batch(seconds) => format!("{} a batch", duration(seconds)),
    };
    match *outlook {
        LaterEpochs::ExceedMemory { data_bytes, at_best } => {
            let (size, at_best) = (bytes(data_bytes), length(at_best));
            format!("Later epochs will be slow too ({at_best} at best): the data, {size}, does not fit in memory.")
        }
        LaterEpochs::ReadAgain => "Later epochs will be slow too: files did not stay in the page cache.".into(),
        LaterEpochs::Cached { data_bytes, then, remote } => {
            let first =
                if remote { "If this mount lets files be cached, later" } else { "This is a first epoch. Later" };
            format!(
                "{first} epochs should take about {}: the data, {}, fits in memory.",
                length(then),
                bytes(data_bytes)
            )
        }
    }
}

impl Wording<'_> {
    fn ground(&self, ground: &Ground) -> String {
        match *ground {
            Ground::Staged => {
                "\"Full step\" is your loop as written, \"loader only\" runs no model, and \"cached batch\" \
                trains on batches kept in memory."
                    .into()
            }
            Ground::FetchesPerStep(fetches) => {
                format!("One batch of the model is {} batches of the loader.", rounded(fetches).trim_end_matches(".0"))
            }
            Ground::Periodic { ref whereabouts, seconds, every, beat } => {
                let (what, seconds, every) =
                    (self.chore(whereabouts, "other work"), duration(seconds), loops::batches(every));
                match beat {
                    Beat::Once => format!("Once in {every}, {what} took {seconds}, which the times leave out."),
                    Beat::Guessed => format!("After {every}, {what} took {seconds}. The times assume that it recurs."),
                    Beat::Epoch | Beat::Steps => format!("Every {every}, {what} takes {seconds}, which is included."),
                }
            }
            Ground::NoPeriodicWork(steps) => {
                format!("No evaluation or saving was seen in {} steps. --soak runs for longer.", count(steps))
            }
            Ground::WaitForBatch { seconds, hidden: Some(hidden) } => format!(
                "The loop waits {} for each batch, but the model works on during {} of that, which costs nothing.",
                duration(seconds),
                duration(hidden)
            ),
            Ground::WaitForBatch { seconds, .. } => format!("The loop waits {} for each batch.", duration(seconds)),
            Ground::Rollout(rollout) => format!("{} The times include that.", loops::rollout(rollout, "")),
            Ground::MakingBatch { wall, cpu, storage, run_queue } => {
                // The wait for a core is read over a slightly longer span than the fetch.
                let queued = run_queue.map(|seconds| seconds.min(wall - cpu - storage));
                let queued = if_some(queued, |seconds| format!(", {} waiting for a core", duration(seconds)));
                let [wall, cpu, storage] = [wall, cpu, storage].map(duration);
                format!("Loading a batch takes {wall}: {cpu} on the CPU, {storage} waiting for storage{queued}.")
            }
            Ground::BetweenEpochs { script, restart } => {
                let restart = if_some(restart, |seconds| format!(", and the loader {} to restart", duration(seconds)));
                format!("Between two epochs the script takes {}{restart}. The times include that.", duration(script))
            }
            Ground::NoEpochEnded => "No epoch ended, so validation and checkpoints were not timed. Use --soak.".into(),
            Ground::BlockedOnFiles { threads } => format!("On average {threads:.1} threads were blocked on files."),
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
