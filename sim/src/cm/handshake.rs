//! What each message does when it arrives.

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{
    AhAttr, CmAddr, CmEvent, CmEventKind, ConnParam, Errno, GlobalRoute, Guid, Mtu, Psn, QKey, Qpn,
    UdParam,
};

use super::address::{Family, address_of, is_any};
use super::connect::{NO_LISTENER, REJECTED, lookup_reply};
use super::exchange::{Arrival, coded_time};
use super::{Ece, Id, Io, Manager, State};
use crate::id::PortId;
use crate::outbox::Event;
use crate::wire::mad::{self, IpHeader, Mad, mra, rej, rep, req, sidr_rep, sidr_req};
use crate::wire::{CmKind, Discard, GSI_QKEY, Packet};

/// The wait that an MRA asks for: about a minute.
const SERVICE_TIMEOUT: u8 = 24;

type Taken = Result<(), Discard>;

/// Why a request found no taker.
enum Untaken {
    NoListener,
    /// Somebody listens on the service, but not for this address.
    Unsuitable,
    BacklogFull,
}

impl Manager<'_> {
    pub fn receive(&mut self, port: PortId, packet: &Packet) -> Taken {
        let mad = Mad::parse(&packet.payload).filter(|_| packet.ext.qkey == GSI_QKEY);
        let (mad, topology) = (mad.ok_or(Discard::NotCmMessage)?, &self.io.env.topology);
        let (own, route) = (&topology[port], &packet.route);
        if !topology[own.device].config.pkeys.iter().any(|pkey| pkey.admits(packet.pkey)) {
            return Err(Discard::UnknownPkey);
        }
        let grh = route.grh.map(|grh| GlobalRoute {
            traffic_class: grh.traffic_class,
            ..GlobalRoute::new(grh.sgid, own.gid_index(grh.dgid).unwrap_or(0))
        });
        let back = AhAttr { port: own.number, dlid: route.slid, sl: route.sl, grh };
        let arrival = &Arrival { mad, port, from: packet.from, back, label: packet.label };
        let kind = arrival.mad.kind;
        let field = if kind == CmKind::SidrRep { mad::LOCAL_COMM_ID } else { mad::REMOTE_COMM_ID };
        let named = self.io.index.by_comm_id.get(&arrival.mad.get(field)).copied();
        let named =
            named.filter(|id| self.ids[*id].port == Some(port)).ok_or(Discard::ConnectionGone);
        // The id that an earlier request of the sender's has made.
        let made = self.io.index.by_peer.get(&(port, arrival.peer_comm_id())).copied();
        let (ids, io) = (&mut *self.ids, &mut self.io);
        match (kind, made) {
            (CmKind::Req, Some(id)) => ask_for_patience(&mut ids[id], io, State::ReqReceived),
            (CmKind::Req, None) => self.on_req(arrival),
            (CmKind::SidrReq, Some(_)) => Err(Discard::RepeatedLookup),
            (CmKind::SidrReq, None) => self.on_sidr_req(arrival),
            (CmKind::Rep, _) => self.on_rep(named?, arrival),
            (CmKind::Rtu, _) => ids[named?].notify_established(io).or(Err(Discard::OutOfTurn)),
            (CmKind::Mra, _) => on_mra(&mut ids[named?], io, arrival),
            // A connector that gives up has never learnt this end's number.
            (CmKind::Rej, Some(id)) if reason_of(arrival) == CmEvent::REJECT_TIMEOUT => {
                on_rej(&mut ids[id], io, arrival)
            }
            (CmKind::Rej, _) => on_rej(&mut ids[named?], io, arrival),
            (CmKind::Dreq, _) => on_dreq(named.ok().map(|id| &mut ids[id]), io, arrival),
            (CmKind::Drep, _) => on_drep(&mut ids[named?], io),
            (CmKind::SidrRep, _) => on_sidr_rep(&mut ids[named?], io, arrival),
        }
    }

    /// Makes the new id for a connection request or a lookup, and the event that announces it.
    fn take_request(
        &mut self,
        arrival: &Arrival,
        service: u64,
        state: State,
    ) -> Result<CmEvent, Untaken> {
        let topology = &self.io.env.topology;
        let holders = self.io.index.bound.get(&(topology[arrival.port].host, service));
        let is_lookup = state == State::LookupReceived;
        let device = topology[arrival.port].device;
        let listens =
            |id: &&Id| id.is_listening() && id.port.is_none_or(|it| topology[it].device == device);
        let listeners = holders.into_iter().flatten().map(|id| &self.ids[*id]);
        let mut listeners = listeners.filter(listens).peekable();
        listeners.peek().ok_or(Untaken::NoListener)?;

        // Linux reads the private data as an IP header even for a native address, which therefore
        // works only if the data does not look like one, or like another version of one.
        let data = arrival.mad.private_data();
        let (local, peer, data): (CmAddr, _, _) = match IpHeader::parse(data) {
            Some(IpHeader { source, destination }) => {
                ((destination, service as u16).into(), source.into(), &data[IpHeader::LEN..])
            }
            None if data[0] == 0 => (
                address_of(&topology[arrival.port], Family::Native.wildcard(), service),
                address_of(&topology[arrival.from], Family::Native.wildcard(), 0),
                data,
            ),
            None => return Err(Untaken::Unsuitable),
        };
        let takes = |id: &&Id| {
            let is_wide = id.local.is_some_and(|own| is_any(topology, own));
            let families = [id.family(), Family::of(local)];
            let suits = match families {
                [Family::Native, _] | [_, Family::Native] => families[0] == families[1],
                [own, asked] if is_wide => own == asked || id.options.af_only == Some(false),
                _ => id.local.and_then(|own| own.ip()) == local.ip(),
            };
            let is_here = id.port.is_none_or(|port| port == arrival.port);
            suits && is_here && id.space.is_datagram() == is_lookup
        };
        let handle = listeners.find(takes).ok_or(Untaken::Unsuitable)?.handle;
        let listener = &mut self.ids[handle];
        listener.backlog = listener.backlog.checked_sub(1).ok_or(Untaken::BacklogFull)?;

        let (owner, channel, space) = (listener.owner, listener.channel, listener.space);
        let (side, new) = (self.count_id_made(arrival), self.add_id((owner, None), channel, space));
        let id = &mut self.ids[new];
        (id.state, id.port, id.unaccepted) = (state, Some(arrival.port), true);
        (id.local, id.peer) = (Some(local), Some(peer));
        (id.link.av, id.link.peer_comm_id) = (arrival.back, arrival.peer_comm_id());
        (id.exchange.ordinal, id.exchange.side) = (arrival.label.connection, side);
        id.exchange.transaction = arrival.mad.get(mad::TRANSACTION);
        self.io.index.by_peer.insert((arrival.port, arrival.peer_comm_id()), new);
        let mut event = CmEvent::new(new, CmEventKind::ConnectRequest);
        (event.listener, event.private_data) = (Some(handle), data.to_vec());
        Ok(event)
    }

    /// Counting the requests that were taken, and not those sent, keeps the answers' keys the same
    /// when a lost request is spared.
    fn count_id_made(&mut self, request: &Arrival) -> u64 {
        let Some(&connector) = self.io.index.by_comm_id.get(&request.peer_comm_id()) else {
            return 1 << 32 | u64::from(request.label.attempt);
        };
        let made = &mut self.ids[connector].exchange.ids_made;
        *made += 1;
        *made
    }

    fn on_req(&mut self, arrival: &Arrival) -> Taken {
        let mad = &arrival.mad;
        let (guid, qpn) = (Guid(mad.get(req::CA_GUID)), Qpn::new(mad.get(req::QPN)));
        if self.refuse_if_stale(arrival, guid, qpn) {
            return Ok(());
        }
        let mut event =
            match self.take_request(arrival, mad.get(req::SERVICE_ID), State::ReqReceived) {
                Ok(event) => event,
                Err(Untaken::BacklogFull) => return Err(Discard::BacklogFull),
                Err(untaken) => {
                    let nobody = matches!(untaken, Untaken::NoListener);
                    let reason =
                        if nobody { CmEvent::REJECT_NO_LISTENER } else { CmEvent::REJECT_CONSUMER };
                    self.explain_refusal(arrival, mad.get(req::SERVICE_ID), nobody);
                    refuse(&mut self.io, arrival, reason);
                    return Ok(());
                }
            };
        let link = &mut self.ids[event.id].link;
        (link.peer_guid, link.peer_qpn, link.peer_psn) =
            (guid, qpn, Psn::new(mad.get(req::STARTING_PSN)));
        link.responder_resources = mad.get(req::INITIATOR_DEPTH);
        link.initiator_depth = mad.get(req::RESPONDER_RESOURCES);
        (link.retry_count, link.rnr_retry_count) =
            (mad.get(req::RETRY_COUNT), mad.get(req::RNR_RETRY_COUNT));
        link.mtu = Mtu::from_raw(mad.get(req::PATH_MTU));
        link.lifetime = mad.get::<u8>(req::ACK_TIMEOUT).saturating_sub(1);
        let [srq, flow_control] = [req::SRQ, req::FLOW_CONTROL].map(|it| mad.get::<u8>(it) != 0);
        event.conn = Some(ConnParam { srq, flow_control, ..link.as_param() });
        self.ids[event.id].peer_ece =
            Ece { vendor_id: mad.get(req::VENDOR_ID), options: mad.get(mad::MODIFIER) };
        self.io.index.by_peer_qp.insert((arrival.port, guid, qpn), event.id);
        self.ids[event.id].raise(&mut self.io, event);
        Ok(())
    }

    fn on_sidr_req(&mut self, arrival: &Arrival) -> Taken {
        let service = arrival.mad.get(sidr_req::SERVICE_ID);
        match self.take_request(arrival, service, State::LookupReceived) {
            Ok(event) => self.ids[event.id].raise(&mut self.io, event),
            Err(Untaken::BacklogFull) => return Err(Discard::BacklogFull),
            Err(untaken) => {
                let nobody = matches!(untaken, Untaken::NoListener);
                let status = if nobody { NO_LISTENER } else { REJECTED };
                self.explain_refusal(arrival, service, nobody);
                let reply = lookup_reply(arrival.peer_comm_id(), service);
                arrival.answer(&mut self.io, reply.with(sidr_rep::STATUS, status));
            }
        }
        Ok(())
    }

    /// The sender gets only a number for this.
    fn explain_refusal(&mut self, arrival: &Arrival, service: u64, nobody_listens: bool) {
        let topology = &self.io.env.topology;
        let hosts = [arrival.from, arrival.port].map(|port| topology[port].host);
        let ([from, to], port) = (hosts.map(|host| &topology[host].name), service as u16);
        let way = match nobody_listens {
            true => "nothing listens on that port",
            false => "what listens on that port is bound to another address, or of another kind",
        };
        let message =
            format!("{from}'s rdma_cm request to port {port} of {to} was rejected: {way}");
        self.io.env.emit(Event::ConnectionFailed { hosts, way, message });
    }

    /// A peer that names a queue pair which is still connected has lost track, as after a restart.
    /// It is refused, and the old connection is ended.
    fn refuse_if_stale(&mut self, arrival: &Arrival, guid: Guid, qpn: Qpn) -> bool {
        let Some(&old) = self.io.index.by_peer_qp.get(&(arrival.port, guid, qpn)) else {
            return false;
        };
        refuse(&mut self.io, arrival, CmEvent::REJECT_STALE);
        if self.ids[old].state == State::Established {
            self.ids[old].send_dreq(&mut self.io);
        }
        true
    }

    fn on_rep(&mut self, handle: CmIdHandle, arrival: &Arrival) -> Taken {
        let (id, io) = (&mut self.ids[handle], &mut self.io);
        match id.state {
            State::ReqSent => {}
            // The peer may have made a second id for a late copy of the REQ.
            _ if id.link.peer_comm_id != arrival.peer_comm_id() => return Err(Discard::OutOfTurn),
            State::Established => {
                id.send_once(io, id.message(CmKind::Rtu));
                return Ok(());
            }
            _ => return ask_for_patience(id, io, State::RepReceived),
        }
        let mad = &arrival.mad;
        let (guid, qpn) = (Guid(mad.get(rep::CA_GUID)), Qpn::new(mad.get(rep::QPN)));
        if self.refuse_if_stale(arrival, guid, qpn) {
            return Ok(());
        }
        self.ids[handle].enter(State::RepReceived);
        let link = &mut self.ids[handle].link;
        (link.peer_guid, link.peer_qpn, link.peer_psn) =
            (guid, qpn, Psn::new(mad.get(rep::STARTING_PSN)));
        link.peer_comm_id = arrival.peer_comm_id();
        link.responder_resources = mad.get(rep::INITIATOR_DEPTH);
        link.initiator_depth = mad.get(rep::RESPONDER_RESOURCES);
        link.rnr_retry_count = mad.get(rep::RNR_RETRY_COUNT);
        let mut event = arrival.event(handle, CmEventKind::ConnectResponse);
        let [srq, flow_control] = [rep::SRQ, rep::FLOW_CONTROL].map(|it| mad.get::<u8>(it) != 0);
        // A REP has no retry count.
        event.conn = Some(ConnParam { retry_count: 0, srq, flow_control, ..link.as_param() });
        let vendor = [rep::VENDOR_ID_HIGH, rep::VENDOR_ID_MIDDLE, rep::VENDOR_ID_LOW];
        let vendor_id = vendor.into_iter().fold(0, |id, part| id << 8 | mad.get::<u32>(part));
        self.ids[handle].peer_ece = Ece { vendor_id, options: mad.get(mad::MODIFIER) };
        self.io.index.by_peer_qp.insert((arrival.port, guid, qpn), handle);
        self.ids[handle].raise(&mut self.io, event);
        Ok(())
    }
}

