//! How two ends connect their queue pairs on iWARP, where only the connection manager can.
//!
//! Both listen from the start, since neither knows the other yet. The one with the lower address
//! then dials, and names itself in the request.

use std::net::{IpAddr, SocketAddr};

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{
    CmChannel, CmEvent, CmEventKind, CmId, CmNotice, CmOption, ConnParam, Errno, PortSpace, Qpn,
};

use crate::link::Link;
use crate::{Error, RESOLVE_TIMEOUT, Result};

/// The requests that are kept until this end learns which is its peer's.
const MAX_EARLY: usize = 8;

/// One peer's dealings with the connection manager.
#[derive(Debug)]
pub(super) struct Meeting {
    cm: CmChannel,
    own: SocketAddr,
    qpn: Qpn,
    state: State,
}

#[derive(Debug)]
enum State {
    Listening { early: Vec<(CmId, Vec<u8>)>, listener: CmId, expected: Option<Vec<u8>> },
    Dialled { id: CmId, name: Vec<u8> },
    Accepted(CmId),
}

impl Meeting {
    /// Listens on a free port number, on behalf of queue pair `qpn`.
    pub fn listen(cm: &CmChannel, ip: IpAddr, qpn: Qpn) -> Result<Self> {
        let listener = cm.create_id(PortSpace::Tcp)?;
        listener.bind((ip, 0))?;
        listener.listen(0)?;
        let own = SocketAddr::new(ip, listener.query()?.local.map_or(0, |bound| bound.port()));
        let state = State::Listening { early: Vec::new(), listener, expected: None };
        Ok(Self { cm: cm.clone(), own, qpn, state })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.own
    }

    /// Whether events of this id are for it.
    pub fn owns(&self, handle: CmIdHandle) -> bool {
        let (State::Listening { listener: id, .. }
        | State::Dialled { id, .. }
        | State::Accepted(id)) = &self.state;
        id.handle() == handle
    }

    /// Starts to connect to `peer`, to which this end is known as `name`.
    pub fn dial(&mut self, peer: SocketAddr, name: &[u8], traffic_class: u8) -> Result<()> {
        let id = self.cm.create_id(PortSpace::Tcp)?;
        id.bind((self.own.ip(), 0))?;
        if traffic_class != 0 {
            id.set_option(CmOption::TypeOfService(traffic_class))?;
        }
        id.resolve_addr(peer, RESOLVE_TIMEOUT)?;
        self.state = State::Dialled { id, name: name.to_vec() };
        Ok(())
    }

    /// Accepts the request that bears `name`, now or when it comes.
    pub fn expect(&mut self, name: &[u8]) -> Result<()> {
        let State::Listening { early, expected, .. } = &mut self.state else { return Ok(()) };
        *expected = Some(name.to_vec());
        std::mem::take(early).into_iter().try_for_each(|(id, name)| self.on_request(id, name))
    }

    pub fn on_cm(&mut self, link: &mut Link, notice: CmNotice) -> Result<()> {
        use CmEventKind::*;
        let CmNotice { event, request, .. } = notice;
        if let Some(id) = request {
            return self.on_request(id, event.private_data);
        }
        match (event.kind, &self.state) {
            (AddrResolved, State::Dialled { id, .. }) => id.resolve_route(RESOLVE_TIMEOUT)?,
            (RouteResolved, State::Dialled { id, name }) => match id.connect(&self.param(), name) {
                // Soft-iWARP makes its TCP connection within the call, so no event says this.
                Err(error) if error.errno() == Errno::ECONNREFUSED => {
                    return Err(Error::Rejected { reason: CmEvent::REJECT_NO_LISTENER });
                }
                result => result?,
            },
            (Established, State::Dialled { .. }) => link.speak_first(),
            (AddrError | RouteError | ConnectError | Unreachable | Rejected | Disconnected, _) => {
                return Err(Error::from_cm(&event));
            }
            _ => {}
        }
        Ok(())
    }

    /// Dropping the id rejects the request.
    fn on_request(&mut self, id: CmId, name: Vec<u8>) -> Result<()> {
        match &mut self.state {
            State::Listening { expected: Some(expected), .. } if name.starts_with(expected) => {
                id.accept(&self.param(), &[])?;
                self.state = State::Accepted(id);
            }
            State::Listening { expected: None, early, .. } if early.len() < MAX_EARLY => {
                early.push((id, name));
            }
            _ => {}
        }
        Ok(())
    }

    fn param(&self) -> ConnParam {
        let (responder_resources, initiator_depth) = (0, 0);
        ConnParam { qpn: self.qpn, responder_resources, initiator_depth, ..ConnParam::default() }
    }
}

impl Drop for Meeting {
    fn drop(&mut self) {
        if let State::Dialled { id, .. } | State::Accepted(id) = &self.state {
            // It fails only where there is no connection to end.
            let _ = id.disconnect();
        }
    }
}
