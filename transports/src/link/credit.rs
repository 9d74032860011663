//! Credit flow control, and the header that carries it in each frame's immediate data.
//!
//! A *paid* frame spends a credit, which stands for a receive that the peer has posted. Credits come
//! back on any frame going the other way, or else in an *update*. One receive is kept for updates,
//! so only one may be unacknowledged, and the next frame of any kind acknowledges it.
//!
//! This cannot deadlock. An update grants at least one credit, so before the peer can run dry again
//! it must send a frame, which frees the next update. Nor does an update ever provoke another.

/// The most credits that an end can have, which is also the most that a header can carry.
pub(crate) const MAX_WINDOW: u32 = 0xFFFF;

const KIND_SHIFT: u32 = 24;
const ACK: u32 = 1 << 16;

/// What a frame is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A message.
    Data = 1,
    /// Credits alone.
    Update = 2,
    /// No more paid frames follow, and all the earlier ones were acknowledged.
    Finish = 3,
    /// Ready to send a large message.
    Ready = 4,
    /// Clear to send it.
    Clear = 5,
    /// No room for it.
    Refuse = 6,
    /// The large message, as a WRITE.
    Written = 7,
}

impl Kind {
    const ALL: [Self; 7] = {
        use Kind::*;
        [Data, Update, Finish, Ready, Clear, Refuse, Written]
    };

    pub fn is_paid(self) -> bool {
        matches!(self, Self::Data | Self::Finish | Self::Ready)
    }
}

/// One end's account.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Credits {
    /// What this end may spend.
    own: u32,
    /// The most that this end can ever have.
    window: u32,
    /// What the peer may spend, as far as this end knows.
    granted: u32,
    /// Receives that are posted again, and not yet granted.
    owed: u32,
    update_unacknowledged: bool,
    acknowledgement_owed: bool,
}

impl Credits {
    /// An account that grants the peer `granted`, and has nothing to spend yet.
    pub fn new(granted: u32) -> Self {
        Self {
            own: 0,
            window: 0,
            granted,
            owed: 0,
            update_unacknowledged: false,
            acknowledgement_owed: false,
        }
    }

    /// Takes the credits that the peer's handshake grants.
    pub fn start(&mut self, window: u32) {
        (self.own, self.window) = (window, window);
    }

    pub fn can_pay(&self) -> bool {
        self.own > 0
    }

    /// Notes that the receive of a paid frame is posted again.
    pub fn reposted(&mut self) {
        self.owed += 1;
    }

    /// Whether to send an update: when it would at least double what the peer has.
    pub fn update_is_due(&self) -> bool {
        !self.update_unacknowledged && self.owed >= self.granted.max(1)
    }

    /// Accounts for a frame that is about to be posted, and gives its header.
    pub fn send(&mut self, kind: Kind) -> u32 {
        self.own -= u32::from(kind.is_paid());
        self.update_unacknowledged |= kind == Kind::Update;
        let credits = std::mem::take(&mut self.owed);
        self.granted += credits;
        let ack = if std::mem::take(&mut self.acknowledgement_owed) { ACK } else { 0 };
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
        if header & ACK != 0 && !std::mem::take(&mut self.update_unacknowledged) {
            return Err("an acknowledgement of no update");
        }
        if kind.is_paid() {
            self.granted = self.granted.checked_sub(1).ok_or("a frame without a credit")?;
        }
        if kind == Kind::Update {
            if credits == 0 || self.acknowledgement_owed {
                return Err("an update that is empty or out of turn");
            }
            self.acknowledgement_owed = true;
        }
        Ok(kind)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeSet, VecDeque};

    use super::*;

    #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
    struct End {
        credits: Credits,
        unsent: u8,
        /// Frames that have taken a receive, and are not yet polled.
        arrived: VecDeque<u32>,
        held: u32,
        receives: u32,
    }

    /// Every state that one step of `own` leads to.
    fn steps(own: &End, peer: &End) -> Vec<[End; 2]> {
        let mut next = Vec::new();
        let mut step = |possible: bool, act: &dyn Fn(&mut End, &mut End)| {
            if possible {
                let (mut own, mut peer) = (own.clone(), peer.clone());
                act(&mut own, &mut peer);
                next.push([own, peer]);
            }
        };
        let send = |kind, own: &mut End, peer: &mut End| {
            peer.receives = peer.receives.checked_sub(1).expect("receiver not ready");
            peer.arrived.push_back(own.credits.send(kind));
            own.unsent -= u8::from(kind == Kind::Data);
        };
        step(own.unsent > 0 && own.credits.can_pay(), &|own, peer| send(Kind::Data, own, peer));
        step(own.credits.update_is_due(), &|own, peer| send(Kind::Update, own, peer));
        step(!own.arrived.is_empty(), &|own, _| match own
            .credits
            .receive(own.arrived.pop_front().unwrap())
            .unwrap()
        {
            Kind::Data => own.held += 1,
            _ => own.receives += 1,
        });
        step(own.held > 0, &|own, _| {
            (own.held, own.receives) = (own.held - 1, own.receives + 1);
            own.credits.reposted();
        });
        next
    }

    #[test]
    fn no_interleaving_finds_no_receive_or_gets_stuck() {
        let end = |receives: u32, peers: u32, unsent| {
            let mut credits = Credits::new(receives - 1);
            credits.start(peers - 1);
            End { credits, unsent, arrived: VecDeque::new(), held: 0, receives }
        };
        for (a, b, replies) in [(2, 2, 6), (2, 4, 6), (3, 3, 5), (2, 2, 0), (2, 5, 0)] {
            let (mut todo, mut seen) = (vec![[end(a, b, 6), end(b, a, replies)]], BTreeSet::new());
            while let Some([a, b]) = todo.pop() {
                let mut next = steps(&a, &b);
                next.extend(steps(&b, &a).into_iter().map(|[b, a]| [a, b]));
                assert!(!next.is_empty() || a.unsent + b.unsent == 0, "deadlock: {a:?} {b:?}");
                todo.extend(next.into_iter().filter(|state| seen.insert(state.clone())));
            }
        }
    }
}
