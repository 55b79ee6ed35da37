//! How much the loader reads or inflates for what ends up in a batch, and from what kind of file.

use super::Evidence;
use super::parts::LoaderPart;
use super::stacks::{self, passes};
use crate::diagnosis::estimate::ratio;
use crate::recording::facts::Place;
use crate::recording::timing::Stack;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    /// gzip, bzip2 or xz, which can only be inflated from the start.
    Stream,
    /// A member of an `.npz` or another zip file.
    ZipMember,
    Hdf5,
    Parquet,
    Video,
    Image,
    Npy,
    TorchFile,
    Text,
    Other,
}

/// The format that most of the reading goes to. Times are in seconds for one batch.
#[derive(Debug, Clone, PartialEq)]
pub struct FileReads {
    pub format: Format,
    pub seconds: f64,
    /// The part of `seconds` that goes to getting to the sample.
    pub seeking: f64,
    pub place: Option<Place>,
}

impl FileReads {
    pub fn of(evidence: &Evidence) -> Option<FileReads> {
        let all: Vec<&Stack> = stacks::of_fetches(&evidence.record.profile).collect();
        let reads: Vec<(Format, &Stack)> = all.iter().filter_map(|&stack| Some((format(stack)?, stack))).collect();
        let time_in = |wanted| reads.iter().filter(|read| read.0 == wanted).map(|read| read.1.seconds).sum::<f64>();
        let format = reads.iter().map(|read| read.0).max_by(|&a, &b| time_in(a).total_cmp(&time_in(b)))?;
        // Opening files and plain reads belong to whichever format is read.
        let ours = || reads.iter().filter(|read| read.0 == format || read.0 == Format::Other).map(|read| read.1);
        let scale = ratio(evidence.loading.wall, stacks::seconds(all))?;
        Some(FileReads {
            format,
            seconds: scale * stacks::seconds(ours()),
            seeking: scale * stacks::seconds(ours().filter(|stack| seeks(stack, format))),
            place: stacks::busiest_line(ours()),
        })
    }

    pub fn inflates(&self) -> bool {
        matches!(self.format, Format::Stream | Format::ZipMember)
    }
}

fn format(stack: &Stack) -> Option<Format> {
    let says = |words: &[&str]| words.iter().any(|word| stack.own_source.contains(word));
    if says(&["CAP_PROP_POS_", ".grab("]) || passes(stack, &["/decord/", "/torchcodec/", "/torchvision/io/video"]) {
        return Some(Format::Video);
    }
    match stacks::loader_part(stack) {
        LoaderPart::Read => {}
        LoaderPart::Decode => return Some(Format::Image),
        _ => return None,
    }
    Some(if passes(stack, &["/zipfile"]) && !passes(stack, &["torch/serialization.py"]) {
        Format::ZipMember
    } else if passes(stack, &stacks::INFLATING_FILES) {
        Format::Stream
    } else if passes(stack, &["/h5py/"]) {
        Format::Hdf5
    } else if passes(stack, &["parquet"]) || says(&["parquet", "read_row_group"]) {
        Format::Parquet
    } else if passes(stack, &["pandas/io/", "/json/"]) || says(&["loadtxt(", "genfromtxt(", "readlines(", "csv"]) {
        Format::Text
    } else if passes(stack, &["npyio", "/numpy/lib/format", "/numpy/lib/_format"]) {
        Format::Npy
    } else if passes(stack, &["torch/serialization.py"]) {
        Format::TorchFile
    } else {
        Format::Other
    })
}

/// In these formats a seek decodes what it skips.
fn seeks(stack: &Stack, format: Format) -> bool {
    let in_seek = stack.frames.iter().any(|frame| !frame.own_code && frame.place.function.contains("seek"));
    match format {
        Format::Stream | Format::ZipMember => in_seek,
        Format::Video => in_seek || ["CAP_PROP_POS_", ".grab("].iter().any(|call| stack.own_source.contains(call)),
        _ => false,
    }
}
