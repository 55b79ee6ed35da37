//! Judges whether a text counts in audio samples, as segment tables and manifests do.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::Doubt;

/// A smaller number is a class, or a time in seconds.
const LEAST: u32 = 1000;

/// With what may be attached to it, so that `0.125`, `clip_2000.wav` and `1-100032-A` are not taken for integers.
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\w./\\-]+").expect("valid"));
static NAMED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(?:^|[^a-z])(?:start|begin|end|stop|onset|offset)_?(?:sample|frame|idx|index)").expect("valid")
});

/// `known` are the recordings' lengths in samples, and their rates.
pub fn doubt(text: &str, known: &HashSet<u32>) -> Option<Doubt> {
    let counts_samples = |line: &&str| {
        let numbers = Vec::from_iter(WORD.find_iter(line).map(|word| word.as_str().parse::<u32>().ok()));
        let is_range = |pair: &[Option<u32>]| matches!(*pair, [Some(start), Some(end)] if end >= LEAST && end > start);
        numbers.windows(2).any(is_range) || numbers.iter().flatten().any(|number| known.contains(number))
    };
    let lines = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()));
    let found = Vec::from_iter(lines.iter().copied().filter(counts_samples));
    // An id may equal a length by chance, but not in line after line. JSON may spend ten lines on an entry.
    let is_json = text.trim_start().starts_with(['{', '[']);
    let often = found.first().filter(|_| is_json || 2 * found.len() >= lines.len());
    let line = often.or_else(|| lines.iter().take(20).find(|line| NAMED.is_match(line)))?;
    Some(format!("seems to count in samples ({:.60})", line.trim().escape_debug().to_string()))
}
