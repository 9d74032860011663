//! All reading of input: from a file's bytes to a checked [`Scenario`].

mod error;
mod exec;
mod expect;
mod fault_text;
mod faults;
mod hosts;
mod node;
pub(crate) mod suggest;
pub(crate) mod text;
mod units;
mod words;
mod workloads;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

pub use error::InputError;
use error::Result;
pub(crate) use fault_text::{fault_to_json, parse_fault};
use hosts::Hosts;
use node::{Fields, Node};
use suggest::quote;
use verbsim_exec::Clock;

use crate::{Allow, Report, Scenario, VERSION};

/// Reads a time as scenarios write it, such as `10ms` or `1.5 min`.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    units::time(text).map_err(|complaint| format!("{} {complaint}", quote(text)))
}

/// Reads a size in bytes as scenarios write it, such as `64` or `4KiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let size = units::bytes(text).and_then(|n| n.try_into().map_err(|_| "is too large".into()));
    size.map_err(|complaint| format!("{} {complaint}", quote(text)))
}

pub(crate) fn scenario(origin: &str, bytes: &[u8]) -> Result<Scenario, InputError> {
    let text = text::decode(origin, bytes)?;
    let read = |root| {
        let root = Node::new("scenario", &root);
        let (mut scenario, expect) = root.object(|fields| top_level(fields, origin))?;
        if let Some(node) = expect {
            scenario.expect = expect::read(node, &Report::blank(&scenario))?;
        }
        Ok(scenario)
    };
    text::parse(&text).and_then(read).map_err(|problem| InputError::at(origin, &text, problem))
}

/// Leaves `expect` for later: its paths would only seem wrong if another key here were misspelt.
fn top_level<'a>(fields: &mut Fields<'a>, origin: &str) -> Result<(Scenario, Option<Node<'a>>)> {
    fields.optional("version", version)?;
    let stem = Path::new(origin).file_stem().and_then(|stem| stem.to_str());
    let name = fields.optional("name", Node::text)?.or(stem).unwrap_or(origin).into();
    fields.optional("description", Node::text)?;
    let seed = fields.optional("seed", |node| node.integer(0..=u64::MAX))?.unwrap_or(1);
    let timeout = fields.optional("timeout", Node::span)?.unwrap_or(Duration::from_secs(600));
    let clocks = [("virtual", Clock::Virtual), ("real", Clock::Real)];
    let clock =
        fields.optional("clock", |n| n.keyword("clock", &clocks))?.unwrap_or(Clock::Virtual);
    let fabric = fields.optional("fabric", hosts::fabric)?.unwrap_or_default();
    let hosts = Hosts::read(fields.required("hosts")?, &fabric)?;
    let workloads = workloads::read(fields.required("workloads")?, &hosts, timeout)?;
    let faults = fields.optional("faults", |node| faults::read(node, &hosts))?.unwrap_or_default();
    let allow = fields.optional("allow", allow)?.unwrap_or_default();
    let strict = fields.optional("strict", Node::flag)?.unwrap_or(false);
    let checked = fields.optional("checker", Node::flag)?.unwrap_or(true);
    let expect = fields.take("expect");
    // Editors find their schema by it.
    fields.optional("$schema", Node::text)?;
    let scenario = Scenario {
        name,
        seed,
        timeout,
        clock,
        sink: None,
        link_layer: fabric.link_layer,
        hosts: hosts.list,
        workloads,
        faults,
        allow,
        strict,
        checked,
        source: fields.node().to_json().into(),
        expect: Vec::new(),
    };
    Ok((scenario, expect))
}

fn version(node: Node<'_>) -> Result<()> {
    if node.quantity(units::integer)? == VERSION.into() {
        return Ok(());
    }
    Err(node.invalid(format!("is not supported; this verbsim reads version {VERSION}")))
}

fn allow(node: Node<'_>) -> Result<Vec<Allow>> {
    let rules = if node.is_list() { node.list()? } else { vec![node] };
    rules.into_iter().map(|rule| rule.text()?.parse().map_err(|why| rule.problem(why))).collect()
}

/// Looks an object's `type` up in a table.
fn typed<T: Copy>(
    fields: &mut Fields<'_>,
    thing: &str,
    types: &[(&'static str, T)],
) -> Result<(&'static str, T)> {
    let choices: Vec<_> = types.iter().map(|entry| (entry.0, *entry)).collect();
    fields.required("type")?.keyword(&format!("{thing} type"), &choices)
}

/// The ids taken so far, among workloads or among faults.
#[derive(Default)]
struct Ids(BTreeSet<String>);

impl Ids {
    fn claim(&mut self, fields: &mut Fields<'_>, default: String) -> Result<String> {
        let (node, id) = match fields.take("id") {
            Some(node) => (node, node.name(&['.'])?.into()),
            None => (fields.node(), default),
        };
        if self.0.insert(id.clone()) {
            return Ok(id);
        }
        Err(node.problem(format!("duplicate id {}; give each an \"id\" of its own", quote(&id))))
    }
}
