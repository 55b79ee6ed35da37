//! What a copy makes smaller, and how small.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{audio, formats, header_size};

#[derive(Debug, Clone, Copy, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    ShortSide(u32),
    SampleRate(u32),
}

impl Target {
    pub fn value(self) -> u32 {
        let (Target::ShortSide(value) | Target::SampleRate(value)) = self;
        value
    }

    /// Of `stallcheck resize`.
    pub fn flag(self) -> &'static str {
        match self {
            Target::ShortSide(_) => "--short-side",
            Target::SampleRate(_) => "--sample-rate",
        }
    }

    /// The word for a file that it applies to.
    pub fn noun(self) -> &'static str {
        match self {
            Target::ShortSide(_) => "image",
            Target::SampleRate(_) => "recording",
        }
    }

    pub(super) fn applies_to(self, name: &Path) -> bool {
        match self {
            Target::ShortSide(_) => formats::is_image(name),
            Target::SampleRate(_) => audio::is_audio(name),
        }
    }

    /// The file's own short side or sample rate, by its header.
    pub(super) fn measure(self, path: &Path) -> Option<u32> {
        match self {
            Target::ShortSide(_) => header_size(path).map(|size| size.short_side()),
            Target::SampleRate(_) => audio::header(path).map(|header| header.rate),
        }
    }
}
