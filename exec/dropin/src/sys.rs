//! The kernel and glibc on x86-64, as far as the library needs them.
//!
//! The library's own system calls are raw: they pass no hook, set no errno, and are no
//! cancellation points.
#![allow(unsafe_code)]

use std::arch::{asm, naked_asm};
use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::protocol::doorbell::{self, Ring};

/// An error number.
pub type Errno = c_int;

pub const ENOENT: Errno = 2;
pub const EINTR: Errno = 4;
pub const EIO: Errno = 5;
pub const E2BIG: Errno = 7;
pub const EACCES: Errno = 13;
pub const EBUSY: Errno = 16;
pub const ENODEV: Errno = 19;
pub const EINVAL: Errno = 22;
pub const ERANGE: Errno = 34;
pub const EDEADLK: Errno = 35;
pub const ENAMETOOLONG: Errno = 36;
pub const ENOSYS: Errno = 38;
pub const ENODATA: Errno = 61;
pub const EOPNOTSUPP: Errno = 95;
pub const ECONNREFUSED: Errno = 111;

pub const O_CLOEXEC: c_int = 0o2_000_000;

/// The numbers of system calls.
pub mod number {
    use std::ffi::c_long;

    pub const READ: c_long = 0;
    pub const CLOSE: c_long = 3;
    pub const FSTAT: c_long = 5;
    pub const MMAP: c_long = 9;
    pub const MUNMAP: c_long = 11;
    pub const RT_SIGPROCMASK: c_long = 14;
    pub const IOCTL: c_long = 16;
    pub const SCHED_YIELD: c_long = 24;
    pub const MADVISE: c_long = 28;
    pub const FCNTL: c_long = 72;
    pub const FTRUNCATE: c_long = 77;
    pub const CAPGET: c_long = 125;
    pub const ARCH_PRCTL: c_long = 158;
    pub const PIPE2: c_long = 293;
    pub const MEMFD_CREATE: c_long = 319;
}

unsafe extern "C" {
    safe fn __errno_location() -> *mut c_int;
    safe fn dlerror() -> *const c_char;
    safe fn dladdr(address: *const c_void, found: &mut [usize; 4]) -> c_int;
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
}

pub fn errno() -> Errno {
    // SAFETY: this is the calling thread's errno.
    unsafe { *__errno_location() }
}

pub fn set_errno(errno: Errno) {
    // SAFETY: this is the calling thread's errno.
    unsafe { *__errno_location() = errno }
}

/// Sets errno, and gives -1.
pub fn fail<T: From<i8>>(errno: Errno) -> T {
    set_errno(errno);
    T::from(-1)
}

/// # Safety
///
/// As the system call requires.
#[inline]
pub unsafe fn raw_syscall(number: c_long, args: [usize; 6]) -> Result<usize, Errno> {
    let result: isize;
    // SAFETY: this is the kernel's calling convention, and the caller answers for the rest.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") args[0], in("rsi") args[1], in("rdx") args[2],
            in("r10") args[3], in("r8") args[4], in("r9") args[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    if (-4095..0).contains(&result) { Err(-result as Errno) } else { Ok(result as usize) }
}

/// Makes a raw system call. It is as unsafe as that call.
macro_rules! syscall {
    ($name:ident $(, $arg:expr)* $(,)?) => {{
        let given: &[usize] = &[$($arg as usize),*];
        let mut args = [0; 6];
        args[..given.len()].copy_from_slice(given);
        $crate::sys::raw_syscall($crate::sys::number::$name, args)
    }};
}

/// The definition of `name` that a hook hides: `real!(close: fn(c_int) -> c_int)`.
macro_rules! real {
    ($name:ident: fn($($parameter:ty),*) $(-> $result:ty)?) => {{
        static NEXT: $crate::sys::Next = $crate::sys::Next::new(concat!(stringify!($name), "\0"));
        std::mem::transmute::<
            *mut std::ffi::c_void,
            unsafe extern "C" fn($($parameter),*) $(-> $result)?,
        >(NEXT.address())
    }};
}

/// Where the library that has this address is loaded, or 0.
pub fn library_of(address: *const c_void) -> usize {
    let mut found = [0; 4];
    dladdr(address, &mut found);
    found[1]
}

/// A function of a library that comes after this one, looked up when first needed.
pub struct Next {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Next {
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("no C string") };
        Self { name, address: AtomicPtr::new(std::ptr::null_mut()) }
    }

    #[inline]
    pub fn address(&self) -> *mut c_void {
        let known = self.address.load(Ordering::Relaxed);
        if known.is_null() { self.look_up() } else { known }
    }

    /// Null if there is none. It leaves no error for `dlerror`.
    pub fn if_any(&self) -> *mut c_void {
        const RTLD_NEXT: *mut c_void = usize::MAX as _;
        // SAFETY: the name is a C string.
        let address = unsafe { dlsym(RTLD_NEXT, self.name.as_ptr()) };
        if address.is_null() {
            dlerror();
        }
        address
    }

    #[cold]
    fn look_up(&self) -> *mut c_void {
        let address = self.if_any();
        assert!(!address.is_null(), "verbsim: this machine's libc has no {:?}", self.name);
        self.address.store(address, Ordering::Relaxed);
        address
    }
}

