//! The lookup of a UD service (SIDR): one request, and one reply with a QPN and a Q_Key.

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{CmEventKind, QKey, Qpn, Result, UdParam};

use super::State;
use super::address::service_of;
use super::connect::check_private_data;
use super::exchange::{Arrival, OUT_OF_TURN};
use super::handshake::{BACKLOG_FULL, Untaken};
use super::qp::qkey_of;
use crate::adapter::Discard;
use crate::arena::Handle;
use crate::net::PortId;
use crate::wire::CmKind;
use crate::wire::mad::{self, Mad, sidr_rep, sidr_req};
use crate::world::World;

const NO_LISTENER: u8 = 1;
const REJECTED: u8 = 2;

fn reply(asker: u32, service: u64) -> Mad {
    Mad::new(CmKind::SidrRep).with(mad::LOCAL_COMM_ID, asker).with(sidr_rep::SERVICE_ID, service)
}

impl World {
    pub(super) fn sidr_req(&self, id: CmIdHandle, port: PortId, service: u64) -> Mad {
        Mad::new(CmKind::SidrReq)
            .with(mad::LOCAL_COMM_ID, id.serial())
            .with(sidr_req::PKEY, self.core.default_pkey(port).0)
            .with(sidr_req::SERVICE_ID, service)
    }

    pub(super) fn on_sidr_req(&mut self, arrival: &Arrival) -> Result<(), Discard> {
        if self.cm.by_peer.contains_key(&(arrival.port, arrival.peer_comm_id())) {
            return Err("it repeats a lookup that the program has not answered yet");
        }
        let service = arrival.mad.get(sidr_req::SERVICE_ID);
        let status = match self.take_request(arrival, service, State::LookupReceived) {
            Ok(event) => {
                self.raise_cm(event);
                return Ok(());
            }
            Err(Untaken::BacklogFull) => return Err(BACKLOG_FULL),
            Err(Untaken::NoListener) => NO_LISTENER,
            Err(Untaken::Unsuitable) => REJECTED,
        };
        self.core
            .answer(arrival, reply(arrival.peer_comm_id(), service).with(sidr_rep::STATUS, status));
        Ok(())
    }

    pub(super) fn accept_lookup(&mut self, id: CmIdHandle, qpn: Qpn, data: &[u8]) -> Result<()> {
        let qpn = self.qp_of(id).map_or(qpn, |qp| self.qps[qp].qpn);
        self.cm.ids[id].unaccepted = false;
        let qkey = qkey_of(self.cm.ids[id].space);
        self.answer_lookup(id, data, "rdma_accept", |mad| {
            mad.with(sidr_rep::QPN, qpn.get()).with(sidr_rep::QKEY, qkey.0)
        })
    }

    pub(super) fn reject_lookup(&mut self, id: CmIdHandle, data: &[u8]) -> Result<()> {
        self.answer_lookup(id, data, "rdma_reject", |mad| mad.with(sidr_rep::STATUS, REJECTED))
    }

    /// The reply goes out once. If it is lost, the asker's next try is a new request.
    fn answer_lookup(
        &mut self,
        handle: CmIdHandle,
        data: &[u8],
        call: &str,
        fill: impl FnOnce(Mad) -> Mad,
    ) -> Result<()> {
        check_private_data(data, CmKind::SidrRep.private_len(), call)?;
        let id = &self.cm.ids[handle];
        let service = id.local.map_or(0, |local| service_of(local, id.space));
        self.send_once(handle, fill(reply(id.link.peer_comm_id, service)).with_private_data(data));
        self.close(handle);
        Ok(())
    }

    pub(super) fn on_sidr_rep(&mut self, arrival: &Arrival) -> Result<(), Discard> {
        let (handle, State::LookupSent) = self.addressee(arrival, mad::LOCAL_COMM_ID)? else {
            return Err(OUT_OF_TURN);
        };
        self.close(handle);
        let (mad, mut event) = (&arrival.mad, arrival.event(handle, CmEventKind::Unreachable));
        event.status = mad.get::<u8>(sidr_rep::STATUS).into();
        if event.status == 0 {
            let (qpn, qkey) = (Qpn::new(mad.get(sidr_rep::QPN)), QKey(mad.get(sidr_rep::QKEY)));
            event.kind = CmEventKind::Established;
            event.ud = Some(UdParam { ah_attr: self.cm.ids[handle].link.av, qpn, qkey });
        }
        self.raise_cm(event);
        Ok(())
    }
}
