//! The inside of the step, as the JSON report has it and as it is laid out. Its fields may grow but not change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::document::{Bar, Block, section};
use super::findings::Part;
use super::layout;
use super::wording::{if_some, step as words};
use crate::diagnosis::estimate::ratio;
use crate::recording::change::Effect;
use crate::recording::facts::Place;
use crate::recording::step::Sync;
use crate::units::duration;

const MODULES_SHOWN: usize = 7;
/// Of the step.
const SMALLEST_SHOWN: f64 = 0.02;

/// Of the step with free data. The modules, the optimizer and the rest sum to it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Model {
    /// Largest first. Empty for a compiled model.
    pub modules: Vec<ModuleRow>,
    pub optimizer_seconds: f64,
    pub rest_seconds: f64,
    /// The largest few, by their own time.
    pub operators: Vec<Part>,
    pub arithmetic: Option<Arithmetic>,
    /// On CUDA.
    pub device_idle_share: Option<f64>,
    pub syncs: Vec<Sync>,
}

/// All modules of one class, without the modules that they call.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ModuleRow {
    pub name: String,
    /// For one of PyTorch's layers, the class of the module that it is in.
    pub within: Option<String>,
    pub place: Option<Place>,
    pub share: f64,
    pub forward_seconds: f64,
    pub backward_seconds: f64,
}

/// Of matrix products, convolutions and attention. A multiply-add is two operations.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Arithmetic {
    pub flops_per_step: f64,
    pub flops_per_second: f64,
    /// Measured in this run, on a large matrix product.
    pub peak_flops_per_second: Option<f64>,
    pub precision: Option<String>,
    /// Of the step's time: what goes to anything else.
    pub uncounted_share: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StepTrials {
    /// Of the whole training, with all of `trials` that win but `trim_padding`.
    pub measured_speedup: Option<f64>,
    pub trials: Vec<StepTrialRow>,
    pub lower_precision: Vec<StepTrialRow>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepTrialRow {
    pub id: String,
    pub change: String,
    pub effect: Effect,
    /// Of the step alone, on top of the changes that won before it.
    pub step_speedup: Option<f64>,
    pub step_speedup_margin: Option<f64>,
    pub wins: bool,
    /// Why it is not applicable, or was skipped.
    pub failure: Option<String>,
    pub compile_seconds: Option<f64>,
    pub steps_to_repay: Option<u64>,
}

impl Model {
    pub fn seconds(&self) -> f64 {
        let in_modules: f64 = self.modules.iter().map(|row| row.forward_seconds + row.backward_seconds).sum();
        in_modules + self.optimizer_seconds + self.rest_seconds
    }

    /// The rows that are large enough to show, and the seconds of the others.
    pub fn largest_modules(&self) -> (&[ModuleRow], f64) {
        let shown = self.modules.iter().take(MODULES_SHOWN).take_while(|row| row.share >= SMALLEST_SHOWN).count();
        let (shown, others) = self.modules.split_at(shown);
        (shown, others.iter().map(|row| row.forward_seconds + row.backward_seconds).sum())
    }

    pub fn sections(&self) -> Vec<Block> {
        let (shown, others) = self.largest_modules();
        let module = |row: &ModuleRow| {
            let place = if_some(row.place.as_ref(), |place| format!(" ({})", place.beside(&place.function)));
            let note = format!("{} + {}{place}", duration(row.forward_seconds), duration(row.backward_seconds));
            Bar { label: words::module_name(row), share: row.share, note }
        };
        let (optimizer, rest) = (self.optimizer_seconds, self.rest_seconds);
        let lumps = [("other modules", others), ("optimizer", optimizer), ("outside any module", rest)];
        let lumps = lumps.into_iter().filter(|_| !self.modules.is_empty()).filter_map(|(label, seconds)| {
            let share = ratio(seconds, self.seconds()).filter(|&share| share >= 0.005)?;
            Some(Bar { label: label.into(), share, note: duration(seconds) })
        });
        let sentences = [if_some(self.arithmetic.as_ref(), words::arithmetic), words::device(self)];
        let operators: Vec<Part> = self.operators.iter().filter(|part| part.share >= SMALLEST_SHOWN).cloned().collect();
        let modules = Block::Bars(shown.iter().map(module).chain(lumps).collect());
        [
            section("Inside the model, forward + backward", [modules]),
            section("The largest operators", [layout::bars(&operators)]),
            section("The device", sentences.map(Block::Paragraph)),
        ]
        .concat()
    }
}

impl StepTrials {
    pub fn sections(&self) -> Vec<Block> {
        let blocks = |rows: &[StepTrialRow]| {
            let measured =
                rows.iter().filter_map(|row| Some((format!("{:.2}x", row.step_speedup?), words::trial(row))));
            let failed = rows
                .iter()
                .filter_map(|row| Some(format!("{}: {}.", row.change, row.failure.as_ref()?.trim_end_matches('.'))));
            [Block::Facts(measured.collect())].into_iter().chain(failed.map(Block::Paragraph)).collect::<Vec<_>>()
        };
        let full = section("Trials on the step, with a cached batch", blocks(&self.trials));
        [full, section("Trials of lower precision", blocks(&self.lower_precision))].concat()
    }
}
