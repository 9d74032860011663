//! What becomes of sockets as packets arrive, programs write and close, and timers run out.

use std::ffi::c_int;
use std::time::Duration;

use libc::{ECONNREFUSED, EPIPE, ETIMEDOUT};

use super::Stack;
use crate::ip::ports::Role;
use crate::ip::socket::State;
use crate::ip::stream::{Change, Stream};
use crate::ip::wire::{Body, Flow};
use crate::ip::{Envelope, Id, Socket, Transport};

const TIME_WAIT: Duration = Duration::from_secs(60);
/// Without one of these, only a connected socket hears of a datagram that found nobody.
const ASKS_FOR_ERRORS: [(c_int, c_int); 2] =
    [(libc::IPPROTO_IP, libc::IP_RECVERR), (libc::IPPROTO_IPV6, libc::IPV6_RECVERR)];

impl Stack {
    /// Has a socket do all that it can now.
    pub fn advance(&mut self, id: Id) {
        let host = self.sockets.get(&id).map(|socket| socket.host);
        let is_up = host.is_some_and(|host| self.is_up(host));
        let windows = self.windows(id);
        let Some(socket) = self.sockets.get_mut(&id).filter(|_| is_up) else { return };
        self.news.is_any = true;
        let has_hung_up = socket.pair.as_ref().is_some_and(|pair| pair.has_hung_up());
        match (&mut socket.state, &mut socket.pair) {
            // It was reset before it was accepted.
            (State::Stream(_), None) if socket.error.is_some() => {}
            (State::Stream(stream), pair) => {
                windows.into_iter().for_each(|windows| stream.set_windows(windows));
                let change = stream.advance(pair.as_mut(), &socket.options, &mut self.wire);
                let due = stream.next_timer(&socket.options);
                self.set_timer(id, due);
                change.into_iter().for_each(|change| self.apply(id, change));
            }
            (State::Datagrams(_), Some(pair)) => {
                let written: Vec<_> = std::iter::from_fn(|| pair.take_message()).collect();
                // What had come for a waiting call is lost with the pair, but still ends the wait.
                let ends_wait = socket.users > 0 && pair.was_abandoned();
                // The call has returned, so nobody can be told of a failure.
                written.into_iter().for_each(|bytes| _ = self.send(id, None, bytes));
                if has_hung_up {
                    self.close(id, ends_wait);
                }
            }
            (State::Listening(_), _) if has_hung_up && socket.users > 0 => {
                self.news.ends_waits = true
            }
            _ if has_hung_up => self.close(id, false),
            (State::Listening(backlog), Some(pair)) => {
                while backlog.tokens < backlog.ready.len() && pair.put(&[0]).is_ok() {
                    backlog.tokens += 1;
                    self.news.ends_waits = true;
                }
            }
            _ => {}
        }
    }

    /// The other end of a socket's connection.
    pub fn peer_of(&self, id: Id) -> Option<Id> {
        let State::Stream(stream) = &self.sockets.get(&id)?.state else { return None };
        self.connections.get(&stream.flow.reversed()).copied()
    }

    /// That of each direction, its own first.
    fn windows(&self, id: Id) -> Option<[usize; 2]> {
        let own = &self.sockets.get(&id)?.options;
        let peer = self.peer_of(id).and_then(|peer| self.sockets.get(&peer));
        let peer = peer.map_or(own, |peer| &peer.options);
        Some([own.window_to(peer), peer.window_to(own)])
    }

    fn apply(&mut self, id: Id, change: Change) {
        let (now, Some(socket)) = (self.wire.now(), self.sockets.get_mut(&id)) else { return };
        match change {
            Change::Opened => {
                socket.pair.iter_mut().for_each(|pair| pair.unplug());
                self.news.ends_waits = true;
                if let Some(listener) = socket.listener
                    && let Some(State::Listening(backlog)) = self.state(listener)
                {
                    backlog.half_open.remove(&id);
                    backlog.ready.push_back(id);
                    self.advance(listener);
                }
                self.advance(id);
            }
            Change::Closed { waits } => {
                let (host, local) = (socket.host, socket.local);
                let claim = socket.claim(local.ip());
                self.close(id, false);
                if waits {
                    let ports = self.ports(host, Transport::Stream);
                    ports.linger(local.port(), id, claim, now..now + TIME_WAIT);
                }
            }
            Change::Failed(errno) => {
                self.note_failure(id, errno);
                self.fail(id, errno);
            }
        }
    }

