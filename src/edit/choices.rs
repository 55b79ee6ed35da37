//! Completes the edits that the probe has found from the files on the disk, and ranks them.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use super::config::{self, Entry};
use super::patch::relative;
use super::plan::Plan;
use crate::recording::change::Change;
use crate::recording::edits::{ConfigFile, ConfigKey, Edit, EditKind, EditsOfChange, FoundEdits, Replacement};

/// Each that does not work costs a launch.
const MOST_OF_A_KIND: usize = 3;
/// A larger file is data.
const LARGEST_CONFIG: u64 = 1 << 20;

/// The edits that could make one change, from the most preferred to the least.
#[derive(Debug, Clone, PartialEq)]
pub struct Choices {
    pub change: Change,
    pub edits: VecDeque<Edit>,
    /// Why there may be others that were not found.
    pub problem: Option<String>,
}

/// The files that a launch read. They are read once, so that all offsets are into the same bytes.
pub struct Snapshot<'a> {
    found: &'a FoundEdits,
    pub files: BTreeMap<PathBuf, Vec<u8>>,
}

impl<'a> Snapshot<'a> {
    /// `found` is from a launch of `plan`.
    pub fn of(found: &'a FoundEdits, plan: &Plan) -> Snapshot<'a> {
        let configs = found.configs.iter().map(|config| &config.path);
        let small = configs.filter(|path| path.metadata().is_ok_and(|file| file.len() <= LARGEST_CONFIG));
        let read = |path: &PathBuf| {
            let content = plan.files.get(path).map(|file| file.content.clone()).or_else(|| std::fs::read(path).ok())?;
            Some((path.clone(), content))
        };
        Snapshot { found, files: found.checksums.keys().chain(small).filter_map(read).collect() }
    }

    pub fn choices(&self, of_change: &EditsOfChange) -> Choices {
        let (mut all, mut problem) = (Vec::new(), of_change.error.clone());
        for edit in &of_change.edits {
            if let Some(stale) = edit.replacements.iter().find(|replacement| self.has_changed(&replacement.file)) {
                problem = Some(format!("{} on the disk is not what the script read", relative(&stale.file)));
                continue;
            }
            let completed = match &edit.config_key {
                Some(key) => self.completed(edit, key, &mut problem),
                None => vec![edit.clone()],
            };
            all.extend(Vec::from_iter(completed.into_iter().filter(|edit| !all.contains(edit))));
        }
        all.sort_by_key(|edit: &Edit| (edit.kind, edit.at_call));
        // Those at the call itself are the surest, so one of them always has a place.
        let of_kind = |same: &[Edit]| {
            let (others, at_call) = same.split_at(same.partition_point(|edit| !edit.at_call));
            let others = others.iter().take(MOST_OF_A_KIND - usize::from(!at_call.is_empty()));
            Vec::from_iter(others.chain(at_call.iter().take(MOST_OF_A_KIND)).cloned())
        };
        Choices {
            change: of_change.change.clone(),
            edits: all.chunk_by(|a, b| a.kind == b.kind).flat_map(of_kind).collect(),
            problem,
        }
    }

    fn has_changed(&self, file: &PathBuf) -> bool {
        self.files.get(file).map(|content| crc32fast::hash(content)) != self.found.checksums.get(file).copied()
    }

    fn completed(&self, edit: &Edit, key: &ConfigKey, problem: &mut Option<String>) -> Vec<Edit> {
        let mut found: Vec<(&ConfigFile, Entry)> = Vec::new();
        for (file, content) in self.found.configs.iter().filter_map(|file| Some((file, self.files.get(&file.path)?))) {
            match config::entries_named(&file.path, content, &key.name) {
                Ok(entries) => found.extend(entries.into_iter().map(|entry| (file, entry))),
                Err(error) if file.is_own => {
                    *problem = Some(format!("{} cannot be edited: {error:#}", relative(&file.path)))
                }
                Err(_) => {}
            }
        }
        found.sort_by_key(|(_, entry)| distance(key, &entry.keys));
        let complete = |(file, entry): (&ConfigFile, Entry)| {
            let (mut edit, text) = (Edit { config_key: None, ..edit.clone() }, entry.in_its_style(&key.wanted)?);
            match (edit.kind, &entry.keys[..]) {
                (EditKind::Config, _) if file.is_own => {
                    let (file, text) = (file.path.clone(), text.into());
                    edit.replacements
                        .insert(0, Replacement { file, start: entry.span.start, end: entry.span.end, text });
                }
                (EditKind::Flag, keys) if !key.is_for_fire => {
                    edit.arguments = vec![format!("{}={}", keys.join("."), key.wanted)]
                }
                // Fire reads Python's literals.
                (EditKind::Flag, [name]) => {
                    edit.arguments = vec![format!("--{name}"), heck::AsTitleCase(key.wanted.to_string()).to_string()];
                }
                _ => return None,
            }
            Some(edit)
        };
        found.into_iter().filter_map(complete).take(if edit.kind == EditKind::Flag { 1 } else { usize::MAX }).collect()
    }
}

/// Less for an entry under the names that the code goes through, and more for one of another loader.
fn distance(key: &ConfigKey, keys: &[String]) -> i32 {
    let is_of_other = |name: &str| ["val", "test", "predict"].iter().any(|word| name.to_lowercase().contains(word));
    keys.iter().rev().skip(1).map(|name| if key.path.contains(name) { -1 } else { is_of_other(name).into() }).sum()
}
