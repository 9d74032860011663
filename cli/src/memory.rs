//! Running out of memory ends the command with status 3, and not with a signal.
//!
//! When an allocation that cannot report failure fails, Rust says so and aborts. Those that can
//! report it, such as a workload's buffers, must still see the failure, so the allocator only
//! notes it, and the abort is what is caught.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use signal_hook::consts::SIGABRT;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

static RAN_OUT: OnceLock<Arc<AtomicBool>> = OnceLock::new();

pub fn exit_when_exhausted() {
    let ran_out = Arc::clone(RAN_OUT.get_or_init(Arc::default));
    // Without the handler, the abort stays one. With it, so does an abort for any other reason.
    let _ = signal_hook::flag::register_conditional_shutdown(SIGABRT, 3, ran_out);
}

static IS_READING: AtomicBool = AtomicBool::new(false);

/// Reads input. Nothing in that can do without its memory, so a failure is told plainly and at once.
pub fn reading<T>(read: impl FnOnce() -> T) -> T {
    IS_READING.store(true, Ordering::SeqCst);
    let result = read();
    IS_READING.store(false, Ordering::SeqCst);
    result
}

#[cold]
fn note_failure() {
    if IS_READING.load(Ordering::SeqCst) {
        // Standard error has no buffer, so this allocates nothing.
        crate::exit::note("error: this machine has too little memory to read the input");
        signal_hook::low_level::exit(3);
    }
    if let Some(ran_out) = RAN_OUT.get() {
        ran_out.store(true, Ordering::SeqCst);
    }
}

struct Watched;

#[inline]
fn watch(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        note_failure();
    }
    block
}

// SAFETY: every call goes to `System` unchanged, and `watch` neither allocates nor unwinds.
unsafe impl GlobalAlloc for Watched {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is `System`'s.
        watch(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        watch(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above, and `System` allocated the block.
        watch(unsafe { System.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
