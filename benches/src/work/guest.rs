//! Work for this binary to do as an unmodified program, under `verbsim exec`.

use std::io::{Read, Write, pipe};
use std::process::Command;
use std::sync::{Condvar, Mutex, RwLock};
use std::thread;

use anyhow::{Result, ensure};
use verbsim_verbs::{QpInit, QpType, ibverbs};

use crate::sample::{Timed, cpu_time};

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
