//! A document as one page that needs no network and no script.

pub mod charts;

use super::document::{Block, Document};
use crate::units::percent;

/// `charts` is markup from [`charts::of`], or empty.
pub fn render(document: &Document, charts: &str) -> String {
    let blocks = |blocks: &[Block]| blocks.iter().map(|one| block(one) + "\n").collect::<String>();
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{}</title>\n<style>\n{}</style>\n</head>\n<body>\n<main>\n{}{charts}{}{}</main>\n</body>\n</html>\n",
        escape(&document.title),
        include_str!("page.css"),
        blocks(&document.top),
        blocks(&document.details),
        blocks(&document.setup),
    )
}

fn tagged<'a>(tag: &str, texts: impl IntoIterator<Item = &'a String>) -> String {
    texts.into_iter().map(|text| format!("<{tag}>{}</{tag}>", escape(text))).collect()
}

fn block(block: &Block) -> String {
    match block {
        Block::Lead(lead, rest) => format!("<p class=\"lead\">{} {}</p>", tagged("strong", [lead]), escape(rest)),
        Block::Heading(heading) => tagged("h2", [heading]),
        Block::Paragraph(paragraph) => tagged("p", [paragraph]),
        Block::Numbered(items) => format!("<ol>{}</ol>", tagged("li", items)),
        Block::Code(lines) => tagged("pre", [&lines.join("\n")]),
        Block::Facts(facts) => {
            format!(
                "<dl>{}</dl>",
                facts.iter().map(|(name, value)| tagged("dt", [name]) + &tagged("dd", [value])).collect::<String>()
            )
        }
        Block::Table(rows) => {
            let row = |(number, cells)| format!("<tr>{}</tr>", tagged(if number == 0 { "th" } else { "td" }, cells));
            format!(
                "<div class=\"scrolls\"><table>{}</table></div>",
                rows.iter().enumerate().map(row).collect::<String>()
            )
        }
        Block::Bars(bars) => bars
            .iter()
            .map(|one| bar(&one.label, &format!("{}, {}", percent(one.share), one.note), "", one.share, None))
            .collect(),
    }
}

/// `length` and `interval` are shares of the track.
fn bar(label: &str, note: &str, class: &str, length: f64, interval: Option<(f64, f64)>) -> String {
    let width = |share: f64| format!("{:.1}%", 100.0 * share.clamp(0.0, 1.0));
    let whisker = interval
        .map(|(low, high)| format!("<i style=\"left:{};width:{}\"></i>", width(low), width(high - low.max(0.0))));
    format!(
        "<div class=\"bar\"><span>{}</span><small>{}</small><div><b class=\"{class}\" style=\"width:{}\"></b>{}</div></div>",
        escape(label),
        escape(note),
        width(length),
        whisker.unwrap_or_default()
    )
}

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#39;")
}
