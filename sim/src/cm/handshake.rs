//! What arriving REQ, REP, RTU, MRA and REJ messages do.

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{CmAddr, CmEvent, CmEventKind, ConnParam, Gid, Guid, Mtu, Psn, Qpn};

use super::exchange::{Arrival, OUT_OF_TURN, coded_time};
use super::{Connection, Id, State};
use crate::adapter::Discard;
use crate::wire::CmKind;
use crate::wire::mad::{self, IpHeader, mra, rej, rep, req};
use crate::world::World;

/// The wait that an MRA asks for: about a minute.
const SERVICE_TIMEOUT: u8 = 24;

/// Why a request found no taker.
pub(super) enum Untaken {
    NoListener,
    /// Somebody listens on the service, but not for this address.
    Unsuitable,
    BacklogFull,
}

pub(super) const BACKLOG_FULL: Discard = "the listener's backlog is full";

impl Connection {
    fn as_param(&self) -> ConnParam {
        let Self {
            responder_resources,
            initiator_depth,
            retry_count,
            rnr_retry_count,
            peer_qpn,
            ..
        } = *self;
        ConnParam {
            responder_resources,
            initiator_depth,
            retry_count,
            rnr_retry_count,
            qpn: peer_qpn,
        }
    }
}

impl World {
    /// Makes the new id for a connection request or a lookup, and the event that announces it.
    pub(super) fn take_request(
        &mut self,
        arrival: &Arrival,
        service: u64,
        state: State,
    ) -> Result<CmEvent, Untaken> {
        let port = &self.core.ports[arrival.port];
        let holders = self.cm.bound.get(&(port.host, service)).into_iter().flatten();
        let listens = |id: &Id| {
            id.state == State::Listening
                && id.space.is_datagram() == (state == State::LookupReceived)
        };
        let listeners: Vec<CmIdHandle> =
            holders.copied().filter(|id| listens(&self.cm.ids[*id])).collect();
        let here = listeners
            .iter()
            .find(|id| self.cm.ids[**id].port.is_none_or(|port| port == arrival.port));
        let &handle = here.ok_or(if listeners.is_empty() {
            Untaken::NoListener
        } else {
            Untaken::Unsuitable
        })?;

        // Linux reads the private data as an IP header even for a native address, which therefore
        // works only if the data does not look like one, or like another version of one.
        let (listener, data) = (&mut self.cm.ids[handle], arrival.mad.private_data());
        let (local, peer, data) = match (IpHeader::parse(data), listener.local) {
            (Some(header), Some(CmAddr::Ip(_))) => (
                (header.destination, service as u16).into(),
                header.source.into(),
                &data[IpHeader::LEN..],
            ),
            (None, Some(CmAddr::Ib { .. })) if data[0] == 0 => {
                let like = CmAddr::Ib { gid: Gid::default(), service_id: 0 };
                (
                    self.core.address_of(arrival.port, like, service),
                    self.core.address_of(arrival.from, like, 0),
                    data,
                )
            }
            _ => return Err(Untaken::Unsuitable),
        };
        listener.backlog = listener.backlog.checked_sub(1).ok_or(Untaken::BacklogFull)?;

        let mut id = Id::new(listener.channel, listener.space);
        (id.state, id.port, id.local, id.peer) =
            (state, Some(arrival.port), Some(local), Some(peer));
        id.unaccepted = true;
        (id.link.av, id.link.peer_comm_id) = (arrival.back, arrival.peer_comm_id());
        (id.exchange.ordinal, id.exchange.side) =
            (arrival.label.connection, self.count_id_made(arrival));
        id.exchange.transaction = arrival.mad.get(mad::TRANSACTION);
        let id = self.add_id(self.cm.ids.owner(handle), id);
        self.cm.by_peer.insert((arrival.port, arrival.peer_comm_id()), id);
        let mut event = CmEvent::new(id, CmEventKind::ConnectRequest);
        (event.listener, event.private_data) = (Some(handle), data.to_vec());
        Ok(event)
    }

