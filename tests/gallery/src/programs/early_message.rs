//! A server refuses a message on a connection that it has not yet seen established.
//!
//! The client may send as soon as it has the server's reply. The server's `ESTABLISHED` takes
//! another way, through the kernel, and can come later than the data.

use crate::setup::*;

pub fn server(host: &Host, fixed: bool) -> Outcome {
    let session = host.accept(1)?;
    let login = session.cq.wait()?.ok()?;
    let event = session.events.poll_event()?;
    if event.is_none_or(|event| event.kind != CmEventKind::Established) {
        if fixed {
            session.id.notify_established()?;
            session.events.expect(CmEventKind::Established)?;
        } else {
            // BUG: the client has done nothing wrong.
            return Err("a message came before ESTABLISHED".into());
        }
    }
    ensure(login.bytes() == b"login", "the first message is no login")?;
    Ok(host.barrier()?)
}

pub fn client(host: &Host, _: bool) -> Outcome {
    let session = host.dial(0)?;
    session.link.send(b"login")?;
    session.cq.wait()?.ok()?;
    Ok(host.barrier()?)
}
