//! Buffers that the application holds, and how they find their way back.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use verbsim_verbs::{Buffer, Instant, WaitSet};

use crate::{Error, Result};

/// A received message, which dereferences to its bytes.
///
/// It may lie in one of the transport's receive buffers, which dropping it gives back. So an
/// application that holds messages holds back their sender, or with datagrams loses later ones.
/// To keep the bytes for long, copy them.
pub struct Message(Body);

enum Body {
    Lent { loan: Loan, offset: usize },
    Owned(Box<dyn AsRef<[u8]> + Send + Sync>),
}

impl Message {
    /// The bytes of a receive buffer from `offset`, which is within it.
    pub(crate) fn lent(loan: Loan, offset: usize) -> Self {
        Self(Body::Lent { loan, offset })
    }

    pub(crate) fn owned(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self(Body::Owned(Box::new(bytes)))
    }
}

impl Deref for Message {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Body::Lent { loan, offset } => &loan.bytes()[*offset..],
            Body::Owned(bytes) => (**bytes).as_ref(),
        }
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

verbsim_abi::prints!(Debug for Message: |it, f| write!(f, "Message({} bytes)", it.len()));

/// Registered memory to build a message in, so that sending copies nothing.
///
/// It starts out with the bytes of some earlier message of its connection. It holds a place in the
/// send window, which dropping it unsent gives back.
#[derive(Debug)]
pub struct SendBuffer(pub(crate) Loan);

impl SendBuffer {
    /// Shortens the message to `len` bytes, if it is longer.
    pub fn truncate(&mut self, len: usize) {
        if let Some(buffer) = &mut self.0.buffer {
            buffer.set_len(len.min(buffer.len()));
        }
    }
}

impl Deref for SendBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl DerefMut for SendBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.buffer.as_deref_mut().unwrap_or_default()
    }
}

/// What a lent buffer is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Receive,
    Send,
    /// A large message, in memory of its own.
    Transfer,
}

/// A buffer that is back from the application.
#[derive(Debug)]
pub(crate) struct Returned {
    /// The tag of the queue pair that it belongs to.
    pub owner: u64,
    pub purpose: Purpose,
    pub buffer: Buffer,
}

/// A buffer that goes back to its [`Lender`] when dropped.
#[derive(Debug)]
pub(crate) struct Loan {
    owner: u64,
    purpose: Purpose,
    /// Present until the loan ends.
    buffer: Option<Buffer>,
    lender: Arc<Lender>,
}

impl Loan {
    pub fn bytes(&self) -> &[u8] {
        self.buffer.as_deref().unwrap_or_default()
    }

    fn end(&mut self) -> Option<Returned> {
        let Self { owner, purpose, .. } = *self;
        self.buffer.take().map(|buffer| Returned { owner, purpose, buffer })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(returned) = self.end() {
            self.lender.returned().push(returned);
            self.lender.wake();
        }
    }
}

/// What a transport shares with the buffers that it lends, on whichever thread they are: a place
/// to return them, and the alarm that tells it so.
#[derive(Debug)]
pub(crate) struct Lender {
    pub set: WaitSet,
    returned: Mutex<Vec<Returned>>,
    /// The alarm may be set for later, or not at all.
    asleep: AtomicBool,
}

impl Lender {
    pub fn new(set: WaitSet) -> Arc<Self> {
        Arc::new(Self { set, returned: Mutex::default(), asleep: AtomicBool::new(true) })
    }

    pub fn lend(self: &Arc<Self>, owner: u64, purpose: Purpose, buffer: Buffer) -> Loan {
        Loan { owner, purpose, buffer: Some(buffer), lender: Arc::clone(self) }
    }

    /// Takes back a buffer that the application has filled.
    pub fn redeem(self: &Arc<Self>, SendBuffer(mut loan): SendBuffer) -> Result<Returned> {
        let returned = if Arc::ptr_eq(self, &loan.lender) { loan.end() } else { None };
        returned.ok_or_else(|| Error::Invalid("the buffer belongs to another endpoint".into()))
    }

    /// Swaps the returned buffers into `empty`.
    pub fn collect(&self, empty: &mut Vec<Returned>) {
        std::mem::swap(&mut *self.returned(), empty);
    }

    /// Makes the set ready.
    pub fn wake(&self) {
        if self.asleep.swap(false, Ordering::SeqCst) {
            // If the alarm is beyond use then so is waiting, which will say why.
            let _ = self.set.set_alarm(Some(Instant::ZERO));
        }
    }

    /// Leaves the set to its sources until `deadline`.
    pub fn sleep(&self, deadline: Option<Instant>) -> Result<()> {
        self.set.set_alarm(deadline)?;
        self.asleep.store(true, Ordering::SeqCst);
        // The line above may have overwritten the alarm of a thread that just returned a buffer.
        let missed = !self.returned().is_empty();
        if missed {
            self.wake();
        }
        Ok(())
    }

    fn returned(&self) -> MutexGuard<'_, Vec<Returned>> {
        self.returned.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
