//! Steps a thread, and records what each instruction reads and writes.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;

use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};
use smallvec::SmallVec;
use verbsim_dropin::protocol::doorbell::UNFILTERED;

use crate::os::ptrace::{self, Registers};
use crate::os::{agent, procfs};
use crate::signals::bit;
use crate::thread::Thread;
use crate::tracee::Abort;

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
    [
        it.rax,
        it.rcx,
        it.rdx,
        it.rbx,
        it.rsp,
        it.rbp,
        it.rsi,
        it.rdi,
        it.r8,
        it.r9,
        it.r10,
        it.r11,
        it.r12,
        it.r13,
        it.r14,
        it.r15,
        it.rip,
        it.eflags & STATUS_FLAGS,
    ]
}

/// The whole of the general register that this is a part of.
pub(super) fn register_in(state: &State, register: Register) -> Option<u64> {
    register.is_gpr().then(|| state[register.full_register().number()])
}

/// Bytes of memory, as a spinning thread last saw them.
#[derive(Default)]
pub(super) struct Watch {
    pieces: Vec<(u64, usize)>,
    bytes: Vec<u8>,
}

impl Watch {
    /// Of the bytes at these addresses, which are in order.
    fn of(thread: &Thread, addresses: impl Iterator<Item = u64>) -> Self {
        let mut watch = Self::default();
        // The scheduler itself changes the run's pace.
        for address in addresses.filter(|address| !is_in_pace(thread, *address)) {
            match watch.pieces.last_mut() {
                Some((start, len)) if *start + *len as u64 == address => *len += 1,
                _ => watch.pieces.push((address, 1)),
            }
        }
        watch.bytes = watch.read(thread);
        watch
    }

    /// Of what these steps read, and never found changed.
    pub fn of_constants(thread: &Thread, steps: &[Step]) -> Self {
        let mut seen = BTreeMap::new();
        for (address, byte) in
            steps.iter().flat_map(|step| &step.accesses).flat_map(Access::each_byte)
        {
            seen.entry(address).or_insert(Some(byte)).take_if(|before| *before != byte);
        }
        Self::of(thread, seen.into_iter().filter_map(|(address, byte)| byte.and(Some(address))))
    }

    fn read(&self, thread: &Thread) -> Vec<u8> {
        let mut bytes = vec![0; self.pieces.iter().map(|(_, len)| len).sum()];
        thread.memory().gather(&self.pieces, &mut bytes);
        bytes
    }

    pub fn has_changed(&self, thread: &Thread) -> bool {
        self.read(thread) != self.bytes
    }

    /// Whether it is as small as a lock, and `other` may reach it as `owner` does.
    pub fn may_be_lock_for(&self, owner: &Thread, other: &Thread) -> bool {
        const MOST_PIECES: usize = 8;
        let is_shared =
            |(address, _): &(u64, usize)| procfs::shared_place(owner.tid(), *address).is_some();
        self.pieces.len() <= MOST_PIECES
            && (Rc::ptr_eq(&owner.process.space, &other.process.space)
                || self.pieces.iter().any(is_shared))
    }
}

fn is_in_pace(thread: &Thread, address: u64) -> bool {
    let space = &thread.process.space;
    let starts = [space.agent + agent::DATA, space.library_pace.get()];
    starts.iter().any(|start| address.wrapping_sub(*start) < size_of::<agent::Data>() as u64)
}

