//! Watching a run without changing it.

mod packet;
mod switch;
mod trace;

pub use packet::{CmHeaders, Headers, Nak, PacketView};
pub use switch::Switch;
pub(crate) use trace::Trace;
use verbsim_verbs::{AsyncEvent, CmEvent, Instant, Qpn, WorkCompletion};

use crate::id::DeviceId;
use crate::topology::Topology;
use crate::{Decision, Finding, PacketKey};

/// Is told what happens in a run. A closure of the same shape is one.
///
/// It runs inside the simulator, so it must not call a simulated device or drop a handle.
pub trait Observer {
    /// Something happened at the simulated time `at`.
    fn observe(&mut self, at: Instant, event: &Event<'_>);
}

impl<F: FnMut(Instant, &Event<'_>)> Observer for F {
    fn observe(&mut self, at: Instant, event: &Event<'_>) {
        self(at, event);
    }
}

/// What an [`Observer`] sees. Hosts are given by name.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A port transmitted a packet: once for each, whatever becomes of it.
    Transmitted(PacketView<'a>),
    /// The faults decided what becomes of one receiver's copy of a packet.
    #[non_exhaustive]
    Decided {
        /// The copy's key.
        key: PacketKey,
        /// What becomes of it.
        fate: Fate,
        /// The id of the fault that drops or corrupts it.
        lost_to: Option<&'a str>,
    },
    /// A copy of a packet reached a port, which may yet discard it.
    Arrived(PacketView<'a>),
    /// A port could not transmit a packet.
    #[non_exhaustive]
    Unsent {
        /// The packet.
        packet: PacketView<'a>,
        /// Why not.
        reason: &'a str,
    },
    /// An RC requester's timer ran out.
    #[non_exhaustive]
    TimedOut {
        /// Where.
        host: &'a str,
        /// On which device.
        adapter: Adapter,
        /// Its queue pair.
        qpn: Qpn,
    },
    /// The checker made a finding that is no repeat. Some are made only once the run is over, and
    /// some are replaced by a graver one: [`Sim::findings`](crate::Sim::findings) has the last word.
    Found(&'a Finding),
    /// A fault that is in force had a decision to make.
    #[non_exhaustive]
    Offered {
        /// The fault's id.
        fault: &'a str,
        /// What was to be decided.
        decision: &'a Decision,
        /// Whether the fault struck, rather than leave things harmless.
        taken: bool,
    },
    /// A fault took the processor from a thread. It follows the [offer](Self::Offered) that was taken.
    Switched(&'a Switch),
    /// A port or queue pair refused a packet, or no port had its address.
    #[non_exhaustive]
    Discarded {
        /// The packet.
        packet: PacketView<'a>,
        /// Why.
        reason: &'a str,
    },
    /// An entry went into a completion queue.
    #[non_exhaustive]
    Completed {
        /// Where.
        host: &'a str,
        /// On which device.
        adapter: Adapter,
        /// The entry.
        wc: &'a WorkCompletion,
    },
    /// A device raised an asynchronous event.
    #[non_exhaustive]
    Async {
        /// Where.
        host: &'a str,
        /// On which device.
        adapter: Adapter,
        /// The queue pair, if it is about one.
        qpn: Option<Qpn>,
        /// The event.
        event: AsyncEvent,
    },
    /// The connection manager raised an event.
    #[non_exhaustive]
    Cm {
        /// Where.
        host: &'a str,
        /// The event.
        event: &'a CmEvent,
        /// Its id's communication ID, as in [`CmHeaders`].
        comm_id: u32,
    },
    /// A host crashed.
    #[non_exhaustive]
    Crashed {
        /// Which.
        host: &'a str,
        /// Whether it will come back.
        restarts: bool,
    },
    /// A crashed host came back.
    #[non_exhaustive]
    Restarted {
        /// Which.
        host: &'a str,
    },
}

bitflags::bitflags! {
    /// What the faults did to a packet. With no flag set, it arrives once, on time and in order.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
    pub struct Fate: u16 {
        /// It never arrives.
        const DROPPED = 1;
        /// It arrives twice.
        const DUPLICATED = 1 << 1;
        /// Later packets may pass it.
        const REORDERED = 1 << 2;
        /// It is late.
        const DELAYED = 1 << 3;
        /// It fails its ICRC.
        const CORRUPTED = 1 << 4;
    }
}

/// One device of one host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Adapter {
    /// The host's number, from 1.
    pub host: u16,
    /// Which of that host's devices it is, from 0.
    pub device: u8,
}

impl Adapter {
    pub(crate) fn of(topology: &Topology, device: DeviceId) -> Self {
        let host = topology[device].host;
        Self { host: host.number(), device: (device.0 - topology[host].devices.start) as u8 }
    }
}
