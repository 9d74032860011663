//! The responder: what a queue pair does with the requests that reach it.

mod datagram;
mod execute;
mod reply;

use std::cmp::Ordering;
use std::collections::VecDeque;

use reply::{Reply, Response};
use verbsim_verbs::{AsyncEventKind, Psn, QpState, RemoteAddr, WcStatus};

use super::{Discard, Qp};
use crate::adapter::discard;
use crate::wire::{Operation, Packet, Syndrome, Traits, Transport};
use crate::world::Core;

#[derive(Default)]
pub(super) struct Responder {
    pub expected_psn: Psn,
    /// Messages completed.
    msn: u32,
    message: Message,
    /// A NAK has gone out for `expected_psn`, so later packets are discarded in silence.
    nak_sent: bool,
    heard_from_peer: bool,
    /// What is to be sent, in the order of the requests.
    responses: VecDeque<Response>,
    /// The last `max_dest_rd_atomic` READs and atomics. Only their duplicates are answered.
    fetches: VecDeque<Fetch>,
}

struct Fetch {
    psn: Psn,
    packets: u32,
    reply: Reply,
}

/// The message that is arriving.
#[derive(Debug, Clone, Copy, Default)]
enum Message {
    #[default]
    None,
    Send {
        received: u64,
    },
    Write {
        remote: RemoteAddr,
        len: u32,
        received: u32,
    },
}

/// Why a request in sequence was not executed.
#[derive(Debug, Clone, Copy)]
enum Refusal {
    NotReady,
    /// An opcode out of order, a wrong length, or an operation that the queue pair does not permit.
    Invalid(Discard),
    /// A misaligned atomic, or one READ or atomic too many.
    Excessive(Discard),
    BadRemoteKey,
    /// The claimed receive could not take it.
    Receive(WcStatus),
}

impl Refusal {
    fn reason(self) -> Discard {
        match self {
            Self::NotReady => "its QP has no receive posted",
            Self::Invalid(reason) | Self::Excessive(reason) => reason,
            Self::BadRemoteKey => "its rkey, range or permission is wrong",
            Self::Receive(WcStatus::LocalLengthError) => "it does not fit the receive buffer",
            Self::Receive(WcStatus::LocalProtectionError) => {
                "the receive's lkey, range or permission is wrong"
            }
            Self::Receive(_) => "the key that it names cannot be used",
        }
    }
}

impl Qp {
    #[inline(always)]
    pub(super) fn on_request(&mut self, core: &mut Core, packet: &Packet) -> Result<(), Discard> {
        if !std::mem::replace(&mut self.responder.heard_from_peer, true)
            && self.state == QpState::Rtr
        {
            self.raise(core, AsyncEventKind::CommEstablished);
        }
        if self.transport == Transport::Uc {
            return self.on_unreliable_request(core, packet);
        }
        match packet.psn.since(self.responder.expected_psn).cmp(&0) {
            Ordering::Equal => self.on_expected(core, packet),
            Ordering::Less => self.on_duplicate(core, packet),
            Ordering::Greater => {
                if !std::mem::replace(&mut self.responder.nak_sent, true) {
                    self.reply(
                        core,
                        packet,
                        self.responder.expected_psn,
                        Reply::Ack(Syndrome::SequenceError),
                    );
                }
                Err(discard::PSN_AHEAD)
            }
        }
    }

    #[inline(always)]
    fn on_expected(&mut self, core: &mut Core, packet: &Packet) -> Result<(), Discard> {
        self.responder.nak_sent = false;
        let reply =
            self.execute(core, packet).map_err(|refusal| self.refuse(core, packet, refusal))?;
        let packets = reply.map_or(1, |reply| self.remember(packet.psn, reply));
        self.responder.expected_psn += packets;
        if packet.operation.has(Traits::LAST) {
            self.responder.msn = (self.responder.msn + 1) & 0xFF_FFFF;
        }
        match reply {
            Some(reply) => self.reply(core, packet, packet.psn, reply),
            None if packet.ack_request => self.acknowledge_request(core, packet),
            None => {}
        }
        Ok(())
    }

