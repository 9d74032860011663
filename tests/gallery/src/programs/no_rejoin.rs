//! A subscriber joins its group once.
//!
//! The subnet manager restarts at 20 ms, and forgets every join. A publisher comes at 50 ms.

use crate::setup::*;

pub fn fabric(fabric: SimBuilder) -> SimBuilder {
    fabric.fault(Fault::sm_restart().at(Duration::from_millis(20)))
}

pub fn server(host: &Host, fixed: bool) -> Outcome {
    let member = host.join_group()?;
    loop {
        if let Some(news) = member.cq.poll_one()? {
            return Ok(news.ok().map(drop)?);
        }
        let event = member.events.poll_event()?;

        // BUG: nothing joins again by itself.
        if fixed && event.is_some_and(|event| event.kind == CmEventKind::MulticastError) {
            member.id.leave_multicast(GROUP)?;
            member.id.join_multicast(GROUP, JoinMode::Full)?;
            member.events.expect(CmEventKind::MulticastJoin)?;
        }

        host.sleep(Duration::from_millis(1))?;
    }
}

pub fn client(host: &Host, _: bool) -> Outcome {
    host.sleep(Duration::from_millis(50))?;
    host.join_group()?.publish(b"news")
}
