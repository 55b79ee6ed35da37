//! Tells a mask, whose values are labels and must not be blended, from a picture or a drawing.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use heck::ToSnakeCase;
use regex_lite::Regex;

use super::raster::{Raster, Sample};

const MASKS: &str = "mask label annotation annot seg segmentation trimap gt groundtruth truth instance semantic";
/// Their values are lengths in pixels, counts for each pixel, or a colour for each place. No filter keeps those true.
const PER_PIXEL: &str = "disparity disparitie disp dispmap flow opticalflow optflow density densitie dot bayer";
const DEPTHS: &str = "depth depthmap dpt zbuffer";
const SCALES: &str = "hr lr lrx hq lq highre lowre hire lore small large half bicubic x2 x3 x4 x8 2x 3x 4x 8x";
const PICTURES: &str = "image img rgb input sat";
/// More than the classes in one image of the usual data sets, and fewer than the levels of a grey photo.
const FEW_VALUES: usize = 64;
/// In a photo, noise ends most runs of equal pixels after one or two.
const LONG_RUN: usize = 3;
/// Levels up to this one are too dark to tell apart, so they are classes and no ink.
const LARGEST_CLASS: u8 = 40;
const PAPER: u8 = 200;

/// The words and numbers of a name, in lower case.
pub fn words(name: &str) -> Vec<String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"x[2-8]\b|[2-8]x\b|\d+|[^\d ]+").expect("valid"));
    WORD.find_iter(&name.to_snake_case().replace('_', " ")).map(|word| word.as_str().to_owned()).collect()
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word.trim_end_matches('s'))
}

/// Whether the word says which version of a scene a file is, and not which scene.
pub fn names_a_version(word: &str) -> bool {
    [MASKS, PER_PIXEL, SCALES, PICTURES, DEPTHS].iter().any(|list| is_in(list, word))
}

/// What the name of a file or of its folder says.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Named {
    Mask,
    Depth,
    PerPixel,
    Scale,
}

impl Named {
    pub fn of(path: &Path) -> Option<Named> {
        let names = [path.file_stem(), path.parent().and_then(Path::file_name)];
        let kinds =
            [(PER_PIXEL, Named::PerPixel), (DEPTHS, Named::Depth), (MASKS, Named::Mask), (SCALES, Named::Scale)];
        names.into_iter().flatten().find_map(|name| {
            let words = words(&name.to_string_lossy());
            kinds.iter().find(|(list, _)| words.iter().any(|word| is_in(list, word))).map(|(_, named)| *named)
        })
    }
}

/// What is known of an image before its pixels are.
#[derive(Debug, Clone, Copy)]
pub struct Hints {
    pub named: Option<Named>,
    /// Whether another image has its size and subject, as the photo of a mask does.
    pub has_partner: bool,
}

