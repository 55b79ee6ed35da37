//! Everything that a rule may look at.

use super::anatomy::{self, Anatomy};
use super::estimate::ratio;
use super::evidence::Evidence;
use super::forecast::Pipeline;
use super::parts::{LoaderPart, Part, Parts};
use super::settings;
use super::step_trials::{self, StepTuning};
use super::trials::{self, Credit, Tuning};
use super::verdict::{self, Judgement, Ruling};
use crate::recording::change::Change;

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
    pub fn credit(&self, is_meant: impl Fn(Change) -> bool) -> Credit {
        self.tuning.as_ref().map_or(Credit::Untried, |tuning| tuning.credit(is_meant))
    }

    /// The number of workers to advise, within what memory allows.
    pub fn advised_workers(&self) -> u32 {
        self.workers_within_memory(&self.pipeline)
    }

    pub fn workers_within_memory(&self, pipeline: &Pipeline) -> u32 {
        let fits = |&workers: &u32| settings::shortage(&self.evidence, &[Change::Workers(workers)]).is_none();
        let most = (pipeline.workers..=pipeline.best_workers(u32::MAX)).rev().find(fits);
        pipeline.best_workers(most.unwrap_or(0))
    }
}
