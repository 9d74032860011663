//! Receiving a datagram. Whatever is wrong with it, its sender never hears.

use verbsim_verbs::{GRH_LEN, LinkLayer, WcFlags, WcOpcode};

use super::execute::received;
use super::{Refusal, Responder};
use crate::nic::Io;
use crate::nic::qp::QpContext;
use crate::outbox::Event;
use crate::wire::{Discard, Packet};

impl Responder {
    #[inline]
    pub(super) fn on_datagram(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
    ) -> Result<(), Discard> {
        if Some(packet.ext.qkey) != qp.attr.qkey {
            return Err(Discard::WrongQkey);
        }
        let len = GRH_LEN + packet.payload.len();
        if self.receives.next(qp, &io.tables.srqs).ok_or(Discard::NoReceive)?.sges.len < len as u64
        {
            io.env.emit(Event::ReceiveTooShort(qp.handle, packet.payload.len()));
            return Err(Discard::NoRoomForGrh);
        }
        self.receives.claim(qp, io);
        qp.datagrams += 1;

        let mut area = [0; GRH_LEN];
        let garbage = io.env.garbage();
        for (index, word) in (0..).zip(area.chunks_exact_mut(8)) {
            word.copy_from_slice(&garbage.and(index).bits().to_le_bytes());
        }
        packet.fill_grh_area(io.env.topology.link_layer(), &mut area);
        let paged =
            if io.tables.keys.may_fault { self.receives.page_in(qp, io, 0, len) } else { Ok(()) };
        let paged = match paged {
            Err(Refusal::Receive(status)) => Err(status),
            paged => Ok(paged.map_err(Refusal::reason)?),
        };
        let stored = paged
            .and_then(|()| self.receives.fill(qp, io, 0, &area))
            .and_then(|()| self.receives.fill(qp, io, GRH_LEN as u64, &packet.payload));
        if let Err(status) = stored {
            self.receives.fail(qp, io, status);
            self.has_failed = true;
            return Err(Refusal::Receive(status).reason());
        }

        // RoCE carries no service level. mlx5 reports the IP version there, and UCX relies on it.
        let sl = match (io.env.topology.link_layer(), packet.route.grh) {
            (LinkLayer::Roce, Some(grh)) if grh.is_v1 => 0,
            (LinkLayer::Roce, Some(grh)) => 1 + u8::from(grh.sgid.to_ipv4().is_some()),
            _ => packet.route.sl,
        };
        let mut wc = received(packet, WcOpcode::Recv, len as u32);
        (wc.src_qpn, wc.slid, wc.sl) = (packet.src_qpn, packet.route.slid, sl);
        wc.flags.set(WcFlags::GRH, packet.route.grh.is_some());
        self.receives.complete(qp, io, wc, packet.solicited);
        Ok(())
    }
}
