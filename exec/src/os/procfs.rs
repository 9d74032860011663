//! What `/proc` says of threads and processes.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::Pid;

/// A thread, with its files held open.
pub(crate) struct Task {
    folder: String,
    stat: File,
    schedstat: File,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    Running,
    /// In a wait that no signal ends. That is brief, unless it follows a `vfork`.
    Uninterruptible,
    /// With how often it has been run.
    Asleep(u64),
    Gone,
}

/// What could end a thread's sleep.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Blockage {
    /// Only a signal, or the end of a child.
    Dormant,
    /// Only a signal, or the coordinator, through a channel's pipe.
    Channel,
    /// A child that runs in its memory, until that starts a program.
    Vfork,
    /// Another thread.
    Futex,
    /// Whoever writes to a descriptor that it reads.
    Read,
    /// Something that may come from outside the run.
    Other,
    /// Whoever writes verbsim's own standard input.
    Input,
    /// The real clock.
    Timed,
}

fn read<'a>(file: &File, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    file.read_at(buffer, 0).ok().map(|len| &buffer[..len])
}

/// The fields after a thread's name, which may hold anything.
fn after_name(stat: &[u8]) -> Option<&[u8]> {
    stat.get(stat.iter().rposition(|byte| *byte == b')')? + 2..)
}

fn field<T: std::str::FromStr>(text: &[u8], index: usize) -> Option<T> {
    str::from_utf8(text).ok()?.split_ascii_whitespace().nth(index)?.parse().ok()
}

impl Task {
    pub fn open(pid: Pid, tid: Pid) -> io::Result<Self> {
        let folder = format!("/proc/{pid}/task/{tid}");
        let [stat, schedstat] =
            ["stat", "schedstat"].map(|name| File::open(format!("{folder}/{name}")));
        Ok(Self { stat: stat?, schedstat: schedstat?, folder })
    }

    /// The state is read first. So if two looks give the same count, it slept all the while.
    pub fn activity(&self) -> Activity {
        let state =
            read(&self.stat, &mut [0; 64]).and_then(|stat| after_name(stat)?.first().copied());
        match state {
            None | Some(b'Z' | b'X') => Activity::Gone,
            Some(b'R') => Activity::Running,
            Some(b'D') => Activity::Uninterruptible,
            Some(_) => self.schedule_figure(2).map_or(Activity::Gone, Activity::Asleep),
        }
    }

    fn schedule_figure(&self, index: usize) -> Option<u64> {
        field(read(&self.schedstat, &mut [0; 64])?, index)
    }

    pub fn processor_time(&self) -> Duration {
        Duration::from_nanos(self.schedule_figure(0).unwrap_or_default())
    }

    /// `None` if it is on its way to sleep, but not there yet.
    pub fn blockage(&self) -> Option<Blockage> {
        let mut buffer = [0; 256];
        let file = File::open(format!("{}/syscall", self.folder)).ok();
        let text = file.and_then(|file| str::from_utf8(read(&file, &mut buffer)?).ok());
        let input = |folder: &str| fs::read_link(format!("{folder}/fd/0")).ok();
        match text.map_or(Some(Blockage::Other), blockage_in)? {
            Blockage::Input if input(&self.folder) != input("/proc/self") => Some(Blockage::Other),
            blockage => Some(blockage),
        }
    }
}

fn blockage_in(text: &str) -> Option<Blockage> {
    let number: i64 = field(text.as_bytes(), 0)?;
    let argument = |index: usize| {
        let word = text.split(' ').nth(index + 1).and_then(|word| word.strip_prefix("0x"));
        word.and_then(|word| u64::from_str_radix(word, 16).ok()).unwrap_or_default()
    };
    let timed_if = |timed: bool, otherwise| if timed { Blockage::Timed } else { otherwise };
    Some(match number {
        libc::SYS_pause | libc::SYS_rt_sigsuspend | libc::SYS_wait4 | libc::SYS_waitid => {
            Blockage::Dormant
        }
        libc::SYS_vfork | libc::SYS_clone | libc::SYS_clone3 => Blockage::Vfork,
        libc::SYS_futex => timed_if(argument(3) != 0, Blockage::Futex),
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep => Blockage::Timed,
        libc::SYS_poll => timed_if(argument(2) as i32 >= 0, Blockage::Other),
        libc::SYS_ppoll | libc::SYS_rt_sigtimedwait => timed_if(argument(2) != 0, Blockage::Other),
        libc::SYS_select | libc::SYS_pselect6 => timed_if(argument(4) != 0, Blockage::Other),
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => {
            timed_if(argument(3) as i32 >= 0, Blockage::Other)
        }
        libc::SYS_read if argument(0) == 0 => Blockage::Input,
        libc::SYS_read => Blockage::Read,
        _ => Blockage::Other,
    })
}

pub(crate) fn threads_of(pid: Pid) -> Vec<Pid> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Oldest first.
pub(crate) fn children_of(pid: Pid, tid: Pid) -> io::Result<Vec<Pid>> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{tid}/children"))?;
    Ok(list.split_ascii_whitespace().filter_map(|child| child.parse().ok()).collect())
}

pub(crate) fn parent_of(pid: Pid) -> Option<Pid> {
    field(after_name(&fs::read(format!("/proc/{pid}/stat")).ok()?)?, 1)
}

/// The last part of the name that a program was started by.
pub(crate) fn name_of(pid: Pid) -> String {
    let arguments = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let path = arguments.split(|byte| *byte == 0).next().unwrap_or_default();
    let name = path.rsplit(|byte| *byte == b'/').next().filter(|name| !name.is_empty());
    String::from_utf8_lossy(name.unwrap_or(b"program")).into_owned()
}
