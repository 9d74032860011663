//! What one run of some work measured, and the messages that all work sends. The peers share it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use cpu_time::ProcessTime;

/// The bytes of a small message.
pub const SIZE: usize = 64;

/// The message of this number.
pub fn message(number: u64) -> [u8; SIZE] {
    let mut message = [0x5A; SIZE];
    message[..8].copy_from_slice(&number.to_le_bytes());
    message
}

/// Panics unless these bytes are the message of this number.
pub fn check(number: u64, bytes: &[u8]) {
    assert_eq!(bytes, message(number), "message {number} is missing or damaged");
}

/// Does so many units of work, and says how many it saw done.
pub type Work = fn(u64) -> Result<Timed>;

#[derive(Debug, Clone, Copy)]
pub struct Timed {
    pub done: u64,
    pub time: Duration,
}

/// Times `work`, which gives the units that it saw done, in the process's CPU time.
pub fn cpu_time(work: impl FnOnce() -> Result<u64>) -> Result<Timed> {
    let start = ProcessTime::now();
    Ok(Timed { done: work()?, time: start.elapsed() })
}

/// Runs the work that `args` name as `NAME COUNT`, and prints the units done, the nanoseconds and
/// the peak bytes.
pub fn serve(works: &[(&str, Work)], args: &[String]) -> Result<()> {
    let names: Vec<_> = works.iter().map(|(name, _)| *name).collect();
    let usage = || format!("expected NAME COUNT, where NAME is one of {}", names.join(", "));
    let [name, count] = args else { bail!(usage()) };
    let (_, work) = works.iter().find(|(known, _)| known == name).with_context(usage)?;
    let Timed { done, time } = work(count.parse().with_context(usage)?)?;
    println!("{done} {} {}", time.as_nanos(), peak_bytes()?);
    Ok(())
}

/// The most memory that was ever resident, less the code, of which the kernel maps more or less by
/// chance.
fn peak_bytes() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = |field: &str| -> Result<u64> {
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        Ok(value.with_context(|| format!("/proc/self/status has no {field}"))?.trim().parse()?)
    };
    Ok(kib("VmHWM:")?.saturating_sub(kib("RssFile:")?) << 10)
}
