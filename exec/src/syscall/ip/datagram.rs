//! Sending and receiving on UDP sockets.

use std::mem::offset_of;
use std::net::{IpAddr, SocketAddr};

use super::address::{self, RawAddress, ValueResult};
use super::{Handle, begin, message_flags};
use crate::ip::{self, Envelope, Link, Status};
use crate::syscall::prelude::*;
use crate::syscall::transfer::{self, Buffer, Message};

/// No datagram is longer.
const LONGEST: u64 = u16::MAX as u64;
/// Linux's default.
const SEND_BUFFER: usize = 212_992;

/// Serves each `mmsghdr` of the thread's call, until one fails. `serve` is told whether it has the
/// first, and gives the message's length.
fn each_message(handle: Handle<'_>, serve: impl Fn(u64, bool) -> Result<i64>) -> Outcome {
    let (memory, [_, list, count, ..]) = (handle.thread.memory(), handle.thread.tracee.call().args);
    let count = (count as u32).min(UIO_MAXIOV as u32);
    for done in 0..count {
        let at = list.wrapping_add(u64::from(done) * size_of::<mmsghdr>() as u64);
        match serve(at, done == 0) {
            Ok(len) => memory.write(at + offset_of!(mmsghdr, msg_len) as u64, &(len as u32))?,
            Err(Abort::Errno(_)) if done > 0 => return Ok(Reply::Value(done.into())),
            Err(abort) => return Err(abort),
        }
    }
    Ok(Reply::Value(count.into()))
}

impl Handle<'_> {
    /// Takes the empty message that stood for an error, if that is next.
    pub(super) fn take_wakeup(self) -> Result<()> {
        let next = self.socket()?.next_datagram();
        if let Some(Envelope::Wakeup) = next {
            self.call(SYS_recvfrom, &[0, 0, MSG_DONTWAIT as u64])?;
        }
        Ok(())
    }
}

/// Gives no reply if the call is for the world outside.
pub(super) fn send(handle: Handle<'_>) -> Result<Option<Reply>> {
    let (thread, memory, call) =
        (handle.thread, handle.thread.memory(), handle.thread.tracee.call());
    let kind = handle.socket()?.kind;
    let destination = |at: u64, len: u64| {
        (at != 0 && len as u32 != 0 && !kind.is_netlink())
            .then(|| RawAddress::read(memory, at, len)?.remote(kind))
            .transpose()
    };
    let destination_of = |at| {
        let message: Message = memory.read(at)?;
        Ok::<_, Abort>((destination(message.name, message.name_len)?, message))
    };
    let to = match call.number {
        SYS_sendto => destination(call.args[4], call.args[5])?,
        SYS_sendmmsg if call.args[2] as u32 == 0 => None,
        SYS_sendmsg | SYS_sendmmsg => destination_of(call.args[1])?.0,
        _ => None,
    };
    begin(thread);
    if !to.map_or_else(|| Ok(handle.status()? != Status::Outside), |to| handle.aim_at(to))? {
        return Ok(None);
    }
    if message_flags(thread) & MSG_OOB != 0 {
        return Err(Abort::Errno(EOPNOTSUPP));
    }
    thread.pace.progress();
    if call.number != SYS_sendmmsg {
        return send_one(handle, to, &transfer::buffers(thread)?)
            .map(|len| Some(Reply::Value(len)));
    }
    let reply = each_message(handle, |at, _| {
        let (to, message) = destination_of(at)?;
        send_one(handle, to, &memory.read_list(message.buffers, message.count)?)
    });
    reply.map(Some)
}

fn send_one(handle: Handle<'_>, to: Option<SocketAddr>, buffers: &[Buffer]) -> Result<i64> {
    let len = buffers.iter().fold(0u64, |sum, [_, len]| sum.saturating_add(*len));
    if len > LONGEST {
        return Err(Abort::Errno(EMSGSIZE));
    }
    let pieces: Vec<_> = buffers.iter().map(|[at, len]| (*at, *len as usize)).collect();
    let mut bytes = vec![0; len as usize];
    if handle.thread.memory().gather(&pieces, &mut bytes) != bytes.len() {
        return Err(Abort::Errno(EFAULT));
    }
    if ip::asks_for_device_file(handle.socket()?.kind.protocol(), &bytes) {
        let call =
            "the kernel's RDMA devices (is libibverbs linked statically? Link it dynamically)";
        handle.thread.run.report.name_unsupported(call);
    }
    let thread = handle.thread;
    let room_at = || thread.run.machine.room_at(&thread.process.host, SEND_BUFFER);
    let before = room_at();
    if handle.socket()?.error.is_some() {
        handle.take_wakeup()?;
    }
    handle.act(|stack, id| stack.send(id, to, bytes))?;
    // A sender goes no faster than its link.
    if room_at() > before.max(thread.time()) {
        thread.yield_for(room_at() - thread.time());
    }
    Ok(len as i64)
}

