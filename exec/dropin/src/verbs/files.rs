//! The files by which programs check on a device: its node under `/dev`, and its attributes under
//! `/sys`. Hooks stand in for just these paths, so nothing is on disk.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

use super::device::Device;
use super::object::{ask, or_null};
use crate::protocol::verbs::ReadSysfs;
use crate::sys::{self, Errno};

pub const DEVICE_CLASS: &str = "/sys/class/infiniband/";
/// A device's index follows it.
pub const DEVICE_NODE: &str = "/dev/infiniband/uverbs";

type Path = *const c_char;

unsafe extern "C" {
    fn fclose(file: *mut c_void) -> c_int;
    fn fread(into: *mut c_char, size: usize, count: usize, file: *mut c_void) -> usize;
}

/// A file in memory that holds `text`.
fn file_of(text: &str) -> Result<c_int, Errno> {
    const MFD_CLOEXEC: usize = 1;
    // SAFETY: the name is a C string.
    let fd = unsafe { syscall!(MEMFD_CREATE, c"sysfs".as_ptr(), MFD_CLOEXEC) }? as c_int;
    // SAFETY: there are that many bytes.
    unsafe { syscall!(WRITE, fd, text.as_ptr(), text.len()) }.inspect_err(|_| sys::close(fd))?;
    Ok(fd)
}

/// Gives `call` the path that stands in for `path`, which is mostly the same.
///
/// # Safety
///
/// `path` must be a C string, or null.
#[inline]
unsafe fn stand_in<T>(path: Path, call: impl FnOnce(Path) -> T) -> Result<T, Errno> {
    // SAFETY: as the caller promises.
    let name = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }.to_str().ok()).flatten();
    let below = |start| name?.strip_prefix(start);
    if below(DEVICE_NODE).and_then(|index| index.parse().ok()).is_some_and(Device::exists) {
        // Like the real one, it is a character device that anyone may read and write.
        return Ok(call(c"/dev/null".as_ptr()));
    }
    let Some(path) = below(DEVICE_CLASS) else { return Ok(call(path)) };
    let fd = file_of(&ask(&ReadSysfs { path })?)?;
    let result = call(format!("/proc/self/fd/{fd}\0").as_ptr().cast());
    sys::close(fd);
    Ok(result)
}

/// Hooks functions that give a number, by the parameters before and after their path.
macro_rules! hooks {
    ($([$($name:ident)*] $before:tt $after:tt;)*) => {$($(hooks!(@one $name $before $after);)*)*};
    (@one $name:ident ($($before:ident: $b:ty),*) ($($after:ident: $a:ty),*)) => {
        exports! {
            pub unsafe extern "C" fn $name($($before: $b,)* path: Path $(, $after: $a)*) -> c_int {
                // SAFETY: the caller vouches for the arguments, and only the path may change.
                let result = unsafe {
                    let real = real!($name: fn($($b,)* Path $(, $a)*) -> c_int);
                    stand_in(path, |path| real($($before,)* path $(, $after)*))
                };
                result.unwrap_or_else(sys::fail)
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
        or_null(|| unsafe {
            stand_in(path, |path| real!(fopen: fn(Path, *const c_char) -> *mut c_void)(path, mode))
        })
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
