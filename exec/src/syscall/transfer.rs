//! Reading and writing.

use super::block::{self, Cause, Wait};
use super::prelude::*;
use super::{abstract_name, channel, ip, pipe, proc, socket, terminal};
use crate::terminals;
use crate::tracee::ERESTARTSYS;

/// The major number of `/dev/null` and its kin, and the minor ones that give endless bytes.
const MEMORY_DEVICES: u32 = 1;
const ZERO: u32 = 5;
const RANDOM: [u32; 2] = [8, 9];
/// The most that one call moves.
const LONGEST: u64 = 0x7FFF_F000;

/// An address and a length.
pub(super) type Buffer = [u64; 2];

/// The start of a `msghdr`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Message {
    pub name: u64,
    pub name_len: u64,
    pub buffers: u64,
    pub count: u64,
}

/// The buffers of the thread's call.
pub(super) fn buffers(thread: &Thread) -> Result<Vec<Buffer>> {
    let (call, memory) = (thread.tracee.call(), thread.memory());
    let [_, address, len, ..] = call.args;
    let (list, count) = match call.number {
        SYS_readv | SYS_preadv2 | SYS_writev | SYS_pwritev2 => (address, len),
        SYS_recvmsg | SYS_sendmsg => {
            memory.read::<Message>(address).map(|it| (it.buffers, it.count))?
        }
        _ => return Ok(vec![[address, len]]),
    };
    Ok(memory.read_list(list, count)?)
}

/// The part of the buffer that byte number `done` is in, from that byte on.
pub(super) fn rest_of(buffers: &[Buffer], mut done: u64) -> Option<Buffer> {
    let buffers = if done < LONGEST { buffers } else { &[] };
    buffers.iter().find_map(|&[address, len]| {
        let rest = (done < len).then(|| [address.wrapping_add(done), len - done]);
        done = done.saturating_sub(len);
        rest
    })
}

/// Whether calls on it wait for a disk at most.
fn is_storage(file: &Metadata) -> bool {
    file.is_file() || file.is_dir() || file.file_type().is_block_device()
}

/// Its minor number, if it is `/dev/null` or one of its kin.
fn memory_device(file: &Metadata) -> Option<u32> {
    (file.file_type().is_char_device() && major(file.rdev()) == MEMORY_DEVICES)
        .then(|| minor(file.rdev()))
}

