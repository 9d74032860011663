//! One peer: its queue pair, and the two halves of the protocol.

use std::cmp::Ordering;
use std::collections::VecDeque;

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{
    Access, Buffer, CmNotice, Completion, ConnectOptions, Psn, QpAddress, QpAttr, QpState,
};

use super::address::Place;
use super::inbox::Inbox;
use super::meeting::Meeting;
use super::outbox::Outbox;
use super::terms::Terms;
use super::{Address, Config, Event, PeerId, SendId};
use crate::link::{Kind, Link, Report, Shape};
use crate::loan::{Purpose, Returned};
use crate::resources::Resources;
use crate::{Error, Result};

/// Credits rule out RNR NAKs, so a peer that keeps sending them is broken, and must not be waited
/// for without end.
const RNR_RETRY: u8 = 6;

#[derive(Debug)]
pub(super) struct Peer {
    id: PeerId,
    /// Present on iWARP. It goes before the queue pair, which its connection holds on to.
    meeting: Option<Meeting>,
    pub link: Link,
    pub address: Address,
    /// Present once it is connected.
    session: Option<Session>,
}

#[derive(Debug)]
struct Session {
    eager_limit: usize,
    outbox: Outbox,
    inbox: Inbox,
}

impl Peer {
    pub fn open(res: &mut Resources, id: PeerId, config: &Config, shape: Shape) -> Result<Self> {
        let (mut own, mut meeting) = (QpAddress::default(), None);
        let link = Link::open(res, id.0, shape, |res, init| {
            let qp = res.pd.create_qp(init)?;
            let attr = QpAttr::new().state(QpState::Init).port(res.context().port());
            qp.modify(&attr.pkey_index(0).access(Access::REMOTE_WRITE))?;
            match &res.cm {
                Some(cm) => meeting = Some(Meeting::listen(cm, res.context().ip()?, qp.qpn())?),
                None => own = qp.address()?,
            }
            Ok(qp)
        })?;
        let place = match &meeting {
            Some(meeting) => Place::Listener(meeting.address()),
            // Packets of an earlier queue pair with this number are unlikely to fit such a PSN.
            None => Place::Qp(own, Psn::new(res.context().now().as_nanos() as u32)),
        };
        let address = Address {
            place,
            window: shape.window(),
            eager_limit: config.eager_limit as u32,
            max_transfers: config.max_transfers,
        };
        Ok(Self { id, meeting, link, address, session: None })
    }

    /// Ends its connection, and destroys its queue pair.
    pub fn release(self, res: &mut Resources) {
        drop(self.meeting);
        self.link.release(res);
    }

    pub fn connect(&mut self, config: &Config, remote: &Address) -> Result<()> {
        if self.session.is_some() {
            return Err(Error::Invalid(format!("{} is connected already", self.id)));
        }
        match (self.address.place, remote.place, &mut self.meeting) {
            (Place::Qp(_, own), Place::Qp(qp, psn), _) => {
                self.link.qp.connect_with(&qp, &options(config).sq_psn(own).rq_psn(psn))?;
            }
            (Place::Listener(own), Place::Listener(peer), Some(meeting)) => match own.cmp(&peer) {
                Ordering::Less => {
                    meeting.dial(peer, &self.address.to_bytes(), config.traffic_class)?
                }
                // A request that cannot be accepted is spent, so there is no trying again.
                Ordering::Greater => {
                    meeting
                        .expect(&remote.to_bytes())
                        .unwrap_or_else(|error| self.link.fail(error));
                }
                Ordering::Equal => {
                    return Err(Error::Invalid(
                        "on iWARP a queue pair cannot connect to itself".into(),
                    ));
                }
            },
            _ => return Err(Error::Invalid("one end is on iWARP, and the other is not".into())),
        }
        self.link.start(remote.window);
        let transfers = config.max_transfers.min(remote.max_transfers);
        self.session = Some(Session {
            eager_limit: config.eager_limit.min(remote.eager_limit as usize),
            outbox: Outbox::new(transfers),
            inbox: Inbox::new(transfers, config.room),
        });
        Ok(())
    }

    pub fn alloc(&mut self, res: &Resources, len: usize) -> Result<(Purpose, Buffer)> {
        self.link.check_open()?;
        let session = self.session.as_mut().ok_or(Error::NotConnected)?;
        if len <= session.eager_limit {
            return Ok((Purpose::Send, self.link.pool.take(len)?));
        }
        Ok((Purpose::Transfer, session.outbox.alloc(res, len)?))
    }

