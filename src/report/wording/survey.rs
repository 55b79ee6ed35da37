//! The answer and the findings of `stallcheck data`.

use super::resizing::CHANGES_PIXELS;
use super::*;
use crate::diagnosis::case::resizing::Draft;
use crate::diagnosis::survey::{Assessment, Finding, Outlook, ReadRate, Reason};
use crate::recording::survey::{COLD_RATE, CONTENTS, Survey};
use crate::report::survey;

const PACK: &str = "Pack the files into a few large shards (WebDataset tar files, for example)";
const MEASURE_SHARDS: &str = "With DIR on the same storage, --scratch DIR measures the gain.";

/// How fast a training the data can feed, and what sets that limit.
pub fn answer(survey: &Survey, assessment: &Assessment) -> String {
    let Some(reading) = assessment.reading else {
        let why = why_unmeasured(survey, COLD_RATE);
        let cpu = if_some(assessment.decoded_per_second, |rate| {
            format!(" The CPU can decode up to {} images/s.", rounded(rate))
        });
        return format!("The storage's speed was not measured: {why}.{cpu}{}", unjudged(survey));
    };
    let capacity = capacity(survey, &reading, assessment.decoded_per_second);
    format!("{capacity}{} {}", unjudged(survey), epochs(survey, &reading))
}

fn why_unmeasured<'a>(survey: &'a Survey, field: &str) -> &'a str {
    survey.unmeasured.get(field).map_or("it was not tried", String::as_str)
}

fn capacity(survey: &Survey, reading: &ReadRate, decoded: Option<f64>) -> String {
    let rate = bytes_per_second(reading.bytes_per_second);
    let Some(stored) = reading.samples_per_second.map(rounded) else {
        let samples = rounded(reading.bytes_per_second / 1e6);
        return format!("The storage delivers {rate}, which is {samples} samples/s if a sample is 1 MB.");
    };
    match decoded.map(rounded) {
        Some(decoded) if reading.cpu_is_the_limit => format!(
            "Fast enough for training at up to {decoded} images/s. \
             The limit is the CPU, decoding them: the storage delivers {stored} a second ({rate})."
        ),
        Some(decoded) => format!(
            "Fast enough for training at up to {stored} images/s. \
             The limit is the storage ({rate}): the CPU can decode {decoded} a second."
        ),
        None => {
            let samples = if survey.containers.is_some() { "samples" } else { "files" };
            let samples = if survey.images.is_some() { "images" } else { samples };
            format!("The storage delivers {stored} {samples}/s ({rate}).")
        }
    }
}

/// A rate of reading alone must not read as the whole answer.
fn unjudged(survey: &Survey) -> String {
    let why = match &survey.containers {
        _ if survey.images.as_ref().is_some_and(|images| images.decoded_per_second.is_some()) => return String::new(),
        Some(containers) if containers.contents.is_none() => {
            let extension = &containers.extension;
            let files = if matches!(extension.as_str(), "" | "*") { "large".into() } else { format!(".{extension}") };
            format!("the samples are inside {files} files, and {}", why_unmeasured(survey, CONTENTS))
        }
        _ if survey.images.is_some() => why_unmeasured(survey, "images.decoded_per_second").into(),
        _ => why_unmeasured(survey, "images").into(),
    };
    format!(" Decoding may be far slower, and cannot be judged here: {why}. stallcheck run times it in your loader.")
}

fn epochs(survey: &Survey, reading: &ReadRate) -> String {
    let at_least = if survey.files.listed_all { "" } else { "at least " };
    let once = duration(reading.seconds_for_everything);
    match reading.fits_in_memory {
        Some(true) => format!("Reading everything takes {once}, in the first epoch only: the data fits in memory."),
        Some(false) => format!("Reading everything takes {at_least}{once}, every epoch: it does not fit in memory."),
        None => format!("Reading everything once takes {at_least}{once}."),
    }
}

pub fn finding(finding: &Finding, folder: &str) -> survey::Finding {
    let text = reason(finding.reason, folder);
    let (helps, speedup, text) = match finding.outlook {
        Outlook::Helps { speedup } => (Some(true), speedup, text),
        Outlook::OnlyAfterCpu { speedup } => {
            let (first, rest) = text.split_at(1);
            let text = format!("Only once the CPU is no longer the limit: {}{rest}", first.to_lowercase());
            (Some(false), Some(speedup), text)
        }
        Outlook::Undecided => (None, None, text),
        Outlook::InVain => (Some(false), None, text),
    };
    survey::Finding { id: finding.remedy, helps, speedup, text }
}

