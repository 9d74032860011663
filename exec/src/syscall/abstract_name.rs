//! The abstract names of Unix sockets, which each host has for itself.
//!
//! While the kernel makes a call, the name in the program's memory is swapped for an alias of the
//! same length. No other thread runs meanwhile.

use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use super::prelude::*;

/// A family, and the zero that marks a name as abstract.
const PREFIX: [u8; 3] = [AF_UNIX as u8, 0, 0];

/// A name's address, after its prefix, and its bytes.
type Found = (u64, Vec<u8>);

fn read(thread: &Thread, at: u64, len: u32) -> Option<Found> {
    let fits = at != 0 && (PREFIX.len() + 1..=size_of::<sockaddr_un>()).contains(&(len as usize));
    let address: Vec<u8> = fits.then(|| thread.memory().read_list(at, len.into()).ok())??;
    Some((at + PREFIX.len() as u64, address.strip_prefix(&PREFIX)?.into()))
}

/// It may be a constant of the program's, which only this way can write.
fn write(thread: &Thread, at: u64, name: &[u8]) {
    if thread.memory().write_bytes(at, name).is_err() {
        let _ = thread.memory().by_force().and_then(|memory| memory.write_all_at(name, at));
    }
}

/// The name that the thread's call gives to the kernel, if it is an abstract one.
pub(super) fn given(thread: &Thread) -> Option<Found> {
    let (memory, args) = (thread.memory(), thread.tracee.call().args);
    let [at, len] = match thread.number() {
        SYS_bind | SYS_connect => [args[1], args[2]],
        SYS_sendto => [args[4], args[5]],
        SYS_sendmsg | SYS_sendmmsg => memory.read(args[1]).ok()?,
        _ => return None,
    };
    read(thread, at, len as u32)
}

/// Where the thread's call leaves a name and its length, and the room that it has.
fn room(thread: &Thread) -> Option<(u64, u64, u32)> {
    let (memory, args) = (thread.memory(), thread.tracee.call().args);
    let (at, len_at) = match thread.number() {
        SYS_accept | SYS_accept4 | SYS_getsockname | SYS_getpeername => (args[1], args[2]),
        SYS_recvfrom => (args[4], args[5]),
        SYS_recvmsg | SYS_recvmmsg => {
            let len_at = args[1].wrapping_add(offset_of!(msghdr, msg_namelen) as u64);
            (memory.read(args[1]).ok()?, len_at)
        }
        _ => return None,
    };
    Some((at, len_at, (at != 0).then(|| memory.read(len_at).ok())??))
}

/// Whether it looks like one that the kernel gives to a socket which asks for any.
fn is_the_kernels(name: &[u8]) -> bool {
    name.len() == 5 && name.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// [Attempts](crate::tracee::Tracee::attempt) the thread's call, with its host's names.
pub(super) fn attempt(thread: &Thread) -> Result<i64> {
    let (names, tracee) = (&thread.run.abstract_names, &thread.tracee);
    if let Some((at, name)) = given(thread).filter(|(_, name)| !is_the_kernels(name)) {
        let alias = names.alias(&thread.process.host, &name);
        // A signal's handler may come first, and must find the name as it was.
        tracee.reissue()?;
        write(thread, at, &alias);
        let result = tracee.attempt();
        write(thread, at, &name);
        if result == Ok(0) && tracee.call().number == SYS_bind {
            names.note_bound(alias, name);
        }
        return result;
    }
    let room = (!names.is_empty()).then(|| room(thread)).flatten();
    let result = tracee.attempt()?;
    if let Some((at, len_at, room)) = room.filter(|_| result >= 0)
        && let Some((at, alias)) = read(thread, at, thread.memory().read::<u32>(len_at)?.min(room))
        && let Some(name) = names.name_of(&alias)
    {
        write(thread, at, &name);
    }
    Ok(result)
}
