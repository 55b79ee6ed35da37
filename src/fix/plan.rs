//! The command, variables and files with which the script is to run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use crate::recording::change::Change;
use crate::recording::spelling::{Edit, Spellings, Way};
use crate::verify::Version;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    pub command: Vec<OsString>,
    pub variables: BTreeMap<String, String>,
    pub files: BTreeMap<PathBuf, Patched>,
    /// The changes that these make.
    pub made: Vec<(Change, Way)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Patched {
    pub original: Vec<u8>,
    pub content: Vec<u8>,
}

impl Plan {
    /// `spellings` is from a launch of this plan. `None` if edits overlap, or a file is not the one on the disk.
    pub fn with(&self, ways: &[(Change, Way)], spellings: &Spellings) -> Option<Plan> {
        let (mut plan, mut edits) = (self.clone(), Vec::<&Edit>::new());
        for (change, way) in ways {
            plan.replace_words(&way.replaces, &way.arguments);
            plan.variables.extend(way.variables.clone());
            // Two changes may each need the same import.
            let new = Vec::from_iter(way.edits.iter().filter(|edit| !edits.contains(edit)));
            edits.extend(new);
            plan.made.retain(|(earlier, _)| change.is_of_step() || !earlier.is_same_kind(*change));
            plan.made.push((*change, way.clone()));
        }
        edits.sort_by_key(|edit| (&edit.file, edit.start, edit.end));
        for edits in edits.chunk_by(|a, b| a.file == b.file) {
            let (path, read) = spellings.files.get_key_value(&edits[0].file)?;
            let original = match self.files.get(path) {
                Some(patched) => patched.original.clone(),
                None => std::fs::read(path).ok().filter(|on_disk| on_disk == read)?,
            };
            plan.files.insert(path.clone(), Patched { original, content: edited(read, edits)? });
        }
        plan.files.retain(|_, patched| patched.original != patched.content);
        Some(plan)
    }

    /// The last time that they are given is the one that counts. A launcher may have flags of the same names.
    fn replace_words(&mut self, old: &[String], new: &[String]) {
        let holds = |&at: &usize| self.command[at..].iter().take(old.len()).eq(old.iter().map(String::as_str));
        let range = match (1..self.command.len()).rev().find(holds).filter(|_| !old.is_empty()) {
            Some(at) => at..at + old.len(),
            None => self.command.len()..self.command.len(),
        };
        self.command.splice(range, new.iter().map(OsString::from));
    }

    pub fn version(&self) -> Version {
        Version {
            command: self.command.clone(),
            variables: self.variables.clone(),
            files: self.files.iter().map(|(path, file)| (path.clone(), file.content.clone())).collect(),
            is_changed: !self.made.is_empty(),
        }
    }

    pub fn changes(&self) -> Vec<Change> {
        self.made.iter().map(|(change, _)| *change).collect()
    }

    pub fn runs_as(&self, other: &Plan) -> bool {
        (&self.command, &self.variables, &self.files) == (&other.command, &other.variables, &other.files)
    }
}

fn edited(content: &[u8], edits: &[&Edit]) -> Option<Vec<u8>> {
    let (mut result, mut copied) = (Vec::new(), 0);
    for edit in edits {
        result.extend(content.get(copied..edit.start)?);
        result.extend(&edit.text);
        copied = edit.end;
    }
    result.extend(content.get(copied..)?);
    Some(result)
}
