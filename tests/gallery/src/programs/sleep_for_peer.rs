//! A client sleeps to give the server time to post its receive, ten times what that takes.
//!
//! A busy host can lose the processor for longer than any such guess.

use crate::setup::*;

pub fn client(host: &Host, fixed: bool) -> Outcome {
    let cq = host.create_cq(CQ_SIZE)?;
    let fail_fast = ConnectOptions::default().rnr_retry(0);
    let link = host.connect_with(QpInit::new(QpType::Rc, &cq), &fail_fast, 0)?;

    if fixed {
        host.hear::<Ready>()?;
    } else {
        host.sleep(Duration::from_micros(200))?; // BUG: a sleep is no handshake.
    }

    link.send(b"request")?;
    cq.wait()?.ok()?;
    Ok(())
}

pub fn server(host: &Host, _: bool) -> Outcome {
    let (cq, link) = host.link(0)?;
    link.post_receives(1)?;
    host.tell(Ready)?;
    cq.wait()?.ok()?;
    Ok(())
}

struct Ready;
