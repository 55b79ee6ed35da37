//! What was measured about each cause. `remedies` says what to do about it.

use super::{Wording, step};
use crate::diagnosis::case::ranks::Lag;
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::causes::figures::{Brake, Contention, CpuLimit, Excess, Rates, Source, Supply, Surplus};
use crate::diagnosis::causes::{Cause, Figures};
use crate::diagnosis::evidence::reading::Format;
use crate::report::findings;
use crate::units::{bytes, bytes_per_second, count, counted, duration, percent, rounded};

impl Wording<'_> {
    pub(super) fn cause(&self, cause: &Cause) -> findings::Cause {
        let fix = cause.remedy.as_ref().map(|remedy| self.remedy(remedy, cause.place.as_ref()));
        findings::Cause {
            id: <&str>::from(cause.id()).into(),
            evidence: self.evidence(cause),
            fix: fix.unwrap_or_default(),
            place: cause.place.clone(),
            speedup: cause.speedup(),
            speedup_margin: cause.gain.and_then(|gain| gain.margin),
            effect: cause.effect,
            measured: cause.gain.is_some_and(|gain| gain.measured),
        }
    }

    fn evidence(&self, cause: &Cause) -> String {
        let located = self.located(cause.place.as_ref());
        match cause.figures {
            // Storage.
            Figures::SlowStorage(supply) | Figures::RemoteStorage(supply) => short_supply(supply),
            Figures::CompetingIo { ref process, rate, share } => format!(
                "{} moves {} on the same disk, {} of its traffic.",
                process.as_ref().map_or("Something else".into(), |process| self.process(process)),
                bytes_per_second(rate),
                percent(share)
            ),
            Figures::StorageSlowsDown { rate_before, rate_after, seconds_into_soak } => format!(
                "The disk gave {} at first, and {} from {} into the soak.",
                bytes_per_second(rate_before),
                bytes_per_second(rate_after),
                duration(seconds_into_soak)
            ),
            Figures::DatasetExceedsMemory { data, memory, share_beyond } => format!(
                "The data is {}, and {} of memory is free to cache it, \
                 so every epoch reads at least {} of it from storage.",
                bytes(data),
                bytes(memory),
                percent(share_beyond)
            ),

            // The loader.
            Figures::LoaderRebuilt { new_loader, every, restart } => {
                self.rebuilt(new_loader, every, restart, cause.place.as_ref())
            }
            Figures::LoadingInStep { what, seconds, share } => {
                self.preparing(what, seconds, share, cause.place.as_ref())
            }
            Figures::TooFewWorkers { workers, fetch, cores, for_each_rank, threads } => {
                too_few_workers(workers, threads, fetch, cores, for_each_rank)
            }
            Figures::TooManyWorkers { workers, cores, surplus } => too_many_workers(workers, cores, surplus),
            Figures::SlowSampler { ref name, seconds, at_start } => format!(
                "The sampler{}{located} takes {} {}. It runs in the training process, so workers cannot take it over.",
                name.as_ref().map(|name| format!(" {}", self.quote(name))).unwrap_or_default(),
                duration(seconds),
                if at_start { "at the start of each epoch" } else { "for each batch" }
            ),
            Figures::PerSampleOverhead { rows, seconds, sample_bytes } => format!(
                "A batch is {} samples of only {} each, and fetching and joining them one by one{located} takes {}.",
                count(rows.round() as u64),
                bytes(sample_bytes),
                duration(seconds)
            ),
            Figures::ManySmallTensors { count: objects, are_tensors, bytes: size, seconds } => format!(
                "A batch of {}{located} leaves its worker as {} separate {}, and passing them on takes {}.",
                bytes(size),
                count(objects),
                if are_tensors { "tensors" } else { "objects" },
                duration(seconds)
            ),
            Figures::ReadAmplification { format, excess, share } => {
                format!("Reading{located} is {} of a fetch. {}", percent(share), read_in_excess(format, excess))
            }
            Figures::IdleWorkers { active, workers } => {
                format!("Only {active} of the {workers} workers make batches, so more would not help.")
            }
            Figures::WorkerStartup { restart, epoch } => format!(
                "The workers start anew at every epoch, which takes {} of an epoch of {}.",
                duration(restart),
                duration(epoch)
            ),
            Figures::OversizedImages { stored, in_batch: (width, height), decode_and_resize } => format!(
                "Images are {}x{} on disk and {width}x{height} in the batch. \
                 Decoding and resizing are {} of the loader{located}.",
                stored.0,
                stored.1,
                percent(decode_and_resize)
            ),
            Figures::SlowPreprocessing(ref part) => {
                format!("{} is {} of the loader's time.", self.named(part), percent(part.share))
            }

            // The machine.
            Figures::CpuContention(ref contention) => self.contention(contention),
            Figures::ThreadOversubscription { workers, cores } => format!(
                "Each of the {workers} workers runs a pool of threads of its own, and they fight over {}.",
                counted(cores, "core")
            ),
            Figures::SharedMemoryLimit { size, needed, workers } => format!(
                "/dev/shm has {}, and the batches of {} need {}.",
                bytes(size),
                counted(workers.into(), "worker"),
                bytes(needed)
            ),
            Figures::Swapping { rate } => {
                format!("The machine is out of memory and reads {} back from swap.", bytes_per_second(rate))
            }
            Figures::CpuLimit(ref limit) => cpu_limit(limit),
            Figures::MemoryGrowth { growth, within, runs_out_in } => format!(
                "The loader's memory grew by {} in {} and was still growing. At that rate it runs out in {}.",
                bytes(growth),
                duration(within),
                duration(runs_out_in)
            ),

            // The step.
            Figures::DebugMode { mode } => step::debug_mode(mode).into(),
            Figures::UnusedGradients { ref untrained, trains } => self.unused_gradients(untrained, trains),
            Figures::DoublePrecision => "The model computes in float64.".into(),
            Figures::SlowModule { ref name, seconds, share, explained, operations } => format!(
                "The module {}{located} takes {}, {} of the step, where its arithmetic explains {}.{}",
                self.quote(name),
                duration(seconds),
                percent(share),
                duration(explained),
                operations.map(|all| format!(" A call runs {} small operations.", rounded(all))).unwrap_or_default()
            ),
            Figures::PaddingWaste(padding) => format!(
                "{} of a batch{located} is padding: it is {:.0} long, and its longest sequence {:.0}.",
                percent(padding.share),
                padding.width,
                padding.longest
            ),
            Figures::FrequentSync { per_step, at_one_line, idle } => format!(
                "The CPU waits for the GPU {per_step:.0} times a step, {at_one_line:.0} of them at one line{located}, \
                 and the GPU idles {} of the time.",
                percent(idle)
            ),
            Figures::SlowOptimizer { ref name, share } => format!(
                "{} is {} of the step: it passes over the weights several times, where once would do.",
                self.quote(name),
                percent(share)
            ),
            Figures::MemoryLayout => "The convolutions are faster with the channels last in memory.".into(),
            Figures::NoTf32 { ref gpu } => {
                format!("Matrix products run in full float32, which leaves the tensor cores of the {gpu} unused.")
            }
            Figures::NotCompiled { seconds, repaid_in } => format!(
                "The model is faster compiled. Compiling took {}, which {} steps repay.",
                duration(seconds),
                count(repaid_in)
            ),
            Figures::HostOverhead { share, ref largest } => {
                let largest = largest.as_ref().map(|part| format!(", {} in {}", percent(part.share), self.named(part)));
                format!("{} of the step is spent outside the model{}.", percent(share), largest.unwrap_or_default())
            }
            Figures::VaryingShapes { new_shape, known_shape } => format!(
                "A step takes {} on a batch of a new shape and {} on a known one, with no wait for data.",
                duration(new_shape),
                duration(known_shape)
            ),
            Figures::SlowTransfer { share } => {
                format!("Copying the batch to the GPU is {} of the step{located}.", percent(share))
            }
            Figures::EpochEndWork { seconds, share, every, beat, finished, ref whereabouts } => {
                let took = format!("{}{}", if finished { "" } else { "at least " }, duration(seconds));
                self.periodic_work(whereabouts, &took, every, beat, share)
            }

            // The GPU.
            Figures::NotOnGpu { ref gpu } => {
                format!("The model is on the CPU, although this machine has a GPU ({gpu}).")
            }
            Figures::SmallBatches { utilization } => format!(
                "Even with free data the GPU is busy only {} of the time: \
                 the CPU cannot send it such small pieces of work fast enough.",
                percent(utilization)
            ),
            Figures::NoMixedPrecision { ref gpu, uses_tf32: true } => {
                format!(
                    "The model runs in float32 with TF32. The tensor cores of the {gpu} are faster still in 16 bits."
                )
            }
            Figures::NoMixedPrecision { ref gpu, uses_tf32: false } => {
                format!("The model runs in float32, which leaves the tensor cores of the {gpu} mostly unused.")
            }
            Figures::GpuThrottled { by, clock } => {
                let why = match by {
                    Brake::Heat => "heat",
                    Brake::Hardware => "its hardware brake",
                };
                let to = clock.map(|clock| format!(", from {:.0} to {:.0} MHz", clock.unthrottled_mhz, clock.mhz));
                format!("The GPU is slowed by {why}{}.", to.unwrap_or_default())
            }
            Figures::GpuMemoryFull { used, total } => format!(
                "GPU memory is full ({} of {}), and the driver then spills into far slower system memory.",
                bytes(used),
                bytes(total)
            ),
            Figures::GpuShared { utilization } => {
                format!("Another program keeps the GPU busy {} of the time.", percent(utilization))
            }

            // Ranks.
            Figures::Straggler { lag, bottleneck } => straggler(lag, bottleneck),
            Figures::Communication { exchange, share } => format!(
                "Exchanging gradients between ranks takes {}, {} of the step.",
                duration(exchange),
                percent(share)
            ),
        }
    }

    fn contention(&self, contention: &Contention) -> String {
        match *contention {
            Contention::Neighbours { cores, ref busiest } => {
                let who = busiest.as_ref().map(|process| format!(", most of all {}", self.process(process)));
                format!("Other processes keep {} busy{}.", counted(cores, "core"), who.unwrap_or_default())
            }
            Contention::Workers { step_beside_them, step_without } => format!(
                "The workers take the cores that the step needs: it takes {} beside them and {} without.",
                duration(step_beside_them),
                duration(step_without)
            ),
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
    match workers {
        0 if threads > 0 => format!(
            "No workers are running: batches come from {} of the training process, at {fetch} each, \
             and the machine has {cores}.",
            counted(threads.into(), "thread")
        ),
        0 => format!(
            "No workers are running: the training process itself takes {fetch} to load each batch, \
             and the machine has {cores}."
        ),
        _ if threads > 0 => format!(
            "A batch takes {fetch} of Python code, at which the {threads} workers take turns since they are threads. \
             The machine has {cores}."
        ),
        1 => format!("A batch takes a worker {fetch}, and there is only 1 worker on {cores}."),
        _ => format!("A batch takes a worker {fetch}, and there are only {workers} workers on {cores}."),
    }
}

fn too_many_workers(workers: u32, cores: f64, surplus: Surplus) -> String {
    let these = format!("{} on {}", counted(workers.into(), "worker"), counted(cores, "core"));
    match surplus {
        Surplus::SlowToStart { restart } => format!("Starting {these} takes {} at every epoch.", duration(restart)),
        Surplus::HandOver { fetch, receiving } => format!(
            "A batch takes only {} to make, and {} to receive from a worker.",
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
        Excess::Seeking => "The time goes to getting to the sample".into(),
    };
    let why = match format {
        Format::Stream => ": a compressed file can only be inflated from its start",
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
