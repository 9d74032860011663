//! A server sizes its CQ by the batch that it handles at a time.
//!
//! A CQ has no back-pressure. While the server is busy, a client can fill every posted receive.

use crate::setup::*;

const BATCH: u32 = 4;
const RECEIVES: u32 = 16;

pub fn server(host: &Host, fixed: bool) -> Outcome {
    // BUG: the CQ must hold all that its queues can complete.
    let cq = host.create_cq(if fixed { RECEIVES + 1 } else { BATCH })?;

    let init = QpInit::new(QpType::Rc, &cq).depth(1, RECEIVES);
    let _link = host.connect_with(init, &ConnectOptions::default(), RECEIVES as usize)?;
    for _ in 0..RECEIVES / BATCH {
        for _ in 0..BATCH {
            cq.wait()?.ok()?;
        }
        host.sleep(Duration::from_micros(100))?; // Writes the batch to disk.
    }
    Ok(())
}

pub fn client(host: &Host, _: bool) -> Outcome {
    let (cq, link) = host.link(0)?;
    for _ in 0..RECEIVES {
        link.send(b"record")?;
        cq.wait()?.ok()?;
    }
    Ok(())
}
