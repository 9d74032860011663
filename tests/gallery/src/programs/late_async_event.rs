//! A server whose receives are flushed looks once for the asynchronous event that says why.
//!
//! The adapter fails the queue pair here, and does raise `QP_FATAL`. But events and completions
//! have no mutual order, so the server may find none, and never start its recovery.

use crate::setup::*;

pub fn fabric(fabric: SimBuilder) -> SimBuilder {
    fabric.fault(Fault::qp_error("server").at(Duration::from_millis(50)))
}

pub fn server(host: &Host, fixed: bool) -> Outcome {
    let (cq, _link) = host.link(1)?;
    ensure(cq.wait()?.status() == WcStatus::Flushed, "an idle client has sent something")?;

    // BUG: without this wait, the event may still be on its way.
    if fixed {
        host.wait(&[&**host], Some(host.now() + Duration::from_millis(100)))?;
    }

    let reason = host.poll_async_event()?.map(|event| event.kind);
    ensure(reason == Some(AsyncEventKind::QpFatal), "a flush came before any asynchronous event")?;
    Ok(host.barrier()?)
}

pub fn client(host: &Host, _: bool) -> Outcome {
    let _link = host.connect(&host.create_cq(CQ_SIZE)?, 0)?;
    Ok(host.barrier()?)
}
