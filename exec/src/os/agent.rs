//! The pages that every program gets as it starts, whether or not it has the library.
//!
//! The first holds a handler for `SIGSEGV`, which is how `rdtsc` and `cpuid` come to the scheduler.
//! The second holds the run's [`Pace`]. All processes of a run share them with this one.

use std::arch::global_asm;
use std::fs::File;
use std::io::{self, Write};
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};

use verbsim_dropin::protocol::doorbell::{self, Ring};
use verbsim_dropin::protocol::pace::{Pace, QUICK_CALL, UPTIME, Word};

use super::mapping::Mapping;

pub(crate) const SIZE: u64 = PATHS + 2 * libc::PATH_MAX as u64;
/// Offsets in the code. `FATAL` is an instruction that faults.
pub(crate) const RESTORER: u64 = 0;
pub(crate) const FATAL: u64 = 9;
pub(crate) const HANDLER: u64 = 16;
/// Where the [`Data`] is.
pub(crate) const DATA: u64 = doorbell::PACE_OFFSET;
pub(crate) const SCRATCH: u64 = DATA + offset_of!(Data, scratch) as u64;
/// Room for the two paths that a call may be given in place of its own.
pub(crate) const PATHS: u64 = 8192;
/// How many empty polls a trap or a system call counts as.
pub(crate) const CALL_WEIGHT: u64 = 16;

/// Offsets in a signal's context.
pub(crate) const REGISTERS: u64 = offset_of!(libc::ucontext_t, uc_mcontext) as u64;
pub(crate) const SIGNAL_MASK: u64 = offset_of!(libc::ucontext_t, uc_sigmask) as u64;

#[repr(C)]
pub(crate) struct Data {
    pub pace: Pace,
    /// The signals to block while the program's own handler runs.
    pub handler_mask: Word,
    /// Room for the arguments and results of calls that the scheduler has a thread make.
    pub scratch: [Word; 4],
}

// The handler does what `Pace::read_clock` does, for an `rdtsc` that is one of the free readings.
global_asm!(
    ".pushsection .rodata.verbsim_agent, \"a\"",
    ".balign 16",
    ".globl verbsim_agent",
    ".hidden verbsim_agent",
    "verbsim_agent:",
    // Unwinders know a signal's frame by exactly these bytes: mov rax, 15; syscall.
    "2: .byte 0x48, 0xC7, 0xC0, 0x0F, 0, 0, 0, 0x0F, 0x05",
    "hlt",
    ".balign 16",
    "cmp dword ptr [rsi + {code}], {si_kernel}",
    "jne 3f",
    "mov rcx, [rdx + {rip_at}]",
    "cmp byte ptr [rcx], 0x0F",
    "jne 3f",
    "cmp byte ptr [rcx + 1], 0x31",
    "jne 3f",
    "lea r8, [rip + 2b + {data}]",
    "cmp qword ptr [r8 + {free_readings}], 0",
    "je 3f",
    "dec qword ptr [r8 + {free_readings}]",
    "mov qword ptr [r8 + {reads_clock}], 1",
    "xor ecx, ecx",
    "mov rax, [r8 + {credit}]",
    "sub rax, {weight}",
    "cmovb rax, rcx",
    "mov [r8 + {credit}], rax",
    "add qword ptr [r8 + {now}], {quick_call}",
    "mov rax, [r8 + {latest}]",
    "inc rax",
    "cmp rax, [r8 + {now}]",
    "cmovb rax, [r8 + {now}]",
    "mov [r8 + {latest}], rax",
    "movabs rcx, {uptime}",
    "add rax, rcx",
    "mov ecx, eax",
    "shr rax, 32",
    "mov [rdx + {rax_at}], rcx",
    "mov [rdx + {rdx_at}], rax",
    "add qword ptr [rdx + {rip_at}], 2",
    "ret",
    // Anything else is for the scheduler, which may name a handler of the program's.
    "3: push rdi",
    "push rsi",
    "push rdx",
    "mov r10, rsi",
    "mov r8, rdx",
    "mov edx, {fault}",
    "mov esi, {request}",
    "mov edi, -1",
    "mov eax, {ioctl}",
    "syscall",
    "mov r9, rax",
    "test rax, rax",
    "jle 4f",
    "movabs rdi, {block}",
    "lea rsi, [rip + 2b + {data} + {handler_mask}]",
    "xor edx, edx",
    "mov r10d, 8",
    "mov eax, {sigprocmask}",
    "syscall",
    "4: pop rdx",
    "pop rsi",
    "pop rdi",
    "test r9, r9",
    "jle 5f",
    "jmp r9",
    "5: ret",
    ".org 2b + {len}",
    ".popsection",
    len = const CODE_LEN,
    data = const DATA,
    code = const offset_of!(libc::siginfo_t, si_code),
    si_kernel = const libc::SI_KERNEL,
    rip_at = const REGISTERS + 8 * libc::REG_RIP as u64,
    rax_at = const REGISTERS + 8 * libc::REG_RAX as u64,
    rdx_at = const REGISTERS + 8 * libc::REG_RDX as u64,
    now = const offset_of!(Data, pace.now),
    latest = const offset_of!(Data, pace.latest),
    credit = const offset_of!(Data, pace.credit),
    reads_clock = const offset_of!(Data, pace.reads_clock),
    free_readings = const offset_of!(Data, pace.free_readings),
    handler_mask = const offset_of!(Data, handler_mask),
    weight = const CALL_WEIGHT,
    quick_call = const QUICK_CALL,
    uptime = const UPTIME,
    fault = const Ring::Fault as u32,
    request = const doorbell::REQUEST,
    ioctl = const libc::SYS_ioctl,
    sigprocmask = const libc::SYS_rt_sigprocmask,
    block = const doorbell::UNFILTERED | libc::SIG_BLOCK as u64,
);

const CODE_LEN: usize = 384;

unsafe extern "C" {
    #[link_name = "verbsim_agent"]
    safe static CODE: [u8; CODE_LEN];
}

pub(crate) struct Agent {
    file: File,
    data: Mapping,
}

impl Agent {
    pub fn new() -> io::Result<Self> {
        let mut file = super::memory_file(c"verbsim-agent")?;
        file.write_all(&CODE)?;
        file.set_len(SIZE)?;
        // Programs are given it, and touching what it had lost would end this process.
        rustix::fs::fcntl_add_seals(&file, rustix::fs::SealFlags::SHRINK)?;
        Ok(Self { data: Mapping::new(&file, DATA, size_of::<Data>())?, file })
    }

    #[inline]
    pub fn data(&self) -> &Data {
        // SAFETY: the mapping holds one, and all its fields are atomic.
        unsafe { &*self.data.start().cast() }
    }
}

impl AsFd for Agent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Asks the processor.
pub(crate) fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    #[allow(unused_unsafe)]
    // SAFETY: every x86-64 processor has it.
    let answer = unsafe { std::arch::x86_64::__cpuid_count(leaf, subleaf) };
    [answer.eax, answer.ebx, answer.ecx, answer.edx]
}
