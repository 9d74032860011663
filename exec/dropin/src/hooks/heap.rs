//! Tells the checker when a block that holds registered memory is freed. Its pages mostly stay, so no
//! system call would show that.
//!
//! Each hook passes on to the allocator that the program would have had without it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::prelude::*;
use crate::protocol::system::Freed;

type Free = unsafe extern "C" fn(*mut c_void);

static HAS_SIZES: AtomicBool = AtomicBool::new(false);
/// A checking allocator's test of a pointer. A bad one is for its `free` to complain of.
static OWNS: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

#[cfg(preloaded)]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    /// A later look-up would clear an error that the program has yet to fetch with `dlerror`.
    extern "C" fn look_up() {
        next_free();
    }
    look_up
};

/// `None` within the look-up, which may free things itself. Those are leaked.
#[inline]
fn next_free() -> Option<Free> {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    if NEXT.load(Relaxed).is_null() && !HAS_BEGUN.swap(true, Relaxed) {
        // SAFETY: that is its signature.
        let free = unsafe { real!(free: fn(*mut c_void)) };
        NEXT.store(free as *mut c_void, Relaxed);
        // The others are looked up now too, for the same reason as the constructor's.
        let _ = (next_realloc(), next_size());
        let owns = sys::Next::new("__sanitizer_get_ownership\0");
        OWNS.store(owns.if_any(), Relaxed);
        // Only the allocator itself knows the size of a block.
        let [of_free, of_size] = [free as *const c_void, next_size() as _].map(sys::library_of);
        HAS_SIZES.store(of_free == of_size, Relaxed);
    }
    // SAFETY: it is null, or that function.
    unsafe { std::mem::transmute::<*mut c_void, Option<Free>>(NEXT.load(Relaxed)) }
}

fn next_realloc() -> unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void {
    // SAFETY: that is its signature.
    unsafe { real!(realloc: fn(*mut c_void, usize) -> *mut c_void) }
}

fn next_size() -> unsafe extern "C" fn(*mut c_void) -> usize {
    // SAFETY: that is its signature.
    unsafe { real!(malloc_usable_size: fn(*mut c_void) -> usize) }
}

/// The size of a block that holds registered memory.
///
/// # Safety
///
/// The block must be null or live.
#[inline]
unsafe fn size_if_registered(block: *mut c_void) -> Option<usize> {
    // On the real clock, a fork could find the lock of the regions held.
    if !mirror::has_registered() || !HAS_SIZES.load(Relaxed) || link::pace().is_none() {
        return None;
    }
    type Owns = Option<extern "C" fn(*mut c_void) -> c_int>;
    // SAFETY: it is null, or that function.
    let owns = unsafe { std::mem::transmute::<*mut c_void, Owns>(OWNS.load(Relaxed)) };
    if owns.is_some_and(|owns| owns(block) == 0) {
        return None;
    }
    // SAFETY: as the caller promises.
    let len = unsafe { next_size()(block) };
    let range = block.addr()..block.addr().saturating_add(len);
    (len > 0 && mirror::with(|mirror| mirror.regions.any_in(range))).then_some(len)
}

#[cold]
fn tell(block: *mut c_void, len: usize, is_realloc: bool) {
    let errno = sys::errno();
    let _ = ask(&Freed { addr: block.addr() as u64, len, is_realloc });
    sys::set_errno(errno);
}

exports! {
    unsafe extern "C" fn free(block: *mut c_void) {
        // SAFETY: the block is the caller's.
        unsafe {
            if let Some(len) = size_if_registered(block) {
                tell(block, len, false);
            }
            if let Some(free) = next_free() {
                free(block);
            }
        }
    }

    unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
        // SAFETY: the block is the caller's.
        let (len, new) = unsafe {
            (size_if_registered(block), next_realloc()(block, size))
        };
        if let Some(len) = len.filter(|_| !new.is_null() || size == 0) {
            // SAFETY: a block that has not moved is still live.
            let kept = if new == block { unsafe { next_size()(block) } } else { 0 };
            if kept < len {
                tell(block.wrapping_byte_add(kept), len - kept, true);
            }
        }
        new
    }
}
