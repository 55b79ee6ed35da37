//! One file for each fix. A fix says when it applies, and describes the candidate that `--tune` and `fix` then try.

mod autocast;
mod cache_dataset;
mod cache_pipeline;
mod cache_samples;
mod cap_threads;
mod channels_last;
mod compile;
mod cudnn_benchmark;
mod debug_off;
mod draft_decoding;
mod freeze_untrained;
mod fused_optimizer;
mod housekeeping;
mod keep_freed_memory;
mod keras_input;
mod memoise;
mod merge_groups;
mod model_threads;
mod persistent_workers;
mod pin_memory;
mod prefetch;
mod prefetch_factor;
mod smaller_copy;
mod tf32;
mod trim_padding;
mod workers;

use serde::Serialize;
use serde::de::DeserializeOwned;
pub use smaller_copy::SmallerCopy;

use crate::diagnosis::case::Case;
use crate::diagnosis::case::resizing::Resizing;
use crate::diagnosis::case::verdict::{Bottleneck, Doubt, Ruling};
use crate::diagnosis::causes::{self, Cause, CauseId, Remedy};
use crate::diagnosis::thresholds::{AS_GOOD, MOSTLY, NEARLY_AS_GOOD, WORTH_FIXING};
use crate::recording::Engine;
use crate::recording::change::{Change, Effect, Toggle};
use crate::recording::facts::{Facts, LoaderKind};
use crate::recording::step::StepTrial;
use crate::recording::usage::Usage;

/// In the order of their trials: the loader's from the cheapest to the dearest, and then the step's.
const ALL: &[Entry] = &[
    entry::<cap_threads::CapThreads>(),
    entry::<persistent_workers::BeforeWorkers>(),
    entry::<workers::Workers>(),
    entry::<persistent_workers::PersistentWorkers>(),
    entry::<prefetch_factor::PrefetchFactor>(),
    entry::<pin_memory::PinMemory>(),
    entry::<memoise::Memoise>(),
    entry::<cache_samples::CacheSamples>(),
    entry::<cache_dataset::CacheDataset>(),
    entry::<cache_pipeline::CachePipeline>(),
    entry::<prefetch::Prefetch>(),
    entry::<keras_input::KerasInput>(),
    entry::<smaller_copy::SmallerCopy>(),
    entry::<draft_decoding::DraftDecoding>(),
    entry::<model_threads::ModelThreads>(),
    entry::<keep_freed_memory::KeepFreedMemory>(),
    entry::<debug_off::DebugOff>(),
    entry::<housekeeping::Housekeeping>(),
    entry::<merge_groups::MergeGroups>(),
    entry::<freeze_untrained::FreezeUntrained>(),
    entry::<fused_optimizer::FusedOptimizer>(),
    entry::<trim_padding::TrimPadding>(),
    entry::<channels_last::ChannelsLast>(),
    entry::<cudnn_benchmark::CudnnBenchmark>(),
    entry::<tf32::Tf32>(),
    entry::<autocast::Autocast>(),
    entry::<compile::Compile>(),
];

/// Its fields are the `value` of a `Change`, and may be anything that JSON holds: a count, a path, a place.
trait Fix: Serialize + DeserializeOwned {
    const ID: &str;

    /// Those that are worth trying. Any that is in force already is left out afterwards.
    fn propose(context: &Context) -> impl IntoIterator<Item = Self>;

    fn candidate(&self, facts: &Facts) -> Candidate;
}

#[derive(Debug, Clone, PartialEq)]
pub struct Candidate {
    /// The one that it removes.
    pub cause: Option<CauseId>,
    /// Whether the script runs so already, or has nothing for it to work on. `None` where no fact shows that.
    pub is_in_force: Option<bool>,
    pub trial: Trial,
    /// The most that it may do to the results. Only a check shows what it does.
    pub effect: Effect,
    pub traits: &'static [Trait],
}

/// How a candidate is screened before fresh launches decide on it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trial {
    Loader(Toggle),
    Step(Toggle),
    /// The probe measures it on a few samples, or it may gain all of the wait. Launches come next.
    Estimated,
    /// The running loop would not show its gain, so it is timed alone, by launches of its own.
    FreshLaunches,
    /// It cannot be tried, and is sure to gain.
    Unneeded,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trait {
    /// It does nothing for a loader without workers.
    NeedsWorkers,
    /// Its flag or constant may reach loaders that no launch has checked.
    MayReachOtherLoaders,
    /// It can gain no more than the time that the loop waits for data.
    OnlySavesWaiting,
    /// It changes only how the batches get to Keras, whose steps cannot be compared and need not be.
    OnlyKerasInput,
    /// Its first step may take minutes.
    Compiles,
    /// The probe has no edit for it, so its trial only gives a gain to its advice.
    ByHand,
}

struct Context<'a, 'b> {
    case: &'a Case<'b>,
    facts: &'a Facts,
    /// Whether to look for any gain, and not only against a fault that has been seen.
    tunes: bool,
    causes: Vec<Cause>,
}

struct Entry {
    id: &'static str,
    propose: fn(&Context) -> Vec<Change>,
    candidate: fn(&Change, &Facts) -> Option<Candidate>,
}

const fn entry<F: Fix>() -> Entry {
    Entry {
        id: F::ID,
        propose: |context| F::propose(context).into_iter().map(|fix| Change::new(F::ID, fix)).collect(),
        candidate: |change, facts| Some(F::deserialize(&change.value).ok()?.candidate(facts)),
    }
}

