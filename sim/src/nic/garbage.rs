//! The fields of a completion that hardware leaves undefined.

use verbsim_verbs::{Lid, Qpn, WcFlags, WcOpcode, WcStatus, WorkCompletion};

use crate::decision::Draw;
use crate::env::Env;

/// Fills them, so that a program which relies on them fails here too.
#[inline(always)]
pub(super) fn scramble(wc: &mut WorkCompletion, env: &Env) {
    if wc.status == WcStatus::Success {
        if matches!(
            wc.opcode,
            WcOpcode::Send | WcOpcode::Write | WcOpcode::BindMw | WcOpcode::LocalInvalidate
        ) {
            wc.byte_len = ((env.trace.hash() ^ env.seed().rotate_left(32)) >> 32) as u32;
        }
    } else {
        *wc = scrambled_failure(*wc, env.garbage());
    }
}

#[cold]
fn scrambled_failure(mut wc: WorkCompletion, garbage: Draw) -> WorkCompletion {
    use WcOpcode::{CompareSwap, FetchAdd, Read, Recv, RecvWriteWithImm, Send, Write};
    const OPCODES: [WcOpcode; 7] =
        [Send, Write, Read, CompareSwap, FetchAdd, Recv, RecvWriteWithImm];
    let (first, second) = (garbage.bits(), garbage.and(1).bits());
    wc.opcode = OPCODES[garbage.and(2).up_to(OPCODES.len() as u64 - 1) as usize];
    (wc.byte_len, wc.imm_or_rkey) = (first as u32, (first >> 32) as u32);
    (wc.src_qpn, wc.slid) = (Qpn::new(second as u32), Lid((second >> 32) as u16));
    (wc.flags, wc.sl) = (WcFlags::from_bits_truncate((second >> 48) as u8), (second >> 60) as u8);
    wc
}
