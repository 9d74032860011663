//! The calls that make a connection.

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{CmAddr, CmEvent, CmEventKind, ConnParam, Errno, Error, Guid, QpState, Result};

use super::State;
use super::address::service_of;
use super::exchange::{MAX_RETRIES, RESPONSE_TIMEOUT};
use crate::arena::Handle;
use crate::host::{Caller, Series};
use crate::net::PortId;
use crate::wire::CmKind;
use crate::wire::mad::{IpHeader, Mad, rej, rep, req};
use crate::world::World;

pub(super) fn check_private_data(data: &[u8], room: usize, call: &str) -> Result<()> {
    ensure!(
        data.len() <= room,
        EINVAL,
        "{call}: {} bytes of private data, and room for {room}",
        data.len()
    );
    Ok(())
}

impl World {
    pub fn cm_connect(
        &mut self,
        caller: Caller,
        handle: CmIdHandle,
        param: &ConnParam,
        data: &[u8],
    ) -> Result<()> {
        let call = "rdma_connect";
        let id = self.cm.ids.check(caller, handle, call)?;
        id.expect(&[State::RouteResolved], call)?;
        let (Some(local), Some(peer), Some(port), Some(peer_port)) =
            (id.local, id.peer, id.port, id.link.peer_port)
        else {
            return Err(error!(EINVAL, "{call}: the id has no route"));
        };
        let header = match (local, peer) {
            (CmAddr::Ip(source), CmAddr::Ip(_)) => {
                IpHeader { source, destination: self.core.ports[peer_port].ip() }.encode()
            }
            _ => Vec::new(),
        };
        let kind = if id.space.is_datagram() { CmKind::SidrReq } else { CmKind::Req };
        check_private_data(data, kind.private_len() - header.len(), call)?;
        let (service, data) = (service_of(peer, id.space), [&header, data].concat());
        if kind == CmKind::Req {
            self.settle_own_side(handle, port, param, [ConnParam::MAX_DEPTH; 2], call)?;
        }

        let (host, peer_host) = (self.host_of(handle), self.core.ports[peer_port].host);
        let id = &mut self.cm.ids[handle];
        id.exchange.ordinal = self.core.hosts[host].next_ordinal(Series::HandshakesWith(peer_host));
        id.exchange.transaction = u64::from(host.number()) << 32 | u64::from(handle.serial());
        id.link.retry_count = param.retry_count.min(7);
        let (state, request) = match kind {
            CmKind::Req => (State::ReqSent, self.req(handle, [port, peer_port], service, param)),
            _ => (State::LookupSent, self.sidr_req(handle, port, service)),
        };
        self.send_reliably(handle, state, request.with_private_data(&data));
        Ok(())
    }

    /// Fixes this end's queue pair and READ depths. `offered` bounds the depths that the caller
    /// leaves open.
    fn settle_own_side(
        &mut self,
        handle: CmIdHandle,
        port: PortId,
        param: &ConnParam,
        offered: [u8; 2],
        call: &str,
    ) -> Result<()> {
        let limits = &self.core.devices[self.core.ports[port].device].config.limits;
        let depth = |what: &str, asked: u8, offered: u8, limit: u32| {
            if asked == ConnParam::MAX_DEPTH {
                return Ok(u32::from(offered).min(limit) as u8);
            }
            ensure!(
                u32::from(asked) <= limit,
                EINVAL,
                "{call}: {what} {asked} is above the device's limit of {limit}"
            );
            Ok(asked)
        };
        let served = depth(
            "responder_resources",
            param.responder_resources,
            offered[0],
            limits.max_qp_rd_atom,
        )?;
        let issued = depth(
            "initiator_depth",
            param.initiator_depth,
            offered[1],
            limits.max_qp_init_rd_atom,
        )?;
        let qpn = self.qp_of(handle).map_or(param.qpn, |qp| self.qps[qp].qpn);
        let link = &mut self.cm.ids[handle].link;
        (link.responder_resources, link.initiator_depth) = (served, issued);
        link.own_qpn = qpn;
        Ok(())
    }

