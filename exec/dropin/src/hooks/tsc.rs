//! The processor's time-stamp counter, which is made to fault and then shows virtual time at 1 GHz.

use std::arch::x86_64::_rdtsc;
use std::ffi::{c_int, c_ulong};

use super::clock::{self, CLOCK_MONOTONIC};
use super::signal::{Context, Info};
use crate::link;

unsafe extern "C" {
    safe fn getauxval(kind: c_ulong) -> c_ulong;
}

/// Sets whether `rdtsc` faults in this thread.
pub fn trap(traps: bool) {
    const PR_SET_TSC: c_int = 26;
    // SAFETY: it touches no memory.
    let _ = unsafe { syscall!(PRCTL, PR_SET_TSC, if traps { 2 } else { 1 }) };
}

/// For calls that start a program. The trap would outlive `exec`, and the dynamic loader reads the
/// counter before there is a handler.
pub fn untrapped<T>(call: impl FnOnce() -> T) -> T {
    let traps = link::is_virtual();
    trap(false);
    let result = call();
    trap(traps);
    result
}

/// Says whether the fault was a reading of the counter, which is then done.
pub fn emulate(info: &Info, context: &mut Context) -> bool {
    const SI_KERNEL: c_int = 128;
    const RDTSC: &[u8] = &[0x0F, 0x31];
    const RDTSCP: &[u8] = &[0x0F, 0x01, 0xF9];
    const AT_SYSINFO_EHDR: c_ulong = 33;
    const VDSO_SIZE: u64 = 4 * 4096;
    let found = [RDTSC, RDTSCP].into_iter().find(|op| info.code == SI_KERNEL && context.is_at(op));
    let Some(instruction) = found else { return false };
    let registers = &mut context.registers;
    // glibc's own readings of the clock come here, and the kernel's code needs the real count.
    let in_vdso = registers[Context::RIP].wrapping_sub(getauxval(AT_SYSINFO_EHDR)) < VDSO_SIZE;
    let count = match in_vdso {
        // SAFETY: every x86-64 processor has it.
        true => untrapped(|| unsafe { _rdtsc() }),
        false => clock::origin(CLOCK_MONOTONIC) + clock::read().unwrap_or_default(),
    };
    (registers[Context::RAX], registers[Context::RDX]) = (count & 0xFFFF_FFFF, count >> 32);
    if instruction == RDTSCP {
        registers[Context::RCX] = 0;
    }
    registers[Context::RIP] += instruction.len() as u64;
    true
}
