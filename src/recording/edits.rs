//! The edits with which a script's owner could make a change, as the probe found them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::change::Change;
use super::facts::Place;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FoundEdits {
    pub changes: Vec<EditsOfChange>,
    /// The CRC-32 of each file that a replacement is for, as the script read it.
    pub checksums: BTreeMap<PathBuf, u32>,
    /// Those that the script has read, the latest first, since it may override the others.
    pub configs: Vec<ConfigFile>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EditsOfChange {
    pub change: Change,
    /// Only a launch shows whether one works.
    pub edits: Vec<Edit>,
    /// What the probe raised while it looked for more.
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigFile {
    pub path: PathBuf,
    /// One of an installed package is read, and never edited.
    pub is_own: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Edit {
    pub kind: EditKind,
    /// Words of the command, and those that take their place. With none to replace, they go at its end.
    pub replaces: Vec<String>,
    pub arguments: Vec<String>,
    pub variables: BTreeMap<String, String>,
    pub replacements: Vec<Replacement>,
    /// With this the edit is still to be completed, once for each entry of a config file that has the key.
    pub config_key: Option<ConfigKey>,
    /// Whether it is written at the call itself, and so reaches no other.
    pub at_call: bool,
    /// The generators and files that it gives each worker anew.
    pub cures: Vec<String>,
    pub saving: Option<Saving>,
    pub cache: Option<Cache>,
    /// The one that it points the script at.
    pub copy: Option<Copy>,
    /// The function whose calls it moves into workers.
    pub moved_function: Option<Place>,
    /// Where that function is new: the replacements that only introduce it.
    #[serde(default)]
    pub extraction: Vec<Replacement>,
}

/// As measured on a few samples.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Saving {
    /// Of a fetch's time.
    pub share: f64,
    pub place: Place,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cache {
    /// `None` for one in memory.
    pub folder: Option<PathBuf>,
    /// For the training data.
    pub bytes: f64,
    /// The time of a fetch that fills it, over that of a plain one.
    pub filling: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Copy {
    pub source: PathBuf,
    pub destination: PathBuf,
    /// The destination as the edit writes it.
    pub written: String,
}

/// From the most preferred to the least.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EditKind {
    /// The script derives it from another change.
    #[default]
    Implied,
    /// One of the script's own, or an override such as Hydra's.
    Flag,
    Variable,
    Config,
    Source,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigKey {
    /// In lower case, with underscores.
    pub name: String,
    /// The names before it in the code, as `cfg` and `data` in `cfg.data.workers`.
    pub path: Vec<String>,
    pub wanted: Value,
    /// For a flag: `--name value` as Fire takes it, and not `section.name=value`.
    pub is_for_fire: bool,
}

/// Puts `text` in place of a range of the file's bytes. A file that does not exist counts as empty.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Replacement {
    pub file: PathBuf,
    pub start: usize,
    pub end: usize,
    pub text: Vec<u8>,
}
