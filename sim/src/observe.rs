//! Watching a run without changing it.

use std::fmt;

use verbsim_verbs::{AsyncEvent, CmEvent, Instant, LinkLayer, WorkCompletion};

use crate::wire::Packet;
use crate::{Decision, PacketKey, PacketKind};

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
    Decided {
        /// The copy's key.
        key: PacketKey,
        /// What becomes of it.
        fate: Fate,
    },
    /// A fault that is in force had a decision to make.
    Offered {
        /// The fault's id.
        fault: &'a str,
        /// What was to be decided.
        decision: &'a Decision,
        /// Whether the fault struck, rather than leave things harmless.
        taken: bool,
    },
    /// A port or queue pair refused a packet, or no port had its address.
    Discarded {
        /// The packet.
        packet: PacketView<'a>,
        /// Why.
        reason: &'a str,
    },
    /// An entry went into a completion queue.
    Completed {
        /// Where.
        host: &'a str,
        /// The entry.
        wc: &'a WorkCompletion,
    },
    /// A device raised an asynchronous event.
    Async {
        /// Where.
        host: &'a str,
        /// The event.
        event: AsyncEvent,
    },
    /// The connection manager raised an event.
    Cm {
        /// Where.
        host: &'a str,
        /// The event.
        event: &'a CmEvent,
    },
    /// A host crashed.
    Crashed {
        /// Which.
        host: &'a str,
        /// Whether it will come back.
        restarts: bool,
    },
    /// A crashed host came back.
    Restarted {
        /// Which.
        host: &'a str,
    },
}

bitflags::bitflags! {
    /// What the faults did to a packet. With no flag set, it arrives once, on time and in order.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
    pub struct Fate: u8 {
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

/// A packet on the wire.
#[derive(Clone, Copy)]
pub struct PacketView<'a> {
    pub(crate) packet: &'a Packet,
    pub(crate) link_layer: LinkLayer,
}

impl PacketView<'_> {
    /// Its kind.
    pub fn kind(&self) -> PacketKind {
        self.packet.kind()
    }

    /// Its payload, without padding.
    pub fn payload(&self) -> &[u8] {
        &self.packet.payload
    }

    /// Appends its bytes to `out`: from the LRH to the VCRC on InfiniBand, and the Ethernet frame
    /// without its FCS on RoCE.
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.packet.encode(self.link_layer, out);
    }
}

impl fmt::Debug for PacketView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Packet { dest_qpn, psn, payload, .. } = self.packet;
        write!(f, "{} to QP {dest_qpn}, PSN {psn}, {} bytes", self.kind(), payload.len())
    }
}