    pub(super) fn ca_guid(&self, port: PortId) -> Guid {
        let device = &self.core.devices[self.core.ports[port].device];
        self.core.ports[PortId(device.ports.start)].guid()
    }

    fn req(&self, handle: CmIdHandle, ports: [PortId; 2], service: u64, param: &ConnParam) -> Mad {
        let link = &self.cm.ids[handle].link;
        let [own, peer] = ports.map(|port| &self.core.ports[port]);
        let grh = link.av.grh.unwrap_or_default();
        let [own_gid, peer_gid] = [own, peer]
            .map(|port| port.gid(self.core.link_layer(), grh.sgid_index).unwrap_or_default());
        // RoCE has no LIDs, and fills their fields with the permissive one.
        let [own_lid, peer_lid] =
            [own, peer].map(|port| if link.av.grh.is_some() { 0xFFFF } else { port.lid.0 });
        self.message(handle, CmKind::Req)
            .with(req::SERVICE_ID, service)
            .with(req::CA_GUID, self.ca_guid(ports[0]).0)
            .with(req::QPN, link.own_qpn.get())
            .with(req::STARTING_PSN, link.own_psn.get())
            .with(req::RESPONDER_RESOURCES, link.responder_resources)
            .with(req::INITIATOR_DEPTH, link.initiator_depth)
            .with(req::RETRY_COUNT, link.retry_count)
            .with(req::RNR_RETRY_COUNT, param.rnr_retry_count.min(7))
            .with(req::REMOTE_RESPONSE_TIMEOUT, RESPONSE_TIMEOUT)
            .with(req::LOCAL_RESPONSE_TIMEOUT, RESPONSE_TIMEOUT)
            .with(req::MAX_CM_RETRIES, MAX_RETRIES)
            .with(req::PKEY, self.core.default_pkey(ports[0]).0)
            .with(req::PATH_MTU, link.mtu.unwrap_or_default().to_raw())
            .with(req::LOCAL_LID, own_lid)
            .with(req::REMOTE_LID, peer_lid)
            .with(req::LOCAL_GID, u128::from_be_bytes(own_gid.0))
            .with(req::REMOTE_GID, u128::from_be_bytes(peer_gid.0))
            .with(req::TRAFFIC_CLASS, grh.traffic_class)
            .with(req::HOP_LIMIT, grh.hop_limit)
            .with(req::SUBNET_LOCAL, link.av.grh.is_none())
            .with(req::ACK_TIMEOUT, link.lifetime + 1)
    }

    pub fn cm_accept(
        &mut self,
        caller: Caller,
        handle: CmIdHandle,
        param: &ConnParam,
        data: &[u8],
    ) -> Result<()> {
        let call = "rdma_accept";
        let id = self.cm.ids.check(caller, handle, call)?;
        id.expect(&[State::ReqReceived, State::LookupReceived], call)?;
        let (State::ReqReceived, Some(port)) = (id.state, id.port) else {
            return self.accept_lookup(handle, param.qpn, data);
        };
        check_private_data(data, CmKind::Rep.private_len(), call)?;
        let offered = [id.link.responder_resources, id.link.initiator_depth];
        self.settle_own_side(handle, port, param, offered, call)?;
        self.bring_qp_up(handle)?;
        self.cm.ids[handle].unaccepted = false;
        let link = &self.cm.ids[handle].link;
        let own = self.core.devices[self.core.ports[port].device].qpns.find(link.own_qpn);
        if let Some(qp) = own.and_then(|qp| self.qps.get_mut(qp)) {
            self.core.note_accept(qp);
        }
        let reply = self
            .message(handle, CmKind::Rep)
            .with(rep::QPN, link.own_qpn.get())
            .with(rep::STARTING_PSN, link.own_psn.get())
            .with(rep::RESPONDER_RESOURCES, link.responder_resources)
            .with(rep::INITIATOR_DEPTH, link.initiator_depth)
            .with(rep::RNR_RETRY_COUNT, param.rnr_retry_count.min(7))
            .with(rep::CA_GUID, self.ca_guid(port).0);
        self.send_reliably(handle, State::RepSent, reply.with_private_data(data));
        Ok(())
    }

