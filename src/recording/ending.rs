//! How a run ended, and what the write guard did on the way.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Ending {
    pub status: Status,
    /// The stage, the cause and what to do, where the run did not end as planned.
    pub message: Option<String>,
    /// The last lines that the script printed, where they may explain the message.
    pub output: Vec<String>,
    /// From the first batch to the end.
    pub seconds: Option<f64>,
}

impl Ending {
    /// The one line that says most about a failure.
    pub fn last_words(&self) -> String {
        let printed = self.output.iter().rfind(|line| !line.trim().is_empty());
        printed.or(self.message.as_ref()).cloned().unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Complete,
    /// The budget ran out first.
    OutOfTime,
    /// The script finished first.
    ScriptEnded,
    BrokeOff,
    Interrupted,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GuardLog {
    /// Writes that went to a scratch folder.
    pub diverted: Vec<String>,
    /// Files that the script tried to delete or rename.
    pub kept: Vec<String>,
    /// New files that were left in place. Always empty, except in reports that an older build saved.
    pub created: Vec<String>,
    pub uploads_suppressed: Vec<String>,
    /// Shell lines and magics of a notebook that did not run, each as its program and its cell.
    pub lines_skipped: Vec<String>,
    /// Whether the kernel also refused writes from C code and other programs.
    pub kernel_backed: bool,
}
