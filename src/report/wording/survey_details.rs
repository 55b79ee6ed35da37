//! What `stallcheck data` saw of the files and the machine, and the limits of its figures.

use super::*;
use crate::recording::storage::StorageKind;
use crate::recording::survey::*;

const FORMATS_SHOWN: usize = 4;
const RESOLUTIONS_SHOWN: usize = 3;

pub fn facts(survey: &Survey) -> Vec<(String, String)> {
    let files = &survey.files;
    let [p10, median, p90] = [files.p10_bytes, files.median_bytes, files.p90_bytes].map(|size| bytes(size as f64));
    let sizes =
        if p10 == p90 { format!("typically {median}") } else { format!("median {median}, most {p10} to {p90}") };
    let mount = survey.storage.mount.as_ref();
    let usable = survey.memory.usable_bytes.map(|usable| format!("{} available", bytes(usable as f64)));
    let cached = survey.memory.cached_share.map(|share| format!("{} of the data was cached", percent(share)));
    let rows = [
        ("Folder", Some(survey.folder.clone())),
        ("Files", Some(totals(files))),
        ("Sizes", Some(sizes)),
        ("Formats", Some(formats(&files.formats))),
        ("Inside", survey.containers.as_ref().and_then(|containers| containers.contents.as_ref()).map(contents)),
        ("Images", survey.images.as_ref().map(resolutions)),
        ("Decoding", survey.images.as_ref().and_then(decoding)),
        (
            "Storage",
            mount.map(|mount| format!("{} ({}) at {}", mount.kind.label(), mount.file_system, mount.mount_point)),
        ),
        ("Memory", usable.into_iter().chain(cached).reduce(|usable, cached| format!("{usable}, {cached}"))),
    ];
    rows.into_iter().filter_map(|(label, value)| Some((label.into(), value?))).collect()
}

fn totals(files: &Files) -> String {
    let (number, size) = (count(files.count), bytes(files.total_bytes as f64));
    if !files.listed_all {
        format!("at least {number} and {size}: the listing was cut short, and --budget allows more time")
    } else if files.sampled < files.count {
        format!("{number}, about {size} in all (from a sample of {})", count(files.sampled))
    } else {
        format!("{number}, {size} in all")
    }
}

fn contents(contents: &Contents) -> String {
    let (samples, size) = (count(contents.samples_read), bytes(contents.bytes_per_sample));
    format!("{size} a sample, from {samples} that were read: {}", formats(&contents.formats))
}

fn formats(formats: &[Format]) -> String {
    let shown = formats.iter().take(FORMATS_SHOWN).map(|format| match format.extension.as_str() {
        "" => format!("{} with no extension", count(format.count)),
        extension => format!("{} .{extension}", count(format.count)),
    });
    let rest: u64 = formats.iter().skip(FORMATS_SHOWN).map(|format| format.count).sum();
    shown.chain((rest > 0).then(|| format!("{} others", count(rest)))).collect::<Vec<_>>().join(", ")
}

fn resolutions(images: &Images) -> String {
    let shown = images.resolutions.iter().take(RESOLUTIONS_SHOWN);
    let shown = shown.map(|size| format!("{}x{} ({})", size.width, size.height, percent(size.share)));
    let rest = (images.resolutions.len() > RESOLUTIONS_SHOWN).then(|| "others".to_owned());
    shown.chain(rest).collect::<Vec<_>>().join(", ")
}

fn decoding(images: &Images) -> Option<String> {
    Some(format!(
        "{} images/s on {}, {} if resized for {} pixels",
        rounded(images.decoded_per_second?),
        counted(images.cores, "core"),
        rounded(images.decoded_per_second_if_resized?),
        images.target_size
    ))
}

/// What `answer` does not say already.
pub fn notes(survey: &Survey, answer: &str) -> Vec<String> {
    let storage = &survey.storage;
    let mut notes = Vec::new();
    if survey.files.unreadable > 0 {
        notes.push(format!("Files, folders or links that could not be read: {}.", count(survey.files.unreadable)));
    }
    if !storage.passes.is_empty() {
        if storage.packed {
            notes.push(format!("The files are large, so shuffled reads were pieces of {}.", bytes(PIECE_BYTES as f64)));
        }
        if storage.cache_avoided_by == Some(CacheAvoidance::DirectReads) {
            notes.push("Reads used direct I/O, with no read-ahead. Buffered reads may be a little faster.".into());
        }
        match storage.mount.as_ref().map(|mount| mount.kind) {
            Some(kind) if kind.is_remote() => notes.push("The server, or the mount, may cache files itself.".into()),
            Some(StorageKind::Virtual) => notes.push("The host of a virtual disk may cache files itself.".into()),
            _ => {}
        }
    }
    if survey.images.as_ref().is_some_and(|images| images.decoded_per_second.is_some()) {
        notes.push("The decoding rate is a ceiling: Pillow and heavy augmentation are slower.".into());
    }
    // What was not asked for needs no reason.
    let is_news = |reason: &str| !answer.contains(reason) && ![NO_SCRATCH, NOT_IMAGES].contains(&reason);
    let gaps = survey.unmeasured.iter().filter(|(_, reason)| is_news(reason));
    notes.extend(gaps.map(|(field, reason)| format!("Not measured, {}: {reason}.", in_words(field))));
    notes
}

fn in_words(field: &str) -> &str {
    match field {
        "memory.usable_bytes" => "available memory",
        "memory.cached_share" => "how much is cached",
        "storage.passes" => "the remaining reads",
        "images.decoded_per_second" => "decoding",
        "copies" => "fresh copies",
        other => other,
    }
}
