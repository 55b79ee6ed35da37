//! Judges whether a text counts in audio samples, as segment tables and manifests do.

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::Doubt;

/// A smaller number is a class, or a time in seconds.
const LEAST: u64 = 1000;
const OF_LINES: f64 = 0.2;

/// With what may be attached to it, so that `0.125`, `clip_2000.wav` and `1-100032-A` are not taken for integers.
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\w./\\-]+").expect("valid"));
static NAMED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(?:^|[^a-z])(?:start|begin|end|stop|onset|offset)_?(?:sample|frame|idx|index)").expect("valid")
});

/// The large numbers in a recording's path. In a table, they are ids.
pub fn ids_in(name: &Path) -> Vec<u64> {
    let name = name.to_string_lossy();
    let numbers = name.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    numbers.filter(|&number| number >= LEAST).collect()
}

pub fn doubt(text: &str, ids: &HashSet<u64>) -> Option<Doubt> {
    let may_count_samples = |line: &&str| {
        let mut numbers = WORD.find_iter(line).filter_map(|word| word.as_str().trim_end_matches(".0").parse().ok());
        numbers.any(|number: u64| number >= LEAST && !ids.contains(&number))
    };
    let lines = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()));
    let found = Vec::from_iter(lines.iter().copied().filter(may_count_samples));
    // A transcript may name a year, but not in line after line. JSON may spend ten lines on an entry.
    let is_json = text.trim_start().starts_with(['{', '[']);
    let often = found.first().filter(|_| is_json || found.len() as f64 >= OF_LINES * lines.len() as f64);
    let line = often.or_else(|| lines.first().filter(|line| NAMED.is_match(line)))?;
    Some(format!("seems to count in samples ({:.60})", line.trim().escape_debug().to_string()))
}
