//! Multicast: joining, attaching, and who gets a copy.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use JoinMode::{Full, SendOnly};

use super::prelude::*;

const GROUP: IpAddr = IpAddr::V4(Ipv4Addr::new(239, 1, 2, 3));
const OTHER_GROUP: IpAddr = IpAddr::V4(Ipv4Addr::new(239, 1, 2, 4));

/// A sender on `a`, and a member on `b`.
fn sender_and_member(t: &Bench) -> Checked<(Member<'_>, Member<'_>)> {
    Ok((t.a.member(GROUP, SendOnly)?, t.b.member(GROUP, Full)?))
}

/// A UD queue pair in RTS that the connection manager knows nothing of.
fn plain_end(host: &Host, qkey: QKey) -> Result<End<'_>> {
    let end = host.end(Ud)?;
    end.plan(attr().qkey(qkey)).start()?;
    Ok(end)
}

fn address(member: &Member<'_>) -> Checked<(Gid, Lid)> {
    let path = member.group.ah_attr;
    Ok((present("the group's global route", path.grh)?.dgid, path.dlid))
}

fn attach(end: &End<'_>, like: &Member<'_>) -> Checked<Object> {
    let (gid, lid) = address(like)?;
    Ok(end.attach(gid, lid)?)
}

/// Sends one datagram, and checks that each of `hearers` gets one copy and each of `deaf` none.
fn spreads(sender: &Member<'_>, hearers: &[&End<'_>], deaf: &[&End<'_>]) -> Checked {
    for end in hearers.iter().chain(deaf) {
        (0..2).try_for_each(|_| end.recv_into(&[end.mem.sge(1024, 256)]))?;
    }
    sender.end.run(sender.end.message(64), Success)?;
    for end in hearers {
        end.received(Success)?;
        end.mem.holds(1024 + GRH_LEN, sender.end.mem.original(0, 64));
    }
    Ok(hearers.iter().chain(deaf).try_for_each(|end| end.is_idle())?)
}

