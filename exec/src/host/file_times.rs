//! Files' times. The disk keeps real ones, and a program is shown the simulated time at which the run
//! changed each file.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use verbsim_dropin::protocol::pace::{EPOCH, SECOND};

use crate::timekeeper::Timekeeper;

/// Nanoseconds since 1970.
type Stamp = i128;

/// Files from before the run must look older than it. Those from after this, by the real calendar,
/// are squeezed into the day that follows it, in their order.
const EVE: Stamp = (EPOCH - 86_400 * SECOND) as Stamp;
const SQUEEZE: Stamp = 1 << 14;

pub(crate) struct FileTimes {
    clock: Rc<Timekeeper>,
    /// When the run really began.
    began: Stamp,
    /// By device and inode.
    changes: RefCell<BTreeMap<(u64, u64), Change>>,
}

#[derive(Clone, Copy)]
struct Change {
    at: Stamp,
    /// Whether it set the file's times, which are then shown as they are.
    set_times: bool,
}

/// When a file was last read, written and changed, in seconds and nanoseconds.
type Times = [[i64; 2]; 3];

fn stamp([seconds, nanos]: [i64; 2]) -> Stamp {
    Stamp::from(seconds) * Stamp::from(SECOND) + Stamp::from(nanos)
}

fn split(stamp: Stamp) -> [i64; 2] {
    [stamp.div_euclid(SECOND.into()) as i64, stamp.rem_euclid(SECOND.into()) as i64]
}

fn real_time(clock: libc::clockid_t) -> Stamp {
    crate::os::traps::read_clock(clock).as_nanos() as Stamp
}

impl FileTimes {
    pub fn new(clock: Rc<Timekeeper>) -> Self {
        // Files are stamped by this clock, or a finer one.
        Self { clock, began: real_time(libc::CLOCK_REALTIME_COARSE), changes: RefCell::default() }
    }

    pub fn note(&self, file: &Metadata, set_times: bool) {
        // Each change is later than the one before it, as programs that compare times expect.
        let at = Stamp::from(EPOCH + self.clock.stamp());
        self.changes.borrow_mut().insert((file.dev(), file.ino()), Change { at, set_times });
    }

    pub fn touch(&self, file: &Metadata) {
        self.note(file, false);
    }

    pub fn touch_folder_of(&self, path: &Path) {
        path.parent().and_then(|it| fs::metadata(it).ok()).inspect(|folder| self.touch(folder));
    }

    /// Whether a file has not changed since before the run.
    pub fn is_older(&self, file: &Metadata) -> bool {
        stamp([file.ctime(), file.ctime_nsec()]) < self.began
    }

    /// For a call that has made, changed or removed what is at `path`.
    pub fn touch_path(&self, path: &Path, sets_times: bool) {
        fs::symlink_metadata(path).iter().for_each(|file| self.note(file, sets_times));
        self.touch_folder_of(path);
    }

    /// What to show for a file's real times. Reading a file does not change them.
    pub fn show(&self, file: (u64, u64), real: Times) -> Times {
        let [read, written, changed] = real.map(stamp);
        let aged = |real: Stamp| real.min(EVE + (real - EVE) / SQUEEZE);
        if changed < self.began {
            return [written, written, changed].map(aged).map(split);
        }
        // Something that makes no call that is caught may have changed it, or something outside.
        let unseen =
            || Change { at: (EPOCH + self.clock.time().as_nanos()).into(), set_times: false };
        match *self.changes.borrow_mut().entry(file).or_insert_with(unseen) {
            Change { at, set_times: true } => {
                let has_been_read = (self.began..=real_time(libc::CLOCK_REALTIME)).contains(&read);
                [if has_been_read { at } else { read }, written, at]
            }
            Change { at, .. } if written < self.began => [aged(written), aged(written), at],
            Change { at, .. } => [at; 3],
        }
        .map(split)
    }
}
