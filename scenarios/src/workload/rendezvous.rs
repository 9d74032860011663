//! The `rendezvous` workload: a client streams messages, large or small, to a server.

use verbsim_transports::rendezvous::{Address, Config, Endpoint, Event, PeerId};
use verbsim_verbs::Instant;

use super::failure::{accepted, closed};
use super::stream::{Inbox, Outbox};
use super::{Behaviour, CLIENT, Failure, Participant, SERVER, Stage};
use crate::{Counter, Outcome};

/// Either end. Only the client sends.
pub(super) struct End {
    endpoint: Endpoint,
    peer: PeerId,
    outbox: Outbox,
    acknowledged: u64,
    inbox: Inbox,
}

impl End {
    pub fn connect(me: &mut Participant<'_>, config: &Config) -> Result<Self, Failure> {
        let mut endpoint = Endpoint::new(me.ctx, config)?;
        let (peer, address) = endpoint.open()?;
        me.publish(address.to_bytes().into());
        me.await_all(Stage::Addressed)?;
        let other = if me.role.rank == CLIENT { SERVER } else { CLIENT };
        endpoint.connect(peer, &Address::from_bytes(&me.address_of(other))?)?;
        me.reach(Stage::Ready);
        let (outbox, inbox) = (Outbox::new(me, me.payloads(1), 0), Inbox::new(me));
        Ok(Self { endpoint, peer, outbox, acknowledged: 0, inbox })
    }
}

impl Behaviour for End {
    type Transport = Endpoint;

    fn transport(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }

    fn handle(&mut self, me: &mut Participant<'_>, event: Event) -> Result<(), Failure> {
        match event {
            Event::Message { message, eager, .. } => {
                self.inbox.take(me, &message, Counter::Delivered)?;
                if eager {
                    me.count(Counter::Eager);
                }
            }
            // The client hears of it too, and fails the workload.
            Event::Skipped { .. } => self.inbox.received += 1,
            Event::Sent { .. } => self.acknowledged += 1,
            Event::Refused { id, .. } => {
                let failure = Failure::other(format!("the server refused message {}", id.0));
                return Err(Failure { outcome: Outcome::Rejected, ..failure });
            }
            Event::Closed { reason, .. } => return Err(closed(reason)),
            _ => {}
        }
        Ok(())
    }

    fn act(&mut self, me: &mut Participant<'_>) -> Result<Option<Instant>, Failure> {
        if self.acknowledged == me.workload.traffic.messages || self.inbox.is_full(me) {
            me.reach(Stage::Done);
        }
        if me.role.rank == SERVER || !me.all_reached(Stage::Ready) {
            return Ok(None);
        }
        self.outbox.flush_in_place(me, |fill| {
            let buffer = self.endpoint.alloc(self.peer, me.workload.traffic.size);
            accepted(buffer.and_then(|mut buffer| {
                fill(&mut buffer);
                self.endpoint.send_buffer(buffer)
            }))
        })
    }

    fn start_closing(&mut self) -> bool {
        self.endpoint.disconnect(self.peer).is_ok()
    }
}
