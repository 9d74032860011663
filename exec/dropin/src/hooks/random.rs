//! Randomness, which follows from the run's seed.

use std::ffi::{c_int, c_long, c_uint, c_void};
use std::sync::atomic::{AtomicU64, Ordering};

use super::clock::{self, CLOCK_REALTIME, SECOND};
use super::futex;
use crate::{link, sys};

static STATE: AtomicU64 = AtomicU64::new(0);

pub fn set_up(seed: u64) {
    STATE.store(seed, Ordering::Relaxed);
}

/// SplitMix64.
fn next() -> u64 {
    let x = STATE.fetch_add(0x9E37_79B9_7F4A_7C15, Ordering::Relaxed);
    let x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    x ^ (x >> 31)
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
pub unsafe extern "C" fn getrandom(into: *mut u8, len: usize, flags: c_uint) -> isize {
    // SAFETY: the caller has room for `len` bytes.
    unsafe {
        if len == 0 || link::enter_virtual().is_none() {
            let args = [into.expose_provenance(), len, flags as usize, 0, 0, 0];
            return futex::plain(sys::number::GETRANDOM, args) as isize;
        }
        for chunk in std::slice::from_raw_parts_mut(into, len).chunks_mut(8) {
            chunk.copy_from_slice(&next().to_le_bytes()[..chunk.len()]);
        }
    }
    len as isize
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn getentropy(into: *mut c_void, len: usize) -> c_int {
    const MOST: usize = 256;
    if len > MOST {
        return sys::fail(sys::EIO);
    }
    // SAFETY: the caller has room for `len` bytes.
    unsafe { getrandom(into.cast(), len, 0) }.min(0) as c_int
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn arc4random_buf(into: *mut u8, len: usize) {
    let mut done = 0;
    while done < len {
        // SAFETY: the caller has room for `len` bytes.
        done += unsafe { getrandom(into.add(done), len - done, 0) }.max(0) as usize;
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn arc4random() -> u32 {
    let mut bytes = [0; 4];
    // SAFETY: there is room for them.
    unsafe { arc4random_buf(bytes.as_mut_ptr(), bytes.len()) };
    u32::from_ne_bytes(bytes)
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn arc4random_uniform(bound: u32) -> u32 {
    let wide = u64::from(arc4random()) << 32 | u64::from(arc4random());
    ((u128::from(wide) * u128::from(bound)) >> 64) as u32
}

/// libstdc++'s `std::random_device`, which would ask the processor.
#[cfg_attr(preloaded, unsafe(export_name = "_ZNSt13random_device9_M_getvalEv"))]
extern "C" fn random_device(_: *mut c_void) -> u32 {
    arc4random()
}

/// Process ids differ from run to run, so a seed made of one is replaced. Any other is the
/// program's own business: two ends may well agree on theirs.
fn steady(seed: u32) -> u32 {
    let Some(now) = clock::now() else { return seed };
    let seconds = ((clock::origin(CLOCK_REALTIME) + now) / SECOND) as u32;
    if is_made_of(seed, sys::pid() as u32, seconds) { next() as u32 } else { seed }
}

fn is_made_of(seed: u32, pid: u32, time: u32) -> bool {
    let mixtures = [time.wrapping_mul(pid), time.wrapping_add(pid), time.wrapping_sub(pid)];
    seed == pid || mixtures.contains(&seed) || [pid, pid << 16].contains(&(seed ^ time))
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn srand48(seed: c_long) {
    // SAFETY: it takes any number, and uses the low 32 bits.
    unsafe { real!(srand48: fn(c_long))(steady(seed as u32).into()) }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn srandom(seed: c_uint) {
    // SAFETY: it takes any number.
    unsafe { real!(srandom: fn(c_uint))(steady(seed)) }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn srand(seed: c_uint) {
    srandom(seed);
}
