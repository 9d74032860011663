//! One connection's bytes. Each end WRITEs into a ring in the other, and says what it did in the
//! immediate data. A sender needs room in that ring, and a credit for one of the peer's receives.

use std::ffi::c_short;

use super::linux::*;
use super::maps::{self, Maps, ROW_LEN};
use super::queues::{Buffer, Id, Queues};
use super::settings::{LARGEST_BUFFER, Settings};
use crate::prelude::*;
use crate::protocol::{Put, Reader};

/// The slots of both queues that are kept for messages without data. Room and credits come back by
/// halves, so no more than two of each are on their way, and then the two that end the stream.
const SPARE: u32 = 8;
const FEWEST_SLOTS: u32 = 16;
const LONGEST_WRITE: usize = 1 << 16;

// What a message means, above the bits of its number.
const NUMBER_BITS: u32 = 29;
const DATA: u32 = 0;
const ROOM: u32 = 1;
const CREDITS: u32 = 2;
const END_OF_DATA: u32 = 3;
const CLOSE: u32 = 4;

/// What an end says of itself when it connects. Its table of maps follows its ring.
#[derive(Clone, Copy, Default)]
pub struct Hello {
    addr: u64,
    rkey: u32,
    ring: u32,
    credits: u32,
    maps: u32,
}

impl Hello {
    const MAGIC: u32 = u32::from_be_bytes(*b"rsk1");

    pub fn encode(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        (Self::MAGIC, self.addr, [self.rkey, self.ring, self.credits, self.maps]).put(&mut bytes);
        bytes
    }

    /// Fails if the peer is no rsocket.
    pub fn parse(bytes: &[u8]) -> Result<Self, Errno> {
        match Reader(bytes).get::<(u32, u64, [u32; 4])>() {
            Some((
                Self::MAGIC,
                addr,
                [rkey, ring @ 1..=LARGEST_BUFFER, credits, maps @ ..=0xFFFF],
            )) => Ok(Self { addr, rkey, ring, credits, maps }),
            _ => Err(sys::EOPNOTSUPP),
        }
    }

    /// As with librdmacm, the other half comes only when its end first makes a call.
    fn first_room(self) -> u32 {
        self.ring.div_ceil(2)
    }

    fn at(self, offset: u64) -> c::ibv_wr_rdma {
        c::ibv_wr_rdma { remote_addr: self.addr.wrapping_add(offset), rkey: self.rkey }
    }
}

#[derive(Default)]
struct Receiver {
    // Counts of bytes since the start.
    arrived: u64,
    read: u64,
    /// How far the peer has been allowed to write.
    granted: u64,
    /// The credits that are yet to go back.
    credits: u32,
    is_shut: bool,
}

#[derive(Default)]
struct Sender {
    written: u64,
    room: u32,
    credits: u32,
    /// The bytes that have gone into the outbox, and those of them whose WRITEs have completed.
    staged: u64,
    released: u64,
    in_flight: u32,
    is_shut: bool,
    /// The message that says so, until it is posted.
    farewell: Option<u32>,
}

pub struct Stream {
    // The queue pair goes before the memory.
    queues: Queues,
    inbox: Buffer,
    outbox: Buffer,
    pub maps: Maps,
    slots: u32,
    inline: usize,
    pub own: Hello,
    peer: Hello,
    receiver: Receiver,
    sender: Sender,
    /// How the connection ended, if it has. What arrived before can still be read.
    ending: Option<Result<(), Errno>>,
    /// The connection manager has ended it, so a flush is no failure.
    pub is_disconnected: bool,
}

impl Stream {
    pub fn new(id: &Id, settings: &Settings) -> Result<Self, Errno> {
        let most = Queues::most_requests(id)?.max(FEWEST_SLOTS);
        let [max_send_wr, max_recv_wr] =
            [settings.sends, settings.receives].map(|slots| slots.clamp(FEWEST_SLOTS, most));
        let (ring, maps) = (settings.receive_buffer, settings.maps);
        let inbox = Buffer::new(id, ring as usize + maps as usize * ROW_LEN, true)?;
        let outbox = Buffer::new(id, settings.send_buffer as usize, false)?;
        let max_inline_data = settings.inline.max(ROW_LEN as u32);
        let cap = c::ibv_qp_cap {
            max_send_wr,
            max_recv_wr,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data,
        };
        let c::ibv_mr { addr, rkey, .. } = *inbox.region.get();
        let own =
            Hello { addr: addr.addr() as u64, rkey, ring, credits: max_recv_wr - SPARE, maps };
        Ok(Self {
            queues: Queues::new(id, cap)?,
            inbox,
            outbox,
            maps: Maps::default(),
            slots: max_send_wr - SPARE,
            inline: max_inline_data as usize,
            own,
            peer: Hello::default(),
            receiver: Receiver { granted: own.first_room().into(), ..Receiver::default() },
            sender: Sender::default(),
            ending: None,
            is_disconnected: false,
        })
    }