/// Answers a repeated REQ or REP with an MRA, if the program is still `deliberating` over it.
fn ask_for_patience(id: &mut Id, io: &mut Io<'_>, deliberating: State) -> Taken {
    if id.state != deliberating {
        return Err(Discard::OutOfTurn);
    }
    let answer = id.message(CmKind::Mra).with(mra::MESSAGE, deliberating == State::RepReceived);
    id.send_once(io, answer.with(mra::SERVICE_TIMEOUT, SERVICE_TIMEOUT));
    Ok(())
}

fn refuse(io: &mut Io<'_>, arrival: &Arrival, reason: i32) {
    let refusal = arrival.response(CmKind::Rej).with(rej::MESSAGE, arrival.mad.kind == CmKind::Rep);
    arrival.answer(io, refusal.with(rej::REASON, reason as u16));
}

fn on_mra(id: &mut Id, io: &mut Io<'_>, arrival: &Arrival) -> Taken {
    let longer =
        coded_time(arrival.mad.get(mra::SERVICE_TIMEOUT)) + coded_time(id.link.lifetime + 1);
    match (&mut id.exchange.pending, id.state) {
        (Some((_, wait, _)), State::ReqSent | State::RepSent) if *wait != longer => *wait = longer,
        _ => return Err(Discard::OutOfTurn),
    }
    id.set_timer(io, longer);
    Ok(())
}

