//! A fault or a fabric's keys on one line, as in `loss rate=0.01 after.nth=500`.

use serde_json::{Value, json};
use verbsim_sim::Fault;

use super::fault_keys;
use super::hosts::Hosts;
use super::node::Node;
use super::shape::Shape;
use super::suggest::quote;
use super::{syntax, units};
use crate::limits;
use crate::scenario::{Host, Parts};

/// A fault to inject into a run that has these hosts.
pub(crate) fn parse_fault(text: &str, hosts: &[Host], parts: &Parts) -> Result<Fault, String> {
    let json = fault_to_json(text)?.to_string();
    let read = |json| {
        let fault = fault_keys::Fault::read(Node::new("fault", &json))?;
        let mut hosts = Hosts::of(hosts.into());
        hosts.parts = parts.clone();
        super::faults::check_one(fault, &hosts)
    };
    syntax::parse(&json).and_then(read).map_err(|problem| problem.message)
}

/// The fault's object in a scenario. Only its form is checked.
pub(crate) fn fault_to_json(text: &str) -> Result<Value, String> {
    let mut words = rejoin(words(text)?).into_iter();
    let Some(name) = words.next().filter(|word| !word.contains('=')) else {
        return Err("a fault starts with its type, as in 'loss rate=0.01'".into());
    };
    with_pairs(json!({ "type": name }), words)
}

/// The object that `KEY=VALUE...` stands for.
pub(crate) fn pairs_to_json(text: &str) -> Result<Value, String> {
    with_pairs(json!({}), rejoin(words(text)?).into_iter())
}

fn with_pairs(mut object: Value, words: impl Iterator<Item = String>) -> Result<Value, String> {
    for word in words {
        let (key, value) = (word.split_once('='))
            .ok_or_else(|| format!("{} should be KEY=VALUE", quote(&word)))?;
        if key.split('.').count() > limits::NESTING {
            return Err(format!("a key is over the limit of {} levels", limits::NESTING));
        }
        let repeated = || format!("duplicate key {}; keep only one", quote(key));
        let mut slot = &mut object;
        for part in key.split('.') {
            if !slot.is_null() && !slot.is_object() {
                return Err(repeated());
            }
            slot = &mut slot[part.to_lowercase()];
        }
        if !slot.is_null() {
            return Err(repeated());
        }
        *slot = read_value(key, value)?;
    }
    Ok(object)
}

fn read_value(key: &str, text: &str) -> Result<Value, String> {
    if !text.starts_with(['[', '{', '"', '\'']) {
        // A host may be called `1`.
        let key = key.to_lowercase();
        let is_name =
            matches!(key.rsplit('.').next(), Some("id" | "host" | "from" | "to" | "switch"));
        let plain = text.parse::<Value>().ok().filter(|_| !is_name);
        return Ok(plain.unwrap_or_else(|| text.into()));
    }
    let parsed =
        syntax::parse(text).map_err(|why| format!("in {}: {}", quote(text), why.message))?;
    let node = Node::new("fault", &parsed);
    syntax::refuse_repeated_keys(node, str::to_lowercase).map_err(|why| why.message)?;
    Ok(node.to_json())
}

/// Joins what a space parted: `rate = 0.1` at its sign, and `by=10 ms` before its unit.
fn rejoin(words: Vec<&str>) -> Vec<String> {
    let mut joined: Vec<String> = Vec::new();
    for word in words {
        let is_pair = word.contains('=');
        let has_number = |last: &str| {
            last.split_once('=').is_some_and(|(_, value)| units::number(value).is_ok())
        };
        match joined.last_mut() {
            Some(last) if word.starts_with('=') || last.ends_with('=') && !is_pair => *last += word,
            Some(last) if units::is_unit(word) && has_number(last) => *last += word,
            _ => joined.push(word.into()),
        }
    }
    joined
}

/// Splits at white space that is outside all brackets and quotes.
fn words(text: &str) -> Result<Vec<&str>, String> {
    let (mut depth, mut quote, mut escaped) = (0usize, None, false);
    let ends_word = |c: char| {
        match (quote, c) {
            _ if escaped => escaped = false,
            (Some(_), '\\') => escaped = true,
            (Some(open), _) => quote = (open != c).then_some(open),
            (None, '"' | '\'') => quote = Some(c),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth = depth.saturating_sub(1),
            (None, _) => return depth == 0 && c.is_whitespace(),
        }
        false
    };
    let words = text.split(ends_word).filter(|word| !word.is_empty()).collect();
    if depth > 0 || quote.is_some() {
        return Err("a bracket or a quote is never closed".into());
    }
    Ok(words)
}
