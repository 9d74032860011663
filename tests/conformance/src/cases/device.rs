//! What a device reports, the limits that it enforces, and what it refuses.

use super::prelude::*;

/// Makes objects until the device refuses, and checks how many it took.
fn exhaust<T>(t: &Bench, room: u32, mut create: impl FnMut() -> Result<T>) {
    let made = (0..room).take_while(|_| create().is_ok()).count();
    t.equal("objects created", made, room as usize);
    t.refused("one more than the limit", create(), ANY_ERRNO);
}

fn index_of(host: &Host, pkey: u16) -> Checked<QpAttr> {
    for index in 0..host.port.pkey_table_len {
        if host.context.query_pkey(host.context.port(), index)? == PKey(pkey) {
            return Ok(attr().pkey_index(index));
        }
    }
    Err(Stop::NotApplicable(format!("it needs the P_Key {pkey:#x} in the port's table")))
}

cases!(
    /// An active port has an MTU within its maximum, and messages stop at 2^31 bytes.
    fn port_attributes(t: &Bench) {
        t.one_of("the port's state", t.a.port.state, &[PortState::Active]);
        t.at_least("max_mtu", t.a.port.max_mtu, t.a.port.active_mtu);
        t.at_least("2^31 against max_msg_sz", 1 << 31, t.a.port.max_message);
    }

    /// Ports count from 1 to the number reported, and any other gives EINVAL.
    fn port_numbers(t: &Bench) {
        t.refused("querying port 0", t.a.context.query_port(0), EINVAL);
        t.refused("querying past the last", t.a.context.query_port(t.a.attr.ports + 1), EINVAL);
    }

    /// An active InfiniBand port has a unicast LID, and knows its subnet manager's.
    fn infiniband_addresses(t: &Bench) {
        require(t.a.is_infiniband(), "InfiniBand")?;
        t.equal("the LID is unicast", (1..0xC000).contains(&t.a.port.lid.0), true);
        t.at_least("sm_lid", t.a.port.sm_lid, Lid(1));
    }

    /// A RoCE port has no LID, and its IP address is among its GIDs.
    fn roce_addresses(t: &Bench) {
        require(t.a.is_roce(), "RoCE")?;
        t.equal("the LID", t.a.port.lid, Lid(0));
        let (context, own) = (&t.a.context, Gid::from(t.a.context.ip()?));
        let entries = (0..=u8::MAX).filter_map(|i| context.query_gid(context.port(), i).ok()?);
        t.equal("the address is a GID", entries.map(|entry| entry.gid).any(|gid| gid == own), true);
    }

    /// On RoCE, a path without a global route gives EINVAL.
    fn roce_needs_global_route(t: &Bench) {
        require(t.a.is_roce(), "RoCE")?;
        let path = AhAttr { grh: None, ..t.a.path_to(&t.b)? };
        t.refused("create_ah", t.a.new_ah(t.a.pd, &path), EINVAL);
        let (a, _b) = t.ends(Rc)?;
        a.plan(attr().av(path)).step(Init)?;
        t.refused("INIT to RTR", a.step(Rtr), EINVAL);
    }

    /// A queue pair gets at least the sizes that it asked for.
    fn granted_sizes(t: &Bench) {
        let a = t.a.end(Rc)?;
        let sizes = |c: QpCaps| {
            [c.max_send_wr, c.max_recv_wr, c.max_send_sge, c.max_recv_sge, c.max_inline_data]
        };
        for (granted, asked) in sizes(a.caps).into_iter().zip(sizes(a.init.caps)) {
            t.at_least("a granted size", granted, asked);
        }
    }

    /// A queue deeper than max_qp_wr is refused.
    fn max_qp_wr(t: &Bench) {
        let depth = t.a.attr.limits.max_qp_wr + 1;
        t.refused("sends", t.a.end_with(Rc, |init| init.caps.max_send_wr = depth), ANY_ERRNO);
        t.refused("receives", t.a.end_with(Rc, |init| init.caps.max_recv_wr = depth), ANY_ERRNO);
    }

    /// A queue with far more scatter/gather entries than max_sge is refused.
    fn max_sge(t: &Bench) {
        let sges = t.a.attr.limits.max_sge * 4;
        t.refused("sends", t.a.end_with(Rc, |init| init.caps.max_send_sge = sges), ANY_ERRNO);
        t.refused("receives", t.a.end_with(Rc, |init| init.caps.max_recv_sge = sges), ANY_ERRNO);
    }

    /// A queue pair that asks for a megabyte of inline data is refused.
    fn max_inline(t: &Bench) {
        let end = t.a.end_with(Rc, |init| init.caps.max_inline_data = 1 << 20);
        t.refused("create_qp", end, ANY_ERRNO);
    }

    /// A completion queue of no entries, or of more than max_cqe, gives EINVAL.
    fn max_cqe(t: &Bench) {
        t.refused("no entries", t.a.new_cq(0, None), EINVAL);
        t.refused("too many", t.a.new_cq(t.a.attr.limits.max_cqe + 1, None), EINVAL);
    }

    /// A shared receive queue beyond max_srq_wr or max_srq_sge is refused.
    fn max_srq_sizes(t: &Bench) {
        let limits = t.a.attr.limits;
        t.refused("too deep", t.a.new_srq(t.a.pd, limits.max_srq_wr + 1, 1), ANY_ERRNO);
        t.refused("too wide", t.a.new_srq(t.a.pd, 4, limits.max_srq_sge * 4), ANY_ERRNO);
    }

    /// A max_rd_atomic above the device's limit gives EINVAL.
    fn max_rd_atomic(t: &Bench) {
        let depth = u8::try_from(t.a.attr.limits.max_qp_init_rd_atom + 1);
        require(depth.is_ok(), "a limit below 255")?;
        let (a, _b) = t.ends(Rc)?;
        a.plan(attr().max_rd_atomic(depth.unwrap_or(0))).climb(Rtr)?;
        t.refused("RTR to RTS", a.step(Rts), EINVAL);
    }

    /// A max_dest_rd_atomic above the device's limit gives EINVAL.
    fn max_dest_rd_atomic(t: &Bench) {
        let depth = u8::try_from(t.a.attr.limits.max_qp_rd_atom + 1);
        require(depth.is_ok(), "a limit below 255")?;
        let (a, _b) = t.ends(Rc)?;
        a.plan(attr().max_dest_rd_atomic(depth.unwrap_or(0))).step(Init)?;
        t.refused("INIT to RTR", a.step(Rtr), EINVAL);
    }

    /// A device holds as many objects of each kind as it reports, and no more.
    #[needs(Needs::Limits(|l| {
        (l.max_pd, l.max_mr, l.max_mw, l.max_cq) = (2, 3, 4, 5);
        (l.max_qp, l.max_ah, l.max_srq) = (6, 7, 8);
    }))]
    fn object_counts(t: &Bench) {
        let (a, limits, path) = (&t.a, t.a.attr.limits, t.a.path_to(&t.b)?);
        let cq = a.new_cq(1, None)?.0;
        let init = QpInitAttr::new(Rc, cq, cq);
        exhaust(t, limits.max_pd - 1, || a.new_pd());
        exhaust(t, limits.max_mr, || a.region(Region::OPEN));
        exhaust(t, limits.max_mw, || Ok(a.own(a.device().alloc_mw(a.pd, MwType::Type1)?)));
        exhaust(t, limits.max_cq - 1, || a.new_cq(1, None));
        exhaust(t, limits.max_qp, || Ok(a.own(a.device().create_qp(a.pd, &init)?)));
        exhaust(t, limits.max_ah, || a.new_ah(a.pd, &path));
        exhaust(t, limits.max_srq, || a.new_srq(a.pd, 1, 1));
    }

    /// A region larger than max_mr_size is refused.
    #[needs(Needs::Limits(|limits| limits.max_mr_size = Region::LEN as u64 - 1))]
    fn max_mr_size(t: &Bench) {
        t.refused("reg_mr", t.a.region(Region::OPEN), ANY_ERRNO);
    }

    /// A device that does not advertise path migration refuses an alternate path.
    fn alternate_path_unadvertised(t: &Bench) {
        require(!t.a.attr.caps.contains(DeviceCaps::AUTO_PATH_MIG), "no AUTO_PATH_MIG")?;
        let (a, _b) = t.pair(Rc)?;
        let alternate = attr().state(Rts).alt_path(t.a.path_to(&t.b)?);
        t.refused("loading the path", a.modify(alternate), ANY_ERRNO);
        a.is_in(Rts)?;
    }

    /// A device that does not advertise XRC refuses its queue pairs.
    fn xrc_unadvertised(t: &Bench) {
        require(!t.a.attr.caps.contains(DeviceCaps::XRC), "no XRC")?;
        t.refused("the sending half", t.a.end(QpType::XrcSend), ANY_ERRNO);
        t.refused("the receiving half", t.a.end(QpType::XrcRecv), ANY_ERRNO);
    }

    /// An InfiniBand port refuses raw packet queue pairs.
    fn raw_packet_on_infiniband(t: &Bench) {
        require(t.a.is_infiniband(), "InfiniBand")?;
        t.refused("create_qp", t.a.end(QpType::RawPacket), ANY_ERRNO);
    }

    /// An index past the end of the P_Key table is refused.
    fn pkey_index_out_of_range(t: &Bench) {
        let past = t.a.port.pkey_table_len;
        t.refused("query_pkey", t.a.context.query_pkey(t.a.context.port(), past), ANY_ERRNO);
        t.refused("RESET to INIT", t.a.end(Rc)?.plan(attr().pkey_index(past)).step(Init), EINVAL);
    }

    /// A limited member of a partition talks with a full member, in both directions.
    fn pkey_limited_and_full(t: &Bench) {
        let (a, b) = t.pair_with(Rc, index_of(&t.a, 0x7FFF)?, index_of(&t.b, 0xFFFF)?)?;
        a.reaches(&b)?;
        b.reaches(&a)?;
    }

    /// Two limited members of a partition cannot talk.
    fn pkey_two_limited(t: &Bench) {
        let of_a = index_of(&t.a, 0x7FFF)?.with(&impatient());
        let (a, b) = t.pair_with(Rc, of_a, index_of(&t.b, 0x7FFF)?)?;
        b.recv(64)?;
        a.run(a.message(64), RetryExceeded)?;
        b.noticed_nothing()?;
    }

    /// An RC request from another partition is dropped, and ends in RETRY_EXC_ERR.
    fn pkey_mismatch_on_rc(t: &Bench) {
        let of_a = index_of(&t.a, 0x8001)?.with(&impatient());
        let (a, b) = t.pair_with(Rc, of_a, index_of(&t.b, 0xFFFF)?)?;
        b.recv(64)?;
        a.run(a.message(64), RetryExceeded)?;
        b.noticed_nothing()?;
    }

    /// A P_Key index that is set on the way to RTR replaces the one given in INIT.
    fn pkey_changed_after_init(t: &Bench) {
        let (a, b) = t.ends(Rc)?;
        a.plan(index_of(&t.a, 0x8001)?.with(&impatient())).step(Init)?;
        a.plan(index_of(&t.a, 0xFFFF)?);
        a.modify_masked(Rtr, a.required(Rtr) | QpAttrMask::PKEY_INDEX)?;
        a.step(Rts)?;
        b.plan(index_of(&t.b, 0xFFFF)?).start()?;
        a.reaches(&b)?;
    }

    /// A datagram from another partition is dropped and counted, and its sender sees SUCCESS.
    fn pkey_mismatch_on_ud(t: &Bench) {
        let (a, b) = t.pair_with(Ud, index_of(&t.a, 0x8001)?, index_of(&t.b, 0xFFFF)?)?;
        b.recv(256)?;
        a.run(a.message(64), Success)?;
        b.noticed_nothing()?;
        if t.b.attr.caps.contains(DeviceCaps::BAD_PKEY_CNTR) {
            let count = t.b.context.query_port(t.b.context.port())?.bad_pkeys;
            t.at_least("bad_pkey_cntr", count, t.b.port.bad_pkeys + 1);
        }
    }
);
