//! JSON laid out as a person would write a scenario: whatever fits on a line stays on one.

use serde_json::Value;

const WIDTH: usize = 100;

pub(super) fn file(document: &Value) -> String {
    expanded(document, 0) + "\n"
}

/// `taken` is how much of its first line is in use already.
pub(super) fn fitted(value: &Value, indent: usize, taken: usize) -> String {
    let line = line(value);
    if taken + line.len() < WIDTH { line } else { expanded(value, indent) }
}

fn line(value: &Value) -> String {
    let items = || items(value).into_iter().map(|(key, item)| key + &line(item));
    match value {
        Value::Array(_) => format!("[{}]", items().collect::<Vec<_>>().join(", ")),
        Value::Object(object) if !object.is_empty() => {
            format!("{{ {} }}", items().collect::<Vec<_>>().join(", "))
        }
        _ => value.to_string(),
    }
}

fn expanded(value: &Value, indent: usize) -> String {
    let (open, close) = match value {
        Value::Array(list) if !list.is_empty() => ('[', ']'),
        Value::Object(object) if !object.is_empty() => ('{', '}'),
        _ => return value.to_string(),
    };
    let inner = indent + 2;
    let lines = items(value)
        .into_iter()
        .map(|(key, item)| format!("{:inner$}{key}{}", "", fitted(item, inner, inner + key.len())));
    format!("{open}\n{}\n{:indent$}{close}", lines.collect::<Vec<_>>().join(",\n"), "")
}

/// A list's or an object's values, each with what is written before it.
fn items(value: &Value) -> Vec<(String, &Value)> {
    match value {
        Value::Array(list) => list.iter().map(|item| (String::new(), item)).collect(),
        Value::Object(object) => {
            object.iter().map(|(key, item)| (format!("{}: ", Value::from(&**key)), item)).collect()
        }
        _ => Vec::new(),
    }
}
