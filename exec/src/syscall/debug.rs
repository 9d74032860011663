//! As much of ptrace as it takes to stop a thread and look at it, which leak checkers do. Nothing
//! else may run a thread, so a debugger inside the run needs the real clock.

use super::prelude::*;
use crate::os::ptrace::register_set;

pub(super) fn ptrace(thread: &Thread, [request, id, address, data, ..]: Args) -> Outcome {
    let (memory, request) = (thread.memory(), request as c_uint);
    if !matches!(request, PTRACE_ATTACH | PTRACE_DETACH | PTRACE_GETREGS | PTRACE_GETREGSET) {
        thread.run.report.name_unsupported("ptrace (debuggers need `--debug` or `--clock real`)");
        return Err(Abort::Errno(EOPNOTSUPP));
    }
    let (process, target) = thread.run.processes.find(id as c_int).ok_or(Abort::Errno(ESRCH))?;
    let (tid, refusal) = (target.tracee.tid(), Abort::Errno(ESRCH));
    match request {
        PTRACE_ATTACH if target.is_attached() || Rc::ptr_eq(&process, &thread.process) => {
            return Err(Abort::Errno(EPERM));
        }
        PTRACE_ATTACH => {
            target.tracee.hold().or(Err(refusal))?;
            target.set_attached(true);
        }
        _ if !target.is_attached() => return Err(refusal),
        PTRACE_DETACH => {
            target.set_attached(false);
            target.waker.unpark();
        }
        PTRACE_GETREGS => {
            let registers = register_set(tid, NT_PRSTATUS as usize, size_of::<user_regs_struct>());
            memory.write_bytes(data, &registers.or(Err(refusal))?)?;
        }
        _ => {
            let [into, room]: [u64; 2] = memory.read(data)?;
            let registers = register_set(tid, address as usize, room as usize)?;
            memory.write_bytes(into, &registers)?;
            memory.write(data, &[into, registers.len() as u64])?;
        }
    }
    DONE
}

/// Serves a `wait4` for a thread that has been attached to, which has stopped by now.
pub(super) fn wait_for_attached(thread: &Thread, [id, status, ..]: Args) -> Option<Outcome> {
    thread.run.processes.find(id as c_int).filter(|(_, target)| target.is_attached())?;
    let written = thread.memory().write_optional(status, &W_STOPCODE(SIGSTOP));
    Some(written.map(|()| Reply::Value((id as c_int).into())).map_err(Abort::from))
}
