//! A client has one CQ for both queues, and sizes it for one of them.
//!
//! This run is too quiet to fill it. A full window of requests and their replies would.

use crate::setup::*;

const WINDOW: u32 = 16;

pub fn client(host: &Host, fixed: bool) -> Outcome {
    // BUG: each request completes twice, as a send and as a receive.
    let cq = host.create_cq(if fixed { 2 * WINDOW } else { WINDOW })?;

    let init = QpInit::new(QpType::Rc, &cq).depth(WINDOW, WINDOW);
    let link = host.connect_with(init, &ConnectOptions::default(), 1)?;
    link.send(b"ping")?;
    cq.wait()?.ok()?;
    cq.wait()?.ok()?;
    Ok(())
}

pub fn server(host: &Host, _: bool) -> Outcome {
    let (cq, link) = host.link(1)?;
    cq.wait()?.ok()?;
    link.send(b"pong")?;
    cq.wait()?.ok()?;
    Ok(())
}
