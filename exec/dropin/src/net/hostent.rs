//! The older look-ups of a host, which give a `hostent`.

use std::cell::UnsafeCell;
use std::net::Ipv4Addr;

use super::names::{address_of, copy_text, name_of};
use crate::prelude::*;

/// The value of `h_errno` that says to see errno.
const NETDB_INTERNAL: c_int = -1;
const INET: c_int = c::AF_INET as c_int;

type Found = (String, Ipv4Addr);

/// All that a `hostent` points to.
#[repr(C)]
struct Entry {
    /// The address, and the null that ends the list. That null is also the list of aliases.
    list: [*mut c_char; 2],
    ip: [u8; 4],
    name: [c_char; 256],
}

impl Entry {
    const EMPTY: Self = Self { list: [ptr::null_mut(); 2], ip: [0; 4], name: [0; 256] };

    fn fill(&mut self, (name, ip): Found) -> c::hostent {
        *self = Self { ip: ip.octets(), ..Self::EMPTY };
        self.list[0] = self.ip.as_mut_ptr().cast();
        // SAFETY: there is that much room, and the last byte stays zero.
        unsafe { copy_text(&name, self.name.as_mut_ptr(), self.name.len() - 1) };
        c::hostent {
            h_name: self.name.as_mut_ptr(),
            h_aliases: &raw mut self.list[1],
            h_addrtype: INET,
            h_length: 4,
            h_addr_list: self.list.as_mut_ptr(),
        }
    }
}

/// # Safety
///
/// `name` must be null or a C string.
unsafe fn by_name(name: *const c_char, family: c_int) -> Option<Found> {
    // SAFETY: the caller vouches for it, and null has no address.
    unsafe {
        let ip = address_of(name).filter(|_| family == INET)?;
        Some((CStr::from_ptr(name).to_string_lossy().into(), ip))
    }
}

/// # Safety
///
/// `addr` must be null, or point to `len` bytes.
unsafe fn by_address(addr: *const c_void, len: u32, family: c_int) -> Option<Found> {
    let is_v4 = family == INET && len == 4 && !addr.is_null();
    // SAFETY: there are four bytes.
    let ip = is_v4.then(|| Ipv4Addr::from(unsafe { addr.cast::<[u8; 4]>().read() }))?;
    Some((name_of(ip.into())?, ip))
}

/// The result of a call that is not reentrant. It lasts until the thread's next.
fn keep(found: Found) -> *mut c::hostent {
    thread_local! {
        static LAST: UnsafeCell<(Entry, Option<c::hostent>)> =
            const { UnsafeCell::new((Entry::EMPTY, None)) };
    }
    // SAFETY: it is this thread's, and the program may not use the last result any more.
    let (entry, host) = LAST.with(|last| unsafe { &mut *last.get() });
    host.insert(entry.fill(found))
}

/// Where a reentrant call leaves its result: the entry, a buffer and its size, the pointer that
/// says whether there is an entry, and `h_errno`.
type Out = (*mut c::hostent, *mut c_char, usize, *mut *mut c::hostent, *mut c_int);

/// # Safety
///
/// All of the pointers must be valid.
unsafe fn give(found: Found, (host, buffer, room, result, error): Out) -> c_int {
    let padding = buffer.align_offset(align_of::<Entry>());
    // SAFETY: the caller vouches for the pointers, and the entry is aligned within the buffer.
    unsafe {
        if room < padding + size_of::<Entry>() {
            (*result, *error) = (ptr::null_mut(), NETDB_INTERNAL);
            sys::set_errno(sys::ERANGE);
            return sys::ERANGE;
        }
        let entry = buffer.add(padding).cast::<Entry>();
        entry.write(Entry::EMPTY);
        host.write((*entry).fill(found));
        (*result, *error) = (host, 0);
    }
    0
}

/// Defines a look-up in both its forms.
macro_rules! look_ups {
    ($($plain:ident, $reentrant:ident($($arg:ident: $type:ty),*) = $find:expr;)*) => {$(
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        unsafe extern "C" fn $plain($($arg: $type),*) -> *mut c::hostent {
            // SAFETY: the program vouches for its arguments.
            unsafe {
                $find.map_or_else(|| real!($plain: fn($($type),*) -> *mut c::hostent)($($arg),*), keep)
            }
        }

        #[cfg_attr(preloaded, unsafe(no_mangle))]
        unsafe extern "C" fn $reentrant(
            $($arg: $type,)*
            host: *mut c::hostent,
            buffer: *mut c_char,
            room: usize,
            result: *mut *mut c::hostent,
            error: *mut c_int,
        ) -> c_int {
            // SAFETY: the program vouches for its arguments.
            unsafe {
                let real = real!($reentrant: fn(
                    $($type,)* *mut c::hostent, *mut c_char, usize, *mut *mut c::hostent, *mut c_int
                ) -> c_int);
                match $find {
                    Some(found) => give(found, (host, buffer, room, result, error)),
                    None => real($($arg,)* host, buffer, room, result, error),
                }
            }
        }
    )*};
}

look_ups! {
    gethostbyname, gethostbyname_r(name: *const c_char) = by_name(name, INET);
    gethostbyname2, gethostbyname2_r(name: *const c_char, family: c_int) = by_name(name, family);
    gethostbyaddr, gethostbyaddr_r(addr: *const c_void, len: u32, family: c_int) =
        by_address(addr, len, family);
}
