//! The files of `/proc` that would differ from run to run. Text that the seed fixes stands in for them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, Mode};
use verbsim_dropin::protocol::pace::{EPOCH, SECOND, UPTIME};

use super::machine::{TICK, ticks};
use super::prelude::*;
use crate::host::uuid;
use crate::ip;
use crate::os::PAGE;
use crate::os::maps::{self, Area};
use crate::process::Memlock;

/// A stand-in is a nameless file with this mode, whose label is this and then the path.
const MODE: u32 = 0o644;
const LABEL: &str = "verbsim:";

/// Call it before a file that may show a process's mappings is opened.
pub(super) fn prepare(thread: &Thread, path: &[u8]) -> Result<()> {
    if [&b"maps"[..], b"pagemap", b"smaps_rollup"].iter().any(|end| path.ends_with(end)) {
        thread.process.memory.undo_moves(&thread.tracee)?;
    }
    Ok(())
}

/// A stand-in for the file at this path, if it needs one.
pub(super) fn open(thread: &Thread, path: &str) -> Option<io::Result<File>> {
    let make = |text: String| {
        let file =
            File::from(rustix::fs::memfd_create([LABEL, path].concat(), MemfdFlags::CLOEXEC)?);
        rustix::fs::fchmod(&file, Mode::from_raw_mode(MODE))?;
        file.write_all_at(text.as_bytes(), 0)?;
        thread.fresh_text.set(Some(file.metadata()?.ino()));
        Ok(file)
    };
    steady_text(thread, path).map(make)
}

/// Call it before a regular file is read. As in `/proc`, a stand-in that is read from its start again
/// has new text.
pub(super) fn refresh(
    thread: &Thread,
    file: &Metadata,
    [fd, _, _, offset, ..]: Args,
) -> Option<()> {
    let may_stand_in = file.nlink() == 0 && file.mode() == S_IFREG | MODE;
    (may_stand_in && thread.fresh_text.take() != Some(file.ino())).then_some(())?;
    let link = format!("/proc/{}/fd/{}", thread.tid(), fd as c_int);
    let name = fs::read_link(&link).ok()?;
    let path = name.to_str()?.strip_prefix("/memfd:")?.strip_prefix(LABEL)?;
    let start = match thread.number() {
        SYS_pread64 | SYS_preadv2 if offset != u64::MAX => offset,
        _ => procfs::position(thread.tid(), fd as c_int)?,
    };
    let path = path.strip_suffix(" (deleted)").filter(|_| start == 0)?;
    prepare(thread, path.as_bytes()).ok()?;
    let text = steady_text(thread, path)?;
    File::create(link).ok()?.write_all(text.as_bytes()).ok()
}

/// Notes the opening of one of the kernel's files, if it shows what no seed fixes.
pub(super) fn note_unsteady(thread: &Thread, path: &[u8]) {
    const COUNTERS: &str = "vmstat schedstat sched io diskstats interrupts softirqs zoneinfo slabinfo \
        buddyinfo timer_list snmp netstat sockstat pagemap numa_maps smaps_rollup";
    let path = String::from_utf8_lossy(path);
    let name = path.rsplit('/').next().unwrap_or_default();
    let is_counter = COUNTERS.split(' ').any(|counter| counter == name);
    let is_in_folder = ["/pressure/", "/sysvipc/", "/fdinfo/"].iter().any(|it| path.contains(it));
    if path.starts_with("/proc/") && (is_counter || is_in_folder) {
        thread.cannot_replay(&format!("read the real machine's {path}"));
    }
}

/// How this process reaches what a thread knows by a path in `/proc`.
pub(super) fn real_path(thread: &Thread, path: &str) -> String {
    let (pid, tid) = (thread.process.group.own_pid, thread.task.own_tid);
    let path = path.replacen("/thread-self/", &format!("/{pid}/task/{tid}/"), 1);
    format!("/proc/{}/root{}", thread.tid(), path.replacen("/self/", &format!("/{pid}/"), 1))
}

/// A process's memory.
#[derive(Clone, Copy)]
struct Pages {
    size: u64,
    code: u64,
    resident: u64,
}