impl Hints {
    pub fn is_named_as_mask(self) -> bool {
        matches!(self.named, Some(Named::Mask | Named::Depth))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Content {
    Picture,
    Mask,
    /// Of strokes so thin that taking the nearest pixel would lose some.
    Drawing,
    /// Single pixels, as for counting. Some would be lost either way.
    Dots,
}

/// For an image that was stored without loss. `step` is the number of old pixels for each new one.
pub fn content(raster: &Raster, hints: Hints, step: f64) -> Content {
    let is_wide = !matches!(raster.sample, Sample::Level(..=8) | Sample::Exact(..=8));
    // A colour photo may lie in a class folder such as `with_mask`, or be the `gt` of a restoration.
    if hints.named == Some(Named::Depth) || (hints.is_named_as_mask() && raster.channels == 1) {
        return Content::Mask;
    }
    let values = raster.values();
    if is_wide && raster.channels == 1 && has_holes(raster) {
        Content::Mask
    } else if !is_flat(&values) {
        Content::Picture
    } else if is_wide || hints.is_named_as_mask() {
        Content::Mask
    } else {
        by_strokes(raster, &values, hints, step)
    }
}

/// Whether a JPEG's pixels lie at a few levels, but for what its compression adds.
pub fn is_compressed_mask(raster: &Raster, hints: Hints) -> bool {
    const MOST_LEVELS: usize = 24;
    let pixels = || raster.pixels.chunks_exact(raster.channels).step_by(3);
    let mut counts = HashMap::<Vec<u8>, usize>::new();
    pixels().for_each(|pixel| *counts.entry(pixel.iter().map(|level| level / 4).collect()).or_default() += 1);
    let mut counts = Vec::from_iter(counts.into_values());
    counts.sort_unstable_by(|a, b| b.cmp(a));
    // Without a name, only black and white tell a mask from a plain picture.
    let is_two_tone = || 20 * pixels().filter(|pixel| (16..240).contains(&pixel[0])).count() < pixels().count();
    let is_dark = || 2 * pixels().filter(|pixel| pixel[0] < 16).count() > pixels().count();
    let has_few = 10 * counts.iter().take(MOST_LEVELS).sum::<usize>() >= 9 * pixels().count();
    has_few && (hints.is_named_as_mask() || (is_two_tone() && is_dark()))
}

/// Whether the pixels have few values, or lie in flat regions as those of many instances do.
fn is_flat(values: &(impl Iterator<Item = u64> + Clone)) -> bool {
    let (mut seen, mut runs, mut long_runs) = (Vec::new(), 0_usize, 0_usize);
    let (mut previous, mut length) = (None, 0);
    for value in values.clone() {
        if Some(value) != previous {
            (previous, length, runs) = (Some(value), 0, runs + 1);
            if seen.len() <= FEW_VALUES && !seen.contains(&value) {
                seen.push(value);
            }
        }
        length += 1;
        long_runs += usize::from(length == LONG_RUN);
    }
    seen.len() <= FEW_VALUES || 2 * long_runs > runs
}

/// Whether measurements border on gaps, which are 0, the largest value or no number.
fn has_holes(raster: &Raster) -> bool {
    let level = |value: u64| match raster.sample {
        Sample::Float32 => f64::from(f32::from_bits(value as u32)),
        _ if value == u64::from(u16::MAX) => f64::NAN,
        _ => value as f64,
    };
    let is_hole = |level: f64| level == 0.0 || !level.is_finite() || level <= -9999.0;
    let levels = || raster.values().map(level);
    let (sum, count) =
        levels().filter(|level| !is_hole(*level)).fold((0.0, 0.0), |(sum, n), level| (sum + level.abs(), n + 1.0));
    // A picture fades into its black.
    let is_cliff = |(a, b): &(f64, f64)| is_hole(*a) && !is_hole(*b) && b.abs() > 0.1 * sum / count;
    levels().any(|level| !level.is_finite() && raster.sample == Sample::Float32)
        || levels().zip(levels().skip(1)).filter(is_cliff).count() > raster.size.height as usize / 10
}

fn by_strokes(raster: &Raster, values: &(impl Iterator<Item = u64> + Clone), hints: Hints, step: f64) -> Content {
    let (width, pixels) = (raster.size.width as usize, raster.size.width as usize * raster.size.height as usize);
    // The value that most pixels have, if there is one, by a majority vote.
    let vote = |(leader, lead), value| match (lead, value == leader) {
        (0, _) => (value, 1),
        (_, true) => (leader, lead + 1),
        (_, false) => (leader, lead - 1),
    };
    let (background, _) = values.clone().fold((0, 0_usize), vote);
    let longest = (2.0 * step) as usize;
    let (mut ink, mut thin, mut row_run, mut column_runs) = (0, 0, 0, vec![0; width]);
    let mut has_classes = raster.channels == 1 && raster.sample == Sample::Level(8);
    let mut has_dark_level = false;
    for (place, value) in values.clone().enumerate() {
        let is_ink = value != background;
        ink += usize::from(is_ink);
        has_classes &= value <= u64::from(LARGEST_CLASS) || value == 255;
        has_dark_level |= (1..=u64::from(LARGEST_CLASS)).contains(&value);
        for run in [&mut row_run, &mut column_runs[place % width]] {
            thin += if !is_ink && *run <= longest { *run } else { 0 };
            *run = if is_ink { *run + 1 } else { 0 };
        }
    }
    let is_on_paper = raster.brightness(background).is_some_and(|level| level >= PAPER);
    let is_visible = raster.brightness(background).is_some() && !(has_classes && has_dark_level);
    match 2 * ink < pixels && 3 * thin > ink {
        // Thin both across and down.
        true if thin == 2 * ink && hints.has_partner && !is_on_paper && ink < raster.size.width as usize => {
            Content::Dots
        }
        true if is_visible && (is_on_paper || !hints.has_partner) => Content::Drawing,
        _ => Content::Mask,
    }
}
