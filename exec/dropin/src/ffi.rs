//! The conventions of C functions: their names, their ways to report failure, and their heap.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::sys::{self, Errno};

/// Declares functions that programs link to by name.
macro_rules! exports {
    ($($function:item)*) => {$(
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        $function
    )*};
}

// The program's own allocator, for results that it or glibc may free.
unsafe extern "C" {
    safe fn calloc(count: usize, size: usize) -> *mut c_void;
    pub fn strdup(text: *const c_char) -> *mut c_char;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
}

/// The program's `free`. By name the library would get its own hook, and so miss an allocator that is
/// part of the program.
///
/// # Safety
///
/// As for `free`.
pub unsafe fn free(memory: *mut c_void) {
    const RTLD_LAZY: c_int = 1;
    static FREE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: every program has that function, with this signature.
    unsafe {
        if FREE.load(Relaxed).is_null() {
            FREE.store(dlsym(dlopen(std::ptr::null(), RTLD_LAZY), c"free".as_ptr()), Relaxed);
        }
        std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*mut c_void)>(FREE.load(Relaxed))(
            memory,
        );
    }
}

/// A copy of the items in the program's heap, with `zeroed` more after them; or else null.
pub fn allocate<T: Copy>(items: &[T], zeroed: usize) -> *mut T {
    let memory = calloc(items.len() + zeroed, size_of::<T>()).cast::<T>();
    if !memory.is_null() {
        // SAFETY: there is room for the items, and it is aligned for any C type.
        unsafe { memory.copy_from(items.as_ptr(), items.len()) };
    }
    memory
}

/// 0, or the error's number, which errno gets too.
#[inline]
pub fn or_errno<T>(result: Result<T, Errno>) -> c_int {
    result.inspect_err(|errno| sys::set_errno(*errno)).err().unwrap_or(0)
}

/// 0, or -1 and errno.
pub fn or_minus_one<T>(result: Result<T, Errno>) -> c_int {
    result.map_or_else(sys::fail, |_| 0)
}

/// The new object, or null and errno.
pub fn or_null<T>(make: impl FnOnce() -> Result<*mut T, Errno>) -> *mut T {
    make().map_err(sys::set_errno).unwrap_or(std::ptr::null_mut())
}

/// Reads the result of a function that makes an object.
pub fn made<T>(object: *mut T) -> Result<*mut T, Errno> {
    if object.is_null() { Err(sys::errno()) } else { Ok(object) }
}
