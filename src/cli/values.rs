//! Reads the values of flags.

use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use crate::diagnosis::case::verdict::Bottleneck;

const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let parsed = seconds.or_else(|| humantime::parse_duration(&text.to_lowercase()).ok());
    let within = parsed.filter(|time| (Duration::from_millis(100)..=LONGEST).contains(time));
    within.ok_or_else(|| "give a time from 0.1s to 7 days, such as 30s or 10m".into())
}

/// A bare 20 is refused, since it could be meant either way.
pub fn share(text: &str) -> Result<f64, String> {
    let number = |text: &str| text.trim().replace(',', ".").parse::<f64>().ok();
    let share = match text.trim().strip_suffix('%') {
        Some(percent) => number(percent).map(|percent| percent / 100.0),
        None => number(text).filter(|&share| share < 1.0),
    };
    share.filter(|share| (0.0..=10.0).contains(share)).ok_or_else(|| "give a share, such as 20% or 0.2".into())
}

pub fn rate(text: &str) -> Result<f64, String> {
    let rate = text.trim().parse().ok().filter(|rate: &f64| rate.is_finite() && *rate >= 0.0);
    rate.ok_or_else(|| "give a number, such as 250".into())
}

/// With a dash, or as in JSON.
pub fn verdict() -> impl TypedValueParser<Value = Bottleneck> {
    let names = [("data-loading", Some("data_loading")), ("disk-io", Some("disk_io")), ("compute", None)];
    PossibleValuesParser::new(names.map(|(name, alias)| PossibleValue::new(name).aliases(alias)))
        .try_map(|name| serde_json::from_value(name.replace('-', "_").into()))
}

pub fn device(text: &str) -> Result<String, String> {
    let name = text.to_lowercase();
    let is_numbered = name.strip_prefix("cuda:").is_some_and(|index| index.parse::<u8>().is_ok());
    let is_known = is_numbered || ["auto", "cpu", "cuda", "mps"].contains(&name.as_str());
    is_known.then_some(name).ok_or_else(|| "the choices are auto, cpu, cuda, cuda:N and mps".into())
}

pub fn loader(text: &str) -> Result<String, String> {
    let name = text.trim().trim_end_matches("()");
    let path = name.rsplit(':').next().unwrap_or_default();
    let is_name = path.split('.').all(|part| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_'));
    is_name.then(|| name.into()).ok_or_else(|| "give a Python name, such as load_batch or data:Feeder.next".into())
}

/// With or without a port, and also as the address that a script has it in.
pub fn host(text: &str) -> Result<String, String> {
    let after_scheme = text.split_once("://").map_or(text, |(_, rest)| rest);
    let host = after_scheme.split('/').next().and_then(|server| server.rsplit('@').next()).unwrap_or_default();
    let is_sound = !host.is_empty() && host.chars().all(|letter| letter.is_alphanumeric() || ".-_:".contains(letter));
    is_sound.then(|| host.to_lowercase()).ok_or_else(|| "give one server's name, such as db.example.org".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_shares_are_read_as_people_type_them() {
        assert_eq!(["90", "1m30s", "1.5m", "90 s"].map(|text| duration(text).unwrap().as_secs()), [90; 4]);
        assert_eq!(["12.5%", "12,5 %", "0.125"].map(|text| share(text).unwrap()), [0.125; 3]);
        assert!(["0", "-1", "nan", "1e99", "soon"].iter().all(|text| duration(text).is_err()));
        assert!(["20", "-5%", "nan%", ""].iter().all(|text| share(text).is_err()));
    }
}
