//! What `verbsim on` and `verbsim fault` call, since they too run with this library.
//!
//! Each takes text, and gives 0; or else the length of a message that it has put in `problem`.

use std::slice;

use crate::link;
use crate::protocol::system::{InjectFault, MoveToHost};

macro_rules! controls {
    ($($name:ident: $request:ident { $field:ident },)*) => {$(exports! {
        unsafe extern "C" fn $name(text: *const u8, len: usize, problem: *mut u8, room: usize) -> usize {
            // SAFETY: the caller gives the text with its length.
            let $field = &String::from_utf8_lossy(unsafe { slice::from_raw_parts(text, len) });
            let lost = |errno| Some(format!("the run cannot be reached (errno {errno})"));
            let message = link::ask(&$request { $field }).unwrap_or_else(lost).unwrap_or_default();
            // SAFETY: there is that much room.
            unsafe { problem.copy_from(message.as_ptr(), message.len().min(room)) };
            message.len().min(room)
        }
    })*};
}

controls! {
    verbsim_move_to_host: MoveToHost { host },
    verbsim_inject_fault: InjectFault { text },
}