fn reason_of(rej: &Arrival) -> i32 {
    rej.mad.get::<u16>(rej::REASON).into()
}

fn on_rej(id: &mut Id, io: &mut Io<'_>, arrival: &Arrival) -> Taken {
    let from_its_peer = id.link.peer_comm_id == arrival.peer_comm_id();
    match id.state {
        State::ReqSent => id.close(io),
        State::ReqReceived | State::RepSent | State::RepReceived if from_its_peer => id.close(io),
        State::Established | State::DreqSent if from_its_peer => id.enter_timewait(io),
        _ => return Err(Discard::OutOfTurn),
    }
    let mut event = arrival.event(id.handle, CmEventKind::Rejected);
    event.status = reason_of(arrival);
    id.raise(io, event);
    Ok(())
}

/// The queue pair keeps its state, and no DREP goes out until the program disconnects too.
fn on_dreq(id: Option<&mut Id>, io: &mut Io<'_>, arrival: &Arrival) -> Taken {
    match id.map(|id| (id.state, id)) {
        Some((State::RepSent | State::Established | State::DreqSent, id)) => {
            id.enter(State::DreqReceived);
            id.exchange.transaction = arrival.mad.get(mad::TRANSACTION);
            id.tell_of_end(io, Errno(0));
        }
        Some((State::Timewait | State::Closed, _)) | None => {
            arrival.answer(io, arrival.response(CmKind::Drep));
        }
        Some(_) => return Err(Discard::OutOfTurn),
    }
    Ok(())
}

fn on_drep(id: &mut Id, io: &mut Io<'_>) -> Taken {
    if !matches!(id.state, State::DreqSent | State::DreqReceived) {
        return Err(Discard::OutOfTurn);
    }
    id.enter_timewait(io);
    id.tell_of_end(io, Errno(0));
    Ok(())
}

fn on_sidr_rep(id: &mut Id, io: &mut Io<'_>, arrival: &Arrival) -> Taken {
    if id.state != State::LookupSent {
        return Err(Discard::OutOfTurn);
    }
    id.close(io);
    let (mad, mut event) = (&arrival.mad, arrival.event(id.handle, CmEventKind::Unreachable));
    event.status = mad.get::<u8>(sidr_rep::STATUS).into();
    if event.status == 0 {
        let (qpn, qkey) = (Qpn::new(mad.get(sidr_rep::QPN)), QKey(mad.get(sidr_rep::QKEY)));
        event.kind = CmEventKind::Established;
        event.ud = Some(UdParam { ah_attr: id.link.av, qpn, qkey });
    }
    id.raise(io, event);
    Ok(())
}
