//! The probe and the supervisor agree on their messages.
//!
//! `UPDATE_MESSAGES=1 cargo test --test messages` generates the probe's types for them again.

use std::collections::BTreeMap;
use std::path::Path;

use heck::ToUpperCamelCase;
use schemars::schema_for;
use serde_json::{Value, json};
use stallcheck::protocol::strict::parse;
use stallcheck::protocol::{Event, Order};
use stallcheck::recording::facts::Facts;

const HEADER: &str = "\
# Generated from src/protocol by `UPDATE_MESSAGES=1 cargo test --test messages`. Only mypy reads it.

from typing import Literal, Protocol, TypedDict, overload

from typing_extensions import NotRequired, TypeAlias, Unpack
";

/// Python definitions, by name.
#[derive(Default)]
struct Stub(BTreeMap<String, String>);

impl Stub {
    /// The annotation for a schema. A struct that has no name of its own is defined as `name`.
    fn annotation(&mut self, root: &Value, name: &str, schema: &Value) -> String {
        if schema.get("properties").is_some() {
            return self.class(root, name, schema, None);
        }
        if let Some(reference) = schema["$ref"].as_str() {
            let name = reference.rsplit('/').next().unwrap();
            self.define(root, name, referred(root, schema).unwrap());
            return name.to_owned();
        }
        if let Some(variants) = schema["oneOf"].as_array().or(schema["anyOf"].as_array()) {
            let named = |variant: &Value| format!("{}{name}", variant_name(variant).to_upper_camel_case());
            return join(variants.iter().map(|variant| self.annotation(root, &named(variant), variant)), " | ");
        }
        if let Some(values) = schema["enum"].as_array().cloned().or(schema.get("const").map(|one| vec![one.clone()])) {
            return format!("Literal[{}]", join(values.iter().map(Value::to_string), ", "));
        }
        let kinds = schema["type"].as_array().cloned().unwrap_or(vec![schema["type"].clone()]);
        let each = kinds.iter().map(|kind| match (kind.as_str(), schema["prefixItems"].as_array()) {
            (Some("array"), Some(items)) => {
                format!("tuple[{}]", join(items.iter().map(|item| self.annotation(root, name, item)), ", "))
            }
            (Some("array"), None) => format!("list[{}]", self.annotation(root, name, &schema["items"])),
            (Some("object"), _) => {
                format!("dict[str, {}]", self.annotation(root, name, &schema["additionalProperties"]))
            }
            (Some("string"), _) => "str".into(),
            (Some("integer"), _) => "int".into(),
            (Some("number"), _) => "float".into(),
            (Some("boolean"), _) => "bool".into(),
            (Some("null"), _) => "None".into(),
            _ => "object".into(),
        });
        join(each, " | ")
    }

    fn define(&mut self, root: &Value, name: &str, schema: &Value) {
        let annotation = self.annotation(root, name, schema);
        if annotation != name {
            self.0.insert(name.to_owned(), format!("{name}: TypeAlias = {annotation}\n"));
        }
    }

    fn class(&mut self, root: &Value, name: &str, schema: &Value, left_out: Option<&str>) -> String {
        let base = match schema.get("$ref") {
            Some(reference) => self.annotation(root, name, &json!({"$ref": reference})),
            None => "TypedDict".into(),
        };
        let mut body = String::new();
        for (key, field) in schema["properties"].as_object().unwrap().iter().filter(|(key, _)| left_out != Some(key)) {
            let annotation = self.annotation(root, &format!("{name}{}", key.to_upper_camel_case()), field);
            body += &match schema["required"].as_array().is_some_and(|keys| keys.contains(&json!(key))) {
                true => format!("\n    {key}: {annotation}"),
                false => format!("\n    {key}: NotRequired[{annotation}]"),
            };
        }
        self.0.insert(
            name.to_owned(),
            format!("class {name}({base}):{}\n", if body.is_empty() { " ..." } else { &body }),
        );
        name.to_owned()
    }