    pub fn meet(&mut self, peer: Hello) {
        (self.peer, self.sender.room, self.sender.credits) =
            (peer, peer.first_room(), peer.credits);
        self.maps.set_rows(peer.maps);
    }

    /// Gives the descriptor that the next completion makes readable.
    pub fn arm(&mut self) -> Option<c_int> {
        let is_live = self.ending.is_none();
        is_live.then(|| self.queues.arm())?.inspect_err(|errno| self.end(Err(*errno))).ok()
    }

    fn end(&mut self, how: Result<(), Errno>) {
        self.ending.get_or_insert(how);
    }

    /// Takes in all completions, and says whether there were any.
    pub fn poll(&mut self) -> bool {
        let (mut room, mut any) = ([c::ibv_wc::default(); 16], false);
        while self.ending.is_none() {
            let polled = self.queues.poll(&mut room);
            let polled = polled.inspect_err(|errno| self.end(Err(*errno))).unwrap_or_default();
            polled.iter().for_each(|wc| self.on_completion(wc));
            // A short batch does not show that the queue is empty.
            if polled.is_empty() {
                break;
            }
            any = true;
        }
        self.send_news();
        any
    }

    fn on_completion(&mut self, wc: &c::ibv_wc) {
        let (receiver, sender) = (&mut self.receiver, &mut self.sender);
        let (is_receive, succeeded) = (wc.wr_id == Queues::RECEIVE, wc.status == c::IBV_WC_SUCCESS);
        if !succeeded {
            // Only a receive's flush is sure to come after all that has arrived.
            if is_receive || !self.is_disconnected {
                self.end(if self.is_disconnected { Ok(()) } else { Err(sys::EIO) });
            }
            return;
        }
        if !is_receive {
            (sender.in_flight, sender.released) =
                (sender.in_flight - 1, sender.released + wc.wr_id);
            return;
        }
        let message = u32::from_be(wc.imm_data);
        match (message >> NUMBER_BITS, message & ((1 << NUMBER_BITS) - 1)) {
            (DATA, len) => {
                receiver.arrived += u64::from(len);
                receiver.credits += 1;
            }
            (ROOM, len) => sender.room = sender.room.saturating_add(len),
            (CREDITS, count) => sender.credits = sender.credits.saturating_add(count),
            (END_OF_DATA, _) => receiver.is_shut = true,
            _ => return self.end(Ok(())),
        }
        let _ = self.queues.post_receive().inspect_err(|errno| self.end(Err(*errno)));
    }

    fn post(&mut self, bytes: &[u8], to: c::ibv_wr_rdma, message: Option<(u32, u32)>) {
        if self.ending.is_some() {
            return;
        }
        let (addr, length) = (bytes.as_ptr().expose_provenance() as u64, bytes.len() as u32);
        // What the outbox's end has cut short must take up that end, or it would cut all that follows.
        let is_cut = length > 0 && bytes.len() == self.outbox_place().1;
        let (sge, staged) = match bytes.len() <= self.inline && !is_cut {
            true => (c::ibv_sge { addr, length, lkey: 0 }, 0),
            false => (self.outbox.write(self.outbox_place().0, bytes), length.into()),
        };
        self.sender.staged += staged;
        self.sender.in_flight += 1;
        let immediate = message.map(|(kind, number)| kind << NUMBER_BITS | number);
        let _ = self.queues.write(staged, sge, to, immediate).inspect_err(|it| self.end(Err(*it)));
    }

    /// Where the outbox's free bytes start, and how many of them lie in one piece.
    fn outbox_place(&self) -> (usize, usize) {
        let (size, Sender { staged, released, .. }) =
            (self.outbox.region.get().length, &self.sender);
        let start = *staged as usize % size;
        (start, (size - start).min(size - (staged - released) as usize))
    }

    /// Sends a message without data, and says whether there was a slot for it.
    fn tell(&mut self, kind: u32, number: u32) -> bool {
        let is_possible = self.ending.is_none() && self.sender.in_flight < self.slots + SPARE;
        is_possible.then(|| self.post(&[], self.peer.at(0), Some((kind, number)))).is_some()
    }

    /// Sends whatever the peer is due to hear of.
    pub fn send_news(&mut self) {
        let Receiver { read, granted, credits, .. } = self.receiver;
        let freed = (read + u64::from(self.own.ring) - granted) as u32;
        if freed >= self.own.ring.div_ceil(2) && self.tell(ROOM, freed) {
            self.receiver.granted += u64::from(freed);
        }
        if credits >= self.own.credits.div_ceil(2) && self.tell(CREDITS, credits) {
            self.receiver.credits = 0;
        }
        if self.sender.farewell.is_some_and(|kind| self.tell(kind, 0)) {
            self.sender.farewell = None;
        }
    }

    /// The peer learns of a map only with the next transfer. Says whether it will have them all.
    fn send_maps(&mut self) -> bool {
        while self.has_slot() {
            let Some((place, row)) = self.maps.take_change() else { return true };
            self.post(&row, self.peer.at(u64::from(self.peer.ring) + place), None);
        }
        false
    }

