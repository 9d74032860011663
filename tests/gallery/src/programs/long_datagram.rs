//! A client sends a page as one datagram, as it could on the InfiniBand where it was written.
//!
//! RoCE over ordinary Ethernet has an MTU of 1,024 bytes, and UD never splits a message.

use crate::setup::*;

const QKEY: QKey = QKey(0x1111);
const PAGE: usize = 4096;

pub fn fabric(fabric: SimBuilder) -> SimBuilder {
    fabric.link_layer(LinkLayer::Roce).mtu(Mtu::Mtu1024)
}

pub fn client(host: &Host, fixed: bool) -> Outcome {
    let (pd, cq, qp) = host.datagram_qp(QKEY)?;
    let server: QpAddress = host.hear()?;
    let path = pd.create_ah(&host.path_to(&server)?)?;

    // BUG: a datagram must fit both ports.
    let longest = if fixed { qp.address()?.mtu.min(server.mtu).bytes() } else { PAGE };

    for piece in [0xAB; PAGE].chunks(longest) {
        qp.post_send(SendRequest::send(pd.buffer_from(piece)?).to(&path, server.qpn, QKEY))?;
        cq.wait()?.ok()?;
    }
    Ok(())
}

pub fn server(host: &Host, _: bool) -> Outcome {
    let (pd, cq, qp) = host.datagram_qp(QKEY)?;
    for buffer in pd.alloc_buffers(PAGE / Mtu::Mtu256.bytes(), GRH_LEN + PAGE)? {
        qp.post_recv(buffer, 0)?;
    }
    host.tell(qp.address()?)?;
    let mut received = 0;
    while received < PAGE {
        received += cq.wait()?.ok()?.wc.byte_len as usize - GRH_LEN;
    }
    Ok(())
}
