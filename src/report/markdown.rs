//! A document for a forum post. It keeps to what GitHub and Discourse both render.

use super::document::{Block, Document};
use super::text;

pub fn render(document: &Document) -> String {
    let blocks = |blocks: &[Block]| blocks.iter().map(|one| block(one) + "\n").collect::<String>();
    let mut markdown = blocks(&document.top) + &blocks(&document.setup);
    if !document.details.is_empty() {
        markdown += &format!("<details><summary>Details</summary>\n\n{}</details>\n", blocks(&document.details));
    }
    markdown
}

fn block(block: &Block) -> String {
    let row =
        |cells: &[String]| format!("| {} |\n", cells.iter().map(|cell| escape(cell)).collect::<Vec<_>>().join(" | "));
    match block {
        Block::Lead(lead, rest) => format!("**{}** {}\n", escape(lead), escape(rest)),
        Block::Heading(heading) => format!("#### {}\n", escape(heading)),
        Block::Paragraph(paragraph) => format!("{}\n", escape(paragraph)),
        Block::Numbered(items) => {
            items.iter().zip(1..).map(|(item, number)| format!("{number}. {}\n", escape(item))).collect()
        }
        Block::Listed(items) => items.iter().map(|item| format!("- {}\n", escape(item))).collect(),
        Block::Facts(facts) => {
            facts.iter().map(|(name, value)| format!("- **{}:** {}\n", escape(name), escape(value))).collect()
        }
        Block::Table(rows) => {
            let Some((header, body)) = rows.split_first() else { return String::new() };
            let rule = format!("|:--|{}\n", "--:|".repeat(header.len().saturating_sub(1)));
            row(header) + &rule + &body.iter().map(|cells| row(cells)).collect::<String>()
        }
        Block::Bars(_) | Block::Verbatim(_) => fenced("text", &text::lines(block)),
        Block::Diff(_) => fenced("diff", &text::lines(block)),
        Block::Code(lines) => fenced("text", &(lines.join("\n") + "\n")),
    }
}

/// The fence is longer than any run of backticks inside, so that nothing can close it.
fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{text}{fence}\n")
}

pub fn escape(text: &str) -> String {
    let (text, mut escaped) = (text.trim(), String::new());
    for (at, letter) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + letter.len_utf8()..]);
        let starts_list = before.chars().all(|c| c.is_ascii_digit()) && (after.is_empty() || after.starts_with(' '));
        let in_word = before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric);
        match letter {
            '\n' | '\r' => escaped.push(' '),
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            // An invisible joiner keeps a name from calling a user, and an address from becoming a link.
            '@' => escaped += "@&#8288;",
            ':' if after.starts_with("//") => escaped += ":&#8288;",
            '.' if before.ends_with("www") => escaped += "&#8288;.",
            '_' if in_word => escaped.push('_'),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => escaped.extend(['\\', letter]),
            '.' | ')' if starts_list => escaped.extend(['\\', letter]),
            '-' | '+' | '=' if at == 0 => escaped.extend(['\\', letter]),
            _ => escaped.push(letter),
        }
    }
    escaped
}
