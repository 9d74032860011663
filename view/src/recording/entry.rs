//! What a recording keeps of one event.

use smallvec::SmallVec;
use verbsim_sim::{Adapter, Decision, Fate, Headers, PacketKind, PacketView, Packets, Switch};
use verbsim_verbs::{
    AsyncEvent, AsyncEventKind, CmEventKind, Instant, Psn, QpType, Qpn, WcOpcode, WcStatus,
};

use super::receivers::{End, Receivers};

/// The most copies of one multicast that are kept in full, of those that met no fault and of all.
const MOST_COPIES: [usize; 2] = [12, 24];

pub(crate) struct Entry {
    /// Its place among the entries of its lane.
    pub index: u64,
    /// Its place among those of all lanes.
    pub order: u64,
    /// How many packets had been transmitted, itself included. Packets are found by it.
    pub packets: u64,
    pub at: Instant,
    pub what: What,
}

pub(crate) enum What {
    Packet(Packet),
    Timeout(Qp),
    Completion(Completion),
    Cm { host: u16, kind: CmEventKind, status: i32, comm_id: u32 },
    Async { host: u16, qpn: Option<Qpn>, event: AsyncEvent },
    Decision { host: u16, fault: Box<str>, decision: Decision },
    Preemption { host: u16, switch: Box<Switch> },
    Crash { host: u16 },
    Restart { host: u16 },
}

/// A queue pair.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Qp {
    pub adapter: Adapter,
    pub qpn: Qpn,
}

/// One completion, or several alike that came together.
pub(crate) struct Completion {
    pub qp: Qp,
    /// A completion that failed has no opcode.
    pub result: Result<WcOpcode, WcStatus>,
    pub len: Option<u32>,
    /// The first one's.
    pub wr_id: u64,
    pub count: u64,
}

pub(crate) struct Packet {
    pub number: Option<u64>,
    pub kind: PacketKind,
    pub headers: Headers,
    pub bytes: usize,
    pub attempt: u32,
    pub from: (Adapter, u8),
    pub to: Option<(Adapter, u8)>,
    pub deliveries: SmallVec<[Delivery; 1]>,
    /// The copies for which `deliveries` had no room.
    pub others: Option<Box<Receivers>>,
    /// Of a multicast: how many copies the switch made, and how many of them were lost.
    pub copies: (u32, u32),
    pub followers: Option<Box<Followers>>,
}

/// The packets just after one that was lost or discarded, which ended the same way. A whole window
/// does at each retry, and one entry for each would push out the retries before.
#[derive(Default)]
pub(crate) struct Followers {
    pub count: u64,
    pub last_psn: Psn,
    pub last_at: Instant,
    pub are_of_its_kind: bool,
    /// Those that dropped some of them, but not the first.
    pub other_faults: Vec<Box<str>>,
}

/// What became of one receiver's copy.
#[derive(Default)]
pub(crate) struct Delivery {
    /// None if it was for nobody.
    pub host: Option<u16>,
    pub fate: Fate,
    pub fault: Option<Box<str>>,
    pub arrived: Option<Instant>,
    /// A duplicate arrives twice, and may be discarded once.
    pub arrivals: u8,
    pub discards: u8,
    pub reason: Option<Box<str>>,
}

impl Entry {
    /// The index of the next, unless that was left out.
    pub fn next_index(&self) -> u64 {
        self.index + if let What::Packet(packet) = &self.what { packet.count() } else { 1 }
    }
}

impl Packet {
    pub fn new(view: &PacketView<'_>) -> Self {
        Self {
            number: view.number(),
            kind: view.kind(),
            headers: view.headers(),
            bytes: view.payload().len(),
            attempt: view.attempt(),
            from: view.sender(),
            to: view.receiver(),
            deliveries: SmallVec::new(),
            others: None,
            copies: (0, 0),
            followers: None,
        }
    }

    pub fn is_data(&self) -> bool {
        Packets::Data.contains(self.kind)
    }

    /// An ACK only takes its count of attempts from what it answers.
    pub fn is_resent(&self) -> bool {
        self.attempt > 0 && !Packets::Ack.contains(self.kind)
    }

