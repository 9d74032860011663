//! Signals. The library needs four for itself, so a program can neither block those nor take them
//! over: its own handlers for them are kept here, and called for what is not the library's.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;

use super::{spin, tsc};
use crate::link::{self, Wait};
use crate::lock::Lock;
use crate::protocol::mailbox::{PROBE_SIGNAL, WAKE_SIGNAL};
use crate::sys::{self, Signals, signal_bit};

const SIGTRAP: c_int = 5;
const SIGSEGV: c_int = 11;
const OWN: [c_int; 4] = [SIGTRAP, SIGSEGV, PROBE_SIGNAL, WAKE_SIGNAL];

const SA_SIGINFO: c_int = 4;
const SA_ONSTACK: c_int = 0x0800_0000;
const SA_RESTART: c_int = 0x1000_0000;
const SA_NODEFER: c_int = 0x4000_0000;
const SA_RESETHAND: c_int = c_int::MIN;
const SI_TKILL: c_int = -6;
const SIG_DFL: usize = 0;
const SIG_IGN: usize = 1;

/// `sigset_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Set([Signals; 16]);

/// `struct sigaction`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Action {
    handler: usize,
    mask: Set,
    flags: c_int,
    restorer: usize,
}

/// The start of `siginfo_t`.
#[repr(C)]
pub struct Info {
    signal: c_int,
    errno: c_int,
    pub code: c_int,
    padding: c_int,
    sender: c_int,
}

/// The start of `ucontext_t`.
#[repr(C)]
pub struct Context {
    before: [u64; 5],
    pub registers: [u64; 23],
    pub vector_state: *const [u64; 52],
}

impl Context {
    pub const RDX: usize = 12;
    pub const RAX: usize = 13;
    pub const RCX: usize = 14;
    pub const RSP: usize = 15;
    pub const RIP: usize = 16;
    pub const FLAGS: usize = 17;

    /// Whether the next instruction begins with these bytes. It reads no more than it must.
    pub fn is_at(&self, instruction: &[u8]) -> bool {
        let start = ptr::with_exposed_provenance::<u8>(self.registers[Self::RIP] as usize);
        // SAFETY: each byte is read only if those before it begin an instruction that has it.
        instruction.iter().enumerate().all(|(index, byte)| unsafe { *start.add(index) == *byte })
    }
}

type Handler = unsafe extern "C" fn(c_int, *mut Info, *mut Context);

const DEFAULT: Action = Action { handler: SIG_DFL, mask: Set([0; 16]), flags: 0, restorer: 0 };

/// What the program asked for on each of [`OWN`].
static WANTED: Lock<[Action; 4]> = Lock::new([DEFAULT; 4]);

thread_local!(static INTERRUPTED: Cell<bool> = const { Cell::new(false) });

/// Whether one of the library's signals has come since this was last asked.
pub fn take_own_interruption() -> bool {
    INTERRUPTED.take()
}

pub fn without_own_signals(mask: Signals) -> Signals {
    OWN.into_iter().fold(mask, |mask, signal| mask & !signal_bit(signal))
}

impl Set {
    /// A copy of a program's set, if it gave one, less the library's signals.
    pub unsafe fn sparing_own(set: *const Self) -> Option<Self> {
        // SAFETY: the caller's pointer is null or valid.
        let mut set = *unsafe { set.as_ref() }?;
        if link::is_virtual() {
            set.0[0] = without_own_signals(set.0[0]);
        }
        Some(set)
    }
}

pub fn pointer_to<T>(value: &Option<T>) -> *const T {
    value.as_ref().map_or(ptr::null(), ptr::from_ref)
}

unsafe fn real_sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { real!(sigaction: fn(c_int, *const Action, *mut Action) -> c_int)(signal, new, old) }
}

pub fn set_up() {
    for (index, signal) in OWN.into_iter().enumerate() {
        let before = install(signal, 0);
        WANTED.with(|wanted| wanted[index] = before);
    }
}

/// Puts the library's handler in place, on the stack that the program's would use.
fn install(signal: c_int, wanted_flags: c_int) -> Action {
    let restarts = if signal == WAKE_SIGNAL { 0 } else { SA_RESTART };
    let flags = SA_SIGINFO | SA_NODEFER | restarts | wanted_flags & SA_ONSTACK;
    let mut before = DEFAULT;
    let mut action = Action { handler: on_signal as Handler as usize, flags, ..DEFAULT };
    // Neither half of the search for spins may interrupt the other.
    if matches!(signal, SIGTRAP | PROBE_SIGNAL) {
        action.mask.0[0] = signal_bit(PROBE_SIGNAL);
    }
    // SAFETY: both actions are valid.
    unsafe { real_sigaction(signal, &action, &mut before) };
    before
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut Info, context: *mut Context) {
    let errno = sys::errno();
    // SAFETY: the kernel made both for this call.
    let (details, state) = unsafe { (&*info, &mut *context) };
    let handled = match signal {
        SIGSEGV => match sys::after_failed_copy(state.registers[Context::RIP]) {
            Some(next) => {
                state.registers[Context::RIP] = next;
                true
            }
            None => tsc::emulate(details, state),
        },
        SIGTRAP => spin::step(details, state),
        _ if details.code != SI_TKILL || details.sender == sys::pid() => false,
        _ => {
            if signal == PROBE_SIGNAL {
                spin::probe(state);
            }
            INTERRUPTED.set(true);
            true
        }
    };
    sys::set_errno(errno);
    if !handled {
        // SAFETY: the arguments are the kernel's.
        unsafe { pass_on(signal, info, context) }
    }
}

