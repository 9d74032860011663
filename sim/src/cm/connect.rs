//! The calls that make and end a connection, or that look up a UD service (SIDR).

use verbsim_verbs::{CmAddr, CmEvent, CmEventKind, ConnParam, QpState, Result};

use super::address::{gid_index_of, service_of};
use super::exchange::{MAX_RETRIES, RESPONSE_TIMEOUT};
use super::qp::qkey_of;
use super::{Id, Io, State};
use crate::arena::Handle;
use crate::decision::Series;
use crate::id::PortId;
use crate::outbox::Event;
use crate::topology::Topology;
use crate::wire::CmKind;
use crate::wire::mad::{self, IpHeader, Mad, dreq, rej, rep, req, sidr_rep, sidr_req};

/// The statuses of a failed lookup.
pub(super) const NO_LISTENER: u8 = 1;
pub(super) const REJECTED: u8 = 2;

pub(super) fn lookup_reply(asker: u32, service: u64) -> Mad {
    Mad::new(CmKind::SidrRep).with(mad::LOCAL_COMM_ID, asker).with(sidr_rep::SERVICE_ID, service)
}

fn check_private_data(data: &[u8], room: usize, call: &str) -> Result<()> {
    let len = data.len();
    ensure!(len <= room, EINVAL, "{call}: {len} bytes of private data, and room for {room}");
    Ok(())
}

fn ca_guid(topology: &Topology, port: PortId) -> u64 {
    topology.node_guid(topology[port].device).0
}

impl Id {
    pub fn connect(&mut self, io: &mut Io<'_>, param: &ConnParam, data: &[u8]) -> Result<()> {
        let call = "rdma_connect";
        self.expect(&[State::RouteResolved], call)?;
        let (Some(local), Some(peer), Some(port), Some(peer_port)) =
            (self.local, self.peer, self.port, self.link.peer_port)
        else {
            return Err(error!(EINVAL, "{call}: the id has no route"));
        };
        let header = match (local, peer) {
            (CmAddr::Ip(source), CmAddr::Ip(destination)) => {
                IpHeader { source, destination: destination.ip() }.encode()
            }
            _ => Vec::new(),
        };
        let kind = if self.space.is_datagram() { CmKind::SidrReq } else { CmKind::Req };
        check_private_data(data, kind.private_len() - header.len(), call)?;
        let (service, data) = (service_of(peer, self.space), [&header, data].concat());
        if kind == CmKind::Req {
            self.settle_own_side(io, port, param, [ConnParam::MAX_DEPTH; 2], call)?;
        }

        let topology = &io.env.topology;
        let series = Series::HandshakesWith(topology[peer_port].host);
        self.exchange.ordinal = io.env.ordinals.next(self.host, series);
        self.exchange.transaction = self.own_transaction();
        self.link.retry_count = param.retry_count.min(7);
        let (state, request) = if kind == CmKind::Req {
            let request = self.req(topology, [port, peer_port], service, param);
            (State::ReqSent, request.with(req::SRQ, self.has_srq(io, param)))
        } else {
            let request = Mad::new(kind).with(mad::LOCAL_COMM_ID, self.handle.serial());
            let request = request.with(sidr_req::PKEY, topology.default_pkey(port).0);
            (State::LookupSent, request.with(sidr_req::SERVICE_ID, service))
        };
        self.send_reliably(io, state, request.with_private_data(&data));
        Ok(())
    }

    fn has_srq(&self, io: &Io<'_>, param: &ConnParam) -> bool {
        self.qp(io.nic).map_or(param.srq, |qp| qp.srq.is_some())
    }

    fn own_transaction(&self) -> u64 {
        u64::from(self.host.number()) << 32 | u64::from(self.handle.serial())
    }

