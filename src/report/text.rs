//! A document for the terminal: 80 columns, and no character of our own that is not ASCII.

use console::{Alignment, Color, measure_text_width, pad_str, style};

use super::document::{Bar, Block, Document, copyable};
use crate::units::percent;
use crate::wrapping::wrap;

const BAR_COLUMNS: usize = 20;
const LABEL_COLUMNS: usize = 24;

/// Headings are bold, and diffs coloured, only where `styled`.
pub fn render(document: &Document, styled: bool) -> String {
    let mut text = String::new();
    let mut previous: Option<&Block> = None;
    for block in document.top.iter().chain(&document.details).chain(&document.setup) {
        let runs_on = matches!(
            (previous, block),
            (Some(Block::Heading(_)), _) | (Some(Block::Lead(..) | Block::Paragraph(_)), Block::Paragraph(_))
        );
        if previous.is_some() && !runs_on {
            text.push('\n');
        }
        let bold = |words: &str| style(words).bold().force_styling(styled).to_string();
        text += &match block {
            Block::Lead(lead, _) => lines(block).replacen(lead, &bold(lead), 1),
            Block::Heading(heading) => format!("{}\n", bold(&format!("{heading}:"))),
            Block::Diff(_) if styled => lines(block).split_inclusive('\n').map(coloured).collect(),
            other => lines(other),
        };
        previous = Some(block);
    }
    text
}

fn coloured(line: &str) -> String {
    let (body, ending) = line.split_at(line.trim_end_matches(['\r', '\n']).len());
    let colour = match body.chars().next() {
        Some('+') => Color::Green,
        Some('-') => Color::Red,
        Some('@') => Color::Cyan,
        _ => return line.into(),
    };
    style(body).fg(colour).force_styling(true).to_string() + ending
}

pub fn lines(block: &Block) -> String {
    match block {
        Block::Lead(lead, rest) => wrap("", format!("{lead} {rest}").trim_end()),
        Block::Heading(text) | Block::Paragraph(text) => wrap("", text),
        Block::Numbered(items) => {
            items.iter().zip(1..).map(|(item, number)| wrap(&format!("{number}. "), item)).collect()
        }
        Block::Listed(items) => items.iter().map(|item| wrap("-  ", item)).collect(),
        Block::Table(rows) => table(rows),
        Block::Facts(facts) => {
            let width = facts.iter().map(|fact| measure_text_width(&fact.0)).max().unwrap_or(0).min(LABEL_COLUMNS) + 2;
            facts.iter().map(|(name, value)| wrap(&pad_str(name, width, Alignment::Left, Some("")), value)).collect()
        }
        Block::Bars(bars) => self::bars(bars),
        Block::Code(lines) => lines.iter().map(|line| wrap("  ", line)).collect(),
        Block::Verbatim(text) | Block::Diff(text) => copyable(text),
    }
}

fn table(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| measure_text_width(cell)).max();
    let line = |row: &Vec<String>| {
        let side = |column| if column == 0 { Alignment::Left } else { Alignment::Right };
        let cells =
            row.iter().enumerate().map(|(column, cell)| pad_str(cell, width(column).unwrap_or(0), side(column), None));
        format!("{}\n", cells.collect::<Vec<_>>().join("   ").trim_end())
    };
    rows.iter().map(line).collect()
}

fn bars(bars: &[Bar]) -> String {
    let width = bars.iter().map(|bar| measure_text_width(&bar.label)).max().unwrap_or(0).min(LABEL_COLUMNS);
    let line = |bar: &Bar| {
        let filled = "#".repeat((bar.share.clamp(0.0, 1.0) * BAR_COLUMNS as f64).round() as usize);
        let label =
            console::truncate_str(&bar.label, width, if measure_text_width(&bar.label) > width { "~" } else { "" });
        let label = pad_str(&label, width, Alignment::Left, None);
        wrap(&format!("{label} {filled:.<BAR_COLUMNS$} {:>4}  ", percent(bar.share.clamp(0.0, 1.0))), &bar.note)
    };
    bars.iter().map(line).collect()
}
