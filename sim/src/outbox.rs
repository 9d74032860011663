//! What the layers leave for those above them. The world empties it after each step.

use std::borrow::Cow;
use std::net::IpAddr;
use std::time::Duration;

use smallvec::SmallVec;
use verbsim_verbs::raw::{
    AhHandle, CmIdHandle, CqHandle, QpHandle, SendOp, Sge, SrqHandle, ThreadHandle,
};
use verbsim_verbs::{
    Access, AhAttr, CmEventKind, Error, Gid, Instant, JoinMode, Lid, Mtu, Notify, Psn, QKey,
    QpAttr, QpState, Qpn, RemoteAddr, RnrTimer, WcStatus,
};

use crate::clock::Ticket;
use crate::id::{CallSite, Caller, FaultId, HostId, LinkId, PortId, ProcessId, Site, SwitchId};
use crate::topology::{End, Target};
use crate::wire::{Discard, Packet, Traits, Transport};
use crate::{Call, PacketKind};

#[derive(Default)]
pub(crate) struct Outbox {
    /// For the checker.
    pub events: Vec<Event>,
    /// For the hosts' threads.
    pub wakeups: Vec<Wakeup>,
}

/// Something has happened that threads of a process may be looking for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wakeup {
    pub process: ProcessId,
    pub audience: Audience,
    pub ticket: Ticket,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    /// Only polling shows it, as with a completion or a change of memory.
    Pollers,
    /// It can only end a wait, as an acknowledgement does.
    Waiters,
    All,
}

/// Something that happened in a step. The checker reads it once the step is over, so it carries
/// whatever the rest of the step may change. A request that goes well makes none of its own.
#[derive(Debug)]
pub(crate) enum Event {
    /// A copy of a packet, for the port `to` if it had one, had no effect.
    Dropped {
        packet: Header,
        to: Option<PortId>,
        why: Why,
    },
    /// The same for TCP or UDP, between two ports. It got no further than `at`.
    IpDropped {
        kind: PacketKind,
        ends: [PortId; 2],
        at: PortId,
        why: Why,
    },
    /// Packets wait for a link that will stay paused.
    Jammed(Jam),
    /// The switch copies a datagram to a group.
    Multicast {
        group: Gid,
        from: PortId,
    },
    /// A port has given up this LID, or this index of its GID.
    AddressChanged {
        port: PortId,
        lid: Lid,
        gid_index: u8,
    },

