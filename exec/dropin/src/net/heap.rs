//! The program's own allocator, for results that it or glibc will free.

use std::ffi::{c_char, c_void};

unsafe extern "C" {
    pub safe fn calloc(count: usize, size: usize) -> *mut c_void;
    pub fn strdup(text: *const c_char) -> *mut c_char;
    pub fn free(memory: *mut c_void);
}
