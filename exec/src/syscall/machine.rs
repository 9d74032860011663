//! What a machine would tell of itself and of a program's use of it, in a form that the seed fixes.

use verbsim_dropin::protocol::pace::{EPOCH, SECOND, UPTIME};

use super::clock::Timeval;
use super::prelude::*;
use super::transfer;
use crate::host::uuid;
use crate::ip;
use crate::process::Memlock;

/// The unit of `times` and of `/proc`.
const TICK: u64 = SECOND / 100;

pub(super) fn getrandom(thread: &Thread, [into, len, flags, ..]: Args) -> Outcome {
    if flags as c_uint & !(GRND_NONBLOCK | GRND_RANDOM | GRND_INSECURE) != 0 {
        return Err(INVALID);
    }
    transfer::fill(thread, &[[into, len]], true)
}

/// The processor that a thread seems to run on: the first that it may.
pub(super) fn processor(thread: &Thread) -> u32 {
    let allowed = rustix::thread::sched_getaffinity(rustix::process::Pid::from_raw(thread.tid()));
    let first = allowed
        .ok()
        .and_then(|set| (0..rustix::thread::CpuSet::MAX_CPU).find(|cpu| set.is_set(*cpu)));
    first.unwrap_or(0) as u32
}

pub(super) fn getcpu(thread: &Thread, [cpu, node, ..]: Args) -> Outcome {
    thread.memory().write_optional(cpu, &processor(thread))?;
    thread.memory().write_optional(node, &0u32)?;
    DONE
}

/// A `rusage` with this much user time, and nothing else.
pub(super) fn usage(time: Duration) -> [Timeval; 9] {
    std::array::from_fn(|index| if index == 0 { Timeval::of(time) } else { Timeval::default() })
}

pub(super) fn getrusage(thread: &Thread, [who, into, ..]: Args) -> Outcome {
    thread.read_clock();
    thread.account_processor_time();
    let used = match who as c_int {
        RUSAGE_SELF => thread.process.group.times().own,
        RUSAGE_CHILDREN => thread.process.group.times().children,
        RUSAGE_THREAD => thread.task.processor_time(),
        _ => return Err(INVALID),
    };
    thread.memory().write(into, &usage(used))?;
    DONE
}

pub(super) fn times(thread: &Thread, [into, ..]: Args) -> Outcome {
    let now = thread.read_clock();
    thread.account_processor_time();
    let times = thread.process.group.times();
    thread.memory().write_optional(into, &[ticks(times.own), 0, ticks(times.children), 0])?;
    Ok(Reply::Value(((UPTIME + now) / TICK) as i64))
}

fn ticks(time: Duration) -> u64 {
    time.as_nanos() as u64 / TICK
}

/// The machine is idle, and all its memory is free.
pub(super) fn sysinfo(thread: &Thread, [into, ..]: Args) -> Outcome {
    let (real, uptime) = (rustix::system::sysinfo(), (UPTIME + thread.read_clock()) / SECOND);
    let (memory, swap, unit) = (real.totalram, real.totalswap, u64::from(real.mem_unit));
    let info = [uptime, 0, 0, 0, memory, memory, 0, 0, swap, swap, 1, 0, 0, unit];
    thread.memory().write(into, &info)?;
    DONE
}

pub(super) fn io_setup(thread: &Thread, _: Args) -> Outcome {
    thread.cannot_replay("uses the kernel's asynchronous I/O, which takes real time");
    thread.process.memory.forbid_moves(&thread.tracee)?;
    RESUME
}

/// `adjtimex` and `clock_adjtime` also tell the time.
pub(super) fn adjtimex(thread: &Thread, [a, b, ..]: Args) -> Outcome {
    const TIME: u64 = std::mem::offset_of!(timex, time) as u64;
    let at = if thread.number() == SYS_adjtimex { a } else { b };
    if thread.memory().read::<u32>(at)? != 0 {
        return Err(Abort::Errno(EPERM));
    }
    thread.memory().write_bytes(at, &[0; size_of::<timex>()])?;
    thread.memory().write(at + TIME, &Timeval::new(EPOCH + thread.read_clock()))?;
    DONE
}

/// Notes the opening of one of the kernel's files, if it shows what no seed fixes.
pub(super) fn note_unsteady(thread: &Thread, path: &[u8]) {
    const COUNTERS: &str = "vmstat schedstat sched io diskstats interrupts softirqs zoneinfo slabinfo \
        buddyinfo timer_list snmp netstat sockstat";
    let path = String::from_utf8_lossy(path);
    let name = path.rsplit('/').next().unwrap_or_default();
    let is_counter = COUNTERS.split(' ').any(|counter| counter == name);
    if path.starts_with("/proc/") && (is_counter || path.contains("/pressure/")) {
        thread.cannot_replay(&format!("read the real machine's {path}"));
    }
}

/// The text of a file of `/proc` that would differ from run to run. `real` reads the true one.
pub(super) fn steady_text(
    thread: &Thread,
    path: &str,
    real: impl FnOnce() -> Option<String>,
) -> Option<String> {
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
            ip::proc_net(&thread.run.ip, &thread.run.machine, &thread.process.host, name)?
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
        [_, "stat"] | [_, "task", _, "stat"] => steady_stat(thread, &real()?)?,
        ["self", "limits"] => each_line(real()?, &|line| {
            const NAME: &str = "Max locked memory";
            let Memlock { soft, hard } = thread.process.memlock();
            let show = |it| if it == RLIM_INFINITY { "unlimited".into() } else { format!("{it}") };
            line.starts_with(NAME)
                .then(|| format!("{NAME:26}{:21}{:21}bytes     ", show(soft), show(hard)))
        }),
        [_, "status"] | [_, "task", _, "status"] => each_line(real()?, &|line| {
            line.split_once(':')
                .filter(|(key, _)| key.ends_with("ctxt_switches"))
                .map(|it| format!("{}:\t0", it.0))
        }),
        _ => return None,
    })
}

/// A process's `stat`, without its real times, its faults and its processor.
fn steady_stat(thread: &Thread, text: &str) -> Option<String> {
    let (start, rest) = text.rsplit_once(") ")?;
    let of = thread.run.processes.find(start.split(' ').next()?.parse().ok()?);
    let field = |(text, number): (&str, u32)| match number {
        14 => of.as_ref().map_or(0, |of| ticks(of.0.group.times().own)).to_string(),
        22 => (UPTIME / TICK).to_string(),
        10..=17 | 39 | 42 => "0".into(),
        _ => text.into(),
    };
    Some(format!("{start}) {}", rest.split(' ').zip(3..).map(field).collect::<Vec<_>>().join(" ")))
}
