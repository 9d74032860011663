//! Applications that check what they receive. The same ones run on the simulator and on Soft-RoCE.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use verbsim_transports::{Error, Message, Result, Transport, rc, rendezvous, ring};
use verbsim_verbs::{Context, Instant, Waitable};

pub const GROUP: IpAddr = IpAddr::V4(Ipv4Addr::new(239, 1, 2, 3));

/// Bytes that differ with the sender, the message and the offset.
pub fn payload(sender: usize, index: usize, len: usize) -> Vec<u8> {
    let period = (0..251.min(len)).map(|at| (sender * 101 + index * 7 + index / 256 + at) as u8);
    let mut bytes = period.collect::<Vec<_>>().repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

/// One end of a conversation in which both ends send at once. End 0 closes it, as soon as it has
/// sent all of its own messages and received all of the other's.
#[derive(Debug, Clone)]
pub struct Talk {
    pub end: usize,
    /// The sizes of each end's messages.
    pub sizes: [Vec<usize>; 2],
    /// How long it holds each message before dropping it.
    pub hold: Duration,
    /// How long it runs at most.
    pub patience: Duration,
}

/// How a [`Talk`] went.
#[derive(Debug, Clone, PartialEq)]
pub struct Outcome {
    pub received: usize,
    /// `None` if its patience ran out.
    pub closed: Option<Result<()>>,
}

struct Progress<'a> {
    talk: &'a Talk,
    context: Context,
    give_up: Instant,
    sent: usize,
    received: usize,
    held: VecDeque<(Instant, Message)>,
}

impl<'a> Progress<'a> {
    fn new(talk: &'a Talk, context: &Context) -> Self {
        let (context, give_up) = (context.clone(), context.now() + talk.patience);
        Self { talk, context, give_up, sent: 0, received: 0, held: VecDeque::new() }
    }

    /// Sends until the transport pushes back, and says whether it is time to close.
    fn send(&mut self, mut send: impl FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        let Talk { end, sizes, .. } = self.talk;
        while let Some(len) = sizes[*end].get(self.sent) {
            match send(&payload(*end, self.sent, *len)) {
                Ok(()) => self.sent += 1,
                Err(Error::WouldBlock | Error::Closed) => return Ok(false),
                Err(error) => return Err(error),
            }
        }
        Ok(*end == 0 && self.received == sizes[1].len())
    }

    fn receive(&mut self, message: Message) {
        let (peer, index) = (1 - self.talk.end, self.received);
        let expected = payload(peer, index, self.talk.sizes[peer][index]);
        assert!(*message == *expected, "message {index} of end {peer} is not what was sent");
        self.received += 1;
        self.held.push_back((self.context.now() + self.talk.hold, message));
    }

