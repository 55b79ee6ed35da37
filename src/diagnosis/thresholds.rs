//! The main thresholds of the verdict and the causes. Others are constants in the file of the rule that uses them.
//!
//! Shares are of the full step unless they say otherwise.

/// From here the data side is worth fixing before anything else: it would gain 1.2x.
pub const STALL: f64 = 0.15;
/// An interval this narrow around `STALL` is a borderline run and not a noisy one, so the estimate decides.
pub const BORDERLINE_MARGIN: f64 = 0.03;
/// Where all that the loader does comes to less than this, no noise in the step can make it the bottleneck.
pub const HARMLESS_LOADER: f64 = 0.10;
/// A second of a worker's CPU can cost the step up to two, since its threads wait for the slowest.
pub const CONTENTION_FACTOR: f64 = 2.0;
/// Of the gap between the full and the cached step: waiting or contention must explain this much of it.
pub const EXPLAINED: f64 = 0.4;
/// A loader that is this much slower alone than inside the full step has changed between the two.
pub const LOADER_CONFLICT: f64 = 1.4;
/// Of the stall: "the larger part".
pub const STORAGE: f64 = 0.5;
/// Of the usable cores. Hand-overs leave gaps, so a CPU-bound loader never reaches 100%.
pub const CORES_BUSY: f64 = 0.8;
/// Cores. Below this a stage is one busy thread, with some helpers that hardly run.
pub const ONE_THREAD: f64 = 1.5;
/// Of the batches: with fewer new shapes, re-tuning is a warm-up cost that will pass.
pub const NEW_SHAPES: f64 = 0.3;
/// Times the data's size. So much read from storage in one run means that it does not stay in the cache.
pub const READ_AGAIN: f64 = 2.0;
/// Bytes a second. Idle pages come back from swap at a trickle on any desktop.
pub const SWAPPING: f64 = 2e6;

/// For `stallcheck data`. Passes of a second or two differ by up to a fifth by chance, and a smaller gain is not worth
/// changing a data set.
pub const SURVEY_WORTHWHILE: f64 = 1.5;
/// Of the best rate: the fewest readers that come this close are enough, since each worker costs memory.
pub const NEAR_BEST: f64 = 0.85;
/// Of usable memory, what can cache files. The training process and its workers need the rest.
pub const CACHE_SHARE_OF_MEMORY: f64 = 0.8;
/// A hard disk transfers this much in the time of one seek. Larger files gain little from being joined.
pub const SMALL_FILE_BYTES: f64 = 1e6;

