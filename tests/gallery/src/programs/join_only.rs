//! A subscriber joins a group, and receives on a queue pair that it made itself.
//!
//! Joining brings the group's datagrams as far as the port. The connection manager attaches only
//! a queue pair that belongs to the id.

use crate::setup::*;

pub fn server(host: &Host, fixed: bool) -> Outcome {
    let events = host.create_cm_channel()?;
    let id = events.create_id(PortSpace::Udp)?;
    id.bind((host.ip()?, 0))?;
    id.join_multicast(GROUP, JoinMode::Full)?;
    let group = events.expect(CmEventKind::MulticastJoin)?.ud.ok_or("no address")?;

    let (pd, cq, qp) = host.datagram_qp(group.qkey)?;
    qp.post_recv(pd.alloc_buffer(GRH_LEN + 64)?, 0)?;

    // BUG: without this, the port has nobody to give the datagrams to.
    if fixed {
        qp.attach_multicast(group.ah_attr.grh.ok_or("no GID")?.dgid, group.ah_attr.dlid)?;
    }

    host.barrier()?;
    cq.wait()?.ok()?;
    Ok(())
}

pub fn client(host: &Host, _: bool) -> Outcome {
    let member = host.join_group()?;
    host.barrier()?;
    member.publish(b"news")
}
