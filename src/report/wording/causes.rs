//! What was measured about each cause. `remedies` says what to do about it.

use super::loops::batches;
use super::*;
use crate::diagnosis::case::ranks::Lag;
use crate::diagnosis::causes::figures::{
    Brake, Contention, CpuLimit, Excess, Preparing, Rates, Source, Supply, Surplus,
};
use crate::diagnosis::causes::{Cause, Figures, Remedy};
use crate::diagnosis::evidence::reading::Format;

impl Wording<'_> {
    pub(super) fn cause(&self, cause: &Cause) -> findings::Cause {
        findings::Cause {
            id: <&str>::from(cause.id()).into(),
            evidence: self.evidence(cause),
            fix: if_some(cause.remedy.as_ref(), |remedy| self.remedy(remedy, cause.place.as_ref())),
            place: cause.place.clone(),
            source: cause.citation.source.clone(),
            call: cause.citation.call.clone(),
            speedup: cause.speedup(),
            speedup_margin: cause.gain.and_then(|gain| gain.margin),
            effect: cause.effect,
            is_ceiling: cause.gain.is_some() && cause.remedy.as_ref().is_none_or(Remedy::only_warns),
            measured: cause.gain.is_some_and(|gain| gain.measured),
        }
    }

    fn evidence(&self, cause: &Cause) -> String {
        use Figures::*;
        let located = self.located(cause.place.as_ref());
        match cause.figures {
            // Work that need not be done.
            RepeatedWork(ref found) => self.repetition(found, cause.place.as_ref()),
            DiscardedWork(ref found) => self.discard(found, cause.place.as_ref()),
            StepSlowsDown(ref found) => self.slowdown(found, cause.place.as_ref()),
            Housekeeping { calls, share } => {
                format!("Each step calls {}{located}, which takes {} of it.", waste::cleanup(calls), percent(share))
            }
            ManyOptimizerGroups { ref name, groups, settings, share } => format!(
                "{}{located} is {} of the step. It updates {} parameter groups one by one, and they have only {}.",
                self.quote(name),
                percent(share),
                count(groups),
                counted(settings as f64, "distinct setting")
            ),

            // Storage.
            SlowStorage(supply) | RemoteStorage(supply) => short_supply(supply),
            CompetingIo { ref process, rate, share } => {
                let who = process.as_ref().map_or("Another process".into(), |process| self.process(process));
                format!("{who} moves {} on the same disk, {} of its traffic.", bytes_per_second(rate), percent(share))
            }
            StorageSlowsDown { rate_before, rate_after, seconds_into_soak } => {
                let [before, after] = [rate_before, rate_after].map(bytes_per_second);
                format!("The disk slowed from {before} to {after} after {} of --soak.", duration(seconds_into_soak))
            }
            DatasetExceedsMemory { data, memory, share_beyond } => {
                let (data, memory, share) = (bytes(data), bytes(memory), percent(share_beyond));
                format!(
                    "Only {memory} of the {data} of data can be cached, so each epoch rereads at least {share} of it."
                )
            }

            // The loader.
            LoaderRebuilt { new_loader, every, restart } => {
                let what = if new_loader { "makes a new DataLoader" } else { "restarts the loader" };
                format!("The loop {what}{located} every {}, and waits {} each time.", batches(every), duration(restart))
            }
            LoadingInStep { what, seconds, share } => {
                let does = match what {
                    Preparing::WithNoLoader => "loads each batch itself",
                    Preparing::AfterFetch => "preprocesses each batch itself",
                    Preparing::Environment => "steps an environment",
                    Preparing::Rollout(rollout) => {
                        return format!(
                            "{} That is {} of the training.",
                            loops::rollout(rollout, &located),
                            percent(share)
                        );
                    }
                };
                format!(
                    "The loop {does}{located}. The model waits {}, {} of each step.",
                    duration(seconds),
                    percent(share)
                )
            }
            TooFewWorkers { workers, fetch, cores, for_each_rank, threads } => {
                too_few_workers(workers, threads, fetch, cores, for_each_rank)
            }
            TooManyWorkers { workers, cores, surplus } => too_many_workers(workers, cores, surplus),
            SlowSampler { ref name, seconds, at_start } => format!(
                "The sampler{}{located} takes {} {}. It runs in the training process, so workers cannot help.",
                if_some(name.as_ref(), |name| format!(" {}", self.quote(name))),
                duration(seconds),
                if at_start { "at the start of each epoch" } else { "for each batch" }
            ),
            PerSampleOverhead { rows, seconds, sample_bytes } => {
                let (rows, size, time) = (count(rows.round() as u64), bytes(sample_bytes), duration(seconds));
                format!("A batch is {rows} samples of only {size} each. Loading them one by one{located} takes {time}.")
            }
            ManySmallTensors { count: objects, are_tensors, bytes: size, seconds } => {
                let objects = count(objects) + if are_tensors { " separate tensors" } else { " separate objects" };
                format!(
                    "A worker sends a batch of {}{located} as {objects}, which takes {}.",
                    bytes(size),
                    duration(seconds)
                )
            }
            ReadAmplification { format, excess, share } => format!(
                "Reading{located} is {} of the loader's time. {}",
                percent(share),
                read_in_excess(format, excess)
            ),
            IdleWorkers { active, workers } => format!("Only {active} of the {workers} workers produce batches."),
            WorkerStartup { restart, epoch } => {
                format!("Restarting the workers takes {} of each epoch of {}.", duration(restart), duration(epoch))
            }
            OversizedImages { stored: (wide, high), in_batch: (width, height), decode_and_resize } => format!(
                "Images are {wide}x{high} on disk and {width}x{height} in the batch. \
                 Decoding and resizing are {} of the loader's time{located}.",
                percent(decode_and_resize)
            ),
            SlowPreprocessing(ref part) => {
                format!("{} is {} of the loader's time.", self.named(part), percent(part.share))
            }

            // The machine.
            CpuContention(ref contention) => self.contention(contention),
            ThreadOversubscription { workers, cores } => {
                format!("Each of the {workers} workers has its own thread pool, on only {}.", counted(cores, "core"))
            }
            SharedMemoryLimit { size, needed, workers } => {
                let workers = counted(workers.into(), "worker");
                format!("/dev/shm has {}, and the batches of {workers} need {}.", bytes(size), bytes(needed))
            }
            Swapping { rate } => {
                format!("The machine is out of memory and reads {} from swap.", bytes_per_second(rate))
            }
            CpuLimit(ref limit) => cpu_limit(limit),
            MemoryGrowth { growth, within, runs_out_in } => {
                let (growth, within, left) = (bytes(growth), duration(within), duration(runs_out_in));
                format!("The loader's memory grew by {growth} in {within}. At that rate it runs out in {left}.")
            }

            // The step.
            DebugMode { mode } => step::debug_mode(mode).into(),
            UnusedGradients { ref untrained, trains } => self.unused_gradients(untrained, trains),
            DoublePrecision => "The model computes in float64.".into(),
            SlowModule { ref name, seconds, share, explained, operations } => {
                let (name, share, [took, due]) = (self.quote(name), percent(share), [seconds, explained].map(duration));
                let calls = if_some(operations, |all| format!(" A call runs {} small operations.", rounded(all)));
                format!(
                    "The module {name}{located} takes {took}, {share} of the step. Its FLOPs need only {due}.{calls}"
                )
            }
            PaddingWaste(padding) => {
                let (share, width, longest) = (percent(padding.share), padding.width, padding.longest);
                format!(
                    "{share} of a batch{located} is padding: it is {width:.0} long, and its longest sequence {longest:.0}."
                )
            }
            FrequentSync { per_step, at_one_line, idle } => format!(
                "The CPU waits for the GPU {per_step:.0} times a step, {at_one_line:.0} of them at one line{located}, \
                 and the GPU idles {} of the time.",
                percent(idle)
            ),
            SlowOptimizer { ref name, share } => {
                format!("{} is {} of the step, because it is not fused.", self.quote(name), percent(share))
            }
            MemoryLayout => "The convolutions are faster in the channels-last memory format.".into(),
            NoTf32 { ref gpu } => format!("Matrix products run in float32, without the tensor cores of the {gpu}."),
            NotCompiled { seconds, repaid_in } => {
                let (time, steps) = (duration(seconds), count(repaid_in));
                format!("The model is faster compiled. Compiling took {time}, which pays off after {steps} steps.")
            }
            HostOverhead { share, ref largest } => {
                let most =
                    if_some(largest.as_ref(), |part| format!(", {} in {}", percent(part.share), self.named(part)));
                format!("{} of the step is spent outside the model{most}.", percent(share))
            }
            VaryingShapes { new_shape, known_shape } => {
                let [new, known] = [new_shape, known_shape].map(duration);
                format!("Without data loading, a step takes {new} on a new batch shape and {known} on a known one.")
            }
            SlowTransfer { share } => {
                format!("Copying the batch to the GPU is {} of the step{located}.", percent(share))
            }
            EpochEndWork { seconds, share, every, beat, finished, ref whereabouts } => {
                let took = format!("{}{}", if finished { "" } else { "at least " }, duration(seconds));
                self.periodic_work(whereabouts, &took, every, beat, share)
            }

            // The GPU.
            NotOnGpu { ref gpu } => format!("The model is on the CPU, although this machine has a GPU ({gpu})."),
            SmallBatches { utilization } => format!(
                "Even on a cached batch the GPU is busy only {} of the time: kernel launches are the limit.",
                percent(utilization)
            ),
            NoMixedPrecision { ref gpu, uses_tf32 } => {
                let precision = if uses_tf32 { "float32 with TF32" } else { "float32" };
                format!("The model runs in {precision}. The tensor cores of the {gpu} are faster in 16 bits.")
            }
            GpuThrottled { by, clock } => {
                let why = match by {
                    Brake::Heat => "heat",
                    Brake::Hardware => "a hardware slowdown",
                };
                let to = if_some(clock, |clock| format!(", from {:.0} to {:.0} MHz", clock.unthrottled_mhz, clock.mhz));
                format!("The GPU is throttled by {why}{to}.")
            }
            GpuMemoryFull { used, total } => format!(
                "GPU memory is full ({} of {}), and spills into slower system memory.",
                bytes(used),
                bytes(total)
            ),
            GpuShared { utilization } => {
                format!("Another program keeps the GPU busy {} of the time.", percent(utilization))
            }

            // Ranks.
            Straggler { lag, bottleneck } => straggler(lag, bottleneck),
            Communication { exchange, share } => format!(
                "Exchanging gradients between ranks takes {}, {} of the step.",
                duration(exchange),
                percent(share)
            ),
        }
    }

    fn contention(&self, contention: &Contention) -> String {
        match *contention {
            Contention::Neighbours { cores, ref busiest } => {
                let who = if_some(busiest.as_ref(), |process| format!(", most of all {}", self.process(process)));
                format!("Other processes keep {} busy{who}.", counted(cores, "core"))
            }
            Contention::Workers { step_beside_them, step_without } => {
                let [with, without] = [step_beside_them, step_without].map(duration);
                format!(
                    "The workers take CPU cores from the model: a step takes {with} with them and {without} without."
                )
            }
        }
    }
}

