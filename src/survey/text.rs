//! A survey for the terminal: ASCII, at most 80 columns, the answer first.

use super::findings::rounded;
use super::model::{CacheAvoidance, Files, Images, Order, Survey};
use super::plan::PIECE_BYTES;
use super::{COLD_RATE, NO_SCRATCH};
use crate::recording::storage::StorageKind;
use crate::units::{bytes, bytes_per_second, count, duration, percent};

const FORMATS_SHOWN: usize = 4;
const RESOLUTIONS_SHOWN: usize = 3;

pub fn render(survey: &Survey) -> String {
    let sections = [wrap("", &survey.answer), findings(survey), facts(survey), passes(survey), notes(survey)];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

fn findings(survey: &Survey) -> String {
    let lines = survey.findings.iter().zip(1..).map(|(finding, number)| match finding.helps {
        Some(true) => wrap(&format!("{number}. "), &finding.text),
        _ => wrap("-  ", &finding.text),
    });
    lines.collect()
}

fn facts(survey: &Survey) -> String {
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
        ("Formats", Some(formats(files))),
        ("Images", survey.images.as_ref().map(resolutions)),
        ("Decoding", survey.images.as_ref().and_then(decoding)),
        ("Storage", mount.map(|mount| format!("{} ({}) at {}", mount.label(), mount.file_system, mount.mount_point))),
        ("Memory", usable.into_iter().chain(cached).reduce(|usable, cached| format!("{usable}, {cached}"))),
    ];
    rows.into_iter().filter_map(|(label, value)| Some(wrap(&format!("{label:10}"), &value?))).collect()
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

fn formats(files: &Files) -> String {
    let shown = files.formats.iter().take(FORMATS_SHOWN).map(|format| match format.extension.as_str() {
        "" => format!("{} with no extension", count(format.count)),
        extension => format!("{} .{extension}", count(format.count)),
    });
    let rest: u64 = files.formats.iter().skip(FORMATS_SHOWN).map(|format| format.count).sum();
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
        "{} images/s on {} core{}, {} if resized for {} pixels",
        rounded(images.decoded_per_second?),
        (images.cores * 10.0).round() / 10.0,
        if images.cores == 1.0 { "" } else { "s" },
        rounded(images.decoded_per_second_if_resized?),
        images.target_size
    ))
}

fn passes(survey: &Survey) -> String {
    if survey.storage.passes.is_empty() {
        return String::new();
    }
    let row = |[order, readers, rate, reads, each]: [&str; 5]| {
        format!("{order:14}{readers:>9}{rate:>12}{reads:>12}{each:>12}\n")
    };
    let [reads, each] = if survey.storage.packed { ["pieces/s", "per piece"] } else { ["files/s", "per file"] };
    let mut table = row(["Uncached reads", "readers", "rate", reads, each]);
    for pass in &survey.storage.passes {
        table += &row([
            if pass.order == Order::Shuffled { "shuffled" } else { "in order" },
            &pass.readers.to_string(),
            &bytes_per_second(pass.bytes_per_second),
            &rounded(pass.reads_per_second),
            &duration(pass.seconds_per_read),
        ]);
    }
    table
}

fn notes(survey: &Survey) -> String {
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
            notes.push("Reads went past the cache, with no read-ahead: ordinary ones may be a little faster.".into());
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
    // The answer gives the reason for the read rate, and what was not asked for needs none.
    let gaps = survey.unmeasured.iter().filter(|(field, reason)| {
        *field != COLD_RATE && ![NO_SCRATCH, super::pictures::NOT_IMAGES].contains(&reason.as_str())
    });
    notes.extend(gaps.map(|(field, reason)| format!("Not measured, {}: {reason}.", in_words(field))));
    notes.iter().map(|note| wrap("", note)).collect()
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

/// One paragraph that hangs from `label`, with its line ending.
fn wrap(label: &str, text: &str) -> String {
    let ascii: String = text.chars().map(|letter| if matches!(letter, ' '..='~') { letter } else { '?' }).collect();
    crate::wrapping::wrap(label, &ascii)
}