    pub fn is_datagram(&self) -> bool {
        self.headers.transport == QpType::Ud && self.headers.cm.is_none()
    }

    /// How many packets it stands for.
    pub fn count(&self) -> u64 {
        1 + self.followers.as_ref().map_or(0, |it| it.count)
    }

    /// Takes the next packet among its followers, if that ended as it did.
    pub fn absorb(&mut self, next: &Self, at: Instant) -> bool {
        let ([own], [other]) = (&self.deliveries[..], &next.deliveries[..]) else { return false };
        let last_psn = self.followers.as_ref().map_or(self.headers.psn, |it| it.last_psn);
        let is_over = own.fate == Fate::DROPPED || own.fate.is_empty() && own.reason.is_some();
        let course = |it: &Self| (it.from, it.attempt, it.is_data(), it.number.is_some());
        let is_alike = course(self) == course(next)
            && (own.host, own.fate, &own.reason) == (other.host, other.fate, &other.reason)
            && (self.headers.src_qpn, last_psn + 1) == (next.headers.src_qpn, next.headers.psn);
        if !is_over || !is_alike || !self.is_data() || self.headers.group.is_some() {
            return false;
        }
        let first = || Box::new(Followers { are_of_its_kind: true, ..Followers::default() });
        let followers = self.followers.get_or_insert_with(first);
        (followers.last_psn, followers.last_at) = (next.headers.psn, at);
        followers.count += 1;
        followers.are_of_its_kind &= self.kind == next.kind;
        if let Some(fault) = &other.fault
            && other.fault != own.fault
            && !followers.other_faults.contains(fault)
        {
            followers.other_faults.push(fault.clone());
        }
        true
    }

    /// The copy for this host, which is added if there is room.
    pub fn delivery(&mut self, host: Option<u16>, is_harmed: bool) -> Option<&mut Delivery> {
        let index = self.deliveries.iter().position(|it| it.host == host);
        if index.is_some() || self.deliveries.len() >= MOST_COPIES[usize::from(is_harmed)] {
            return self.deliveries.get_mut(index?);
        }
        let arrivals = host.is_some_and(|host| self.has_reached_other(host)).into();
        self.deliveries.push(Delivery { host, arrivals, ..Delivery::default() });
        self.deliveries.last_mut()
    }

    pub fn has_reached_other(&self, host: u16) -> bool {
        self.others.as_ref().and_then(|it| it.get(host)).is_some_and(|end| end != End::Lost)
    }

    /// Notes the end of a copy for which there is no room.
    pub fn note_other(&mut self, host: u16, end: End) {
        self.others.get_or_insert_default().set(host, end);
    }

    /// How each copy ended, and on which host.
    pub fn ends(&self) -> impl Iterator<Item = (Option<u16>, End)> {
        let others = self.others.iter().flat_map(|it| it.iter());
        let kept = self.deliveries.iter().map(|it| (it.host, End::of(it)));
        kept.chain(others.map(|(host, end)| (Some(host), end)))
    }
}

impl What {
    /// Whether it tells a program that something has failed. A flush only follows from that, or
    /// from an orderly close.
    pub fn is_failure(&self) -> bool {
        use AsyncEventKind::*;
        use CmEventKind::*;
        match self {
            Self::Completion(it) => it.result.is_err_and(|status| status != WcStatus::Flushed),
            Self::Cm { kind, .. } => matches!(
                kind,
                AddrError
                    | RouteError
                    | ConnectError
                    | Unreachable
                    | Rejected
                    | DeviceRemoval
                    | MulticastError
            ),
            Self::Async { event, .. } => matches!(
                event.kind,
                CqError | QpFatal | QpRequestError | QpAccessError | DeviceFatal | SrqError
            ),
            Self::Decision { decision, .. } => decision.quirk().is_none(),
            Self::Crash { .. } => true,
            Self::Packet(_) | Self::Timeout(_) | Self::Preemption { .. } | Self::Restart { .. } => {
                false
            }
        }
    }
}
