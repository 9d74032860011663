//! The receiving half: messages in the order sent, until each is whole and first in line.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use verbsim_verbs::{Access, Deregistered, MemoryRegion};

use super::terms::Terms;
use crate::link::{Frame, Kind, Link, MAX_MESSAGE};
use crate::loan::Loan;
use crate::resources::Resources;
use crate::{Error, Message, Result};

/// Every entry holds one of the peer's credits, which bounds their number.
#[derive(Debug)]
enum Entry {
    Whole { message: Message, eager: bool },
    Offered(Terms, Loan),
    Cleared(MemoryRegion, Claim),
}

/// A large message's share of the room, and its credit.
#[derive(Debug)]
struct Claim {
    len: usize,
    used: Arc<AtomicUsize>,
    _credit: Loan,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.used.fetch_sub(self.len, Ordering::Relaxed);
    }
}

/// A large message that the peer can no longer reach.
struct Landed(Deregistered, #[expect(dead_code, reason = "it is held, never read")] Claim);

impl AsRef<[u8]> for Landed {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

#[derive(Debug)]
pub(super) struct Inbox {
    entries: VecDeque<Entry>,
    /// The entries that are not whole.
    transfers: usize,
    max_transfers: usize,
    room: usize,
    used: Arc<AtomicUsize>,
}

impl Inbox {
    pub fn new(max_transfers: u8, room: usize) -> Self {
        let max_transfers = max_transfers.into();
        Self { entries: VecDeque::new(), transfers: 0, max_transfers, room, used: Arc::default() }
    }

    pub fn awaits_peer(&self) -> bool {
        self.transfers > 0
    }

    pub fn on_eager(&mut self, loan: Loan) {
        self.entries.push_back(Entry::Whole { message: Message::lent(loan, 0), eager: true });
    }

    pub fn on_ready(&mut self, terms: Terms, credit: Loan) -> Result<()> {
        if self.transfers == self.max_transfers {
            return Err(Error::Protocol("more transfers at once than were agreed"));
        }
        if terms.len() > MAX_MESSAGE {
            return Err(Error::Protocol("an offer of more than one WRITE can carry"));
        }
        self.transfers += 1;
        self.entries.push_back(Entry::Offered(terms, credit));
        Ok(())
    }

    /// WRITEs come in the order in which they were cleared, and all before the oldest of those
    /// have been delivered.
    pub fn on_written(&mut self, len: usize) -> Result<()> {
        let Some(Entry::Cleared(region, claim)) = self.entries.pop_front() else {
            return Err(Error::Protocol("a WRITE that was not cleared"));
        };
        if len != claim.len {
            return Err(Error::Protocol("a WRITE of another length than was offered"));
        }
        self.transfers -= 1;
        let bytes = region.deregister().map_err(|refused| refused.error)?;
        let message = Message::owned(Landed(bytes, claim));
        self.entries.push_front(Entry::Whole { message, eager: false });
        Ok(())
    }

    /// Gives the next message, and whether it came eagerly, if it is whole.
    pub fn deliver(&mut self) -> Option<(Message, bool)> {
        match self.entries.pop_front()? {
            Entry::Whole { message, eager } => return Some((message, eager)),
            unfinished => self.entries.push_front(unfinished),
        }
        None
    }

    /// Answers the oldest offer if it can, and gives the answer and the offer's length.
    ///
    /// An offer that does not fit waits until it is first in line: by then the application has had
    /// its chance to drop what took the room.
    pub fn answer(&mut self, res: &Resources, link: &mut Link) -> Option<(Kind, usize)> {
        // A peer that waits for its answers never lets this many frames pile up.
        if self.transfers == 0 || link.backlog() >= 2 * self.max_transfers {
            return None;
        }
        let offer = |(at, entry): (usize, &Entry)| match entry {
            Entry::Offered(terms, _) => Some((at, *terms)),
            _ => None,
        };
        let (at, mut terms) = self.entries.iter().enumerate().find_map(offer)?;
        let region = self.register(res, terms.len());
        if region.is_none() && at > 0 {
            return None;
        }
        let kind = match (self.entries.remove(at), region) {
            (Some(Entry::Offered(_, credit)), Some(region)) => {
                terms.target = region.remote();
                let claim = self.claim(terms.len(), credit);
                self.entries.insert(at, Entry::Cleared(region, claim));
                Kind::Clear
            }
            _ => {
                self.transfers -= 1;
                Kind::Refuse
            }
        };
        link.send(Frame::Control(kind, terms.encode()));
        Some((kind, terms.len()))
    }

    /// Memory that cannot be registered is as much a lack of room as the setting is.
    fn register(&self, res: &Resources, len: usize) -> Option<MemoryRegion> {
        let fits = len <= self.room - self.used.load(Ordering::Relaxed);
        fits.then(|| res.pd.alloc_region(len, Access::REMOTE_WRITE).ok()).flatten()
    }

    fn claim(&self, len: usize, credit: Loan) -> Claim {
        self.used.fetch_add(len, Ordering::Relaxed);
        Claim { len, used: Arc::clone(&self.used), _credit: credit }
    }
}
