//! All reading of input: from a file's bytes to a checked [`Scenario`].

mod bundled;
mod content;
mod devices;
mod error;
mod exec;
mod expect;
mod fault_keys;
mod fault_text;
mod faults;
mod hosts;
mod load;
mod node;
mod object;
mod scalars;
mod schema;
mod shape;
pub(crate) mod suggest;
mod switches;
mod syntax;
mod text;
mod units;
mod words;
mod workload_keys;
mod workloads;

use std::collections::BTreeSet;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

pub use content::Content;
pub use error::InputError;
use error::Result;
use expect::Expectations;
pub(crate) use fault_text::parse_fault;
use hosts::{Fabric, HostList, Hosts};
use node::Node;
use object::keys;
use scalars::{Flag, Integer, Span, Text};
use serde_json::json;
use shape::{List, OneOrList, as_printed, keywords, shapes};
use suggest::quote;
pub(crate) use text::Stored;
use verbsim_exec::Clock;
use verbsim_sim::SimError;

use crate::{Allow, Profiles, Scenario, VERSION, limits, scenario};

keys! {
    #[allow(dead_code, reason = "the version, the description and `$schema` are only checked")]
    struct File {
        /// The version of this format.
        version: Option<Version>,
        /// The title of the report. By default, the file's name.
        name: Option<Text>,
        /// For readers of the file.
        description: Option<Text>,
        /// Every random choice follows from it.
        seed: Integer<u64, 0, { u64::MAX }> = 1,
        /// The simulated time at which unfinished workloads end with the outcome `timeout`.
        timeout: Span = "10min",
        /// With `real`, the fabric follows the wall clock, and nothing replays.
        clock: ClockName = "virtual",
        /// What holds for each host that does not say otherwise.
        fabric: Fabric<'a> = {},
        /// Names and objects, or a count, which gives host1 to hostN.
        hosts: HostList,
        /// What the hosts run.
        workloads: List<workload_keys::Workload<'a>, 1, { limits::PARTICIPANTS }>,
        /// What goes wrong, and when.
        faults: List<fault_keys::Fault<'a>, 0, { limits::FAULTS }> = [],
        /// The rules whose findings to leave out, or `all`.
        allow: OneOrList<Rule, 0> = [],
        /// Whether warnings fail the run.
        strict: Flag = false,
        /// Whether to look for misuse of the verbs.
        checker: Flag = true,
        /// Dotted paths into the report, each with its value, or with `min`, `max` or both.
        expect: Expectations = {},
        /// Where an editor finds this schema.
        schema as "$schema": Option<Text>,
    }
}

shapes! {
    Version: () = version, json!({ "anyOf": [{ "const": VERSION }, schema::quoted_number()] });
}

keywords! {
    ClockName: Clock = "clock", [("virtual", Clock::Virtual), ("real", Clock::Real)];
    Rule: Allow = "rule", as_printed(Allow::all());
}

/// Reads a whole number as scenarios write it, such as `1000`, `1e3` or `0x3E8`.
pub fn parse_integer(text: &str) -> Result<u64, String> {
    narrowed(text, units::integer(text))
}

/// Reads a size in bytes as scenarios write it, such as `64` or `4KiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    narrowed(text, units::bytes(text))
}

/// Reads a time as scenarios write it, such as `10ms` or `1.5 min`.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    units::time(text).map_err(|complaint| format!("{} {complaint}", quote(text)))
}

fn narrowed(text: &str, read: Result<u128, String>) -> Result<u64, String> {
    let number = read.and_then(|n| n.try_into().map_err(|_| "is too large".into()));
    number.map_err(|complaint| format!("{} {complaint}", quote(text)))
}

impl File<'_> {
    /// Checks the keys against each other.
    fn check(self, origin: &str) -> Result<Scenario> {
        let stem = Path::new(origin).file_stem().and_then(|stem| stem.to_str());
        let mut hosts = Hosts::new(self.hosts, &self.fabric)?;
        let (blamed, switches) = self.fabric.switching.switches().unzip();
        let fabric = scenario::Fabric {
            link_layer: self.fabric.link_layer_for(&hosts)?,
            network: self.fabric.network_for(&hosts)?,
            management: self.fabric.management_for(&hosts)?,
            link: self.fabric.link(),
            full_gid_tables: self.fabric.gid_table,
            switches,
        };
        let impossible =
            |why: SimError| blamed.unwrap_or(self.fabric.node).problem(why.to_string());
        hosts.parts = fabric.parts(&hosts.list).map_err(impossible)?;
        let mut scenario = Scenario {
            name: self.name.or(stem).unwrap_or(origin).into(),
            seed: self.seed,
            timeout: self.timeout,
            clock: self.clock,
            stop: Default::default(),
            fabric,
            profiles: self.fabric.profile,
            workloads: workloads::check(self.workloads, &hosts, self.timeout)?,
            faults: faults::check(self.faults, &hosts)?,
            hosts: hosts.list,
            parts: hosts.parts,
            allow: self.allow,
            strict: self.strict,
            checked: self.checker,
            inspection: Default::default(),
            spares_input: false,
            source: self.node.to_json().into(),
            expect: Vec::new(),
        };
        scenario.expect = expect::read(self.expect, &scenario)?;
        Ok(scenario)
    }
}

impl FromStr for Allow {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = || Self::all().map(|Self(rule)| rule);
        let found = known().find(|rule| rule.eq_ignore_ascii_case(name.trim()));
        found.map(Self).ok_or_else(|| suggest::unknown("rule", name, known()))
    }
}

impl FromStr for Profiles {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::choices().find(|it| it.to_string().eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| {
            suggest::unknown("profile", name, Self::choices().map(|it| it.to_string()))
        })
    }
}

fn version(node: Node<'_>) -> Result<()> {
    if node.quantity(units::integer)? == VERSION.into() {
        return Ok(());
    }
    Err(node.invalid(format!("is not supported; this verbsim reads version {VERSION}")))
}

/// The ids taken so far, among workloads or among faults.
#[derive(Default)]
struct Ids(BTreeSet<String>);

impl Ids {
    /// Takes the id that an object was given, or else the default.
    fn claim(
        &mut self,
        object: Node<'_>,
        given: Option<(Node<'_>, &str)>,
        default: &str,
    ) -> Result<String> {
        let (node, id) = given.unwrap_or((object, default));
        if self.0.insert(id.into()) {
            return Ok(id.into());
        }
        Err(node.problem(format!("duplicate id {}; give each an \"id\" of its own", quote(id))))
    }
}
