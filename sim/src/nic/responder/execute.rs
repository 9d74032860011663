//! Checking and executing one packet of a connection, in the order that the protocol sets.

use verbsim_verbs::raw::PdHandle;
use verbsim_verbs::{Access, RKey, RemoteAddr, WcFlags, WcOpcode, WcStatus, WorkCompletion};

use super::{Message, Refusal, Reply, Responder};
use crate::nic::landing::Piece;
use crate::nic::paging::{Need, Paging};
use crate::nic::qp::QpContext;
use crate::nic::{Io, Span};
use crate::outbox::{Audience, Event};
use crate::profile::Habits;
use crate::wire::{Discard, Operation, Packet, Traits};

/// The completion of a receive that `packet` ends.
#[inline(always)]
pub(super) fn received(packet: &Packet, opcode: WcOpcode, byte_len: u32) -> WorkCompletion {
    let mut wc = WorkCompletion::new(WcStatus::Success, opcode, byte_len);
    if packet.operation.traits().intersects(Traits::IMM | Traits::IETH) {
        let is_imm = packet.operation.has(Traits::IMM);
        wc.flags = if is_imm { WcFlags::WITH_IMM } else { WcFlags::WITH_INV };
        wc.imm_or_rkey = packet.ext.imm;
    }
    wc
}

impl Responder {
    /// Executes a packet of a SEND or WRITE.
    #[inline(always)]
    pub(super) fn store<const MAY_FAULT: bool>(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
    ) -> Result<(), Refusal> {
        let traits = packet.operation.traits();
        self.check_place(qp, packet, traits)?;
        if traits.contains(Traits::SEND) {
            self.execute_send::<MAY_FAULT>(qp, io, packet, traits)
        } else {
            self.execute_write(qp, io, packet, traits)
        }
    }

    /// Gives the reply that a READ or atomic calls for. A READ's memory is read later, as each
    /// response leaves.
    pub(super) fn fetch(
        &self,
        qp: &QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
    ) -> Result<Reply, Refusal> {
        self.check_place(qp, packet, packet.operation.traits())?;
        let is_read = packet.operation == Operation::ReadRequest;
        let access = if is_read { Access::REMOTE_READ } else { Access::REMOTE_ATOMIC };
        check_permitted(qp, io, packet, access)?;
        if self.fetches_in_hand() >= qp.attr.max_dest_rd_atomic.unwrap_or(0).into() {
            return Err(Refusal::Excessive(Discard::TooDeep));
        }
        if !is_read {
            return execute_atomic(qp, io, packet);
        }
        admit(qp, io, packet, (packet.ext.remote, packet.ext.dma_len), packet.ext.dma_len, access)?;
        Ok(Reply::read(packet))
    }

    /// Whether so many more middle packets of the arriving message are sure to be stored, with no news.
    pub fn takes_middles(&self, qp: &QpContext, io: &Io<'_>, count: u32) -> bool {
        let more = u64::from(count) * u64::from(qp.mtu);
        let (latest, has_room) = match self.message {
            Message::None => return false,
            Message::Send { received, latest } => (latest, self.receives.has_room(received + more)),
            Message::Write { remote, len, received, latest } => {
                let rest = (remote.offset(received.into()), len - received);
                (
                    latest,
                    more < rest.1.into()
                        && locate((qp, qp.pd), io, rest, Access::REMOTE_WRITE).is_ok(),
                )
            }
        };
        has_room
            && io.fabric.is_undisturbed_since(latest)
            && self.owes_only_acks()
            && !io.tables.keys.guards.are_active()
    }