cases!(
    /// A join in PS_UDP gives QPN 0xFFFFFF and Q_Key 0x01234567.
    fn join_parameters(t: &Bench) {
        let group = t.b.member(GROUP, Full)?.group;
        t.equal("the QPN and Q_Key", (group.qpn.get(), group.qkey), (0xFF_FFFF, QKey(0x0123_4567)));
    }

    /// On InfiniBand, 239.1.2.3 in PS_UDP is ff12:4001:ffff::f01:203, with a multicast LID.
    fn infiniband_group_address(t: &Bench) {
        require(t.b.is_infiniband(), "InfiniBand")?;
        let (gid, lid) = address(&t.b.member(GROUP, Full)?)?;
        let expected = Ipv6Addr::new(0xFF12, 0x4001, 0xFFFF, 0, 0, 0, 0xF01, 0x203);
        t.equal("the MGID", gid, Gid(expected.octets()));
        t.equal("the MLID is multicast", (0xC000..=0xFFFE).contains(&lid.0), true);
    }

    /// On InfiniBand, 239.1.2.3 in PS_IPOIB is ff12:401b:ffff::f01:203.
    fn ipoib_group_address(t: &Bench) {
        require(t.b.is_infiniband(), "InfiniBand")?;
        let id = t.b.bound_id(PortSpace::Ipoib)?;
        id.join(GROUP, Full)?;
        let route = id.expect(CmEventKind::MulticastJoin, 0)?.ud.and_then(|ud| ud.ah_attr.grh);
        let expected = Ipv6Addr::new(0xFF12, 0x401B, 0xFFFF, 0, 0, 0, 0xF01, 0x203);
        t.equal("the MGID", route.map(|route| route.dgid), Some(Gid(expected.octets())));
    }

    /// On RoCEv2, 239.1.2.3 is ::ffff:239.1.2.3.
    fn roce_group_address(t: &Bench) {
        require(t.b.is_roce(), "RoCE")?;
        t.equal("the MGID", address(&t.b.member(GROUP, Full)?)?.0, GROUP.into());
    }

    /// A member gets a datagram with a route header and the sender's queue pair number.
    fn delivery(t: &Bench) {
        let (sender, member) = sender_and_member(t)?;
        let wc = sender.end.reaches(&member.end)?;
        let seen = (wc.flags.contains(WcFlags::GRH), wc.src_qpn);
        t.equal("WC_GRH and src_qp", seen, (true, sender.end.qpn));
    }

    /// Every attached queue pair of a port that has joined gets one copy, and no other gets any.
    fn copy_for_each_attachment(t: &Bench) {
        let (sender, member) = sender_and_member(t)?;
        let (attached, other) = (plain_end(&t.b, QKey::CM_UDP)?, plain_end(&t.b, QKey::CM_UDP)?);
        attach(&attached, &member)?;
        spreads(&sender, &[&member.end, &attached], &[&other])?;
    }

    /// A member of another group gets nothing.
    fn groups_are_separate(t: &Bench) {
        let (sender, member) = sender_and_member(t)?;
        spreads(&sender, &[&member.end], &[&t.b.member(OTHER_GROUP, Full)?.end])?;
    }

    /// Attaching twice still yields one copy.
    fn attach_twice(t: &Bench) {
        let (sender, member) = sender_and_member(t)?;
        let twice = plain_end(&t.b, QKey::CM_UDP)?;
        attach(&twice, &member)?;
        attach(&twice, &member)?;
        spreads(&sender, &[&twice], &[])?;
    }

    /// Each attached queue pair applies its own Q_Key.
    fn own_qkey(t: &Bench) {
        let ((sender, member), stranger) = (sender_and_member(t)?, plain_end(&t.b, QKEY)?);
        attach(&stranger, &member)?;
        spreads(&sender, &[&member.end], &[&stranger])?;
    }

    /// A member without a receive costs the others nothing.
    fn own_receives(t: &Bench) {
        let (sender, _without_receive) = sender_and_member(t)?;
        spreads(&sender, &[&t.b.member(GROUP, Full)?.end], &[])?;
    }

    /// A detached queue pair gets nothing more, and cannot be detached again.
    fn detach(t: &Bench) {
        let ((sender, member), end) = (sender_and_member(t)?, plain_end(&t.b, QKey::CM_UDP)?);
        let attachment = attach(&end, &member)?;
        t.b.destroy(attachment)?;
        spreads(&sender, &[&member.end], &[&end])?;
        t.refused("detaching again", t.b.destroy(attachment), EINVAL);
    }

    /// On InfiniBand, attaching without joining brings no remote traffic.
    fn attach_without_join(t: &Bench) {
        let apart = t.a.is_infiniband() && t.a.port.lid != t.b.port.lid;
        require(apart, "two InfiniBand ports")?;
        let (sender, end) = (t.a.member(GROUP, Full)?, plain_end(&t.b, QKey::CM_UDP)?);
        attach(&end, &sender)?;
        spreads(&sender, &[], &[&end])?;
    }

    /// The connection manager attaches a queue pair only when MULTICAST_JOIN is fetched.
    fn attach_on_fetch(t: &Bench) {
        let ((sender, member), id) = (sender_and_member(t)?, t.b.bound_id(PortSpace::Udp)?);
        let end = id.end()?;
        id.join(GROUP, Full)?;
        id.await_event(PATIENCE)?;
        spreads(&sender, &[&member.end], &[&end])?;
        id.expect(CmEventKind::MulticastJoin, 0)?;
        spreads(&sender, &[&member.end, &end], &[])?;
    }

    /// Joins are counted for each port: one member's leaving does not cut off another.
    fn joins_are_counted(t: &Bench) {
        let ((sender, stayer), leaver) = (sender_and_member(t)?, t.b.member(GROUP, Full)?);
        t.b.destroy(leaver.membership)?;
        spreads(&sender, &[&stayer.end], &[&leaver.end])?;
    }

    /// A send-only member is not attached.
    fn send_only(t: &Bench) {
        let (sender, member) = sender_and_member(t)?;
        spreads(&sender, &[&member.end], &[&t.b.member(GROUP, SendOnly)?.end])?;
    }

    /// A full member hears its own datagrams, and so do the other members on its port.
    fn sender_hears_itself(t: &Bench) {
        let (sender, neighbour) = (t.a.member(GROUP, Full)?, t.a.member(GROUP, Full)?);
        spreads(&sender, &[&sender.end, &neighbour.end], &[])?;
    }

    /// BLOCK_SELF_MCAST_LB suppresses only the sender's own copy.
    fn block_own_copy(t: &Bench) {
        let id = t.a.bound_id(PortSpace::Udp)?;
        let end = id.end_with(|init| init.block_self_multicast = true);
        let sender = id.join_with(supported("BLOCK_SELF_MCAST_LB", end)??, GROUP, Full)?;
        spreads(&sender, &[&t.a.member(GROUP, Full)?.end], &[&sender.end])?;
    }

    /// Attaching an RC or UC queue pair gives EINVAL.
    fn attach_needs_ud(t: &Bench) {
        let (gid, lid) = address(&t.b.member(GROUP, Full)?)?;
        for qp_type in [Rc, Uc] {
            t.refused("attach_mcast", t.b.end(qp_type)?.attach(gid, lid), EINVAL);
        }
    }

    /// Attaching to a unicast GID gives EINVAL.
    fn attach_needs_multicast_gid(t: &Bench) {
        let attached = plain_end(&t.b, QKEY)?.attach(t.b.context.gid()?, Lid(0xC001));
        t.refused("attach_mcast", attached, EINVAL);
    }

    /// On InfiniBand, attaching to a LID outside 0xC000 to 0xFFFE gives EINVAL.
    fn attach_needs_multicast_lid(t: &Bench) {
        require(t.b.is_infiniband(), "InfiniBand")?;
        let (gid, end) = (address(&t.b.member(GROUP, Full)?)?.0, plain_end(&t.b, QKEY)?);
        for lid in [0xBFFF, 0xFFFF] {
            t.refused("attach_mcast", end.attach(gid, Lid(lid)), EINVAL);
        }
    }

    /// A device takes as many groups, and as many queue pairs in one, as it reports.
    #[needs(Needs::Limits(|l| (l.max_mcast_grp, l.max_mcast_qp_attach) = (1, 1)))]
    fn attachment_limits(t: &Bench) {
        let ((gid, lid), end) = (address(&t.b.member(GROUP, Full)?)?, plain_end(&t.b, QKEY)?);
        t.refused("a second queue pair", end.attach(gid, lid), ANY_ERRNO);
        let other = Gid::new(gid.subnet_prefix(), gid.interface_id() + 1);
        t.refused("a second group", end.attach(other, lid), ANY_ERRNO);
    }

    /// Destroying an attached queue pair gives EBUSY.
    fn attached_is_busy(t: &Bench) {
        let member = t.b.member(GROUP, Full)?;
        t.refused("destroy_qp", member.end.destroy(), EBUSY);
        t.b.destroy(member.membership)?;
        member.end.destroy()?;
    }

    /// Leaving a group that was not joined gives EADDRNOTAVAIL.
    fn leave_without_join(t: &Bench) {
        let left = t.b.destroy(Object::Join(t.b.bound_id(PortSpace::Udp)?.handle, GROUP));
        t.refused("leave_multicast", left, &[Errno::EADDRNOTAVAIL]);
    }

    /// Leaving a group blocks until its fetched events are acknowledged.
    fn leave_awaits_acknowledgement(t: &Bench) {
        let id = t.b.bound_id(PortSpace::Udp)?;
        let membership = id.join(GROUP, Full)?;
        let event = present("MULTICAST_JOIN", id.fetch(PATIENCE)?)?;
        t.b.destroy_awaits(membership, move |device| device.cm_ack_event(&event))?;
    }

    /// A restart of the subnet manager raises CLIENT_REREGISTER and voids joins, with
    /// MULTICAST_ERROR and -ENETRESET. Nothing rejoins by itself.
    #[needs(Needs::Fault(|| Fault::sm_restart().at(QUIET)))]
    fn subnet_manager_restart(t: &Bench) {
        require(t.b.is_infiniband(), "InfiniBand")?;
        let member = t.b.member(GROUP, Full)?;
        t.b.raises(Element::Port(t.b.context.port()), &[Event::ClientReregister])?;
        member.id.expect(CmEventKind::MulticastError, -Errno::ENETRESET.0)?;
        spreads(&t.a.member(GROUP, Full)?, &[], &[&member.end])?;
    }

    /// On InfiniBand, a port that goes down raises PORT_ERR and loses its joins.
    #[needs(Needs::Fault(|| Fault::link_down("b").at(QUIET).lasting(QUIET)))]
    fn port_down(t: &Bench) {
        require(t.b.is_infiniband(), "InfiniBand")?;
        let member = t.b.member(GROUP, Full)?;
        t.b.raises(Element::Port(t.b.context.port()), &[Event::PortError])?;
        member.id.expect(CmEventKind::MulticastError, -Errno::ENETRESET.0)?;
        t.b.context.sleep(QUIET * 2)?;
        spreads(&t.a.member(GROUP, Full)?, &[], &[&member.end])?;
    }
);
