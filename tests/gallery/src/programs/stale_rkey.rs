//! A server moves its table to a larger region, and the client notes only the new address.
//!
//! The old key went with the old region.

use crate::setup::*;

pub fn client(host: &Host, fixed: bool) -> Outcome {
    let (cq, link) = host.link(0)?;
    let mut table: RemoteAddr = host.hear()?;

    let moved: RemoteAddr = host.hear()?;
    if fixed {
        table = moved;
    } else {
        table.addr = moved.addr; // BUG: each registration has its own rkey.
    }

    link.post_send(SendRequest::read(link.pd.alloc_buffer(8)?, table))?;
    cq.wait()?.ok()?;
    Ok(host.barrier()?)
}

pub fn server(host: &Host, _: bool) -> Outcome {
    let link = host.connect(&host.create_cq(CQ_SIZE)?, 0)?;
    let table = link.pd.alloc_region(1024, Access::REMOTE_READ)?;
    host.tell(table.remote())?;

    let larger = link.pd.alloc_region(2048, Access::REMOTE_READ)?;
    larger.write(0, &table.deregister()?);
    host.tell(larger.remote())?;
    Ok(host.barrier()?)
}
