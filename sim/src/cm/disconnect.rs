//! Ending a connection.

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{CmEvent, CmEventKind, Result};

use super::State;
use super::exchange::{Arrival, OUT_OF_TURN, coded_time};
use crate::adapter::Discard;
use crate::arena::Handle;
use crate::host::Caller;
use crate::wire::CmKind;
use crate::wire::mad::{self, dreq};
use crate::world::World;

impl World {
    pub fn cm_disconnect(&mut self, caller: Caller, handle: CmIdHandle) -> Result<()> {
        use State::*;
        let call = "rdma_disconnect";
        let id = self.cm.ids.check(caller, handle, call)?;
        ensure!(!id.space.is_datagram(), EINVAL, "{call}: a UD id has no connection");
        let state = id.state;
        self.fail_qp(handle);
        match state {
            Established => self.send_dreq(handle),
            DreqReceived => {
                self.send_once(handle, self.message(handle, CmKind::Drep));
                self.enter_timewait(handle);
            }
            _ => {
                let harmless =
                    [ReqSent, ReqReceived, RepSent, RepReceived, DreqSent, Timewait, Closed];
                self.cm.ids[handle].expect(&harmless, call)?;
            }
        }
        Ok(())
    }

    pub(super) fn send_dreq(&mut self, handle: CmIdHandle) {
        let host = self.host_of(handle);
        let id = &mut self.cm.ids[handle];
        id.exchange.transaction =
            1 << 63 | u64::from(host.number()) << 32 | u64::from(handle.serial());
        let peer_qpn = id.link.peer_qpn.get();
        let request = self.message(handle, CmKind::Dreq).with(dreq::REMOTE_QPN, peer_qpn);
        self.send_reliably(handle, State::DreqSent, request);
    }

    /// The one message that the peer gets when an id is destroyed. It is never sent again.
    pub(super) fn say_farewell(&mut self, handle: CmIdHandle) {
        match self.cm.ids[handle].state {
            State::ReqSent => self.send_rej(handle, CmEvent::REJECT_TIMEOUT, &[]),
            State::ReqReceived | State::RepSent | State::RepReceived => {
                self.send_rej(handle, CmEvent::REJECT_CONSUMER, &[]);
            }
            State::Established => self.send_dreq(handle),
            State::DreqReceived => self.send_once(handle, self.message(handle, CmKind::Drep)),
            State::LookupReceived => drop(self.reject_lookup(handle, &[])),
            _ => {}
        }
    }

    /// The queue pair keeps its state, and no DREP goes out until the program disconnects too.
    pub(super) fn on_dreq(&mut self, arrival: &Arrival) -> Result<(), Discard> {
        match self.addressee(arrival, mad::REMOTE_COMM_ID) {
            Ok((handle, State::RepSent | State::Established | State::DreqSent)) => {
                self.enter(handle, State::DreqReceived);
                self.cm.ids[handle].exchange.transaction = arrival.mad.get(mad::TRANSACTION);
                self.tell_of_end(CmEvent::new(handle, CmEventKind::Disconnected));
            }
            Ok((_, State::Timewait | State::Closed)) | Err(_) => {
                self.core.answer(arrival, arrival.response(CmKind::Drep));
            }
            Ok(_) => return Err(OUT_OF_TURN),
        }
        Ok(())
    }

    pub(super) fn on_drep(&mut self, arrival: &Arrival) -> Result<(), Discard> {
        let (handle, State::DreqSent | State::DreqReceived) =
            self.addressee(arrival, mad::REMOTE_COMM_ID)?
        else {
            return Err(OUT_OF_TURN);
        };
        self.enter_timewait(handle);
        self.tell_of_end(CmEvent::new(handle, CmEventKind::Disconnected));
        Ok(())
    }

    /// When both ends disconnect at once, each is still told only once.
    pub(super) fn tell_of_end(&mut self, event: CmEvent) {
        if !std::mem::replace(&mut self.cm.ids[event.id].link.told_of_end, true) {
            self.raise_cm(event);
        }
    }

    pub(super) fn enter_timewait(&mut self, handle: CmIdHandle) {
        self.forget_peer(handle);
        self.enter(handle, State::Timewait);
        self.set_timer(handle, coded_time(self.cm.ids[handle].link.lifetime + 1));
    }

    pub(super) fn close(&mut self, handle: CmIdHandle) {
        self.forget_peer(handle);
        self.enter(handle, State::Closed);
    }

    /// From here on, a request from the same peer or queue pair is a new one.
    pub(super) fn forget_peer(&mut self, handle: CmIdHandle) {
        let id = &self.cm.ids[handle];
        let Some(port) = id.port else { return };
        let (peer, peer_qp) =
            ((port, id.link.peer_comm_id), (port, id.link.peer_guid, id.link.peer_qpn));
        if self.cm.by_peer.get(&peer) == Some(&handle) {
            self.cm.by_peer.remove(&peer);
        }
        if self.cm.by_peer_qp.get(&peer_qp) == Some(&handle) {
            self.cm.by_peer_qp.remove(&peer_qp);
        }
    }
}
