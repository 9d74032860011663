//! Finds threads that wait by reading memory in a loop, and so make no call.
//!
//! The coordinator probes a thread that has run for a while. It then goes on by single steps. If its
//! state keeps coming round unchanged, only someone else's write can end the loop, and it parks.
//! Where in the loop it was stopped makes no difference, so the run still replays.

use std::cell::Cell;
use std::ptr;

use super::signal::{Context, Info};
use crate::link;
use crate::protocol::system::What;

const TRAP_FLAG: u64 = 0x100;
/// The most instructions in a lap.
const LONGEST_LAP: u32 = 200;
/// A counter that lives in memory shows only in the flags, whose parity changes within three steps.
const LAPS: u32 = 3;

#[derive(Clone, Copy)]
struct Stepping {
    /// The state that a lap starts from, once it has taken a step to get one.
    start: Option<u64>,
    steps: u32,
    most_steps: u32,
    laps: u32,
}

thread_local!(static STEPPING: Cell<Option<Stepping>> = const { Cell::new(None) });

pub fn probe(context: &mut Context) {
    if context.registers[Context::FLAGS] & TRAP_FLAG == 0 && may_step(context) {
        STEPPING.set(Some(Stepping { start: None, steps: 0, most_steps: LONGEST_LAP, laps: 0 }));
        context.registers[Context::FLAGS] |= TRAP_FLAG;
    }
}

/// A system call could block the trap's signal, or start a thread with the flag set.
fn may_step(context: &Context) -> bool {
    const SYSCALL: &[u8] = &[0x0F, 0x05];
    !link::is_inside() && !context.is_at(SYSCALL)
}

/// Says whether the trap was a single step.
pub fn step(info: &Info, context: &mut Context) -> bool {
    const TRAP_TRACE: i32 = 2;
    if info.code != TRAP_TRACE {
        return false;
    }
    let before = STEPPING.take();
    let after = before.filter(|_| may_step(context)).and_then(|it| it.advance(digest(context)));
    STEPPING.set(after);
    if after.is_none() {
        context.registers[Context::FLAGS] &= !TRAP_FLAG;
        if before.is_some_and(|it| it.laps >= LAPS) {
            link::note_progress();
        }
    }
    true
}

impl Stepping {
    fn advance(self, state: u64) -> Option<Self> {
        let (steps, laps) = (self.steps + 1, self.laps.saturating_add(1));
        match self.start {
            None => Some(Self { start: Some(state), ..self }),
            Some(start) if start == state => {
                if laps >= LAPS {
                    link::enter().ok()?.park(What::Memory);
                }
                Some(Self { steps: 0, most_steps: steps, laps, ..self })
            }
            Some(_) => (steps < self.most_steps).then_some(Self { steps, ..self }),
        }
    }
}

/// Of the registers, and of the nearest part of the stack, where unoptimised code keeps its counters.
fn digest(context: &Context) -> u64 {
    const RED_ZONE: u64 = 128;
    const XMM: std::ops::Range<usize> = 20..52;
    let top = context.registers[Context::RSP] & !7;
    let near = top - RED_ZONE..(top + 256).min((top | 4095) + 1);
    // SAFETY: the signal's frame lies below the red zone, and the rest shares the top's page.
    let read =
        |address| unsafe { ptr::with_exposed_provenance::<u64>(address as usize).read_volatile() };
    // SAFETY: the kernel saved it, if it is not null.
    let vectors = unsafe { context.vector_state.as_ref() }.map_or(&[][..], |state| &state[XMM]);
    let words = context.registers[..=Context::FLAGS].iter().chain(vectors).copied();
    words
        .chain(near.step_by(8).map(read))
        .fold(0, |hash, word| (hash ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29))
}
