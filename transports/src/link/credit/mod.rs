//! Credit flow control, and the header that carries it in each frame's immediate data.
//!
//! A *paid* frame spends a credit, which stands for a receive that the peer has posted. Credits come
//! back on any frame going the other way, or else in an *update*. One receive is kept for updates,
//! so only one may be unacknowledged, and the next frame of any kind acknowledges it.
//!
//! This cannot deadlock. An update grants at least one credit, so before the peer can run dry again
//! it must send a frame, which frees the next update. Nor does an update ever provoke another.
//!
//! The application may hold every credit for ever, and a close must not wait for it. So:
//!
//! - An end with no credit sends its finish to the kept receive, as if it were an update.
//! - If its last update is in the way, the peer has that update's credit, and spends it on a
//!   *nudge*, which acknowledges it. The credit may come back in another update, so a peer that has
//!   not finished nudges only after a silence.
//! - An unpaid finish may grant nothing, so an end that is starved of credits acknowledges it with
//!   an update, even an empty one. No credit is returned between the finish and its
//!   acknowledgement, so the frame that ends the starving acknowledges that update too.

/// The most credits that an end can have, which is also the most that a header can carry.
pub(crate) const MAX_WINDOW: u32 = 0xFFFF;

const KIND_SHIFT: u32 = 24;
const ACK: u32 = 1 << 16;

/// What a frame is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// A message.
    Data = 1,
    /// Credits alone.
    Update = 2,
    /// No more messages follow, and all the earlier ones were acknowledged.
    Finish = 3,
    /// Ready to send a large message.
    Ready = 4,
    /// Clear to send it.
    Clear = 5,
    /// No room for it.
    Refuse = 6,
    /// The large message, as a WRITE.
    Written = 7,
    /// `Finish`, from an end with no credit.
    UnpaidFinish = 8,
    /// An acknowledgement alone.
    Nudge = 9,
    /// Both finishes have passed. Only iWARP has it, where a completion does not prove arrival.
    Receipt = 10,
}

impl Kind {
    const ALL: [Self; 10] = {
        use Kind::*;
        [Data, Update, Finish, Ready, Clear, Refuse, Written, UnpaidFinish, Nudge, Receipt]
    };

    pub fn is_paid(self) -> bool {
        matches!(self, Self::Data | Self::Finish | Self::Ready | Self::Nudge)
    }

    pub fn is_finish(self) -> bool {
        matches!(self, Self::Finish | Self::UnpaidFinish)
    }

    fn takes_kept_receive(self) -> bool {
        matches!(self, Self::Update | Self::UnpaidFinish)
    }
}

/// One end's account.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(super) struct Credits {
    /// What this end may spend.
    own: u32,
    /// The most that this end can ever have.
    window: u32,
    /// What the peer may spend, as far as this end knows.
    granted: u32,
    /// Receives that are posted again, and not yet granted.
    owed: u32,
    /// The frame that may still be in the peer's kept receive.
    unacknowledged: Option<Kind>,
    /// The frame that was in this end's, until the peer is told that it is free.
    to_acknowledge: Option<Kind>,
    finished: bool,
    peer_finished: bool,
}

impl Credits {
    /// An account that grants the peer `granted`, and has nothing to spend yet.
    pub fn new(granted: u32) -> Self {
        Self { granted, ..Self::default() }
    }

    /// Takes the credits that the peer's handshake grants.
    pub fn start(&mut self, window: u32) {
        (self.own, self.window) = (window, window);
    }

    fn can_pay(&self) -> bool {
        self.own > 0
    }

    /// Notes that the receive of a paid frame is posted again.
    pub fn reposted(&mut self) {
        self.owed += 1;
    }

    /// Whether the peer has said that it sends no more messages.
    pub fn peer_finished(&self) -> bool {
        self.peer_finished
    }

    /// The kind of frame as which a paid one can go now, if it can.
    pub fn afford(&self, kind: Kind) -> Option<Kind> {
        if self.can_pay() {
            return Some(kind);
        }
        (kind == Kind::Finish && self.unacknowledged.is_none()).then_some(Kind::UnpaidFinish)
    }

    /// Whether the peer could not finish if it wanted to.
    pub fn owes_nudge(&self) -> bool {
        !self.peer_finished && self.granted == 0 && self.to_acknowledge.is_some() && self.can_pay()
    }

    /// The frame to send when no other can go. It is `starved` if a message waits for a credit.
    pub fn upkeep(&self, starved: bool, after_silence: bool) -> Option<Kind> {
        let update = if self.peer_finished {
            starved && self.to_acknowledge == Some(Kind::UnpaidFinish)
        } else {
            // It would at least double what the peer has.
            self.owed >= self.granted.max(1)
        };
        if update && self.unacknowledged.is_none() {
            return Some(Kind::Update);
        }
        (self.owes_nudge() && (self.finished || after_silence)).then_some(Kind::Nudge)
    }

    /// Accounts for a frame that is about to be posted, and gives its header.
    pub fn send(&mut self, kind: Kind) -> u32 {
        let withheld = self.unacknowledged == Some(Kind::UnpaidFinish);
        let credits = if withheld { 0 } else { std::mem::take(&mut self.owed) };
        self.granted += credits;
        self.own -= u32::from(kind.is_paid());
        self.finished |= kind.is_finish();
        if kind.takes_kept_receive() {
            self.unacknowledged = Some(kind);
        }
        let ack = if self.to_acknowledge.take().is_some() { ACK } else { 0 };
        (kind as u32) << KIND_SHIFT | ack | credits
    }

    /// Accounts for a frame that arrived, and gives its kind; or says what is wrong with it.
    pub fn receive(&mut self, header: u32) -> Result<Kind, &'static str> {
        let (credits, code) = (header & MAX_WINDOW, header & !(ACK | MAX_WINDOW));
        let kind = Kind::ALL.into_iter().find(|kind| (*kind as u32) << KIND_SHIFT == code);
        let kind = kind.ok_or("an unknown kind of frame")?;
        if credits > self.window - self.own {
            return Err("more credits than were spent");
        }
        self.own += credits;
        let acknowledged = match header & ACK {
            0 => None,
            _ => Some(self.unacknowledged.take().ok_or("an acknowledgement of no update")?),
        };
        if self.peer_finished
            && !matches!(
                kind,
                Kind::Update | Kind::Nudge | Kind::Clear | Kind::Refuse | Kind::Receipt
            )
        {
            return Err("a message after its last");
        }
        if kind.is_paid() {
            self.granted = self.granted.checked_sub(1).ok_or("a frame without a credit")?;
        }
        if kind == Kind::Update && credits == 0 && acknowledged != Some(Kind::UnpaidFinish) {
            return Err("an update that is empty");
        }
        if kind.takes_kept_receive() && self.to_acknowledge.replace(kind).is_some() {
            return Err("an update or finish out of turn");
        }
        self.peer_finished |= kind.is_finish();
        Ok(kind)
    }
}

#[cfg(test)]
mod tests;