/// Fills buffers with the process's randomness or with zeros, and gives the count.
pub(super) fn fill(thread: &Thread, buffers: &[Buffer], is_random: bool) -> Outcome {
    let (mut done, mut bytes) = (0, Vec::new());
    while let Some([address, len]) = rest_of(buffers, done) {
        bytes.resize(len.min(1 << 20) as usize, 0);
        if is_random {
            thread.process.group.fill_random(&mut bytes);
        }
        match thread.memory().write_bytes(address, &bytes) {
            Ok(()) => done += bytes.len() as u64,
            Err(_) if done > 0 => break,
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(Reply::Value(done as i64))
}

pub(super) fn read(thread: &Thread, [fd, ..]: Args) -> Outcome {
    let Ok(file) = thread.descriptor(fd) else { return RESUME };
    match memory_device(&file) {
        Some(minor) if minor == ZERO || RANDOM.contains(&minor) => {
            fill(thread, &buffers(thread)?, minor != ZERO)
        }
        Some(_) => RESUME,
        None if terminals::is_master(&file) => {
            terminal::read_master(thread, thread.tracee.call().args)
        }
        None if is_storage(&file) => {
            proc::refresh(thread, &file, thread.tracee.call().args);
            thread.pace.progress();
            RESUME
        }
        None if pipe::is_plain(thread, &file) => channel::read(thread, fd, file.ino())
            .unwrap_or_else(|| pipe::transfer(thread, fd, POLLIN)),
        None => {
            thread.run.overruns.settle(|| Some(file.ino()));
            ip::read(thread, fd, &file)?.map_or_else(|| transfer(thread, fd, POLLIN, |_| None), Ok)
        }
    }
}

pub(super) fn write(thread: &Thread, [fd, ..]: Args) -> Outcome {
    let Ok(file) = thread.descriptor(fd) else { return RESUME };
    let tree = &thread.process.group.tree;
    if os::is_own_terminal(&file) {
        super::effect::record(thread, "writes to the terminal")?;
        // It is for the user to empty, and nothing may cut the write short.
        let call = thread.tracee.call();
        thread.pace.progress();
        return thread.tracee.inject_call(call.number, fd, &call.args[1..]).map(Reply::Value);
    }
    if is_storage(&file) || memory_device(&file).is_some() {
        thread.run.file_times.touch(&file);
        thread.pace.progress();
        return RESUME;
    }
    if let Some(reply) = ip::write(thread, fd, &file)? {
        return Ok(reply);
    }
    let buffers = buffers(thread)?;
    if tree.is_output(file.ino()) {
        tree.expect_output();
        // The pipe is emptied after every call.
        if rest_of(&buffers, PIPE_BUF as u64).is_none() {
            thread.pace.progress();
            return RESUME;
        }
    }
    if pipe::is_plain(thread, &file) {
        return pipe::transfer(thread, fd, POLLOUT);
    }
    let reply = transfer(thread, fd, POLLOUT, |done| {
        rest_of(&buffers, done).map(|[address, len]| (SYS_write, [fd, address, len, 0, 0, 0]))
    })?;
    if file.file_type().is_char_device() {
        let asked = buffers.iter().fold(0, |sum, [_, len]| len.saturating_add(sum));
        terminal::after_write(thread, &file, asked);
    }
    Ok(reply)
}

pub(super) fn receive(thread: &Thread, args @ [fd, ..]: Args) -> Outcome {
    let (number, flags) = (thread.number(), message_flags(thread) as u64);
    let has = |flag: c_int| flags as c_int & flag != 0;
    if number == SYS_recvmmsg {
        let wants_all = !has(MSG_WAITFORONE) && args[4] == 0;
        return transfer(thread, fd, POLLIN, |done| {
            rest_of_messages(number, args, done).filter(|_| wants_all)
        });
    }
    let wants_all = has(MSG_WAITALL) && !has(MSG_PEEK) && socket::is_stream(thread, fd)?;
    let buffers = if wants_all { buffers(thread)? } else { Vec::new() };
    transfer(thread, fd, POLLIN, |done| {
        rest_of(&buffers, done)
            .map(|[address, len]| (SYS_recvfrom, [fd, address, len, flags, 0, 0]))
    })
}

pub(super) fn send(thread: &Thread, args @ [fd, ..]: Args) -> Outcome {
    let (number, flags) = (thread.number(), message_flags(thread) as u64);
    let (to, len) = match number == SYS_sendto {
        true => (args[4], args[5]),
        false => {
            thread.memory().read::<Message>(args[1]).map_or((0, 0), |it| (it.name, it.name_len))
        }
    };
    socket::note_address(thread, fd, to, len);
    if number == SYS_sendmmsg {
        return transfer(thread, fd, POLLOUT, |done| rest_of_messages(number, args, done));
    }
    let buffers = buffers(thread)?;
    transfer(thread, fd, POLLOUT, |done| {
        rest_of(&buffers, done).map(|[address, len]| (SYS_sendto, [fd, address, len, flags, 0, 0]))
    })
}

fn rest_of_messages(
    number: c_long,
    [fd, list, count, flags, ..]: Args,
    done: u64,
) -> Option<(c_long, Args)> {
    let count = u64::from(count as u32).min(UIO_MAXIOV as u64);
    let left = count.checked_sub(done).filter(|left| *left > 0)?;
    Some((number, [fd, list + done * size_of::<mmsghdr>() as u64, left, flags, 0, 0]))
}

/// Makes a call that moves data through `fd`. An attempt stops at the first wait, so `rest` gives the
/// call that moves what remains after some count, if the kernel would have gone on.
pub(super) fn transfer(
    thread: &Thread,
    fd: u64,
    events: i16,
    rest: impl Fn(u64) -> Option<(c_long, Args)>,
) -> Outcome {
    let (tracee, cause) = (&thread.tracee, || Ok(Cause::Ready(vec![(fd as c_int, events)])));
    let (began, mut wait) = (thread.time(), Wait::for_ever(&cause));
    let mut step = || {
        let first = ip::attempt(thread)?;
        // That is what a socket with a timeout gives, where any other would be restarted.
        if first == -i64::from(EINTR) && wait.on_timeout.is_none() {
            let timeout = socket::timeout(thread, fd, events)?;
            wait.deadline = timeout.map_or(wait.deadline, |timeout| began + timeout);
            wait.on_timeout = timeout.map(|_| -i64::from(EAGAIN));
        }
        block::finish(thread, first, &wait)
    };
    block::begin(thread);
    socket::note_use(thread, fd);
    let Ok(mut done @ 1..) = u64::try_from(step()?) else { return RESUME };
    if rest(done).is_some() {
        let mut registers = tracee.registers()?;
        while let Some((number, args)) = rest(done) {
            tracee.replace_call(number, args)?;
            let result = step()?;
            let Ok(more @ 1..) = u64::try_from(result) else {
                ip::keep_error(thread, fd, result);
                break;
            };
            done += more;
        }
        registers.rax = done;
        tracee.set_registers(&registers)?;
    }
    RESUME
}

/// [Attempts](crate::tracee::Tracee::attempt) the thread's call. `sendfile`, `splice` and writes to a
/// terminal move nothing while a signal is pending, so those are made with their descriptors set not
/// to block.
pub(super) fn attempt(thread: &Thread) -> Result<i64> {
    let (tracee, call) = (&thread.tracee, thread.tracee.call());
    let is_device = |file: Metadata| file.file_type().is_char_device();
    let (fds, is_hasty) = match (call.number, call.args) {
        (SYS_sendfile, [to, from, ..]) => ([from, to], false),
        (SYS_splice, [from, _, to, _, _, flags]) => {
            ([from, to], flags as u32 & SPLICE_F_NONBLOCK != 0)
        }
        (SYS_write | SYS_writev, [to, ..]) if thread.descriptor(to).is_ok_and(is_device) => {
            ([to, to], false)
        }
        _ => return abstract_name::attempt(thread),
    };
    let may_wait = |fd: &u64| thread.descriptor(*fd).is_ok_and(|file| !is_storage(&file));
    let with_flags = |fd| Some((fd, procfs::descriptor_flags(thread.tid(), fd as c_int)?));
    let ends: Vec<_> = fds.into_iter().filter(may_wait).filter_map(with_flags).collect();
    tracee.hold()?;
    let result = tracee.inject(call.ip - 2, |it| {
        let set_flags = |added: c_int| {
            ends.iter().try_for_each(|&(fd, flags)| {
                let args = [F_SETFL as u64, (flags | added) as u64];
                it.call_unfiltered(SYS_fcntl, fd as c_int, &args).map(drop)
            })
        };
        set_flags(O_NONBLOCK)?;
        let result = it.call_unfiltered(call.number, call.args[0] as c_int, &call.args[1..])?;
        set_flags(0).map(|()| result)
    })?;
    let blocks = !is_hasty && ends.iter().all(|(_, flags)| flags & O_NONBLOCK == 0);
    let result = if blocks && result == -i64::from(EAGAIN) { -ERESTARTSYS } else { result };
    tracee.set_result(result).map(|()| result)
}

/// Calls that move data from one descriptor to another.
pub(super) fn splice(thread: &Thread, args: Args) -> Outcome {
    let number = thread.number();
    let (from, to) = match number {
        SYS_sendfile => (args[1], args[0]),
        SYS_tee => (args[0], args[1]),
        SYS_vmsplice => (args[0], args[0]),
        _ => (args[0], args[2]),
    };
    let (Ok(source), Ok(target)) = (thread.descriptor(from), thread.descriptor(to)) else {
        return RESUME;
    };
    // Programs then fall back on reading and writing.
    if source.file_type().is_char_device() || os::is_own_terminal(&target) {
        return Err(INVALID);
    }
    thread.run.file_times.touch(&target);
    thread.process.group.tree.expect_output();
    match (is_storage(&source), is_storage(&target)) {
        (true, true) => {
            thread.pace.progress();
            RESUME
        }
        (true, false) => transfer(thread, to, POLLOUT, |done| {
            let left = args[3].min(LONGEST).checked_sub(done).filter(|left| *left > 0)?;
            (number == SYS_sendfile).then_some((number, [to, from, args[2], left, 0, 0]))
        }),
        // With one of the two ready, the wait is tried again after any thread has run.
        (false, _) => {
            let cause = || Ok(Cause::Ready(vec![(from as c_int, POLLIN), (to as c_int, POLLOUT)]));
            block::begin(thread);
            block::call(thread, &Wait::for_ever(&cause)).map(|_| Reply::Resume)
        }
    }
}

/// The flags of a call that sends or receives.
pub(super) fn message_flags(thread: &Thread) -> c_int {
    let call = thread.tracee.call();
    match call.number {
        SYS_recvmsg | SYS_sendmsg => call.args[2] as c_int,
        SYS_recvfrom | SYS_sendto | SYS_recvmmsg | SYS_sendmmsg => call.args[3] as c_int,
        _ => 0,
    }
}
