//! Finds a setting in a YAML, TOML, JSON or INI file. An edit replaces only its value, so comments and layout stay.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use jsonc_parser::common::Ranged;
use saphyr_parser::Event;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
const ON_AND_OFF: [(&str, &str); 5] = [("true", "false"), ("yes", "no"), ("on", "off"), ("1", "0"), ("y", "n")];

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// Its key, after those that it lies under.
    pub keys: Vec<String>,
    /// Without its quotes.
    pub value: String,
    pub span: Range<usize>,
}

/// `name` is in lower case, with underscores. A file that does not mention it is not parsed, and so is never refused.
pub fn entries_named(path: &Path, content: &[u8], name: &str) -> Result<Vec<Entry>> {
    let body = content.strip_prefix(BYTE_ORDER_MARK).unwrap_or(content);
    // One letter for each byte, so that offsets hold in any encoding that extends ASCII.
    let text = String::from_iter(body.iter().map(|&byte| if byte.is_ascii() { byte.into() } else { 'x' }));
    if !text.to_lowercase().replace('-', "_").replace('\0', "").contains(name) {
        return Ok(Vec::new());
    }
    ensure!(!text.contains('\0'), "it is saved as UTF-16; save it as UTF-8");
    let mut found = Entries { text: &text, all: Vec::new() };
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("yaml" | "yml") => found.read_yaml()?,
        Some("toml") => {
            let line = |error: &toml::de::Error| text[..error.span().map_or(0, |span| span.start)].split('\n').count();
            let table = DeTable::parse(&text).map_err(|error| anyhow!("line {}: {}", line(&error), error.message()))?;
            found.read_toml(&[], &Spanned::new(table.span(), DeValue::Table(table.into_inner())));
        }
        Some("json") => {
            let parsed = jsonc_parser::parse_to_ast(&text, &Default::default(), &Default::default())?;
            parsed.value.iter().for_each(|value| found.read_json(&[], value));
        }
        _ => found.read_ini(),
    }
    let plain =
        |key: &String| key.rsplit('.').next().unwrap_or(key).replace('-', "_").trim_matches(['_', '+']).to_lowercase();
    let named = found.all.into_iter().filter(|entry| entry.keys.last().is_some_and(|key| plain(key) == name));
    let skipped = content.len() - body.len();
    Ok(named.map(|entry| Entry { span: entry.span.start + skipped..entry.span.end + skipped, ..entry }).collect())
}

impl Entry {
    /// The wanted value as this file would write it. `None` where the entry has it already, or is of another type.
    pub fn in_its_style(&self, wanted: &Value) -> Option<String> {
        let now = self.value.to_lowercase();
        let text = match wanted {
            Value::Bool(on) => {
                let flip = |&(yes, no): &(&'static str, &'static str)| {
                    (now == if *on { no } else { yes }).then_some(if *on { yes } else { no })
                };
                let new = ON_AND_OFF.iter().find_map(flip)?;
                match self.value.chars().filter(char::is_ascii_uppercase).count() {
                    0 => new.into(),
                    1 => heck::AsTitleCase(new).to_string(),
                    _ => new.to_uppercase(),
                }
            }
            Value::String(text) => text.clone(),
            _ if now.parse::<i64>().is_ok() || ["null", "none", "~"].contains(&now.as_str()) => wanted.to_string(),
            _ => return None,
        };
        (text != self.value).then_some(text)
    }
}

struct Entries<'a> {
    text: &'a str,
    all: Vec<Entry>,
}