    fn state(&mut self, id: Id) -> Option<&mut State> {
        self.sockets.get_mut(&id).map(|socket| &mut socket.state)
    }

    /// Ends a socket's part in the network, with no error. It is remembered if it `is_still_open`
    /// in the program, or may be.
    pub(super) fn close(&mut self, id: Id, is_still_open: bool) {
        let Some(state) = self.detach(id) else { return };
        if let State::Listening(backlog) = &state {
            for &caller in backlog.half_open.iter().chain(&backlog.ready) {
                if let Some(State::Stream(stream)) = self.detach(caller) {
                    stream.reset(&mut self.wire);
                }
                self.remove(caller);
            }
        }
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        socket.pair.take().into_iter().for_each(|pair| pair.close_gently());
        if let State::Stream(stream) = state {
            socket.state = State::Closed { was_open: stream.is_open() };
            socket.peer.take_if(|_| stream.finishes().1);
        }
        if is_still_open || socket.was_shut_down { self.remember(id) } else { self.remove(id) }
    }

    /// Ends a connection, or the attempt at one, with an error for the program.
    pub(super) fn fail(&mut self, id: Id, errno: c_int) {
        self.set_timer(id, None);
        self.note_oddity(id);
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        let State::Stream(stream) = &mut socket.state else { return };
        let was_open = stream.is_open();
        (socket.error, self.has_failures, self.news.is_any) = (Some(errno), true, true);
        match (socket.listener, &socket.pair) {
            // What it has received can still be read, once it is accepted.
            (Some(_), _) if was_open => {
                self.connections.remove(&stream.flow);
                return;
            }
            (Some(listener), _) => {
                if let Some(State::Listening(backlog)) = self.state(listener) {
                    backlog.half_open.remove(&id);
                }
                return self.remove(id);
            }
            (None, Some(pair)) if pair.has_hung_up() && !socket.was_shut_down => {
                return self.remove(id);
            }
            (None, pair) => pair.iter().for_each(|pair| stream.deliver(pair)),
        }
        self.detach(id);
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        if socket.is_awaited && !was_open {
            socket.state = State::Idle;
            let _ = self.disconnect(id);
            return;
        }
        (socket.state, socket.peer) = (State::Closed { was_open }, None);
        // After the end of the stream, reads give no error.
        socket.pair.take().filter(|_| errno == EPIPE).into_iter().for_each(|it| it.close_gently());
        self.remember(id);
    }

    fn note_failure(&self, id: Id, errno: c_int) {
        let socket = self.sockets.get(&id).filter(|socket| socket.listener.is_none());
        let Some(Socket { state: State::Stream(stream), .. }) = socket else { return };
        let way = match (errno, stream.is_open()) {
            (ECONNREFUSED, _) => "was refused, because nothing listens there",
            (ETIMEDOUT, false) => "timed out, because nothing answered",
            (ETIMEDOUT, true) => "timed out, because the peer stopped answering",
            _ => return,
        };
        self.note_cause(stream.flow, way);
    }

    fn note_cause(&self, Flow { from, to, .. }: Flow, way: &'static str) {
        let hosts @ [host, peer] = [from, to].map(|end| self.hosts.name(end.host));
        self.machine.note_failed_connection(hosts, way, || {
            format!("{host}'s TCP connection to {} on {peer} {way}", to.address)
        });
    }

