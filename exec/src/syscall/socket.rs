//! Real sockets, and which of them lead outside the run.

use super::block::{self, Cause, Wait};
use super::clock::Timeval;
use super::file::Name;
use super::prelude::*;
use super::{abstract_name, transfer};
use crate::os::agent;
use crate::outside::Peer;

/// Has the thread read one of a socket's options. It is held after that.
fn option(thread: &Thread, fd: u64, name: c_int) -> Result<Option<[u64; 2]>> {
    let (tracee, scratch) = (&thread.tracee, &thread.run.agent.data().scratch);
    let at = thread.process.space.agent + agent::SCRATCH;
    scratch.iter().zip([0, 0, 16]).for_each(|(word, value)| word.set(value));
    let result =
        tracee.inject_call(SYS_getsockopt, fd, &[SOL_SOCKET as u64, name as u64, at, at + 16])?;
    Ok((result == 0).then(|| [scratch[0].get(), scratch[1].get()]))
}

pub(super) fn is_stream(thread: &Thread, fd: u64) -> Result<bool> {
    Ok(option(thread, fd, SO_TYPE)?.is_some_and(|[kind, _]| kind == SOCK_STREAM as u64))
}

/// How long it waits for these events, if not for ever.
pub(super) fn timeout(thread: &Thread, fd: u64, events: i16) -> Result<Option<Duration>> {
    let timeout = option(thread, fd, if events == POLLIN { SO_RCVTIMEO } else { SO_SNDTIMEO })?;
    let timeout = timeout.and_then(|words| bytemuck::cast::<_, Timeval>(words).duration().ok());
    Ok(timeout.filter(|timeout| !timeout.is_zero()))
}

enum Address {
    Internet,
    Abstract,
    Unix(Vec<u8>),
}

/// Programs may reach one socket from different folders.
fn last_part(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}

fn address(thread: &Thread, at: u64, len: u64) -> Option<Address> {
    let len = u64::from(len as u32).min(size_of::<sockaddr_storage>() as u64);
    let bytes: Vec<u8> = thread.memory().read_list(at, len).ok().filter(|_| at != 0)?;
    let (family, rest) = bytes.split_first_chunk()?;
    match u16::from_ne_bytes(*family).into() {
        AF_INET | AF_INET6 => Some(Address::Internet),
        // An abstract name is one of the host's own.
        AF_UNIX if rest.first()? == &0 => Some(Address::Abstract),
        AF_UNIX => Some(Address::Unix(rest.split(|byte| *byte == 0).next()?.into())),
        _ => None,
    }
}

/// Notes a socket that is given an address, if that is not one of the run's.
pub(super) fn note_address(thread: &Thread, fd: u64, at: u64, len: u64) {
    let outside = &thread.run.outside;
    let peer = match address(thread, at, len) {
        Some(Address::Internet) => Peer::Internet,
        Some(Address::Unix(path)) if !outside.is_own_name(last_part(&path)) => Peer::Service,
        _ => return,
    };
    thread.descriptor(fd).iter().for_each(|socket| outside.note_socket(socket.ino(), peer));
}

/// Notes that something passes through a descriptor, which may be such a socket. A mere address does
/// no harm: libc connects datagram sockets only to sort addresses.
pub(super) fn note_use(thread: &Thread, fd: u64) {
    let outside = &thread.run.outside;
    let socket = outside.has_sockets().then(|| thread.descriptor(fd));
    if socket.and_then(|socket| outside.peer(socket.ok()?.ino())) == Some(Peer::Internet) {
        thread.cannot_replay("addressed a socket outside the run");
    }
}

pub(super) fn bind(thread: &Thread, [fd, at, len, ..]: Args) -> Outcome {
    thread.catch_up();
    if let Some(Address::Unix(path)) = address(thread, at, len) {
        thread.run.outside.note_own_name(last_part(&path).into());
        if thread.tracee.attempt_quick()? == Some(0) {
            thread.run.inodes.note_new_at(&Name::here(path).path(thread));
        }
    }
    note_address(thread, fd, at, len);
    if abstract_name::given(thread).is_some() {
        abstract_name::attempt(thread)?;
    }
    RESUME
}

/// `getsockname` and `getpeername`.
pub(super) fn name(thread: &Thread, _: Args) -> Outcome {
    if !thread.run.abstract_names.is_empty() {
        abstract_name::attempt(thread)?;
    }
    RESUME
}

pub(super) fn connect(thread: &Thread, [fd, at, len, ..]: Args) -> Outcome {
    block::begin(thread);
    let (first, began) = (abstract_name::attempt(thread)?, thread.time());
    let is_unix = matches!(address(thread, at, len), Some(Address::Unix(_) | Address::Abstract));
    if !is_unix || first != -i64::from(ENOENT) && first != -i64::from(ECONNREFUSED) {
        note_address(thread, fd, at, len);
    }
    // Only a datagram socket connects at once.
    if first != 0 {
        note_use(thread, fd);
    }
    let cause = || Ok(Cause::Ready(vec![(fd as c_int, POLLOUT)]));
    let mut wait = Wait::for_ever(&cause);
    if first == -i64::from(EINTR)
        && let Some(timeout) = timeout(thread, fd, POLLOUT)?
    {
        wait.deadline = began + timeout;
        wait.on_timeout = Some(-i64::from(if is_unix { EAGAIN } else { EINPROGRESS }));
    }
    block::finish(thread, first, &wait).map(|_| Reply::Resume)
}

pub(super) fn accept(thread: &Thread, [fd, ..]: Args) -> Outcome {
    transfer::transfer(thread, fd, POLLIN, |_| None)
}
