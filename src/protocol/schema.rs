//! Rejects a message that has an unknown field, which would otherwise be read as the default of the one that was meant.
//!
//! Saved reports share these types and must stay tolerant, so `deny_unknown_fields` is no option. `serde_ignored` does
//! not see into internally tagged enums. So each message is compared with its JSON schema.

use std::sync::LazyLock;

use schemars::{Schema, schema_for};
use serde::de::{DeserializeOwned, Error};
use serde_json::Value;

use super::{Event, Order};

pub trait Message: DeserializeOwned {
    fn schema() -> &'static Value;
}

impl Message for Event {
    fn schema() -> &'static Value {
        static SCHEMA: LazyLock<Schema> = LazyLock::new(|| schema_for!(Event));
        SCHEMA.as_value()
    }
}

impl Message for Order {
    fn schema() -> &'static Value {
        static SCHEMA: LazyLock<Schema> = LazyLock::new(|| schema_for!(Order));
        SCHEMA.as_value()
    }
}

pub fn parse<T: Message>(value: Value) -> serde_json::Result<T> {
    let message = T::deserialize(&value)?;
    match unknown_field(T::schema(), T::schema(), &value) {
        Some(path) => Err(Error::custom(format!("unknown field `{}`", path.trim_start_matches('.')))),
        None => Ok(message),
    }
}

/// The definition in `root` that `schema` refers to.
pub fn referred<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    root.pointer(schema.get("$ref")?.as_str()?.strip_prefix('#')?)
}

/// The path to the first one, as in `.times.pauses[0].second`.
fn unknown_field(root: &Value, schema: &Value, value: &Value) -> Option<String> {
    let inside = |schema, value| unknown_field(root, schema, value);
    let (own, base) = (schema.get("properties"), referred(root, schema));
    if !value.is_object() && !value.is_array() {
        return None;
    }
    if let Some(variants) = schema.get("oneOf").or(schema.get("anyOf")).and_then(Value::as_array) {
        return inside(variants.iter().find(|variant| is_variant_of(variant, value))?, value);
    }
    if let (None, Some(base)) = (own, base) {
        return inside(base, value);
    }
    if let Some(items) = value.as_array() {
        let of_item = schema.get("items")?;
        return items.iter().enumerate().find_map(|(at, item)| Some(format!("[{at}]{}", inside(of_item, item)?)));
    }
    value.as_object()?.iter().find_map(|(name, field)| {
        // A variant that wraps a struct has its tag as its own property, and refers to the struct for the others.
        let declared = own.and_then(|own| own.get(name)).or_else(|| base?.get("properties")?.get(name));
        match declared.or(schema.get("additionalProperties").filter(|of_map| **of_map != false)) {
            Some(declared) => Some(format!(".{name}{}", inside(declared, field)?)),
            None => own.map(|_| format!(".{name}")),
        }
    })
}

fn is_variant_of(variant: &Value, value: &Value) -> bool {
    let has = |name: &str| {
        let tag = variant["properties"][name].get("const");
        value.get(name).is_some_and(|given| tag.is_none_or(|tag| tag == given))
    };
    let mut required = variant["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    variant["type"] != "null" && variant["type"] != "string" && required.all(has)
}
