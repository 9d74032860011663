//! Has the scheduler's own thread trap `rdtsc` and `cpuid`, as the programs' threads do.
//!
//! The kernel writes a control register whenever it switches between threads that differ in this. In a
//! virtual machine each write can cost 10 µs, and a turn would take eight. Code that does use either
//! instruction here merely lifts the traps, until they are set again some turns later.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::time::Duration;

use super::child::{self, address, syscall};

const ARCH_GET_CPUID: usize = 0x1011;
const ARCH_SET_CPUID: usize = 0x1012;
/// Lifting and setting them costs about as much as one turn without them.
const TURNS_LIFTED: u8 = 16;

thread_local! {
    /// The turns until they are set. It is 0 while they are, and outside a [`Scope`].
    static COUNTDOWN: Cell<u8> = const { Cell::new(0) };
    static IS_IN_SCOPE: Cell<bool> = const { Cell::new(false) };
}

/// The handler of SIGSEGV that ours replaced.
static REPLACED: OnceLock<libc::sigaction> = OnceLock::new();

/// While this lasts, [`count_turn`] may set the traps.
pub(crate) struct Scope(());

impl Scope {
    pub fn new() -> Self {
        REPLACED.get_or_init(install_handler);
        // A trap would kill a thread that blocks its signal.
        let mask = child::set_signal_mask(u64::MAX);
        child::set_signal_mask(mask);
        IS_IN_SCOPE.set(mask & 1 << (libc::SIGSEGV - 1) == 0);
        COUNTDOWN.set(IS_IN_SCOPE.get().into());
        Self(())
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        IS_IN_SCOPE.set(false);
        lift();
    }
}

#[inline]
pub(crate) fn count_turn() {
    if COUNTDOWN.replace(COUNTDOWN.get().saturating_sub(1)) == 1 {
        set(true);
    }
}

/// Call this before starting a process, which would inherit the traps and die of them.
pub(crate) fn lift() {
    set(false);
    COUNTDOWN.set(if IS_IN_SCOPE.get() { TURNS_LIFTED } else { 0 });
}

/// Not every processor can trap `cpuid`, and then the programs do not either.
fn set(traps: bool) {
    let tsc = if traps { libc::PR_TSC_SIGSEGV } else { libc::PR_TSC_ENABLE };
    // SAFETY: neither call touches memory.
    unsafe {
        let _ = syscall(libc::SYS_prctl, [libc::PR_SET_TSC as usize, tsc as usize, 0, 0]);
        let _ = syscall(libc::SYS_arch_prctl, [ARCH_SET_CPUID, usize::from(!traps), 0, 0]);
    }
}

/// Asks the kernel, since a new thread inherits them.
fn are_set() -> bool {
    let mut tsc: c_int = 0;
    // SAFETY: the first call writes that integer, and the second touches no memory.
    unsafe {
        let _ = syscall(libc::SYS_prctl, [libc::PR_GET_TSC as usize, address(&raw mut tsc), 0, 0]);
        tsc == libc::PR_TSC_SIGSEGV
            || syscall(libc::SYS_arch_prctl, [ARCH_GET_CPUID, 0, 0, 0]) == Ok(0)
    }
}

fn install_handler() -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, and the handler makes only system calls.
    unsafe {
        let [mut ours, mut replaced]: [libc::sigaction; 2] = std::mem::zeroed();
        ours.sa_sigaction = on_fault as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &ours, &mut replaced);
        replaced
    }
}

/// The instruction runs again on return: without the traps, or else into the handler that was replaced.
extern "C" fn on_fault(signal: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    if are_set() {
        lift();
    } else if let Some(replaced) = REPLACED.get() {
        // SAFETY: it is what the kernel gave.
        unsafe { libc::sigaction(signal, replaced, std::ptr::null_mut()) };
    }
}

/// Measures real time without `rdtsc`, which `std::time::Instant` uses.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stopwatch(Duration);

impl Stopwatch {
    pub fn start() -> Self {
        Self(read_clock(libc::CLOCK_MONOTONIC))
    }

    pub fn elapsed(self) -> Duration {
        Self::start().0 - self.0
    }
}

pub(crate) fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes that structure.
    let _ =
        unsafe { syscall(libc::SYS_clock_gettime, [clock as usize, address(&raw mut now), 0, 0]) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trapped_instruction_lifts_the_traps_for_a_while() {
        let scope = Scope::new();
        count_turn();
        assert!(are_set());
        assert!(Stopwatch::start().elapsed() < Duration::from_secs(60) && are_set());

        // SAFETY: every x86-64 processor has it.
        assert_ne!(unsafe { std::arch::x86_64::_rdtsc() }, 0);
        assert!(!are_set());
        (0..TURNS_LIFTED).for_each(|_| count_turn());
        assert!(are_set());

        drop(scope);
        (0..TURNS_LIFTED).for_each(|_| count_turn());
        assert!(!are_set());
    }
}
