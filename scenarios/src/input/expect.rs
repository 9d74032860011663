//! Reading `expect`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::error::Result;
use super::node::{Entry, Node};
use super::suggest::{quote, unknown};
use super::units;
use crate::report::{Expectation, Wanted};
use crate::{Outcome, Report};

/// A figure that the report will have.
struct Leaf<'a> {
    /// Its keys. A host's name may have dots, so the dotted path alone would not do.
    path: Vec<&'a str>,
    /// A value of its type.
    sample: &'a Value,
}

/// `blank` has all that the scenario's reports will have.
pub(super) fn read(node: Node<'_>, blank: &Report) -> Result<Vec<Expectation>> {
    let blank = blank.to_json();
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
    node.entries()?.into_iter().map(expectation).collect()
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
    match node
        .object(|fields| Ok((fields.optional("min", figure)?, fields.optional("max", figure)?)))?
    {
        (None, None) => Err(node.invalid("needs \"min\", \"max\" or both")),
        (Some(min), Some(max)) if min > max => Err(node.invalid("has its min above its max")),
        (min, max) => Ok(Wanted::Between { min, max }),
    }
}
