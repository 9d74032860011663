//! The smallest useful simulation, once for each seed: a server, and two clients that make a round
//! trip each.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use verbsim_sim::Sim;
use verbsim_verbs::{Context, QpAddress, QpInit, QpType, SendRequest};

use super::await_some;
use crate::sample::{SIZE, Timed, check, cpu_time, message};

const DEPTH: u32 = 4;
/// Each wait for an address lasts about as long as the other end's calls.
const STEP: Duration = Duration::from_micros(250);

/// What a client and the server tell each other out of band.
#[derive(Debug, Default)]
struct Line {
    client: Cell<Option<QpAddress>>,
    server: Cell<Option<QpAddress>>,
    answered: Cell<bool>,
}

fn serve(ctx: &Context, lines: &[Line; 2]) -> Result<()> {
    let (pd, cq) = (ctx.alloc_pd()?, ctx.create_cq(4 * DEPTH)?);
    let create = || pd.create_qp(QpInit::new(QpType::Rc, &cq).depth(DEPTH, DEPTH));
    let qps = [create()?, create()?];
    for (index, buffer) in pd.alloc_buffers(2, SIZE)?.into_iter().enumerate() {
        let (qp, line) = (&qps[index], &lines[index]);
        qp.connect(&await_some(ctx, STEP, || line.client.get())?)?;
        qp.post_recv(buffer, index as u64)?;
        line.server.set(Some(qp.address()?));
    }
    for _ in 0..4 {
        let done = cq.wait()?.ok()?;
        if done.is_recv() {
            qps[done.tag as usize].post_send(SendRequest::send(done.buffers))?;
        }
    }
    Ok(())
}

fn ask(ctx: &Context, line: &Line, number: u64) -> Result<()> {
    let (pd, cq) = (ctx.alloc_pd()?, ctx.create_cq(2 * DEPTH)?);
    let qp = pd.create_qp(QpInit::new(QpType::Rc, &cq).depth(DEPTH, DEPTH))?;
    let [mut question, answer] = pd.alloc_buffers(2, SIZE)?.try_into().expect("two buffers");
    line.client.set(Some(qp.address()?));
    qp.connect(&await_some(ctx, STEP, || line.server.get())?)?;
    qp.post_recv(answer, 0)?;
    question.set(&message(number));
    qp.post_send(SendRequest::send(question))?;
    for _ in 0..2 {
        let done = cq.wait()?.ok()?;
        if done.is_recv() {
            check(number, done.bytes());
            line.answered.set(true);
        }
    }
    Ok(())
}

/// Says whether both clients got their answers.
fn simulate(seed: u64) -> Result<bool> {
    let mut sim = Sim::builder().seed(seed).build()?;
    let lines = Rc::<[Line; 2]>::default();
    let shared = lines.clone();
    sim.host("server", move |ctx| serve(&ctx, &shared));
    for (index, name) in ["first", "second"].into_iter().enumerate() {
        let shared = lines.clone();
        sim.host(name, move |ctx| ask(&ctx, &shared[index], index as u64));
    }
    sim.run()?;
    Ok(lines.iter().all(|line| line.answered.get()))
}

pub fn seeds(count: u64) -> Result<Timed> {
    cpu_time(|| (1..=count).map(|seed| simulate(seed).map(u64::from)).sum())
}