pub fn propose(case: &Case, tunes: bool) -> Vec<(Change, Candidate)> {
    Context { case, facts: case.evidence.facts, tunes, causes: causes::detect(case) }.proposals(ALL)
}

/// `facts` are of the script without the change.
pub fn candidate(change: &Change, facts: &Facts) -> Candidate {
    let of_entry = |entry: &Entry| (entry.candidate)(change, facts).filter(|_| entry.id == change.id);
    ALL.iter().find_map(of_entry).expect("each change has been proposed by a fix")
}

/// From a launch that was meant to have it.
pub fn is_absent(change: &Change, facts: &Facts) -> bool {
    candidate(change, facts).is_in_force == Some(false)
}

impl Candidate {
    /// For a change that shortens the wait for data, and that no fact of a launch shows.
    fn saving_the_wait(cause: CauseId, effect: Effect) -> Candidate {
        let (trial, traits) = (Trial::Estimated, &[Trait::OnlySavesWaiting]);
        Candidate { cause: Some(cause), is_in_force: None, trial, effect, traits }
    }

    pub fn has(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    pub fn is_of_loader(&self) -> bool {
        matches!(self.trial, Trial::Loader(_))
    }

    pub fn step_trial(&self) -> Option<StepTrial> {
        let Trial::Step(toggle) = self.trial else { return None };
        let stands_apart = self.effect == Effect::LowerPrecision || self.has(Trait::ByHand);
        Some(StepTrial { changes: vec![toggle], allowed: self.effect, stands_apart, ..StepTrial::default() })
    }
}

impl Context<'_, '_> {
    fn proposals(&self, entries: &[Entry]) -> Vec<(Change, Candidate)> {
        let changes = entries.iter().flat_map(|entry| (entry.propose)(self));
        let described = changes.map(|change| (candidate(&change, self.facts), change));
        described.filter(|(found, _)| found.is_in_force != Some(true)).map(|(found, change)| (change, found)).collect()
    }

    fn has_found(&self, id: CauseId) -> bool {
        self.causes.iter().any(|cause| cause.id() == id)
    }

    fn remedies(&self) -> impl Iterator<Item = &Remedy> {
        self.causes.iter().filter_map(|cause| cause.remedy.as_ref())
    }

    fn advised(&self) -> impl Iterator<Item = Toggle> {
        let changes =
            |remedy: &Remedy| if let Remedy::Change { changes, .. } = remedy { changes.clone() } else { vec![] };
        self.remedies().flat_map(changes)
    }

    fn has_ideas_for_step(&self) -> bool {
        let of_step = ALL.iter().position(|entry| entry.id == debug_off::DebugOff::ID).unwrap_or(0);
        !self.proposals(&ALL[of_step..]).is_empty()
    }

    /// In a script whose batches `verify` can compare.
    fn waits_for_data(&self) -> bool {
        let software = &self.facts.software;
        let is_pytorch = software.torch.is_some() && !matches!(software.framework.as_deref(), Some("keras" | "jax"));
        (is_pytorch || self.facts.loader.kind == LoaderKind::PyDataset) && self.could_wait_less()
    }

    fn could_wait_less(&self) -> bool {
        let case = self.case;
        case.evidence.recording.engine == Engine::Script
            && case.ruling().bottleneck() != Bottleneck::Compute
            && case.max_speedup() > Some(WORTH_FIXING)
    }

    /// Where the loader's images are much larger than it needs, and that costs time.
    fn smaller_short_side(&self) -> Option<u32> {
        let resizing = Resizing::of(self.case).filter(|_| self.waits_for_data())?;
        (resizing.oversized && resizing.speedup > WORTH_FIXING).then_some(resizing.short_side)
    }

    /// The step is the limit, or will be once the loader's winner is in force.
    fn step_matters(&self) -> bool {
        let case = self.case;
        let loader_gain = case.tuning.as_ref().and_then(|tuning| tuning.best.as_ref()).map(|best| best.speedup.mean);
        let is_fed_now = loader_gain.zip(case.max_speedup()).is_some_and(|(gain, most)| NEARLY_AS_GOOD * gain >= most);
        let is_close_call = self.tunes && case.ruling() == Ruling::Unsure(Doubt::Noisy);
        // A trial would time the growth of a step that grows, and not the change.
        self.facts.model.step.has_modules
            && case.evidence.growth.is_none()
            && (case.ruling().bottleneck() == Bottleneck::Compute || is_fed_now || is_close_call)
    }

    /// No kernel makes a step faster that mostly sleeps. Waiting for a core is not sleep.
    fn tunes_kernels(&self) -> bool {
        let (model, awake) =
            (&self.facts.model, |usage: &Usage| Some(usage.cpu? + usage.trainer_run_queue.unwrap_or(0.0)));
        let cores = self.case.evidence.step_alone().and_then(|pace| pace.rate(awake));
        self.tunes
            && self.step_matters()
            && model.trains
            && (model.is_on_gpu() || cores.is_none_or(|cores| cores >= MOSTLY))
    }

    /// Whether convolutions that took half of their time would be worth launches. True where their time is unknown.
    fn convolutions_matter(&self) -> bool {
        let Some(anatomy) = self.case.anatomy.as_ref().filter(|anatomy| !anatomy.operators.is_empty()) else {
            return true;
        };
        let seconds: f64 = anatomy.operators.iter().filter(|(name, _)| name.contains("conv")).map(|each| each.1).sum();
        self.case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 - seconds / anatomy.step / 2.0)) > AS_GOOD
    }
}
