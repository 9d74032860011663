//! Receiving a datagram. Whatever is wrong with it, its sender never hears.

use verbsim_verbs::{GRH_LEN, LinkLayer, WcFlags, WcOpcode};

use super::Refusal;
use super::execute::received;
use crate::adapter::{Discard, Qp, discard};
use crate::wire::Packet;
use crate::world::Core;

impl Qp {
    #[inline(never)]
    pub(in crate::adapter) fn on_datagram(
        &mut self,
        core: &mut Core,
        packet: &Packet,
    ) -> Result<(), Discard> {
        if Some(packet.ext.qkey) != self.attr.qkey {
            let bad_qkeys = &mut core.ports[self.port].counters.bad_qkeys;
            *bad_qkeys = bad_qkeys.saturating_add(1);
            return Err(discard::WRONG_QKEY);
        }
        let len = GRH_LEN + packet.payload.len();
        if self.next_receive(core).ok_or(Refusal::NotReady.reason())?.sges.len < len as u64 {
            core.note_short_receive(self, packet.payload.len());
            return Err("it does not fit the receive buffer, whose first 40 bytes are for the GRH");
        }
        self.claim_receive(core);

        let mut area = [0; GRH_LEN];
        let garbage = core.garbage.and(core.trace.hash());
        for (index, word) in (0..).zip(area.chunks_exact_mut(8)) {
            word.copy_from_slice(&garbage.and(index).bits().to_le_bytes());
        }
        packet.fill_grh_area(core.link_layer(), &mut area);
        let stored = self
            .fill_receive(core, 0, &area)
            .and_then(|()| self.fill_receive(core, GRH_LEN as u64, &packet.payload));
        if let Err(status) = stored {
            self.fail_receive(core, status);
            self.enter_error(core);
            return Err(Refusal::Receive(status).reason());
        }

        // RoCE carries no service level. mlx5 reports the IP version there, and UCX relies on it.
        let sl = match (core.link_layer(), packet.route.grh) {
            (LinkLayer::Roce, Some(grh)) => 1 + u8::from(grh.sgid.to_ipv4().is_some()),
            _ => packet.route.sl,
        };
        let mut wc = received(packet, WcOpcode::Recv, len as u32);
        (wc.src_qpn, wc.slid, wc.sl) = (packet.src_qpn, packet.route.slid, sl);
        wc.flags.set(WcFlags::GRH, packet.route.grh.is_some());
        self.complete_receive(core, wc, packet.solicited);
        Ok(())
    }
}
