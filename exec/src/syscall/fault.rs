//! `SIGSEGV`, which the agent takes in every program: for an instruction that was made to trap, for
//! the library's look at a buffer, or for the program itself.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, Register};
use verbsim_dropin::protocol::pace::UPTIME;

use super::machine;
use super::prelude::*;
use crate::elf::{self, imports};
use crate::image::{HLT, trap_rdrands};
use crate::os::agent;
use crate::signals::{Sigaction, bit};
use crate::stack::{State, Trace};

const RDTSC: &[u8] = &[0x0F, 0x31];
const RDTSCP: &[u8] = &[0x0F, 0x01, 0xF9];
const CPUID: &[u8] = &[0x0F, 0xA2];
const REP_MOVSB: &[u8] = &[0xF3, 0xA4];

const SEGV_MAPERR: i32 = 1;
/// Where a `siginfo_t` has it.
const FAULT_ADDRESS: u64 = 16;

type Registers = [u64; 23];

/// Where a signal's context has the general registers, in the processor's order.
const CONTEXT_ORDER: [c_int; 16] = [
    REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
    REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
];

/// The register and the length of the instruction that `text` was before that change.
fn trapped_rdrand(mut text: [u8; 5]) -> Option<(Register, usize)> {
    text[text.iter().position(|byte| *byte == HLT)?] = 0x0F;
    let instruction = Decoder::new(64, &text, DecoderOptions::NONE).decode();
    let is_one = matches!(instruction.mnemonic(), Mnemonic::Rdrand | Mnemonic::Rdseed);
    is_one.then(|| (instruction.op0_register(), instruction.len()))
}

/// The length of the instruction at `ip`, if its faults are verbsim's doing.
pub(crate) fn emulated_len(thread: &Thread, ip: u64) -> Option<usize> {
    let mut text = [0; 5];
    thread.memory().gather(&[(ip, text.len())], &mut text);
    let known = [RDTSC, RDTSCP, CPUID].into_iter().find(|it| text.starts_with(it));
    let copy = thread.process.space.is_copy_site(ip).then_some(REP_MOVSB);
    known.or(copy).map(<[u8]>::len).or_else(|| Some(trapped_rdrand(text)?.1))
}

/// An `mmap` of code, as the loader makes for each library.
pub(super) fn map_code(thread: &Thread, [_, len, _, flags, fd, offset]: Args) -> Outcome {
    let is_of_file = flags as c_int & (MAP_ANONYMOUS | MAP_TYPE) == MAP_PRIVATE;
    let path = format!("/proc/{}/fd/{}", thread.tid(), fd as c_int);
    let is_theirs = |file: Metadata| file.is_file() && !thread.run.library.has(&file);
    let is_plain = is_of_file && std::fs::metadata(&path).is_ok_and(is_theirs);
    let file = is_plain.then(|| std::fs::File::open(&path).ok()).flatten();
    file.iter().filter_map(imports::missing).for_each(|it| thread.run.report.name_unsupported(&it));
    let file = file.filter(|_| thread.run.is_virtual());
    let findings = file.map(|file| elf::inspect(&file)).unwrap_or_default();
    if findings.rdrands.is_empty() {
        return RESUME;
    }
    if let Some(start @ 0..) = thread.tracee.attempt_quick()? {
        let into = findings.rdrands.iter().filter_map(|site| site.offset.checked_sub(offset));
        let opcodes = into.filter(|into| *into < len).map(|into| start as u64 + into);
        trap_rdrands(&thread.tracee, opcodes)?;
    }
    RESUME
}

