//! What names a decision.

use std::sync::Arc;

use verbsim_verbs::{AsyncEventKind, CmEventKind};

use super::{Draw, PacketKey, Quirk, SyncPoint};
use crate::id::HostId;
use crate::wire::Label;
use crate::{Call, PacketKind};

/// Names a choice that a fault makes: the fate of a packet, the failure of a call, or a
/// [`Quirk`] of timing. It holds no time, QPN or PSN, so it keeps its meaning when other decisions
/// of the run change.
///
/// It parses from the text that it prints as. Numbers that are 0 are left out.
///
/// ```text
/// rc_send_only from=a to=b message=12 attempt=1
/// ibv_reg_mr host=a nth=3
/// deschedule ibv_post_send host=a thread=1 nth=2
/// preempt lock host=a process=1 thread=2 nth=3
/// late_send_completion host=a qp=1 nth=4
/// late_cm_event ESTABLISHED host=b nth=1
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Decision {
    pub(crate) host: Arc<str>,
    pub(crate) peer: Arc<str>,
    pub(crate) point: Point,
}

impl Decision {
    /// The host where it is made; for a packet, the sender.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// A packet's receiver; for any other decision, the same as [`host`](Self::host).
    pub fn peer(&self) -> &str {
        &self.peer
    }

    /// The kind of packet, if it is about one.
    pub fn packet(&self) -> Option<PacketKind> {
        match self.point.subject {
            Subject::Packet(kind) => Some(kind),
            _ => None,
        }
    }

    /// The call that fails, or whose timing is awkward.
    pub fn call(&self) -> Option<Call> {
        match self.point.subject {
            Subject::Failure(call) | Subject::AtCall(_, call) => Some(call),
            _ => None,
        }
    }

    /// The synchronisation point, if it is a `preempt`.
    pub fn sync_point(&self) -> Option<SyncPoint> {
        match self.point.subject {
            Subject::AtSync(point) => Some(point),
            _ => None,
        }
    }

    /// The kind of awkward timing, if it is one.
    #[inline(always)]
    pub fn quirk(&self) -> Option<Quirk> {
        self.point.subject.quirk()
    }
}

/// A [`Decision`] whose hosts are looked up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub host: HostId,
    pub peer: HostId,
    pub point: Point,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Point {
    pub subject: Subject,
    /// The values of the subject's [fields](Subject::fields).
    pub numbers: [u64; 6],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Subject {
    Packet(PacketKind),
    Failure(Call),
    AtCall(Quirk, Call),
    AtQp(Quirk),
    CmEvent(CmEventKind),
    AsyncEvent(AsyncEventKind),
    AtSync(SyncPoint),
    CmError,
}

impl Subject {
    #[inline(always)]
    pub fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Packet(_) => {
                &["receiver", "connection", "message", "segment", "attempt", "duplicate"]
            }
            Self::Failure(_) | Self::AtSync(_) => &["incarnation", "process", "thread", "nth"],
            Self::AtCall(..) => &["incarnation", "process", "thread", "nth", "empty"],
            Self::AtQp(_) => &["qp", "nth"],
            Self::CmEvent(_) | Self::AsyncEvent(_) | Self::CmError => &["nth"],
        }
    }

    #[inline(always)]
    pub fn quirk(self) -> Option<Quirk> {
        match self {
            Self::Packet(_) | Self::Failure(_) => None,
            Self::AtCall(quirk, _) | Self::AtQp(quirk) => Some(quirk),
            Self::CmEvent(_) => Some(Quirk::LateCmEvent),
            Self::AsyncEvent(_) => Some(Quirk::LateAsyncEvent),
            Self::AtSync(_) => Some(Quirk::Preempt),
            Self::CmError => Some(Quirk::LateCmError),
        }
    }

    /// A number that no other subject has, for hashing.
    #[inline(always)]
    fn code(self) -> u64 {
        let detail = match self {
            Self::Packet(kind) => 1 << 8 | u64::from(kind.code()),
            Self::Failure(call) | Self::AtCall(_, call) => call as u64,
            Self::AtQp(_) | Self::CmError => 0,
            Self::AtSync(point) => point as u64,
            Self::CmEvent(kind) => kind as u64,
            Self::AsyncEvent(kind) => kind as u64,
        };
        self.quirk().map_or(0, |quirk| quirk as u64 + 1) << 16 | detail
    }
}

impl Key {
    /// Of something that happens within one host. Numbers that are not given are 0.
    #[inline(always)]
    pub fn on(host: HostId, subject: Subject, given: &[u64]) -> Self {
        let mut numbers = [0; 6];
        numbers[..given.len()].copy_from_slice(given);
        Self { host, peer: host, point: Point { subject, numbers } }
    }
}

impl From<&PacketKey> for Key {
    fn from(key: &PacketKey) -> Self {
        let numbers = [
            key.receiver.into(),
            key.connection.into(),
            key.message,
            key.segment.into(),
            (key.attempt & !Label::OF_DUPLICATE).into(),
            (key.attempt & Label::OF_DUPLICATE != 0).into(),
        ];
        let [host, peer] = [key.from, key.to].map(|number| HostId(u32::from(number) - 1));
        Self { host, peer, point: Point { subject: Subject::Packet(key.kind), numbers } }
    }
}

impl Draw {
    #[inline(always)]
    pub fn for_key(self, key: &Key) -> Self {
        let Point { subject, numbers } = key.point;
        let start = self.and(u64::from(key.host.0) << 32 | subject.code());
        numbers[..subject.fields().len()].iter().fold(start, |draw, number| draw.and(*number))
    }
}
