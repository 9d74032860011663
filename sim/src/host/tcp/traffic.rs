//! A segment's way to the other host and its answer's way back, each of which a fault may cut.

use std::time::Duration;

use verbsim_verbs::raw::SocketHandle;
use verbsim_verbs::{Errno, Instant};

use super::stream::{Answer, Flight, Next, Segment, Stream};
use super::{Role, Socket, Sockets, host_at};
use crate::clock::Timer;
use crate::env::Env;
use crate::fabric::{Fabric, IpPacket};
use crate::outbox::Audience;

const LOOPBACK: Duration = Duration::from_micros(1);

fn peer_of(handle: SocketHandle) -> SocketHandle {
    SocketHandle(handle.0 ^ 1)
}

impl Flight {
    fn plan(&mut self, env: &mut Env, handle: SocketHandle, next: Next, due: Instant) {
        (self.next, self.due) = (next, due);
        env.clock.schedule(due, Timer::Socket(handle));
    }

    /// The wait before it is sent again, and how many of those in a row there may be. These are
    /// Linux's, and come to 127 s for a connection and 15 minutes for data.
    fn patience(&self) -> (Duration, u32) {
        let (first, most) = if self.segment == Segment::Syn { (1000, 7) } else { (200, 16) };
        (Duration::from_millis((first << self.silences.min(10)).min(120_000)), most)
    }
}

impl Sockets {
    /// Starts a stream's next segment, unless one is on its way. A closed one ends with its last.
    pub(super) fn pump(&mut self, env: &mut Env, handle: SocketHandle) {
        let Some(stream) = self.stream_at(handle).filter(|it| it.flight.is_none()) else { return };
        if let Some(segment) = stream.next_segment() {
            let (next, due) = (Next::Send, env.now());
            let flight = Flight { segment, attempts: 0, silences: 0, next, due };
            stream.flight.insert(flight).plan(env, handle, next, due);
        } else if self.all[&handle].process.is_none() {
            self.all.remove(&handle);
        }
    }

    /// Has the peer try again now, if it had found no room.
    pub(super) fn offer_room(&mut self, env: &mut Env, reader: SocketHandle) {
        if let Some(flight) = self.stream_at(peer_of(reader)).and_then(|it| it.flight.as_mut())
            && (flight.next == Next::Send && flight.silences == 0
                || flight.next == Next::Hear(Answer::NoRoom))
        {
            flight.plan(env, peer_of(reader), Next::Send, env.now());
        }
    }

    pub fn on_timer(&mut self, env: &mut Env, fabric: &mut Fabric, handle: SocketHandle) {
        let now = env.now();
        let is_due = |flight: &mut Flight| flight.due == now;
        let Some(mut flight) = self.stream_at(handle).and_then(|it| it.flight.take_if(is_due))
        else {
            return;
        };
        let (wait, most) = flight.patience();
        let next = match flight.next {
            Next::Send if flight.silences == most => {
                return self.end(env, handle, Err(Errno::ETIMEDOUT));
            }
            Next::Send => {
                flight.attempts += 1;
                self.carry(env, fabric, handle, &flight).map(|at| (Next::Arrive, at))
            }
            Next::Arrive => self.deliver(env, handle, &flight.segment).and_then(|answer| {
                Some((Next::Hear(answer), self.carry(env, fabric, handle, &flight)?))
            }),
            Next::Hear(Answer::NoRoom) => {
                flight.silences = 0;
                Some((Next::Send, now + wait))
            }
            Next::Hear(answer) => {
                let result = match (answer, flight.segment) {
                    (Answer::Reset, Segment::Syn) => Err(Errno::ECONNREFUSED),
                    (Answer::Reset, Segment::Data(_) | Segment::Fin) => Err(Errno::ECONNRESET),
                    _ => Ok(()),
                };
                return self.end(env, handle, result);
            }
        };
        flight.silences += u32::from(next.is_none());
        let (next, due) = next.unwrap_or((Next::Send, now + wait));
        flight.plan(env, handle, next, due);
        self.stream_at(handle).expect("it was there above").flight = Some(flight);
    }

    /// When a segment arrives, or its answer does if it has arrived. `None` if that is lost.
    fn carry(
        &self,
        env: &mut Env,
        fabric: &mut Fabric,
        handle: SocketHandle,
        flight: &Flight,
    ) -> Option<Instant> {
        let Socket { host, local, role: Role::Stream(stream), .. } = &self.all[&handle] else {
            return None;
        };
        if host_at(&env.topology, *host, stream.peer.ip()) == Some(*host) {
            return Some(env.now() + LOOPBACK);
        }
        let (own, peer, is_answer) = (local.ip(), stream.peer.ip(), flight.next == Next::Arrive);
        let (from, to, len) = match &flight.segment {
            _ if is_answer => (peer, own, 0),
            Segment::Data(bytes) => (own, peer, bytes.len()),
            _ => (own, peer, 0),
        };
        let (connection, message, attempt) = (stream.connection, stream.sent, flight.attempts - 1);
        let segment = is_answer.into();
        let packet =
            IpPacket { from, to, is_stream: true, len, connection, message, segment, attempt };
        env.record([handle.0, len as u64]);
        fabric.carry(env, &packet).map(|passage| passage.arrival)
    }

    /// Gives a segment to the other host. One that is down does not answer.
    fn deliver(&mut self, env: &mut Env, from: SocketHandle, segment: &Segment) -> Option<Answer> {
        let Socket { host, local, role: Role::Stream(stream), .. } = &self.all[&from] else {
            return None;
        };
        let (source, target, number, connection) =
            (*local, stream.peer, stream.sent, stream.connection);
        let host =
            host_at(&env.topology, *host, target.ip()).filter(|it| !env.topology[*it].crashed)?;
        let to = peer_of(from);
        if let Some(Socket { process, role: Role::Stream(peer), .. }) = self.all.get_mut(&to) {
            let answer = peer.receive(number, segment, process.is_none());
            self.on_change(env, to);
            return Some(answer);
        }
        let is_new = *segment == Segment::Syn && !self.stream_at(from)?.is_connected;
        let listener = self.listener_at(host, target).filter(|_| is_new);
        let Some(Socket { process, role: Role::Listener(waiting), .. }) =
            listener.and_then(|it| self.all.get_mut(&it))
        else {
            return Some(if *segment == Segment::Syn && !is_new {
                Answer::Taken
            } else {
                Answer::Reset
            });
        };
        waiting.push_back(to);
        let (process, role) =
            (*process, Role::Stream(Stream::new(source, connection, true).into()));
        self.all.insert(to, Socket { process, host, local: target, role });
        self.on_change(env, to);
        Some(Answer::Taken)
    }

    /// Ends a segment's flight.
    fn end(&mut self, env: &mut Env, handle: SocketHandle, result: Result<(), Errno>) {
        let Some(stream) = self.stream_at(handle) else { return };
        match result {
            Ok(()) => (stream.is_connected, stream.sent) = (true, stream.sent + 1),
            Err(errno) => stream.fail(errno),
        }
        self.on_change(env, handle);
    }

    fn on_change(&mut self, env: &mut Env, handle: SocketHandle) {
        self.all[&handle].process.inspect(|process| env.wake(*process, Audience::All));
        self.pump(env, handle);
    }
}