/// Rings the scheduler's doorbell, and gives its answer. Outside a run, that is `EBADF`.
#[inline]
pub fn ring(ring: Ring, argument: u64) -> Result<usize, Errno> {
    loop {
        // SAFETY: the scheduler writes only the memory that it shares with this library.
        match unsafe { syscall!(IOCTL, -1_i32, doorbell::REQUEST, ring, argument) } {
            // A signal came before the scheduler had heard.
            Err(EINTR) => {}
            answer => return answer,
        }
    }
}

pub fn yield_processor() {
    // SAFETY: it takes no argument.
    let _ = unsafe { syscall!(SCHED_YIELD) };
}

/// Whether the thread has one of the first 32 capabilities in effect.
pub fn is_capable(capability: u32) -> bool {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, mut sets) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: this version of the call fills two sets of three words.
    let found = unsafe { syscall!(CAPGET, header.as_mut_ptr(), sets.as_mut_ptr()) };
    found.is_ok() && sets[0] >> capability & 1 != 0
}

/// Takes a byte from a pipe that does not block, if it has one. The scheduler is not told.
pub fn take_waiting_byte(fd: c_int) -> bool {
    const F_GETFL: c_int = 3;
    const O_NONBLOCK: usize = 0o4000;
    let (unfiltered, mut byte) = (u64::from(fd as u32) | doorbell::UNFILTERED, 0u8);
    // SAFETY: there is room for one byte.
    unsafe {
        syscall!(FCNTL, fd, F_GETFL).is_ok_and(|flags| flags & O_NONBLOCK != 0)
            && syscall!(READ, unfiltered, &raw mut byte, 1) == Ok(1)
    }
}

/// Closes a descriptor that the library opened.
pub fn close(fd: c_int) {
    // SAFETY: it touches no memory.
    let _ = unsafe { syscall!(CLOSE, fd) };
}

/// Maps a part of a file for reading and writing, shared, and gives its address.
pub fn map_shared(fd: usize, offset: u64, len: usize) -> Result<usize, Errno> {
    const READ_AND_WRITE: usize = 3;
    const SHARED: usize = 1;
    // SAFETY: the kernel picks the address.
    unsafe { syscall!(MMAP, 0, len, READ_AND_WRITE, SHARED, fd, offset) }
}

/// A pipe's two ends, the reading one first.
pub fn pipe(flags: c_int) -> Result<[c_int; 2], Errno> {
    let mut ends = [0; 2];
    // SAFETY: there is room for both.
    unsafe { syscall!(PIPE2, ends.as_mut_ptr(), flags) }.map(|_| ends)
}

