//! A scenario, once it has been read and checked.

mod allow;
mod expectation;
mod fabric;
mod profiles;
mod workload;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use allow::Allow;
pub(crate) use allow::NEVER_FIRED;
pub(crate) use expectation::{Expectation, Wanted};
pub(crate) use fabric::{Fabric, Parts};
pub use profiles::Profiles;
use serde_json::{Value, json};
use verbsim_exec::{Clock, Inspection};
use verbsim_sim::{DeviceConfig, Fault, Profile};
use verbsim_verbs::Mtu;
use verbsim_view::Setup;
pub(crate) use workload::*;

/// Hosts, the workloads that they run, the faults that they meet, and what to expect.
///
/// It is plain data: threads can share one, and run it with different seeds.
#[derive(Debug, Clone)]
#[must_use]
pub struct Scenario {
    pub(crate) name: String,
    pub(crate) seed: u64,
    pub(crate) timeout: Duration,
    pub(crate) clock: Clock,
    pub(crate) fabric: Fabric,
    pub(crate) parts: Parts,
    pub(crate) profiles: Option<Profiles>,
    pub(crate) hosts: Vec<Host>,
    pub(crate) workloads: Vec<Workload>,
    pub(crate) faults: Faults,
    pub(crate) allow: Vec<Allow>,
    pub(crate) strict: bool,
    pub(crate) checked: bool,
    pub(crate) expect: Vec<Expectation>,
    pub(crate) stop: Arc<AtomicBool>,
    pub(crate) inspection: Inspection,
    /// Whether a debugger has the standard input, which a single program would otherwise read.
    pub(crate) spares_input: bool,
    /// The document that it was read from.
    pub(crate) source: Arc<Value>,
}

impl Scenario {
    /// The title of its report.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The seed that every random choice follows from.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// What the views of its runs start from.
    pub fn setup(&self) -> Setup {
        let ports = self.hosts.iter().flat_map(Host::port_names);
        Setup::new(&self.name, self.seed, self.fabric.link_layer, &Vec::from_iter(ports))
    }

    /// The adapters that its devices are like, unless they name their own.
    pub fn profiles(&self) -> Option<Profiles> {
        self.profiles
    }

    /// Whether it has faults, which only the simulator can inject.
    pub fn has_faults(&self) -> bool {
        !self.faults.list.is_empty()
    }

    /// Whether it has an `exec` workload.
    pub fn has_programs(&self) -> bool {
        self.workloads.iter().any(|workload| workload.exec().is_some())
    }

    /// Whether a second run does just what the first did, and nothing outside the simulation.
    pub fn is_repeatable(&self) -> bool {
        !self.has_programs() && self.clock == Clock::Virtual
    }

    /// Each word of its programs' commands, as the path that it would be.
    pub fn command_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.workloads.iter().filter_map(Workload::exec).flat_map(|settings| {
            let folder = settings.cwd.clone().unwrap_or_default();
            settings.argv.iter().map(move |word| folder.join(word))
        })
    }

    pub(crate) fn roles(&self) -> impl Iterator<Item = Role> {
        self.workloads.iter().enumerate().flat_map(|(workload, Workload { hosts, .. })| {
            hosts.iter().enumerate().map(move |(rank, &host)| Role { workload, rank, host })
        })
    }

    /// How many of its hosts there are, up to the last that takes part in a workload.
    pub fn hosts_in_use(&self) -> usize {
        self.active_hosts().last().map_or(0, |last| last + 1)
    }

    /// The hosts that take part in a workload.
    pub(crate) fn active_hosts(&self) -> BTreeSet<usize> {
        self.roles().map(|role| role.host).collect()
    }

    /// The document that it was read from, with every change since. Read again, that gives the same
    /// run. Comments are lost, and keys are in lower case.
    pub fn to_json(&self) -> Value {
        let mut json = Value::clone(&self.source);
        json["name"] = json!(self.name);
        json["seed"] = json!(self.seed);
        if self.strict {
            json["strict"] = json!(true);
        }
        if !self.checked {
            json["checker"] = json!(false);
        }
        if !self.allow.is_empty() {
            json["allow"] = self.allow.iter().map(ToString::to_string).collect();
        }
        json
    }

    verbsim_abi::setters! { self:
        /// Replaces the seed.
        with_seed(seed: u64) => self.seed = seed;
        /// Ends its runs and searches once `stop` is set. They then give what they have, marked as
        /// interrupted.
        until(stop: &Arc<AtomicBool>) => self.stop = Arc::clone(stop);
        /// Makes warnings fail the run.
        strict() => self.strict = true;
        /// Switches the checker off.
        unchecked() => self.checked = false;
        /// Leaves these findings out of the report.
        allowing(allow: Allow) => self.allow.push(allow);
        /// Replaces the title.
        named(name: String) => self.name = name;
    }

    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// Removes the faults and the expectations that name them, as real devices require.
    pub fn without_faults(mut self) -> Self {
        if let Some(keys) = Arc::make_mut(&mut self.source).as_object_mut() {
            keys.shift_remove("faults");
            if let Some(Value::Object(expect)) = keys.get_mut("expect") {
                expect.retain(|path, _| !path.to_ascii_lowercase().starts_with("faults."));
            }
        }
        Self { faults: Faults::default(), ..self }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Link {
    pub mtu: Mtu,
    pub latency: Duration,
    /// Bits a second.
    pub bandwidth: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Host {
    pub name: String,
    pub link: Link,
    pub memlock: Option<u64>,
    pub devices: Vec<Device>,
}

impl Host {
    pub fn port_count(&self) -> usize {
        self.devices.iter().map(|device| usize::from(device.ports)).sum()
    }

    /// Its ports, as `host/device:port`.
    pub fn port_names(&self) -> impl Iterator<Item = String> {
        self.devices.iter().flat_map(move |Device { name, ports, .. }| {
            (1..=*ports).map(move |port| format!("{}/{name}:{port}", self.name))
        })
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Device {
    pub name: String,
    pub ports: u8,
    pub profile: Option<Profile>,
    pub config: DeviceConfig,
}

impl Device {
    pub fn new(name: String, profile: Option<Profile>) -> Self {
        let config =
            profile.map_or_else(|| DeviceConfig::new(&name), |it| DeviceConfig::like(it, &name));
        Self { config, name, profile, ports: 1 }
    }
}

/// The faults, and what workloads must know of them to count fairly.
#[derive(Debug, Clone, Default)]
pub(crate) struct Faults {
    /// Each with its id.
    pub list: Vec<(String, Fault)>,
    /// How long they can hold one packet back, all together.
    pub longest_delay: Duration,
    /// The least bandwidth that they leave a link.
    pub slowest_link: Option<u64>,
    /// How many of them restart a host.
    pub restarts: u64,
}