pub(super) fn fault(thread: &Thread, info: u64, context: u64) -> Outcome {
    let (memory, space) = (thread.memory(), &thread.process.space);
    let [_, _, code]: [i32; 3] = memory.read(info)?;
    let was: Registers = memory.read(context.wrapping_add(agent::REGISTERS))?;
    let (mut registers, ip, mut text) = (was, was[REG_RIP as usize], [0; 5]);
    if code == SI_KERNEL {
        memory.gather(&[(ip, text.len())], &mut text);
    }
    let mut set = |values: &[(i32, u64)], instruction: &[u8]| {
        values.iter().for_each(|(register, value)| registers[*register as usize] = *value);
        registers[REG_RIP as usize] = ip.wrapping_add(instruction.len() as u64);
        memory.write(context + agent::REGISTERS, &registers)
    };
    if text.starts_with(RDTSC) || text.starts_with(RDTSCP) {
        // The counter runs at 1 GHz.
        let count = UPTIME + thread.read_clock();
        let [low, high] = [(REG_RAX, count & 0xFFFF_FFFF), (REG_RDX, count >> 32)];
        match text.starts_with(RDTSCP) {
            true => set(&[low, high, (REG_RCX, machine::processor(thread).into())], RDTSCP)?,
            false => set(&[low, high], RDTSC)?,
        }
    } else if text.starts_with(CPUID) {
        let [a, b, c, d] =
            cpuid(was[REG_RAX as usize] as u32, was[REG_RCX as usize] as u32).map(u64::from);
        set(&[(REG_RAX, a), (REG_RBX, b), (REG_RCX, c), (REG_RDX, d)], CPUID)?;
    } else if let Some((register, bytes)) = trapped_rdrand(text) {
        const CARRY: u64 = 1;
        const STATUS_FLAGS: u64 = 0x8D5;
        let mut random = [0; 8];
        let index = CONTEXT_ORDER[register.full_register().number()];
        if register.size() == 2 {
            random = was[index as usize].to_le_bytes();
        }
        thread.process.group.fill_random(&mut random[..register.size()]);
        let flags = was[REG_EFL as usize] & !STATUS_FLAGS | CARRY;
        set(&[(index, u64::from_le_bytes(random)), (REG_EFL, flags)], &text[..bytes])?;
    } else if code > 0 && space.is_copy_site(ip) {
        set(&[], REP_MOVSB)?;
    } else {
        if code == SEGV_MAPERR {
            thread.process.note_missing_page(memory.read(info + FAULT_ADDRESS)?);
        }
        return pass_on(thread, context, code <= 0);
    }
    DONE
}

/// Does with the program's own signal what it asked for.
fn pass_on(thread: &Thread, context: u64, was_sent: bool) -> Outcome {
    let (memory, process) = (thread.memory(), &thread.process);
    let action = process.exchange_fault_action(None);
    match action.handler as usize {
        SIG_IGN if was_sent => {}
        SIG_DFL | SIG_IGN => {
            let trace = State::in_context(memory, context).map(|at| Trace::unwind(memory, at));
            trace.into_iter().for_each(|trace| thread.run.note_crash(process, SIGSEGV, trace));
            // A fault with its signal blocked is fatal.
            memory.write(context + agent::SIGNAL_MASK, &bit(SIGSEGV))?;
            if was_sent {
                let ip = context + agent::REGISTERS + 8 * REG_RIP as u64;
                memory.write(ip, &(process.space.agent + agent::FATAL))?;
            }
        }
        handler => {
            if action.flags & SA_RESETHAND as u32 as u64 != 0 {
                process.exchange_fault_action(Some(Sigaction::default()));
            }
            thread.run.agent.data().handler_mask.set(action.mask & !bit(SIGSEGV));
            return Ok(Reply::Value(handler as i64));
        }
    }
    DONE
}

/// The processor's answer, less true randomness and all that tells its cores apart.
fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    const RDRAND: u32 = 1 << 30;
    const RDSEED: u32 = 1 << 18;
    const RDPID: u32 = 1 << 22;
    let [a, b, c, d] = agent::cpuid(leaf, subleaf);
    match (leaf, subleaf) {
        (1, _) => [a, b & 0x00FF_FFFF, c & !RDRAND, d],
        (7, 0) => [a, b & !RDSEED, c & !RDPID, d],
        (0xB | 0x1F | 0x8000_0026, _) => [a, b, c, 0],
        (0x8000_001E, _) => [0, b & !0xFF, c & !0xFF, d],
        _ => [a, b, c, d],
    }
}
