//! The `futex` call, on which every lock of every language waits.

use verbsim_dropin::protocol::pace::{EPOCH, UPTIME};

use super::clock::Timespec;
use super::prelude::*;
use crate::futex::{EVERY_BIT, Key, Waiter};
use crate::tracee::{ERESTARTNOHAND, ERESTARTNOINTR, ERESTARTSYS};

/// What a wake takes.
const WAKE_TIME: Duration = Duration::from_nanos(100);

/// A futex of the calling thread's.
#[derive(Clone, Copy)]
struct Word<'a> {
    thread: &'a Thread,
    address: u64,
    key: Key,
}

impl<'a> Word<'a> {
    fn new(thread: &'a Thread, address: u64, is_private: bool) -> Result<Self> {
        if !address.is_multiple_of(4) {
            return Err(INVALID);
        }
        let private = Key::Private(thread.process.space.ordinal, address);
        let mut word = Self { thread, address, key: private };
        if !is_private && !thread.process.memory.is_moved(address) {
            word.read()?;
            word.key = procfs::shared_place(thread.tid(), address).map_or(private, Key::Shared);
        }
        Ok(word)
    }

    fn read(self) -> Result<u32> {
        Ok(self.thread.memory().read(self.address)?)
    }

    fn write(self, value: u32) -> Result<()> {
        Ok(self.thread.memory().write(self.address, &value)?)
    }

    /// Waits in its queue.
    fn sleep(self, bits: u32, has_owner: bool, why: Pause, deadline: Instant) -> Wake {
        let Self { thread, address, key } = self;
        let (task, state) = (Rc::clone(&thread.task), Rc::clone(&thread.futex));
        let waiter = Waiter { task, state, address, bits };
        let slept = thread.run.futexes.wait(key, waiter, has_owner, || thread.sleep(why, deadline));
        slept.unwrap_or(Wake::Woken)
    }
}

pub(super) fn futex(
    thread: &Thread,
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
    let futexes = &thread.run.futexes;
    // The kernel wakes one even if it is asked for none.
    let most = |count: u32| (count as i32).max(1) as usize;
    match command {
        FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET if value3 == 0 => Err(INVALID),
        FUTEX_WAIT => wait(word, value, EVERY_BIT, deadline),
        FUTEX_WAIT_BITSET => wait(word, value, value3, deadline),
        FUTEX_WAKE => after_waking(thread, futexes.wake(word.key, EVERY_BIT, most(value))),
        FUTEX_WAKE_BITSET => after_waking(thread, futexes.wake(word.key, value3, most(value))),
        FUTEX_CMP_REQUEUE if word.read()? != value3 => Err(Abort::Errno(EAGAIN)),
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
            requeue(word, Word::new(thread, second, is_private)?, [value, extra as u32])
        }
        FUTEX_WAKE_OP => {
            let other = Word::new(thread, second, is_private)?;
            let holds = operate(other, value3)?;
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
        thread.note_empty_poll(thread.poll_key(word.address), || None);
        return Err(Abort::Errno(ETIMEDOUT));
    }
    // By convention a lock that is waited for holds 2, or its owner's id with a flag.
    let has_owner =
        expected & FUTEX_WAITERS != 0 && thread.run.processes.find(owner(expected)).is_some();
    let is_plain = thread.tracee.call().args[1] as c_int & FUTEX_CMD_MASK == FUTEX_WAIT;
    let joined =
        thread.run.processes.find(expected as i32).filter(|it| it.1.clear_tid() == word.address);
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
fn after_waking(thread: &Thread, (count, was_passed_over): (usize, bool)) -> Outcome {
    let machine = &thread.run.machine;
    thread.futex.note_waking_another();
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
    let (woken, _) = futexes.wake(from.key, EVERY_BIT, to_wake);
    after_waking(from.thread, (woken + futexes.requeue(from.key, to.key, to_move), false))
}

/// Changes a word as `FUTEX_WAKE_OP` says, and gives the result of its comparison.
fn operate(word: Word<'_>, code: u32) -> Result<bool> {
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
    if owner(word.read()?) == thread.task.own_tid {
        return Err(Abort::Errno(EDEADLK));
    }
    loop {
        let value = word.read()?;
        if owner(value) == thread.task.own_tid {
            return DONE;
        }
        if owner(value) == 0 {
            // Others may wait, so its release must come here.
            word.write(value | thread.task.own_tid as u32 | FUTEX_WAITERS)?;
            return DONE;
        }
        thread.run.processes.find(owner(value)).ok_or(Abort::Errno(ESRCH))?;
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
    if owner(word.read()?) != thread.task.own_tid {
        return Err(Abort::Errno(EPERM));
    }
    let next = thread.run.futexes.take(word.key, EVERY_BIT, 1).pop();
    word.write(next.as_ref().map_or(0, |next| next.task.own_tid as u32 | FUTEX_WAITERS))?;
    next.iter().for_each(|next| next.task.waker.wake());
    after_waking(thread, (next.iter().len(), false)).and(DONE)
}