    /// Checks that a packet's opcode and length suit its place in a message.
    #[inline(always)]
    fn check_place(&self, qp: &QpContext, packet: &Packet, traits: Traits) -> Result<(), Refusal> {
        let starts = traits.contains(Traits::FIRST);
        let in_order = match self.message {
            Message::None => starts,
            Message::Send { .. } => !starts && traits.contains(Traits::SEND),
            Message::Write { .. } => !starts && traits.contains(Traits::WRITE),
        };
        if !in_order {
            return Err(Refusal::Invalid(Discard::OpcodeOutOfOrder));
        }
        let (len, mtu) = (packet.payload.len(), qp.mtu as usize);
        let fits = len == mtu || len < mtu && traits.contains(Traits::LAST) || packet.is_coalesced;
        if fits { Ok(()) } else { Err(Refusal::Invalid(Discard::MtusDiffer)) }
    }

    #[inline(always)]
    fn execute_send<const MAY_FAULT: bool>(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
        traits: Traits,
    ) -> Result<(), Refusal> {
        let offset = match self.message {
            Message::Send { received, .. } => received,
            _ => 0,
        };
        if !self.receives.claim(qp, io) {
            return Err(Refusal::NotReady);
        }
        if MAY_FAULT && io.tables.keys.may_fault {
            self.receives.page_in(qp, io, offset, packet.payload.len())?;
        }
        self.receives.fill(qp, io, offset, &packet.payload).map_err(Refusal::Receive)?;
        let total = offset + packet.payload.len() as u64;
        if !traits.contains(Traits::LAST) {
            self.message = Message::Send { received: total, latest: packet.number };
            return Ok(());
        }
        if traits.contains(Traits::IETH) {
            let revoked = io.tables.keys.invalidate(qp.pd, RKey(packet.ext.imm), qp.handle);
            if revoked.is_none() {
                return self.fail_invalidation(qp, io);
            }
        }
        self.message = Message::None;
        self.receives.complete(
            qp,
            io,
            received(packet, WcOpcode::Recv, total as u32),
            packet.solicited,
        );
        Ok(())
    }

    #[cold]
    fn fail_invalidation(&mut self, qp: &mut QpContext, io: &mut Io<'_>) -> Result<(), Refusal> {
        if !qp.model.does(Habits::INVALIDATES_AFTER_ACK) {
            return Err(Refusal::Receive(WcStatus::LocalAccessError));
        }
        self.receives.fail(qp, io, WcStatus::LocalAccessError);
        (self.message, self.has_failed) = (Message::None, true);
        Ok(())
    }

    #[inline(never)]
    fn execute_write(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
        traits: Traits,
    ) -> Result<(), Refusal> {
        let (remote, len, offset) = match self.message {
            Message::Write { remote, len, received, .. } => (remote, len, received),
            _ => (packet.ext.remote, packet.ext.dma_len, 0),
        };
        check_permitted(qp, io, packet, Access::REMOTE_WRITE)?;
        let (here, rest) = (packet.payload.len() as u32, len - offset);
        if if traits.contains(Traits::LAST) { here != rest } else { here >= rest } {
            return Err(Refusal::Invalid(Discard::WrongLength));
        }
        let notifies = traits.contains(Traits::IMM);
        if notifies && !self.receives.claim(qp, io) {
            return Err(Refusal::NotReady);
        }
        // All that is left is checked each time, so that a bad range writes nothing.
        match admit(
            qp,
            io,
            packet,
            (remote.offset(offset.into()), rest),
            here,
            Access::REMOTE_WRITE,
        ) {
            Ok(None) => {}
            Ok(Some(span)) => {
                let (span, bytes) = (Span { len: here as usize, ..span }, &packet.payload[..]);
                io.tables.keys.note_remote_write(remote.rkey, span);
                if io.env.faults.has_timing() {
                    let piece = Piece { message: (remote, len), offset, span, bytes, notifies };
                    io.store_awkwardly(qp, &piece);
                } else {
                    io.tables.keys.memory(qp.addressee).scatter(&[span], bytes);
                }
            }
            Err(Refusal::BadRemoteKey) if notifies => {
                return Err(Refusal::Receive(WcStatus::LocalAccessError));
            }
            Err(refusal) => return Err(refusal),
        }
        if !traits.contains(Traits::LAST) {
            self.message =
                Message::Write { remote, len, received: offset + here, latest: packet.number };
            return Ok(());
        }
        self.message = Message::None;
        io.env.wake(qp.addressee.process, Audience::Pollers);
        if notifies {
            self.receives.complete(
                qp,
                io,
                received(packet, WcOpcode::RecvWriteWithImm, len),
                packet.solicited,
            );
        }
        Ok(())
    }
}

