//! Scales a COCO file: boxes, areas, polygons, keypoints and run-length masks.

use std::collections::{BTreeMap, HashMap};

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use super::numbers::Numbers;
use super::{Doubt, run_lengths, trees};
use crate::resize::raster::Size;
use crate::resize::sizes::{Resized, Sizes};

type Object = Map<String, Value>;

/// These describe the data set, and no image.
const DESCRIPTIONS: [&str; 3] = ["info", "licenses", "categories"];

/// A keypoint's third number is 0, 1 or this, or else a confidence.
const MOST_VISIBLE: f64 = 2.0;

/// It can be hundreds of megabytes, so only one entry at a time is parsed.
pub struct File<'a> {
    images: Vec<&'a RawValue>,
    annotations: Vec<&'a RawValue>,
    fields: BTreeMap<String, &'a RawValue>,
}

impl<'a> File<'a> {
    pub fn parse(text: &'a str) -> Option<File<'a>> {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
        let list = |name| serde_json::from_str::<Vec<&RawValue>>(fields.get(name)?.get()).ok();
        let (images, annotations) = (list("images")?, list("annotations").unwrap_or_default());
        let first = object(images.first()?).ok()?;
        (first.contains_key("id") && file_name(&first).is_some()).then_some(File { images, annotations, fields })
    }

    /// `None` if nothing in it changes. The fields that COCO does not define go to `numbers`.
    pub fn scale(&self, sizes: &Sizes, numbers: &mut Numbers) -> Result<Option<Vec<u8>>, Doubt> {
        let (mut changes, mut images, mut annotations) = (HashMap::new(), Vec::new(), Vec::new());
        for raw in &self.images {
            let mut image = object(raw)?;
            let side = |name| image.get(name).and_then(number).filter(|side| *side >= 1.0).map(|side| side as u32);
            let stated = side("width").zip(side("height")).map(|(width, height)| Size { width, height });
            let change = sizes.change_of(file_name(&image).unwrap_or_default(), stated)?;
            for (name, value) in &mut image {
                match (name.as_str(), change) {
                    ("width", Some(change)) => *value = change.new.width.into(),
                    ("height", Some(change)) => *value = change.new.height.into(),
                    ("width" | "height", None) => {}
                    _ => trees::read_json(name, value, numbers),
                }
            }
            changes.extend(change.map(|change| (id(&image, "id"), change)));
            images.push(to_raw_value(&image).map_err(|error| error.to_string())?);
        }
        for raw in &self.annotations {
            let mut annotation = object(raw)?;
            match changes.get(&id(&annotation, "image_id")) {
                Some(change) => scale_annotation(&mut annotation, *change, numbers)?,
                // Its image lies elsewhere, and keeps its size.
                None if !changes.is_empty() && annotation.contains_key("image_id") => {}
                None => trees::read_json("", &annotation.clone().into(), numbers),
            }
            annotations.push(to_raw_value(&annotation).map_err(|error| error.to_string())?);
        }
        let mut file = BTreeMap::new();
        for (name, raw) in &self.fields {
            let field = match name.as_str() {
                "images" => to_raw_value(&images),
                "annotations" if !annotations.is_empty() => to_raw_value(&annotations),
                _ if DESCRIPTIONS.contains(&name.as_str()) => to_raw_value(raw),
                _ => {
                    trees::read_json_text(raw.get(), numbers);
                    to_raw_value(raw)
                }
            };
            file.insert(name, field.map_err(|error| error.to_string())?);
        }
        let is_changed = changes.values().any(|change| change.old != change.new);
        is_changed.then(|| serde_json::to_vec(&file).map_err(|error| error.to_string())).transpose()
    }
}

fn scale_annotation(annotation: &mut Object, change: Resized, numbers: &mut Numbers) -> Result<(), Doubt> {
    let [x, y] = change.scale();
    let is_share = |value: &Value| value.as_f64().is_some_and(|value| value <= 1.0);
    let corners = annotation.get("bbox").and_then(Value::as_array);
    let is_relative = corners
        .is_some_and(|all| all.iter().all(is_share) && all.iter().filter_map(number).any(|value| value.fract() != 0.0));
    for (name, value) in annotation {
        let is_scaled = match (name.as_str(), &mut *value) {
            (_, Value::Null) => true,
            ("bbox" | "area" | "keypoints" | "segmentation", _) if is_relative => {
                trees::read_json(name, value, numbers);
                true
            }
            ("bbox", Value::Array(corners)) => matches!(corners.len(), 0 | 4) && multiply(corners, &[x, y]),
            ("area", area) => multiply(std::slice::from_mut(area), &[x * y]),
            ("keypoints", Value::Array(points)) => {
                let mut visibilities = points.iter().skip(2).step_by(3);
                visibilities.all(|seen| seen.as_f64() <= Some(MOST_VISIBLE)) && multiply(points, &[x, y, 1.0])
            }
            ("segmentation", Value::Array(polygons)) => polygons
                .iter_mut()
                .all(|polygon| polygon.as_array_mut().is_some_and(|points| multiply(points, &[x, y]))),
            ("segmentation", Value::Object(mask)) => scale_mask(mask, change).is_some(),
            ("segments_info", Value::Array(segments)) => {
                for segment in segments.iter_mut().filter_map(Value::as_object_mut) {
                    scale_annotation(segment, change, numbers)?;
                }
                true
            }
            ("num_keypoints", _) => true,
            _ => {
                trees::read_json(name, value, numbers);
                true
            }
        };
        if !is_scaled {
            return Err(format!("has a \"{name}\" that is not in COCO's form, and cannot be scaled"));
        }
    }
    Ok(())
}

/// By the factors in turn. False if they do not go into the values, or one of those is no number.
fn multiply(values: &mut [Value], factors: &[f64]) -> bool {
    let fits = values.len().is_multiple_of(factors.len()) && values.iter().all(Value::is_number);
    for (value, factor) in values.iter_mut().zip(factors.iter().cycle()).filter(|(_, factor)| **factor != 1.0) {
        *value = ((value.as_f64().unwrap_or_default() * factor * 1e4).round() / 1e4).into();
    }
    fits
}

fn scale_mask(mask: &mut Object, Resized { old, new }: Resized) -> Option<()> {
    (*mask.get("size")? == Value::from([old.height, old.width])).then_some(())?;
    mask.insert("counts".into(), run_lengths::scale(mask.get("counts")?, old, new)?);
    mask.insert("size".into(), [new.height, new.width].into()).map(drop)
}

fn object(raw: &RawValue) -> Result<Object, Doubt> {
    serde_json::from_str(raw.get()).map_err(|_| format!("has an entry that is not in COCO's form: {:.40}", raw.get()))
}

fn file_name(image: &Object) -> Option<&str> {
    image.get("file_name").or_else(|| image.get("coco_url"))?.as_str()
}

/// Some tools write the same id as a number here and as a string there.
fn id(entry: &Object, name: &str) -> String {
    entry.get(name).map(|id| id.to_string().replace('"', "")).unwrap_or_default()
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}
