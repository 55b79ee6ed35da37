//! Turns a survey's measurements into an answer and advice. Everything here is a pure function.

use super::COLD_RATE;
use super::model::{Finding, Order, Pass, Remedy, Survey};
use crate::units::{bytes, bytes_per_second, count, duration, speedup};

/// Passes of a second or two differ by up to a fifth by chance, and a smaller gain is not worth changing a data set.
const WORTHWHILE: f64 = 1.5;
/// The fewest readers that come this close to the best rate are enough: each worker costs memory.
const NEAR_BEST: f64 = 0.85;
/// The training process and its workers need the rest of the memory.
const CACHE_SHARE_OF_MEMORY: f64 = 0.8;
/// A hard disk transfers this much in the time of one seek. Larger files gain little from being joined.
const SMALL_FILE_BYTES: f64 = 1e6;

/// How fast a training the data can feed, and what sets that limit.
pub fn answer(survey: &Survey) -> String {
    let decoding = decoded_per_second(survey);
    let Some(best) = survey.storage.best_pass() else {
        let reason = survey.unmeasured.get(COLD_RATE).map_or("it was not tried", String::as_str);
        let cpu = decoding.map(|rate| format!(" The CPU can decode up to {} images/s.", rounded(rate)));
        return format!("The storage's speed was not measured: {reason}.{}", cpu.unwrap_or_default());
    };
    let rate = bytes_per_second(best.bytes_per_second);
    let at_least = if survey.files.listed_all { "" } else { "at least " };
    let once = duration(survey.files.total_bytes as f64 / best.bytes_per_second);
    let epochs = match fits_in_memory(survey) {
        Some(true) => format!("Reading everything takes {once}, in the first epoch only: the data fits in memory."),
        Some(false) => {
            format!("Reading everything takes {at_least}{once}, every epoch: the data does not fit in memory.")
        }
        None => format!("Reading everything once takes {at_least}{once}."),
    };
    let limit = match (stored_per_second(survey), decoding) {
        (Some(stored), Some(decoded)) if decoded < stored => format!(
            "{} images/s. The limit is the CPU, decoding them: the storage delivers {} a second ({rate}).",
            rounded(decoded),
            rounded(stored)
        ),
        (Some(stored), Some(decoded)) => format!(
            "{} images/s. The limit is the storage ({rate}): the CPU can decode {} a second.",
            rounded(stored),
            rounded(decoded)
        ),
        (Some(stored), None) => {
            format!("{} {}/s ({rate}).", rounded(stored), if survey.images.is_some() { "images" } else { "files" })
        }
        (None, _) => {
            format!("{rate}, which is {} samples/s if a sample is 1 MB.", rounded(best.bytes_per_second / 1e6))
        }
    };
    format!("Fast enough for training at up to {limit} {epochs}")
}

/// What would help, largest gain first, then what is undecided, then what would not help.
pub fn judge(survey: &Survey) -> Vec<Finding> {
    let rules = [more_readers, shards, resize, more_memory, fresh_copies];
    let mut findings: Vec<_> = rules.into_iter().filter_map(|rule| rule(survey)).collect();
    let rank = |finding: &Finding| match finding.helps {
        Some(true) => finding.speedup.unwrap_or(WORTHWHILE),
        None => 0.0,
        Some(false) => -1.0,
    };
    findings.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
    findings
}

fn more_readers(survey: &Survey) -> Option<Finding> {
    let (enough, gain) = gain_from_readers(survey)?;
    if gain < WORTHWHILE {
        let most = survey.storage.passes.iter().map(|pass| pass.readers).max()?;
        let decoding =
            if survey.images.is_some() { " They do speed up decoding, up to one for each core." } else { "" };
        let text =
            format!("More workers will not speed up reading: {most} at once get little more than one.{decoding}");
        return Some(does_not_help(Remedy::MoreReaders, text));
    }
    let readers = enough.readers;
    let text = format!(
        "Read with {readers} workers (num_workers={readers}), if you have fewer: together they read {} as fast as one.",
        speedup(gain)
    );
    Some(storage_remedy(survey, Remedy::MoreReaders, gain, text))
}

