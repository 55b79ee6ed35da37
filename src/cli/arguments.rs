//! The command line. Doc comments here are the text of `--help` and of the man page.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum, value_parser};

use super::values;
use crate::diagnosis::case::verdict::Bottleneck;

const EXAMPLES: &str = "\
Examples:
  stallcheck run -- python train.py --epochs 10   find out why it is slow
  stallcheck fix -- python train.py --epochs 10   make it faster
  stallcheck verify -- python train.py            check your own edit
  stallcheck run --data ./imgs --model resnet50   benchmark a folder of images
  stallcheck run --markdown - train.py            a report to paste into a forum

Exit status: 0 a report, 1 a gate failed or was undecided, 2 bad usage or a run
that broke off, 130 interrupted.";

const VERIFY_EXAMPLES: &str = "\
Examples:
  stallcheck verify -- python train.py                    your edits against HEAD
  stallcheck verify --base main -- python train.py        against another commit
  stallcheck verify --patch fast.diff -- python train.py  a patch, not applied
  stallcheck verify --before 'python old.py' -- python new.py

Exit status: 0 a report, 1 the results differ or the change is slower, 2 bad
usage or an original that does not run, 130 interrupted.";

/// Tells you why your GPU training is slow, and what to do: data loading, disk I/O or compute
#[derive(Debug, Parser)]
#[command(name = "stallcheck", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Find changes that make a script faster, and check the speed and the results
    #[command(after_help = EXAMPLES)]
    Fix(Box<Fix>),
    /// Show whether an edit made a script faster, and whether it still learns the same
    #[command(after_help = VERIFY_EXAMPLES)]
    Verify(Box<Verify>),
    /// Measure a training loop, and name its bottleneck
    #[command(after_help = EXAMPLES)]
    Run(Box<Run>),
    /// Measure how fast a data set can be read and decoded
    Data(Data),
    /// Make a copy of a data set with smaller images, or with audio at a lower sample rate
    Resize(super::resize::Resize),
    /// Observe a job that is already running, without touching it
    Watch {
        /// The job's process id. Its children are watched too
        pid: u32,
        /// How long to watch
        #[arg(long, value_name = "TIME", default_value = "15s", value_parser = values::duration)]
        budget: Duration,
        #[command(flatten)]
        output: Output,
    },
    /// Render a saved report again, or check it against gates
    Report {
        /// A file that --json wrote
        file: PathBuf,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        gates: Gates,
    },
    /// Show what changed between two saved reports
    Compare {
        before: PathBuf,
        after: PathBuf,
        #[command(flatten)]
        output: Output,
    },
    /// Print the JSON Schema of a report
    Schema {
        /// For the report of `stallcheck data`
        #[arg(long)]
        data: bool,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the man page, in roff
    Man,
}

#[derive(Debug, Args)]
pub struct Fix {
    /// Save the patch here, if one is needed
    #[arg(long, value_name = "FILE")]
    pub patch: Option<PathBuf>,
    /// Apply the patch. Without this, your files stay unchanged
    #[arg(long)]
    pub apply: bool,
    /// Also allow TF32 and bfloat16, which change results a little
    #[arg(long)]
    pub lower_precision: bool,
    /// Also allow smaller images or resampled audio, which change the inputs a little. With --apply the copy is made
    #[arg(long)]
    pub approximate: bool,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Debug, Args)]
pub struct Verify {
    /// The commit that holds the earlier version [default: HEAD]
    #[arg(long, value_name = "REV", conflicts_with_all = ["patch", "before"])]
    pub base: Option<String>,
    /// Compare the files with this patch against the files as they are
    #[arg(long, value_name = "FILE", conflicts_with = "before")]
    pub patch: Option<PathBuf>,
    /// Compare against this command, given in quotes
    #[arg(long, value_name = "COMMAND")]
    pub before: Option<String>,
    /// Only compare the results, in two or three short launches
    #[arg(long, conflicts_with_all = ["tune", "soak", "trace", "fail_on", "max_stall", "min_samples_per_second", "baseline"])]
    pub results_only: bool,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("what").required(true).args(["command", "data", "synthetic"]))]
