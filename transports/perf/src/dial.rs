//! The connection manager's handshake, within a deadline.

use std::time::Duration;

use verbsim_verbs::{
    CmAddr, CmChannel, CmEventKind, CmId, Context, Errno, Instant, PortSpace, Waitable,
};

use crate::{Error, Result};

/// The private data of a request. Its number changes with the control messages.
pub const GREETING: &[u8] = b"verbsim perf 1\0";
/// How long connecting may take in all. The connection manager alone would try for over a minute.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout of each try at resolving. They start short because Linux may sit one out in full,
/// although the neighbour has long since answered.
const RESOLVE_MILLIS: [u64; 5] = [250, 500, 1000, 2000, 3000];

pub fn port_name(context: &Context) -> String {
    format!("{}:{}", context.name(), context.port())
}

/// Another port number at the same IP address.
pub fn at_port(mut address: CmAddr, port: u16) -> CmAddr {
    if let CmAddr::Ip(socket) = &mut address {
        socket.set_port(port);
    }
    address
}

pub struct Handshake {
    events: CmChannel,
    deadline: Instant,
}

impl Handshake {
    pub fn start(events: &CmChannel) -> Self {
        Self { events: events.clone(), deadline: events.context().now() + CONNECT_TIMEOUT }
    }

    /// An id on the context's port, with a route to `server`.
    pub fn route(&self, server: CmAddr) -> Result<CmId> {
        let mut timeouts = RESOLVE_MILLIS.into_iter().map(Duration::from_millis).peekable();
        loop {
            let id = self.events.create_id(PortSpace::Tcp)?;
            id.bind((self.events.context().ip()?, 0))?;
            let timeout = timeouts.next().expect("the last try returns");
            match self.resolve(&id, server, timeout) {
                Ok(()) => return Ok(id),
                Err(error) if error.errno() == Errno::ETIMEDOUT && timeouts.peek().is_some() => {}
                Err(error) => return Err(self.advise(error)),
            }
        }
    }

    fn resolve(&self, id: &CmId, server: CmAddr, timeout: Duration) -> verbsim_verbs::Result<()> {
        id.resolve_addr(server, timeout)?;
        self.expect(CmEventKind::AddrResolved)?;
        id.resolve_route(timeout)?;
        self.expect(CmEventKind::RouteResolved)
    }

    pub fn expect(&self, kind: CmEventKind) -> verbsim_verbs::Result<()> {
        while self.events.context().wait(&[&self.events], Some(self.deadline))?.is_some() {
            if let Some(notice) = self.events.poll_event()? {
                return if notice.kind == kind { Ok(()) } else { Err(notice.to_error()) };
            }
        }
        let silence = format!("no answer came in {CONNECT_TIMEOUT:?}");
        Err(verbsim_verbs::Error::new(Errno::ETIMEDOUT, silence))
    }

    /// Adds what the user of a client should check.
    pub fn advise(&self, error: verbsim_verbs::Error) -> Error {
        if error.is_environment() {
            return error.into();
        }
        Error::Failed(format!(
            "{error}; check that the server is running, that this is the address on which it says \
             that it listens, and that {} is on a network that reaches it",
            port_name(self.events.context())
        ))
    }
}