/// Whether a thread's loop counts its polls in the library, and so will hand off by itself.
pub(super) fn has_library_calls(thread: &Thread, steps: &[Step]) -> bool {
    let mut accesses = steps.iter().flat_map(|step| &step.accesses);
    accesses.any(|access| access.writes && is_in_pace(thread, access.address))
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
    pub fn begin(thread: &'a Thread) -> Result<Self, Abort> {
        let (registers, factory) = (thread.tracee.registers()?, InstructionInfoFactory::new());
        let mut tracer = Self {
            thread,
            registers,
            steps: Vec::new(),
            code: BTreeMap::new(),
            factory,
            blocked_traps: false,
        };
        tracer.allow_traps().map(|()| tracer)
    }

    fn allow_traps(&mut self) -> Result<(), Abort> {
        let (tracee, trap) = (&self.thread.tracee, bit(libc::SIGTRAP));
        let mask = tracee.signal_mask()?;
        self.blocked_traps = mask & trap != 0;
        if self.blocked_traps { tracee.set_signal_mask(mask & !trap) } else { Ok(()) }
    }

    fn restore_traps(&self) -> Result<(), Abort> {
        let tracee = &self.thread.tracee;
        if self.blocked_traps {
            tracee.set_signal_mask(tracee.signal_mask()? | bit(libc::SIGTRAP))
        } else {
            Ok(())
        }
    }

    pub fn end(self) -> Result<Vec<Step>, Abort> {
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
    fn step(&mut self, instruction: &Instruction) -> Result<bool, Abort> {
        use Mnemonic::*;
        let is_barred = matches!(
            instruction.mnemonic(),
            INVALID
                | Syscall
                | Sysenter
                | Int
                | Int1
                | Int3
                | Pushf
                | Pushfq
                | Popf
                | Popfq
                | Rdtsc
                | Rdtscp
                | Cpuid
        );
        let stepped = !is_barred && self.thread.tracee.step()?;
        self.registers = self.thread.tracee.registers()?;
        Ok(stepped)
    }

    /// The same, with a record of it. Nor is one run whose reach in memory is unknown.
    fn record(&mut self) -> Result<bool, Abort> {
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
            Some(Access {
                address,
                bytes,
                writes: !matches!(it.access(), OpAccess::Read | OpAccess::CondRead),
            })
        });
        let Some(accesses) = accesses.collect() else { return Ok(false) };
        let stepped = self.step(&instruction)?;
        self.steps.extend(stepped.then_some(Step { state, instruction, accesses }));
        Ok(stepped)
    }

    /// Steps until `holds` does, and says whether it came to that.
    pub fn run_until(
        &mut self,
        most_steps: usize,
        holds: impl Fn() -> bool,
    ) -> Result<bool, Abort> {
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
    pub fn find_cycle(&mut self, most_steps: usize) -> Result<Option<Watch>, Abort> {
        let vectors = |tid| ptrace::vectors(tid).map_err(|_| Abort::Gone);
        let (tid, mut patience) = (self.thread.tid(), 8);
        let (mut anchor, mut anchor_vectors) = (0, vectors(tid)?);
        while self.steps.len() < most_steps && self.record()? {
            let lap = &self.steps[anchor..];
            if lap[0].state == state_of(&self.registers)
                && self.is_undone(lap)
                && vectors(tid)? == anchor_vectors
            {
                let read: std::collections::BTreeSet<_> = lap
                    .iter()
                    .flat_map(|step| &step.accesses)
                    .flat_map(Access::each_byte)
                    .map(|it| it.0)
                    .collect();
                for _ in 0..resting_point(lap) {
                    let instruction = self.decode();
                    self.step(&instruction)?;
                }
                return Ok(Some(Watch::of(self.thread, read.into_iter())));
            }
            if lap.len() >= patience {
                (anchor, anchor_vectors, patience) =
                    (self.steps.len(), vectors(tid)?, patience * 2);
            }
        }
        Ok(None)
    }

    /// Whether all that these steps wrote is as it was before them.
    fn is_undone(&self, lap: &[Step]) -> bool {
        let writes =
            lap.iter().rev().flat_map(|step| &step.accesses).filter(|access| access.writes);
        let before: BTreeMap<u64, u8> = writes.flat_map(Access::each_byte).collect();
        let now = Watch::of(self.thread, before.keys().copied());
        !has_library_calls(self.thread, lap) && now.bytes.iter().eq(before.values())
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
        let value = accesses
            .first()
            .filter(|_| is_atomic)
            .map(|it| it.bytes.iter().rev().collect::<Vec<_>>());
        (value.is_none(), value)
    };
    (0..lap.len())
        .min_by(|a, b| lock_value(*a).cmp(&lock_value(*b)).then_with(|| from(*a).cmp(from(*b))))
        .unwrap_or(0)
}
