//! What the probe saw when it followed one fetch call by call.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::Place;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Inspection {
    pub in_worker: bool,
    /// In the order of their first calls. A long fetch may lack the later ones.
    pub functions: Vec<Function>,
    /// How many calls were followed, of Python's functions and of native ones.
    pub calls: u64,
    /// The user's collate function, or else their function that makes a sample.
    pub made_in: Option<Place>,
    /// What readers inflated or downloaded for the batch, at the least.
    pub unpacked_bytes: u64,
    /// Frames that OpenCV was asked to decode.
    pub video_frames: u64,
    /// The short side at which nine images in ten would not have to be enlarged. `None` where no resize was seen.
    pub needed_short_side: Option<u32>,
    /// Whether the user's own code calls Pillow's `Image.open`.
    pub script_opens_images: bool,
    /// All that the batch is made of: tensors, arrays, containers and numbers.
    pub objects: u64,
    pub tensors: u64,
    /// What those objects hold.
    pub bytes: u64,
    /// The worker's thread pools that have more than one thread.
    pub pools: Vec<Pool>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Function {
    /// As in `Place::function`.
    pub name: String,
    /// Whether it advanced a random generator, or may have.
    pub draws: bool,
    /// Whether that had happened to the sample before it was called.
    pub follows_draws: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pool {
    Torch,
    Cv2,
    Pyarrow,
    /// Under NumPy or SciPy.
    Blas,
}

impl Inspection {
    pub fn function(&self, name: &str) -> Option<&Function> {
        self.functions.iter().find(|function| function.name == name)
    }

    /// Its place in the order of first calls.
    pub fn turn_of(&self, name: &str) -> Option<usize> {
        self.functions.iter().position(|function| function.name == name)
    }
}
