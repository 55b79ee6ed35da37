//! Takes out what must not be pasted into a forum: names, home paths, GPU ids, secrets and terminal escapes.

pub mod secrets;

use std::sync::LazyLock;

use anyhow::Result;
use regex_lite::Regex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::recording::Recording;
use secrets::Secrets;

const HIDDEN: &str = "***";
/// Shorter ones would match inside ordinary words and numbers.
const SHORTEST_NAME: usize = 3;
/// Fields that hold the user's own text. Names go only from these: a user called `data` must not garble the verdict.
const USER_TEXT: [&str; 19] = [
    "command",
    "file",
    "function",
    "loader_parts",
    "path",
    "root",
    "folder",
    "mount_point",
    "name",
    "message",
    "output",
    "reason",
    "failure",
    "diverted",
    "kept",
    "created",
    "uploads_suppressed",
    "passed_over",
    "companions",
];

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns in this module are valid")
}

static HOMES: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"(?i)(?:\b[a-z]:)?\\+users\\+[^\\/'"\n]+|(?:\b[a-z]:|/mnt/[a-z])?/(?:home|users)/[^\\/'"\s]+|^/root\b"#)
});
static GPU_IDS: LazyLock<Regex> = LazyLock::new(|| regex(r"(?i)\b(?:GPU|MIG)-[0-9a-f]{8}[0-9a-f-]*"));

#[derive(Debug, Clone, Default)]
pub struct Redactor {
    /// These go even with `--no-redact`.
    secrets: Secrets,
    /// `None` keeps paths and names.
    identity: Option<Identity>,
}

#[derive(Debug, Clone, Default)]
pub struct Identity {
    pub home: Option<String>,
    pub names: Vec<String>,
}

impl Redactor {
    pub fn new(
        identity: Option<Identity>,
        command: &[String],
        environment: impl Iterator<Item = (String, String)>,
    ) -> Redactor {
        let secrets = Secrets::of(command, environment);
        let identity = identity.map(|mut identity| {
            let short_hosts: Vec<String> =
                identity.names.iter().filter_map(|name| Some(name.split_once('.')?.0.into())).collect();
            identity.names.extend(short_hosts);
            identity.names.retain(|name| name.chars().count() >= SHORTEST_NAME);
            identity.names.sort_by_key(|name| std::cmp::Reverse(name.len()));
            identity
        });
        Redactor { secrets, identity }
    }

    /// Before the diagnosis, which quotes from it.
    pub fn clean_recording(&self, recording: &mut Recording) -> Result<()> {
        // Windows and readings hold no text, and a large job has many.
        let windows: Vec<_> = recording.ranks.iter_mut().map(|record| std::mem::take(&mut record.windows)).collect();
        let records = std::mem::take(&mut recording.ranks);
        let uuids: Vec<Option<String>> = recording.machine.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
        *recording = self.clean(recording)?;
        for (record, windows) in records.into_iter().zip(windows) {
            let mut cleaned = self.clean(&record)?;
            // The diagnosis matches GPUs by these. They go when the report is cleaned.
            (cleaned.windows, cleaned.facts.model.gpu_uuids) = (windows, record.facts.model.gpu_uuids);
            recording.ranks.push(cleaned);
        }
        recording.machine.gpus.iter_mut().zip(uuids).for_each(|(gpu, uuid)| gpu.uuid = uuid);
        Ok(())
    }

    pub fn clean<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<T> {
        let mut value = serde_json::to_value(value)?;
        self.clean_value("", &mut value);
        Ok(serde_json::from_value(value)?)
    }

    fn clean_value(&self, key: &str, value: &mut Value) {
        match value {
            _ if key == "uuid" && self.identity.is_some() => *value = Value::Null,
            Value::Array(items) if key == "gpu_uuids" && self.identity.is_some() => items.clear(),
            Value::Array(items) => {
                let words: Option<Vec<String>> = items.iter().map(|item| item.as_str().map(String::from)).collect();
                if let Some(words) = words.filter(|_| key == "command") {
                    *items = self.secrets.hide_in_command(&words).into_iter().map(Value::from).collect();
                }
                items.iter_mut().for_each(|item| self.clean_value(key, item));
            }
            Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| self.clean_value(key, field)),
            Value::String(text) => *text = self.clean_text(key, text),
            _ => {}
        }
    }

    fn clean_text(&self, key: &str, text: &str) -> String {
        let is_hostile = |c: char| {
            c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
        };
        let keeps = |c: char| !is_hostile(c) || (c == '\n' && key == "message");
        let mut text: String = text
            .chars()
            .map(|c| {
                if keeps(c) {
                    c
                } else if c.is_whitespace() {
                    ' '
                } else {
                    '?'
                }
            })
            .collect();
        let is_users = USER_TEXT.contains(&key);
        // A command's words are judged together.
        if is_users && key != "command" {
            text = self.secrets.hide(&text);
        }
        let Some(identity) = &self.identity else { return text };
        if let Some(home) = identity.home.as_ref().filter(|home| home.len() > 1) {
            text = replace_word(&text, home, "~");
        }
        if text.contains(['/', '\\']) {
            text = HOMES.replace_all(&text, "~").into_owned();
        }
        if text.contains("GPU-") || text.contains("MIG-") {
            text = GPU_IDS.replace_all(&text, HIDDEN).into_owned();
        }
        identity.names.iter().filter(|_| is_users).fold(text, |text, name| replace_word(&text, name, HIDDEN))
    }
}

/// In any letter case, but not inside a longer word.
fn replace_word(text: &str, word: &str, replacement: &str) -> String {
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
