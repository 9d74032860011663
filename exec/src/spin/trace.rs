//! Steps a thread, and records what each instruction reads and writes.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};
use smallvec::SmallVec;
use verbsim_dropin::protocol::doorbell::UNFILTERED;

use crate::os::Watchpoint;
use crate::os::ptrace::{self, Registers};
use crate::signals::bit;
use crate::thread::Thread;
use crate::tracee::{Abort, Result};

/// The general registers in the processor's order, then the instruction's address, then the flags.
pub(super) type State = [u64; 18];

/// One instruction that has been run, with all as it was before.
pub(super) struct Step {
    pub state: State,
    pub instruction: Instruction,
    pub accesses: SmallVec<[Access; 1]>,
}

#[derive(Hash, PartialEq, Eq)]
pub(super) struct Access {
    pub address: u64,
    pub bytes: SmallVec<[u8; 8]>,
    pub writes: bool,
}

impl Access {
    fn each_byte(&self) -> impl Iterator<Item = (u64, u8)> {
        (self.address..).zip(self.bytes.iter().copied())
    }
}

fn state_of(it: &Registers) -> State {
    const STATUS_FLAGS: u64 = 0xCD5;
    let Registers { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, rip, eflags, .. } = *it;
    let Registers { r8, r9, r10, r11, r12, r13, r14, r15, .. } = *it;
    let flags = eflags & STATUS_FLAGS;
    [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, rip, flags]
}

/// The whole of the general register that this is a part of.
pub(super) fn register_in(state: &State, register: Register) -> Option<u64> {
    register.is_gpr().then(|| state[register.full_register().number()])
}

/// Watches the bytes at these addresses, which are in order, but for those that the scheduler changes.
fn watch(thread: &Thread, addresses: impl Iterator<Item = u64>) -> Watchpoint {
    Watchpoint::new(thread.memory(), addresses.filter(|it| !thread.process.space.is_in_pace(*it)))
}

/// Each byte that these steps reached, with its address.
fn bytes_of(steps: &[Step]) -> impl Iterator<Item = (u64, u8)> {
    steps.iter().flat_map(|step| &step.accesses).flat_map(Access::each_byte)
}

/// Watches what these steps read, and never found changed.
pub(super) fn watch_constants(thread: &Thread, steps: &[Step]) -> Watchpoint {
    let mut seen = BTreeMap::new();
    for (address, byte) in bytes_of(steps) {
        seen.entry(address).or_insert(Some(byte)).take_if(|before| *before != byte);
    }
    watch(thread, seen.into_iter().filter_map(|(address, byte)| byte.and(Some(address))))
}

/// Whether a thread's loop counts its polls in the library, and so will hand off by itself.
pub(super) fn has_library_calls(thread: &Thread, steps: &[Step]) -> bool {
    let mut accesses = steps.iter().flat_map(|step| &step.accesses);
    accesses.any(|access| access.writes && thread.process.space.is_in_pace(access.address))
}

/// A held thread that is being stepped.
pub(super) struct Tracer<'a> {
    thread: &'a Thread,
    registers: Registers,
    steps: Vec<Step>,
    code: BTreeMap<u64, Instruction>,
    factory: InstructionInfoFactory,
    /// A step's trap would otherwise undo the program's own handling of that signal.
    blocked_traps: bool,
}

impl<'a> Tracer<'a> {
    pub fn begin(thread: &'a Thread) -> Result<Self> {
        let (registers, factory) = (thread.tracee.registers()?, InstructionInfoFactory::new());
        let (steps, code) = Default::default();
        let mut tracer = Self { thread, registers, steps, code, factory, blocked_traps: false };
        tracer.allow_traps().map(|()| tracer)
    }

    fn allow_traps(&mut self) -> Result<()> {
        let (tracee, trap) = (&self.thread.tracee, bit(libc::SIGTRAP));
        let mask = tracee.signal_mask()?;
        self.blocked_traps = mask & trap != 0;
        if self.blocked_traps { tracee.set_signal_mask(mask & !trap) } else { Ok(()) }
    }

    fn restore_traps(&self) -> Result<()> {
        let tracee = &self.thread.tracee;
        if self.blocked_traps {
            tracee.set_signal_mask(tracee.signal_mask()? | bit(libc::SIGTRAP))
        } else {
            Ok(())
        }
    }

    pub fn end(self) -> Result<Vec<Step>> {
        self.restore_traps().map(|()| self.steps)
    }

    fn decode(&mut self) -> Instruction {
        let (ip, memory) = (self.registers.rip, self.thread.memory());
        *self.code.entry(ip).or_insert_with(|| {
            let mut bytes = [0; 15];
            let len = memory.gather(&[(ip, bytes.len())], &mut bytes);
            Decoder::with_ip(64, &bytes[..len], ip, DecoderOptions::NONE).decode()
        })
    }