fn execute_atomic(qp: &QpContext, io: &mut Io<'_>, packet: &Packet) -> Result<Reply, Refusal> {
    let ext = &packet.ext;
    if !ext.remote.addr.is_multiple_of(8) {
        return Err(Refusal::Excessive(Discard::Misaligned));
    }
    let word = admit(qp, io, packet, (ext.remote, 8), 8, Access::REMOTE_ATOMIC)?;
    let mut scratch = io.fabric.new_packet(&packet.route);
    io.tables.keys.memory(qp.addressee).gather(word.as_slice(), scratch.payload.own());
    let old = u64::from_ne_bytes(std::array::from_fn(|i| scratch.payload[i]));
    io.fabric.recycle(scratch);
    let new = match packet.operation {
        Operation::FetchAdd => old.wrapping_add(ext.operand),
        _ if old == ext.compare => ext.operand,
        _ => old,
    };
    word.inspect(|word| io.tables.keys.note_remote_write(ext.remote.rkey, *word));
    io.tables.keys.memory(qp.addressee).scatter(word.as_slice(), &new.to_ne_bytes());
    io.env.wake(qp.addressee.process, Audience::Pollers);
    Ok(Reply::Atomic(old))
}

fn check_permitted(
    qp: &QpContext,
    io: &mut Io<'_>,
    packet: &Packet,
    access: Access,
) -> Result<(), Refusal> {
    if qp.attr.access.is_some_and(|granted| granted.contains(access)) {
        return Ok(());
    }
    io.env.emit(Event::NotPermitted { qp: qp.handle, packet: packet.into(), access });
    Err(Refusal::Invalid(Discard::NotPermitted))
}

/// An access of no bytes needs no key.
#[inline]
pub(super) fn locate(
    (qp, pd): (&QpContext, PdHandle),
    io: &Io<'_>,
    (at, len): (RemoteAddr, u32),
    access: Access,
) -> Result<Option<Span>, Refusal> {
    let find = || io.tables.keys.remote(pd, qp.handle, at, len as usize, access);
    (len > 0).then(|| find().ok_or(Refusal::BadRemoteKey)).transpose()
}

/// Faults in the first `needed` bytes of what a key has opened.
#[cold]
pub(super) fn page_in(
    io: &Io<'_>,
    rkey: RKey,
    rest: Span,
    needed: u32,
    access: Access,
) -> Result<(), Refusal> {
    let need =
        Need { len: needed.into(), writes: access != Access::REMOTE_READ, now: io.env.now() };
    match io.tables.keys.page_in_remote(rkey, rest, need) {
        Paging::Present => Ok(()),
        Paging::Until(_) => Err(Refusal::PageFault),
        Paging::Unmapped => Err(Refusal::BadRemoteKey),
    }
}

/// As `locate`, for the packet that has just arrived and needs the first so many bytes.
#[inline]
fn admit(
    qp: &QpContext,
    io: &mut Io<'_>,
    packet: &Packet,
    (at, len): (RemoteAddr, u32),
    needed: u32,
    access: Access,
) -> Result<Option<Span>, Refusal> {
    let found = match locate((qp, qp.pd), io, (at, len), access) {
        Ok(Some(span)) if io.tables.keys.may_fault => {
            page_in(io, at.rkey, span, needed, access).map(|()| Some(span))
        }
        found => found,
    };
    if let Err(Refusal::BadRemoteKey) = found {
        io.env.emit(Event::BadRemoteKey { qp: qp.handle, packet: packet.into(), at, len, access });
    }
    found
}
