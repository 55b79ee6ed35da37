//! The answer and the findings of `stallcheck data`.

use super::resizing;
use crate::diagnosis::case::resizing::Draft;
use crate::diagnosis::survey::{Assessment, Finding, Outlook, ReadRate, Reason};
use crate::recording::survey::{COLD_RATE, CONTENTS, Survey};
use crate::report::survey;
use crate::units::{bytes, bytes_per_second, duration, rounded, speedup};

const PACK: &str = "Pack the files into a few large shards (WebDataset tar files, for example)";
const MEASURE_SHARDS: &str = "With DIR on the same storage, --scratch DIR measures the gain.";

/// How fast a training the data can feed, and what sets that limit.
pub fn answer(survey: &Survey, assessment: &Assessment) -> String {
    let sentences = match assessment.reading {
        Some(reading) => [
            Some(capacity(survey, &reading, assessment.decoded_per_second)),
            unjudged(survey),
            Some(epochs(survey, &reading)),
        ],
        None => [
            Some(format!("The storage's speed was not measured: {}.", why_unmeasured(survey, COLD_RATE))),
            assessment.decoded_per_second.map(|rate| format!("The CPU can decode up to {} images/s.", rounded(rate))),
            unjudged(survey),
        ],
    };
    sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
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
            format!(
                "The storage delivers {stored} {}/s ({rate}).",
                if survey.images.is_some() { "images" } else { samples }
            )
        }
    }
}

/// A rate of reading alone must not pass for a clean bill.
fn unjudged(survey: &Survey) -> Option<String> {
    let why = match &survey.containers {
        _ if survey.images.as_ref().is_some_and(|images| images.decoded_per_second.is_some()) => return None,
        Some(containers) if containers.contents.is_none() => {
            let extension = &containers.extension;
            let files = if matches!(extension.as_str(), "" | "*") { "large".into() } else { format!(".{extension}") };
            format!("the samples are inside {files} files, and {}", why_unmeasured(survey, CONTENTS))
        }
        _ if survey.images.is_some() => why_unmeasured(survey, "images.decoded_per_second").into(),
        _ => why_unmeasured(survey, "images").into(),
    };
    Some(format!(
        "Decoding may be far slower, and cannot be judged here: {why}. stallcheck run times it in your own loader."
    ))
}

fn epochs(survey: &Survey, reading: &ReadRate) -> String {
    let at_least = if survey.files.listed_all { "" } else { "at least " };
    let once = duration(reading.seconds_for_everything);
    match reading.fits_in_memory {
        Some(true) => format!("Reading everything takes {once}, in the first epoch only: the data fits in memory."),
        Some(false) => {
            format!("Reading everything takes {at_least}{once}, every epoch: the data does not fit in memory.")
        }
        None => format!("Reading everything once takes {at_least}{once}."),
    }
}

pub fn finding(finding: &Finding, folder: &str) -> survey::Finding {
    let text = reason(finding.reason, folder);
    let (helps, speedup, text) = match finding.outlook {
        Outlook::Helps { speedup } => (Some(true), speedup, text),
        Outlook::OnlyAfterCpu { speedup } => {
            let (first, rest) = text.split_at(1);
            (
                Some(false),
                Some(speedup),
                format!("Only once the CPU is no longer the limit: {}{rest}", first.to_lowercase()),
            )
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
    match reason {
        Reason::ReadersGain { readers, gain } => format!(
            "Read with {readers} workers (num_workers={readers}), if you have fewer: \
             together they read {} as fast as one.",
            speedup(gain)
        ),
        Reason::ReadersGainLittle { most, help_decoding } => {
            let decoding = if help_decoding { " They do speed up decoding, up to one for each core." } else { "" };
            format!("More workers will not speed up reading: {most} at once get little more than one.{decoding}")
        }

        Reason::OrderGains { gain } => format!(
            "Read each file from start to end and shuffle in a buffer: \
             for one reader that is {} as fast as jumping around in it.",
            speedup(gain)
        ),
        Reason::OrderGainsLittle => {
            "Sharding will not help: the files are large already, and read about as fast in any order.".into()
        }
        Reason::ShardedCopiesGain { gain } => {
            format!("{PACK}: in the scratch folder they read {} as fast as separate files.", speedup(gain))
        }
        Reason::ShardedCopiesGainLittle => {
            "Packing the files into shards will not help: in the scratch folder they read little faster.".into()
        }
        Reason::FilesAreLarge => "Packing the files into shards will not help much: they are large already.".into(),
        Reason::DecodingIsSlower => "Shards will not help yet: the CPU is the limit.".into(),
        Reason::EachFileWaits { seconds } => {
            format!("{PACK}: they are small, and each costs a wait of {}. {MEASURE_SHARDS}", duration(seconds))
        }
        Reason::FilesAreSmall => format!("The files are small, so shards might help. {MEASURE_SHARDS}"),

        Reason::ResizingGains { target_size, short_side, gain, decoded_per_second, copy, or_draft } => {
            let advice = format!(
                "If the model takes random crops of {target_size} pixels (--image-size), resize a copy of the images \
                 once, to {short_side} pixels on the short side: as JPEGs they then decode {} as fast, {} images/s. A \
                 fixed Resize needs only its own size. {}",
                speedup(gain),
                rounded(decoded_per_second),
                resizing::CHANGES_PIXELS
            );
            let command = copy.map(|copy| resizing::command(folder, &copy));
            let draft = or_draft.then(|| resizing::draft(Draft::AfterOpen, short_side));
            [Some(advice), command, draft].into_iter().flatten().collect::<Vec<_>>().join(" ")
        }
        Reason::ResizingGainsLittle { target_size } => format!(
            "Resizing the images on disk for a model that takes {target_size} pixels will not speed up decoding much."
        ),

        Reason::Fits { data, memory, remote } => {
            let but = if remote { " But this mount may fetch the files again every epoch." } else { "" };
            format!("More memory will not help: {}.{but}", sizes(data, memory))
        }
        Reason::StorageKeepsUp { data, memory } => {
            format!("More memory will not help yet: {}, but the storage keeps up with the CPU.", sizes(data, memory))
        }
        Reason::DoesNotFit { data, memory, missing } => format!(
            "Make the data fit in memory, so that only the first epoch waits for it: {}. \
             That takes about {} more memory, or smaller files.",
            sizes(data, memory),
            bytes(missing)
        ),

        Reason::NoCopies { remote: true } => {
            "A copy on a local disk may be faster. Add --scratch DIR, on that disk, to measure it.".into()
        }
        Reason::NoCopies { remote: false } => {
            "Add --scratch DIR to learn whether rewriting the files, or a faster disk, would help.".into()
        }
        Reason::CopiesGain { same_disk: true, fresh, original } => format!(
            "Rewrite the files (copy them, then delete the old ones): {}. Old files can be fragmented, \
             and fade on some SSDs. Drives also favour what was just written, so check again the next day.",
            rates(fresh, original)
        ),
        Reason::CopiesGain { same_disk: false, fresh, original } => {
            format!("Move the data to the scratch folder's disk: {}.", rates(fresh, original))
        }
        Reason::CopiesGainLittle { same_disk, fresh, original } => {
            let remedy = if same_disk { "Rewriting the files" } else { "Moving the data to the scratch folder's disk" };
            format!("{remedy} will not help: {}.", rates(fresh, original))
        }
    }
}
