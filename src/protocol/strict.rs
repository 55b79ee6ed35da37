//! Rejects a message that has an unknown field, which would otherwise be read as the default of the one that was meant.
//!
//! Saved reports share these types and must stay tolerant, so `deny_unknown_fields` is no option. `serde_ignored` does
//! not see into internally tagged enums. So each message is written out again, and compared with what was sent.

use serde::Serialize;
use serde::de::{DeserializeOwned, Error};
use serde_json::Value;

pub fn parse<T: Serialize + DeserializeOwned>(sent: Value) -> serde_json::Result<T> {
    let message = T::deserialize(&sent)?;
    match lost_field(&sent, &serde_json::to_value(&message)?) {
        Some(path) => Err(Error::custom(format!("unknown field `{}`", path.trim_start_matches('.')))),
        None => Ok(message),
    }
}

/// The path to the first one, as in `.times.pauses[0].second`.
fn lost_field(sent: &Value, kept: &Value) -> Option<String> {
    if let Some(items) = sent.as_array() {
        return items.iter().enumerate().find_map(|(at, item)| Some(format!("[{at}]{}", lost_field(item, &kept[at])?)));
    }
    sent.as_object()?.iter().find_map(|(name, field)| {
        let inside = kept.get(name).map_or(Some(String::new()), |kept| lost_field(field, kept))?;
        Some(format!(".{name}{inside}"))
    })
}
