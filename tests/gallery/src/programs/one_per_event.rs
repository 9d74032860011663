//! An event loop takes one completion each time that it wakes.
//!
//! A burst of completions raises one event. The rest wait for the loop's timer, so nothing is lost
//! and nothing hangs: some requests just take 10 ms.

use crate::setup::*;

const REQUESTS: usize = 4;
const TICK: Duration = Duration::from_millis(10);

pub fn server(host: &Host, fixed: bool) -> Outcome {
    let channel = host.create_completion_channel()?;
    let cq = channel.create_cq(CQ_SIZE)?;
    cq.arm(Notify::Any)?;
    let _link = host.connect(&cq, REQUESTS)?;
    let mut served = 0;
    while served < REQUESTS {
        host.wait(&[&channel], Some(host.now() + TICK))?;
        if channel.poll_event()?.is_some() {
            cq.arm(Notify::Any)?;
        }
        while let Some(request) = cq.poll_one()? {
            request.ok()?;
            served += 1;
            if !fixed {
                break; // BUG: the others' event has been spent.
            }
        }
    }
    Ok(())
}

pub fn client(host: &Host, _: bool) -> Outcome {
    let (cq, link) = host.link(0)?;
    host.sleep(Duration::from_micros(100))?; // Prepares its requests.
    for _ in 0..REQUESTS {
        link.send(b"request")?;
        cq.wait()?.ok()?;
    }
    Ok(())
}
