//! The result of `stallcheck fix`, as the JSON report has it and as it is laid out. Its fields may grow but not change.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::document::{Block, section};
use super::findings::Cause;
use super::verify::Verify;
use super::wording::{fix as words, gains};
use crate::edit::patch;
use crate::edit::shell::Shell;
use crate::recording::change::{Change, Effect};
use crate::recording::edits::EditKind;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Fix {
    #[serde(flatten)]
    pub to_run: ToRun,
    /// Of fresh launches with `changes` over fresh launches without. 1 where nothing was changed.
    pub measured_speedup: f64,
    pub seconds_per_batch_before: Option<f64>,
    pub seconds_per_batch_after: Option<f64>,
    /// How many launches those two are from.
    pub launches: usize,
    /// False where the script ended, or the budget did, before any change could be tried.
    pub searched: bool,
    /// False where it was searched, and every trial was skipped or failed, or none applied.
    pub tried_any: Option<bool>,
    /// What a further option would gain.
    pub offers: Vec<String>,
    pub changes: Vec<Made>,
    pub dropped: Vec<Dropped>,
    /// What slows the script even so, with gains on top of `measured_speedup`.
    pub remaining: Vec<Cause>,
    /// Whether `--apply` has written the patch.
    pub applied: bool,
    /// That the patch adds.
    pub cache: Option<Cache>,
    /// That the command or the patch points at.
    pub copy: Option<Copy>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cache {
    /// Null for a cache in memory, which each run fills anew.
    pub folder: Option<String>,
    /// Once it holds all of the training data, going by a few samples.
    pub bytes: f64,
    /// The time of a fetch in the first epoch, which fills it, over that of a fetch without a cache.
    pub first_epoch_cost: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Copy {
    pub folder: String,
    /// Going by a sample of the files.
    pub bytes: f64,
    /// Whether `--apply` has made it.
    pub made: bool,
    /// That makes it, and brings it up to date.
    pub command: Vec<String>,
}

/// Exact, but for secrets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ToRun {
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// A unified diff that `git apply` takes in the working folder.
    pub patch: Option<String>,
    /// Whether `patch` has secrets hidden or bytes replaced, and so may not apply. `--patch` saves the exact one.
    pub patch_is_redacted: bool,
    /// The patch's files that lie outside the project. `--apply` leaves a patch with any to the user.
    pub outside_project: Vec<String>,
    /// Where `--patch` has saved it.
    pub patch_file: Option<String>,
    /// The one that the text quotes the command for.
    pub shell: Shell,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Made {
    /// Of the cause that it removes, or of the setting where there is no such cause.
    pub id: String,
    pub setting: Change,
    pub effect: Effect,
    pub spelling: EditKind,
    pub summary: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dropped {
    pub setting: Change,
    /// Null where no edit that makes it was found.
    pub spelling: Option<EditKind>,
    /// `differs` or `unchecked`, where that is why.
    #[serde(default)]
    pub results: Option<Effect>,
    /// Where fresh launches timed it alone, and it gained.
    #[serde(default)]
    pub measured_speedup: Option<f64>,
    pub summary: String,
}

impl Fix {
    /// What comes before the report on the script as written.
    pub fn blocks(&self, verify: Option<&Verify>) -> Vec<Block> {
        let ToRun { command, environment, patch, shell, .. } = &self.to_run;
        let mut blocks =
            vec![words::lead(self, verify), Block::Numbered(self.changes.iter().map(words::made).collect())];
        blocks.extend(verify.filter(|_| !self.changes.is_empty()).map(super::wording::verify::results));
        blocks.extend(self.cache.as_ref().map(|cache| Block::Paragraph(words::about_cache(cache))));
        if let Some(copy) = &self.copy {
            let line = shell.line(&BTreeMap::new(), &copy.command);
            blocks.extend([Block::Paragraph(words::about_copy(copy)), Block::Verbatim(line)]);
        }
        if let Some(patch) = patch {
            let (edits, new_files) = patch::without_new_files(patch);
            blocks.extend([Block::Paragraph(words::about_patch(self, &new_files)), Block::Diff(edits)]);
        }
        if let Some(sentence) = words::about_command(self) {
            blocks.extend([Block::Paragraph(sentence), Block::Verbatim(shell.line(environment, command))]);
        }
        blocks.extend(self.offers.iter().cloned().map(Block::Paragraph));
        let mut left: Vec<_> = self.dropped.iter().filter(|dropped| self.is_left(dropped)).collect();
        // Two edits that make one change can be dropped in the same words.
        left.dedup();
        let left = left.into_iter().map(|each| each.summary.clone());
        let remaining =
            self.remaining.iter().filter(|_| !self.changes.is_empty()).map(|cause| gains::cause(cause, None));
        blocks.extend(section("Left for you", [Block::Listed(left.chain(remaining).collect())]));
        blocks
    }

    /// As opposed to one edit of several, or to a change that gained nothing.
    fn is_left(&self, dropped: &Dropped) -> bool {
        let is_made = self.changes.iter().any(|made| made.setting.id == dropped.setting.id);
        let last = self.dropped.iter().rfind(|other| other.setting == dropped.setting);
        !is_made && (dropped.spelling.is_none() || (dropped.results.is_some() && last == Some(dropped)))
    }

    /// Of the causes found in the script as written.
    pub fn upholds(&self, cause: &Cause) -> bool {
        !self.changes.is_empty() || self.remaining.iter().any(|left| left.id == cause.id)
    }

    pub fn details(&self) -> Vec<Block> {
        let tried = self.dropped.iter().filter(|dropped| !self.is_left(dropped));
        section("Tried and dropped", [Block::Listed(tried.map(|dropped| dropped.summary.clone()).collect())])
    }
}
