//! Work for this binary to do as an unmodified program, under `verbsim exec`.

use std::io::{Read, Write, pipe};
use std::process::Command;
use std::sync::{Condvar, Mutex, RwLock};
use std::thread;

use anyhow::{Context as _, Result, ensure};
use verbsim_verbs::{Access, Notify, Payload, QpInit, QpType, SendRequest, ibverbs};

use crate::sample::{SIZE, Timed, check, cpu_time, message};

/// Two threads wake each other through a condition variable.
pub fn turns(count: u64) -> Result<Timed> {
    let (taken, changed) = (Mutex::new(0), Condvar::new());
    let play = |side: u64| {
        let mut taken = taken.lock().expect("no player panics");
        for turn in (side..count).step_by(2) {
            taken = changed.wait_while(taken, |taken| *taken != turn).expect("no player panics");
            *taken += 1;
            changed.notify_one();
        }
    };
    cpu_time(|| {
        thread::scope(|scope| drop((scope.spawn(|| play(1)), play(0))));
        Ok(*taken.lock().expect("no player panics"))
    })
}

/// The same through two pipes.
pub fn pipe_turns(count: u64) -> Result<Timed> {
    let ((mut calls, mut call), (mut answers, mut answer)) = (pipe()?, pipe()?);
    thread::spawn(
        move || while calls.read_exact(&mut [0]).and_then(|()| answer.write(&[0])).is_ok() {},
    );
    cpu_time(|| {
        let round =
            |_| call.write(&[0]).and_then(|_| answers.read(&mut [0])).map(|len| 2 * len as u64);
        Ok((0..count / 2).map(round).sum::<Result<_, _>>()?)
    })
}

pub fn turns_in_a_crowd(count: u64) -> Result<Timed> {
    beside_idle_threads(1000, || turns(count))
}

pub fn threads(count: u64) -> Result<Timed> {
    beside_idle_threads(count, || cpu_time(|| Ok(count)))
}

fn beside_idle_threads(count: u64, work: impl FnOnce() -> Result<Timed>) -> Result<Timed> {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let closed = gate.write();
        let start = |_| {
            thread::Builder::new().stack_size(64 << 10).spawn_scoped(scope, || drop(gate.read()))
        };
        let crowd = (0..count).map(start).collect::<Result<Vec<_>, _>>()?;
        thread::sleep(std::time::Duration::from_millis(1));
        let timed = work();
        drop(closed);
        // glibc takes quadratic time to clear up after threads that are not joined.
        ensure!(crowd.into_iter().all(|thread| thread.join().is_ok()), "a thread panicked");
        timed
    })
}

/// All are alive at once.
pub fn processes(count: u64) -> Result<Timed> {
    cpu_time(|| {
        let children = (0..count).map(|_| Command::new("sleep").arg("1").spawn());
        for mut child in children.collect::<Result<Vec<_>, _>>()? {
            ensure!(child.wait()?.success(), "a child failed");
        }
        Ok(count)
    })
}

pub fn queue_pairs(count: u64) -> Result<Timed> {
    cpu_time(|| {
        let ctx = ibverbs::Options::new().open()?;
        let (pd, cq) = (ctx.alloc_pd()?, ctx.create_cq(1)?);
        let qps = (0..count).map(|_| pd.create_qp(QpInit::new(QpType::Rc, &cq)));
        Ok(qps.collect::<Result<Vec<_>, _>>()?.len() as u64)
    })
}

pub fn regions(count: u64) -> Result<Timed> {
    cpu_time(|| {
        let pd = ibverbs::Options::new().open()?.alloc_pd()?;
        let regions = (0..count).map(|_| pd.alloc_region(4096, Access::REMOTE));
        Ok(regions.collect::<Result<Vec<_>, _>>()?.len() as u64)
    })
}

/// One thread asks and another answers. Each sleeps on its completion channel.
pub fn replies(count: u64) -> Result<Timed> {
    let ctx = ibverbs::Options::new().open()?;
    let pd = ctx.alloc_pd()?;
    let end = || -> Result<_> {
        let channel = ctx.create_completion_channel()?;
        let cq = channel.create_cq(8)?;
        let qp = pd.create_qp(QpInit::new(QpType::Rc, &cq).depth(4, 1).max_inline(SIZE as u32))?;
        Ok((qp, cq, channel))
    };
    let ends = [end()?, end()?];
    for (own, peer) in [(0, 1), (1, 0)] {
        ends[own].0.connect(&ends[peer].0.address()?)?;
        ends[own].0.post_recv(pd.alloc_buffer(SIZE)?, 0)?;
        ends[own].1.arm(Notify::Any)?;
    }
    let play = |asks: bool| -> Result<u64> {
        let ((qp, cq, channel), mut received, mut batch) =
            (&ends[usize::from(asks)], 0, Vec::new());
        let send = |number| qp.post_send(SendRequest::send(Payload::Inline(&message(number))));
        asks.then(|| send(0)).transpose()?;
        while received < count {
            channel.wait_event()?;
            cq.arm(Notify::Any)?;
            while cq.poll(&mut batch)? > 0 {}
            for done in batch.drain(..) {
                let done = done.ok()?;
                if done.is_recv() {
                    check(received, done.bytes());
                    qp.post_recv(done.buffers, 0)?;
                    let next = received + u64::from(asks);
                    received += 1;
                    (next < count).then(|| send(next)).transpose()?;
                }
            }
        }
        Ok(received)
    };
    cpu_time(|| {
        thread::scope(|scope| {
            let (server, answered) = (scope.spawn(|| play(false)), play(true));
            server.join().ok().context("the server panicked")?.and(answered)
        })
    })
}
