//! What `stallcheck data` measured. These types are part of its JSON form, so they may grow but not change.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::storage::Mount;

/// About one image: what a loader takes from a random place in a container.
pub const PIECE_BYTES: u64 = 256 << 10;

// Keys of `Survey::unmeasured`.
pub const COLD_RATE: &str = "storage.cold_bytes_per_second";
pub const CONTENTS: &str = "containers.contents";

// Reasons in it that are no failure. Saved reports hold them, so they must not be reworded.
pub const NO_SCRATCH: &str = "no --scratch folder was given";
pub const NOT_IMAGES: &str = "the files are not images";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Survey {
    pub folder: String,
    pub files: Files,
    /// Null where a file is a sample.
    pub containers: Option<Containers>,
    pub memory: Memory,
    pub storage: Storage,
    pub images: Option<Images>,
    pub copies: Option<Copies>,
    /// Why a field is null, by its path, such as `storage.cold_bytes_per_second`.
    pub unmeasured: BTreeMap<String, String>,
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

/// Files that each hold many samples, such as tar shards, where most of the data is in those.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Containers {
    /// Of those with the most bytes, in lower case and without the dot.
    pub extension: String,
    pub contents: Option<Contents>,
}

/// From the first samples of some containers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Contents {
    pub samples_read: u64,
    /// With its labels and its share of the container's headers.
    pub bytes_per_sample: f64,
    /// Of the files that were read inside, most files first.
    pub formats: Vec<Format>,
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
    /// An estimate, if they are in containers.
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

impl Survey {
    pub fn copies_were_tried(&self) -> bool {
        self.copies.is_some() || self.unmeasured.get("copies").is_some_and(|reason| reason != NO_SCRATCH)
    }

    pub fn is_remote(&self) -> bool {
        self.storage.mount.as_ref().is_some_and(|mount| mount.kind.is_remote())
    }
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