fn short_supply(supply: Supply) -> String {
    let what = match supply.source {
        Source::Sockets => "network",
        Source::Mount(kind) => kind.label(),
        Source::Unknown => "storage",
    };
    format!("The {what} delivers {}, and the step needs {}.", rates(supply.delivered), rates(supply.needed))
}

fn rates(rates: Rates) -> String {
    let files = rates.files.map(|files| format!("{} files/s", count(files.round() as u64)));
    match (rates.bytes.map(bytes_per_second), files) {
        (Some(volume), Some(files)) => format!("{volume} and {files}"),
        (Some(one), None) | (None, Some(one)) => one,
        (None, None) => format!("{:.1} batches/s", rates.batches),
    }
}

fn too_few_workers(workers: u32, threads: u32, fetch: f64, cores: f64, for_each_rank: bool) -> String {
    let cores = format!("{}{}", counted(cores, "core"), if for_each_rank { " for each rank" } else { "" });
    let fetch = duration(fetch);
    let who = if threads > 0 { counted(threads.into(), "thread") + " of " } else { String::new() };
    match workers {
        0 => {
            format!("No workers are running: each batch takes {fetch} in {who}the training process. You have {cores}.")
        }
        _ if threads > 0 => {
            format!("A batch takes {fetch} of Python, and the {threads} worker threads share one GIL on {cores}.")
        }
        _ => format!(
            "A batch takes a worker {fetch}, and you have only {} on {cores}.",
            counted(workers.into(), "worker")
        ),
    }
}