    pub fn send(&mut self, Returned { purpose, buffer, .. }: Returned) -> Result<SendId> {
        self.link.check_open()?;
        let session = self.session.as_mut().ok_or(Error::NotConnected)?;
        Ok(session.outbox.send(&mut self.link, buffer, purpose == Purpose::Send))
    }

    pub fn disconnect(&mut self) -> Result<()> {
        self.session.as_ref().ok_or(Error::NotConnected).map(|_| self.link.finish())
    }

    pub fn take_back(&mut self, returned: Returned) {
        if let (Purpose::Transfer, Some(session)) = (returned.purpose, &mut self.session) {
            session.outbox.free_slot();
        }
        self.link.take_back(returned);
    }

    /// Whether events of this connection manager id are for it.
    pub fn owns(&self, id: CmIdHandle) -> bool {
        self.meeting.as_ref().is_some_and(|meeting| meeting.owns(id))
    }

    pub fn on_cm(&mut self, notice: CmNotice) {
        if let Some(meeting) = &mut self.meeting {
            meeting.on_cm(&mut self.link, notice).unwrap_or_else(|error| self.link.fail(error));
        }
    }

    pub fn on_completion(
        &mut self,
        res: &Resources,
        done: Completion,
        events: &mut VecDeque<Event>,
    ) {
        let Some(report) = self.link.complete(res, done) else { return };
        match self.on_report(report) {
            Ok(event) => {
                events.extend(event);
                self.deliver(events);
            }
            Err(error) => self.link.fail(error),
        }
    }

    fn on_report(&mut self, report: Report) -> Result<Option<Event>> {
        let peer = self.id;
        let Some(Session { eager_limit, outbox, inbox }) = &mut self.session else {
            return Ok(None);
        };
        match report {
            Report::Sent(kind) => {
                return Ok(outbox.on_sent(kind).map(|id| Event::Sent { peer, id }));
            }
            Report::Answer(kind, body) => {
                let refused = outbox.on_answer(&mut self.link, kind, Terms::decode(&body))?;
                return Ok(refused.map(|id| Event::Refused { peer, id }));
            }
            Report::Data(loan) if loan.bytes().len() > *eager_limit => {
                return Err(Error::Protocol("an eager message above the limit"));
            }
            Report::Data(loan) => inbox.on_eager(loan),
            Report::Ready(body, credit) => inbox.on_ready(Terms::decode(&body), credit)?,
            Report::Written(len) => inbox.on_written(len)?,
            Report::Done(_) => {}
        }
        Ok(None)
    }

    fn deliver(&mut self, events: &mut VecDeque<Event>) {
        while let Some((message, eager)) = self.session.as_mut().and_then(|s| s.inbox.deliver()) {
            events.push_back(Event::Message { peer: self.id, message, eager });
        }
    }

    /// Whether to probe the peer even when the link itself waits for nothing.
    fn probes(&self, config: &Config) -> bool {
        self.session.as_ref().is_some_and(|s| config.probe_idle || s.inbox.awaits_peer())
    }

    pub fn tick(&mut self, config: &Config) {
        // On iWARP silence counts against the peer, which owes nothing before this end connects.
        if self.meeting.is_none() || self.session.is_some() {
            self.link.tick(self.probes(config));
        }
    }

    pub fn wants_tick(&self, config: &Config) -> bool {
        self.probes(config) || self.link.awaits_peer()
    }

    /// Does what is due, and gives its outcome if it has ended.
    pub fn advance(&mut self, res: &Resources, events: &mut VecDeque<Event>) -> Option<Result<()>> {
        if self.link.peer_finished() && self.session.iter().any(|s| s.inbox.awaits_peer()) {
            self.link.fail(Error::Protocol("a close in the middle of a transfer"));
        }
        while !self.link.has_failed()
            && let Some(session) = &mut self.session
            && let Some((answer, len)) = session.inbox.answer(res, &mut self.link)
        {
            if answer == Kind::Refuse {
                events.push_back(Event::Skipped { peer: self.id, len });
            }
            self.deliver(events);
        }
        self.link.advance();
        let large = self.session.as_mut().is_some_and(|s| s.outbox.became_writable());
        if (self.link.pool.became_writable() || large) && self.link.check_open().is_ok() {
            events.push_back(Event::Writable { peer: self.id });
        }
        self.link.outcome()
    }
}

fn options(config: &Config) -> ConnectOptions {
    ConnectOptions::default()
        .access(Access::REMOTE_WRITE)
        .timeout(config.ack_timeout)
        .traffic_class(config.traffic_class)
        .hop_limit(config.hop_limit)
        .retry_count(config.retry_count)
        .rnr_retry(RNR_RETRY)
        .max_rd_atomic(1)
}
