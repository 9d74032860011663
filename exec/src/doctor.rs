//! Finds what this machine allows, by taking a program through the steps that a run does.

use std::ffi::CString;
use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;
use std::{fs, io};

use crate::os::{self, Launch, Namespace, Pid, filter, ptrace};
use crate::tracee::{Abort, Tracee};
use crate::{Clock, Need, Probed, coordinator, image, syscall};

type Findings = Vec<(Need, Probed)>;

/// Tries each need in turn. One that lies behind another that is refused is not tried.
pub fn examine() -> Findings {
    let mut found = Findings::new();
    let is_new_enough = note(&mut found, Need::Kernel, coordinator::check_kernel()).is_some();
    let namespace = note(&mut found, Need::Namespaces, Namespace::new(1000));
    if is_new_enough {
        start_program(&mut found, namespace.as_ref());
    }
    let probed = |need| found.iter().find(|it| it.0 == need).map(|it| it.1.clone());
    Need::ALL.map(|need| (need, probed(need).unwrap_or(Probed::NotTried))).into()
}

fn note<T>(found: &mut Findings, need: Need, result: Result<T, impl Display>) -> Option<T> {
    let refusal = result.as_ref().err().map(|why| Probed::Refused(why.to_string()));
    found.push((need, refusal.unwrap_or(Probed::Allowed)));
    result.ok()
}

/// The program is this one, and is killed before its first instruction.
fn start_program(found: &mut Findings, namespace: Option<&Namespace>) -> Option<()> {
    let launch = Launch {
        path: CString::from(c"/proc/self/exe"),
        arguments: vec![c"verbsim".into(), c"--version".into()],
        environment: Vec::new(),
        folder: c"/".into(),
        filter: filter::compile(syscall::rules(Clock::Virtual)),
        fixes_addresses: true,
    };
    let (reaper, listener) =
        note(found, Need::Seccomp, launch.spawn([None, None, None], namespace))?;
    let hold = || {
        let ending = reaper.news().try_clone_to_owned()?;
        let tracee = Tracee::new(0, Rc::new(listener), ending.into());
        while !tracee.await_call(Duration::from_millis(10))? {}
        let pidfd = os::pidfd_of(tracee.tid())?;
        match tracee.execute(tracee.tid())? {
            None => Ok((tracee, pidfd)),
            Some(result) => Err(Abort::Errno(-result as i32)),
        }
    };
    let (tracee, pidfd) = note(found, Need::Tracing, hold().map_err(explain))?;
    if note(found, Need::Memory, reach_memory(&tracee)).is_some() {
        let is_fixed = image::has_fixed_addresses(&tracee).map_err(explain);
        let random = || "a new program has random addresses".to_owned();
        note(
            found,
            Need::FixedAddresses,
            is_fixed.and_then(|it| it.then_some(()).ok_or_else(random)),
        );
    }
    let any = any_descriptor(tracee.tid());
    note(found, Need::Descriptors, any.and_then(|fd| os::copy_descriptor(&pidfd, fd)));
    os::signal_process(tracee.tid(), libc::SIGKILL);
    os::await_end(&pidfd);
    Some(())
}

/// Reads and writes its stack as DMA would, and its code as the preparation of an image does.
fn reach_memory(tracee: &Tracee) -> Result<(), String> {
    let (memory, registers) = (tracee.memory(), tracee.registers().map_err(explain)?);
    let read = |at| memory.read::<u64>(at).map_err(|_| "process_vm_readv is refused");
    memory
        .write(registers.rsp, &read(registers.rsp)?)
        .map_err(|_| "process_vm_writev is refused")?;
    ptrace::poke(tracee.tid(), registers.rip, read(registers.rip)?)
        .map_err(|why| format!("its code cannot be changed: {why}"))
}

fn any_descriptor(pid: Pid) -> io::Result<i32> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
    Ok(entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).next().unwrap_or(0))
}

fn explain(abort: Abort) -> String {
    match abort {
        Abort::Errno(errno) => io::Error::from_raw_os_error(errno).to_string(),
        Abort::Untraceable => "ptrace is refused".into(),
        Abort::Gone | Abort::Diverted => "the program was killed as it started".into(),
    }
}
