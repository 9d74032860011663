//! The queue pair whose state an id drives.

use verbsim_verbs::raw::{PdHandle, QpHandle, QpInfo, QpInitAttr};
use verbsim_verbs::{
    Access, AckTimeout, PortSpace, Psn, QKey, QpAttr, QpState, QpType, Result, RnrTimer,
};

use super::{Id, Io, State};
use crate::id::Caller;
use crate::nic::QpExtras;
use crate::nic::{Nic, Qp, Verbs};
use crate::outbox::{Event, Failure};

/// OpenSM's default for IP over InfiniBand's broadcast group.
const IPOIB_QKEY: QKey = QKey(0x0B1B);

pub(super) fn qkey_of(space: PortSpace) -> QKey {
    if space == PortSpace::Ipoib { IPOIB_QKEY } else { QKey::CM_UDP }
}

impl Id {
    /// The attributes that take its queue pair, on the port with this number, to `state`.
    fn qp_attr(&self, port: u8, state: QpState) -> Option<QpAttr> {
        let (attr, link) = (QpAttr::new().state(state), &self.link);
        let is_connecting = matches!(
            self.state,
            State::ReqSent
                | State::ReqReceived
                | State::RepSent
                | State::RepReceived
                | State::Established
        );
        if self.is_in_use() && !is_connecting && !self.is_listening() && !self.space.is_datagram() {
            return None;
        }
        // The path MTU is known before the handshake, but the peer's number is not.
        let mtu = link.mtu.filter(|_| link.peer_comm_id != 0);
        Some(match (state, self.space.is_datagram()) {
            (QpState::Init, true) => attr.port(port).pkey_index(0).qkey(qkey_of(self.space)),
            (QpState::Rtr, true) => attr,
            (QpState::Rts, true) => attr.sq_psn(Psn::new(0)),
            (QpState::Init, false) => attr.port(port).pkey_index(0).access(match is_connecting {
                false => Access::empty(),
                true if link.responder_resources == 0 => Access::REMOTE_WRITE,
                true => Access::REMOTE,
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

    /// Its queue pair, unless the program has destroyed that.
    pub fn qp<'a>(&self, nic: &'a Nic) -> Option<&'a Qp> {
        nic.qps().get(self.qp?)
    }

    /// That queue pair's handle, and the calls of its owner.
    pub(super) fn verbs<'a>(&self, io: &'a mut Io<'_>) -> Option<(QpHandle, Verbs<'a>)> {
        let (qp, owner) = self.qp(io.nic).map(|qp| (qp.handle, qp.owner))?;
        Some((qp, io.nic.verbs(io.env, io.fabric, owner)))
    }

    pub fn create_qp(
        &mut self,
        io: &mut Io<'_>,
        caller: Caller,
        pd: PdHandle,
        init: &QpInitAttr,
        extras: QpExtras,
    ) -> Result<QpInfo> {
        let (call, topology, space) = ("rdma_create_qp", &io.env.topology, self.space);
        let no_device = || error!(EINVAL, "{call}: {}, so it has no device", self.describe());
        let device = topology[self.port.ok_or_else(no_device)?].device;
        let (name, is_there) = (&topology[device].config.name, device == caller.device);
        ensure!(is_there, EINVAL, "{call}: the id is on {name}, and the PD on another device");
        let (kind, datagram) = (init.qp_type, space.is_datagram());
        let suits = kind == if datagram { QpType::Ud } else { QpType::Rc };
        ensure!(suits, EINVAL, "{call}: a QP of type {kind} does not suit the port space {space}");
        ensure!(self.qp(io.nic).is_none(), EINVAL, "{call}: the id already has a QP");

        let info = io.nic.verbs(io.env, io.fabric, caller).create_qp(pd, init, extras)?;
        self.qp = Some(info.handle);
        let states = [QpState::Init, QpState::Rtr, QpState::Rts];
        if let Err(error) = self.move_qp(io, &states[..if datagram { 3 } else { 1 }]) {
            io.nic.verbs(io.env, io.fabric, caller).destroy_qp(info.handle)?;
            return Err(error);
        }
        Ok(info)
    }

    /// librdmacm drives whichever queue pair a program has put in the id.
    pub fn set_qp(&mut self, io: &Io<'_>, qp: Option<QpHandle>) {
        let is_own = |qp: &Qp| qp.owner.process == self.owner.process;
        self.qp = qp.filter(|qp| io.nic.qps().get(*qp).is_some_and(is_own));
    }

    pub fn init_qp_attr(&self, io: &mut Io<'_>, state: QpState) -> Result<QpAttr> {
        let attr = self.port.and_then(|port| self.qp_attr(io.env.topology[port].number, state));
        let attr = attr
            .ok_or_else(|| error!(EINVAL, "rdma_init_qp_attr for {state}: {}", self.describe()))?;
        attr.path_mtu
            .into_iter()
            .for_each(|mtu| io.env.emit(Event::MtuChosen(self.owner.process, mtu)));
        Ok(attr)
    }

    /// Takes its queue pair, if it has one, through these states.
    pub(super) fn move_qp(&self, io: &mut Io<'_>, states: &[QpState]) -> Result<()> {
        let Some((qp, owner)) = self.qp(io.nic).map(|qp| (qp.handle, qp.owner)) else {
            return Ok(());
        };
        states.iter().try_for_each(|state| {
            let attr = self.init_qp_attr(io, *state)?;
            io.nic.verbs(io.env, io.fabric, owner).modify_qp(qp, &attr)
        })
    }

    pub(super) fn fail_qp(&self, io: &mut Io<'_>, why: Option<Failure>) {
        let Some(qp) = self.qp(io.nic).map(|qp| qp.handle) else { return };
        if why.is_some() {
            io.env.emit(Event::QpFailing(qp, why));
        }
        io.nic.fail_qp(io.env, io.fabric, qp);
    }
}
