//! Reading `expect`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::error::Result;
use super::node::{Entry, Node};
use super::object::keys;
use super::schema::{self, Definitions};
use super::shape::{Shape, shapes};
use super::suggest::{quote, unknown};
use super::units;
use crate::scenario::{Expectation, Wanted};
use crate::{Outcome, Report, Scenario};

/// An object whose keys cannot be checked until the rest of the scenario is known.
pub(super) enum Expectations {}

impl<'a> Shape<'a> for Expectations {
    type Value = Vec<Entry<'a>>;

    fn read(node: Node<'a>) -> Result<Self::Value> {
        node.entries()
    }

    fn schema(definitions: &mut Definitions) -> Value {
        json!({ "type": "object", "additionalProperties": { "anyOf": [
            { "type": ["integer", "string", "boolean", "null"] },
            { "type": "array", "maxItems": 0 },
            Range::schema(definitions),
        ] } })
    }
}

keys! {
    struct Range {
        /// The least that passes. A figure in nanoseconds also takes a time.
        min: Option<Bound>,
        /// The most that passes. A figure in nanoseconds also takes a time.
        max: Option<Bound>,
    }
}

shapes! {
    /// How it is read depends on the figure that it bounds.
    Bound: Node<'a> = Ok, json!({ "anyOf": [
        { "type": "integer", "minimum": 0 },
        schema::quoted_number(),
        schema::quantity(units::TIMES, &["300ms"]),
    ] });
}

/// A figure that the report will have.
struct Leaf<'a> {
    /// Its keys. A host's name may have dots, so the dotted path alone would not do.
    path: Vec<&'a str>,
    /// A value of its type.
    sample: &'a Value,
}

pub(super) fn read(entries: Vec<Entry<'_>>, scenario: &Scenario) -> Result<Vec<Expectation>> {
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    // It has all that the scenario's reports will have.
    let blank = Report::blank(scenario).to_json();
    let mut leaves = BTreeMap::new();
    collect(&blank, Vec::new(), &mut leaves);
    let mut seen = BTreeSet::new();
    let expectation = |entry: Entry<'_>| {
        let leaf = find(entry, &leaves)?;
        if !seen.insert(&leaf.path) {
            return Err(entry.repeated());
        }
        let path = leaf.path.iter().copied().map(String::from).collect();
        Ok(Expectation { path, wanted: wanted(entry.value(), leaf)? })
    };
    entries.into_iter().map(expectation).collect()
}

fn collect<'a>(value: &'a Value, path: Vec<&'a str>, leaves: &mut BTreeMap<String, Leaf<'a>>) {
    let Value::Object(object) = value else {
        leaves.insert(path.join("."), Leaf { path, sample: value });
        return;
    };
    for (key, value) in object {
        collect(value, [&path[..], &[key]].concat(), leaves);
    }
}

fn find<'a>(entry: Entry<'_>, leaves: &'a BTreeMap<String, Leaf<'a>>) -> Result<&'a Leaf<'a>> {
    let key = entry.key();
    let leaf = leaves.get(key).or_else(|| {
        let mut alike = leaves.iter().filter(|(path, _)| path.eq_ignore_ascii_case(key));
        alike.next().filter(|_| alike.next().is_none()).map(|(_, leaf)| leaf)
    });
    match leaf {
        Some(leaf) if matches!(leaf.path[..], ["passed" | "failures"]) => {
            let advice = "to expect a failure, give the workload an \"outcome\"";
            Err(entry.problem(format!("{} follows from the expectations; {advice}", quote(key))))
        }
        Some(leaf) => Ok(leaf),
        None => Err(entry.problem(unknown("report path", key, nearby(key, leaves)))),
    }
}

/// The paths that share the most leading keys with this one.
fn nearby<'a>(key: &str, leaves: &'a BTreeMap<String, Leaf<'_>>) -> Vec<&'a String> {
    let shared = |path: &str| {
        path.split('.').zip(key.split('.')).take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count()
    };
    let most = leaves.keys().map(|path| shared(path)).max();
    leaves.keys().filter(|path| Some(shared(path)) == most).collect()
}

fn wanted(node: Node<'_>, leaf: &Leaf<'_>) -> Result<Wanted> {
    let key = leaf.path.last().copied().unwrap_or_default();
    let parse = if key.ends_with("_ns") { units::nanoseconds } else { units::integer };
    let figure = |node: Node<'_>| node.within(node.quantity(parse)?, 0..=u64::MAX, "");
    Ok(Wanted::Exactly(match leaf.sample {
        _ if node.is_null() && matches!(key, "status" | "signal") => Value::Null,
        Value::Number(_) if node.is_object() => return range(node, figure),
        Value::Number(_) => figure(node)?.into(),
        Value::Bool(_) => node.flag()?.into(),
        Value::Array(_) if node.list()?.is_empty() => Value::Array(Vec::new()),
        Value::Array(_) => return Err(node.invalid("can only be expected to be empty: []")),
        _ if key == "outcome" => node.one_of("outcome", Outcome::ALL.iter())?.to_string().into(),
        _ => node.text()?.into(),
    }))
}

fn range(node: Node<'_>, figure: impl Fn(Node<'_>) -> Result<u64> + Copy) -> Result<Wanted> {
    let Range { min, max, .. } = Range::read(node)?;
    match (min.map(figure).transpose()?, max.map(figure).transpose()?) {
        (None, None) => Err(node.invalid("needs \"min\", \"max\" or both")),
        (Some(min), Some(max)) if min > max => Err(node.invalid("has its min above its max")),
        (min, max) => Ok(Wanted::Between { min, max }),
    }
}
