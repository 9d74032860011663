//! Joining a run, and leaving it.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU8};

use super::mailbox::{Cursor, Mailbox};
use super::{Local, Turn, local};
use crate::hooks;
use crate::protocol::mailbox::{Birth, KNOCK_SIZE, Knock};
use crate::protocol::system::{Flush, Hello, Welcome};
use crate::protocol::{DOOR_VARIABLE, Put, Reader};
use crate::sys::{self, Errno};

unsafe extern "C" {
    fn getenv(name: *const c_char) -> *const c_char;
}

/// The door's path. A copy, since a program may clear its environment.
static DOOR: OnceLock<[u8; 64]> = OnceLock::new();
/// The process as it last joined.
static PID: AtomicI32 = AtomicI32::new(0);

static CLOCK: AtomicU8 = AtomicU8::new(UNKNOWN);
const UNKNOWN: u8 = 0;
const VIRTUAL: u8 = 1;
const REAL: u8 = 2;

/// Whether the process is in a run, on virtual time.
#[inline]
pub fn is_virtual() -> bool {
    if CLOCK.load(Relaxed) == UNKNOWN {
        // Other libraries' constructors may come before this one's.
        let _ = super::enter();
    }
    CLOCK.load(Relaxed) == VIRTUAL
}

#[cold]
pub(super) fn join(local: &'static Local) -> Result<Turn, Errno> {
    if local.has_left.get() || !find_door() {
        return Err(sys::ENODEV);
    }
    let birth = match PID.swap(sys::pid(), Relaxed) {
        0 => Birth::Exec,
        known if known == sys::pid() => Birth::Thread,
        parent => Birth::Fork(parent),
    };
    let (mailbox, fd) = Mailbox::create()?;
    let mut turn = Turn::new(local, mailbox);
    turn.hold_signals();
    mailbox.append(0, &Hello { is_new_program: birth == Birth::Exec });
    mailbox.ask();
    let welcome = knock(fd, birth).and_then(|()| turn.await_answer(|reply| Reader(reply).get()));
    sys::close(fd);
    let Ok(Some(Welcome { seed, real_clock })) = welcome else {
        local.has_left.set(true);
        let _ = CLOCK.compare_exchange(UNKNOWN, REAL, Relaxed, Relaxed);
        return Err(sys::ENODEV);
    };
    local.mailbox.set(Some(mailbox));
    CLOCK.store(if real_clock { REAL } else { VIRTUAL }, Relaxed);
    hooks::set_up(birth, seed);
    if !real_clock {
        turn.signals = turn.signals.map(hooks::without_own_signals);
    }
    Ok(turn)
}

fn find_door() -> bool {
    if DOOR.get().is_some() {
        return true;
    }
    // SAFETY: the name is a C string, and so is the value if there is one.
    let path = unsafe { getenv(DOOR_VARIABLE.as_ptr()).as_ref().map(|path| CStr::from_ptr(path)) };
    let mut copy = [0; 64];
    path.is_some_and(|path| {
        let room = copy[..63].get_mut(..path.count_bytes());
        room.map(|room| room.copy_from_slice(path.to_bytes())).is_some()
    }) && DOOR.set(copy).is_ok()
}

/// The door is opened anew each time, since a program may close any descriptor.
fn knock(fd: c_int, birth: Birth) -> Result<(), Errno> {
    const O_WRONLY: c_int = 1;
    let path = DOOR.get().ok_or(sys::ENODEV)?;
    let mut bytes = [0; KNOCK_SIZE];
    let knock = Knock { pid: sys::pid(), tid: sys::tid(), fd, birth };
    knock.put(&mut Cursor { buffer: &mut bytes, len: 0 });
    // SAFETY: the path ends in a zero.
    let door = unsafe { syscall!(OPEN, path.as_ptr(), O_WRONLY | sys::O_CLOEXEC) }?;
    // SAFETY: there are that many bytes.
    let written = unsafe { syscall!(WRITE, door, bytes.as_ptr(), KNOCK_SIZE) };
    sys::close(door as c_int);
    written.map(drop)
}

/// Tells a coordinator on the real clock of a hand-off. If this fails, it looks soon anyway.
pub(super) fn ring() {
    let _ = knock(-1, Birth::None);
}

/// Joins the child of a fork, which has none of its parent's mailboxes.
pub fn rejoin_after_fork() {
    let local = local();
    local.mailbox.set(None);
    local.idle.set(None);
    local.wait.set(None);
    let _ = super::enter();
}

/// Gives up the mailbox of a thread that is ending.
pub fn leave() {
    let Ok(mut turn) = super::enter() else { return };
    let _ = turn.call(&Flush {});
    let (local, mailbox) = (turn.local, turn.mailbox);
    local.has_left.set(true);
    local.mailbox.set(None);
    drop(turn);
    mailbox.ring();
    // SAFETY: the thread no longer refers to it, and no other ever did.
    unsafe { mailbox.destroy() }
}
