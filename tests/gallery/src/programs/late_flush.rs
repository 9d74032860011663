//! On `DISCONNECTED`, a client empties its CQ to get its receive buffers back for its pool.
//!
//! Flushes come from the adapter and the event from the kernel, in either order. So the pool
//! shrinks with some connections, until one day it is empty.

use crate::setup::*;

const RECEIVES: usize = 4;

pub fn client(host: &Host, fixed: bool) -> Outcome {
    let session = host.dial(RECEIVES)?;
    host.barrier()?;
    session.id.disconnect()?;
    session.events.expect(CmEventKind::Disconnected)?;

    let mut pool = Vec::new();
    if fixed {
        while pool.len() < RECEIVES {
            pool.extend(session.cq.wait()?.buffers);
        }
    } else {
        // BUG: an empty CQ does not mean that no flush is to come.
        while let Some(flush) = session.cq.poll_one()? {
            pool.extend(flush.buffers);
        }
    }

    let missing = RECEIVES - pool.len();
    ensure(missing == 0, format!("{missing} receives were not yet flushed at DISCONNECTED"))
}

pub fn server(host: &Host, _: bool) -> Outcome {
    let session = host.accept(0)?;
    session.events.expect(CmEventKind::Established)?;
    host.barrier()?;
    session.events.expect(CmEventKind::Disconnected)?;
    Ok(session.id.disconnect()?)
}
