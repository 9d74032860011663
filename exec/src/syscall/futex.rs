//! Futexes, on which every lock of every language waits. Waiters are woken oldest first.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use libc::*;
use verbsim_dropin::protocol::pace::{EPOCH, UPTIME};
use verbsim_sim::guest::{Pause, SyncPoint};
use verbsim_verbs::Instant;

use super::clock::Timespec;
use super::{Args, DONE, INVALID, Outcome, label};
use crate::os::procfs;
use crate::thread::{Reply, Thread, Wake};
use crate::tracee::{Abort, ERESTARTNOHAND, ERESTARTNOINTR, ERESTARTSYS};

/// What a wake takes.
const WAKE_TIME: Duration = Duration::from_nanos(100);
const EVERY_BIT: u32 = u32::MAX;

/// Which word is meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Private {
        space: u64,
        address: u64,
    },
    /// By its device, inode and offset.
    Shared((u64, u64, u64)),
}

/// A word, and a place in its queue.
type Ticket = (Key, u64);

struct Waiter {
    thread: Rc<Thread>,
    address: u64,
    bits: u32,
}

#[derive(Default)]
pub(crate) struct Futexes {
    waiters: RefCell<BTreeMap<Ticket, Waiter>>,
    /// Those of locks that name their owner, whose death may end the wait.
    heirs: RefCell<BTreeSet<Ticket>>,
    tickets: Cell<u64>,
}

/// A thread's own part in futexes.
#[derive(Default)]
pub(crate) struct FutexPlace {
    ticket: Cell<Option<Ticket>>,
    /// The word that it was last woken from, unless it has woken another since.
    woken_from: Cell<Option<Key>>,
    /// Whether it was woken in vain, because the waker took the lock again first.
    was_passed_over: Cell<bool>,
}

/// Takes a thread out of its queue, however its wait ends.
struct Queued<'a>(&'a Thread);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.futex.ticket.get().map(|ticket| self.0.run.futexes.remove(ticket));
    }
}

impl Futexes {
    fn add(&self, key: Key, waiter: Waiter) -> Ticket {
        let ticket = (key, self.tickets.replace(self.tickets.get() + 1));
        waiter.thread.futex.ticket.set(Some(ticket));
        self.waiters.borrow_mut().insert(ticket, waiter);
        ticket
    }

    fn remove(&self, ticket: Ticket) -> Option<Waiter> {
        self.heirs.borrow_mut().remove(&ticket);
        self.waiters
            .borrow_mut()
            .remove(&ticket)
            .inspect(|waiter| waiter.thread.futex.ticket.set(None))
    }

    /// Takes out a word's oldest waiters that have any of these bits.
    fn take(&self, key: Key, bits: u32, most: usize) -> Vec<Waiter> {
        let tickets: Vec<_> = (self.waiters.borrow().range((key, 0)..=(key, u64::MAX)))
            .filter(|(_, waiter)| waiter.bits & bits != 0)
            .map(|(ticket, _)| *ticket)
            .take(most)
            .collect();
        tickets.into_iter().filter_map(|ticket| self.remove(ticket)).collect()
    }

    /// Gives their number, and whether any was passed over before.
    fn wake(&self, key: Key, bits: u32, most: usize) -> (usize, bool) {
        let woken = self.take(key, bits, most);
        woken.iter().for_each(|waiter| waiter.thread.wake());
        (woken.len(), woken.iter().any(|waiter| waiter.thread.futex.was_passed_over.get()))
    }

    /// For when a thread has ended. The kernel has marked the robust locks that it held.
    pub fn wake_heirs(&self) {
        let mut heirs: Vec<_> = self.heirs.borrow().iter().copied().collect();
        heirs.sort_by_key(|(_, place)| *place);
        for ticket in heirs {
            let is_orphaned = self.waiters.borrow().get(&ticket).is_some_and(|waiter| {
                let word = waiter.thread.memory().read::<u32>(waiter.address);
                word.is_ok_and(|word| word & FUTEX_OWNER_DIED != 0)
            });
            is_orphaned.then(|| self.remove(ticket)).flatten().inspect(|it| it.thread.wake());
        }
    }

    /// Wakes whoever waits for the end of a thread, whose word the kernel has cleared.
    pub fn wake_joiner(&self, ended: &Thread) {
        let key =
            Key::Private { space: ended.process.space.ordinal, address: ended.clear_tid.get() };
        self.wake(key, EVERY_BIT, 1);
    }
}

/// A futex of the calling thread's.
#[derive(Clone, Copy)]
struct Word<'a> {
    thread: &'a Rc<Thread>,
    address: u64,
    key: Key,
}

impl<'a> Word<'a> {
    fn new(thread: &'a Rc<Thread>, address: u64, is_private: bool) -> Result<Self, Abort> {
        if !address.is_multiple_of(4) {
            return Err(INVALID);
        }
        let private = Key::Private { space: thread.process.space.ordinal, address };
        let mut word = Self { thread, address, key: private };
        if !is_private {
            word.read()?;
            word.key = procfs::shared_place(thread.tid(), address).map_or(private, Key::Shared);
        }
        Ok(word)
    }

