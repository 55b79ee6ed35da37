//! Judges what `stallcheck data` measured: how fast a training the data can feed, and what would make it faster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::diagnosis::case::resizing::{ResizedCopy, survey_could_draft};
use crate::diagnosis::thresholds::{CACHE_SHARE_OF_MEMORY, NEAR_BEST, SMALL_FILE_BYTES, SURVEY_WORTHWHILE};
use crate::images::augment::side_for_sharp_crops;
use crate::recording::survey::{Order, Pass, Survey};

#[derive(Debug, Clone, PartialEq)]
pub struct Assessment {
    /// `None` where no uncached rate could be measured.
    pub reading: Option<ReadRate>,
    pub decoded_per_second: Option<f64>,
    /// What would help, largest gain first, then what is undecided, then what would not help.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ReadRate {
    pub bytes_per_second: f64,
    /// Unknown for containers that could not be looked into.
    pub samples_per_second: Option<f64>,
    pub cpu_is_the_limit: bool,
    pub seconds_for_everything: f64,
    pub fits_in_memory: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Finding {
    pub remedy: DataRemedy,
    pub outlook: Outlook,
    pub reason: Reason,
}

/// This list may grow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Remedy")]
pub enum DataRemedy {
    MoreReaders,
    Shards,
    Resize,
    MoreMemory,
    Rewrite,
    Move,
}

/// A speedup is of reading or of decoding, and not of the whole training.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outlook {
    Helps {
        speedup: Option<f64>,
    },
    /// Reading would gain this, but decoding is slower still.
    OnlyAfterCpu {
        speedup: f64,
    },
    Undecided,
    InVain,
}

/// Sizes are in bytes, and rates in bytes a second.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reason {
    ReadersGain {
        readers: u32,
        gain: f64,
    },
    ReadersGainLittle {
        most: u32,
        help_decoding: bool,
    },

    OrderGains {
        gain: f64,
    },
    OrderGainsLittle,
    ShardedCopiesGain {
        gain: f64,
    },
    ShardedCopiesGainLittle,
    FilesAreLarge,
    DecodingIsSlower,
    EachFileWaits {
        seconds: f64,
    },
    FilesAreSmall,

    ResizingGains {
        target_size: u32,
        short_side: u32,
        gain: f64,
        decoded_per_second: f64,
        copy: Option<ResizedCopy>,
        or_draft: bool,
    },
    ResizingGainsLittle {
        target_size: u32,
    },

    Fits {
        data: f64,
        memory: f64,
        remote: bool,
    },
    StorageKeepsUp {
        data: f64,
        memory: f64,
    },
    DoesNotFit {
        data: f64,
        memory: f64,
        missing: f64,
    },

    NoCopies {
        remote: bool,
    },
    CopiesGain {
        same_disk: bool,
        fresh: f64,
        original: f64,
    },
    CopiesGainLittle {
        same_disk: bool,
        fresh: f64,
        original: f64,
    },
}

pub fn assess(survey: &Survey) -> Assessment {
    let reading = survey.storage.best_pass().map(|best| ReadRate {
        bytes_per_second: best.bytes_per_second,
        samples_per_second: stored_per_second(survey),
        cpu_is_the_limit: cpu_is_the_limit(survey),
        seconds_for_everything: survey.files.total_bytes as f64 / best.bytes_per_second,
        fits_in_memory: fits_in_memory(survey),
    });
    let rules = [more_readers, shards, resize, more_memory, fresh_copies];
    let mut findings: Vec<Finding> = rules.into_iter().filter_map(|rule| rule(survey)).collect();
    let rank = |finding: &Finding| match finding.outlook {
        Outlook::Helps { speedup } => speedup.unwrap_or(SURVEY_WORTHWHILE),
        Outlook::Undecided => 0.0,
        Outlook::OnlyAfterCpu { .. } | Outlook::InVain => -1.0,
    };
    findings.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
    Assessment { reading, decoded_per_second: decoded_per_second(survey), findings }
}

