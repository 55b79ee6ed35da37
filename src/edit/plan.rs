//! The command, variables and files with which the script is to run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use crate::recording::change::Change;
use crate::recording::edits::{Edit, Replacement};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    pub command: Vec<OsString>,
    pub variables: BTreeMap<String, String>,
    pub files: BTreeMap<PathBuf, Patched>,
    /// The changes that these make.
    pub made: Vec<(Change, Edit)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Patched {
    /// `None` for a new file.
    pub original: Option<Vec<u8>>,
    pub content: Vec<u8>,
}

impl Plan {
    /// `files` are as a launch of this plan read them. `None` if replacements overlap, or would overwrite another file.
    pub fn with(&self, edits: &[(Change, Edit)], files: &BTreeMap<PathBuf, Vec<u8>>) -> Option<Plan> {
        let (mut plan, mut replacements) = (self.clone(), Vec::<&Replacement>::new());
        for (change, edit) in edits {
            plan.replace_words(&edit.replaces, &edit.arguments);
            plan.variables.extend(edit.variables.clone());
            // Two changes may each need the same import.
            replacements.extend(Vec::from_iter(edit.replacements.iter().filter(|each| !replacements.contains(each))));
            plan.made.retain(|(earlier, _)| !change.overrides(earlier));
            plan.made.push((change.clone(), edit.clone()));
        }
        replacements.sort_by_key(|each| (&each.file, each.start, each.end));
        for in_file in replacements.chunk_by(|a, b| a.file == b.file) {
            let (path, read) = (&in_file[0].file, files.get(&in_file[0].file));
            let original = self.files.get(path).map_or(read.cloned(), |patched| patched.original.clone());
            let content =
                replaced(read.map_or(&[], Vec::as_slice), in_file).filter(|_| read.is_some() || !path.exists())?;
            plan.files.insert(path.clone(), Patched { original, content });
        }
        plan.files.retain(|_, patched| patched.original.as_ref() != Some(&patched.content));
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

    /// In the command, the variables and the patched files.
    pub fn with_text_replaced(&self, old: &str, new: &str) -> Plan {
        let mut plan = self.clone();
        for word in plan.command.iter_mut().filter(|word| word.to_str().is_some_and(|text| text.contains(old))) {
            *word = word.to_string_lossy().replace(old, new).into();
        }
        plan.variables.values_mut().for_each(|value| *value = value.replace(old, new));
        for content in plan.files.values_mut().map(|file| &mut file.content) {
            for at in Vec::from_iter(memchr::memmem::rfind_iter(content, old)) {
                content.splice(at..at + old.len(), new.bytes());
            }
        }
        plan
    }

    pub fn changes(&self) -> Vec<Change> {
        self.made.iter().map(|(change, _)| change.clone()).collect()
    }

    pub fn runs_as(&self, other: &Plan) -> bool {
        (&self.command, &self.variables, &self.files) == (&other.command, &other.variables, &other.files)
    }
}

fn replaced(content: &[u8], replacements: &[&Replacement]) -> Option<Vec<u8>> {
    let (mut result, mut copied) = (Vec::new(), 0);
    for replacement in replacements {
        result.extend(content.get(copied..replacement.start)?);
        result.extend(&replacement.text);
        copied = replacement.end;
    }
    result.extend(content.get(copied..)?);
    Some(result)
}
