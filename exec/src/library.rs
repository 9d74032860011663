//! Offers the drop-in library to programs, and lets their threads in.
//!
//! Nothing has a name on any disk. Programs reach it all through this process's entries in `/proc`,
//! which only its own user may open, and which go when it does.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::{env, process};

use verbsim_dropin::IMAGES;
use verbsim_dropin::protocol::mailbox::{KNOCK_SIZE, Knock};
use verbsim_dropin::protocol::{DOOR_VARIABLE, Reader};

use crate::os;

/// The environment is padded to a multiple of this, so that stacks have the same addresses
/// whatever it holds. Those addresses travel in packets.
const ENVIRONMENT_STEP: usize = 16 << 10;

pub(crate) struct Library {
    images: Vec<File>,
    door: File,
    /// Keeps the door from reading as closed.
    _doorstop: File,
}

pub(crate) fn door_variable() -> &'static OsStr {
    OsStr::from_bytes(DOOR_VARIABLE.to_bytes())
}

impl Library {
    pub fn new() -> io::Result<Self> {
        let load = |image: &&[u8]| {
            let mut file = os::memory_file(c"verbsim-library")?;
            file.write_all(image).map(|()| file)
        };
        let images = IMAGES.iter().map(load).collect::<io::Result<_>>()?;
        let (door, doorstop) = os::pipe()?;
        Ok(Self { images, door, _doorstop: doorstop })
    }

    /// This process's variables, with `extra` and those that bring the library in.
    pub fn environment(&self, extra: &[(OsString, OsString)]) -> BTreeMap<OsString, OsString> {
        let mut all: BTreeMap<_, _> = env::vars_os().chain(extra.iter().cloned()).collect();
        let mut prepend = |key: &str, value: &str, separator: &str| {
            let old = all.remove(OsStr::new(key)).filter(|old| !old.is_empty());
            let parts: Vec<OsString> = [value.into()].into_iter().chain(old).collect();
            all.insert(key.into(), parts.join(OsStr::new(separator)));
        };
        prepend("LD_PRELOAD", &self.images.iter().map(path_of).collect::<Vec<_>>().join(" "), " ");
        // AddressSanitizer otherwise refuses to run behind any other library.
        prepend("ASAN_OPTIONS", "verify_asan_link_order=0", ":");
        all.insert(door_variable().into(), path_of(&self.door).into());

        // The kernel aligns the strings and their pointers separately, so the count must be even.
        all.insert("VERBSIM_PADDING".into(), OsString::new());
        if all.len() % 2 == 1 {
            all.insert("VERBSIM_PADDING_2".into(), OsString::new());
        }
        let size: usize = all.iter().map(|(key, value)| key.len() + value.len() + 2 + 8).sum();
        let padding = ".".repeat(size.next_multiple_of(ENVIRONMENT_STEP) - size);
        all.insert("VERBSIM_PADDING".into(), padding.into());
        all
    }

    pub fn door(&self) -> BorrowedFd<'_> {
        self.door.as_fd()
    }

    /// The knocks since this was last called.
    pub fn knocks(&self) -> Vec<Knock> {
        let mut bytes = Vec::new();
        // It ends in `WouldBlock`, and keeps what came before.
        let _ = (&self.door).read_to_end(&mut bytes);
        bytes.chunks_exact(KNOCK_SIZE).filter_map(|knock| Reader(knock).get()).collect()
    }
}

/// Of one length whatever the numbers, since the loader keeps it on the heap.
fn path_of(file: &File) -> String {
    format!("/proc{:/>8}/fd{:/>8}", process::id(), file.as_raw_fd())
}