    Refused(Caller, Call, Error),
    /// The same for a call, by its C name, that got no further than an unmodified program's library.
    RefusedOutside(Caller, Cow<'static, str>, Error),
    Destroyed(Grave),
    /// An address handle is destroyed under a send of this queue pair, which this line posted.
    AhInUse(AhHandle, QpHandle, Site),
    /// A queue pair that is being destroyed leaves so many entries in a CQ.
    Orphaned(CqHandle, Qpn, usize),
    /// The first poll of such a CQ after that.
    PolledAfterOrphans {
        cq: CqHandle,
        is_empty: bool,
    },
    /// A thread has long polled this CQ in vain, and will until this time.
    Starved(CqHandle, Instant),
    /// So many requests were posted to a queue that flushes them.
    PostedInError(WorkQueue, u32),
    /// The program has written to, or freed, the one buffer that is listed for a request.
    Trespassed(Box<Request>, Trespass),
    /// A program frees memory that a request has yet to finish sending.
    SourceFreed(Box<Request>, Release),
    /// The bytes of a request that this queue pair served were not moved all at once.
    Torn {
        qp: QpHandle,
        addr: u64,
        len: u32,
        how: Tear,
    },
    CmIdCreated(CmIdHandle),
    /// The id's connection is over, or will never come about.
    CmOver(CmIdHandle),
    CmFetched(CmIdHandle, CmEventKind),
    /// A program ends a connection, to this peer, of which it has heard nothing bad.
    HangingUp(ProcessId, CmIdHandle, Option<IpAddr>),
    /// A forked child has faulted at this address, in a page of its parent's region of so many bytes.
    MissedPage {
        process: ProcessId,
        addr: u64,
        region: (u64, usize),
    },
    PortQueried(PortId),
    /// A call gives an address vector, which the kernel's checks may refuse.
    PathGiven(Caller, AhAttr),
    /// A key has stopped working, when so many requests had been posted.
    KeyRetired {
        by: Caller,
        key: u32,
        posts: u64,
    },
    QpCreated(QpHandle),
    QpModified(Box<Modification>),
    /// A queue pair has dropped all its work, perhaps because it is being destroyed.
    QpReset(QpHandle),
    QpDestroyed(QpHandle),
    /// A queue pair is about to go to ERR. With no reason given, a call or a fault does it.
    QpFailing(QpHandle, Option<Failure>),
    CqResized(CqHandle),
    /// A completion with this status is the first that finds the CQ full.
    CqOverrun(CqHandle, WcStatus),
    CqArmed(CqHandle),
    /// A CQ that has a channel got an entry. The rest is how the two were just after.
    CqFilled {
        cq: CqHandle,
        armed: Option<Notify>,
        has_event: bool,
    },
    /// Entries of such a CQ were polled.
    CqPolled(CqHandle),

    /// A call has posted one request or more.
    Posted(WorkQueue),
    /// The request with this serial number will write to a buffer that others might name too.
    WillFill {
        queue: WorkQueue,
        buffer: Sge,
        serial: u64,
    },
    PostedEarly(QpHandle, Call),
    /// A READ or atomic was posted to a queue pair whose `max_rd_atomic` is 0.
    PostedWithoutDepth(QpHandle, SendOp),
    /// A post found the send queue full of requests that are not signaled.
    NothingSignaled(QpHandle),
    /// A request's memory is not as it was at the post. A late one has been sent for some time.
    SourceChanged {
        request: Box<Request>,
        is_late: bool,
    },
    /// A request has failed, and this was the oldest PSN that its requester had no answer to.
    RequestFailed(Box<Request>, WcStatus, Psn),
    Flushed(QpHandle),
    /// A requester begins the wait that an RNR NAK asked for.
    RnrWait(QpHandle, RnrTimer),

    /// A message on RC found no receive.
    NotReady(QpHandle),
    /// A datagram of this length does not fit the receive that is next.
    ReceiveTooShort(QpHandle, usize),
    /// A responder refuses the memory that a request names.
    BadRemoteKey {
        qp: QpHandle,
        packet: Header,
        at: RemoteAddr,
        len: u32,
        access: Access,
    },
    /// A responder's own access flags rule a request out.
    NotPermitted {
        qp: QpHandle,
        packet: Header,
        access: Access,
    },
    /// An RC responder refuses a request for good, and fails. It follows any failed receive.
    RefusedForGood {
        qp: QpHandle,
        packet: Header,
        reason: Discard,
    },

    Attached {
        by: ProcessId,
        group: Gid,
        port: PortId,
    },
    Joined {
        by: ProcessId,
        group: Gid,
        port: PortId,
        mode: JoinMode,
    },
    /// The fabric has forgotten a join.
    JoinLost {
        group: Gid,
        port: PortId,
    },
    /// A program has left a group or detached from it, and wants no more of its datagrams.
    Left {
        group: Gid,
        port: PortId,
    },
    /// The connection manager has given a process this path MTU for a queue pair.
    MtuChosen(ProcessId, Mtu),
    Accepted(QpHandle),

    /// A thread has blocked on something other than a poll.
    Blocked {
        thread: ThreadHandle,
        has_deadline: bool,
    },
    /// A process exits, and its objects are about to be destroyed.
    Exiting(ProcessId),
    /// The same for one of its contexts.
    Closing(Caller),
    /// A program has given up, or crashed of itself.
    Failed(ProcessId),
    /// A process was killed, or a fault failed one of its destroys, so it may leave objects behind.
    LeaksExcused(ProcessId),
    /// An unmodified program has opened a device, as one that means to use it.
    Opened(ProcessId, Instant),
    /// The adapter needed registered memory that an unmodified program no longer has.
    Unmapped {
        process: ProcessId,
        addr: u64,
        len: usize,
        stale: Option<Box<Stale>>,
    },
    /// A responder sends an RNR NAK, because it waits for pages.
    PageFault(QpHandle),
    /// Repeats in the same `way` between the same hosts are counted.
    ConnectionFailed {
        hosts: [HostId; 2],
        way: &'static str,
        message: String,
    },
}

/// What outlasts an object.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Grave {
    pub noun: &'static str,
    pub handle: u64,
    /// The QPN or key that its program knew it by, if it had one.
    pub number: Option<u32>,
    pub owner: Caller,
    pub made: Site,
}

/// What a program did to memory that the adapter was to fill.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Trespass {
    Written,
    Freed(Release),
}

