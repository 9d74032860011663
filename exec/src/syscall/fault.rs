//! `SIGSEGV`, which the agent takes in every program: for an instruction that was made to trap, for
//! the library's look at a buffer, or for the program itself.

use std::rc::Rc;

use libc::{REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RIP, SIG_DFL, SIG_IGN, SIGSEGV};
use verbsim_dropin::protocol::pace::UPTIME;

use super::{DONE, Outcome, Sigaction, machine};
use crate::os::agent;
use crate::signals::bit;
use crate::thread::{Reply, Thread};

const RDTSC: &[u8] = &[0x0F, 0x31];
const RDTSCP: &[u8] = &[0x0F, 0x01, 0xF9];
const CPUID: &[u8] = &[0x0F, 0xA2];
const REP_MOVSB: &[u8] = &[0xF3, 0xA4];

type Registers = [u64; 23];

pub(super) fn fault(thread: &Rc<Thread>, info: u64, context: u64) -> Outcome {
    let (memory, space) = (thread.memory(), &thread.process.space);
    let [_, _, code]: [i32; 3] = memory.read(info)?;
    let mut registers: Registers = memory.read(context + agent::REGISTERS)?;
    let (ip, mut text) = (registers[REG_RIP as usize], [0; 3]);
    if code == libc::SI_KERNEL {
        memory.gather(&[(ip, text.len())], &mut text);
    }
    let mut set = |values: &[(i32, u64)], instruction: &[u8]| {
        values.iter().for_each(|(register, value)| registers[*register as usize] = *value);
        registers[REG_RIP as usize] += instruction.len() as u64;
        memory.write(context + agent::REGISTERS, &registers)
    };
    if text.starts_with(RDTSC) || text == RDTSCP {
        // The counter runs at 1 GHz.
        let count = UPTIME + thread.read_clock();
        let halves = [(REG_RAX, count & 0xFFFF_FFFF), (REG_RDX, count >> 32)];
        match text == RDTSCP {
            true => {
                set(&[halves[0], halves[1], (REG_RCX, machine::processor(thread).into())], RDTSCP)?
            }
            false => set(&halves, RDTSC)?,
        }
    } else if text.starts_with(CPUID) {
        let asked: Registers = memory.read(context + agent::REGISTERS)?;
        let [a, b, c, d] =
            cpuid(asked[REG_RAX as usize] as u32, asked[REG_RCX as usize] as u32).map(u64::from);
        set(&[(REG_RAX, a), (REG_RBX, b), (REG_RCX, c), (REG_RDX, d)], CPUID)?;
    } else if code > 0 && ip != 0 && ip == space.copy_site.get() {
        set(&[], REP_MOVSB)?;
    } else {
        return pass_on(thread, context, code <= 0);
    }
    DONE
}

/// Does with the program's own signal what it asked for.
fn pass_on(thread: &Thread, context: u64, was_sent: bool) -> Outcome {
    let (memory, process) = (thread.memory(), &thread.process);
    let action = process.fault_action.get();
    match action.handler as usize {
        SIG_IGN if was_sent => {}
        SIG_DFL | SIG_IGN => {
            // A fault with its signal blocked is fatal.
            memory.write(context + agent::SIGNAL_MASK, &bit(SIGSEGV))?;
            if was_sent {
                let ip = context + agent::REGISTERS + 8 * REG_RIP as u64;
                memory.write(ip, &(process.space.agent + agent::FATAL))?;
            }
        }
        handler => {
            if action.flags & libc::SA_RESETHAND as u32 as u64 != 0 {
                process.fault_action.set(Sigaction::default());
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
