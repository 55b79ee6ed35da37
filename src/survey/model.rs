//! What a survey found. These types are the JSON form, so fields may be added but never renamed or removed.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::recording::storage::Mount;

pub const SCHEMA_VERSION: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Survey {
    pub schema_version: u32,
    pub folder: String,
    /// How fast a training this data can feed, in a sentence or two.
    pub answer: String,
    /// What would help, largest gain first, then what would not.
    pub findings: Vec<Finding>,
    pub files: Files,
    pub memory: Memory,
    pub storage: Storage,
    pub images: Option<Images>,
    pub copies: Option<Copies>,
    /// Why a field is null, by its path, such as `storage.cold_bytes_per_second`.
    pub unmeasured: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub id: Remedy,
    /// Null where the measurements do not decide it.
    pub helps: Option<bool>,
    /// How many times faster reading or decoding, not the whole training, would be.
    pub speedup: Option<f64>,
    pub text: String,
}

/// This list may grow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    MoreReaders,
    Shards,
    Resize,
    MoreMemory,
    Rewrite,
    Move,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Files {
    pub count: u64,
    /// False if listing was cut short, which makes the count and the total size lower bounds.
    pub listed_all: bool,
    /// How many files the sizes come from. The total is an estimate if this is less than `count`.
    pub sampled: u64,
    /// Files, folders and links that could not be read, among those tried.
    pub unreadable: u64,
    pub total_bytes: u64,
    pub p10_bytes: u64,
    pub median_bytes: u64,
    pub p90_bytes: u64,
    /// Most files first.
    pub formats: Vec<Format>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Format {
    /// Lower case, without the dot. Empty for none, and `*` for the rest when there are very many.
    pub extension: String,
    pub count: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Memory {
    /// What could hold cached files: free memory and the present cache, within any container limit.
    pub usable_bytes: Option<u64>,
    /// The share of the data that was in memory before the survey.
    pub cached_share: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Storage {
    pub mount: Option<Mount>,
    /// The data is in a few large files, so reads were pieces of them and not whole files.
    pub packed: bool,
    /// The best uncached rate: of shuffled files, or of any pass if the data is packed.
    pub cold_bytes_per_second: Option<f64>,
    pub cache_avoided_by: Option<CacheAvoidance>,
    pub passes: Vec<Pass>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CacheAvoidance {
    /// Ordinary reads, after a confirmed eviction.
    Eviction,
    /// Reads that go past the cache, and so have no read-ahead.
    DirectReads,
}

/// Uncached reading in one order by some number of readers at once.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pass {
    pub order: Order,
    pub readers: u32,
    pub bytes_per_second: f64,
    /// Files, or pieces if the data is packed.
    pub reads_per_second: f64,
    /// The mean time from opening to the last byte.
    pub seconds_per_read: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Shuffled,
    InOrder,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Images {
    pub count: u64,
    /// The commonest first, up to five.
    pub resolutions: Vec<Resolution>,
    /// The side of the square that the model takes.
    pub target_size: u32,
    pub cores: f64,
    /// Decoding, cropping and resizing on all cores, from memory.
    pub decoded_per_second: Option<f64>,
    pub decoded_per_second_if_resized: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resolution {
    pub width: u32,
    pub height: u32,
    pub share: f64,
}

/// The same data read uncached from where it is and from the scratch folder.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Copies {
    pub same_disk: bool,
    pub original_bytes_per_second: f64,
    pub fresh_bytes_per_second: f64,
    /// Joined into a few large files.
    pub sharded_bytes_per_second: Option<f64>,
}

impl Storage {
    /// The pass that `cold_bytes_per_second` comes from.
    pub fn best_pass(&self) -> Option<&Pass> {
        let counts = |pass: &&Pass| self.packed || pass.order == Order::Shuffled;
        self.passes.iter().filter(counts).max_by(|a, b| a.bytes_per_second.total_cmp(&b.bytes_per_second))
    }

    pub fn one_reader(&self, order: Order) -> Option<&Pass> {
        self.passes.iter().find(|pass| pass.order == order && pass.readers == 1)
    }
}