/// Does with a signal that is not the library's what the program asked for.
unsafe fn pass_on(signal: c_int, info: *mut Info, context: *mut Context) {
    let action = WANTED.with(|wanted| {
        let slot = &mut wanted[OWN.iter().position(|own| *own == signal).unwrap_or_default()];
        if slot.flags & SA_RESETHAND != 0 { std::mem::replace(slot, DEFAULT) } else { *slot }
    });
    // SAFETY: a handler of one argument ignores the other two.
    unsafe {
        if action.handler > SIG_IGN {
            return std::mem::transmute::<usize, Handler>(action.handler)(signal, info, context);
        }
        let was_sent = (*info).code <= 0;
        if signal != PROBE_SIGNAL && (action.handler == SIG_DFL || !was_sent) {
            real_sigaction(signal, &DEFAULT, ptr::null_mut());
            let _ = syscall!(TGKILL, sys::pid(), sys::tid(), signal);
        }
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int {
    // SAFETY: the caller's pointers are null or valid.
    unsafe {
        if !link::is_virtual() {
            return real_sigaction(signal, new, old);
        }
        let mut new = new.as_ref().copied();
        let Some(index) = OWN.iter().position(|own| *own == signal) else {
            if let Some(Action { mask: Set([mask, ..]), .. }) = &mut new {
                *mask = without_own_signals(*mask);
            }
            return real_sigaction(signal, pointer_to(&new), old);
        };
        let before = WANTED.with(|wanted| {
            let after = new.unwrap_or(wanted[index]);
            std::mem::replace(&mut wanted[index], after)
        });
        if let Some(new) = new {
            install(signal, new.flags);
        }
        if let Some(old) = old.as_mut() {
            *old = before;
        }
    }
    0
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn signal(signal: c_int, handler: usize) -> usize {
    // SAFETY: the handler is the caller's.
    unsafe {
        if !OWN.contains(&signal) {
            return real!(signal: fn(c_int, usize) -> usize)(signal, handler);
        }
        let mut old = DEFAULT;
        sigaction(signal, &Action { handler, flags: SA_RESTART, ..DEFAULT }, &mut old);
        old.handler
    }
}

/// What `signal` is in strict ISO C.
#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn __sysv_signal(signal: c_int, handler: usize) -> usize {
    let mut old = DEFAULT;
    let new = Action { handler, flags: SA_RESETHAND | SA_NODEFER, ..DEFAULT };
    // SAFETY: the handler is the caller's.
    if unsafe { sigaction(signal, &new, &mut old) } == 0 { old.handler } else { usize::MAX }
}

macro_rules! sparing_own {
    ($($name:ident),*) => {$(
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        unsafe extern "C" fn $name(how: c_int, new: *const Set, old: *mut Set) -> c_int {
            // SAFETY: the caller's pointers are null or valid.
            unsafe {
                let new = Set::sparing_own(new);
                real!($name: fn(c_int, *const Set, *mut Set) -> c_int)(how, pointer_to(&new), old)
            }
        }
    )*};
}

sparing_own!(sigprocmask, pthread_sigmask);

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn sigsuspend(mask: *const Set) -> c_int {
    // SAFETY: the caller's pointer is valid.
    unsafe {
        let mask = Set::sparing_own(mask);
        let suspend = || real!(sigsuspend: fn(*const Set) -> c_int)(pointer_to(&mask));
        link::blocking(Wait::will_block("sigsuspend"), suspend)
    }
}

/// Hooks each function so that the thread which it signals gets to its next stop at once.
macro_rules! survey_after {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the arguments are the caller's.
            let result = unsafe { real!($name: fn($($type),*) -> c_int)($($argument),*) };
            link::survey();
            result
        }
    )*};
}

survey_after! {
    fn kill(pid: c_int, signal: c_int);
    fn killpg(group: c_int, signal: c_int);
    fn sigqueue(pid: c_int, signal: c_int, value: *mut c_void);
    fn tgkill(pid: c_int, tid: c_int, signal: c_int);
    fn pthread_kill(thread: usize, signal: c_int);
    fn pthread_cancel(thread: usize);
}
