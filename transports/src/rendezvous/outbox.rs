//! The sending half: messages that are not yet acknowledged or refused.

use std::collections::VecDeque;

use verbsim_verbs::Buffer;

use super::SendId;
use super::terms::Terms;
use crate::link::{Frame, Kind, Link, MAX_MESSAGE};
use crate::resources::Resources;
use crate::{Error, Result};

/// The link keeps each kind of frame in order, and so does the peer's answering.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    issued: u64,
    eager: VecDeque<SendId>,
    offered: VecDeque<(SendId, Buffer)>,
    writing: VecDeque<SendId>,
    /// Transfers that may still be started.
    slots: u8,
    /// A caller was turned away, and has not been told of a slot since.
    wanted: bool,
}

impl Outbox {
    pub fn new(max_transfers: u8) -> Self {
        Self { slots: max_transfers, ..Self::default() }
    }

    /// Registers memory for a large message, which takes a slot.
    pub fn alloc(&mut self, res: &Resources, len: usize) -> Result<Buffer> {
        Error::check_size(len, MAX_MESSAGE)?;
        if self.slots == 0 {
            self.wanted = true;
            return Err(Error::WouldBlock);
        }
        let buffer = res.pd.alloc_buffer(len)?;
        self.slots -= 1;
        Ok(buffer)
    }

    pub fn free_slot(&mut self) {
        self.slots += 1;
    }

    pub fn became_writable(&mut self) -> bool {
        self.slots > 0 && std::mem::take(&mut self.wanted)
    }

    pub fn send(&mut self, link: &mut Link, buffer: Buffer, eager: bool) -> SendId {
        let id = SendId(self.issued);
        self.issued += 1;
        if eager {
            self.eager.push_back(id);
            link.send(Frame::Data(buffer));
        } else {
            link.send(Frame::Control(Kind::Ready, Terms::new(id, buffer.len()).encode()));
            self.offered.push_back((id, buffer));
        }
        id
    }

    /// Acts on the peer's answer to the oldest offer, and gives the message if it was refused.
    pub fn on_answer(
        &mut self,
        link: &mut Link,
        kind: Kind,
        terms: Terms,
    ) -> Result<Option<SendId>> {
        let agreed =
            |(id, buffer): &(SendId, Buffer)| (*id, buffer.len()) == (terms.id(), terms.len());
        let offer = self.offered.pop_front().filter(agreed);
        let (id, buffer) = offer.ok_or(Error::Protocol("an answer that matches no offer"))?;
        if kind == Kind::Refuse {
            link.refused();
            self.free_slot();
            return Ok(Some(id));
        }
        self.writing.push_back(id);
        link.send(Frame::Written(buffer, terms.target));
        Ok(None)
    }

    /// Gives the message that an acknowledged frame carried.
    pub fn on_sent(&mut self, kind: Kind) -> Option<SendId> {
        if kind == Kind::Data {
            return self.eager.pop_front();
        }
        self.writing.pop_front().inspect(|_| self.free_slot())
    }
}
