//! Calls on [pseudo-terminals](crate::terminals).

use super::prelude::*;
use super::transfer;

pub(super) fn open_master(thread: &Thread) -> Outcome {
    let fd = thread.tracee.attempt()? as c_int;
    if let Some(number) = procfs::terminal_number(thread.tid(), fd) {
        thread.run.terminals.note_open(number, &thread.process.group, fd);
    }
    RESUME
}

/// Follows a write of `len` bytes to a device.
pub(super) fn after_write(thread: &Thread, file: &Metadata, len: u64) {
    if thread.run.terminals.note_write(file, len) {
        thread.cannot_replay("used a terminal in a way that takes real time");
    }
    thread.run.scheduler.note_change();
    thread.hand_over();
}

pub(super) fn read_master(thread: &Thread, [fd, ..]: Args) -> Outcome {
    let (tracee, buffers) = (&thread.tracee, transfer::buffers(thread)?);
    transfer::transfer(thread, fd, POLLIN, |_| None)?;
    let mut registers = tracee.registers()?;
    while registers.rax as i64 > 0
        && let Some([address, len]) = transfer::rest_of(&buffers, registers.rax)
    {
        tracee.replace_call(SYS_read, [fd, address, len, 0, 0, 0])?;
        let Ok(more @ 1..) = u64::try_from(tracee.attempt()?) else { break };
        registers.rax += more;
    }
    if let Some(number) = procfs::terminal_number(thread.tid(), fd as c_int) {
        thread.run.terminals.note_read(number, (registers.rax as i64).max(0) as u64);
    }
    tracee.set_registers(&registers).map(|()| Reply::Resume)
}