    /// Fixes this end's queue pair and READ depths. `offered` bounds the depths that the caller
    /// leaves open.
    fn settle_own_side(
        &mut self,
        io: &Io<'_>,
        port: PortId,
        param: &ConnParam,
        offered: [u8; 2],
        call: &str,
    ) -> Result<()> {
        let limits = &io.env.topology[io.env.topology[port].device].config.limits;
        let depth = |what: &str, asked: u8, offered: u8, limit: u32| {
            if asked == ConnParam::MAX_DEPTH {
                return Ok(u32::from(offered).min(limit) as u8);
            }
            let fits = u32::from(asked) <= limit;
            ensure!(fits, EINVAL, "{call}: {what} {asked} is above the device's limit of {limit}");
            Ok(asked)
        };
        let ConnParam { responder_resources: served, initiator_depth: issued, qpn, .. } = *param;
        let served = depth("responder_resources", served, offered[0], limits.max_qp_rd_atom)?;
        let issued = depth("initiator_depth", issued, offered[1], limits.max_qp_init_rd_atom)?;
        (self.link.responder_resources, self.link.initiator_depth) = (served, issued);
        self.link.own_qpn = self.qp(io.nic).map_or(qpn, |qp| qp.qpn);
        Ok(())
    }

    fn req(&self, topology: &Topology, ports: [PortId; 2], service: u64, param: &ConnParam) -> Mad {
        let (link, [own, peer]) = (&self.link, ports.map(|port| &topology[port]));
        let grh = link.av.grh.unwrap_or_default();
        let [own_gid, peer_gid] =
            [own, peer].map(|port| port.gid(gid_index_of(port, self.peer)).unwrap_or_default());
        // RoCE has no LIDs, and fills their fields with the permissive one.
        let [own_lid, peer_lid] =
            [own, peer].map(|port| if link.av.grh.is_some() { 0xFFFF } else { port.lid.0 });
        self.message(CmKind::Req)
            .with(mad::MODIFIER, self.own_ece.options)
            .with(req::VENDOR_ID, self.own_ece.vendor_id)
            .with(req::SERVICE_ID, service)
            .with(req::FLOW_CONTROL, param.flow_control)
            .with(req::CA_GUID, ca_guid(topology, ports[0]))
            .with(req::QPN, link.own_qpn.get())
            .with(req::STARTING_PSN, link.own_psn.get())
            .with(req::RESPONDER_RESOURCES, link.responder_resources)
            .with(req::INITIATOR_DEPTH, link.initiator_depth)
            .with(req::RETRY_COUNT, link.retry_count)
            .with(req::RNR_RETRY_COUNT, param.rnr_retry_count.min(7))
            .with(req::REMOTE_RESPONSE_TIMEOUT, RESPONSE_TIMEOUT)
            .with(req::LOCAL_RESPONSE_TIMEOUT, RESPONSE_TIMEOUT)
            .with(req::MAX_CM_RETRIES, MAX_RETRIES)
            .with(req::PKEY, topology.default_pkey(ports[0]).0)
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

    /// librdmacm's part comes first, and a call that it refuses can be made again. What the kernel
    /// refuses is final: the queue pair fails, and the request is rejected.
    pub fn accept(&mut self, io: &mut Io<'_>, param: &ConnParam, data: &[u8]) -> Result<()> {
        let call = "rdma_accept";
        let port = self.port.ok_or_else(|| error!(EINVAL, "{call}: {}", self.describe()))?;
        let (waiting, answer) = match self.space.is_datagram() {
            true => (State::LookupReceived, CmKind::SidrRep),
            false => (State::ReqReceived, CmKind::Rep),
        };
        if self.state == State::ReqReceived {
            let offered = [self.link.responder_resources, self.link.initiator_depth];
            self.settle_own_side(io, port, param, offered, call)?;
        }
        if answer == CmKind::Rep {
            self.move_qp(io, &[QpState::Init, QpState::Rtr, QpState::Rts])?;
        }
        let fits = check_private_data(data, answer.private_len(), call);
        if let Err(error) = self.expect(&[waiting], call).and(fits) {
            self.fail_qp(io, None);
            let _ = self.reject(io, CmEvent::REJECT_CONSUMER, &[]);
            return Err(error);
        }
        if answer == CmKind::SidrRep {
            let (qpn, qkey) = (self.qp(io.nic).map_or(param.qpn, |qp| qp.qpn), qkey_of(self.space));
            self.unaccepted = false;
            let fill = |mad: Mad| mad.with(sidr_rep::QPN, qpn.get()).with(sidr_rep::QKEY, qkey.0);
            return self.answer_lookup(io, data, call, fill);
        }
        self.unaccepted = false;
        let link = &self.link;
        if let Some(qp) = io.nic.qp_numbered(io.env.topology[port].device, link.own_qpn) {
            io.env.emit(Event::Accepted(qp));
        }
        // The reply names the vendor that the request did.
        let [_, high, middle, low] = self.peer_ece.vendor_id.to_be_bytes();
        let reply = self
            .message(CmKind::Rep)
            .with(mad::MODIFIER, self.own_ece.options)
            .with(rep::VENDOR_ID_HIGH, high)
            .with(rep::VENDOR_ID_MIDDLE, middle)
            .with(rep::VENDOR_ID_LOW, low)
            .with(rep::FLOW_CONTROL, param.flow_control)
            .with(rep::SRQ, self.has_srq(io, param))
            .with(rep::QPN, link.own_qpn.get())
            .with(rep::STARTING_PSN, link.own_psn.get())
            .with(rep::RESPONDER_RESOURCES, link.responder_resources)
            .with(rep::INITIATOR_DEPTH, link.initiator_depth)
            .with(rep::RNR_RETRY_COUNT, param.rnr_retry_count.min(7))
            .with(rep::CA_GUID, ca_guid(&io.env.topology, port));
        self.send_reliably(io, State::RepSent, reply.with_private_data(data));
        Ok(())
    }

    pub fn reject(&mut self, io: &mut Io<'_>, reason: i32, data: &[u8]) -> Result<()> {
        use State::{LookupReceived, RepReceived, RepSent, ReqReceived, ReqSent};
        let call = "rdma_reject";
        self.expect(&[ReqSent, ReqReceived, RepSent, RepReceived, LookupReceived], call)?;
        if self.state == LookupReceived {
            return self.answer_lookup(io, data, call, |mad| mad.with(sidr_rep::STATUS, REJECTED));
        }
        check_private_data(data, CmKind::Rej.private_len(), call)?;
        self.send_rej(io, reason, data);
        self.close(io);
        Ok(())
    }

    /// The reply goes out once. If it is lost, the asker's next try is a new request.
    fn answer_lookup(
        &mut self,
        io: &mut Io<'_>,
        data: &[u8],
        call: &str,
        fill: impl FnOnce(Mad) -> Mad,
    ) -> Result<()> {
        check_private_data(data, CmKind::SidrRep.private_len(), call)?;
        let service = self.local.map_or(0, |local| service_of(local, self.space));
        let reply = fill(lookup_reply(self.link.peer_comm_id, service));
        self.send_once(io, reply.with_private_data(data));
        self.close(io);
        Ok(())
    }

    fn send_rej(&mut self, io: &mut Io<'_>, reason: i32, data: &[u8]) {
        let rejected: u8 = match self.state {
            State::ReqReceived => 0,
            State::RepReceived => 1,
            _ => 2,
        };
        self.explain_rejection(io, reason);
        let mut refusal = self.message(CmKind::Rej).with(rej::MESSAGE, rejected);
        if let (CmEvent::REJECT_TIMEOUT, Some(port)) = (reason, self.port) {
            let guid = ca_guid(&io.env.topology, port);
            refusal = refusal.with(rej::INFO_LEN, 8_u8).with(rej::INFO_CA_GUID, guid);
        }
        self.send_once(io, refusal.with(rej::REASON, reason as u16).with_private_data(data));
    }

    /// The peer gets only a number for this.
    fn explain_rejection(&self, io: &mut Io<'_>, reason: i32) {
        let topology = &io.env.topology;
        let path = self
            .port
            .and_then(|own| topology.resolve_path(topology[own].device, &self.link.av, "").ok());
        let Some(port) = path.and_then(|path| path.target.port()) else { return };
        let way = match self.state {
            State::ReqSent => "gave up its own request",
            State::ReqReceived => {
                "called rdma_reject, or destroyed the id or its listener, or ended"
            }
            _ => "rejected it, or destroyed its id, before it was established",
        };
        let hosts = [topology[port].host, self.host];
        let [peer, own] = hosts.map(|host| &topology[host].name);
        let message = format!(
            "{peer}'s rdma_cm connection was rejected with reason {reason}: the program on {own} {way}"
        );
        io.env.emit(Event::ConnectionFailed { hosts, way, message });
    }

    /// What librdmacm does with a reply when the id has a queue pair.
    pub(super) fn complete_connection(&mut self, io: &mut Io<'_>, event: &mut CmEvent) {
        if self.qp(io.nic).is_none() {
            return;
        }
        let ready = self.move_qp(io, &[QpState::Init, QpState::Rtr, QpState::Rts]);
        match ready.and_then(|()| self.send_rtu(io)) {
            Ok(()) => event.kind = CmEventKind::Established,
            Err(error) => {
                (event.kind, event.status) = (CmEventKind::ConnectError, -error.errno().0);
                self.link.has_failed = true;
                self.fail_qp(io, None);
            }
        }
    }

    fn send_rtu(&mut self, io: &mut Io<'_>) -> Result<()> {
        self.expect(&[State::RepReceived], "rdma_establish")?;
        self.enter(State::Established);
        self.send_once(io, self.message(CmKind::Rtu));
        io.events.offer_late_error(io.env, self);
        Ok(())
    }

    pub fn establish(&mut self, io: &mut Io<'_>) -> Result<()> {
        let is_bare = self.qp(io.nic).is_none();
        ensure!(is_bare, EINVAL, "rdma_establish: the id has a QP, and establishes by itself");
        self.send_rtu(io)
    }

    /// The peer's RTU has come, or the program has seen its traffic.
    pub fn notify_established(&mut self, io: &mut Io<'_>) -> Result<()> {
        let is_new = self.state != State::Established;
        ensure!(is_new, EISCONN, "rdma_notify: the id is already connected");
        self.expect(&[State::RepSent], "rdma_notify")?;
        self.enter(State::Established);
        self.raise(io, CmEvent::new(self.handle, CmEventKind::Established));
        Ok(())
    }

    pub fn disconnect(&mut self, io: &mut Io<'_>) -> Result<()> {
        use State::*;
        let call = "rdma_disconnect";
        ensure!(self.port.is_some(), EINVAL, "{call}: {}, so it has no device", self.describe());
        self.note_hanging_up(io);
        self.fail_qp(io, None);
        match self.state {
            Established => self.send_dreq(io),
            DreqReceived => {
                self.send_once(io, self.message(CmKind::Drep));
                self.enter_timewait(io);
            }
            _ => ensure!(self.is_in_use(), EINVAL, "{call}: {}", self.describe()),
        }
        Ok(())
    }

    /// Call it when the program ends whatever connection the id has.
    pub(super) fn note_hanging_up(&self, io: &mut Io<'_>) {
        if matches!(self.state, State::ReqSent | State::RepSent | State::Established) {
            let peer = self.peer.and_then(|peer| peer.ip());
            io.env.emit(Event::HangingUp(self.owner.process, self.handle, peer));
        }
    }

    pub(super) fn send_dreq(&mut self, io: &mut Io<'_>) {
        io.env.emit(Event::CmOver(self.handle));
        self.exchange.transaction = 1 << 63 | self.own_transaction();
        let request = self.message(CmKind::Dreq).with(dreq::REMOTE_QPN, self.link.peer_qpn.get());
        self.send_reliably(io, State::DreqSent, request);
    }

    /// The one message that the peer gets when an id is destroyed. It is never sent again.
    pub(super) fn send_last_message(&mut self, io: &mut Io<'_>) {
        match self.state {
            State::ReqSent => self.send_rej(io, CmEvent::REJECT_TIMEOUT, &[]),
            State::Established => self.send_dreq(io),
            State::DreqReceived => self.send_once(io, self.message(CmKind::Drep)),
            State::ReqReceived | State::RepSent | State::RepReceived | State::LookupReceived => {
                drop(self.reject(io, CmEvent::REJECT_CONSUMER, &[]));
            }
            _ => {}
        }
    }
}
