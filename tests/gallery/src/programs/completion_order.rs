//! A client takes its first completion for the request's, and its second for the reply.
//!
//! The request did leave before the reply came. But the send and receive queues complete in no
//! mutual order, even on one CQ.

use crate::setup::*;

pub fn client(host: &Host, fixed: bool) -> Outcome {
    let (cq, link) = host.link(1)?;
    link.send(b"ping")?;
    let (first, second) = (cq.wait()?.ok()?, cq.wait()?.ok()?);

    // BUG: the reply may be either.
    let reply = if fixed && first.is_recv() { first } else { second };

    ensure(reply.bytes() == b"pong", format!("the reply is a {} completion", reply.wc.opcode))
}

pub fn server(host: &Host, _: bool) -> Outcome {
    let (cq, link) = host.link(1)?;
    cq.wait()?.ok()?;
    link.send(b"pong")?;
    cq.wait()?.ok()?;
    Ok(())
}
