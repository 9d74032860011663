//! As much of ptrace as it takes to stop a thread and look at it, which leak checkers do. Nothing
//! else may run a thread, so debuggers need the real clock.

use std::rc::Rc;

use libc::*;

use super::{Args, DONE, Outcome};
use crate::os::ptrace::register_set;
use crate::thread::{Reply, Thread};
use crate::tracee::Abort;

pub(super) fn ptrace(thread: &Rc<Thread>, [request, id, address, data, ..]: Args) -> Outcome {
    let (memory, request) = (thread.memory(), request as c_uint);
    if !matches!(request, PTRACE_ATTACH | PTRACE_DETACH | PTRACE_GETREGS | PTRACE_GETREGSET) {
        thread.run.name_unsupported("ptrace (debuggers need `--clock real`)");
        return Err(Abort::Errno(EOPNOTSUPP));
    }
    let target = thread.run.thread_called(id as c_int).ok_or(Abort::Errno(ESRCH))?;
    let refusal = |_| Abort::Errno(ESRCH);
    match request {
        PTRACE_ATTACH
            if target.is_attached.get() || Rc::ptr_eq(&target.process, &thread.process) =>
        {
            return Err(Abort::Errno(EPERM));
        }
        PTRACE_ATTACH => {
            target.tracee.hold().map_err(refusal)?;
            target.is_attached.set(true);
        }
        _ if !target.is_attached.get() => return Err(Abort::Errno(ESRCH)),
        PTRACE_DETACH => {
            target.is_attached.set(false);
            target.unpark();
        }
        PTRACE_GETREGS => {
            let registers =
                register_set(target.tid(), NT_PRSTATUS as usize, size_of::<user_regs_struct>());
            memory.write_bytes(data, &registers.map_err(|_| Abort::Errno(ESRCH))?)?;
        }
        _ => {
            let [into, room]: [u64; 2] = memory.read(data)?;
            let registers = register_set(target.tid(), address as usize, room as usize);
            let registers =
                registers.map_err(|error| Abort::Errno(error.raw_os_error().unwrap_or(EINVAL)))?;
            memory.write_bytes(into, &registers)?;
            memory.write(data, &[into, registers.len() as u64])?;
        }
    }
    DONE
}

/// Serves a `wait4` for a thread that has been attached to, which has stopped by now.
pub(super) fn wait_for_attached(thread: &Thread, [id, status, ..]: Args) -> Option<Outcome> {
    thread.run.thread_called(id as c_int).filter(|target| target.is_attached.get())?;
    let written = thread.memory().write_optional(status, &W_STOPCODE(SIGSTOP));
    Some(written.map(|()| Reply::Value((id as c_int).into())).map_err(Abort::from))
}