fn more_readers(survey: &Survey) -> Option<Finding> {
    let (enough, gain) = gain_from_readers(survey)?;
    let (outlook, reason) = if gain >= SURVEY_WORTHWHILE {
        // Also where the CPU is the limit, since workers decode too.
        (Outlook::Helps { speedup: Some(gain) }, Reason::ReadersGain { readers: enough.readers, gain })
    } else {
        let most = survey.storage.passes.iter().map(|pass| pass.readers).max()?;
        (Outlook::InVain, Reason::ReadersGainLittle { most, help_decoding: survey.images.is_some() })
    };
    Some(Finding { remedy: DataRemedy::MoreReaders, outlook, reason })
}

fn shards(survey: &Survey) -> Option<Finding> {
    let (shuffled, in_order) =
        (survey.storage.one_reader(Order::Shuffled)?, survey.storage.one_reader(Order::InOrder)?);
    let (outlook, reason) = match in_order.bytes_per_second / shuffled.bytes_per_second {
        _ if !survey.storage.packed => {
            sharded_copies(survey).unwrap_or_else(|| small_files(survey, shuffled, in_order))
        }
        gain if gain >= SURVEY_WORTHWHILE => (faster_reading(survey, gain), Reason::OrderGains { gain }),
        _ => (Outlook::InVain, Reason::OrderGainsLittle),
    };
    Some(Finding { remedy: DataRemedy::Shards, outlook, reason })
}

fn sharded_copies(survey: &Survey) -> Option<(Outlook, Reason)> {
    let copies = survey.copies.as_ref()?;
    let gain = copies.sharded_bytes_per_second? / copies.fresh_bytes_per_second;
    if gain >= SURVEY_WORTHWHILE {
        return Some((faster_reading(survey, gain), Reason::ShardedCopiesGain { gain }));
    }
    // No gain on a faster disk says nothing about this one.
    copies.same_disk.then_some((Outlook::InVain, Reason::ShardedCopiesGainLittle))
}

fn small_files(survey: &Survey, shuffled: &Pass, in_order: &Pass) -> (Outlook, Reason) {
    // Either gain shows time spent on reaching a file and not on its bytes.
    let gains = [Some(gain(in_order, shuffled)), gain_from_readers(survey).map(|(_, gain)| gain)];
    if shuffled.bytes_per_second / shuffled.reads_per_second >= SMALL_FILE_BYTES {
        (Outlook::InVain, Reason::FilesAreLarge)
    } else if cpu_is_the_limit(survey) {
        (Outlook::InVain, Reason::DecodingIsSlower)
    } else if gains.into_iter().flatten().any(|gain| gain >= SURVEY_WORTHWHILE) {
        (Outlook::Helps { speedup: None }, Reason::EachFileWaits { seconds: shuffled.seconds_per_read })
    } else {
        (Outlook::Undecided, Reason::FilesAreSmall)
    }
}

fn resize(survey: &Survey) -> Option<Finding> {
    let images = survey.images.as_ref()?;
    let (decoded_per_second, target_size) = (images.decoded_per_second_if_resized?, images.target_size);
    let gain = decoded_per_second / images.decoded_per_second?;
    let (outlook, reason) = if gain >= SURVEY_WORTHWHILE {
        let short_side = side_for_sharp_crops(target_size);
        let (copy, or_draft) = (ResizedCopy::of_survey(survey, short_side), survey_could_draft(survey, short_side));
        let reason = Reason::ResizingGains { target_size, short_side, gain, decoded_per_second, copy, or_draft };
        (Outlook::Helps { speedup: Some(gain) }, reason)
    } else {
        (Outlook::InVain, Reason::ResizingGainsLittle { target_size })
    };
    Some(Finding { remedy: DataRemedy::Resize, outlook, reason })
}