    /// The type of a function that takes an event's name, and its fields as keywords.
    fn sender(&mut self, name: &str, returns: &str) {
        let (root, mut text) = (&schema_for!(Event).to_value(), format!("class {name}(Protocol):\n"));
        for variant in root["oneOf"].as_array().unwrap() {
            let event = variant_name(variant);
            let fields = self.class(root, &format!("{}Event", event.to_upper_camel_case()), variant, Some("event"));
            let parameters = format!("self, event: Literal[{event:?}], /, **fields: Unpack[{fields}]");
            text += &format!("    @overload\n    def __call__({parameters}) -> {returns}: ...\n");
        }
        self.0.insert(name.to_owned(), text);
    }
}

/// Its tag, or else the one key under which it holds its content.
fn variant_name(variant: &Value) -> &str {
    let mut properties = variant["properties"].as_object().into_iter().flat_map(|each| each.values());
    properties.find_map(|each| each["const"].as_str()).or(variant["required"][0].as_str()).unwrap_or_default()
}

fn join(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}

#[test]
fn the_probes_types_are_those_of_the_protocol() {
    let mut stub = Stub::default();
    stub.define(&schema_for!(Order).to_value(), "Order", &schema_for!(Order).to_value());
    stub.sender("Send", "None");
    stub.sender("Ask", "Order");
    let text = format!("{HEADER}\n{}", join(stub.0.into_values(), "\n"));
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("typings/stallcheck_messages.pyi");
    if std::env::var_os("UPDATE_MESSAGES").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    let saved = std::fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    assert!(saved == text, "{} is stale: run `UPDATE_MESSAGES=1 cargo test --test messages`", path.display());
}

/// The definition in `root` that `schema` refers to.
fn referred<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    root.pointer(schema.get("$ref")?.as_str()?.strip_prefix('#')?)
}

#[test]
fn an_unknown_field_is_rejected_with_its_path() {
    let differs = json!({"differs": {"loss": 0.1, "weights": 0.1, "wieghts": 0.1}});
    for (message, path) in [
        (json!({"event": "hello", "pid": 1, "pdi": 1}), "pdi"),
        (json!({"event": "finished", "code": null}), "code"),
        (json!({"event": "work", "second": 1.0}), "second"),
        (json!({"event": "window", "times": {"pauses": [{}, {"second": 1.0}]}}), "times.pauses[1].second"),
        (
            json!({"event": "window", "times": {}, "facts": {"loader": {"place": {"lien": 1}}}}),
            "facts.loader.place.lien",
        ),
        (json!({"event": "step_changed", "first_step": 0.0, "failure": differs}), "failure.differs.wieghts"),
    ] {
        assert_eq!(parse::<Event>(message).unwrap_err().to_string(), format!("unknown field `{path}`"));
    }
    let order = json!({"order": "configure", "changes": [{"id": "workers", "value": 2, "more": 1}]});
    assert_eq!(parse::<Order>(order).unwrap_err().to_string(), "unknown field `changes[0].more`");
}

#[test]
fn maps_free_values_and_fields_that_are_never_saved_are_accepted() {
    let change = json!({"change": {"id": "any", "value": {"any": [{"key": 1}]}}, "edits": []});
    for message in [
        json!({"event": "found_edits", "changes": [change], "checksums": {"train.py": 1}, "configs": []}),
        json!({"event": "spans", "spans": [{"lane": "", "name": "", "start": 0.0, "seconds": 0.0}]}),
        json!({"event": "profile", "step_parts": [["forward", 1.0]], "inspection": null}),
        json!({"event": "ready", "facts": Facts::default(), "first_batch_seconds": 0.0}),
    ] {
        parse::<Event>(message).unwrap();
    }
}

#[test]
fn saved_facts_may_have_fields_of_a_later_version() {
    assert_eq!(serde_json::from_value::<Facts>(json!({"later": 1})).unwrap(), Facts::default());
}
