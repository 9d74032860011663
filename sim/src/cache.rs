//! Hints for the processor's cache. A large simulation spends most of its time waiting for memory.
#![allow(unsafe_code)]

const LINE: usize = 64;

/// Begins to fetch a value that will soon be needed. The pointer need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(value: *const T) {
    let skew = if align_of::<T>() < LINE { LINE - align_of::<T>() } else { 0 };
    for offset in (0..size_of::<T>() + skew).step_by(LINE) {
        let _line = value.cast::<i8>().wrapping_add(offset.min(size_of::<T>() - 1));
        // SAFETY: it reads nothing, and cannot fault.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_line);
        }
    }
}