/// A smaller gain is within the noise between two runs, and not worth a reader's time.
pub const WORTH_FIXING: f64 = 1.08;
/// Settings within this factor of the best count as equal, and the cheapest wins.
pub const AS_GOOD: f64 = 1.05;
/// Pixels on disk for each pixel in the batch. Random crops need about 1.7.
pub const OVERSIZED: f64 = 2.5;
/// Of the loader, or of a worker's CPU: one part that is large enough to name.
pub const LARGE_PART: f64 = 0.3;
/// Of the cores or of the disk's traffic, taken by other processes.
pub const NEIGHBOURS: f64 = 0.25;
/// Of the cached step. Frameworks spend up to a fifth of a short step on their own bookkeeping.
pub const HOST_OVERHEAD: f64 = 0.25;
/// Of the cached step. A pinned copy of an image batch takes a few percent.
pub const SLOW_TRANSFER: f64 = 0.15;
/// Of the cached step. From here a fused optimizer is tried even without `--tune`.
pub const OPTIMIZER: f64 = 0.25;
/// Of a batch of sequences.
pub const PADDING: f64 = 0.5;
/// Times what its arithmetic and its tensors explain, and seconds. Sound kernels for small shapes reach a tenth of the peak.
pub const SLOW_MODULE: (f64, f64) = (10.0, 2e-3);
/// Calls of one layer in one call of the module around it.
pub const LOOPED: f64 = 8.0;
/// In one call of a module, forward and backward. Only a loop comes to this many.
pub const MANY_OPERATIONS: f64 = 150.0;
/// In a step. Copying inputs and labels and reading the loss come to three.
pub const FREQUENT_SYNC: f64 = 5.0;
/// Of a gain: a trial on the step goes on until its interval is this narrow.
pub const TRIAL_MARGIN: f64 = 0.06;
/// Validation and checkpoints usually take under a tenth of an epoch.
pub const EPOCH_END: f64 = 0.15;
/// GPU utilisation from which a faster GPU would be felt almost in full.
pub const GPU_BUSY: f64 = 0.8;
/// GPU utilisation below which the GPU mostly waits for the CPU to send it work.
pub const GPU_STARVED: f64 = 0.6;
/// GPU utilisation that is someone else's, where ours should be none. A desktop draws less.
pub const GPU_IN_USE: f64 = 0.2;
/// Of the readings. The hardware flag also blips whenever clocks change.
pub const GPU_THROTTLED: f64 = 0.3;
/// Of GPU memory. From here Windows spills into system memory instead of failing.
pub const GPU_MEMORY_FULL: f64 = 0.96;
/// Bytes, in all and for each worker. Allocators and caches grow by less than this before they level off.
pub const MEMORY_GROWTH: (f64, f64) = (200e6, 50e6);
/// What a core does with two threads, against one. Vendors give a fifth to a third more.
pub const TWO_THREADS: f64 = 1.3;
/// A step time that rises by this factor, and stays there, is a change and not drift.
pub const SLOWDOWN: f64 = 1.2;
/// Of the full step: how far one rank must lag the typical one, or gradient exchange must weigh.
pub const RANK_LAG: f64 = 0.15;
/// Threads blocked on files, on average, from which a watched job is waiting for storage.
pub const WATCHED_FILE_WAIT: f64 = 0.5;
/// Of the loader or the step. Smaller parts are lumped together.
pub const SMALLEST_PART: f64 = 0.01;
/// Of free memory, the most that more workers and their batches may take.
pub const MEMORY_SHARE: f64 = 0.7;
/// Times the tuned loader's CPU time for a sample. The stock torchvision recipe takes two to three.
pub const USUAL_CODE: f64 = 3.5;
/// Cores. A loader that needs fewer to feed the step raises no question about the CPU.
pub const CORES_WORTH_COUNTING: f64 = 0.2;
/// Of the bytes read: a rise in cache misses that explains a slower pace.
pub const CACHE_RAN_OUT: f64 = 0.3;
/// Bytes a second. Other traffic on a disk is measured against this where the job itself reads less.
pub const QUIET_DISK: f64 = 4e6;
/// Seconds of watching. CPU time is counted in hundredths of a second, and the GPU's over up to a whole one.
pub const WATCHED_SECONDS: f64 = 1.5;
/// Cores. A watched job that uses fewer is not what keeps a GPU busy.
pub const WATCHED_AWAKE: f64 = 0.05;
/// The parts of a loader explain a wait if they would at this many times their length. Uneven batches cost less than that.
pub const LOADER_LEEWAY: f64 = 2.0;
/// Of a fetch: "most of it".
pub const MOSTLY: f64 = 0.5;
/// Times the bytes, frames or copying that a batch needs. Storing float64 for float32 is two.
pub const AMPLIFIED: f64 = 4.0;
/// Bytes for a batch. Headers, and the probe's own messages, come to less.
pub const NOTABLE_READ: f64 = 1e6;
/// In a batch. With fewer, what each one costs to fetch and collate cannot add up to much.
pub const MANY_SAMPLES: f64 = 64.0;
/// Seconds of CPU. A row of a wide DataFrame takes up to half of this, and decoding a photo more.
pub const CHEAP_SAMPLE: f64 = 2e-3;
/// In a batch. Each is a shared-memory segment of its own, and takes some tenths of a millisecond to pass on.
pub const MANY_TENSORS: u64 = 16;
/// In a batch. Arrays and Python's own objects take some microseconds each to pickle.
pub const MANY_OBJECTS: u64 = 500;
/// Two predictions within this factor cannot be told apart, so the one that removes work goes first.
pub const NEARLY_AS_GOOD: f64 = 1.2;
