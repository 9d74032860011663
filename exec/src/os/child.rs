//! Starts the small processes that verbsim needs beside it.
//!
//! They run in this process's memory, since a fork's copy of it costs as much as a program's whole
//! start. So they share their parent thread's errno and locks too, and may call nothing of libc's:
//! only `rustix` and [`syscall`], which go straight to the kernel.

use std::arch::asm;
use std::ffi::{c_int, c_long};
use std::os::fd::{IntoRawFd, OwnedFd};
use std::ptr;

use rustix::io::{Errno, Result, retry_on_intr};
use rustix::process::{Pid, WaitOptions};

/// # Safety
///
/// As the system call requires.
pub(super) unsafe fn syscall(number: c_long, [a, b, c, d]: [usize; 4]) -> Result<c_int> {
    let result: isize;
    // SAFETY: this is the kernel's calling convention, and the caller answers for the rest.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    checked(result)
}

fn checked(result: isize) -> Result<c_int> {
    if result < 0 { Err(Errno::from_raw_os_error(-result as i32)) } else { Ok(result as c_int) }
}

/// A value's address, as an argument of [`syscall`].
pub(super) fn address<T: ?Sized>(value: *const T) -> usize {
    value.expose_provenance()
}

/// Replaces the thread's signal mask, and gives the old one.
pub(super) fn set_signal_mask(mask: u64) -> u64 {
    let mut old = 0;
    let args = [libc::SIG_SETMASK as usize, address(&mask), address(&raw mut old), 8];
    // SAFETY: both sets have the size that is given.
    let _ = unsafe { syscall(libc::SYS_rt_sigprocmask, args) };
    old
}

/// Sets a signal to `SIG_DFL` or `SIG_IGN`, or with `None` only asks. Gives its old handler.
pub(super) fn set_disposition(signal: c_int, new: Option<usize>) -> usize {
    let (action, mut old) = ([new.unwrap_or(0), 0, 0, 0], [0usize; 4]);
    let args = [signal as usize, new.map_or(0, |_| address(&action)), address(&raw mut old), 8];
    // SAFETY: both have the size of the kernel's `sigaction`, and neither disposition runs any code.
    let _ = unsafe { syscall(libc::SYS_rt_sigaction, args) };
    old[0]
}

/// Dropping it would call libc.
pub(super) fn close(fd: OwnedFd) {
    // SAFETY: nothing else has the descriptor.
    unsafe { rustix::io::close(fd.into_raw_fd()) }
}

/// Only a child that will use none of these descriptors may call it.
pub(super) fn close_all_from(first: usize) {
    // SAFETY: it touches no memory.
    let _ = unsafe { syscall(libc::SYS_close_range, [first, c_int::MAX as usize, 0, 0]) };
}

pub(super) fn await_child(child: Pid) {
    let _ = retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()));
}

/// A child's stack. Its pages cost nothing until they are touched.
pub(super) struct Stack {
    _memory: Vec<u128>,
    top: usize,
}

impl Default for Stack {
    fn default() -> Self {
        let mut memory = Vec::with_capacity(4096);
        Self { top: address(memory.spare_capacity_mut().as_mut_ptr_range().end), _memory: memory }
    }
}

/// Starts a process that runs `body` with every signal blocked, and then exits.
///
/// # Safety
///
/// `body` must keep to the [module's](self) rule. With `CLONE_VM`, the stack and `data` must last
/// until the process has ended or become a program, and nothing else may use that stack.
pub(super) unsafe fn start<T>(
    flags: c_int,
    stack: &Stack,
    body: extern "C" fn(&T),
    data: &T,
) -> Result<Pid> {
    let result: isize;
    let mask = set_signal_mask(u64::MAX);
    // SAFETY: the child never leaves this block, and the parent has only made a system call.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r12",
            "call r13",
            "mov edi, 127",
            "mov eax, {exit}",
            "syscall",
            "2:",
            exit = const libc::SYS_exit,
            inlateout("rax") libc::SYS_clone => result,
            in("rdi") (flags | libc::SIGCHLD) as usize, in("rsi") stack.top,
            in("r12") ptr::from_ref(data), in("r13") body,
            lateout("rcx") _, lateout("r11") _,
        );
    }
    set_signal_mask(mask);
    Pid::from_raw(checked(result)?).ok_or(Errno::CHILD)
}
