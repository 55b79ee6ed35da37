//! Takes out what must not be pasted into a forum: names, home paths, GPU ids, secrets and terminal escapes.
//!
//! It comes after the diagnosis, and so cannot change it.

mod identity;

use std::cmp::Reverse;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Report;
use super::fix::ToRun;
use crate::secrets::{HIDDEN, Secrets, regex};
use crate::wrapping::RESIZE_COMMAND;
pub use identity::Identity;
use identity::replace_word;

/// Fields that hold the user's text. Names and secrets go only from these, or a host called `step` would garble ours.
const USER_TEXT: [&str; 25] = [
    "source",
    "call",
    "command",
    "file",
    "function",
    "path",
    "root",
    "whole_set",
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
    "lines_skipped",
    "passed_over",
    "companions",
    "generator",
    "names",
    "within",
];
/// Fields of those names that are ours, each with the field that it is in.
const OUR_TEXT: [(&str, &str); 3] = [("gates", "reason"), ("full_step", "name"), ("step", "name")];

#[derive(Debug, Clone, Default)]
pub struct Redactor {
    /// These go even with `--no-redact`.
    secrets: Secrets,
    /// `None` keeps paths and names.
    identity: Option<Identity>,
}

impl Redactor {
    pub fn new(
        identity: Option<Identity>,
        command: &[String],
        environment: impl Iterator<Item = (String, String)>,
    ) -> Redactor {
        Redactor { secrets: Secrets::of(command, environment), identity }
    }

    /// For the user's text on its way into a sentence.
    pub fn quote(&self, text: &str) -> String {
        self.hide_identity(self.secrets.hide(&printable(text, false)), true)
    }

    /// As `clean`, and also where a report that was saved with `--no-redact` quotes the user in its sentences.
    pub fn clean_report(&self, report: &Report) -> Result<Report> {
        let mut report = report.clone();
        let quoted = self.quoted_in(&report);
        let (verdict, soak) = (&mut report.findings.verdict, &mut report.findings.soak);
        let remaining = report.fix.iter_mut().flat_map(|fix| &mut fix.remaining);
        let causes = verdict.causes.iter_mut().chain(remaining).flat_map(|cause| [&mut cause.evidence, &mut cause.fix]);
        for sentence in causes.chain(soak.iter_mut().map(|soak| &mut soak.summary)) {
            for (text, hidden) in &quoted {
                *sentence = replace_word(sentence, text, hidden);
            }
        }
        // These are to be used as they stand, so paths and names stay in them.
        let to_run = report.fix.as_mut().map(|fix| std::mem::take(&mut fix.to_run));
        let mut report = self.clean(&report)?;
        if let Some((fix, to_run)) = report.fix.as_mut().zip(to_run) {
            let patch = to_run.patch.as_deref().map(|patch| self.secrets.hide_in_patch(patch));
            let patch_is_redacted = to_run.patch_is_redacted || patch != to_run.patch;
            let command = self.secrets.hide_in_command(&to_run.command);
            fix.to_run = ToRun { command, patch, patch_is_redacted, ..to_run };
        }
        Ok(report)
    }

    /// What sentences may quote, beside its redacted form. A bare word is left out: it may be one of ours too.
    fn quoted_in(&self, report: &Report) -> Vec<(String, String)> {
        let mut texts = vec![report.run.facts.loader.name.clone()];
        texts.extend(report.findings.breakdown.loader.iter().map(|part| part.name.clone()));
        for place in report.findings.verdict.causes.iter().filter_map(|cause| cause.place.as_ref()) {
            let line = place.beside(&place.function).to_string();
            texts.extend([place.to_string(), place.function.clone(), line]);
        }
        for process in &report.neighbours {
            texts.extend([" (", ", "].map(|separator| format!("{}{separator}pid", process.name)));
        }
        texts.sort_by_key(|text| Reverse(text.len()));
        let with_hidden = texts.into_iter().map(|text| (self.quote(&text), text));
        with_hidden
            .filter(|(hidden, text)| hidden != text && hidden != HIDDEN)
            .map(|(hidden, text)| (text, hidden))
            .collect()
    }

    pub fn clean<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<T> {
        let mut value = serde_json::to_value(value)?;
        self.clean_value("", "", &mut value);
        Ok(serde_json::from_value(value)?)
    }

    fn clean_value(&self, parent: &str, key: &str, value: &mut Value) {
        match value {
            _ if key == "uuid" && self.identity.is_some() => *value = Value::Null,
            Value::Array(items) if key == "gpu_uuids" && self.identity.is_some() => items.clear(),
            Value::Array(items) => {
                let words: Option<Vec<String>> = items.iter().map(|item| item.as_str().map(String::from)).collect();
                let hidden = match key {
                    "command" => words.map(|words| self.secrets.hide_in_command(&words)),
                    "output" => words.map(|lines| self.secrets.hide_in_lines(&lines)),
                    _ => None,
                };
                if let Some(hidden) = hidden {
                    *items = hidden.into_iter().map(Value::from).collect();
                }
                items.iter_mut().for_each(|item| self.clean_value(parent, key, item));
            }
            Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| self.clean_value(key, name, field)),
            Value::String(text) => {
                let is_users = USER_TEXT.contains(&key) && !OUR_TEXT.contains(&(parent, key));
                *text = printable(text, key == "message");
                // A command's words were judged together.
                if is_users && key != "command" {
                    *text = self.secrets.hide(text);
                }
                // Advice is ours, except for the folders in its command.
                if let Some(folders) = RESIZE_COMMAND.captures(text).and_then(|found| found.name("folders")) {
                    text.replace_range(folders.range(), &self.quote(folders.as_str()));
                }
                *text = self.hide_identity(std::mem::take(text), is_users);
            }
            _ => {}
        }
    }

    fn hide_identity(&self, text: String, is_users: bool) -> String {
        let Some(identity) = &self.identity else { return text };
        let text = identity.hide_homes_and_gpus(text);
        if is_users { identity.hide_names(text) } else { text }
    }
}

/// With nothing that could drive a terminal, or turn the direction of the text.
fn printable(text: &str, keeps_lines: bool) -> String {
    let replace = |letter: char| match letter {
        '\n' if keeps_lines => letter,
        '\u{2028}' | '\u{2029}' => ' ',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '?',
        _ if !letter.is_control() => letter,
        _ if letter.is_whitespace() => ' ',
        _ => '?',
    };
    text.chars().map(replace).collect()
}