fn shards(survey: &Survey) -> Option<Finding> {
    let storage = &survey.storage;
    let shuffled = storage.one_reader(Order::Shuffled)?;
    let in_order = storage.one_reader(Order::InOrder)?;
    if storage.packed {
        let gain = in_order.bytes_per_second / shuffled.bytes_per_second;
        if gain < WORTHWHILE {
            let text = "Sharding will not help: the files are large already, and read about as fast in any order.";
            return Some(does_not_help(Remedy::Shards, text.to_owned()));
        }
        let text = format!(
            "Read each file from start to end and shuffle in a buffer: for one reader that is {} as fast as jumping \
             around in it.",
            speedup(gain)
        );
        return Some(helps(Remedy::Shards, Some(gain), text));
    }

    let advice = "Pack the files into a few large shards (WebDataset tar files, for example)";
    if let Some(copies) = &survey.copies
        && let Some(sharded) = copies.sharded_bytes_per_second
    {
        let gain = sharded / copies.fresh_bytes_per_second;
        if gain >= WORTHWHILE {
            let text =
                format!("{advice}: in the scratch folder they read {} as fast as separate files.", speedup(gain));
            return Some(storage_remedy(survey, Remedy::Shards, gain, text));
        }
        // No gain on a faster disk says nothing about this one.
        if copies.same_disk {
            let text = "Packing the files into shards will not help: in the scratch folder they read little faster.";
            return Some(does_not_help(Remedy::Shards, text.to_owned()));
        }
    }

    // Either gain shows time spent on reaching a file and not on its bytes.
    let gains = [Some(gain(in_order, shuffled)), gain_from_readers(survey).map(|(_, gain)| gain)];
    let waits_per_file = gains.into_iter().flatten().any(|gain| gain >= WORTHWHILE);
    let is_small = shuffled.bytes_per_second / shuffled.reads_per_second < SMALL_FILE_BYTES;
    let measure = "With DIR on the same storage, --scratch DIR measures the gain.";
    let each = duration(shuffled.seconds_per_read);
    let (helps, text) = match (is_small, waits_per_file) {
        (false, _) => (Some(false), "Packing the files into shards will not help much: they are large already.".into()),
        _ if cpu_is_the_limit(survey) => (Some(false), "Shards will not help yet: the CPU is the limit.".into()),
        (true, true) => (Some(true), format!("{advice}: they are small, and each costs a wait of {each}. {measure}")),
        (true, false) => (None, format!("The files are small, so shards might help. {measure}")),
    };
    Some(Finding { id: Remedy::Shards, helps, speedup: None, text })
}

fn resize(survey: &Survey) -> Option<Finding> {
    let images = survey.images.as_ref()?;
    let resized = images.decoded_per_second_if_resized?;
    let gain = resized / images.decoded_per_second?;
    let side = images.target_size;
    if gain < WORTHWHILE {
        let text = format!(
            "Resizing the images on disk for a model that takes {side} pixels will not speed up decoding much."
        );
        return Some(does_not_help(Remedy::Resize, text));
    }
    let text = format!(
        "If the model takes {side} pixels (--image-size), save the images once as JPEGs with a short side of {}: \
         decoding becomes {} as fast, {} images/s.",
        side * 8 / 7,
        speedup(gain),
        rounded(resized)
    );
    Some(helps(Remedy::Resize, Some(gain), text))
}

fn more_memory(survey: &Survey) -> Option<Finding> {
    let (total, usable) = (survey.files.total_bytes as f64, survey.memory.usable_bytes? as f64);
    let sizes = format!("the data is {} and {} of memory is available", bytes(total), bytes(usable));
    if is_remote(survey) && total <= CACHE_SHARE_OF_MEMORY * usable {
        let text = format!("More memory will not help: {sizes}. But this mount may fetch the files again every epoch.");
        return Some(does_not_help(Remedy::MoreMemory, text));
    }
    if fits_in_memory(survey)? {
        return Some(does_not_help(Remedy::MoreMemory, format!("More memory will not help: {sizes}.")));
    }
    if cpu_is_the_limit(survey) {
        let text = format!("More memory will not help yet: {sizes}, but the storage keeps up with the CPU.");
        return Some(does_not_help(Remedy::MoreMemory, text));
    }
    survey.storage.best_pass()?;
    let text = format!(
        "Make the data fit in memory, so that only the first epoch waits for it: {sizes}. That takes about {} more \
         memory, or smaller files.",
        bytes(total / CACHE_SHARE_OF_MEMORY - usable)
    );
    Some(helps(Remedy::MoreMemory, None, text))
}

