//! Where the inputs are resampled once more: they stay close, and everything else in a batch stays exact.

use super::fields::{self, ROUNDING};
use super::findings::{Difference, Objection};
use super::{Check, Compared};
use crate::diagnosis::estimate::{mean, median};
use crate::recording::audit::{Field, Part};
use crate::recording::change::Effect;

/// A typical sample's mean error, over the spread of the batch's values. Another crop of a photo is off by 0.6 to 1.
const CLOSE: f64 = 0.25;
/// Values in a row of a batch of waveforms. A shorter row is more likely a label.
const SHORTEST_WAVEFORM: u64 = 1000;

pub(super) fn check(compared: &Compared) -> Check {
    Ok(if error(compared)?.is_some() { Effect::Approximate } else { Effect::Identical })
}

/// The largest of any loader's mean error, as a share of the inputs' range. `None` where they are the same.
pub(super) fn error(compared: &Compared) -> Result<Option<f64>, Objection> {
    let mut largest: Option<f64> = None;
    for (before, after) in compared.loaders() {
        let (mut errors, mut first) = (Vec::new(), None);
        for (epoch, (our_epoch, their_epoch)) in (1..).zip(before.epochs.iter().zip(&after.epochs)) {
            for (batch, (ours, theirs)) in (1..).zip(our_epoch.batches.iter().zip(&their_epoch.batches)) {
                let input = ours.fields.iter().rev().max_by_key(|field| field.size());
                for (one, other) in fields::paired(&ours.fields, &theirs.fields) {
                    let Err(value) = fields::compare(&without_folders(one), &without_folders(other), ROUNDING) else {
                        continue;
                    };
                    let difference = Difference::Sample { loader: after.into(), epoch, batch, value };
                    if Some(one) != input || one.shape != other.shape || !is_signal(one) {
                        return Err(difference.into());
                    }
                    errors.extend(sample_errors(one, other));
                    first.get_or_insert(difference);
                }
            }
        }
        if let Some(difference) = first.filter(|_| median(errors.iter().map(|error| error.0)) > Some(CLOSE)) {
            return Err(difference.into());
        }
        largest = largest.into_iter().chain(mean(errors.iter().map(|error| error.1))).reduce(f64::max);
    }
    Ok(largest)
}

fn is_signal(field: &Field) -> bool {
    field.shape.len() >= 3 || field.shape.get(1).is_some_and(|&length| length >= SHORTEST_WAVEFORM)
}

/// A batch may name its files, which lie elsewhere now.
fn without_folders(field: &Field) -> Field {
    let name = |text: &String| text.rsplit(['/', '\\']).next().unwrap_or_default().to_owned();
    Field { texts: field.texts.iter().map(name).collect(), ..field.clone() }
}

/// Each sample's mean error, over the standard deviation of the batch's values and over their range.
fn sample_errors(before: &Field, after: &Field) -> Vec<(f64, f64)> {
    let values = || before.parts.iter().flat_map(|part| part.values.iter().copied());
    let centre = mean(values()).unwrap_or(0.0);
    let spread = mean(values().map(|value| (value - centre).powi(2))).unwrap_or(0.0).sqrt().max(f64::MIN_POSITIVE);
    let range = (values().fold(f64::MIN, f64::max) - values().fold(f64::MAX, f64::min)).max(f64::MIN_POSITIVE);
    let error = |(one, other): (&Part, &Part)| mean(one.values.iter().zip(&other.values).map(|(a, b)| (a - b).abs()));
    before.parts.iter().zip(&after.parts).filter_map(error).map(|error| (error / spread, error / range)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::audit::{Batch, Epoch, Loader, Transcript};

    /// One batch of one image and one mask, each with these values.
    fn transcript(image: [f64; 4], mask: [f64; 4]) -> Transcript {
        let field = |name: &str, channels, values: [f64; 4]| Field {
            name: name.into(),
            shape: vec![1, channels, 2, 2],
            dtype: "float32".into(),
            parts: vec![Part { stride: 1, values: values.into(), norm: 1.0, ..Part::default() }],
            texts: Vec::new(),
        };
        let batch = Batch { fields: vec![field("[0]", 3, image), field("[1]", 1, mask)], ..Batch::default() };
        let epochs = vec![Epoch { batches: vec![batch], ..Epoch::default() }];
        Transcript { loaders: vec![Loader { epochs, ..Loader::default() }], ..Transcript::default() }
    }

    #[test]
    fn a_close_image_passes_with_its_error_and_another_crop_or_mask_does_not() {
        let (image, mask) = ([0.0, 0.25, 0.5, 1.0], [0.0, 0.0, 1.0, 1.0]);
        let before = transcript(image, mask);
        let of = |after| error(&Compared { before: &before, after: &after, again: None }).ok();
        assert_eq!(of(transcript(image, mask)), Some(None));
        assert_eq!(of(transcript([0.0625, 0.25, 0.5, 1.0], mask)), Some(Some(0.015625)));
        assert_eq!(of(transcript([0.5, 1.0, 0.25, 0.0], mask)), None);
        assert_eq!(of(transcript(image, [0.0, 0.01, 1.0, 1.0])), None);
    }
}