    /// Notes a READ or atomic for its duplicates, and gives the number of PSNs that it takes.
    #[inline(never)]
    fn remember(&mut self, psn: Psn, reply: Reply) -> u32 {
        let packets = reply.packets(self.mtu());
        let fetches = &mut self.responder.fetches;
        if fetches.len() >= self.attr.max_dest_rd_atomic.unwrap_or(0).into() {
            fetches.pop_front();
        }
        fetches.push_back(Fetch { psn, packets, reply });
        packets
    }

    /// The one place where an RC refusal becomes a NAK, and an event or a completion.
    #[cold]
    fn refuse(&mut self, core: &mut Core, packet: &Packet, refusal: Refusal) -> Discard {
        let (syndrome, event) = match refusal {
            Refusal::NotReady => {
                (Syndrome::ReceiverNotReady(self.attr.min_rnr_timer.unwrap_or_default()), None)
            }
            Refusal::Invalid(_) => (Syndrome::InvalidRequest, Some(AsyncEventKind::QpRequestError)),
            Refusal::Excessive(_) => {
                (Syndrome::InvalidRequest, Some(AsyncEventKind::QpAccessError))
            }
            Refusal::BadRemoteKey => (Syndrome::AccessError, Some(AsyncEventKind::QpAccessError)),
            Refusal::Receive(WcStatus::LocalLengthError) => (Syndrome::InvalidRequest, None),
            Refusal::Receive(WcStatus::LocalAccessError) => (Syndrome::AccessError, None),
            Refusal::Receive(_) => (Syndrome::OperationalError, None),
        };
        self.responder.nak_sent = true;
        self.reply(core, packet, packet.psn, Reply::Ack(syndrome));
        if let Refusal::Receive(status) = refusal {
            self.fail_receive(core, status);
        }
        if let Some(kind) = event {
            self.raise(core, kind);
        }
        if matches!(refusal, Refusal::NotReady) {
            core.note_receive_needed(self);
        } else {
            core.note_fatal_refusal(self, packet, refusal.reason());
            self.enter_error(core);
        }
        refusal.reason()
    }

    /// Nothing is executed twice but a READ.
    #[inline(never)]
    fn on_duplicate(&mut self, core: &mut Core, packet: &Packet) -> Result<(), Discard> {
        if packet.operation.traits().intersects(Traits::SEND | Traits::WRITE) {
            if packet.ack_request {
                let latest = self.responder.expected_psn - 1;
                self.reply(core, packet, latest, Reply::Ack(Syndrome::Ack));
            }
            return Err(discard::DUPLICATE);
        }
        let covers =
            |fetch: &&Fetch| (0..fetch.packets as i32).contains(&packet.psn.since(fetch.psn));
        let original = self.responder.fetches.iter().rfind(covers).map(|fetch| fetch.reply);
        let reply = match (original, packet.operation) {
            (Some(Reply::Read { .. }), Operation::ReadRequest) => Reply::read(packet),
            (Some(saved @ Reply::Atomic(_)), Operation::CompareSwap | Operation::FetchAdd) => saved,
            _ => return Err(discard::FORGOTTEN_FETCH),
        };
        self.reply_again(core, packet, reply);
        Ok(())
    }

    /// UC drops a message that has a gap, and starts afresh at the next one, whatever its PSN. A
    /// receive that was partly filled is used again.
    #[inline(never)]
    fn on_unreliable_request(&mut self, core: &mut Core, packet: &Packet) -> Result<(), Discard> {
        let in_sequence = packet.psn == self.responder.expected_psn;
        if packet.operation.has(Traits::FIRST) || !in_sequence {
            self.responder.message = Message::None;
        }
        self.responder.expected_psn = packet.psn + 1;
        let Err(refusal) = self.execute(core, packet) else { return Ok(()) };
        self.responder.message = Message::None;
        if let Refusal::Receive(status @ WcStatus::LocalProtectionError) = refusal {
            self.fail_receive(core, status);
            self.enter_error(core);
        }
        Err(refusal.reason())
    }
}