fn too_many_workers(workers: u32, cores: f64, surplus: Surplus) -> String {
    let these = format!("{} on {}", counted(workers.into(), "worker"), counted(cores, "core"));
    match surplus {
        Surplus::SlowToStart { restart } => format!("Starting {these} takes {} at every epoch.", duration(restart)),
        Surplus::HandOver { fetch, receiving } => format!(
            "A batch takes only {} to load, and {} to receive from a worker.",
            duration(fetch),
            duration(receiving)
        ),
        Surplus::Measured => format!("Training was faster with fewer than {these}."),
    }
}

fn read_in_excess(format: Format, excess: Excess) -> String {
    let amount = match excess {
        Excess::Bytes { read, used } => format!("It goes through {} for a batch of {}", bytes(read), bytes(used)),
        Excess::Frames { read, used } => format!("It decodes {read:.0} frames for a batch of {used:.0}"),
        Excess::Pixels { read, used } => format!("A sample keeps 1 in {:.0} of an image's pixels", read / used),
        Excess::Seeking => "The time goes to seeking".into(),
    };
    let why = match format {
        Format::Stream => ": a compressed file can only be read from its start",
        Format::ZipMember => ": a member of an .npz or zip file is read from its start at each access",
        Format::Hdf5 => ": HDF5 reads all that is indexed, and every chunk that it touches",
        Format::Parquet => ": Parquet is read a whole row group at a time",
        Format::Video => ": a video is decoded from the key frame before the one wanted, or from its start",
        Format::Image => ", and the whole image is decoded",
        Format::Npy | Format::TorchFile | Format::Text | Format::Other => "",
    };
    format!("{amount}{why}.")
}

fn cpu_limit(limit: &CpuLimit) -> String {
    let allows = |what, usable, all| format!("{what} allows only {} of the machine's {all}.", counted(usable, "core"));
    match *limit {
        CpuLimit::Speed { ref slowed_by } => format!("The CPU is held below its speed by {slowed_by}."),
        CpuLimit::Quota { usable, all } => allows("A CPU quota", usable, all),
        CpuLimit::Affinity { usable, all } => allows("CPU affinity", usable, all),
        CpuLimit::WorkerAffinity { workers, shared, usable } => format!(
            "Their own CPU affinity keeps all {workers} workers on {}, while the training process may use {}.",
            counted(shared, "core"),
            counted(usable, "core")
        ),
    }
}

fn straggler(lag: Lag, bottleneck: Bottleneck) -> String {
    let does = match lag.on_data {
        true => format!("waits {} for each batch ({})", duration(lag.own), bottleneck.label()),
        false => format!("takes {} for its own step", duration(lag.own)),
    };
    format!("Rank {} {does}, a typical rank {}. The others wait for it.", lag.rank, duration(lag.typical))
}