    /// Runs the next instruction, unless it enters the kernel or shows the stepping.
    fn step(&mut self, instruction: &Instruction) -> Result<bool> {
        use Mnemonic::*;
        let name = instruction.mnemonic();
        let is_barred = matches!(name, INVALID | Syscall | Sysenter | Int | Int1 | Int3)
            || matches!(name, Pushf | Pushfq | Popf | Popfq | Rdtsc | Rdtscp | Cpuid);
        let stepped = !is_barred && self.thread.tracee.step()?;
        self.registers = self.thread.tracee.registers()?;
        Ok(stepped)
    }

    /// The same, with a record of it. Nor is one run whose reach in memory is unknown.
    fn record(&mut self) -> Result<bool> {
        let (instruction, state) = (self.decode(), state_of(&self.registers));
        let value = |register: Register, _, _| match register {
            Register::FS => Some(self.registers.fs_base),
            Register::GS => Some(self.registers.gs_base),
            _ if register.is_segment_register() => Some(0),
            _ => register_in(&state, register),
        };
        let used = self.factory.info(&instruction).used_memory().iter();
        let accesses = used.filter(|it| it.access() != OpAccess::NoMemAccess).map(|it| {
            let len = Some(it.memory_size().size()).filter(|len| *len > 0)?;
            let (address, mut bytes) = (it.virtual_address(0, value)?, SmallVec::from_elem(0, len));
            self.thread.memory().gather(&[(address, len)], &mut bytes);
            let writes = !matches!(it.access(), OpAccess::Read | OpAccess::CondRead);
            Some(Access { address, bytes, writes })
        });
        let Some(accesses) = accesses.collect() else { return Ok(false) };
        let stepped = self.step(&instruction)?;
        self.steps.extend(stepped.then_some(Step { state, instruction, accesses }));
        Ok(stepped)
    }

    /// Steps until `holds` does, and says whether it came to that.
    pub fn run_until(&mut self, most_steps: usize, holds: impl Fn() -> bool) -> Result<bool> {
        for _ in 0..most_steps {
            let (instruction, Registers { rax, rdi, .. }) = (self.decode(), self.registers);
            // The library puts the signal mask back as it returns, in a call that is not caught.
            let sets_mask =
                rax == libc::SYS_rt_sigprocmask as u64 && rdi & UNFILTERED == UNFILTERED;
            if instruction.mnemonic() == Mnemonic::Syscall && sets_mask {
                self.restore_traps()?;
                self.thread.tracee.run_through_call()?;
                self.registers = self.thread.tracee.registers()?;
                self.allow_traps()?;
            } else if !self.step(&instruction)? {
                break;
            } else if holds() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Steps until the thread's whole state comes round again, by Brent's method. Only a change in the
    /// memory that it gives can then end the loop. It leaves the thread at a point that depends on
    /// the loop alone, and not on where it was found.
    pub fn find_cycle(&mut self, most_steps: usize) -> Result<Option<Watchpoint>> {
        let vectors = |tid| ptrace::vectors(tid).map_err(|_| Abort::Gone);
        let (tid, mut power) = (self.thread.tid(), 8);
        let (mut anchor, mut anchor_vectors) = (0, vectors(tid)?);
        while self.steps.len() < most_steps && self.record()? {
            let lap = &self.steps[anchor..];
            if lap[0].state == state_of(&self.registers)
                && self.is_undone(lap)
                && vectors(tid)? == anchor_vectors
            {
                let read: BTreeSet<_> = bytes_of(lap).map(|it| it.0).collect();
                for _ in 0..resting_point(lap) {
                    let instruction = self.decode();
                    self.step(&instruction)?;
                }
                return Ok(Some(watch(self.thread, read.into_iter())));
            }
            if lap.len() >= power {
                (anchor, anchor_vectors, power) = (self.steps.len(), vectors(tid)?, power * 2);
            }
        }
        Ok(None)
    }

    /// Whether all that these steps wrote is as it was before them.
    fn is_undone(&self, lap: &[Step]) -> bool {
        let writes =
            lap.iter().rev().flat_map(|step| &step.accesses).filter(|access| access.writes);
        let before: BTreeMap<u64, u8> = writes.flat_map(Access::each_byte).collect();
        let now = watch(self.thread, before.keys().copied());
        !has_library_calls(self.thread, lap) && now.bytes().iter().eq(before.values())
    }
}

/// Which step of a lap to stop before. If the loop takes a lock, that is when the lock is free.
fn resting_point(lap: &[Step]) -> usize {
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    let digests: Vec<u64> =
        lap.iter().map(|step| hasher.hash_one((step.state, &step.accesses))).collect();
    let from = |index: usize| digests[index..].iter().chain(&digests[..index]);
    // A lock is taken by an atomic instruction, and is free at its least value.
    let lock_value = |index: usize| {
        let Step { instruction, accesses, .. } = &lap[index];
        let is_atomic = instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg;
        let word = accesses.first().filter(|_| is_atomic);
        let value = word.map(|it| it.bytes.iter().rev().collect::<Vec<_>>());
        (value.is_none(), value)
    };
    (0..lap.len())
        .min_by(|a, b| lock_value(*a).cmp(&lock_value(*b)).then_with(|| from(*a).cmp(from(*b))))
        .unwrap_or(0)
}
