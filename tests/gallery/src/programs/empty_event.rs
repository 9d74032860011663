//! A server treats an event without a completion as a failure of the device.
//!
//! It rightly polls after arming. That poll can take the very completion that raised the event.

use crate::setup::*;

const REQUESTS: usize = 2;

pub fn server(host: &Host, fixed: bool) -> Outcome {
    let channel = host.create_completion_channel()?;
    let cq = channel.create_cq(CQ_SIZE)?;
    let _link = host.connect(&cq, REQUESTS)?;
    host.sleep(Duration::from_micros(50))?; // The rest of its start-up.
    let mut requests = Vec::new();
    loop {
        cq.arm(Notify::Any)?;
        while cq.poll(&mut requests)? > 0 {}
        if requests.len() == REQUESTS {
            return Ok(());
        }
        channel.wait_event()?;
        if !fixed {
            // BUG: an event says only that there may be something.
            ensure(cq.poll(&mut requests)? > 0, "an event came, and the CQ is empty")?;
        }
    }
}

pub fn client(host: &Host, _: bool) -> Outcome {
    let (cq, link) = host.link(0)?;
    for _ in 0..REQUESTS {
        link.send(b"request")?;
        cq.wait()?.ok()?;
        host.sleep(Duration::from_micros(200))?;
    }
    Ok(())
}