    /// Counting the requests that were taken, and not those sent, keeps the answers' keys the same
    /// when a lost request is spared.
    fn count_id_made(&mut self, request: &Arrival) -> u64 {
        let Some(&connector) = self.cm.by_comm_id.get(&request.peer_comm_id()) else {
            return 1 << 32 | u64::from(request.label.attempt);
        };
        let made = &mut self.cm.ids[connector].exchange.ids_made;
        *made += 1;
        *made
    }

    pub(super) fn on_req(&mut self, arrival: &Arrival) -> Result<(), Discard> {
        if let Some(&known) = self.cm.by_peer.get(&(arrival.port, arrival.peer_comm_id())) {
            return self.ask_for_patience(known, State::ReqReceived);
        }
        let mad = &arrival.mad;
        let (guid, qpn) = (Guid(mad.get(req::CA_GUID)), Qpn::new(mad.get(req::QPN)));
        if self.refuse_if_stale(arrival, guid, qpn) {
            return Ok(());
        }
        let mut event =
            match self.take_request(arrival, mad.get(req::SERVICE_ID), State::ReqReceived) {
                Ok(event) => event,
                Err(Untaken::BacklogFull) => return Err(BACKLOG_FULL),
                Err(untaken) => {
                    let nobody = matches!(untaken, Untaken::NoListener);
                    self.refuse(
                        arrival,
                        if nobody { CmEvent::REJECT_NO_LISTENER } else { CmEvent::REJECT_CONSUMER },
                    );
                    return Ok(());
                }
            };
        let link = &mut self.cm.ids[event.id].link;
        (link.peer_guid, link.peer_qpn, link.peer_psn) =
            (guid, qpn, Psn::new(mad.get(req::STARTING_PSN)));
        link.responder_resources = mad.get(req::INITIATOR_DEPTH);
        link.initiator_depth = mad.get(req::RESPONDER_RESOURCES);
        (link.retry_count, link.rnr_retry_count) =
            (mad.get(req::RETRY_COUNT), mad.get(req::RNR_RETRY_COUNT));
        link.mtu = Mtu::from_raw(mad.get(req::PATH_MTU));
        link.lifetime = mad.get::<u8>(req::ACK_TIMEOUT).saturating_sub(1);
        event.conn = Some(link.as_param());
        self.cm.by_peer_qp.insert((arrival.port, guid, qpn), event.id);
        self.raise_cm(event);
        Ok(())
    }

    /// Answers a repeated REQ or REP with an MRA, if the program is still `deliberating` over it.
    fn ask_for_patience(&mut self, id: CmIdHandle, deliberating: State) -> Result<(), Discard> {
        if self.cm.ids[id].state != deliberating {
            return Err(OUT_OF_TURN);
        }
        let answer =
            self.message(id, CmKind::Mra).with(mra::MESSAGE, deliberating == State::RepReceived);
        self.send_once(id, answer.with(mra::SERVICE_TIMEOUT, SERVICE_TIMEOUT));
        Ok(())
    }

    fn refuse(&mut self, arrival: &Arrival, reason: i32) {
        let refusal =
            arrival.response(CmKind::Rej).with(rej::MESSAGE, arrival.mad.kind == CmKind::Rep);
        self.core.answer(arrival, refusal.with(rej::REASON, reason as u16));
    }

    /// A peer that names a queue pair which is still connected has lost track, as after a restart.
    /// It is refused, and the old connection is ended.
    fn refuse_if_stale(&mut self, arrival: &Arrival, guid: Guid, qpn: Qpn) -> bool {
        let Some(&old) = self.cm.by_peer_qp.get(&(arrival.port, guid, qpn)) else { return false };
        self.refuse(arrival, CmEvent::REJECT_STALE);
        if self.cm.ids[old].state == State::Established {
            self.send_dreq(old);
        }
        true
    }

