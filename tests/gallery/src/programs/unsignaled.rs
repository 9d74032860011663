//! A logger has no use for its completions, so it asks for none.
//!
//! A send slot comes back only when a completion of that or a later request is polled. So the
//! logger works until it has written as many lines as its queue has slots.

use crate::setup::*;

const SLOTS: u32 = 8;
const LINES: u32 = 3 * SLOTS;

pub fn client(host: &Host, fixed: bool) -> Outcome {
    let cq = host.create_cq(CQ_SIZE)?;
    let init = QpInit::new(QpType::Rc, &cq).depth(SLOTS, 1);
    let link = host.connect_with(init, &ConnectOptions::default(), 0)?;
    for line in 1..=LINES {
        // BUG: at least one request in every queueful must be signaled.
        let signaled = fixed && line % SLOTS == 0;

        link.post_send(SendRequest::send(Payload::Inline(b"all is well")).signaled(signaled))?;
        if signaled {
            while !cq.wait()?.ok()?.is_signaled() {}
        }
    }
    Ok(())
}

pub fn server(host: &Host, _: bool) -> Outcome {
    let (cq, _link) = host.link(LINES as usize)?;
    for _ in 0..LINES {
        cq.wait()?.ok()?;
    }
    Ok(())
}
