//! A real thread's stack. It is unwound from outside, so the program sees nothing of that.

mod binary;
mod unwind;

use std::sync::Arc;

use verbsim_sim::{Frame, Stack};

use self::binary::Binary;
pub(crate) use self::unwind::State;
use crate::os::maps::{self, Area};
use crate::os::ptrace::Registers;
use crate::os::{Memory, agent};
use crate::process::Process;
use crate::tracee::Tracee;

const MOST_FRAMES: usize = 64;
/// What a signal's handler returns to: `mov rax, 15; syscall`.
const SIGRETURN: [u8; 9] = [0x48, 0xC7, 0xC0, 0x0F, 0, 0, 0, 0x0F, 0x05];

/// The program's frames, innermost first, without verbsim's own.
pub(crate) struct Trace(Vec<Step>);

struct Step {
    /// Where the thread is, or will return to.
    ip: u64,
    binary: Arc<Binary>,
    /// Of the instruction in the binary: the call, if it is a caller's frame.
    address: u64,
}

impl Trace {
    /// Holds the thread. So its call must be answered or reissued, and not merely resumed.
    pub fn take(process: &Process, tracee: &Tracee) -> Option<Self> {
        tracee.hold().ok()?;
        Some(Self::at(process, tracee.memory(), &tracee.registers().ok()?))
    }

    pub fn at(process: &Process, memory: Memory, registers: &Registers) -> Self {
        let into_agent = registers.rip.wrapping_sub(process.space.agent);
        // The agent's handler has its signal's context there when it rings.
        let interrupted = (agent::HANDLER..agent::DATA).contains(&into_agent);
        let interrupted = interrupted.then(|| State::in_context(memory, registers.r8)).flatten();
        Self::unwind(memory, interrupted.unwrap_or_else(|| State::of(registers)))
    }

    /// It ends at a frame that has no information for unwinding, rather than guess.
    pub fn unwind(memory: Memory, start: State) -> Self {
        let (mut steps, mut state, mut has_called) = (Vec::new(), Some(start), false);
        let mut areas = Vec::<(Area, Option<Arc<Binary>>)>::new();
        for _ in 0..MOST_FRAMES {
            let Some((now, ip)) = state.and_then(|it| Some((it, it.ip()?))) else { break };
            if memory.read(ip) == Ok(SIGRETURN) {
                (state, has_called) =
                    (now.sp().and_then(|sp| State::in_context(memory, sp)), false);
                continue;
            }
            let inside = ip.wrapping_sub(has_called.into());
            if !areas.iter().any(|(area, _)| area.range.contains(&inside)) {
                let found = maps::overlapping(memory.0, &(inside..inside.saturating_add(1)));
                areas.extend(found.into_iter().map(|area| (area.clone(), Binary::of(&area))));
            }
            let area = areas.iter().find(|(area, _)| area.range.contains(&inside));
            let step = area.and_then(|(area, binary)| {
                let binary = Arc::clone(binary.as_ref()?);
                let address = binary.address_of(area.offset + (inside - area.range.start))?;
                Some(Step { ip, binary, address })
            });
            state = match &step {
                Some(step) => now.caller(memory, &step.binary, step.address),
                // A call through a bad pointer.
                None if area.is_none() && !has_called => now.just_called(memory),
                None => None,
            };
            has_called = true;
            steps.extend(step.filter(|step| !step.binary.is_drop_in));
        }
        Self(steps)
    }

    /// The address in the program's own first frame, and how many inlined ones come before it there.
    pub fn own_frame(&self) -> Option<(u64, usize)> {
        let stack = Stack::from(self.frames());
        let own = stack.own().next()?;
        self.0.iter().find_map(|step| {
            let frames = step.binary.frames_at(step.address);
            Some((step.ip, frames.iter().position(|frame| frame == own)?))
        })
    }

    fn frames(&self) -> Vec<Frame> {
        self.0.iter().flat_map(|step| step.binary.frames_at(step.address)).collect()
    }
}

impl From<Trace> for Stack {
    fn from(trace: Trace) -> Self {
        Self::lazy(move || trace.frames())
    }
}