    pub(super) fn on_rep(&mut self, arrival: &Arrival) -> Result<(), Discard> {
        let (handle, state) = self.addressee(arrival, mad::REMOTE_COMM_ID)?;
        if state != State::ReqSent {
            // The peer may have made a second id for a late copy of the REQ.
            if self.cm.ids[handle].link.peer_comm_id != arrival.peer_comm_id() {
                return Err(OUT_OF_TURN);
            }
            if state == State::Established {
                self.send_once(handle, self.message(handle, CmKind::Rtu));
                return Ok(());
            }
            return self.ask_for_patience(handle, State::RepReceived);
        }
        let mad = &arrival.mad;
        let (guid, qpn) = (Guid(mad.get(rep::CA_GUID)), Qpn::new(mad.get(rep::QPN)));
        if self.refuse_if_stale(arrival, guid, qpn) {
            return Ok(());
        }
        self.enter(handle, State::RepReceived);
        let link = &mut self.cm.ids[handle].link;
        (link.peer_guid, link.peer_qpn, link.peer_psn) =
            (guid, qpn, Psn::new(mad.get(rep::STARTING_PSN)));
        link.peer_comm_id = arrival.peer_comm_id();
        link.responder_resources = mad.get(rep::INITIATOR_DEPTH);
        link.initiator_depth = mad.get(rep::RESPONDER_RESOURCES);
        link.rnr_retry_count = mad.get(rep::RNR_RETRY_COUNT);
        let mut event = arrival.event(handle, CmEventKind::ConnectResponse);
        // A REP has no retry count.
        event.conn = Some(ConnParam { retry_count: 0, ..link.as_param() });
        self.cm.by_peer_qp.insert((arrival.port, guid, qpn), handle);
        self.raise_cm(event);
        Ok(())
    }

    pub(super) fn on_rtu(&mut self, arrival: &Arrival) -> Result<(), Discard> {
        let (handle, State::RepSent) = self.addressee(arrival, mad::REMOTE_COMM_ID)? else {
            return Err(OUT_OF_TURN);
        };
        self.enter(handle, State::Established);
        self.raise_cm(CmEvent::new(handle, CmEventKind::Established));
        Ok(())
    }

    pub(super) fn on_mra(&mut self, arrival: &Arrival) -> Result<(), Discard> {
        let (handle, state) = self.addressee(arrival, mad::REMOTE_COMM_ID)?;
        let id = &mut self.cm.ids[handle];
        let longer =
            coded_time(arrival.mad.get(mra::SERVICE_TIMEOUT)) + coded_time(id.link.lifetime + 1);
        match &mut id.exchange.pending {
            Some((_, wait, _))
                if matches!(state, State::ReqSent | State::RepSent) && *wait != longer =>
            {
                *wait = longer
            }
            _ => return Err(OUT_OF_TURN),
        }
        self.set_timer(handle, longer);
        Ok(())
    }

    pub(super) fn on_rej(&mut self, arrival: &Arrival) -> Result<(), Discard> {
        let reason = i32::from(arrival.mad.get::<u16>(rej::REASON));
        // A connector that gives up has never learnt this end's number.
        let (handle, state) = match self.cm.by_peer.get(&(arrival.port, arrival.peer_comm_id())) {
            Some(&handle) if reason == CmEvent::REJECT_TIMEOUT => {
                (handle, self.cm.ids[handle].state)
            }
            _ => self.addressee(arrival, mad::REMOTE_COMM_ID)?,
        };
        let from_its_peer = self.cm.ids[handle].link.peer_comm_id == arrival.peer_comm_id();
        match state {
            State::ReqSent => self.close(handle),
            State::ReqReceived | State::RepSent | State::RepReceived if from_its_peer => {
                self.close(handle)
            }
            State::Established if from_its_peer => self.enter_timewait(handle),
            _ => return Err(OUT_OF_TURN),
        }
        let mut event = arrival.event(handle, CmEventKind::Rejected);
        event.status = reason;
        self.raise_cm(event);
        Ok(())
    }
}
