//! Checking and executing one packet of a connection, in the order that the protocol sets.

use verbsim_verbs::{Access, RKey, RemoteAddr, WcFlags, WcOpcode, WcStatus, WorkCompletion};

use super::{Message, Refusal, Reply};
use crate::adapter::{Qp, discard};
use crate::host::{Span, Stir};
use crate::wire::{Operation, Packet, Traits};
use crate::world::Core;

/// The completion of a receive that `packet` ends.
#[inline(always)]
pub(super) fn received(packet: &Packet, opcode: WcOpcode, byte_len: u32) -> WorkCompletion {
    let mut wc = WorkCompletion::new(WcStatus::Success, opcode, byte_len);
    wc.flags.set(WcFlags::WITH_IMM, packet.operation.has(Traits::IMM));
    wc.flags.set(WcFlags::WITH_INV, packet.operation.has(Traits::IETH));
    wc.imm_or_rkey = packet.ext.imm;
    wc
}

impl Qp {
    /// Gives the reply that a READ or atomic calls for.
    #[inline(always)]
    pub(super) fn execute(
        &mut self,
        core: &mut Core,
        packet: &Packet,
    ) -> Result<Option<Reply>, Refusal> {
        let traits = packet.operation.traits();
        self.check_opcode_order(traits)?;
        self.check_length(packet, traits)?;
        if traits.contains(Traits::SEND) {
            self.execute_send(core, packet, traits).map(|()| None)
        } else if traits.contains(Traits::WRITE) {
            self.execute_write(core, packet, traits).map(|()| None)
        } else if packet.operation == Operation::ReadRequest {
            self.admit_read(core, packet).map(Some)
        } else {
            self.execute_atomic(core, packet).map(Some)
        }
    }

    #[inline(always)]
    fn check_opcode_order(&self, traits: Traits) -> Result<(), Refusal> {
        let starts = traits.contains(Traits::FIRST);
        let in_order = match self.responder.message {
            Message::None => starts,
            Message::Send { .. } => !starts && traits.contains(Traits::SEND),
            Message::Write { .. } => !starts && traits.contains(Traits::WRITE),
        };
        if in_order {
            Ok(())
        } else {
            Err(Refusal::Invalid("it does not follow from the packet before it"))
        }
    }

    #[inline(always)]
    fn check_length(&self, packet: &Packet, traits: Traits) -> Result<(), Refusal> {
        let (len, mtu) = (packet.payload.len(), self.mtu());
        let fits = if traits.contains(Traits::LAST) { len <= mtu } else { len == mtu };
        if fits { Ok(()) } else { Err(Refusal::Invalid(discard::MTUS_DIFFER)) }
    }

    fn check_permitted(
        &self,
        core: &mut Core,
        packet: &Packet,
        access: Access,
    ) -> Result<(), Refusal> {
        let permitted = self.attr.access.is_some_and(|granted| granted.contains(access));
        if permitted {
            Ok(())
        } else {
            core.note_not_permitted(self, packet, access);
            Err(Refusal::Invalid("its QP's access flags do not permit it"))
        }
    }

    fn check_depth(&self) -> Result<(), Refusal> {
        if self.responder.fetches_in_hand() < self.attr.max_dest_rd_atomic.unwrap_or(0).into() {
            return Ok(());
        }
        Err(Refusal::Excessive(discard::TOO_DEEP))
    }

    /// An access of no bytes needs no key.
    #[inline]
    pub(super) fn locate(
        &self,
        core: &Core,
        at: RemoteAddr,
        len: usize,
        access: Access,
    ) -> Result<Option<Span>, Refusal> {
        if len == 0 {
            return Ok(None);
        }
        core.keys
            .remote(self.pd, self.handle, at, len, access)
            .map(Some)
            .ok_or(Refusal::BadRemoteKey)
    }

    /// As `locate`, for the packet that has just arrived.
    #[inline]
    fn admit(
        &self,
        core: &mut Core,
        packet: &Packet,
        at: RemoteAddr,
        len: usize,
        access: Access,
    ) -> Result<Option<Span>, Refusal> {
        self.locate(core, at, len, access)
            .inspect_err(|_| core.note_bad_rkey(self, packet, at, len, access))
    }

