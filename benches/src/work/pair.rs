//! Two host programs on one RC connection.

use std::time::Duration;

use anyhow::{Result, ensure};
use verbsim_sim::Sim;
use verbsim_verbs::{
    Access, Buffer, CompletionQueue, Mtu, ProtectionDomain, QpInit, QpType, QueuePair, SendRequest,
    WcStatus,
};

use super::{MIB, Tally, run_cleanly};
use crate::sample::{SIZE, Timed, check, cpu_time, message};

const WINDOW: usize = 64;
const HOUR: Duration = Duration::from_secs(3600);

struct End {
    pd: ProtectionDomain,
    cq: CompletionQueue,
    qp: QueuePair,
    buffers: Vec<Buffer>,
}

/// Hosts `a` and `b`, connected, each with twice the window of receives posted.
fn connected() -> Result<(Sim, [End; 2])> {
    let sim = Sim::builder().mtu(Mtu::Mtu4096).timeout(2 * HOUR).build()?;
    let end = |host| -> Result<End> {
        let ctx = sim.context(host)?;
        let (pd, cq) = (ctx.alloc_pd()?, ctx.create_cq(4 * WINDOW as u32)?);
        let qp =
            pd.create_qp(QpInit::new(QpType::Rc, &cq).depth(WINDOW as u32, 2 * WINDOW as u32))?;
        Ok(End { cq, qp, buffers: pd.alloc_buffers(3 * WINDOW, SIZE)?, pd })
    };
    let mut ends = [end("a")?, end("b")?];
    let addresses = [ends[1].qp.address()?, ends[0].qp.address()?];
    for (end, peer) in ends.iter_mut().zip(addresses) {
        end.qp.connect(&peer)?;
        for buffer in end.buffers.split_off(WINDOW) {
            end.qp.post_recv(buffer, 0)?;
        }
    }
    Ok((sim, ends))
}

/// One end's part: it keeps its sends within `lead` of its receives.
#[derive(Debug, Clone, Copy)]
struct Part {
    sends: u64,
    receives: u64,
    lead: u64,
}

/// Plays a part, and gives the messages that it received.
fn exchange(mut end: End, part: Part) -> Result<u64> {
    let (mut posted, mut sent, mut received, mut batch) = (0, 0, 0, Vec::new());
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    while sent < part.sends || received < part.receives {
        while posted < part.sends.min(received + part.lead)
            && let Some(mut buffer) = end.buffers.pop()
        {
            buffer.set(&message(posted));
            sends.push(SendRequest::send(buffer));
            posted += 1;
        }
        end.qp.post_sends(&mut sends)?;
        end.cq.poll(&mut batch)?;
        for done in &mut batch {
            ensure!(done.status() == WcStatus::Success, "a request failed with {}", done.status());
            if done.is_recv() {
                check(received, done.bytes());
                receives.push((std::mem::take(&mut done.buffers), 0));
                received += 1;
            } else {
                end.buffers.extend(done.buffers.pop());
                sent += 1;
            }
        }
        batch.clear();
        end.qp.post_recvs(&mut receives)?;
    }
    Ok(received)
}

/// Counts what `a` receives.
fn converse(a: Part, b: Part) -> Result<Timed> {
    let (mut sim, [first, second]) = connected()?;
    let delivered = Tally::default();
    let tally = delivered.clone();
    sim.host("a", move |_| exchange(first, a).map(|received| tally.add(received)));
    sim.host("b", move |_| exchange(second, b).map(drop));
    cpu_time(|| run_cleanly(&mut sim).map(|()| delivered.get()))
}

pub fn stream(count: u64) -> Result<Timed> {
    let receiver = Part { sends: 0, receives: count, lead: 0 };
    converse(receiver, Part { sends: count, receives: 0, lead: count })
}

pub fn ping_pong(count: u64) -> Result<Timed> {
    let echo = Part { sends: count, receives: count, lead: 0 };
    converse(Part { lead: 1, ..echo }, echo)
}

/// WRITEs of 1 MiB from one buffer to one region, as the memcpy copies.
pub fn write(count: u64) -> Result<Timed> {
    let (mut sim, [writer, target]) = connected()?;
    let region = target.pd.alloc_region(MIB, Access::LOCAL_WRITE | Access::REMOTE_WRITE)?;
    let delivered = Tally::default();
    let tally = delivered.clone();
    sim.host("a", move |_| -> Result<()> {
        let pattern: Vec<u8> = (0..MIB).map(|index| (index % 251) as u8).collect();
        let mut buffer = writer.pd.buffer_from(&pattern)?;
        for number in 1..=count {
            // A stamp that moves through the packets shows that each WRITE really lands.
            let offset = number as usize * 4104 % MIB;
            buffer[offset..][..8].copy_from_slice(&number.to_ne_bytes());
            writer.qp.post_send(SendRequest::write(buffer, region.remote()))?;
            buffer = writer.cq.wait()?.ok()?.buffers.pop().expect("the buffer comes back");
            tally.add(u64::from(region.load(offset) == number));
        }
        ensure!(region.to_vec() == *buffer, "the region differs from what was written");
        Ok(())
    });
    cpu_time(|| run_cleanly(&mut sim).map(|()| delivered.get()))
}

/// Simulations in which one host busy-polls for an hour, until the other sends a message.
pub fn idle_hours(count: u64) -> Result<Timed> {
    let hour = || {
        let (mut sim, [poller, sleeper]) = connected()?;
        sim.host("a", |_| exchange(poller, Part { sends: 0, receives: 1, lead: 0 }).map(drop));
        sim.host("b", |ctx| {
            ctx.sleep(HOUR)?;
            exchange(sleeper, Part { sends: 1, receives: 0, lead: 1 }).map(drop)
        });
        run_cleanly(&mut sim)?;
        Ok(u64::from(sim.stats().now >= verbsim_verbs::Instant::ZERO + HOUR))
    };
    cpu_time(|| (0..count).map(|_| hour()).sum())
}
