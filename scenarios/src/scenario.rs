//! A scenario, once it has been read and checked.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use verbsim_exec::Clock;
use verbsim_sim::{DeviceConfig, Fault, Network};
use verbsim_verbs::{LinkLayer, Mtu};

use crate::bundled::BUNDLED;
use crate::input::{self, InputError, suggest};
use crate::report::{Allow, Expectation};
use crate::run::Sink;
use crate::workload::Workload;

/// Hosts, the workloads that they run, the faults that they meet, and what to expect.
///
/// It is plain data: threads can share one, and run it with different seeds.
#[derive(Debug, Clone)]
pub struct Scenario {
    pub(crate) name: String,
    pub(crate) seed: u64,
    pub(crate) timeout: Duration,
    pub(crate) clock: Clock,
    pub(crate) link_layer: LinkLayer,
    pub(crate) network: Network,
    pub(crate) management: bool,
    pub(crate) hosts: Vec<Host>,
    pub(crate) workloads: Vec<Workload>,
    pub(crate) faults: Faults,
    pub(crate) allow: Vec<Allow>,
    pub(crate) strict: bool,
    pub(crate) checked: bool,
    pub(crate) expect: Vec<Expectation>,
    pub(crate) sink: Option<Sink>,
    pub(crate) stop: Arc<AtomicBool>,
    /// The document that it was read from.
    pub(crate) source: Arc<serde_json::Value>,
}

impl Scenario {
    /// Reads a file or, if there is no file of that name, a [bundled](Self::bundled) scenario.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, InputError> {
        let path = path.as_ref();
        let origin = &path.display().to_string();
        if let Ok(text) = Self::bundled_text(origin)
            && !path.is_file()
        {
            return Self::parse(origin, text.as_bytes());
        }
        match input::text::read(path) {
            Ok(bytes) => Self::parse(origin, &bytes),
            Err(error) if error.kind() == ErrorKind::NotFound && !origin.contains('/') => {
                let advice = suggest::advice(origin, Self::bundled());
                Err(InputError::new(origin, format!("no such file or bundled scenario; {advice}")))
            }
            Err(error) => Err(InputError::new(origin, format!("cannot read it: {error}"))),
        }
    }

    /// Reads a scenario from the bytes of a file. Errors call the file `origin`.
    pub fn parse(origin: &str, bytes: &[u8]) -> Result<Self, InputError> {
        input::scenario(origin, bytes)
    }

    /// The names of the scenarios that are built in.
    pub fn bundled() -> impl Iterator<Item = &'static str> {
        BUNDLED.iter().map(|(name, _)| *name)
    }

    /// The file of a scenario that is built in.
    pub fn bundled_text(name: &str) -> Result<&'static str, InputError> {
        let found = BUNDLED.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, text)| *text).ok_or_else(|| {
            let advice = suggest::advice(name, Self::bundled());
            InputError::new(name, format!("no such bundled scenario; {advice}"))
        })
    }

    /// A file to start from, with comments that explain it. It passes as it is.
    pub fn starter() -> &'static str {
        include_str!("starter.jsonc")
    }

    /// The JSON Schema of scenario files, for editors.
    pub fn schema() -> serde_json::Value {
        input::schema()
    }

    /// The title of its report.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The seed that every random choice follows from.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The simulated fabric's link layer.
    pub fn link_layer(&self) -> LinkLayer {
        self.link_layer
    }

    /// Whether it has faults, which only the simulator can inject.
    pub fn has_faults(&self) -> bool {
        !self.faults.list.is_empty()
    }

    /// Replaces the seed.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Ends its runs and searches once `stop` is set. They then give what they have, marked as
    /// interrupted.
    #[must_use]
    pub fn until(self, stop: &Arc<AtomicBool>) -> Self {
        Self { stop: Arc::clone(stop), ..self }
    }

    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// Makes warnings fail the run.
    #[must_use]
    pub fn strict(self) -> Self {
        Self { strict: true, ..self }
    }

    /// Switches the checker off.
    #[must_use]
    pub fn unchecked(self) -> Self {
        Self { checked: false, ..self }
    }

    /// Leaves these findings out of the report.
    #[must_use]
    pub fn allowing(mut self, allow: Allow) -> Self {
        self.allow.push(allow);
        self
    }

    /// Removes the faults, as real devices require.
    #[must_use]
    pub fn without_faults(mut self) -> Self {
        crate::source::remove_faults(Arc::make_mut(&mut self.source));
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
    pub config: DeviceConfig,
}

impl Device {
    pub fn new(name: String) -> Self {
        Self { config: DeviceConfig::new(&name), name, ports: 1 }
    }
}

/// The faults, and what workloads must know of them to count fairly.
#[derive(Debug, Clone, Default)]
pub(crate) struct Faults {
    /// Each with its id.
    pub list: Vec<(String, Fault)>,
    /// How long they can hold one packet back, all together.
    pub longest_delay: Duration,
    /// How many of them restart a host.
    pub restarts: u64,
}
