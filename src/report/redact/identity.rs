//! Hides who and where: the user's and the host's name, home folders, and GPU ids.

use std::cmp::Reverse;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::{HIDDEN, regex};

/// Shorter ones would match inside ordinary words and numbers.
const SHORTEST_NAME: usize = 3;
/// Accounts and hosts that are called so are nobody in particular, and flags and error messages need these words.
const EVERYDAY_NAMES: [&str; 18] = [
    "batch", "cache", "cpu", "cuda", "data", "disk", "gpu", "main", "model", "python", "root", "run", "server", "test",
    "train", "training", "user", "worker",
];

static HOMES: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"(?i)(?:\b[a-z]:)?\\+users\\+[^\\/'"\n]+|(?:\b[a-z]:|/mnt/[a-z])?/(?:home|users)/[^\\/'"\s]+|^/root\b"#)
});
static GPU_IDS: LazyLock<Regex> = LazyLock::new(|| regex(r"(?i)\b(?:GPU|MIG)-[0-9a-f]{8}[0-9a-f-]*"));

#[derive(Debug, Clone, Default)]
pub struct Identity {
    home: Option<String>,
    /// Longest first, so that none is left in part.
    names: Vec<String>,
}

impl Identity {
    /// `names` are those of the user and the host.
    pub fn new(home: Option<String>, mut names: Vec<String>) -> Identity {
        let short_hosts: Vec<String> = names.iter().filter_map(|name| Some(name.split_once('.')?.0.into())).collect();
        names.extend(short_hosts);
        names.retain(|name| name.chars().count() >= SHORTEST_NAME);
        names.sort_by_key(|name| Reverse(name.len()));
        Identity { home: home.filter(|home| home.len() > 1), names }
    }

    /// Safe in any text, since none of our own words looks like these.
    pub(super) fn hide_homes_and_gpus(&self, mut text: String) -> String {
        if let Some(home) = &self.home {
            text = replace_word(&text, home, "~");
        }
        if text.contains(['/', '\\']) {
            text = HOMES.replace_all(&text, "~").into_owned();
        }
        if text.contains("GPU-") || text.contains("MIG-") {
            text = GPU_IDS.replace_all(&text, HIDDEN).into_owned();
        }
        text
    }

    pub(super) fn hide_names(&self, mut text: String) -> String {
        for name in &self.names {
            let is_everyday = EVERYDAY_NAMES.iter().any(|word| name.eq_ignore_ascii_case(word));
            let in_paths = |piece: &str| match piece.contains(['/', '\\']) {
                true => replace_word(piece, name, HIDDEN),
                false => piece.into(),
            };
            text = match is_everyday {
                true => text.split_inclusive([' ', '=', '\n']).map(in_paths).collect(),
                false => replace_word(&text, name, HIDDEN),
            };
        }
        text
    }
}

/// In any letter case, but not inside a longer word.
pub(super) fn replace_word(text: &str, word: &str, replacement: &str) -> String {
    let (mut replaced, mut copied) = (String::new(), 0);
    for (at, _) in text.to_ascii_lowercase().match_indices(&word.to_ascii_lowercase()) {
        let joins_before = word.starts_with(char::is_alphabetic) && text[..at].ends_with(char::is_alphabetic);
        if !joins_before && !text[at + word.len()..].starts_with(char::is_alphabetic) {
            replaced += &text[copied..at];
            replaced += replacement;
            copied = at + word.len();
        }
    }
    replaced + &text[copied..]
}
