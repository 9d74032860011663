//! The pieces of the JSON Schema. It is draft 7, which the most editors read.
//!
//! It offers keys and words in lower case. A value that the parser takes in another spelling is
//! valid too, since verbsim keeps that spelling in the scenarios that it writes.

use serde_json::{Map, Value, json};

use super::object::{Key, Keys};
use super::units::Units;
use crate::limits;

/// The schema of a file that is one object.
pub(super) fn document<'a, K: Keys<'a>>(title: &str) -> Value {
    let mut definitions = Definitions::default();
    let mut document = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": title,
        // These two tell Visual Studio Code that the file is JSON with comments.
        "allowComments": true,
        "allowTrailingCommas": true,
    });
    extend(&mut document, Object::of::<K>(&mut definitions).into_schema());
    document["definitions"] = definitions.0.into();
    document
}

fn extend(schema: &mut Value, more: Value) {
    if let (Value::Object(schema), Value::Object(more)) = (schema, more) {
        schema.extend(more);
    }
}

/// The schemas that are written once and referred to.
#[derive(Default)]
pub(super) struct Definitions(Map<String, Value>);

impl Definitions {
    /// Gives a reference to the definition.
    pub fn define(&mut self, name: &str, schema: impl FnOnce(&mut Self) -> Value) -> Value {
        let schema = schema(self);
        debug_assert!(self.0.get(name).is_none_or(|old| *old == schema), "two shapes are {name}");
        self.0.insert(name.into(), schema);
        json!({ "$ref": format!("#/definitions/{name}") })
    }
}

#[derive(Default)]
pub(super) struct Object {
    properties: Map<String, Value>,
    required: Vec<&'static str>,
    /// Each value of `type`, what it means, and its own keys.
    types: Vec<(&'static str, &'static str, Self)>,
}

impl Object {
    pub fn of<'a, K: Keys<'a>>(definitions: &mut Definitions) -> Self {
        let mut object = Self::default();
        K::describe(&mut object, definitions);
        object
    }

    pub fn add(&mut self, key: Key, about: &str, schema: Value) {
        let mut property = json!({ "description": about });
        if let Some(default) = key.default_node() {
            property["default"] = default.to_json();
        }
        // In draft 7, a reference hides what stands beside it.
        let is_reference = schema.get("$ref").is_some();
        extend(&mut property, if is_reference { json!({ "allOf": [schema] }) } else { schema });
        self.properties.insert(key.name.into(), property);
    }

    pub fn require(&mut self, key: &'static str) {
        self.required.push(key);
    }

    pub fn add_type(&mut self, word: &'static str, about: &'static str, keys: Self) {
        self.types.push((word, about, keys));
    }

    pub fn into_schema(self) -> Value {
        let Self { mut properties, mut required, types } = self;
        if types.is_empty() {
            return json!({
                "type": "object",
                "properties": properties,
                "required": required,
                "additionalProperties": false,
            });
        }
        let choice = |(word, about, _): &(_, _, _)| json!({ "const": word, "description": about });
        let any_case = in_any_case(types.iter().map(|(word, ..)| word));
        let choices: Vec<_> = types.iter().map(choice).chain([any_case]).collect();
        let about = "What it does. The other keys depend on it.";
        properties.insert("type".into(), json!({ "description": about, "anyOf": choices }));
        required.push("type");
        let case = |(word, _, mut own): (&str, &str, Self)| {
            own.properties.extend(properties.keys().map(|shared| (shared.clone(), json!({}))));
            let test =
                json!({ "properties": { "type": in_any_case([word]) }, "required": ["type"] });
            json!({ "if": test, "then": own.into_schema() })
        };
        let cases: Vec<_> = types.into_iter().map(case).collect();
        json!({ "type": "object", "properties": properties, "required": required, "allOf": cases })
    }
}

/// One of some words. Editors offer the list.
pub(super) fn words(words: impl IntoIterator<Item = impl AsRef<str>>) -> Value {
    let words: Vec<_> = words.into_iter().map(|word| word.as_ref().to_owned()).collect();
    json!({ "anyOf": [{ "enum": words }, in_any_case(&words)] })
}

pub(super) fn in_any_case(words: impl IntoIterator<Item = impl AsRef<str>>) -> Value {
    text(&alternatives(words))
}

/// A name without any of the `forbidden` characters.
pub(super) fn name(forbidden: &str) -> Value {
    json!({ "type": "string", "pattern": format!("^[^{forbidden}]+$"), "maxLength": limits::NAME_BYTES })
}

const NUMBER: &str = r"\+?(0[xX][0-9a-fA-F]+|([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)";

pub(super) fn quoted_number() -> Value {
    text(NUMBER)
}

/// A number and its unit, as text.
pub(super) fn quantity(units: Units, examples: &[&str]) -> Value {
    let units = alternatives(units.iter().flat_map(|(names, _)| *names));
    let mut schema = text(&format!(r"{NUMBER}\s*{units}"));
    schema["examples"] = examples.into();
    schema
}

/// Text that matches a pattern, apart from the space around it.
pub(super) fn text(pattern: &str) -> Value {
    json!({ "type": "string", "pattern": format!(r"^\s*{pattern}\s*$") })
}

/// JSON Schema's patterns have no flag for letter case.
fn alternatives(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let letter = |c: char| match c.is_ascii_alphabetic() {
        true => format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase()),
        false => c.to_string(),
    };
    let words = words.into_iter().map(|word| word.as_ref().chars().map(letter).collect::<String>());
    format!("({})", words.collect::<Vec<_>>().join("|"))
}
