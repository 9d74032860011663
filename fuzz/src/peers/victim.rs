//! One connection of an `rc` or `rendezvous` endpoint, in the same terms for both.

use std::time::Duration;

use verbsim_transports::{Error, Message, Result, Transport, rc, rendezvous};
use verbsim_verbs::Context;

use super::{MOMENT, events};

pub const RECV_DEPTH: u32 = 4;
pub const MAX_EAGER: usize = 64;
pub const ROOM: usize = 3000;

pub enum PeerEvent {
    /// And whether it came in a frame.
    Message(Message, bool),
    Closed,
    Other,
}

pub trait Victim {
    fn send(&mut self, len: usize) -> Result<()>;
    fn disconnect(&mut self) -> Result<()>;
    fn events(&mut self, duration: Duration) -> Vec<PeerEvent>;
    /// Has an honest peer connect, and gives what arrives of its message.
    fn hear_from(&mut self, honest: &Context, message: &[u8]) -> Vec<PeerEvent>;
}

pub struct Rc {
    pub endpoint: rc::Endpoint,
    pub conn: Option<rc::ConnId>,
}

impl Rc {
    pub const PORT: u16 = 7;

    pub fn new(context: &Context) -> Self {
        let config =
            rc::Config::default().max_message(MAX_EAGER).send_depth(2).recv_depth(RECV_DEPTH);
        let mut endpoint = rc::Endpoint::new(context, &config).unwrap();
        endpoint.listen((context.ip().unwrap(), Self::PORT)).unwrap();
        Self { endpoint, conn: None }
    }
}

impl Victim for Rc {
    fn send(&mut self, len: usize) -> Result<()> {
        self.endpoint.send(self.conn.ok_or(Error::NotConnected)?, &vec![1; len])
    }

    fn disconnect(&mut self) -> Result<()> {
        self.endpoint.disconnect(self.conn.ok_or(Error::Closed)?)
    }

    fn events(&mut self, duration: Duration) -> Vec<PeerEvent> {
        let seen = events(&mut self.endpoint, duration);
        let convert = |event| match event {
            rc::Event::Request { conn, .. } => {
                let _ = self.endpoint.accept(*self.conn.insert(conn));
                PeerEvent::Other
            }
            rc::Event::Message { message, .. } => PeerEvent::Message(message, true),
            rc::Event::Closed { .. } => PeerEvent::Closed,
            _ => PeerEvent::Other,
        };
        seen.into_iter().map(convert).collect()
    }

    fn hear_from(&mut self, honest: &Context, message: &[u8]) -> Vec<PeerEvent> {
        let (mut peer, mut seen) = (Self::new(honest), Vec::new());
        let ip = verbsim_verbs::Waitable::context(&self.endpoint).ip().unwrap();
        let conn = peer.endpoint.connect((ip, Self::PORT)).unwrap();
        for _ in 0..4 {
            for event in events(&mut peer.endpoint, 10 * MOMENT) {
                if let rc::Event::Connected { .. } = event {
                    peer.endpoint.send(conn, message).unwrap();
                }
            }
            seen.extend(self.events(10 * MOMENT));
        }
        seen
    }
}

pub struct Rendezvous {
    pub endpoint: rendezvous::Endpoint,
    pub peer: rendezvous::PeerId,
    pub address: rendezvous::Address,
}

impl Rendezvous {
    pub fn new(context: &Context) -> Self {
        let config = rendezvous::Config::default().eager_limit(MAX_EAGER).room(ROOM);
        let config = config.send_depth(2).recv_depth(RECV_DEPTH).max_transfers(2);
        let mut endpoint = rendezvous::Endpoint::new(context, &config).unwrap();
        let (peer, address) = endpoint.open().unwrap();
        Self { endpoint, peer, address }
    }
}

impl Victim for Rendezvous {
    fn send(&mut self, len: usize) -> Result<()> {
        self.endpoint.send(self.peer, &vec![1; len]).map(drop)
    }

    fn disconnect(&mut self) -> Result<()> {
        self.endpoint.disconnect(self.peer)
    }

    fn events(&mut self, duration: Duration) -> Vec<PeerEvent> {
        let convert = |event| match event {
            rendezvous::Event::Message { message, eager, .. } => PeerEvent::Message(message, eager),
            rendezvous::Event::Closed { .. } => PeerEvent::Closed,
            _ => PeerEvent::Other,
        };
        events(&mut self.endpoint, duration).into_iter().map(convert).collect()
    }

    fn hear_from(&mut self, honest: &Context, message: &[u8]) -> Vec<PeerEvent> {
        let (mut other, (peer, address)) = (Self::new(honest), self.endpoint.open().unwrap());
        self.endpoint.connect(peer, &other.address).unwrap();
        other.endpoint.connect(other.peer, &address).unwrap();
        other.endpoint.send(other.peer, message).unwrap();
        other.endpoint.poll().unwrap();
        self.events(MOMENT)
    }
}
