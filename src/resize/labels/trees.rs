//! Finds the numbers in JSON and XML of any shape.

use roxmltree::Node;
use serde_json::{Map, Value};

use super::names::Meaning;
use super::numbers::{Numbers, POINT};
use super::{text, voc};

/// One value, or one on each line. False if the text is neither.
pub fn read_json_text(text: &str, numbers: &mut Numbers) -> bool {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    text.trim_start().starts_with(['{', '['])
        && values.all(|value| value.map(|value| read_json("", &value, numbers)).is_ok())
}

pub fn read_json(name: &str, value: &Value, numbers: &mut Numbers) {
    match value {
        Value::Number(number) => numbers.add(name, number.as_f64().as_slice(), POINT),
        Value::String(cell) => text::read_cell(name, cell, numbers),
        Value::Array(items) => {
            for run in items.split(|item| !item.is_number()) {
                numbers.add(name, &Vec::from_iter(run.iter().filter_map(Value::as_f64)), POINT);
            }
            // The list of one image, split or class may hold lists of anything.
            let inner = if numbers.meaning(name) == Meaning::Other && !is_colours(name) { "" } else { name };
            for item in items.iter().filter(|item| !item.is_number()) {
                read_json(inner, item, numbers);
            }
        }
        Value::Object(fields) if !numbers_its_keys(fields) => {
            fields.iter().for_each(|(key, field)| read_json(if is_file_name(key) { "" } else { key }, field, numbers));
        }
        _ => {}
    }
}

fn is_colours(name: &str) -> bool {
    ["palette", "colors", "colours"].iter().any(|word| name.to_lowercase().contains(word))
}

fn is_file_name(key: &str) -> bool {
    crate::images::folder::has_image_extension(key.as_ref())
}

/// As `class_to_idx` does, whose keys may be any words.
fn numbers_its_keys(fields: &Map<String, Value>) -> bool {
    let mut values = Vec::from_iter(fields.values().map(Value::as_u64));
    values.sort_unstable();
    let first = values.first().copied().flatten().filter(|first| *first <= 1);
    first.is_some_and(|first| values.into_iter().zip(first..).all(|(value, place)| value == Some(place)))
}

/// With `is_scaled`, it passes over what `voc` has scaled.
pub fn read_xml(root: Node, is_scaled: bool, numbers: &mut Numbers) {
    for element in root.descendants().filter(|node| node.is_element() && !(is_scaled && voc::axis(*node).is_some())) {
        element.attributes().for_each(|attribute| text::read_cell(attribute.name(), attribute.value(), numbers));
        text::read_cell(element.tag_name().name(), element.text().unwrap_or_default().trim(), numbers);
    }
}