    fn read(self) -> Result<u32, Abort> {
        Ok(self.thread.memory().read(self.address)?)
    }

    fn write(self, value: u32) -> Result<(), Abort> {
        Ok(self.thread.memory().write(self.address, &value)?)
    }

    /// Waits in its queue.
    fn sleep(self, bits: u32, has_owner: bool, why: Pause, deadline: Instant) -> Wake {
        let (Self { thread, address, key }, futexes) = (self, &self.thread.run.futexes);
        thread.futex.was_passed_over.set(thread.futex.woken_from.take() == Some(key));
        let ticket = futexes.add(key, Waiter { thread: Rc::clone(thread), address, bits });
        futexes.heirs.borrow_mut().extend(has_owner.then_some(ticket));
        let queued = Queued(thread);
        let wake = thread.sleep(why, deadline);
        // A wake may have come after the timeout or the signal, while it could not run.
        let was_taken = queued.0.futex.ticket.get().is_none();
        thread.futex.woken_from.set(was_taken.then_some(key));
        if was_taken { Wake::Woken } else { wake }
    }
}

pub(super) fn futex(
    thread: &Rc<Thread>,
    [address, operation, value, extra, second, value3]: Args,
) -> Outcome {
    let (operation, value, value3) = (operation as c_int, value as u32, value3 as u32);
    let is_private = operation & FUTEX_PRIVATE_FLAG != 0;
    let command = operation & FUTEX_CMD_MASK;
    let is_on_realtime = operation & FUTEX_CLOCK_REALTIME != 0 || command == FUTEX_LOCK_PI;
    let waits = matches!(command, FUTEX_WAIT | FUTEX_WAIT_BITSET | FUTEX_LOCK_PI | FUTEX_LOCK_PI2);
    thread.catch_up_in_crowd();
    let deadline = match thread.memory().read_optional::<Timespec>(if waits { extra } else { 0 })? {
        None => Instant::MAX,
        Some(timeout) if command == FUTEX_WAIT => thread.time() + timeout.duration()?,
        Some(timeout) => timeout.instant(if is_on_realtime { EPOCH } else { UPTIME })?,
    };
    if waits {
        thread.sync_point(SyncPoint::Wait);
    }
    let word = Word::new(thread, address, is_private)?;
    // The kernel wakes one even if it is asked for none.
    let most = |count: u32| (count as i32).max(1) as usize;
    match command {
        FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET if value3 == 0 => Err(INVALID),
        FUTEX_WAIT => wait(word, value, EVERY_BIT, deadline),
        FUTEX_WAIT_BITSET => wait(word, value, value3, deadline),
        FUTEX_WAKE => {
            after_waking(thread, thread.run.futexes.wake(word.key, EVERY_BIT, most(value)))
        }
        FUTEX_WAKE_BITSET => {
            after_waking(thread, thread.run.futexes.wake(word.key, value3, most(value)))
        }
        FUTEX_CMP_REQUEUE if word.read()? != value3 => Err(Abort::Errno(EAGAIN)),
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
            requeue(word, Word::new(thread, second, is_private)?, [value, extra as u32])
        }
        FUTEX_WAKE_OP => {
            let other = Word::new(thread, second, is_private)?;
            let (futexes, holds) = (&thread.run.futexes, operate(other, value3)?);
            let (first, _) = futexes.wake(word.key, EVERY_BIT, most(value));
            let (more, _) =
                futexes.wake(other.key, EVERY_BIT, if holds { most(extra as u32) } else { 0 });
            after_waking(thread, (first + more, false))
        }
        FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => lock_owned(word, Some(deadline)),
        FUTEX_TRYLOCK_PI => lock_owned(word, None),
        FUTEX_UNLOCK_PI => unlock_owned(word),
        _ => Err(Abort::Errno(ENOSYS)),
    }
}

fn wait(word: Word<'_>, expected: u32, bits: u32, deadline: Instant) -> Outcome {
    let thread = word.thread;
    if word.read()? != expected {
        return Err(Abort::Errno(EAGAIN));
    }
    if deadline <= thread.run.machine.now() {
        thread.poll_in_vain(label(thread, word.address), || None);
        return Err(Abort::Errno(ETIMEDOUT));
    }
    // By convention a lock that is waited for holds 2, or its owner's id with a flag.
    let has_owner =
        expected & FUTEX_WAITERS != 0 && thread.run.thread_called(owner(expected)).is_some();
    let is_plain = thread.tracee.call().args[1] as c_int & FUTEX_CMD_MASK == FUTEX_WAIT;
    let joined =
        thread.run.thread_called(expected as i32).filter(|it| it.clear_tid.get() == word.address);
    let why = match joined {
        Some(_) => Pause::Outside("waits for another thread to end".into()),
        None if has_owner || is_plain && expected == 2 => Pause::Locks,
        None => {
            Pause::Outside("waits on a condition variable, a semaphore or another futex".into())
        }
    };
    match word.sleep(bits, has_owner, why, deadline) {
        Wake::Woken => DONE,
        Wake::TimedOut => Err(Abort::Errno(ETIMEDOUT)),
        Wake::Signalled if deadline == Instant::MAX => Ok(Reply::Value(-ERESTARTSYS)),
        Wake::Signalled => Ok(Reply::Value(-ERESTARTNOHAND)),
    }
}

