//! The devices and ports of a host, what they really offer, and which of them suit an application.
//!
//! Unlike the transports, these calls block: for some control calls, and with
//! [`Hints::destination`] for up to 2 s on each port.
//!
//! Queue sizes are what the device granted to a probe queue pair. The probe asks for 384 requests,
//! 4 scatter/gather entries and 64 inline bytes, or more if a hint does, and searches downwards if
//! the device refuses.

mod hints;
mod names;
mod probe;

use std::net::IpAddr;

use verbsim_verbs::{Context, GidEntry, Lid, LinkLayer, Mtu, PortState, QpCaps};

pub use self::hints::{Hint, Hints};
pub use self::names::{Capability, EndpointKind, Order};
use self::probe::Port;
use crate::Result;

/// One kind of endpoint on one port.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// `IB-` and the subnet prefix of the port's first GID. Ports of one subnet share it.
    pub fabric: String,
    /// The device's name, with `-dgram` after it for datagram endpoints.
    pub domain: String,
    /// The device's name, for [`Context::open`].
    pub device: String,
    /// The port, from 1.
    pub port: u8,
    /// InfiniBand or RoCE.
    pub link_layer: LinkLayer,
    /// The port's MTU.
    pub mtu: Mtu,
    /// The port's network interface.
    pub interface: Option<String>,
    /// The address by which the connection manager knows the port.
    pub ip: Option<IpAddr>,
    /// The port's LID.
    pub lid: Lid,
    /// The port's GIDs, each with its index.
    pub gids: Vec<(u8, GidEntry)>,
    /// The kind of endpoint.
    pub kind: EndpointKind,
    /// What it can do.
    pub capabilities: Vec<Capability>,
    /// Which operations it keeps in order.
    pub order: Vec<Order>,
    /// Its largest message, in bytes.
    pub max_message: usize,
    /// The sizes that the device granted to a probe queue pair.
    pub queues: QpCaps,
}

/// Why a device, a port or one kind of endpoint on it is not listed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exclusion {
    /// The device's name.
    pub device: String,
    /// The port, unless this is about the whole device.
    pub port: Option<u8>,
    /// The kind of endpoint, unless this is about the whole port.
    pub kind: Option<EndpointKind>,
    /// The hint that ruled it out, or `None` if it cannot be used at all.
    pub hint: Option<Hint>,
    /// What it offers instead, or what failed.
    pub reason: String,
}

verbsim_abi::prints!(Display for Exclusion: |it, f| {
    f.write_str(&it.device)?;
    it.port.iter().try_for_each(|port| write!(f, ":{port}"))?;
    it.kind.iter().try_for_each(|kind| write!(f, " {kind}"))?;
    match it.hint {
        Some(hint) => write!(f, " is ruled out by the hint {hint}: {}", it.reason),
        None => write!(f, " cannot be used: {}", it.reason),
    }
});

/// What was found. Both lists are empty on a host with no device.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Discovery {
    /// What matches the hints: those with an IP address first, and otherwise in the devices' order.
    pub entries: Vec<Entry>,
    /// All the rest.
    pub excluded: Vec<Exclusion>,
}

/// Looks at every device of the context's host.
pub fn discover(context: &Context, hints: &Hints) -> Result<Discovery> {
    Ok(discover_among(&context.devices()?, |name, port| context.open(name, port), hints))
}

/// Looks at the named devices, for a caller that has no context, as on a host that may have no
/// device. `open` works as [`Context::open`] does.
pub fn discover_among(
    devices: &[String],
    open: impl Fn(&str, Option<u8>) -> verbsim_verbs::Result<Context>,
    hints: &Hints,
) -> Discovery {
    let mut found = Discovery::default();
    for device in devices {
        let ports = || {
            hints.check_device(device)?;
            Ok(open(device, None)?.query_device()?.ports)
        };
        let ports = ports().unwrap_or_else(|why| {
            found.exclude(device, None, None, why);
            0
        });
        for number in 1..=ports {
            match open_port(|| open(device, Some(number)), number, hints) {
                Ok(port) => found.add(&port, hints),
                Err(why) => found.exclude(device, Some(number), None, why),
            }
        }
    }
    found.entries.sort_by_key(|entry| entry.ip.is_none());
    found
}

fn open_port(
    open: impl FnOnce() -> verbsim_verbs::Result<Context>,
    number: u8,
    hints: &Hints,
) -> Result<Port, Objection> {
    hints.check_port_number(number)?;
    let port = Port::query(open()?)?;
    if port.attr.state != PortState::Active {
        return Err(Objection { hint: None, reason: format!("the port is {}", port.attr.state) });
    }
    hints.check_port(&port).map(|()| port)
}

impl Discovery {
    fn add(&mut self, port: &Port, hints: &Hints) {
        for &kind in EndpointKind::ALL {
            let entry = || {
                hints.check_kind(kind)?;
                let entry = port.probe(kind, hints)?;
                hints.check_entry(&entry).map(|()| entry)
            };
            match entry() {
                Ok(entry) => self.entries.push(entry),
                Err(why) => {
                    self.exclude(port.context.name(), Some(port.context.port()), Some(kind), why);
                }
            }
        }
    }

    fn exclude(
        &mut self,
        device: &str,
        port: Option<u8>,
        kind: Option<EndpointKind>,
        why: Objection,
    ) {
        let Objection { hint, reason } = why;
        self.excluded.push(Exclusion { device: device.into(), port, kind, hint, reason });
    }
}

/// An [`Exclusion`], less what it is about.
struct Objection {
    hint: Option<Hint>,
    reason: String,
}

impl From<verbsim_verbs::Error> for Objection {
    fn from(error: verbsim_verbs::Error) -> Self {
        Self { hint: None, reason: error.to_string() }
    }
}