    #[inline(always)]
    fn execute_send(
        &mut self,
        core: &mut Core,
        packet: &Packet,
        traits: Traits,
    ) -> Result<(), Refusal> {
        let offset = match self.responder.message {
            Message::Send { received } => received,
            _ => 0,
        };
        if !self.claim_receive(core) {
            return Err(Refusal::NotReady);
        }
        self.fill_receive(core, offset, &packet.payload).map_err(Refusal::Receive)?;
        let total = offset + packet.payload.len() as u64;
        if !traits.contains(Traits::LAST) {
            self.responder.message = Message::Send { received: total };
            return Ok(());
        }
        if traits.contains(Traits::IETH) {
            let revoked = core.keys.invalidate(self.pd, RKey(packet.ext.imm), Some(self.handle));
            revoked.ok_or(Refusal::Receive(WcStatus::LocalAccessError))?;
        }
        self.responder.message = Message::None;
        self.complete_receive(
            core,
            received(packet, WcOpcode::Recv, total as u32),
            packet.solicited,
        );
        Ok(())
    }

    #[inline(never)]
    fn execute_write(
        &mut self,
        core: &mut Core,
        packet: &Packet,
        traits: Traits,
    ) -> Result<(), Refusal> {
        let (remote, len, offset) = match self.responder.message {
            Message::Write { remote, len, received } => (remote, len, received),
            _ => (packet.ext.remote, packet.ext.dma_len, 0),
        };
        self.check_permitted(core, packet, Access::REMOTE_WRITE)?;
        let (here, rest) = (packet.payload.len() as u32, len - offset);
        if if traits.contains(Traits::LAST) { here != rest } else { here >= rest } {
            return Err(Refusal::Invalid("its packets do not add up to the length in its RETH"));
        }
        let notifies = traits.contains(Traits::IMM);
        if notifies && !self.claim_receive(core) {
            return Err(Refusal::NotReady);
        }
        // All that is left is checked each time, so that a bad range writes nothing.
        match self.admit(
            core,
            packet,
            remote.offset(offset.into()),
            rest as usize,
            Access::REMOTE_WRITE,
        ) {
            Ok(None) => {}
            Ok(Some(span)) => {
                self.memory(core).scatter(&[Span { len: here as usize, ..span }], &packet.payload);
            }
            Err(_) if notifies => return Err(Refusal::Receive(WcStatus::LocalAccessError)),
            Err(refusal) => return Err(refusal),
        }
        if !traits.contains(Traits::LAST) {
            self.responder.message = Message::Write { remote, len, received: offset + here };
            return Ok(());
        }
        self.responder.message = Message::None;
        core.stir(self.owner.process, Stir::Quiet);
        if notifies {
            self.complete_receive(
                core,
                received(packet, WcOpcode::RecvWriteWithImm, len),
                packet.solicited,
            );
        }
        Ok(())
    }

    /// The memory is read later, as each response leaves.
    #[inline(never)]
    fn admit_read(&self, core: &mut Core, packet: &Packet) -> Result<Reply, Refusal> {
        self.check_permitted(core, packet, Access::REMOTE_READ)?;
        self.check_depth()?;
        self.admit(
            core,
            packet,
            packet.ext.remote,
            packet.ext.dma_len as usize,
            Access::REMOTE_READ,
        )?;
        Ok(Reply::read(packet))
    }

    #[inline(never)]
    fn execute_atomic(&mut self, core: &mut Core, packet: &Packet) -> Result<Reply, Refusal> {
        let ext = &packet.ext;
        self.check_permitted(core, packet, Access::REMOTE_ATOMIC)?;
        self.check_depth()?;
        if !ext.remote.addr.is_multiple_of(8) {
            return Err(Refusal::Excessive("its address is not aligned to 8 bytes"));
        }
        let word = self.admit(core, packet, ext.remote, 8, Access::REMOTE_ATOMIC)?;
        let mut scratch = core.pool.take();
        self.memory(core).gather(word.as_slice(), &mut scratch.payload);
        let old = u64::from_ne_bytes(std::array::from_fn(|i| scratch.payload[i]));
        core.pool.give(scratch);
        let new = match packet.operation {
            Operation::FetchAdd => old.wrapping_add(ext.operand),
            _ if old == ext.compare => ext.operand,
            _ => old,
        };
        self.memory(core).scatter(word.as_slice(), &new.to_ne_bytes());
        core.stir(self.owner.process, Stir::Quiet);
        Ok(Reply::Atomic(old))
    }
}
