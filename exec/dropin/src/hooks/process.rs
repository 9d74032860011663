//! The start and end of processes.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};

use super::tsc;
use crate::link::{self, Wait};
use crate::protocol::system::Exiting;
use crate::sys::Next;

type Pointer = *mut c_void;
type Callback = extern "C" fn();

unsafe extern "C" {
    safe fn pthread_atfork(before: Callback, in_parent: Callback, in_child: Callback) -> c_int;
    fn fork() -> c_int;
}

pub fn set_up() {
    extern "C" fn before() {
        drop(link::enter());
    }
    extern "C" fn in_parent() {
        link::survey();
    }
    extern "C" fn in_child() {
        crate::verbs::forget_parent();
        link::rejoin_after_fork();
    }
    pthread_atfork(before, in_parent, in_child);
}

/// A child that shared its parent's memory would share its mailbox too.
#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn vfork() -> c_int {
    // SAFETY: whatever may follow a vfork may follow a fork.
    unsafe { fork() }
}

/// Hooks each function that starts a program, so that it starts as the kernel would start it.
macro_rules! starts_program {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the arguments are the caller's.
            let call = || unsafe { real!($name: fn($($type),*) -> $result)($($argument),*) };
            let result = link::blocking(Wait::may_block(stringify!($name)), || tsc::untrapped(call));
            link::survey();
            result
        }
    )*};
}

starts_program! {
    fn execv(path: Pointer, arguments: Pointer) -> c_int;
    fn execvp(name: Pointer, arguments: Pointer) -> c_int;
    fn execve(path: Pointer, arguments: Pointer, environment: Pointer) -> c_int;
    fn execvpe(name: Pointer, arguments: Pointer, environment: Pointer) -> c_int;
    fn fexecve(fd: c_int, arguments: Pointer, environment: Pointer) -> c_int;
    fn execveat(folder: c_int, path: Pointer, list: Pointer, environment: Pointer, flags: c_int) -> c_int;
    fn posix_spawn(a: Pointer, b: Pointer, c: Pointer, d: Pointer, e: Pointer, f: Pointer) -> c_int;
    fn posix_spawnp(a: Pointer, b: Pointer, c: Pointer, d: Pointer, e: Pointer, f: Pointer) -> c_int;
    fn system(command: Pointer) -> c_int;
    fn popen(command: Pointer, mode: Pointer) -> Pointer;
}

/// The same for the variadic ones, which Rust can only jump to. If one fails, the counter stays real.
macro_rules! starts_program_from_list {
    ($($name:ident),*) => {$(
        const _: () = {
            extern "C" fn prepare() -> Pointer {
                static NEXT: Next = Next::new(concat!(stringify!($name), "\0"));
                tsc::trap(false);
                NEXT.address()
            }

            #[unsafe(naked)]
            #[cfg_attr(preloaded, unsafe(no_mangle))]
            unsafe extern "C" fn $name() {
                naked_asm!(
                    "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax",
                    "call {prepare}; mov r11, rax",
                    "pop rax; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
                    "jmp r11",
                    prepare = sym prepare,
                )
            }
        };
    )*};
}

starts_program_from_list!(execl, execlp, execle);

#[cfg(preloaded)]
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: Callback = linger;

/// An exit takes time, in which the adapter goes on sending from the process's memory.
extern "C" fn linger() {
    if let Ok(mut turn) = link::enter() {
        let _ = turn.call(&Exiting {});
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn _exit(status: c_int) -> ! {
    linger();
    loop {
        // SAFETY: it touches no memory.
        let _ = unsafe { syscall!(EXIT_GROUP, status) };
    }
}