fn more_memory(survey: &Survey) -> Option<Finding> {
    let (data, memory) = (survey.files.total_bytes as f64, survey.memory.usable_bytes? as f64);
    let remote = survey.is_remote();
    let (outlook, reason) = if (remote && data <= CACHE_SHARE_OF_MEMORY * memory) || fits_in_memory(survey)? {
        (Outlook::InVain, Reason::Fits { data, memory, remote })
    } else if cpu_is_the_limit(survey) {
        (Outlook::InVain, Reason::StorageKeepsUp { data, memory })
    } else {
        survey.storage.best_pass()?;
        let missing = data / CACHE_SHARE_OF_MEMORY - memory;
        (Outlook::Helps { speedup: None }, Reason::DoesNotFit { data, memory, missing })
    };
    Some(Finding { remedy: DataRemedy::MoreMemory, outlook, reason })
}

fn fresh_copies(survey: &Survey) -> Option<Finding> {
    let Some(copies) = &survey.copies else {
        survey.storage.best_pass().filter(|_| !cpu_is_the_limit(survey) && !survey.copies_were_tried())?;
        let remote = survey.is_remote();
        let remedy = if remote { DataRemedy::Move } else { DataRemedy::Rewrite };
        return Some(Finding { remedy, outlook: Outlook::Undecided, reason: Reason::NoCopies { remote } });
    };
    let (same_disk, fresh, original) =
        (copies.same_disk, copies.fresh_bytes_per_second, copies.original_bytes_per_second);
    let (outlook, reason) = match fresh / original {
        gain if gain >= SURVEY_WORTHWHILE => {
            (faster_reading(survey, gain), Reason::CopiesGain { same_disk, fresh, original })
        }
        _ => (Outlook::InVain, Reason::CopiesGainLittle { same_disk, fresh, original }),
    };
    Some(Finding { remedy: if same_disk { DataRemedy::Rewrite } else { DataRemedy::Move }, outlook, reason })
}

/// Faster reading does nothing for a loader that cannot decode what it gets.
fn faster_reading(survey: &Survey, speedup: f64) -> Outlook {
    if cpu_is_the_limit(survey) { Outlook::OnlyAfterCpu { speedup } } else { Outlook::Helps { speedup: Some(speedup) } }
}

/// The pass with the fewest readers that is near the best, and its gain over one reader.
fn gain_from_readers(survey: &Survey) -> Option<(&Pass, f64)> {
    let one = survey.storage.one_reader(Order::Shuffled)?;
    let several = || survey.storage.passes.iter().filter(|pass| pass.order == Order::Shuffled && pass.readers > 1);
    let best = several().map(|pass| gain(pass, one)).max_by(f64::total_cmp)?;
    let enough = (NEAR_BEST * best).max(SURVEY_WORTHWHILE).min(best);
    several().map(|pass| (pass, gain(pass, one))).find(|(_, gain)| *gain >= enough)
}

/// Passes read different files, so a gain must show in both bytes and files to be more than luck with sizes.
fn gain(pass: &Pass, baseline: &Pass) -> f64 {
    (pass.bytes_per_second / baseline.bytes_per_second).min(pass.reads_per_second / baseline.reads_per_second)
}

/// Samples a second from storage. Where there are images, the other files are taken to be their labels.
fn stored_per_second(survey: &Survey) -> Option<f64> {
    let pass = survey.storage.best_pass()?;
    if let Some(containers) = &survey.containers {
        return Some(pass.bytes_per_second / containers.contents.as_ref()?.bytes_per_sample);
    }
    let share = survey.images.as_ref().map_or(1.0, |images| images.count as f64 / survey.files.count as f64);
    (!survey.storage.packed).then_some(pass.reads_per_second * share)
}

fn decoded_per_second(survey: &Survey) -> Option<f64> {
    survey.images.as_ref()?.decoded_per_second
}

fn cpu_is_the_limit(survey: &Survey) -> bool {
    decoded_per_second(survey).zip(stored_per_second(survey)).is_some_and(|(decoded, stored)| decoded < stored)
}

/// Whether later epochs come from memory. Unknown if there may be more files, or if the mount may cache nothing.
fn fits_in_memory(survey: &Survey) -> Option<bool> {
    let fits = survey.files.total_bytes as f64 <= CACHE_SHARE_OF_MEMORY * survey.memory.usable_bytes? as f64;
    (!fits || survey.files.listed_all && !survey.is_remote()).then_some(fits)
}
