//! With the same seed for each batch, every loader gives the same values.

use super::fields::{self, ROUNDING};
use super::findings::{Difference, Doubt};
use super::{Check, Compared, paired};
use crate::recording::audit::{Batch, Field, Loader};
use crate::recording::change::Effect;

pub(super) fn check(compared: &Compared) -> Check {
    let repeated = compared.again.map(|again| paired(compared.before, again)).unwrap_or_default();
    let (mut effect, mut doubt) = (Effect::Identical, None);
    for (before, after) in compared.loaders() {
        let again = repeated.iter().find(|(loader, _)| std::ptr::eq(*loader, before)).map(|(_, again)| *again);
        for (epoch, (our_epoch, their_epoch)) in before.epochs.iter().zip(&after.epochs).enumerate() {
            for (batch, (ours, theirs)) in our_epoch.batches.iter().zip(&their_epoch.batches).enumerate() {
                for (one, other) in fields::paired(&ours.fields, &theirs.fields) {
                    match fields::compare(one, other, ROUNDING) {
                        Ok(found) => effect = effect.max(found),
                        Err(_) if has_only_moved(one, other, ours, theirs) => effect = effect.max(Effect::Rounding),
                        Err(_) if again.is_some_and(|again| !repeats(one, before, again)) => {
                            let (loader, field) = (before.into(), one.name.clone());
                            doubt.get_or_insert(Doubt::SamplesDoNotRepeat { loader, field });
                        }
                        Err(value) => {
                            let (loader, epoch, batch) = (after.into(), epoch + 1, batch + 1);
                            return Err(Difference::Sample { loader, epoch, batch, value }.into());
                        }
                    }
                }
            }
        }
    }
    doubt.map_or(Ok(effect), |doubt| Err(doubt.into()))
}

/// Whether work has moved between the loader and the loop or the model, as a conversion to float may.
fn has_only_moved(before: &Field, after: &Field, ours: &Batch, theirs: &Batch) -> bool {
    let is_largest = ours.fields.iter().all(|field| field.size() <= before.size());
    let is_reformed = before.has_another_form_than(after);
    let is_passed_as_it_is = |field: &Field, batch: &Batch| batch.inputs.iter().any(|input| input.parts == field.parts);
    let went_another_way = ours.fields.iter().zip(&theirs.fields).any(|(one, other)| {
        one.size() >= before.size() && is_passed_as_it_is(one, ours) != is_passed_as_it_is(other, theirs)
    });
    let same_inputs = fields::all_agree(&ours.inputs, &theirs.inputs, ROUNDING);
    let same_outputs = fields::all_agree(&ours.outputs, &theirs.outputs, ROUNDING);
    (is_reformed && (same_inputs || same_outputs)) || (is_largest && went_another_way && same_inputs)
}

/// Whether two launches of the original agree in this field throughout.
fn repeats(field: &Field, first: &Loader, second: &Loader) -> bool {
    let batches =
        first.epochs.iter().zip(&second.epochs).flat_map(|(one, other)| one.batches.iter().zip(&other.batches));
    let pairs = batches.flat_map(|(one, other)| fields::paired(&one.fields, &other.fields));
    pairs.filter(|(one, _)| one.name == field.name).all(|(one, other)| fields::compare(one, other, ROUNDING).is_ok())
}
