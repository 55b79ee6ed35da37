//! Compares the sketches of two tensors.

use super::findings::{OfField, Value};
use crate::recording::audit::{Field, NOT_FINITE, Part};
use crate::recording::change::Effect;

/// Of a row's size. Sums in another order differ by a hundredth of this in float32.
pub const ROUNDING: f64 = 1e-4;
/// The same for float16 and bfloat16.
const HALF_ROUNDING: f64 = 2e-2;
/// Checksums are in float64, and depend on the number of threads by about this much.
const EXACT: f64 = 1e-11;

impl Field {
    fn is_float(&self) -> bool {
        self.dtype.contains("float") || self.dtype.contains("complex")
    }

    fn is_half(&self) -> bool {
        self.dtype.ends_with("float16")
    }

    pub(super) fn size(&self) -> u64 {
        self.shape.iter().product()
    }

    /// Whether it is another way to hold the data, as bytes in place of floats, or with less padding.
    pub(super) fn has_another_form_than(&self, other: &Field) -> bool {
        self.shape != other.shape || self.is_float() != other.is_float()
    }
}

/// By name, or by position where a tuple has become a dict. A field that only one side has is left out.
pub fn paired<'a>(before: &'a [Field], after: &'a [Field]) -> Vec<(&'a Field, &'a Field)> {
    // Two models may each have a buffer of the same name.
    if before.iter().map(|field| &field.name).eq(after.iter().map(|field| &field.name)) {
        return before.iter().zip(after).collect();
    }
    let by_name = before.iter().filter_map(|one| Some((one, after.iter().find(|other| other.name == one.name)?)));
    let by_name = Vec::from_iter(by_name);
    let has_shifted = before.len() != after.len() && by_name.iter().any(|(one, other)| one.shape != other.shape);
    match by_name.len() < before.len() && before.len() == after.len() {
        true => before.iter().zip(after).collect(),
        false if has_shifted => Vec::new(),
        false => by_name,
    }
}

/// False where either was not seen.
pub fn all_agree(before: &[Field], after: &[Field], tolerance: f64) -> bool {
    let agree = |(one, other)| compare(one, other, tolerance).is_ok();
    !before.is_empty() && before.len() == after.len() && before.iter().zip(after).all(agree)
}

pub fn compare(before: &Field, after: &Field, tolerance: f64) -> Result<Effect, Value> {
    let value =
        |sample, what, ours, theirs| Value { field: before.name.clone(), sample, what, before: ours, after: theirs };
    if before.shape != after.shape || before.texts.len() != after.texts.len() {
        return Err(value(None, OfField::Shape, format!("{:?}", before.shape), format!("{:?}", after.shape)));
    }
    if let Some((at, (ours, theirs))) = before.texts.iter().zip(&after.texts).enumerate().find(|(_, (a, b))| a != b) {
        return Err(value(
            Some(at as u64 + 1),
            OfField::Element(Vec::new()),
            format!("{ours:?}"),
            format!("{theirs:?}"),
        ));
    }
    let tolerance = match () {
        _ if !before.is_float() && !after.is_float() => EXACT,
        _ if before.is_half() || after.is_half() => tolerance.max(HALF_ROUNDING),
        _ => tolerance,
    };
    let mut effect = Effect::Identical;
    for (ours, theirs) in before.parts.iter().zip(&after.parts) {
        if let Some((offset, one, other)) = parting(ours, theirs, tolerance) {
            let index = unravel(offset.unwrap_or(ours.start), &before.shape);
            let what = offset.map_or(OfField::Checksum, |_| OfField::Element(index.iter().skip(1).copied().collect()));
            let (one, other) = shown(one, other);
            return Err(value(index.first().map(|row| row + 1), what, one, other));
        }
        if parting(ours, theirs, EXACT).is_some() {
            effect = if after.is_half() && !before.is_half() { Effect::LowerPrecision } else { Effect::Rounding };
        }
    }
    Ok(effect)
}

/// The offset of the first value that differs, or none where only the checksum shows it. With both figures.
fn parting(before: &Part, after: &Part, tolerance: f64) -> Option<(Option<u64>, f64, f64)> {
    // A missing value must not make all the others look small.
    let norm = if before.norm < NOT_FINITE { before.norm } else { 0.0 };
    let typical = norm / ((before.values.len() as u64 * before.stride) as f64).sqrt();
    let differs = |one: f64, other: f64, scale: f64| (one - other).abs() > tolerance * (scale + one.abs());
    let mut values =
        before.values.iter().zip(&after.values).zip((before.start..).step_by(before.stride.max(1) as usize));
    let value = values.find(|&((&one, &other), _)| differs(one, other, typical));
    let checksum =
        differs(before.checksum, after.checksum, 3.0 * norm).then_some((None, before.checksum, after.checksum));
    value.map(|((&one, &other), offset)| (Some(offset), one, other)).or(checksum)
}

fn unravel(mut offset: u64, shape: &[u64]) -> Vec<u64> {
    let mut index = vec![0; shape.len()];
    for (place, size) in index.iter_mut().zip(shape).rev() {
        (*place, offset) = (offset % size.max(&1), offset / size.max(&1));
    }
    index
}

/// With as many significant digits as it takes to tell them apart, and four at least.
pub fn shown(one: f64, other: f64) -> (String, String) {
    let rounded = |value: f64, digits: usize| format!("{value:.*e}", digits - 1).parse().unwrap_or(value);
    let digits = (4..16).find(|&digits| rounded(one, digits) != rounded(other, digits)).unwrap_or(4);
    let show = |value: f64| match value.abs() {
        size if size >= NOT_FINITE / 2.0 => "not finite".to_owned(),
        size if value.fract() == 0.0 && size < 1e15 => value.to_string(),
        size if (1e-4..1e6).contains(&size) => rounded(value, digits).to_string(),
        _ => format!("{:e}", rounded(value, digits)),
    };
    (show(one), show(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_of_the_same_name_are_paired_in_their_order() {
        let fields = [8, 32].map(|size| Field { name: "bn.running_var".into(), shape: vec![size], ..Field::default() });
        assert!(paired(&fields, &fields).iter().all(|(one, other)| one.shape == other.shape));
    }
}
