//! Tells a spin that counts its laps from a computation.

use std::collections::BTreeSet;

use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::trace::{Step, register_in};

/// Whether the steps have the instruction with which a loop says that it spins.
pub(super) fn pauses(steps: &[Step]) -> bool {
    steps.iter().any(|step| step.instruction.mnemonic() == Mnemonic::Pause)
}

/// If the steps end in a loop that only counts, and that a change of memory would end or nothing
/// would: the number of laps at which it gives up, if it does.
pub(super) fn counted_spin(steps: &[Step]) -> Option<Option<u64>> {
    let [first, second, third] = last_laps(steps)?;
    if !(0..first.len()).all(|index| only_counts([first, second, third].map(|lap| &lap[index]))) {
        return None;
    }
    // Which registers hold what was loaded, and what the flags were last set from.
    let (mut factory, mut loaded) = (InstructionInfoFactory::new(), BTreeSet::<Register>::new());
    let (mut flags, mut watches, mut bounds, mut branches) =
        (Test::Fixed, false, Vec::new(), false);
    for (before, step) in first.iter().chain(second).zip(second.iter().chain(third)) {
        let registers = factory.info(&step.instruction).used_registers();
        let whole = |it: &iced_x86::UsedRegister| it.register().full_register();
        let mut read = registers.iter().filter(|it| it.access() != OpAccess::Write).map(whole);
        let is_loaded =
            !step.accesses.is_empty() || read.any(|register| loaded.contains(&register));
        for register in registers.iter().filter(|it| it.access() != OpAccess::Read).map(whole) {
            _ = if is_loaded && register != Register::RSP {
                loaded.insert(register)
            } else {
                loaded.remove(&register)
            };
        }
        if step.instruction.flow_control() == FlowControl::ConditionalBranch {
            branches = true;
            match flags {
                Test::Memory => watches = true,
                Test::Count(laps) => bounds.push(laps),
                Test::Fixed => {}
            }
        } else if step.instruction.rflags_modified() != 0 {
            flags = Test::of(before, step, is_loaded);
        }
    }
    (watches || !branches).then(|| bounds.into_iter().min())
}

/// What a comparison depends on.
#[derive(Clone, Copy)]
enum Test {
    Fixed,
    /// On memory, which has not changed.
    Memory,
    /// On a counter, which it or its limit shows to run for this many laps.
    Count(u64),
}

impl Test {
    /// Of an instruction, from what it did in two laps.
    fn of(before: &Step, step: &Step, is_loaded: bool) -> Self {
        let (earlier, later) = (operands(before), operands(step));
        let stride = earlier.iter().zip(&later).map(|(a, b)| a.abs_diff(*b)).max().unwrap_or(0);
        let reach = later.iter().map(|value| value.unsigned_abs()).max().unwrap_or(0);
        match reach.checked_div(stride) {
            Some(laps) => Self::Count(laps),
            None if is_loaded => Self::Memory,
            None => Self::Fixed,
        }
    }
}

fn signed(value: u64, len: usize) -> i64 {
    let unused = 64 - 8 * len.clamp(1, 8);
    (value as i64) << unused >> unused
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn operands(Step { state, instruction, accesses }: &Step) -> Vec<i64> {
    let operand = |index| match instruction.op_kind(index) {
        OpKind::Register => {
            let register = instruction.op_register(index);
            Some(signed(register_in(state, register)?, register.size()))
        }
        OpKind::Memory => accesses.first().map(|it| signed(number(&it.bytes), it.bytes.len())),
        _ => instruction.try_immediate(index).ok().map(|value| value as i64),
    };
    (0..instruction.op_count()).filter_map(operand).collect()
}

/// The last three laps, if the later half of the steps goes round one loop.
fn last_laps(steps: &[Step]) -> Option<[&[Step]; 3]> {
    let ip = |step: &Step| step.instruction.ip();
    let repeats = |len: &usize| {
        let tail = &steps[(steps.len() / 2).min(steps.len() - 3 * len)..];
        tail.iter().map(ip).zip(tail[*len..].iter().map(ip)).all(|(a, b)| a == b)
    };
    let len = (1..=steps.len() / 3).find(repeats)?;
    Some([3, 2, 1].map(|back| &steps[steps.len() - back * len..][..len]))
}

/// Whether one instruction, in three laps, reaches the same memory and finds all values moving by
/// constant amounts.
fn only_counts([a, b, c]: [&Step; 3]) -> bool {
    let is_steady = |a: u64, b: u64, c: u64| b.wrapping_sub(a) == c.wrapping_sub(b);
    let is_general = |index| !a.instruction.op_register(index).is_vector_register();
    let mut accesses = a.accesses.iter().zip(&b.accesses).zip(&c.accesses);
    (0..16).all(|register| is_steady(a.state[register], b.state[register], c.state[register]))
        && (0..a.instruction.op_count()).all(is_general)
        && accesses.all(|((a, b), c)| {
            a.address == b.address
                && is_steady(number(&a.bytes), number(&b.bytes), number(&c.bytes))
        })
}