pub(super) fn receive(handle: Handle<'_>) -> Outcome {
    let (memory, call) = (handle.thread.memory(), handle.thread.tracee.call());
    let ([_, data, len, _, from, from_len], flags) = (call.args, message_flags(handle.thread));
    let _kept = handle.keep();
    begin(handle.thread);
    let len = match call.number {
        SYS_recvmsg => receive_message(handle, data, flags)?,
        SYS_recvmmsg => {
            // Its timeout is only looked at after a datagram, so it need not be waited out.
            let waits_for_one = flags & MSG_WAITFORONE != 0 || call.args[4] != 0;
            return each_message(handle, |at, is_first| {
                let haste = if waits_for_one && !is_first { MSG_DONTWAIT } else { 0 };
                receive_message(handle, at, flags & !MSG_WAITFORONE | haste)
            });
        }
        SYS_recvfrom => {
            let room = ValueResult::optional(memory, from, from_len)?;
            let args = [data, len, (flags | MSG_DONTWAIT) as u64];
            receive_one(handle, flags, room, (SYS_recvfrom, &args))?.0
        }
        number => receive_one(handle, flags, None, (number, &call.args[1..]))?.0,
    };
    Ok(Reply::Value(len))
}

/// Waits for a datagram, and has the thread read it with a call. Gives that call's result, and the
/// address that the datagram was sent to.
fn receive_one(
    handle: Handle<'_>,
    flags: c_int,
    room: Option<ValueResult>,
    (number, args): (c_long, &[u64]),
) -> Result<(i64, Option<IpAddr>)> {
    loop {
        handle.wait((flags, SO_RCVTIMEO), |it| {
            let is_over = it.has_stopped_reading || it.status() != Status::Datagrams;
            is_over || it.error.is_some() || it.next_datagram().is_some()
        })?;
        let (envelope, error, kind) =
            handle.socket().map(|mut it| (it.next_datagram(), it.error.take(), it.kind))?;
        handle.take_wakeup()?;
        match (error, envelope) {
            (Some(errno), _) => return Err(Abort::Errno(errno)),
            (None, None) => return Ok((0, None)),
            (None, Some(Envelope::Wakeup)) => {}
            (None, Some(Envelope::Datagram { from, to, .. })) => {
                let len = handle.call(number, args)?;
                if len < 0 {
                    return Err(Abort::Errno(-len as c_int));
                }
                let name = address::encode(from, kind);
                room.map_or(Ok(()), |room| room.fill(handle.thread.memory(), &name))?;
                return Ok((len, Some(to)));
            }
        }
    }
}

/// Fills the `msghdr` at this address.
fn receive_message(handle: Handle<'_>, at: u64, flags: c_int) -> Result<i64> {
    let (memory, field) = (handle.thread.memory(), |offset: usize| at.wrapping_add(offset as u64));
    let room =
        ValueResult::optional(memory, memory.read(at)?, field(offset_of!(msghdr, msg_namelen)))?;
    let [control, control_room]: [u64; 2] = memory.read(field(offset_of!(msghdr, msg_control)))?;
    let args = [at, (flags | MSG_DONTWAIT) as u64];
    let (len, to) = receive_one(handle, flags, room, (SYS_recvmsg, &args))?;
    let Some(info) = to.map(|to| packet_info(handle, to)).transpose()?.flatten() else {
        return Ok(len);
    };
    if info.len() as u64 <= control_room {
        memory.write_bytes(control, &info)?;
        memory.write(field(offset_of!(msghdr, msg_controllen)), &info.len())?;
    } else {
        let flags_at = field(offset_of!(msghdr, msg_flags));
        memory.write(flags_at, &(memory.read::<c_int>(flags_at)? | MSG_CTRUNC))?;
    }
    Ok(len)
}

/// The control message that tells where a datagram was sent to, if the socket asks for it.
fn packet_info(handle: Handle<'_>, to: IpAddr) -> Result<Option<Vec<u8>>> {
    let thread = handle.thread;
    let asks = |name| Ok::<_, Abort>(handle.socket()?.options.is_on(name));
    let index = || {
        let links = Link::all(&thread.run.machine, &thread.process.host);
        links
            .iter()
            .find(|link| link.ip == to || link.ipv6().is_some_and(|(ip, _)| ip == to))
            .unwrap_or(&links[0])
            .index
            .to_ne_bytes()
    };
    let (name, data) = match to {
        IpAddr::V4(ip) if asks((IPPROTO_IP, IP_PKTINFO))? => {
            ([IPPROTO_IP, IP_PKTINFO], [index(), ip.octets(), ip.octets()].concat())
        }
        _ if asks((IPPROTO_IPV6, IPV6_RECVPKTINFO))? => {
            ([IPPROTO_IPV6, IPV6_PKTINFO], [&address::as_v6(to).octets()[..], &index()].concat())
        }
        _ => return Ok(None),
    };
    let len = size_of::<cmsghdr>() + data.len();
    Ok(Some([&len.to_ne_bytes()[..], bytemuck::bytes_of(&name), &data].concat()))
}
