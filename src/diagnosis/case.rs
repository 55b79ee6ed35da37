//! Everything that a rule may look at.

use super::evidence::Evidence;
use super::forecast::Pipeline;
use super::parts::{self, LoaderPart, Parts};
use super::settings;
use super::thresholds::OVERSIZED;
use super::trials::{self, Credit, Tuning};
use super::verdict::{self, Judgement, Ruling};
use crate::recording::change::Change;

/// Random crops need this much more than the crop: 256 for 224.
const RESIZED_MARGIN: f64 = 8.0 / 7.0;

pub struct Case<'a> {
    pub evidence: Evidence<'a>,
    pub judgement: Judgement,
    pub parts: Parts,
    pub pipeline: Pipeline,
    pub tuning: Option<Tuning>,
}

/// What storing the images smaller would do.
pub struct Resizing {
    pub short_side: u32,
    /// Of the loader.
    pub decode_and_resize: f64,
    pub speedup: f64,
    pub oversized: bool,
}

impl<'a> Case<'a> {
    pub fn new(evidence: Evidence<'a>) -> Case<'a> {
        let judgement = verdict::judge(&evidence);
        let (parts, pipeline) = (Parts::of(&evidence), Pipeline::fitted(&evidence, judgement.ruling));
        Case { tuning: trials::summarise(&evidence), evidence, judgement, parts, pipeline }
    }

    pub fn ruling(&self) -> Ruling {
        self.judgement.ruling
    }

    pub fn max_speedup(&self) -> Option<f64> {
        self.judgement.stall.map(|stall| 1.0 / (1.0 - stall.mean).max(1e-6))
    }

    /// The gain from a change on the data side, which cannot be more than free data gives.
    pub fn data_gain(&self, change: impl FnOnce(&mut Pipeline)) -> f64 {
        self.pipeline.speedup(change).min(self.max_speedup().unwrap_or(1.0))
    }

    /// The gain from taking this share out of the loader's time.
    pub fn gain_without(&self, share_of_loader: f64) -> f64 {
        self.data_gain(|pipeline| self.cut_processing(pipeline, share_of_loader))
    }

    fn cut_processing(&self, pipeline: &mut Pipeline, share_of_loader: f64) {
        let processing = (1.0 - self.evidence.loading.storage_share()).max(0.05);
        pipeline.scale_processing((1.0 - share_of_loader / processing).max(0.0));
    }

    /// What `--tune` found out about the changes that pass this test.
    pub fn credit(&self, is_meant: impl Fn(Change) -> bool) -> Credit {
        self.tuning.as_ref().map_or(Credit::Untried, |tuning| tuning.credit(is_meant))
    }

    /// The number of workers to advise, within what memory allows.
    pub fn advised_workers(&self) -> u32 {
        let fits = |&workers: &u32| settings::shortage(&self.evidence, &[Change::Workers(workers)]).is_none();
        let most = (self.pipeline.workers..=self.pipeline.best_workers(u32::MAX)).rev().find(fits);
        self.pipeline.best_workers(most.unwrap_or(0))
    }

    /// `None` unless the data is images that the loader resizes. One that only crops needs them as they are.
    pub fn resizing(&self) -> Option<Resizing> {
        let stored = self.evidence.recording.data.as_ref()?.images.as_ref()?;
        let (width, height) = self.evidence.facts.loader.image_size().filter(|_| self.parts.resizing > 0.0)?;
        let short_side = (width.min(height) as f64 * RESIZED_MARGIN).round();
        let kept = (short_side / f64::from(stored.width.min(stored.height).max(1))).powi(2).min(1.0);
        let decode_and_resize = parts::share_of(&self.parts.loader, &LoaderPart::Decode) + self.parts.resizing;
        let speedup = self.data_gain(|pipeline| {
            self.cut_processing(pipeline, decode_and_resize * (1.0 - kept));
            // On a share the cost is in opening each file, whatever its size.
            pipeline.scale_storage(if self.evidence.is_remote() { 1.0 } else { kept });
        });
        let oversized = f64::from(stored.width) * f64::from(stored.height) >= OVERSIZED * (width * height) as f64;
        Some(Resizing { short_side: short_side as u32, decode_and_resize, speedup, oversized })
    }
}