impl Entries<'_> {
    fn add(&mut self, keys: &[String], written: Range<usize>) {
        let quoted = &self.text[written.clone()];
        let value = quoted.trim_matches(['"', '\'']);
        let start = written.start + quoted.find(value).unwrap_or(0);
        self.all.push(Entry { keys: keys.to_vec(), value: value.into(), span: start..start + value.len() });
    }

    fn read_yaml(&mut self) -> Result<()> {
        /// A mapping alternates between a key and its value.
        enum Level {
            Sequence,
            BeforeKey,
            Under(String),
        }
        let (mut levels, mut anchored) = (Vec::new(), HashMap::new());
        for event in saphyr_parser::Parser::new_from_str(self.text) {
            let (event, span) = event.map_err(|error| anyhow!("line {}: {}", error.marker().line(), error.info()))?;
            let written = span.start.index()..span.end.index();
            let (value, span) = match event {
                Event::MappingStart(..) | Event::SequenceStart(..) => {
                    levels.push(if matches!(event, Event::MappingStart(..)) {
                        Level::BeforeKey
                    } else {
                        Level::Sequence
                    });
                    continue;
                }
                Event::MappingEnd | Event::SequenceEnd => {
                    (levels.pop().map(|_| String::new()).unwrap_or_default(), None)
                }
                Event::Scalar(value, _, anchor, _) => {
                    anchored.insert(anchor, value.to_string());
                    let at =
                        self.text.get(written.clone()).and_then(|text| text.find(&*value)).map(|at| written.start + at);
                    (value.to_string(), at.map(|at| at..at + value.len()))
                }
                // The alias itself is replaced, so whatever else has its anchor keeps the old value.
                Event::Alias(anchor) => (anchored.get(&anchor).cloned().unwrap_or_default(), Some(written)),
                _ => continue,
            };
            let keys =
                levels.iter().filter_map(|level| if let Level::Under(key) = level { Some(key.clone()) } else { None });
            let keys = Vec::from_iter(keys);
            match levels.last_mut() {
                Some(level @ Level::BeforeKey) => *level = Level::Under(value),
                Some(level @ Level::Under(_)) => {
                    *level = Level::BeforeKey;
                    self.all.extend(span.map(|span| Entry { keys, value, span }));
                }
                Some(Level::Sequence) | None => {}
            }
        }
        Ok(())
    }

    fn read_toml(&mut self, keys: &[String], value: &Spanned<DeValue>) {
        match value.get_ref() {
            DeValue::Table(table) => {
                table.iter().for_each(|(key, inner)| self.read_toml(&under(keys, key.get_ref()), inner))
            }
            DeValue::Array(items) => {
                items.iter().filter(|item| item.get_ref().is_table()).for_each(|item| self.read_toml(keys, item))
            }
            _ => self.add(keys, value.span()),
        }
    }

    fn read_json(&mut self, keys: &[String], value: &jsonc_parser::ast::Value) {
        if let Some(object) = value.as_object() {
            object.properties.iter().for_each(|each| self.read_json(&under(keys, each.name.as_str()), &each.value));
        } else if let Some(array) = value.as_array() {
            array.elements.iter().filter(|item| item.as_object().is_some()).for_each(|item| self.read_json(keys, item));
        } else {
            self.add(keys, value.start()..value.end());
        }
    }

    /// Also gin and `.env` files. As in Python's configparser, `:` may stand for `=`, and `#` starts a comment.
    fn read_ini(&mut self) {
        let mut section = Vec::new();
        for item in ini_core::Parser::new(self.text).comment_char(b'#').auto_trim(true) {
            let (key, rest) = match item {
                ini_core::Item::Section(name) | ini_core::Item::Error(name) => {
                    section = vec![name.trim_start_matches('[').split(']').next().unwrap_or_default().into()];
                    continue;
                }
                ini_core::Item::Property(key, value) if !key.starts_with([';', '#']) => {
                    key.split_once(':').unwrap_or((key, value.unwrap_or(key)))
                }
                _ => continue,
            };
            let Some(value) = rest.split(['#', ';']).next().map(str::trim).filter(|value| !value.is_empty()) else {
                continue;
            };
            let start = value.as_ptr().addr() - self.text.as_ptr().addr();
            self.add(&under(&section, key.trim().trim_start_matches("export ")), start..start + value.len());
        }
    }
}

fn under(keys: &[String], key: &str) -> Vec<String> {
    [keys, &[key.into()]].concat()
}
