//! The names of the parts of the step and of the loader.

use super::*;
use crate::diagnosis::evidence::parts::{FullStepPart, LoaderPart, Overhead, Part, StepPart};
use crate::diagnosis::findings::Breakdown;

const REST: &str = "the rest";

pub enum Name<'a> {
    Ours(&'static str),
    Users(&'a str),
}

pub trait Named {
    fn name(&self) -> Name<'_>;
}

impl Named for FullStepPart {
    fn name(&self) -> Name<'_> {
        Name::Ours(match self {
            FullStepPart::Step => "the step itself",
            FullStepPart::Waiting => "waiting for data",
            FullStepPart::SlowedByLoader => "slowed by the loader",
            FullStepPart::Unexplained => "unexplained",
            FullStepPart::Restarts => "loader restarts",
            FullStepPart::BetweenEpochs => "between epochs",
            FullStepPart::Periodic => "periodic work",
        })
    }
}

impl Named for LoaderPart {
    fn name(&self) -> Name<'_> {
        match self {
            LoaderPart::Sampler => Name::Ours("sampler"),
            LoaderPart::Environment => Name::Ours("environment"),
            LoaderPart::Pinning => Name::Ours("pinning"),
            LoaderPart::Read => Name::Ours("read"),
            LoaderPart::Decode => Name::Ours("decode"),
            LoaderPart::Transform(name) => Name::Users(name),
            LoaderPart::Collate => Name::Ours("collate"),
            LoaderPart::HandOver => Name::Ours("hand-over"),
            LoaderPart::Rest => Name::Ours(REST),
        }
    }
}

impl Named for StepPart {
    fn name(&self) -> Name<'_> {
        Name::Ours(match self {
            StepPart::Preparing => "preparing data",
            StepPart::Transfer => "transfer",
            StepPart::Forward => "forward",
            StepPart::Backward => "backward",
            StepPart::Optimizer => "optimizer",
            StepPart::Compiled => "compiled step",
            StepPart::Rest => REST,
        })
    }
}

impl Named for Overhead {
    fn name(&self) -> Name<'_> {
        match self {
            Overhead::Function(name) => Name::Users(name),
            Overhead::Rest => Name::Ours(REST),
        }
    }
}

impl Wording<'_> {
    pub(super) fn breakdown(&self, breakdown: &Breakdown) -> findings::Breakdown {
        findings::Breakdown {
            full_step: self.parts(&breakdown.full_step),
            loader: self.parts(&breakdown.loader),
            step: self.parts(&breakdown.step),
        }
    }

    fn parts(&self, parts: &[Part<impl Named>]) -> Vec<findings::Part> {
        let worded = parts.iter().map(|part| findings::Part {
            name: self.part_name(&part.kind),
            share: part.share,
            seconds_per_batch: part.seconds_per_batch,
            place: part.place.clone(),
        });
        worded.collect()
    }

    fn part_name(&self, kind: &impl Named) -> String {
        match kind.name() {
            Name::Ours(name) => name.into(),
            Name::Users(name) => self.quote(name),
        }
    }

    /// As `placed`.
    pub(super) fn named(&self, part: &Part<impl Named>) -> String {
        let (Name::Ours(name) | Name::Users(name)) = part.kind.name();
        self.part_name(&part.kind) + &self.located(part.place.as_ref().map(|place| place.beside(name)).as_ref())
    }
}
