//! A server reads its LID once, and gives that to every client for as long as it runs.
//!
//! The subnet manager gives the port another at 20 ms. A client comes at 50 ms.

use crate::setup::*;

const QKEY: QKey = QKey(0x1111);

pub fn fabric(fabric: SimBuilder) -> SimBuilder {
    fabric.fault(Fault::address_change("server").at(Duration::from_millis(20)))
}

pub fn server(host: &Host, fixed: bool) -> Outcome {
    let (pd, cq, qp) = host.datagram_qp(QKEY)?;
    qp.post_recv(pd.alloc_buffer(GRH_LEN + 64)?, 0)?;
    let mut address = qp.address()?;

    host.barrier()?;
    while let Some(event) = host.poll_async_event()? {
        // BUG: without this, the address leads nowhere.
        if fixed && event.kind == AsyncEventKind::LidChange {
            address = qp.address()?;
        }
    }
    host.tell(address)?;
    cq.wait()?.ok()?;
    Ok(())
}

pub fn client(host: &Host, _: bool) -> Outcome {
    host.sleep(Duration::from_millis(50))?;
    let (pd, cq, qp) = host.datagram_qp(QKEY)?;

    host.barrier()?;
    let server: QpAddress = host.hear()?;
    let path = pd.create_ah(&host.path_to(&server)?)?;
    qp.post_send(SendRequest::send(pd.buffer_from(b"hello")?).to(&path, server.qpn, QKEY))?;
    cq.wait()?.ok()?;
    Ok(())
}
