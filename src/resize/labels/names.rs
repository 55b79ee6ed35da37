//! What the name of a column, a key or a tag says about its numbers.

use heck::ToSnakeCase;

const MEASURES: &str = "area bbox bboxes boxes bndbox polygon polygons keypoint keypoints landmark landmarks rle pixel \
    pixels px radius diameter perimeter coord coords coordinates focal fx fy intrinsics homography geometry";
const AXES: &str = "x y w h xs ys xc yc cx cy bx by xmin xmax ymin ymax minx maxx miny maxy xtl ytl xbr ybr xcenter \
    ycenter centerx centery width height imagewidth imageheight left top right bottom box rect roi point points row col u v py";
/// Whatever comes before one of these, it numbers something.
const COUNTERS: &str = "id ids idx index indices unnamed count counts no nr";
const OTHERS: &str = "train val valid validation test fold split kfold classes categories tags tokens age year date \
    time timestamp weight price score rating lat lon lng latitude longitude r g b red green blue rgb color colour \
    colors palette mean std name filename file path image img caption text title description version license";
const CLASSES: &str = "label labels class target targets category breed kingdom phylum order family genus species grade level diagnosis attributes";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Meaning {
    /// In pixels, unless it is a share of the image.
    Measure,
    /// The length that a pixel stands for, however small.
    Spacing,
    /// As a measure, if there is a second one. A lone `y` is often the class.
    Axis,
    /// A class, or several. Some data sets keep their boxes under such a name.
    Class,
    /// Nothing that has a size.
    Other,
    Unknown,
}

pub fn meaning(name: &str) -> Meaning {
    let snake = name.to_snake_case();
    let words = Vec::from_iter(snake.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty()));
    let is_in = |list: &str, word: &str| list.split_whitespace().any(|known| known == word);
    let has = |list: &str| words.iter().any(|word| is_in(list, word));
    let ends_in = |list: &str| words.last().is_some_and(|last| is_in(list, last));
    match () {
        () if ends_in(COUNTERS) => Meaning::Other,
        () if has("spacing gsd mpp") || (has("pixel") && has("size mm")) => Meaning::Spacing,
        () if has(MEASURES) => Meaning::Measure,
        () if has(AXES) => Meaning::Axis,
        () if ends_in(CLASSES) => Meaning::Class,
        () if ends_in(OTHERS) => Meaning::Other,
        () => Meaning::Unknown,
    }
}
