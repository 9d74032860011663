//! Finding the run, and giving each thread that needs one a mailbox.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::mailbox::Mailbox;
use super::{Local, local};
use crate::protocol::doorbell::{PACE_OFFSET, Ring};
use crate::protocol::pace::Pace;
use crate::sys::{self, Errno};

type Callback = extern "C" fn();

unsafe extern "C" {
    fn pthread_key_create(key: *mut c_uint, destructor: extern "C" fn(*mut c_void)) -> c_int;
    safe fn pthread_setspecific(key: c_uint, value: *mut c_void) -> c_int;
    safe fn pthread_atfork(before: Option<Callback>, parent: Option<Callback>, child: Callback);
}

/// The address of the run's [`Pace`], or one of the values below.
static PACE: AtomicUsize = AtomicUsize::new(UNKNOWN);
const NONE: usize = 0;
const UNKNOWN: usize = 1;

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// How many forks lie between this process and its program's start. An object that was made at a
/// lower number is inherited.
pub fn generation() -> usize {
    FORKS.load(Relaxed)
}

#[cfg(preloaded)]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: Callback = set_up;

extern "C" fn set_up() {
    /// The child has none of its parent's mailboxes or objects.
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        crate::mirror::forget_parent();
        crate::quarantine::forget_parent();
        local().mailbox.set(None);
    }
    if pace().is_some() {
        sys::trap_cpuid();
    }
    pthread_atfork(None, None, in_child);
}

/// The running thread's pace, if the process is in a run on virtual time.
#[inline]
pub fn pace() -> Option<&'static Pace> {
    let address = match PACE.load(Relaxed) {
        // Other libraries' constructors may come before this one's.
        UNKNOWN => join(),
        known => known,
    };
    // SAFETY: it is mapped for the life of the program, and its fields are atomic.
    unsafe { ptr::with_exposed_provenance::<Pace>(address).as_ref() }
}

#[cold]
fn join() -> usize {
    let map = |fd: usize| {
        let mapped = sys::map_shared(fd, PACE_OFFSET, size_of::<Pace>());
        sys::close(fd as c_int);
        mapped.and_then(|address| sys::ring(Ring::Joined, address as u64).map(|_| address))
    };
    let address = sys::ring(Ring::Join, sys::copy_address()).and_then(map).unwrap_or(NONE);
    PACE.store(address, Relaxed);
    address
}

#[cold]
pub(super) fn open_mailbox(local: &Local) -> Result<Mailbox, Errno> {
    pace();
    let (mailbox, fd) = Mailbox::create()?;
    let opened = sys::ring(Ring::OpenMailbox, fd as u64);
    sys::close(fd);
    if opened.is_err() {
        // SAFETY: nothing else has a copy.
        unsafe { mailbox.destroy() };
        return Err(sys::ENODEV);
    }
    local.mailbox.set(Some(mailbox));
    close_at_exit();
    Ok(mailbox)
}

/// A destructor of the program's own that makes a call after this one's opens the mailbox anew.
fn close_at_exit() {
    extern "C" fn close(_: *mut c_void) {
        let Some(mailbox) = local().mailbox.take() else { return };
        let _ = sys::ring(Ring::CloseMailbox, 0);
        // SAFETY: the thread no longer refers to it, and no other ever did.
        unsafe { mailbox.destroy() }
    }
    static KEY: OnceLock<Option<c_uint>> = OnceLock::new();
    let key = KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: there is room for the key.
        (unsafe { pthread_key_create(&mut key, close) } == 0).then_some(key)
    });
    key.map(|key| pthread_setspecific(key, ptr::dangling_mut()));
}
