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
    /// The seed has drawn the start of a fault that was given a range for it.
    #[non_exhaustive]
    Drawn {
        /// The fault's id.
        fault: &'a str,
        /// When it will start.
        start: Instant,
    },
    /// A fault took the processor from a thread. It follows the [offer](Self::Offered) that was taken.
    Switched(&'a Switch),
    /// A port or queue pair refused a packet, no port had its address, or it was lost among the switches.
    #[non_exhaustive]
    Discarded {
        /// The packet.
        packet: PacketView<'a>,
        /// Why.
        reason: &'a str,
    },
    /// A switch has queued a packet for a link, or either end has begun to send one on it.
    #[non_exhaustive]
    Queue {
        /// Where.
        hop: Hop,
        /// The packet's bytes if it is being sent, or else 0.
        sent: u64,
        /// The bytes that now wait for the link.
        waiting: u64,
    },
    /// Flow control stops a priority on a link, or lets it go on.
    #[non_exhaustive]
    Paused {
        /// What may not send.
        hop: Hop,
        /// The names of its sender and its receiver.
        ends: &'a [String; 2],
        /// From 0 to 7.
        priority: u8,
        /// Which of the two.
        is_paused: bool,
    },
    /// A link of a switch goes down, or comes up.
    #[non_exhaustive]
    Link {
        /// Its place in [`Stats::links`](crate::Stats::links).
        link: usize,
        /// As in `leaf1-spine1`.
        name: &'a str,
        /// Which of the two.
        is_up: bool,
    },
    /// The queues for these links wait for each other, in this order, for ever.
    Deadlocked(&'a [Hop]),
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

/// One direction of a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Hop {
    /// Its place in [`Stats::links`](crate::Stats::links).
    pub link: usize,
    /// Which of its ends sends: 0 or 1.
    pub from: usize,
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
