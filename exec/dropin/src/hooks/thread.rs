//! The start and end of threads.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;

use crate::link;
use crate::sys::Errno;

type Pointer = *mut c_void;
type Body = unsafe extern "C" fn(Pointer) -> Pointer;

unsafe extern "C" {
    fn pthread_key_create(key: *mut c_uint, destructor: extern "C" fn(Pointer)) -> c_int;
    safe fn pthread_setspecific(key: c_uint, value: Pointer) -> c_int;
}

static KEY: OnceLock<Option<c_uint>> = OnceLock::new();
/// glibc goes round a thread's destructors four times.
const LAST_ROUND: usize = 4;

pub fn leave_at_exit() {
    come_back_in(1);
}

fn come_back_in(round: usize) {
    let key = KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: there is room for the key.
        (unsafe { pthread_key_create(&mut key, on_exit) } == 0).then_some(key)
    });
    key.map(|key| pthread_setspecific(key, ptr::without_provenance_mut(round)));
}

/// It waits for the last round, since the program's own destructors may still make calls.
extern "C" fn on_exit(round: Pointer) {
    if round.addr() < LAST_ROUND { come_back_in(round.addr() + 1) } else { link::leave() }
}

unsafe extern "C" fn start(task: Pointer) -> Pointer {
    // SAFETY: `pthread_create` made this box for this thread.
    let (body, argument) = *unsafe { Box::from_raw(task.cast::<(Body, Pointer)>()) };
    drop(link::enter());
    // SAFETY: the function and its argument are the program's.
    unsafe { body(argument) }
}

/// The new thread joins the run before its creator goes on, and then waits for its turn.
#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn pthread_create(
    thread: Pointer,
    attributes: Pointer,
    body: Body,
    argument: Pointer,
) -> Errno {
    drop(link::enter());
    let task = Box::into_raw(Box::new((body, argument)));
    // SAFETY: the arguments are the caller's, and the box goes to the thread if there is one.
    unsafe {
        let create = real!(pthread_create: fn(Pointer, Pointer, Body, Pointer) -> c_int);
        let result = create(thread, attributes, start, task.cast());
        if result != 0 {
            drop(Box::from_raw(task));
        }
        link::survey();
        result
    }
}
