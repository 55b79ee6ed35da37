//! Breaks text into lines of 80 columns.

use std::sync::LazyLock;

use console::measure_text_width;
use regex_lite::Regex;

const COLUMNS: usize = 80;

/// One paragraph that hangs from `label`, with its line ending.
pub fn wrap(label: &str, text: &str) -> String {
    let indent = " ".repeat(measure_text_width(label));
    let options = textwrap::Options::new(COLUMNS).initial_indent(label).subsequent_indent(&indent);
    // A figure stays on one line with its unit.
    static UNIT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(\d) (m?s|[kMGT]?B)\b").expect("the pattern is valid"));
    let text = UNIT.replace_all(text, "${1}\u{a0}${2}");
    textwrap::fill(&text, options.word_splitter(textwrap::WordSplitter::NoHyphenation)).replace('\u{a0}', " ") + "\n"
}
