//! What `verbsim on` and `verbsim fault` call, since they too run with this library.
//!
//! Each takes text, and gives 0; or else the length of a message that it has put in `problem`.

use std::slice;

use crate::link::{self, Turn};
use crate::protocol::system::{InjectFault, MoveToHost};
use crate::sys::Errno;

unsafe fn ask(
    (text, len): (*const u8, usize),
    (problem, room): (*mut u8, usize),
    request: impl FnOnce(&mut Turn, &str) -> Result<Option<String>, Errno>,
) -> usize {
    // SAFETY: the caller gives both buffers with their lengths.
    let (text, problem) =
        unsafe { (slice::from_raw_parts(text, len), slice::from_raw_parts_mut(problem, room)) };
    let answer =
        link::enter().and_then(|mut turn| request(&mut turn, &String::from_utf8_lossy(text)));
    let message =
        answer.unwrap_or_else(|errno| Some(format!("the run cannot be reached (errno {errno})")));
    let message = message.unwrap_or_default();
    let len = message.len().min(room);
    problem[..len].copy_from_slice(&message.as_bytes()[..len]);
    len
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn verbsim_move_to_host(
    name: *const u8,
    len: usize,
    problem: *mut u8,
    room: usize,
) -> usize {
    // SAFETY: the arguments are the caller's.
    unsafe { ask((name, len), (problem, room), |turn, host| turn.call(&MoveToHost { host })) }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn verbsim_inject_fault(
    text: *const u8,
    len: usize,
    problem: *mut u8,
    room: usize,
) -> usize {
    // SAFETY: the arguments are the caller's.
    unsafe { ask((text, len), (problem, room), |turn, text| turn.call(&InjectFault { text })) }
}
