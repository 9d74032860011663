//! Options, and the `ioctl`s that count a socket's bytes.

use super::address::ValueResult;
use super::{Handle, descriptor, interface, note_poll};
use crate::ip::{Envelope, Status, Transport};
use crate::syscall::prelude::*;

/// No option that is kept is longer.
const LONGEST: u64 = 64;

pub(crate) fn set_option(thread: &Thread, args: Args) -> Outcome {
    let [fd, level, name, at, len, _] = args;
    let Some(handle) = Handle::inside(thread, fd) else { return RESUME };
    let name = (level as c_int, name as c_int);
    let len = u64::try_from(len as c_int).map_err(|_| INVALID)?;
    let value: Vec<u8> = thread.memory().read_list(at, len.min(LONGEST))?;
    if let (IPPROTO_IP, IP_ADD_MEMBERSHIP | IP_ADD_SOURCE_MEMBERSHIP | MCAST_JOIN_GROUP)
    | (IPPROTO_IPV6, IPV6_ADD_MEMBERSHIP | MCAST_JOIN_GROUP) = name
    {
        thread.run.report.name_unsupported("IP multicast");
        return Err(Abort::Errno(ENODEV));
    }
    handle.act(|stack, id| {
        stack.socket(id)?.set_option(name, &value)?;
        stack.note_oddity(id);
        // Its timers may have changed, and the windows of both ends.
        stack.advance(id);
        stack.peer_of(id).into_iter().for_each(|peer| stack.advance(peer));
        Ok(())
    })?;
    if name == (SOL_SOCKET, SO_SNDBUF) && handle.socket()?.kind.transport == Transport::Stream {
        handle.resize()?;
    }
    if descriptor::is_the_kernels(name) { RESUME } else { DONE }
}

pub(crate) fn get_option(thread: &Thread, args: Args) -> Outcome {
    let [fd, level, name, at, len_at, _] = args;
    note_poll(thread, fd);
    let Some(handle) = Handle::inside(thread, fd) else { return RESUME };
    let (name, memory) = ((level as c_int, name as c_int), thread.memory());
    let room = ValueResult::read(memory, at, len_at)?;
    if name == (SOL_SOCKET, SO_ERROR) && handle.socket()?.error.is_some() {
        handle.clear_pairs_error()?;
        handle.take_wakeup()?;
    }
    let value = handle.socket()?.option(name).map_err(Abort::Errno)?;
    room.fill(memory, room.cut(&value)).and(DONE)
}

pub(crate) fn ioctl(thread: &Thread, args @ [fd, request, at, ..]: Args) -> Outcome {
    note_poll(thread, fd);
    if !matches!(u64::from(request as u32), FIONREAD | TIOCOUTQ | SIOCOUTQNSD) {
        return interface::ioctl(thread, args);
    }
    let Some(handle) = Handle::inside(thread, fd) else { return RESUME };
    let mut socket = handle.socket()?;
    let count = match (socket.status(), request as u32 == FIONREAD as u32) {
        (Status::Listening, _) => return Err(INVALID),
        (Status::Datagrams, true) => match socket.next_datagram() {
            Some(Envelope::Datagram { len, .. }) => len,
            _ => 0,
        },
        (_, true) => return RESUME,
        (_, false) => socket.unsent(),
    };
    thread.memory().write(at, &(count as c_int))?;
    DONE
}