/// The waker goes on, unless it would take the lock again before any waiter could, for ever: it
/// has done so before, or it only polls.
fn after_waking(thread: &Rc<Thread>, (count, was_passed_over): (usize, bool)) -> Outcome {
    let machine = &thread.run.machine;
    thread.futex.woken_from.set(None);
    if count > 0 {
        machine.spend_until(machine.now() + WAKE_TIME);
        if was_passed_over || thread.pace.is_idle() {
            thread.hand_over();
        }
        thread.sync_point(SyncPoint::Wake);
    }
    Ok(Reply::Value(count as i64))
}

fn requeue(from: Word<'_>, to: Word<'_>, counts: [u32; 2]) -> Outcome {
    let [Ok(to_wake), Ok(to_move)] = counts.map(|count| usize::try_from(count as i32)) else {
        return Err(INVALID);
    };
    let futexes = &from.thread.run.futexes;
    let ((woken, _), moved) =
        (futexes.wake(from.key, EVERY_BIT, to_wake), futexes.take(from.key, EVERY_BIT, to_move));
    let count = woken + moved.len();
    moved.into_iter().for_each(|waiter| _ = futexes.add(to.key, waiter));
    after_waking(from.thread, (count, false))
}

/// Changes a word as `FUTEX_WAKE_OP` says, and gives the result of its comparison.
fn operate(word: Word<'_>, code: u32) -> Result<bool, Abort> {
    let (code, old) = (code as i32, word.read()? as i32);
    let (operand, other) = (code << 8 >> 20, code << 20 >> 20);
    let operand =
        if code >> 28 & FUTEX_OP_OPARG_SHIFT == 0 { operand } else { 1 << (operand & 31) };
    let new = match code >> 28 & 7 {
        FUTEX_OP_SET => operand,
        FUTEX_OP_ADD => old.wrapping_add(operand),
        FUTEX_OP_OR => old | operand,
        FUTEX_OP_ANDN => old & !operand,
        FUTEX_OP_XOR => old ^ operand,
        _ => return Err(Abort::Errno(ENOSYS)),
    };
    word.write(new as u32)?;
    Ok(match code >> 24 & 15 {
        FUTEX_OP_CMP_EQ => old == other,
        FUTEX_OP_CMP_NE => old != other,
        FUTEX_OP_CMP_LT => old < other,
        FUTEX_OP_CMP_LE => old <= other,
        FUTEX_OP_CMP_GT => old > other,
        FUTEX_OP_CMP_GE => old >= other,
        _ => return Err(Abort::Errno(ENOSYS)),
    })
}

fn owner(word: u32) -> i32 {
    (word & FUTEX_TID_MASK) as i32
}

/// Takes a priority-inheriting lock. With no deadline it only tries.
fn lock_owned(word: Word<'_>, deadline: Option<Instant>) -> Outcome {
    let thread = word.thread;
    if owner(word.read()?) == thread.own_tid {
        return Err(Abort::Errno(EDEADLK));
    }
    loop {
        let value = word.read()?;
        if owner(value) == thread.own_tid {
            return DONE;
        }
        if owner(value) == 0 {
            // Others may wait, so its release must come here.
            word.write(value | thread.own_tid as u32 | FUTEX_WAITERS)?;
            return DONE;
        }
        thread.run.thread_called(owner(value)).ok_or(Abort::Errno(ESRCH))?;
        let deadline = deadline.ok_or(Abort::Errno(EAGAIN))?;
        word.write(value | FUTEX_WAITERS)?;
        match word.sleep(EVERY_BIT, true, Pause::Locks, deadline) {
            Wake::Woken => {}
            Wake::TimedOut => return Err(Abort::Errno(ETIMEDOUT)),
            Wake::Signalled => return Ok(Reply::Value(-ERESTARTNOINTR)),
        }
    }
}

/// Hands such a lock to its oldest waiter.
fn unlock_owned(word: Word<'_>) -> Outcome {
    let thread = word.thread;
    if owner(word.read()?) != thread.own_tid {
        return Err(Abort::Errno(EPERM));
    }
    let heir = thread.run.futexes.take(word.key, EVERY_BIT, 1).pop();
    word.write(heir.as_ref().map_or(0, |heir| heir.thread.own_tid as u32 | FUTEX_WAITERS))?;
    heir.iter().for_each(|heir| heir.thread.wake());
    after_waking(thread, (heir.iter().len(), false)).and(DONE)
}
