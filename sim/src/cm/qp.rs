//! The queue pair whose state an id drives.

use verbsim_verbs::raw::{CmIdHandle, PdHandle, QpHandle, QpInfo, QpInitAttr};
use verbsim_verbs::{
    Access, AckTimeout, PortSpace, Psn, QKey, QpAttr, QpState, QpType, Result, RnrTimer,
};

use super::Id;
use crate::host::Caller;
use crate::world::World;

/// OpenSM's default for IP over InfiniBand's broadcast group.
const IPOIB_QKEY: QKey = QKey(0x0B1B);

pub(super) fn qkey_of(space: PortSpace) -> QKey {
    if space == PortSpace::Ipoib { IPOIB_QKEY } else { QKey::CM_UDP }
}

impl Id {
    /// The attributes that take its queue pair, on the port with this number, to `state`.
    fn qp_attr(&self, port: u8, state: QpState) -> Option<QpAttr> {
        let (attr, link) = (QpAttr::new().state(state), &self.link);
        // The path MTU is known before the handshake, but the peer's number is not.
        let mtu = link.mtu.filter(|_| link.peer_comm_id != 0);
        Some(match (state, self.space.is_datagram()) {
            (QpState::Init, true) => attr.port(port).pkey_index(0).qkey(qkey_of(self.space)),
            (QpState::Rtr, true) => attr,
            (QpState::Rts, true) => attr.sq_psn(Psn::new(0)),
            (QpState::Init, false) => attr.port(port).pkey_index(0).access(match mtu {
                None => Access::empty(),
                Some(_) if link.responder_resources == 0 => Access::REMOTE_WRITE,
                Some(_) => Access::REMOTE,
            }),
            (QpState::Rtr, false) => attr
                .av(link.av)
                .path_mtu(mtu?)
                .dest_qpn(link.peer_qpn)
                .rq_psn(link.own_psn)
                .max_dest_rd_atomic(link.responder_resources)
                .min_rnr_timer(RnrTimer(0)),
            (QpState::Rts, false) if mtu.is_some() => attr
                .sq_psn(link.peer_psn)
                .timeout(self.options.ack_timeout.unwrap_or(AckTimeout(link.lifetime + 1)))
                .retry_count(link.retry_count)
                .rnr_retry(link.rnr_retry_count)
                .max_rd_atomic(link.initiator_depth),
            _ => return None,
        })
    }
}

impl World {
    pub fn create_qp(&mut self, caller: Caller, pd: PdHandle, init: &QpInitAttr) -> Result<QpInfo> {
        let Some(handle) = init.cm_id else { return self.create_plain_qp(caller, pd, init) };
        let call = "rdma_create_qp";
        let id = self.cm.ids.check(caller, handle, call)?;
        let port = id
            .port
            .ok_or_else(|| error!(EINVAL, "{call}: {}, so it has no device", id.describe()))?;
        let device = self.core.ports[port].device;
        let name = &self.core.devices[device].config.name;
        ensure!(
            device == caller.device,
            EINVAL,
            "{call}: the id is on {name}, and the PD on another device"
        );
        let (datagram, space) = (id.space.is_datagram(), id.space);
        let suits = init.qp_type == if datagram { QpType::Ud } else { QpType::Rc };
        ensure!(
            suits,
            EINVAL,
            "{call}: a QP of type {} does not suit the port space {space}",
            init.qp_type
        );
        ensure!(self.qp_of(handle).is_none(), EINVAL, "{call}: the id already has a QP");

        let info = self.create_plain_qp(caller, pd, init)?;
        self.cm.ids[handle].qp = Some(info.handle);
        let states = [QpState::Init, QpState::Rtr, QpState::Rts];
        for state in &states[..if datagram { 3 } else { 1 }] {
            self.move_qp(handle, *state)?;
        }
        Ok(info)
    }

    /// The id's queue pair, unless the program has destroyed it.
    pub(super) fn qp_of(&self, id: CmIdHandle) -> Option<QpHandle> {
        self.cm.ids[id].qp.filter(|qp| self.qps.get(*qp).is_some())
    }

    pub fn cm_init_qp_attr(
        &mut self,
        caller: Caller,
        id: CmIdHandle,
        state: QpState,
    ) -> Result<QpAttr> {
        let id = self.cm.ids.check(caller, id, "rdma_init_qp_attr")?;
        let attr = id.port.and_then(|port| id.qp_attr(self.core.ports[port].number, state));
        let attr =
            attr.ok_or_else(|| error!(EINVAL, "rdma_init_qp_attr for {state}: {}", id.describe()))?;
        self.core.note_cm_attributes(caller.process, &attr);
        Ok(attr)
    }

    pub(super) fn move_qp(&mut self, id: CmIdHandle, state: QpState) -> Result<()> {
        let Some(qp) = self.qp_of(id) else { return Ok(()) };
        let owner = self.qps.owner(qp);
        let attr = self.cm_init_qp_attr(owner, id, state)?;
        self.modify_qp(owner, qp, &attr)
    }

    pub(super) fn fail_qp(&mut self, id: CmIdHandle) {
        if let Some(qp) = self.qp_of(id) {
            self.qps[qp].fail(&mut self.core);
        }
    }
}