fn reason(reason: Reason, folder: &str) -> String {
    let sizes = |data, memory| format!("the data is {} and {} of memory is available", bytes(data), bytes(memory));
    let rates = |fresh, original| {
        format!("fresh copies read at {}, the originals at {}", bytes_per_second(fresh), bytes_per_second(original))
    };
    use Reason::*;
    match reason {
        ReadersGain { readers, gain } => {
            format!("Use at least num_workers={readers}: together they read {} as fast as one.", speedup(gain))
        }
        ReadersGainLittle { most, help_decoding } => {
            let decoding = if help_decoding { " They do speed up decoding, up to one for each core." } else { "" };
            format!("More workers will not speed up reading: {most} at once get little more than one.{decoding}")
        }

        OrderGains { gain } => {
            format!("Read each file in order and shuffle in a buffer: one reader is then {} as fast.", speedup(gain))
        }
        OrderGainsLittle => "Sharding will not help: the files are large, and read as fast in any order.".into(),
        ShardedCopiesGain { gain } => {
            format!("{PACK}: in the scratch folder they read {} as fast as separate files.", speedup(gain))
        }
        ShardedCopiesGainLittle => "Sharding will not help: sharded copies read little faster.".into(),
        FilesAreLarge => "Sharding will not help much: the files are large already.".into(),
        DecodingIsSlower => "Shards will not help yet: the CPU is the limit.".into(),
        EachFileWaits { seconds } => {
            format!("{PACK}: they are small, and each costs a wait of {}. {MEASURE_SHARDS}", duration(seconds))
        }
        FilesAreSmall => format!("The files are small, so shards might help. {MEASURE_SHARDS}"),

        ResizingGains { target_size, short_side, gain, decoded_per_second, copy, or_draft } => {
            let (gain, rate) = (speedup(gain), rounded(decoded_per_second));
            let command = if_some(copy, |copy| format!(" {}", resizing::command(folder, &copy)));
            let draft =
                if or_draft { format!(" {}", resizing::draft(Draft::AfterOpen, short_side)) } else { String::new() };
            format!(
                "If the model takes random crops of {target_size} pixels (--image-size), resize a copy of the images \
                 once, to {short_side} pixels on the short side: as JPEGs they then decode {gain} as fast, {rate} images/s. A \
                 fixed Resize needs only its own size. {CHANGES_PIXELS}{command}{draft}"
            )
        }
        ResizingGainsLittle { target_size } => {
            format!("Resizing the images for a model that takes {target_size} pixels will not speed up decoding much.")
        }

        Fits { data, memory, remote } => {
            let but = if remote { " But this mount may fetch the files again every epoch." } else { "" };
            format!("More memory will not help: {}.{but}", sizes(data, memory))
        }
        StorageKeepsUp { data, memory } => {
            format!("More memory will not help yet: {}, but the storage keeps up with the CPU.", sizes(data, memory))
        }
        DoesNotFit { data, memory, missing } => format!(
            "Make the data fit in memory, so that only the first epoch waits for it: {}. \
             That takes about {} more memory, or smaller files.",
            sizes(data, memory),
            bytes(missing)
        ),

        NoCopies { remote: true } => {
            "A copy on a local disk may be faster. Add --scratch DIR, on that disk, to measure it.".into()
        }
        NoCopies { remote: false } => "Add --scratch DIR to test fresh copies, or another disk.".into(),
        CopiesGain { same_disk: true, fresh, original } => format!(
            "Rewrite the files (copy them, then delete the old ones): {}. Old files can be fragmented, or slow on some SSDs. Drives \
                 also cache recent writes, so check again the next day.",
            rates(fresh, original)
        ),
        CopiesGain { same_disk: false, fresh, original } => {
            format!("Move the data to the scratch folder's disk: {}.", rates(fresh, original))
        }
        CopiesGainLittle { same_disk, fresh, original } => {
            let remedy = if same_disk { "Rewriting the files" } else { "Moving the data to the scratch folder's disk" };
            format!("{remedy} will not help: {}.", rates(fresh, original))
        }
    }
}
