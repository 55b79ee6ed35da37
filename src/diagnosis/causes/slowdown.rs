//! A step that grows longer as the training goes on.

use super::rule::{Priority, Rule, Side};
use super::{Cause, CauseId, Figures, Remedy};
use crate::diagnosis::case::Case;
use crate::diagnosis::evidence::growth::Growth;
use crate::diagnosis::evidence::parts::StepPart;
use crate::diagnosis::evidence::{sites, stacks};
use crate::diagnosis::thresholds::MOSTLY;
use crate::recording::waste::{LineOverTime, Pile, PileKind};

/// The causes that it supersedes take the time that has piled up for a fixed cost of their own part.
pub const RULES: &[Rule] =
    &[Rule::new(CauseId::StepSlowsDown, Side::Either, step_slows_down).ranked(Priority::First).superseding(|other| {
        use Figures::*;
        matches!(
            other,
            HostOverhead { .. }
                | SlowModule { .. }
                | SlowOptimizer { .. }
                | LoadingInStep { .. }
                | SmallBatches { .. }
                | VaryingShapes { .. }
        )
    })];

#[derive(Debug, Clone, PartialEq)]
pub struct Slowdown {
    pub growth: Growth,
    /// The one that the cause's line belongs to.
    pub part: Option<StepPart>,
    pub pile: Option<Pile>,
}

fn step_slows_down(case: &Case) -> Option<Cause> {
    let (evidence, growth) = (&case.evidence, case.evidence.growth?);
    let (early, late) = (growth.early.seconds, growth.late.seconds);
    let added = |line: &LineOverTime| line.late * late - line.early * early;
    let lines = evidence.comparisons().into_iter().flat_map(|compared| &compared.lines);
    let line = lines.max_by(|a, b| added(a).total_cmp(&added(b))).filter(|line| added(line) >= MOSTLY * (late - early));
    let part = line.and_then(|line| {
        let samples = stacks::of_step(&evidence.record.profile)
            .filter(|stack| stack.frames.iter().any(|frame| sites::is_at(frame, &line.place)));
        samples.max_by(|a, b| a.seconds.total_cmp(&b.seconds)).map(|stack| stacks::step_part(stack, false))
    });
    let piles = evidence.comparisons().into_iter().flat_map(|compared| &compared.piles);
    let pile = piles.filter(|pile| could_slow(pile, line, part)).min_by_key(|pile| pile.kind).cloned();
    let remedy = match (&pile, part) {
        (Some(pile), _) => Remedy::StopPile(pile.kind),
        (None, part) => Remedy::FindPile { in_backward: part == Some(StepPart::Backward) },
    };
    let cause = Cause::new(Figures::StepSlowsDown(Slowdown { growth, part, pile }), remedy);
    Some(cause.at(line.map(|line| &line.place)))
}

/// Most scripts have a list of losses that grows and costs nothing, so a container counts only if the line uses it.
fn could_slow(pile: &Pile, line: Option<&LineOverTime>, part: Option<StepPart>) -> bool {
    let names = |text: &str| {
        let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        Vec::from_iter(words.filter(|word| !word.is_empty()).map(String::from))
    };
    let is_used =
        |name: String| line.into_iter().flat_map(|line| &line.sources).any(|text| names(text).contains(&name));
    match pile.kind {
        PileKind::GraphNodes => part.is_none_or(|part| part == StepPart::Backward),
        PileKind::Hooks => part != Some(StepPart::Rest),
        PileKind::Items | PileKind::Values => names(&pile.name).pop().is_some_and(is_used),
    }
}