fn fresh_copies(survey: &Survey) -> Option<Finding> {
    let Some(copies) = &survey.copies else {
        survey.storage.best_pass().filter(|_| !cpu_is_the_limit(survey))?;
        let (id, text) = match is_remote(survey) {
            true => {
                (Remedy::Move, "A copy on a local disk may be faster. Add --scratch DIR, on that disk, to measure it.")
            }
            false => (
                Remedy::Rewrite,
                "Add --scratch DIR to learn whether rewriting the files, or a faster disk, would help.",
            ),
        };
        let was_tried = survey.unmeasured.get("copies").is_some_and(|reason| reason != super::NO_SCRATCH);
        return (!was_tried).then(|| Finding { id, helps: None, speedup: None, text: text.to_owned() });
    };
    let gain = copies.fresh_bytes_per_second / copies.original_bytes_per_second;
    let rates = format!(
        "fresh copies read at {}, the originals at {}",
        bytes_per_second(copies.fresh_bytes_per_second),
        bytes_per_second(copies.original_bytes_per_second)
    );
    Some(match (copies.same_disk, gain >= WORTHWHILE) {
        (true, true) => {
            let text = format!(
                "Rewrite the files (copy them, then delete the old ones): {rates}. Old files can be fragmented, and \
                 fade on some SSDs. Drives also favour what was just written, so check again the next day."
            );
            storage_remedy(survey, Remedy::Rewrite, gain, text)
        }
        (false, true) => {
            storage_remedy(survey, Remedy::Move, gain, format!("Move the data to the scratch folder's disk: {rates}."))
        }
        (true, false) => does_not_help(Remedy::Rewrite, format!("Rewriting the files will not help: {rates}.")),
        (false, false) => {
            does_not_help(Remedy::Move, format!("Moving the data to the scratch folder's disk will not help: {rates}."))
        }
    })
}

fn helps(id: Remedy, speedup: Option<f64>, text: String) -> Finding {
    Finding { id, helps: Some(true), speedup, text }
}

fn does_not_help(id: Remedy, text: String) -> Finding {
    Finding { id, helps: Some(false), speedup: None, text }
}

/// Faster reading does nothing for a loader that cannot decode what it gets. More workers serve both.
fn storage_remedy(survey: &Survey, id: Remedy, gain: f64, text: String) -> Finding {
    if id != Remedy::MoreReaders && cpu_is_the_limit(survey) {
        let text = format!("Only once the CPU is no longer the limit: {}{}", text[..1].to_lowercase(), &text[1..]);
        return Finding { id, helps: Some(false), speedup: Some(gain), text };
    }
    helps(id, Some(gain), text)
}

/// The pass with the fewest readers that is near the best, and its gain over one reader.
fn gain_from_readers(survey: &Survey) -> Option<(&Pass, f64)> {
    let one = survey.storage.one_reader(Order::Shuffled)?;
    let several = || survey.storage.passes.iter().filter(|pass| pass.order == Order::Shuffled && pass.readers > 1);
    let best = several().map(|pass| gain(pass, one)).max_by(f64::total_cmp)?;
    let enough = (NEAR_BEST * best).max(WORTHWHILE).min(best);
    several().map(|pass| (pass, gain(pass, one))).find(|(_, gain)| *gain >= enough)
}

/// Passes read different files, so a gain must show in both bytes and files to be more than luck with sizes.
fn gain(pass: &Pass, baseline: &Pass) -> f64 {
    (pass.bytes_per_second / baseline.bytes_per_second).min(pass.reads_per_second / baseline.reads_per_second)
}

/// Samples a second from storage. Where there are images, the other files are taken to be their labels.
fn stored_per_second(survey: &Survey) -> Option<f64> {
    let pass = survey.storage.best_pass().filter(|_| !survey.storage.packed)?;
    let share = survey.images.as_ref().map_or(1.0, |images| images.count as f64 / survey.files.count as f64);
    Some(pass.reads_per_second * share)
}

fn decoded_per_second(survey: &Survey) -> Option<f64> {
    survey.images.as_ref()?.decoded_per_second
}

fn cpu_is_the_limit(survey: &Survey) -> bool {
    decoded_per_second(survey).zip(stored_per_second(survey)).is_some_and(|(decoded, stored)| decoded < stored)
}

fn is_remote(survey: &Survey) -> bool {
    survey.storage.mount.as_ref().is_some_and(|mount| mount.is_remote())
}

/// Whether later epochs come from memory. Unknown if there may be more files, or if the mount may cache nothing.
fn fits_in_memory(survey: &Survey) -> Option<bool> {
    let fits = survey.files.total_bytes as f64 <= CACHE_SHARE_OF_MEMORY * survey.memory.usable_bytes? as f64;
    (!fits || survey.files.listed_all && !is_remote(survey)).then_some(fits)
}

/// A rate to two significant figures, which is all that a short measurement supports.
pub(super) fn rounded(rate: f64) -> String {
    if rate < 9.95 {
        return format!("{rate:.*}", if rate < 0.995 { 2 } else { 1 });
    }
    let step = 10f64.powf(rate.log10().floor() - 1.0);
    count(((rate / step).round() * step).round() as u64)
}
