//! The ways in which a script's owner could make a change, as the probe found them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::change::Change;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Spellings {
    /// For each change, from the most preferred to the least. Only a launch shows whether one works.
    pub ways: Vec<(Change, Vec<Way>)>,
    /// Each file that an edit is for, as the script read it.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Way {
    pub kind: Spelling,
    /// Words of the command, and those that take their place. With none to replace, they go at its end.
    pub replaces: Vec<String>,
    pub arguments: Vec<String>,
    pub variables: BTreeMap<String, String>,
    pub edits: Vec<Edit>,
    /// Whether it is written at the call itself, and so reaches no other.
    pub at_call: bool,
    /// The generators and files that its edits give each worker anew.
    pub cures: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Spelling {
    /// The script derives it from another change.
    #[default]
    Implied,
    /// One of the script's own, or an override such as Hydra's.
    Flag,
    Variable,
    Config,
    Source,
}

/// Puts `text` in place of a range of the file's bytes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub file: PathBuf,
    pub start: usize,
    pub end: usize,
    pub text: Vec<u8>,
}

impl Spellings {
    pub fn of(&self, change: Change) -> &[Way] {
        self.ways.iter().find(|(known, _)| *known == change).map_or(&[], |(_, ways)| ways)
    }
}