/// Copies a program's bytes, unless they are not mapped. That takes the scheduler's handling of
/// faults, which is there on virtual time.
#[inline]
pub fn try_copy(from: *const u8, into: &mut [MaybeUninit<u8>]) -> Option<&[u8]> {
    // SAFETY: it writes only `into`, and all of that if no byte is left over.
    unsafe {
        let left = copy(into.as_mut_ptr().cast(), from, 0, into.len());
        (left == 0).then(|| std::slice::from_raw_parts(into.as_ptr().cast(), into.len()))
    }
}

/// Whether all of some bytes can be read. It too is only for virtual time.
#[inline]
pub fn is_readable(start: *const u8, len: usize) -> bool {
    const PAGE: usize = 4096;
    let later_pages = (PAGE - start.addr() % PAGE..len).step_by(PAGE);
    let reads = |at| try_copy(start.wrapping_add(at), &mut [MaybeUninit::uninit()]).is_some();
    len == 0 || reads(0) && later_pages.into_iter().all(reads)
}

/// Gives the number of bytes that were not copied. The length comes fourth, to be in `rcx`.
#[unsafe(naked)]
unsafe extern "C" fn copy(into: *mut u8, from: *const u8, _: usize, len: usize) -> usize {
    naked_asm!("rep movsb", "mov rax, rcx", "ret")
}

/// Where [`try_copy`] faults: at an instruction of two bytes, which the scheduler then skips.
pub fn copy_address() -> u64 {
    (copy as *const ()).addr() as u64
}

/// The kernel's set of signals, which is the first word of glibc's.
pub type Signals = u64;

/// Blocks the signals that could run a handler of the program's, and gives the old mask.
pub fn hold_signals() -> Signals {
    const SIGSEGV: u32 = 11;
    // setuid() waits until every thread has handled this one.
    const SIGSETXID: u32 = 33;
    set_signal_mask(!(1 << (SIGSEGV - 1) | 1 << (SIGSETXID - 1)))
}

/// Replaces the thread's signal mask, and gives the old one.
pub fn set_signal_mask(mask: Signals) -> Signals {
    const SIG_SETMASK: u64 = 2;
    let (how, mut old) = (SIG_SETMASK | doorbell::UNFILTERED, 0);
    // SAFETY: both sets have the size that is given.
    let _ = unsafe { syscall!(RT_SIGPROCMASK, how, &raw const mask, &raw mut old, 8) };
    old
}

/// glibc's own allocator. One that a program brings may call hooks while it holds its locks.
#[cfg(preloaded)]
mod allocator {
    use std::alloc::{GlobalAlloc, Layout};

    unsafe extern "C" {
        fn __libc_malloc(size: usize) -> *mut u8;
        fn __libc_free(memory: *mut u8);
    }

    struct Glibc;

    #[global_allocator]
    static ALLOCATOR: Glibc = Glibc;

    /// What malloc gives. Sanitizers replace `__libc_memalign` but not `__libc_free`, so greater
    /// alignments are made here, with the block's start kept just before them.
    const ALIGNMENT: usize = 16;

    // SAFETY: malloc and free keep the same contract.
    unsafe impl GlobalAlloc for Glibc {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            let slack = if layout.align() > ALIGNMENT { layout.align() } else { 0 };
            // SAFETY: the aligned address is from 16 to `slack` bytes into the block.
            unsafe {
                let block = __libc_malloc(layout.size() + slack);
                if slack == 0 || block.is_null() {
                    return block;
                }
                let aligned = block.add(slack - block.addr() % slack);
                aligned.cast::<*mut u8>().sub(1).write(block);
                aligned
            }
        }

        unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
            // SAFETY: `alloc` gave it, for this layout.
            unsafe {
                let is_moved = layout.align() > ALIGNMENT;
                __libc_free(if is_moved { memory.cast::<*mut u8>().sub(1).read() } else { memory });
            }
        }
    }
}

/// Has the scheduler answer `cpuid`, where the processor allows it. The loader has asked some 70 times
/// by now, for nothing that differs from run to run.
pub fn trap_cpuid() {
    const ARCH_SET_CPUID: usize = 0x1012;
    // SAFETY: it touches no memory.
    let _ = unsafe { syscall!(ARCH_PRCTL, ARCH_SET_CPUID, 0) };
}