/// A call that gave memory back to the allocator.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Release {
    pub call: &'static str,
    pub site: Site,
    pub at: Instant,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Tear {
    /// Bytes that a READ had fetched changed before it had fetched the rest.
    Read,
    /// The end of a WRITE lands so much later than its start.
    Write(Duration),
    /// The other way round.
    Reordered { by: Duration, is_relaxed: bool },
}

/// A registration that has outlived the mapping of its pages.
#[derive(Debug, Clone, Copy)]
pub struct Stale {
    /// The region's key.
    pub key: u32,
    /// Where it was registered.
    pub addr: u64,
    /// Its length.
    pub len: usize,
    /// The system call that took the pages from the process.
    pub call: &'static str,
    /// When it did.
    pub at: Instant,
    /// That call, as the run [knows it](crate::guest::Guest::note_call).
    pub site: Option<CallSite>,
}

/// Where a packet ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Why {
    Lost(FaultId),
    /// It got no further than its own port, or than the switch.
    Undelivered(Discard),
    Refused(Discard),
    InSwitch(SwitchId, Loss),
}

/// Why a switch did not pass a packet on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loss {
    /// It set out with this hop limit, on a path of so many routers.
    HopLimit {
        limit: u8,
        hops: u16,
    },
    RoceV1 {
        sgid_index: u8,
        is_link_local: bool,
    },
    LinkLocal {
        sgid_index: u8,
    },
    Overflow {
        toward: End,
        priority: u8,
    },
    LinkDown(LinkId, FaultId),
    NoRoute,
}

impl Loss {
    /// As the end of a sentence about the packet.
    pub fn text(self) -> &'static str {
        match self {
            Self::HopLimit { .. } => "its hop limit ran out",
            Self::RoceV1 { .. } => "RoCE v1 is not routed",
            Self::LinkLocal { .. } => "a link-local GID is not routed",
            Self::Overflow { .. } => "the buffer was full",
            Self::LinkDown(..) => "its next link was down",
            Self::NoRoute => "it had no route",
        }
    }
}

/// Why flow control will never let a queue move.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Jam {
    Storm(PortId, FaultId),
    /// Each switch holds packets for the next, which has no room for them.
    Deadlock {
        priority: u8,
        cycle: Vec<SwitchId>,
    },
}

/// Why a queue pair fails, where no request of its own does.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Failure {
    CqOverran,
    KeyRevoked,
    Rejected,
}

/// One of the queues that requests are posted to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkQueue {
    /// A queue pair's send queue.
    Send(QpHandle),
    /// A queue pair's own receive queue.
    Receive(QpHandle),
    /// A shared receive queue.
    Shared(SrqHandle),
}

/// What outlasts a packet.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Header {
    pub from: PortId,
    pub kind: PacketKind,
    pub transport: Transport,
    pub traits: Traits,
    pub is_management: bool,
    pub dlid: Lid,
    pub dgid: Option<Gid>,
    pub src_qpn: Qpn,
    pub dest_qpn: Qpn,
    pub psn: Psn,
    pub qkey: QKey,
    pub len: u32,
    /// The line that posted its request.
    pub site: Site,
}

impl From<&Packet> for Header {
    fn from(packet: &Packet) -> Self {
        Self {
            from: packet.from,
            kind: packet.kind(),
            transport: packet.transport,
            traits: packet.operation.traits(),
            is_management: packet.is_management(),
            dlid: packet.route.dlid,
            dgid: packet.route.grh.map(|grh| grh.dgid),
            src_qpn: packet.src_qpn,
            dest_qpn: packet.dest_qpn,
            psn: packet.psn,
            qkey: packet.ext.qkey,
            len: packet.payload.len() as u32,
            site: packet.site,
        }
    }
}

/// What outlasts a work request.
#[derive(Debug)]
pub(crate) struct Request {
    pub qp: QpHandle,
    /// A receive has none.
    pub op: Option<SendOp>,
    pub sges: SmallVec<[Sge; 2]>,
    pub len: u64,
    /// How many requests had been posted before it, anywhere.
    pub serial: u64,
    pub site: Site,
}

/// A queue pair just after a modification.
#[derive(Debug)]
pub(crate) struct Modification {
    pub qp: QpHandle,
    /// Before and after.
    pub states: (QpState, QpState),
    pub attr: QpAttr,
    pub target: Target,
}
