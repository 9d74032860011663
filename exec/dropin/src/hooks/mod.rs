//! The parts of libc that would let real time, real randomness or a second running thread in.
//!
//! Each hook has the contract of the function that it hides, which is what its `unsafe` blocks rely
//! on. On the real clock, and inside the library, each passes straight through.
#![allow(unsafe_code)]

mod c11;
mod clock;
mod condition;
mod control;
mod futex;
mod io;
mod poll;
mod process;
mod random;
mod signal;
mod sleep;
mod spin;
mod sync;
mod thread;
mod timer;
mod tsc;

pub use io::await_input;
pub use signal::without_own_signals;
pub use sleep::await_signal;

use crate::link;
use crate::protocol::mailbox::Birth;

#[cfg(preloaded)]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = join_run;

extern "C" fn join_run() {
    let _ = link::enter();
}

/// Prepares a thread that has just joined.
pub fn set_up(birth: Birth, seed: u64) {
    if birth == Birth::Exec {
        process::set_up();
    }
    thread::leave_at_exit();
    if !link::is_virtual() {
        return;
    }
    if birth == Birth::Exec {
        signal::set_up();
    }
    if birth != Birth::Thread {
        random::set_up(seed);
    }
    tsc::trap(true);
}
