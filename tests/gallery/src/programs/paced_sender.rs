//! A sensor sends a sample every 4 µs. A round trip takes less, so one send slot seems enough.
//!
//! But a responder may hold its ACK back, in the hope of answering several messages with one.

use crate::setup::*;

const SAMPLES: usize = 8;
const SLOTS: u32 = 1;

pub fn client(host: &Host, fixed: bool) -> Outcome {
    let cq = host.create_cq(CQ_SIZE)?;
    let init = QpInit::new(QpType::Rc, &cq).depth(SLOTS, 1);
    let link = host.connect_with(init, &ConnectOptions::default(), 0)?;
    let mut in_flight = 0;
    for sample in 0..SAMPLES {
        while let Some(sent) = cq.poll_one()? {
            sent.ok()?;
            in_flight -= 1;
        }

        // BUG: only a completion frees a slot, however much time has passed.
        if fixed && in_flight == SLOTS {
            cq.wait()?.ok()?;
            in_flight -= 1;
        }

        link.send(&sample.to_be_bytes())?;
        in_flight += 1;
        host.sleep(Duration::from_micros(4))?;
    }
    Ok(host.barrier()?)
}

pub fn server(host: &Host, _: bool) -> Outcome {
    let (cq, _link) = host.link(SAMPLES)?;
    for _ in 0..SAMPLES {
        cq.wait()?.ok()?;
    }
    Ok(host.barrier()?)
}