    /// Makes the adapter find out whether the peer is still there.
    pub fn probe(&mut self) {
        if self.has_slot() {
            self.post(&[], self.peer.at(0), None);
        }
    }

    fn has_slot(&self) -> bool {
        self.sender.in_flight < self.slots
    }

    /// How many bytes one WRITE could take now.
    fn most_to_write(&self) -> usize {
        if self.has_slot() { self.outbox_place().1.min(LONGEST_WRITE) } else { 0 }
    }

    /// The same for one into the peer's ring.
    fn most_to_send(&self) -> usize {
        let Sender { written, room, credits, .. } = self.sender;
        let to_end = self.peer.ring - (written % u64::from(self.peer.ring)) as u32;
        if credits > 0 { self.most_to_write().min(room.min(to_end) as usize) } else { 0 }
    }

    /// Why there is no room. As with librdmacm, a sender hears of the end only then.
    fn obstacle(&self) -> Errno {
        if self.ending.is_none() && !self.sender.is_shut { EAGAIN } else { ECONNRESET }
    }

    /// Sends the start of `bytes`, which is not empty.
    pub fn send(&mut self, bytes: &[u8]) -> Result<usize, Errno> {
        let most = if self.send_maps() { self.most_to_send() } else { 0 };
        let len @ 1.. = most.min(bytes.len()) else { return Err(self.obstacle()) };
        let to = self.peer.at(self.sender.written % u64::from(self.peer.ring));
        self.post(&bytes[..len], to, Some((DATA, len as u32)));
        self.sender.written += len as u64;
        self.sender.room -= len as u32;
        self.sender.credits -= 1;
        Ok(len)
    }

    /// The same, into a buffer that the peer has mapped. It writes nothing if there is none.
    pub fn write(&mut self, bytes: &[u8], offset: u64) -> Result<usize, Errno> {
        let most = if self.send_maps() { self.most_to_write() } else { 0 };
        let mut table = vec![0; self.own.maps as usize * ROW_LEN];
        self.inbox.read(self.own.ring as usize, &mut table);
        let Some((to, room)) = maps::look_up(&table, offset) else { return Ok(0) };
        // It takes no room, so nothing else would tell of the end.
        let most = if self.ending.is_none() { most.min(room as usize) } else { 0 };
        let len @ 1.. = most.min(bytes.len()) else { return Err(self.obstacle()) };
        self.post(&bytes[..len], to, None);
        Ok(len)
    }

    fn is_at_end(&self) -> bool {
        self.receiver.is_shut || self.ending.is_some()
    }

    /// Fills the start of `into`. It gives 0 at the end of the stream.
    pub fn receive(&mut self, into: &mut [u8], peeks: bool) -> Result<usize, Errno> {
        let (Receiver { arrived, read, .. }, ring) = (&self.receiver, self.own.ring as usize);
        let (start, len) =
            (*read as usize % ring, into.len().min((arrived - read) as usize).min(ring));
        if arrived == read {
            return if self.is_at_end() { Ok(0) } else { Err(EAGAIN) };
        }
        let (first, second) = into[..len].split_at_mut(len.min(ring - start));
        self.inbox.read(start, first);
        self.inbox.read(0, second);
        if !peeks {
            self.receiver.read += len as u64;
            self.send_news();
        }
        Ok(len)
    }

    pub fn shut(&mut self, reading: bool, writing: bool) {
        let (receiver, sender) = (&mut self.receiver, &mut self.sender);
        receiver.is_shut |= reading;
        let stops_writing = writing && !std::mem::replace(&mut sender.is_shut, true);
        if receiver.is_shut && sender.is_shut {
            sender.farewell = Some(CLOSE);
        } else if stops_writing {
            sender.farewell = Some(END_OF_DATA);
        }
        self.send_news();
    }

    /// Whether the peer has all that it will get. A stream that is shut both ways then ends.
    pub fn settle(&mut self) -> bool {
        let is_idle = self.sender.in_flight == 0 && self.sender.farewell.is_none();
        if is_idle && self.receiver.is_shut && self.sender.is_shut {
            self.end(Ok(()));
        }
        is_idle || self.ending.is_some()
    }

    /// The error that ended it, once.
    pub fn take_error(&mut self) -> Option<Errno> {
        self.ending?.err().inspect(|_| self.ending = Some(Ok(())))
    }

    /// As `poll` would give it.
    pub fn readiness(&self) -> c_short {
        let has_data = self.receiver.arrived > self.receiver.read;
        let is_readable = has_data || self.is_at_end();
        let is_writable = self.most_to_send() > 0 || self.obstacle() != EAGAIN;
        // A real peer takes time between its last data and its close, and a simulated one takes none.
        let hang_up = if has_data { 0 } else { POLLHUP };
        let ending = self.ending.map_or(0, |how| how.map_or(POLLERR, |()| hang_up));
        (POLLIN * c_short::from(is_readable)) | (POLLOUT * c_short::from(is_writable)) | ending
    }
}
