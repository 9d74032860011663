//! The smallest useful simulation, once for each seed: a server, and two clients that make a round
//! trip each.

use anyhow::Result;
use verbsim_sim::Sim;
use verbsim_verbs::{Buffer, CompletionQueue, QpInit, QpType, QueuePair, SendRequest};

use super::Tally;
use crate::sample::{SIZE, Timed, check, cpu_time, message};

const DEPTH: u32 = 4;

struct Host<const QPS: usize> {
    cq: CompletionQueue,
    qps: [QueuePair; QPS],
    buffers: [Buffer; 2],
}

fn host<const QPS: usize>(sim: &Sim, name: &str) -> Result<Host<QPS>> {
    let ctx = sim.context(name)?;
    let (pd, cq) = (ctx.alloc_pd()?, ctx.create_cq(2 * DEPTH * QPS as u32)?);
    let init = QpInit::new(QpType::Rc, &cq).depth(DEPTH, DEPTH);
    let qps = std::array::from_fn(|_| pd.create_qp(init).expect("the device has room"));
    let buffers = pd.alloc_buffers(2, SIZE)?.try_into().expect("two buffers");
    Ok(Host { cq, qps, buffers })
}

fn serve(cq: &CompletionQueue, qps: &[QueuePair; 2]) -> Result<()> {
    for _ in 0..4 {
        let done = cq.wait()?.ok()?;
        if done.is_recv() {
            qps[done.tag as usize].post_send(SendRequest::send(done.buffers))?;
        }
    }
    Ok(())
}

fn ask(client: Host<1>, number: u64, answers: &Tally) -> Result<()> {
    let Host { cq, qps: [qp], buffers: [mut question, answer] } = client;
    qp.post_recv(answer, 0)?;
    question.set(&message(number));
    qp.post_send(SendRequest::send(question))?;
    for _ in 0..2 {
        let done = cq.wait()?.ok()?;
        if done.is_recv() {
            check(number, done.bytes());
            answers.add(1);
        }
    }
    Ok(())
}

/// Says whether both clients got their answers.
fn simulate(seed: u64) -> Result<bool> {
    let mut sim = Sim::builder().seed(seed).build()?;
    let Host { cq, qps, buffers } = host::<2>(&sim, "server")?;
    let clients = [("first", host::<1>(&sim, "first")?), ("second", host(&sim, "second")?)];
    for (tag, (buffer, (_, client))) in buffers.into_iter().zip(&clients).enumerate() {
        qps[tag].connect(&client.qps[0].address()?)?;
        client.qps[0].connect(&qps[tag].address()?)?;
        qps[tag].post_recv(buffer, tag as u64)?;
    }
    let answers = Tally::default();
    sim.host("server", move |_| serve(&cq, &qps));
    for (number, (name, client)) in (0..).zip(clients) {
        let answers = answers.clone();
        sim.host(name, move |_| ask(client, number, &answers));
    }
    sim.run()?;
    Ok(answers.get() == 2)
}

pub fn seeds(count: u64) -> Result<Timed> {
    cpu_time(|| (1..=count).map(|seed| simulate(seed).map(u64::from)).sum())
}
