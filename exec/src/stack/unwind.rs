//! Finds a frame's caller by a binary's call frame information.

use gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, EvaluationResult,
    FrameDescriptionEntry, LittleEndian, Location, Register, RegisterRule, UnwindContext,
    UnwindExpression, UnwindSection, Value,
};

use super::binary::Binary;
use crate::os::ptrace::Registers;
use crate::os::{Memory, agent};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

const SP: usize = 7;
const IP: usize = 16;

/// The registers that are known in a frame, in DWARF's order.
#[derive(Clone, Copy)]
pub(crate) struct State([Option<u64>; 17]);

impl State {
    pub fn of(it: &Registers) -> Self {
        let Registers { rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, rip, .. } = *it;
        let Registers { r8, r9, r10, r11, r12, r13, r14, r15, .. } = *it;
        let all =
            [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip];
        Self(all.map(Some))
    }

    /// Those that a signal interrupted, from its context.
    pub fn in_context(memory: Memory, context: u64) -> Option<Self> {
        use libc::*;
        let saved: [u64; 23] = memory.read(context.wrapping_add(agent::REGISTERS)).ok()?;
        let order = [
            REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9,
            REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
        ];
        Some(Self(order.map(|index| Some(saved[index as usize]))))
    }

    pub(super) fn ip(&self) -> Option<u64> {
        self.0[IP]
    }

    pub(super) fn sp(&self) -> Option<u64> {
        self.0[SP]
    }

    fn get(&self, register: Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    /// The caller's, if nothing has run since the call.
    pub(super) fn just_called(mut self, memory: Memory) -> Option<Self> {
        (self.0[IP], self.0[SP]) = (memory.read(self.sp()?).ok(), self.sp()?.checked_add(8));
        Some(self)
    }

    /// The caller's, of a frame that is at this address of a binary.
    pub(super) fn caller(&self, memory: Memory, binary: &Binary, address: u64) -> Option<Self> {
        let Binary { eh_frame, eh_frame_hdr, debug_frame, .. } = binary;
        let bases =
            BaseAddresses::default().set_eh_frame(eh_frame.0).set_eh_frame_hdr(eh_frame_hdr.0);
        let (frames, cie) = (EhFrame::new(&eh_frame.1, LittleEndian), EhFrame::cie_from_offset);
        let index = EhFrameHdr::new(&eh_frame_hdr.1, LittleEndian).parse(&bases, 8);
        let entry = match index.as_ref().ok().and_then(|index| index.table()) {
            Some(table) => table.fde_for_address(&frames, &bases, address, cie),
            None => frames.fde_for_address(&bases, address, cie),
        };
        if let Ok(entry) = entry {
            return self.follow(memory, (&frames, &bases), &entry, address);
        }
        let frames = DebugFrame::new(&debug_frame.1, LittleEndian);
        let entry = frames.fde_for_address(&bases, address, DebugFrame::cie_from_offset).ok()?;
        self.follow(memory, (&frames, &bases), &entry, address)
    }

    fn follow<'a>(
        &self,
        memory: Memory,
        (section, bases): (&impl UnwindSection<Bytes<'a>>, &BaseAddresses),
        entry: &FrameDescriptionEntry<Bytes<'a>>,
        address: u64,
    ) -> Option<Self> {
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(section, bases, &mut context, address).ok()?;
        let evaluate = |expression: &UnwindExpression<usize>, first: Option<u64>| {
            let mut run = expression.get(section).ok()?.evaluation(entry.cie().encoding());
            first.inspect(|value| run.set_initial_value(*value));
            run.set_max_iterations(100);
            let mut step = run.evaluate();
            loop {
                step = match step.ok()? {
                    EvaluationResult::Complete => break,
                    EvaluationResult::RequiresRegister { register, .. } => {
                        run.resume_with_register(Value::Generic(self.get(register)?))
                    }
                    EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                        run.resume_with_memory(Value::Generic(memory.read(address).ok()?))
                    }
                    _ => return None,
                };
            }
            let Location::Address { address } = run.as_result().first()?.location else {
                return None;
            };
            Some(address)
        };
        let frame = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                self.get(*register)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let mut caller = *self;
        (caller.0[SP], caller.0[IP]) = (Some(frame), None);
        for (register, rule) in row.registers().filter(|it| usize::from(it.0.0) <= IP) {
            caller.0[usize::from(register.0)] = match rule {
                RegisterRule::SameValue => self.get(*register),
                RegisterRule::Register(other) => self.get(*other),
                RegisterRule::Offset(offset) => {
                    memory.read(frame.wrapping_add_signed(*offset)).ok()
                }
                RegisterRule::ValOffset(offset) => Some(frame.wrapping_add_signed(*offset)),
                RegisterRule::Expression(it) => {
                    evaluate(it, Some(frame)).and_then(|at| memory.read(at).ok())
                }
                RegisterRule::ValExpression(it) => evaluate(it, Some(frame)),
                _ => None,
            };
        }
        Some(caller)
    }
}