    pub fn cm_reject(&mut self, caller: Caller, handle: CmIdHandle, data: &[u8]) -> Result<()> {
        let call = "rdma_reject";
        let id = self.cm.ids.check(caller, handle, call)?;
        id.expect(
            &[State::ReqReceived, State::RepSent, State::RepReceived, State::LookupReceived],
            call,
        )?;
        if id.state == State::LookupReceived {
            return self.reject_lookup(handle, data);
        }
        check_private_data(data, CmKind::Rej.private_len(), call)?;
        self.send_rej(handle, CmEvent::REJECT_CONSUMER, data);
        self.close(handle);
        Ok(())
    }

    pub(super) fn send_rej(&mut self, handle: CmIdHandle, reason: i32, data: &[u8]) {
        let id = &self.cm.ids[handle];
        let rejected: u8 = match id.state {
            State::ReqReceived => 0,
            State::RepReceived => 1,
            _ => 2,
        };
        let mut refusal = self
            .message(handle, CmKind::Rej)
            .with(rej::MESSAGE, rejected)
            .with(rej::REASON, reason as u16);
        if let (CmEvent::REJECT_TIMEOUT, Some(port)) = (reason, id.port) {
            refusal =
                refusal.with(rej::INFO_LEN, 8_u8).with(rej::INFO_CA_GUID, self.ca_guid(port).0);
        }
        self.send_once(handle, refusal.with_private_data(data));
    }

    /// What librdmacm does with a reply when the id has a queue pair.
    pub(super) fn complete_connection(&mut self, event: &mut CmEvent) {
        if self.qp_of(event.id).is_none() {
            return;
        }
        match self.bring_qp_up(event.id).and_then(|()| self.send_rtu(event.id)) {
            Ok(()) => event.kind = CmEventKind::Established,
            Err(error) => {
                (event.kind, event.status) = (CmEventKind::ConnectError, -error.errno().0);
                self.fail_qp(event.id);
            }
        }
    }

    fn bring_qp_up(&mut self, id: CmIdHandle) -> Result<()> {
        [QpState::Init, QpState::Rtr, QpState::Rts]
            .into_iter()
            .try_for_each(|state| self.move_qp(id, state))
    }

    fn send_rtu(&mut self, handle: CmIdHandle) -> Result<()> {
        self.cm.ids[handle].expect(&[State::RepReceived], "rdma_establish")?;
        self.enter(handle, State::Established);
        self.send_once(handle, self.message(handle, CmKind::Rtu));
        Ok(())
    }

    pub fn cm_establish(&mut self, caller: Caller, handle: CmIdHandle) -> Result<()> {
        self.cm.ids.check(caller, handle, "rdma_establish")?;
        ensure!(
            self.qp_of(handle).is_none(),
            EINVAL,
            "rdma_establish: the id has a QP, and establishes by itself"
        );
        self.send_rtu(handle)
    }

    pub fn cm_notify_established(&mut self, caller: Caller, handle: CmIdHandle) -> Result<()> {
        let id = self.cm.ids.check(caller, handle, "rdma_notify")?;
        if id.state == State::Established {
            return Err(Error::new(Errno::EISCONN, "rdma_notify: the id is already connected"));
        }
        id.expect(&[State::RepSent], "rdma_notify")?;
        self.enter(handle, State::Established);
        self.raise_cm(CmEvent::new(handle, CmEventKind::Established));
        Ok(())
    }
}