    pub(super) fn arrive(&mut self, flow: Flow, body: Body) {
        let back = flow.reversed();
        let is_ordered = matches!(body, Body::Ack | Body::Data(_) | Body::Fin);
        if !self.is_up(flow.to.host) {
            if is_ordered {
                self.have_retransmit(flow);
            }
            return;
        }
        if body.transport() == Transport::Datagram {
            return self.post(flow, body);
        }
        if let Some(&id) = self.connections.get(&back)
            // A call to its own port is not an answer.
            && (flow != back || matches!(body, Body::Reset))
            && let Some(Socket { state: State::Stream(stream), .. }) = self.sockets.get_mut(&id)
        {
            return match stream.receive(body, &mut self.wire) {
                Some(change) => self.apply(id, change),
                None => self.advance(id),
            };
        }
        let is_refused = match body {
            Body::Syn => !self.answer(flow),
            Body::Reset | Body::Credit(_) | Body::Alive => false,
            _ => true,
        };
        if is_refused && !self.wire.send(back, Body::Reset) && is_ordered {
            self.have_retransmit(flow);
        }
    }

    fn have_retransmit(&mut self, flow: Flow) {
        let (now, Some(&id)) = (self.wire.now(), self.connections.get(&flow)) else { return };
        if let Some(State::Stream(stream)) = self.state(id) {
            stream.retransmit(now);
            self.advance(id);
        }
    }

    /// Says whether anything listens for a call.
    fn answer(&mut self, call: Flow) -> bool {
        let (host, address, caller) = (call.to.host, call.to.address, call.from);
        let place = (address.ip(), address.port(), Role::Listening);
        let hash = caller.host + usize::from(caller.address.port());
        let found = self.ports(host, Transport::Stream).receiver(place, hash, |_| Some(false));
        let Some((listener, socket)) = found.and_then(|id| Some((id, self.sockets.get(&id)?)))
        else {
            return false;
        };
        let State::Listening(backlog) = &socket.state else { return false };
        // As on Linux, those that are half open do not count. They all get in.
        if backlog.ready.len() >= backlog.most {
            self.note_cause(call, "went unanswered, because the listener's backlog was full");
            return true;
        }
        let mut socket = Socket::new(host, socket.kind, socket.options.clone());
        (socket.local, socket.peer, socket.listener) = (address, Some(caller.address), found);
        socket.state = State::Stream(Stream::answer(call.reversed(), &mut self.wire).into());
        let claim = socket.claim(address.ip());
        let id = self.add(socket);
        self.ports(host, Transport::Stream).claim(address.port(), id, claim, Role::Bound);
        self.connections.insert(call.reversed(), id);
        if let Some(State::Listening(backlog)) = self.state(listener) {
            backlog.half_open.insert(id);
        }
        self.advance(id);
        true
    }

    /// Hands over a datagram, or the news that one found no socket.
    fn post(&mut self, flow: Flow, body: Body) {
        let (from, to) = (flow.from.address, flow.to.address);
        let is_its_peer = |id| match self.sockets.get(&id)?.peer {
            Some(peer) => (peer == from).then_some(true),
            None => Some(false),
        };
        let (place, hash) = ((to.ip(), to.port(), Role::Bound), usize::from(from.port()));
        let ports = &self.kernels[flow.to.host].ports[Transport::Datagram as usize];
        let id = ports.receiver(place, flow.from.host + hash, is_its_peer);
        let Some(Socket {
            state: State::Datagrams(queue),
            pair: Some(pair),
            peer,
            error,
            options,
            ..
        }) = id.and_then(|id| self.sockets.get_mut(&id))
        else {
            if matches!(body, Body::Datagram(_)) {
                self.wire.send(flow.reversed(), Body::Unreachable);
            }
            return;
        };
        match body {
            Body::Datagram(bytes) => {
                queue.post(
                    pair,
                    Envelope::Datagram { from, to: to.ip(), len: bytes.len() },
                    &bytes,
                );
            }
            _ if peer.is_none() && !ASKS_FOR_ERRORS.into_iter().any(|it| options.is_on(it)) => {
                return;
            }
            _ => {
                *error = Some(ECONNREFUSED);
                if queue.first(pair).is_none() {
                    queue.post(pair, Envelope::Wakeup, &[]);
                }
                id.into_iter().for_each(|id| self.note_oddity(id));
            }
        }
        (self.news.is_any, self.news.ends_waits) = (true, true);
    }
}
