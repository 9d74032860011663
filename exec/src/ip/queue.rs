//! Keeps the addresses of the datagrams that wait in a program's half of a pair, which holds only their
//! payloads.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};

use super::pair::Pair;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Envelope {
    Datagram {
        from: SocketAddr,
        to: IpAddr,
        len: usize,
    },
    /// An empty message, which wakes a poll when the socket has an error.
    Wakeup,
}

#[derive(Default)]
pub(super) struct ReceiveQueue {
    /// Each with the kernel's memory for it, by which reads that were not caught are noticed.
    envelopes: VecDeque<(Envelope, usize)>,
    memory: usize,
}

impl ReceiveQueue {
    /// A message that does not fit is dropped, as UDP has it.
    pub fn post(&mut self, pair: &Pair, envelope: Envelope, payload: &[u8]) {
        let before = self.forget_read(pair);
        if pair.put(payload).is_ok() {
            let memory = pair.memory_unread().saturating_sub(before).max(1);
            self.envelopes.push_back((envelope, memory));
            self.memory += memory;
        }
    }

    /// That of the message which the program would read next.
    pub fn first(&mut self, pair: &Pair) -> Option<Envelope> {
        self.forget_read(pair);
        self.envelopes.front().map(|(envelope, _)| *envelope)
    }

    /// Gives the memory of those that are left.
    fn forget_read(&mut self, pair: &Pair) -> usize {
        let unread = pair.memory_unread();
        while let Some(&(_, memory)) = self.envelopes.front()
            && self.memory - memory >= unread
        {
            self.memory -= memory;
            self.envelopes.pop_front();
        }
        unread
    }
}
