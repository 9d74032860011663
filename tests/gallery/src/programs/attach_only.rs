//! A subscriber is told a group's GID and LID, and attaches its queue pair to them.
//!
//! That works while the publisher, or any other member, runs on the same host. The switch sends a
//! group's datagrams only to ports that have joined.

use crate::setup::*;

pub fn server(host: &Host, fixed: bool) -> Outcome {
    let group: UdParam = host.hear()?;
    let (pd, cq, qp) = host.datagram_qp(group.qkey)?;
    qp.post_recv(pd.alloc_buffer(GRH_LEN + 64)?, 0)?;
    qp.attach_multicast(group.ah_attr.grh.ok_or("no GID")?.dgid, group.ah_attr.dlid)?;

    // BUG: attaching tells the fabric nothing.
    let _membership = if fixed { Some(host.join_group()?) } else { None };

    host.barrier()?;
    cq.wait()?.ok()?;
    Ok(())
}

pub fn client(host: &Host, _: bool) -> Outcome {
    let member = host.join_group()?;
    host.tell(member.group)?;
    host.barrier()?;
    member.publish(b"news")
}
