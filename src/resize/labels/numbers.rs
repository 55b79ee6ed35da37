//! Judges whether the numbers of one file may be pixels.
//!
//! Coordinates come side by side and are large. A class stands alone, and a share of the image is at most 1.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Doubt;
use super::names::{self, Meaning};

/// A relative coordinate may reach a little beyond the image.
const LARGEST_SHARE: f64 = 1.5;
/// Two of a box's four numbers are at least this large.
const LEAST_IN_BOX: f64 = 10.0;
/// And both numbers of a point, which must stand out from a class and its subclass.
const LEAST_IN_POINT: f64 = 40.0;
pub const POINT: usize = 2;
pub const BOX: usize = 4;

#[derive(Default)]
pub struct Numbers {
    images: usize,
    doubt: Option<Doubt>,
    axes: BTreeSet<String>,
    /// Lists under a class's name that look like coordinates, and the names that held a class for certain.
    doubtful_classes: BTreeMap<String, Doubt>,
    sure_classes: BTreeSet<String>,
    meanings: HashMap<String, Meaning>,
}

impl Numbers {
    pub fn new(images: usize) -> Numbers {
        Numbers { images, ..Numbers::default() }
    }

    pub fn meaning(&mut self, name: &str) -> Meaning {
        match self.meanings.get(name) {
            Some(known) => *known,
            None => *self.meanings.entry(name.to_owned()).or_insert(names::meaning(name)),
        }
    }

    /// Numbers that stand side by side under one name. Without a telling name, fewer than `least` are passed over.
    pub fn add(&mut self, name: &str, values: &[f64], least: usize) {
        let is_large = values.iter().any(|value| value.abs() > LARGEST_SHARE);
        if self.doubt.is_some() || values.is_empty() {
            return;
        }
        match self.meaning(name) {
            Meaning::Spacing => self.doubt = Some(describe(name, values)),
            Meaning::Axis if is_large && values.len() == 1 => {
                self.axes.insert(name.to_owned());
                self.doubt = (self.axes.len() > 1).then(|| describe(name, values));
            }
            Meaning::Measure | Meaning::Axis if is_large => self.doubt = Some(describe(name, values)),
            Meaning::Class if values.len() == 1 || (values.len() == self.images && values.len() != BOX) => {
                self.sure_classes.insert(name.to_owned());
            }
            Meaning::Class if look_like_pixels(values, least) => {
                self.doubtful_classes.entry(name.to_owned()).or_insert_with(|| describe(name, values));
            }
            Meaning::Unknown if look_like_pixels(values, least) => self.doubt = Some(describe(name, values)),
            _ => {}
        }
    }

    pub fn doubt(self) -> Option<Doubt> {
        let mut classes = self.doubtful_classes.into_iter().filter(|(name, _)| !self.sure_classes.contains(name));
        self.doubt.or_else(|| classes.next().map(|(_, doubt)| doubt))
    }
}

fn look_like_pixels(values: &[f64], least: usize) -> bool {
    let is_share = |value: &f64| value.abs() <= LARGEST_SHARE && value.fract() != 0.0;
    values.split(is_share).any(|run| {
        let floor = if run.len() >= BOX { LEAST_IN_BOX } else { LEAST_IN_POINT };
        let counts_up = run.len() > POINT && run.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
        run.len() >= least && !counts_up && run.iter().filter(|value| value.abs() >= floor).count() >= POINT
    })
}

fn describe(name: &str, values: &[f64]) -> Doubt {
    let name = if name.is_empty() { String::new() } else { format!("{name:.40}: ") };
    let shown = Vec::from_iter(values.iter().take(6).map(f64::to_string)).join(" ");
    format!("seems to hold pixel coordinates ({name}{shown})")
}