fn steady_text(thread: &Thread, path: &str) -> Option<String> {
    let read = |path: &str| fs::read_to_string(real_path(thread, path)).ok();
    let real = || read(path);
    // The run's first process and its reapers share verbsim's memory, of which nothing is shown.
    let id = path.split('/').nth(2).and_then(|id| id.parse().ok());
    let is_helper = thread.run.namespace.is_some()
        && id.is_some_and(|id| thread.run.processes.find(id).is_none());
    let pages = || {
        let text = read(&format!("{}/statm", path.rsplit_once('/')?.0))?;
        let counts =
            text.split_whitespace().map(|it| if is_helper { Ok(0) } else { it.parse::<u64>() });
        let [size, _, _, code, _, data, _] =
            counts.flatten().collect::<Vec<_>>().try_into().ok()?;
        // All the private memory that it could write counts as resident.
        Some(Pages { size, code, resident: data })
    };
    let uptime = UPTIME + thread.time().as_nanos();
    let each_line = |text: String, change: &dyn Fn(&str) -> Option<String>| {
        text.lines().map(|line| change(line).unwrap_or_else(|| line.into()) + "\n").collect()
    };
    Some(match path.strip_prefix("/proc/")?.split('/').collect::<Vec<_>>()[..] {
        ["sys", "kernel", "random", "uuid"] => {
            let mut halves = [0; 2];
            thread.process.group.fill_random(bytemuck::bytes_of_mut(&mut halves));
            uuid(halves)
        }
        ["net", name] | [_, "net", name] => {
            let inode = |real| thread.run.inodes.show((socket_device(), real));
            ip::proc_net(&thread.run.ip, &thread.run.machine, (&thread.process.host, name), &inode)?
        }
        ["uptime"] => format!("{0}.{1:02} {0}.{1:02}\n", uptime / SECOND, uptime % SECOND / TICK),
        ["loadavg"] => format!("0.00 0.00 0.00 1/1 {}\n", thread.process.group.own_pid),
        // That is the rate of the time-stamp counter.
        ["cpuinfo"] => each_line(real()?, &|it| {
            it.starts_with("cpu MHz").then(|| "cpu MHz\t\t: 1000.000".into())
        }),
        ["meminfo"] => {
            let text = real()?;
            let total = text.split_whitespace().nth(1)?.to_owned();
            each_line(text, &|line| {
                let (key, _) = line.split_once(':').filter(|_| line.ends_with("kB"))?;
                let is_fixed =
                    key.ends_with("Total") || key.ends_with("size") || key == "CommitLimit";
                let size = if matches!(key, "MemFree" | "MemAvailable") { &total } else { "0" };
                (!is_fixed).then(|| format!("{:16}{size:>8} kB", format!("{key}:")))
            })
        }
        ["stat"] => each_line(real()?, &|line| match line.split(' ').next()? {
            "btime" => Some(format!("btime {}", (EPOCH - UPTIME) / SECOND)),
            "cpu" => Some(format!("cpu  0 0 0 {} 0 0 0 0 0 0", uptime / TICK)),
            key if key.starts_with("cpu") => {
                Some(format!("{key} 0 0 0 {} 0 0 0 0 0 0", uptime / TICK))
            }
            key => Some(format!("{key} 0")),
        }),
        [_, "stat"] | [_, "task", _, "stat"] => steady_stat(thread, &real()?, pages()?)?,
        [_, "statm"] | [_, "task", _, "statm"] => {
            let Pages { size, code, resident } = pages()?;
            format!("{size} {resident} 0 {code} 0 {resident} 0\n")
        }
        [_, "maps" | "smaps"] | [_, "task", _, "maps" | "smaps"] => {
            real().map(|text| steady_maps(thread, if is_helper { "" } else { &text }))?
        }
        ["self", "limits"] => each_line(real()?, &|line| {
            const NAME: &str = "Max locked memory";
            let Memlock { soft, hard } = thread.process.memlock();
            let show = |it| if it == RLIM_INFINITY { "unlimited".into() } else { format!("{it}") };
            line.starts_with(NAME)
                .then(|| format!("{NAME:26}{:21}{:21}bytes     ", show(soft), show(hard)))
        }),
        [_, "status"] | [_, "task", _, "status"] => {
            let resident = pages()?.resident * PAGE / 1024;
            each_line(real()?, &|line| match line.split_once(':')?.0 {
                key if key.ends_with("ctxt_switches") => Some(format!("{key}:\t0")),
                key @ ("VmHWM" | "VmRSS" | "RssAnon") => Some(format!("{key}:\t{resident:8} kB")),
                key @ ("RssFile" | "RssShmem" | "VmPTE" | "VmSwap") => {
                    Some(format!("{key}:\t{:8} kB", 0))
                }
                key if is_helper && key.starts_with("Vm") => Some(format!("{key}:\t{:8} kB", 0)),
                _ => None,
            })
        }
        _ => return None,
    })
}

/// A process's `stat`, without its real times, its faults and its processor.
fn steady_stat(thread: &Thread, text: &str, pages: Pages) -> Option<String> {
    let (start, rest) = text.rsplit_once(") ")?;
    let of = thread.run.processes.find(start.split(' ').next()?.parse().ok()?);
    let field = |(text, number): (&str, u32)| match number {
        14 => of.as_ref().map_or(0, |of| ticks(of.0.group.times().own)).to_string(),
        22 => (UPTIME / TICK).to_string(),
        23 => (pages.size * PAGE).to_string(),
        24 => pages.resident.to_string(),
        // These are addresses.
        26..=28 | 45..=51 if pages.size == 0 => "0".into(),
        10..=17 | 39 | 42 => "0".into(),
        _ => text.into(),
    };
    Some(format!("{start}) {}", rest.split(' ').zip(3..).map(field).collect::<Vec<_>>().join(" ")))
}

/// A process's `maps` or `smaps`, with the run's inode numbers and its notion of what is resident.
fn steady_maps(thread: &Thread, text: &str) -> String {
    /// Where the kernel puts a mapping's name.
    const COLUMN: usize = 72;
    let mut resident = 0;
    let mut change = |line: &str| {
        if let Some(Area { range, is_writable, is_shared, device, inode, name, .. }) =
            maps::parse(line.as_bytes())
        {
            resident = if is_writable && !is_shared { (range.end - range.start) / 1024 } else { 0 };
            // A segment of System V shows its id there.
            let name = name.to_str().filter(|name| inode != 0 && !name.starts_with("/SYSV"))?;
            let start = Vec::from_iter(line.split(' ').take(4)).join(" ");
            let start = format!("{start} {}", thread.run.inodes.show((device, inode)));
            return Some(format!("{start:COLUMN$} {name}"));
        }
        let (key, _) = line.split_once(':').filter(|_| line.ends_with("kB"))?;
        let size =
            if matches!(key, "Rss" | "Pss" | "Private_Dirty" | "Anonymous") { resident } else { 0 };
        (!key.ends_with("Size")).then(|| format!("{:16}{size:8} kB", format!("{key}:")))
    };
    text.lines().map(|line| change(line).unwrap_or_else(|| line.into()) + "\n").collect()
}

/// That of the file system which holds all sockets.
fn socket_device() -> u64 {
    let socket = std::os::unix::net::UnixDatagram::unbound();
    socket.and_then(|it| Ok(rustix::fs::fstat(it)?.st_dev)).unwrap_or_default()
}
