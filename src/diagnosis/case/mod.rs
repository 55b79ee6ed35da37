//! Everything that a rule may look at.

pub mod anatomy;
pub mod forecast;
pub mod ranks;
pub mod resizing;
pub mod settings;
pub mod step_trials;
pub mod trials;
pub mod verdict;

use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::evidence::parts::{LoaderPart, Part, Parts};
use crate::diagnosis::thresholds::{NEARLY_AS_GOOD, PADDING};
use crate::recording::change::Toggle;
use anatomy::Anatomy;
use forecast::Pipeline;
use step_trials::StepTuning;
use trials::{Credit, Tuning};
use verdict::{Judgement, Ruling};

pub struct Case<'a> {
    pub evidence: Evidence<'a>,
    pub judgement: Judgement,
    pub parts: Parts,
    pub pipeline: Pipeline,
    pub tuning: Option<Tuning>,
    pub step_tuning: Option<StepTuning>,
    pub anatomy: Option<Anatomy>,
}

impl<'a> Case<'a> {
    pub fn new(evidence: Evidence<'a>) -> Case<'a> {
        let judgement = verdict::judge(&evidence);
        let parts = Parts::of(&evidence);
        let pipeline = Pipeline::fitted(&evidence, &parts, judgement.ruling);
        let (tuning, anatomy) = (trials::summarise(&evidence), anatomy::of(&evidence));
        let case = Case { evidence, judgement, parts, pipeline, tuning, step_tuning: None, anatomy };
        Case { step_tuning: step_trials::summarise(&case), ..case }
    }

    pub fn ruling(&self) -> Ruling {
        self.judgement.ruling
    }

    /// Where there is one, nothing can be predicted from the loader's parts.
    pub fn unexplained_wait(&self) -> Option<f64> {
        self.evidence.unexplained_wait().filter(|_| self.ruling().is_data_side())
    }

    pub fn max_speedup(&self) -> Option<f64> {
        self.judgement.stall.map(|stall| 1.0 / (1.0 - stall.mean).max(1e-6))
    }

    /// The gain from a change on the data side, which cannot be more than free data gives.
    pub fn data_gain(&self, change: impl FnOnce(&mut Pipeline)) -> f64 {
        self.pipeline.speedup(change).min(self.max_speedup().unwrap_or(1.0))
    }

    /// The gain from taking these seconds out of each fetch.
    pub fn gain_without(&self, seconds: f64) -> f64 {
        self.data_gain(|pipeline| self.cut_processing(pipeline, seconds))
    }

    pub fn gain_without_part(&self, part: &Part<LoaderPart>) -> f64 {
        let loading = &self.evidence.loading;
        match part.kind {
            LoaderPart::Sampler => self.data_gain(|pipeline| (pipeline.sampler, pipeline.sampler_start) = (0.0, 0.0)),
            LoaderPart::HandOver if loading.receiving > 0.0 => {
                self.data_gain(|pipeline| (pipeline.handover_cpu, pipeline.receiving) = (0.0, 0.0))
            }
            LoaderPart::Pinning if loading.pinning > 0.0 => self.data_gain(|pipeline| pipeline.pinning = 0.0),
            _ => self.gain_without(part.seconds_per_batch),
        }
    }

    pub fn cut_processing(&self, pipeline: &mut Pipeline, seconds: f64) {
        let loading = &self.evidence.loading;
        let processing = (loading.wall - loading.storage).max(0.05 * loading.wall);
        pipeline.scale_processing((1.0 - ratio(seconds, processing).unwrap_or(0.0)).clamp(0.0, 1.0));
    }

    /// What `--tune` found out about the changes that pass this test.
    pub fn credit(&self, is_meant: impl Fn(Toggle) -> bool) -> Credit {
        self.tuning.as_ref().map_or(Credit::Untried, |tuning| tuning.credit(is_meant))
    }

    /// Those that won together in the loader's trials.
    pub fn best_loader_toggles(&self) -> &[Toggle] {
        self.tuning.as_ref().and_then(|tuning| tuning.best.as_ref()).map_or(&[], |best| &best.changes)
    }

    pub fn is_worth_trimming(&self) -> bool {
        let padding = self.evidence.facts.loader.padding;
        padding.is_some_and(|padding| padding.share >= PADDING && NEARLY_AS_GOOD * padding.longest <= padding.width)
    }

    /// The number of workers to advise, within what memory allows.
    pub fn advised_workers(&self) -> u32 {
        self.workers_within_memory(&self.pipeline)
    }

    pub fn workers_within_memory(&self, pipeline: &Pipeline) -> u32 {
        let fits = |&workers: &u32| settings::shortage(&self.evidence, &[Toggle::Workers(workers)]).is_none();
        let most = (pipeline.workers..=pipeline.best_workers(u32::MAX)).rev().find(fits);
        pipeline.best_workers(most.unwrap_or(0))
    }
}
