//! Sending and receiving on rsockets, and writing straight into a peer's buffers.

use super::calls::name;
use super::linux::*;
use super::queues::Region;
use super::socket::Socket;
use super::stream::Stream;
use super::table::find;
use super::wait::block_unless;
use crate::prelude::*;

const MSG_PEEK: c_int = 2;
const MSG_DONTWAIT: c_int = 0x40;
const MSG_WAITALL: c_int = 0x100;
const PROT_WRITE: c_int = 2;

#[derive(Clone, Copy)]
#[repr(C)]
struct IoVec(*mut u8, usize);

#[repr(C)]
struct MsgHdr {
    name: *mut c_void,
    name_len: u32,
    parts: *const IoVec,
    count: usize,
    control: *mut c_void,
    control_len: usize,
    flags: c_int,
}

impl MsgHdr {
    /// # Safety
    ///
    /// It must be valid.
    unsafe fn parts(&self) -> Result<&[IoVec], Errno> {
        let is_plain = self.control.is_null() || self.control_len == 0;
        // SAFETY: the caller vouches for it.
        is_plain.then(|| unsafe { list(self.parts, self.count) }).ok_or(sys::EOPNOTSUPP)
    }
}

/// # Safety
///
/// There must be that many.
unsafe fn list<'a>(parts: *const IoVec, count: usize) -> &'a [IoVec] {
    // SAFETY: the caller vouches for it.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(parts, count) } }
}

/// Has `step` work through the parts, until it does nothing. It is given what is left of a part, and
/// how many bytes came before. An error is lost behind any bytes that were moved.
fn transfer(
    fd: c_int,
    parts: &[IoVec],
    flags: c_int,
    mut step: impl FnMut(&mut Stream, IoVec, usize) -> Result<usize, Errno>,
) -> isize {
    let (mut total, is_hurried) = (0, flags & MSG_DONTWAIT != 0);
    let ended = find(fd).and_then(|shared| {
        for &IoVec(mut start, mut left) in parts {
            while left > 0 {
                let attempt =
                    |socket: &mut Socket| step(socket.stream()?, IoVec(start, left), total);
                let len @ 1.. = block_unless(&shared, is_hurried, attempt)? else { return Ok(()) };
                (start, left, total) = (start.wrapping_add(len), left - len, total + len);
            }
        }
        Ok(())
    });
    ended.err().filter(|_| total == 0).map_or(total as isize, sys::fail)
}

/// # Safety
///
/// The parts must be readable.
unsafe fn send(fd: c_int, parts: &[IoVec], flags: c_int) -> isize {
    transfer(fd, parts, flags, |stream, IoVec(start, len), _| {
        // SAFETY: the caller vouches for it.
        stream.send(unsafe { slice::from_raw_parts(start, len) })
    })
}

/// Like librdmacm's, it fills only the first part.
///
/// # Safety
///
/// That must be writable.
unsafe fn receive(fd: c_int, parts: &[IoVec], flags: c_int) -> isize {
    let goes_on = flags & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL;
    if let [IoVec(_, 0), ..] = parts {
        let wait = |socket: &mut Socket| socket.stream()?.receive(&mut [], true);
        let waited = find(fd).and_then(|it| block_unless(&it, flags & MSG_DONTWAIT != 0, wait));
        return waited.map_or_else(sys::fail, |_| 0);
    }
    transfer(fd, &parts[..parts.len().min(1)], flags, |stream, IoVec(start, len), before| {
        if before > 0 && !goes_on {
            return Ok(0);
        }
        // SAFETY: the caller vouches for it.
        stream.receive(unsafe { slice::from_raw_parts_mut(start, len) }, flags & MSG_PEEK != 0)
    })
}

/// Declares calls that give a count of bytes. Each body is unsafe code that relies on the program's
/// arguments being as the manual requires.
macro_rules! transfers {
    ($(fn $name:ident($($arg:ident: $type:ty),*) $body:block)*) => {
        exports! {$(
            unsafe extern "C" fn $name($($arg: $type),*) -> isize {
                // SAFETY: the program vouches for its arguments.
                unsafe { $body }
            }
        )*}
    };
}

transfers! {
    fn rsend(fd: c_int, at: *mut u8, len: usize, flags: c_int) { send(fd, &[IoVec(at, len)], flags) }
    fn rwrite(fd: c_int, at: *mut u8, len: usize) { send(fd, &[IoVec(at, len)], 0) }
    fn rwritev(fd: c_int, parts: *const IoVec, count: c_int) {
        send(fd, list(parts, count.max(0) as usize), 0)
    }
    fn rsendmsg(fd: c_int, message: *const MsgHdr, flags: c_int) {
        (*message).parts().map_or_else(sys::fail, |parts| send(fd, parts, flags))
    }
    fn rsendto(fd: c_int, at: *mut u8, len: usize, flags: c_int, to: *const c_void, to_len: u32) {
        if to.is_null() && to_len == 0 { rsend(fd, at, len, flags) } else { sys::fail(EISCONN) }
    }

    fn rrecv(fd: c_int, at: *mut u8, len: usize, flags: c_int) { receive(fd, &[IoVec(at, len)], flags) }
    fn rread(fd: c_int, at: *mut u8, len: usize) { receive(fd, &[IoVec(at, len)], 0) }
    fn rreadv(fd: c_int, parts: *const IoVec, count: c_int) {
        receive(fd, list(parts, count.max(0) as usize), 0)
    }
    // librdmacm takes the flags from the message, and not from the call.
    fn rrecvmsg(fd: c_int, message: *const MsgHdr, _flags: c_int) {
        (*message).parts().map_or_else(sys::fail, |parts| receive(fd, parts, (*message).flags))
    }
    fn rrecvfrom(fd: c_int, at: *mut u8, len: usize, flags: c_int, from: *mut c::sockaddr, from_len: *mut u32) {
        let count = rrecv(fd, at, len, flags);
        let _ = (count > 0).then(|| name(fd, true, from, from_len));
        count
    }

    fn riowrite(fd: c_int, at: *mut u8, len: usize, offset: u64, flags: c_int) {
        transfer(fd, &[IoVec(at, len)], flags, |stream, IoVec(start, len), before| {
            stream.write(slice::from_raw_parts(start, len), offset.wrapping_add(before as u64))
        })
    }
}

exports! {
    /// Gives the offset that the buffer answers to, which by default is its address.
    unsafe extern "C" fn riomap(fd: c_int, at: *mut u8, len: usize, prot: c_int, _flags: c_int, offset: i64) -> i64 {
        let offset = if offset == -1 { at.addr() as i64 } else { offset };
        let map = |socket: &mut Socket| {
            let (pd, is_open) = (socket.id.get().pd, prot == PROT_WRITE);
            let stream = socket.stream().ok().filter(|_| is_open || prot == 0).ok_or(sys::EINVAL)?;
            // SAFETY: a connected id has a domain, and the program keeps the buffer until it unmaps it.
            let region = unsafe { Region::new(pd, at, len, is_open) }?;
            stream.maps.add(region, is_open.then_some(offset as u64))?;
            Ok(offset)
        };
        find(fd).and_then(|shared| shared.with(map)).unwrap_or_else(sys::fail)
    }

    extern "C" fn riounmap(fd: c_int, at: *mut c_void, len: usize) -> c_int {
        let unmap = |socket: &mut Socket| socket.stream().or(Err(sys::EINVAL))?.maps.remove(at, len);
        or_minus_one(find(fd).and_then(|shared| shared.with(unmap)))
    }
}
