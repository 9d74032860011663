//! The `rendezvous` workload: a client streams messages, large or small, to a server.

use verbsim_transports::rendezvous::{Address, Config, Endpoint, Event, PeerId};
use verbsim_verbs::Instant;

use super::failure::{accepted, closed};
use super::stream::{Inbox, Outbox};
use super::{CLIENT, Failure, Part, SERVER, Seat, Stage};
use crate::Outcome;
use crate::report::Counter;

/// The most memory that one end's buffers take.
pub(super) fn bytes_per_end(config: &Config) -> u64 {
    let buffers = config.send_depth + config.recv_depth + 2 * u32::from(config.max_transfers);
    u64::from(buffers) * config.eager_limit as u64 + config.room as u64
}

/// Either end. Only the client sends.
pub(super) struct End {
    endpoint: Endpoint,
    peer: PeerId,
    outbox: Outbox,
    acknowledged: u64,
    inbox: Inbox,
}

impl End {
    pub fn connect(seat: &mut Seat<'_>, config: &Config) -> Result<Self, Failure> {
        let mut endpoint = Endpoint::new(seat.ctx, config)?;
        let (peer, address) = endpoint.open()?;
        seat.publish(address.to_bytes().into());
        seat.await_all(Stage::Addressed)?;
        let other = if seat.role.seat == CLIENT { SERVER } else { CLIENT };
        endpoint.connect(peer, &Address::from_bytes(&seat.address_of(other))?)?;
        seat.reach(Stage::Ready);
        let (outbox, inbox) = (Outbox::new(seat, seat.payloads(1), 0), Inbox::new(seat));
        Ok(Self { endpoint, peer, outbox, acknowledged: 0, inbox })
    }
}

impl Part for End {
    type Transport = Endpoint;

    fn transport(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }

    fn handle(&mut self, seat: &mut Seat<'_>, event: Event) -> Result<(), Failure> {
        match event {
            Event::Message { message, eager, .. } => {
                self.inbox.take(seat, &message, Counter::Delivered)?;
                if eager {
                    seat.count(Counter::Eager);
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

    fn act(&mut self, seat: &mut Seat<'_>) -> Result<Option<Instant>, Failure> {
        if self.acknowledged == seat.workload.traffic.messages || self.inbox.is_full(seat) {
            seat.reach(Stage::Done);
        }
        if seat.role.seat == SERVER || !seat.all_reached(Stage::Ready) {
            return Ok(None);
        }
        self.outbox.flush_in_place(seat, |fill| {
            let buffer = self.endpoint.alloc(self.peer, seat.workload.traffic.size);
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
