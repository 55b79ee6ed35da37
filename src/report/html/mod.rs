//! A document as one page that needs no network and no script.

pub mod charts;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::document::{Block, Document, copyable};
use crate::units::percent;

/// `charts` is markup from [`charts::of`], or empty.
pub fn render(document: &Document, charts: &str) -> String {
    let blocks = |blocks: &[Block]| html! { @for one in blocks { (block(one)) "\n" } };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (document.title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                main {
                    "\n"
                    (blocks(&document.top))
                    (PreEscaped(charts))
                    (blocks(&document.details))
                    (blocks(&document.setup))
                }
            }
        }
        "\n"
    };
    page.into_string()
}

fn block(block: &Block) -> Markup {
    html! {
        @match block {
            Block::Lead(lead, rest) => p.lead { strong { (lead) } " " (rest) },
            Block::Heading(heading) => h2 { (heading) },
            Block::Paragraph(paragraph) => p { (paragraph) },
            Block::Numbered(items) => ol { @for item in items { li { (item) } } },
            Block::Listed(items) => ul { @for item in items { li { (item) } } },
            Block::Code(lines) => pre { (lines.join("\n")) },
            Block::Verbatim(text) => pre.exact { (copyable(text)) },
            Block::Diff(text) => pre.exact {
                @for line in copyable(text).split_inclusive('\n') {
                    span.added[line.starts_with('+')].removed[line.starts_with('-')] { (line) }
                }
            },
            Block::Facts(facts) => dl { @for (name, value) in facts { dt { (name) } dd { (value) } } },
            Block::Table(rows) => div.scrolls {
                table {
                    @for (number, cells) in rows.iter().enumerate() {
                        tr { @for cell in cells { @if number == 0 { th { (cell) } } @else { td { (cell) } } } }
                    }
                }
            },
            Block::Bars(bars) => @for one in bars {
                (bar(&one.label, &format!("{}, {}", percent(one.share), one.note), "", one.share, None))
            },
        }
    }
}

/// `length` and `interval` are shares of the track.
fn bar(label: &str, note: &str, class: &str, length: f64, interval: Option<(f64, f64)>) -> Markup {
    let width = |share: f64| format!("{:.1}%", 100.0 * share.clamp(0.0, 1.0));
    html! {
        div.bar {
            span { (label) }
            small { (note) }
            div {
                b class=(class) style={ "width:" (width(length)) } {}
                @if let Some((low, high)) = interval {
                    i style={ "left:" (width(low)) ";width:" (width(high - low.max(0.0))) } {}
                }
            }
        }
    }
}