pub struct Run {
    /// Your training command, or just a .py or .ipynb file. All later arguments go to it
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// The time limit, counted from the first batch. --tune gets as much again [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub budget: Option<Duration>,
    /// Try other settings of the loader and the step, and report measured speed-ups
    #[arg(long)]
    pub tune: bool,
    /// Also keep training for this long, and report what changes over time
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub soak: Option<Duration>,
    /// Write a Chrome trace of a few steps, for ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Drop the data's files from the page cache first
    #[arg(long)]
    pub cold: bool,
    /// Measure for longer and to a fixed precision. Use it for a baseline
    #[arg(long)]
    pub precise: bool,
    /// Run even though another job is working on the GPU
    #[arg(long)]
    pub share_gpu: bool,
    /// Show the script's output on stderr as it comes
    #[arg(long)]
    pub show_output: bool,
    #[command(flatten)]
    pub script: Script,
    #[command(flatten)]
    pub images: Images,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub gates: Gates,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Your script")]
#[group(conflicts_with_all = ["data", "synthetic"])]
pub struct Script {
    /// The function that loads batches if there is no DataLoader, such as load_batch or data:Feeder.next
    #[arg(long, value_name = "NAME", value_parser = values::loader)]
    pub loader: Option<String>,
    /// Let the script write here. Saved weights and deletions of existing files are still diverted
    #[arg(long, value_name = "PATH")]
    pub allow_writes: Vec<PathBuf>,
    /// Let the script start this program, which the write guard cannot confine
    #[arg(long, value_name = "NAME")]
    pub allow_program: Vec<String>,
    /// Let the script change what is stored on this server, by HTTP or through a database client
    #[arg(long, value_name = "HOST", value_parser = values::host)]
    pub allow_host: Vec<String>,
    /// Without Landlock, as on Windows, let the script load this native library and write through it
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub allow_library: Vec<String>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "An image folder")]
#[group(conflicts_with = "command")]
pub struct Images {
    /// Train on the images under this folder
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Train on generated sample images
    #[arg(long)]
    pub synthetic: bool,
    /// A torchvision name, or a TorchScript file
    #[arg(long, default_value = "resnet18")]
    pub model: String,
    /// Images in a batch
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u32).range(1..=65_536))]
    pub batch_size: u32,
    /// Loader workers [default: the usable cores, up to 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=256))]
    pub workers: Option<u32>,
    /// The side of the model's square input
    #[arg(long, value_name = "N", default_value_t = 224, value_parser = value_parser!(u32).range(1..=8192))]
    pub image_size: u32,
    /// auto, cpu, cuda, cuda:N or mps
    #[arg(long, default_value = "auto", value_parser = values::device)]
    pub device: String,
    /// Mixed precision
    #[arg(long)]
    pub amp: bool,
    /// A tuned loader, or the stock torchvision recipe [default: tch where it is built in]
    #[arg(long)]
    pub engine: Option<EngineName>,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum EngineName {
    Tch,
    Python,
}

#[derive(Debug, Args)]
pub struct Data {
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// Compare the files with fresh copies written here. Without it nothing is written
    #[arg(long, value_name = "DIR")]
    pub scratch: Option<PathBuf>,
    /// The side of the model's square input
    #[arg(long, value_name = "N", default_value_t = 224, value_parser = value_parser!(u32).range(1..=8192))]
    pub image_size: u32,
    /// A rough time limit
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::duration)]
    pub budget: Duration,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Output (- for stdout, in place of the text)")]
pub struct Output {
    /// For programs, and for report, compare and --baseline
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// For a forum post or a CI summary
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
    /// One page with charts
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Keep paths and names. Secrets are still removed
    #[arg(long)]
    pub no_redact: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Gates (exit 1 unless all pass)")]
pub struct Gates {
    /// Fail on these verdicts
    #[arg(long, value_name = "VERDICTS", value_delimiter = ',', value_parser = values::verdict())]
    pub fail_on: Vec<Bottleneck>,
    /// Fail if data costs more than this share of a step, such as 20%
    #[arg(long, value_name = "SHARE", value_parser = values::share)]
    pub max_stall: Option<f64>,
    /// Fail below this rate
    #[arg(long, value_name = "N", value_parser = values::rate)]
    pub min_samples_per_second: Option<f64>,
    /// Fail if a stage is slower than in this saved report
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// The slowdown that still passes
    #[arg(long, value_name = "SHARE", default_value = "10%", value_parser = values::share, requires = "baseline")]
    pub max_regression: f64,
}
