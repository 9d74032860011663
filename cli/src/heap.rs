//! How the C library manages this process's heap.
#![allow(unsafe_code)]

/// Has glibc keep what one run frees for the next. By default it gives that back to the kernel, and
/// a sweep spends up to a third of its time faulting the same pages in again.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches no memory of ours, and no other thread has started.
    unsafe {
        // The highest that glibc would raise this to by itself. Larger blocks stay fresh pages,
        // which cost nothing until they are touched.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
    }
}
