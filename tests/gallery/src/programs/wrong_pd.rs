//! A client sends from a cache that has a protection domain of its own.
//!
//! The post succeeds, since keys are checked only when the adapter comes to the request.

use crate::setup::*;

pub fn client(host: &Host, fixed: bool) -> Outcome {
    let (cq, link) = host.link(0)?;

    // BUG: a key holds only for the queue pairs of its own PD.
    let cache = if fixed { link.pd.clone() } else { host.alloc_pd()? };

    link.post_send(SendRequest::send(cache.buffer_from(b"a cached page")?))?;
    cq.wait()?.ok()?;
    Ok(())
}

pub fn server(host: &Host, _: bool) -> Outcome {
    let (cq, _link) = host.link(1)?;
    cq.wait()?.ok()?;
    Ok(())
}
