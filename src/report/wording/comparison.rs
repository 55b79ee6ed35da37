//! Two reports side by side, in words.

use crate::recording::timing::Stage;
use crate::report::compare::{Comparison, Difference, Pair, StageChange};
use crate::report::document::{Block, Document, section};
use crate::report::layout::{ABSENT, milliseconds, table};

impl StageChange {
    fn in_words(&self) -> String {
        let Some(gain) = self.speedup else { return ABSENT.into() };
        let size = if gain >= 1.0 { format!("{gain:.2}x faster") } else { format!("{:.2}x slower", 1.0 / gain) };
        match self.beyond_noise {
            Some(true) => size,
            Some(false) => "within noise".into(),
            None => format!("{size}, no interval"),
        }
    }
}

pub fn layout(comparison: &Comparison) -> Document {
    let Pair { before, after } = comparison.bottleneck;
    let moved = match before == after {
        true => format!("The bottleneck is the same: {}.", after.label()),
        false => format!("The bottleneck moved from {} to {}.", before.label(), after.label()),
    };
    let full = comparison.stages.iter().find(|change| change.stage == Stage::FullStep && change.speedup.is_some());
    let lead = format!("Full step: {}.", full.map_or("not measured in both".into(), StageChange::in_words));
    let rows = comparison.stages.iter().map(|change| {
        let [before, after] = [&change.figures.before, &change.figures.after].map(milliseconds);
        vec![change.stage.label().into(), before, after, change.in_words()]
    });
    let sides = |difference: &Difference| {
        let Pair { before, after } = difference.values.clone();
        [(format!("{} before", difference.name), before), (format!("{} after", difference.name), after)]
    };
    let mut top = vec![Block::Lead(lead, moved), table(&["", "before, ms", "after, ms", "per sample"], rows)];
    let is_same = comparison.differences.is_empty();
    top.extend(is_same.then(|| Block::Paragraph("The settings and the hardware are the same.".into())));
    let setup = section("What differs", [Block::Facts(comparison.differences.iter().flat_map(sides).collect())]);
    Document { title: "stallcheck: before and after".into(), top, setup, details: Vec::new() }
}
