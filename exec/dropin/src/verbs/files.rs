//! The files that describe a host. On simulated time the scheduler leads every call to them. On the
//! real clock it sees none, so these hooks do that for the commonest.

use std::ffi::CString;

use crate::prelude::*;
use crate::protocol::system::Locate;

pub const DEVICE_CLASS: &str = "/sys/class/infiniband/";
/// A device's index follows it.
pub const DEVICE_NODE: &str = "/dev/infiniband/uverbs";

type Path = *const c_char;

unsafe extern "C" {
    fn fclose(file: *mut c_void) -> c_int;
    fn fread(into: *mut c_char, size: usize, count: usize, file: *mut c_void) -> usize;
}

/// Gives `call` the path that stands in for `path`, which is mostly the same.
///
/// # Safety
///
/// `path` must be a C string, or null.
#[inline]
unsafe fn stand_in<T>(path: Path, call: impl FnOnce(Path) -> T) -> T {
    // SAFETY: as the caller promises.
    let name = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }.to_str().ok()).flatten();
    let starts = ["/sys/", "/dev/infiniband", "/proc/sys/kernel/"];
    let name = name.filter(|name| starts.iter().any(|start| name.starts_with(start)));
    let name = name.filter(|_| crate::link::pace().is_none());
    match name.and_then(|path| ask(&Locate { path }).ok().flatten()) {
        Some(real) => call(format!("{real}\0").as_ptr().cast()),
        None => call(path),
    }
}

/// Hooks functions that give a number, by the parameters before and after their path.
macro_rules! hooks {
    ($([$($name:ident)*] $before:tt $after:tt;)*) => {$($(hooks!(@one $name $before $after);)*)*};
    (@one $name:ident ($($before:ident: $b:ty),*) ($($after:ident: $a:ty),*)) => {
        exports! {
            pub unsafe extern "C" fn $name($($before: $b,)* path: Path $(, $after: $a)*) -> c_int {
                // SAFETY: the caller vouches for the arguments, and only the path may change.
                unsafe {
                    let real = real!($name: fn($($b,)* Path $(, $a)*) -> c_int);
                    stand_in(path, |path| real($($before,)* path $(, $after)*))
                }
            }
        }
    };
}

// On x86-64, `open` finds its optional argument where a fixed one would be.
hooks! {
    [open open64] () (flags: c_int, mode: u32);
    [openat openat64] (folder: c_int) (flags: c_int, mode: u32);
    [__open_2 __open64_2 access] () (flags: c_int);
    [stat stat64] () (into: *mut c_void);
    [__xstat __xstat64] (version: c_int) (into: *mut c_void);
}

exports! {
    pub unsafe extern "C" fn fopen(path: Path, mode: *const c_char) -> *mut c_void {
        // SAFETY: the caller vouches for the arguments, and only the path may change.
        unsafe {
            stand_in(path, |path| real!(fopen: fn(Path, *const c_char) -> *mut c_void)(path, mode))
        }
    }

    pub unsafe extern "C" fn opendir(path: Path) -> *mut c_void {
        // SAFETY: the caller vouches for the path.
        unsafe { stand_in(path, |path| real!(opendir: fn(Path) -> *mut c_void)(path)) }
    }

    pub unsafe extern "C" fn fopen64(path: Path, mode: *const c_char) -> *mut c_void {
        // SAFETY: on a 64-bit machine the two are one.
        unsafe { fopen(path, mode) }
    }

    /// Gives the length of the file's text, less its last newline.
    pub unsafe extern "C" fn ibv_read_sysfs_file(
        folder: Path,
        name: Path,
        into: *mut c_char,
        size: usize,
    ) -> c_int {
        // SAFETY: both are C strings.
        let parts = [folder, name].map(|part| unsafe { CStr::from_ptr(part) }.to_bytes());
        let path = CString::new(parts.join(&b'/')).unwrap_or_default();
        // SAFETY: there is room for `size` bytes, and the text is ended within them.
        unsafe {
            let file = fopen(path.as_ptr(), c"re".as_ptr());
            if file.is_null() {
                return -1;
            }
            let read = fread(into, 1, size, file);
            fclose(file);
            let len = read - usize::from(read > 0 && *into.add(read - 1) == b'\n' as c_char);
            if len == size {
                return -1;
            }
            *into.add(len) = 0;
            len as c_int
        }
    }
}