    fn next<T: Transport>(&mut self, transport: &mut T) -> Result<Option<T::Event>> {
        while self.context.now() < self.give_up {
            let now = self.context.now();
            self.held.retain(|(until, _)| *until > now);
            let deadline = self.held.front().map_or(self.give_up, |(until, _)| *until);
            if let Some(event) = transport.wait_until(deadline)? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn end(self, closed: Option<Result<()>>) -> Result<Outcome> {
        Ok(Outcome { received: self.received, closed })
    }
}

impl Talk {
    /// The outcome when all goes well.
    pub fn success(&self) -> Outcome {
        Outcome { received: self.sizes[1 - self.end].len(), closed: Some(Ok(())) }
    }

    /// Talks over an endpoint that is already listening or connecting.
    pub fn over_rc(&self, mut endpoint: rc::Endpoint) -> Result<Outcome> {
        let mut progress = Progress::new(self, endpoint.context());
        while let Some(event) = progress.next(&mut endpoint)? {
            let conn = event.conn();
            let may_send =
                matches!(event, rc::Event::Connected { .. } | rc::Event::Writable { .. });
            match event {
                rc::Event::Request { .. } => match endpoint.accept(conn) {
                    Ok(()) | Err(Error::Closed) => continue,
                    Err(error) => return Err(error),
                },
                rc::Event::Message { message, .. } => progress.receive(message),
                rc::Event::Closed { reason, .. } => return progress.end(Some(reason)),
                _ => {}
            }
            let all_sent = progress.sent == self.sizes[self.end].len();
            if (may_send || all_sent) && progress.send(|bytes| endpoint.send(conn, bytes))? {
                endpoint.disconnect(conn)?;
            }
        }
        progress.end(None)
    }

    /// Talks to the end that fills the other of `addresses`.
    pub fn over_rendezvous(
        &self,
        mut endpoint: rendezvous::Endpoint,
        addresses: &[OnceLock<String>; 2],
    ) -> Result<Outcome> {
        use rendezvous::Event;
        let (peer, own) = endpoint.open()?;
        addresses[self.end].get_or_init(|| own.to_string());
        let remote = loop {
            match addresses[1 - self.end].get() {
                Some(text) => break text.parse()?,
                None => endpoint.context().sleep(Duration::from_micros(100))?,
            }
        };
        endpoint.connect(peer, &remote)?;
        let mut progress = Progress::new(self, endpoint.context());
        let mut may_send = true;
        loop {
            let all_sent = progress.sent == self.sizes[self.end].len();
            if (may_send || all_sent)
                && progress.send(|bytes| endpoint.send(peer, bytes).map(drop))?
            {
                endpoint.disconnect(peer)?;
            }
            let Some(event) = progress.next(&mut endpoint)? else { return progress.end(None) };
            may_send = matches!(event, Event::Writable { .. });
            match event {
                Event::Message { message, .. } => progress.receive(message),
                Event::Refused { id, .. } => {
                    return Err(Error::Invalid(format!("{id:?} was refused")));
                }
                Event::Closed { reason, .. } => return progress.end(Some(reason)),
                _ => {}
            }
        }
    }
}

/// What every member of a ring does.
#[derive(Debug, Clone)]
pub struct RingTraffic {
    pub members: Vec<IpAddr>,
    pub config: ring::Config,
    /// Each member's messages.
    pub messages: usize,
    pub interval: Duration,
}

impl RingTraffic {
    fn message(&self, sender: usize, index: usize) -> Vec<u8> {
        payload(sender, index, (index * 37 + sender) % (self.config.max_message + 1))
    }

    /// Takes part until `done` has counted every member, and gives the senders in delivery order.
    pub fn run(&self, context: &Context, done: &AtomicUsize) -> Result<Vec<usize>> {
        let own = self.members.iter().position(|ip| Ok(*ip) == context.ip()).expect("a member");
        let mut member = ring::Member::join(context, GROUP, &self.members, &self.config)?;
        let (mut order, mut heard) = (Vec::new(), vec![0; self.members.len()]);
        let (mut sent, mut due, mut blocked) = (0, context.now(), false);
        while done.load(Ordering::SeqCst) < self.members.len() {
            while sent < self.messages && !blocked && context.now() >= due {
                match member.send(&self.message(own, sent)) {
                    Ok(()) => (sent, due) = (sent + 1, due + self.interval),
                    Err(Error::WouldBlock) => blocked = true,
                    Err(error) => return Err(error),
                }
            }
            let sending = sent < self.messages && !blocked;
            let deadline = if sending { due } else { context.now() + Duration::from_millis(20) };
            match member.wait_until(deadline)? {
                Some(ring::Event::Writable) => blocked = false,
                Some(ring::Event::Message { sender, message, .. }) => {
                    assert!(*message == *self.message(sender, heard[sender]), "a wrong message");
                    assert!(member.counters().retained <= 2 * self.config.window as usize);
                    heard[sender] += 1;
                    order.push(sender);
                    if order.len() == self.messages * self.members.len() {
                        done.fetch_add(1, Ordering::SeqCst);
                    }
                }
                _ => {}
            }
        }
        assert_eq!(member.counters().malformed, 0);
        Ok(order)
    }
}
