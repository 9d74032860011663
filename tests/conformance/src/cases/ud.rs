//! UD: datagrams, their 40-byte header and their Q_Keys.

use std::net::IpAddr;

use super::prelude::*;

fn dest(end: &End<'_>) -> Checked<UdDest> {
    present("a destination", end.dest.get())
}

/// Checks that a datagram succeeds at its sender, and leaves the receive for the next.
fn is_dropped(a: &End<'_>, b: &End<'_>, request: Request) -> Checked {
    b.recv(GRH_LEN + 64)?;
    a.run(request, Success)?;
    b.noticed_nothing()?;
    a.reaches(b).map(drop)
}

fn fails(a: &End<'_>, b: &End<'_>, request: Request, status: WcStatus) -> Checked {
    b.recv(Region::LEN)?;
    a.run(request, status)?;
    a.is_in(Sqe)?;
    Ok(b.noticed_nothing()?)
}

cases!(
    /// The payload starts at offset 40, and byte_len counts those 40 bytes.
    fn payload_follows_header(t: &Bench, (a, b): Ud) {
        let wc = a.reaches(&b)?;
        t.equal("the receive", (wc.opcode, wc.byte_len), (WcOpcode::Recv, 104));
        b.mem.holds(GRH_LEN, &[a.mem.original(0, 64), b.mem.original(104, 64)].concat());
    }

    /// The completion names the sending queue pair, and carries immediate data.
    fn source_and_immediate(t: &Bench, (a, b): Ud) {
        b.recv(256)?;
        a.run(a.message(8).imm(0xCAFE_F00D), Success)?;
        let wc = b.received(Success)?;
        t.equal("src_qp and imm_data", (wc.src_qpn, wc.imm()), (a.qpn, Some(0xCAFE_F00D)));
    }

    /// An empty datagram arrives as 40 bytes.
    fn empty(t: &Bench, (a, b): Ud) {
        b.recv(GRH_LEN)?;
        a.run(a.message(0).sges(&[]), Success)?;
        t.equal("byte_len", b.received(Success)?.byte_len, 40);
    }

    /// The header can go to a scatter entry of its own.
    fn header_in_own_entry(t: &Bench, (a, b): Ud) {
        b.recv_into(&[b.mem.sge(4096, GRH_LEN), b.mem.sge(0, 64)])?;
        a.run(a.message(64), Success)?;
        b.received(Success)?;
        b.mem.holds(0, a.mem.original(0, 64));
    }

    /// A datagram may be as long as the port's MTU.
    fn full_mtu(t: &Bench) {
        let ((a, b), len) = (t.pair(Ud)?, t.a.port.active_mtu.min(t.b.port.active_mtu).bytes());
        b.recv(GRH_LEN + len)?;
        a.run(a.message(len), Success)?;
        b.received(Success)?;
        b.mem.holds(GRH_LEN, a.mem.original(0, len));
    }

    /// A datagram above the port's MTU gives LOC_LEN_ERR and SQE.
    fn above_mtu(t: &Bench, (a, b): Ud) {
        fails(&a, &b, a.message(t.a.port.active_mtu.bytes() + 1), LocalLengthError)?;
    }

    /// A bad lkey gives LOC_PROT_ERR and SQE.
    fn bad_source(t: &Bench, (a, b): Ud) {
        fails(&a, &b, send(bad_lkey(a.mem.sge(0, 8))), LocalProtectionError)?;
    }

    /// A WRITE gives LOC_QP_OP_ERR and SQE.
    fn unsupported_opcode(t: &Bench, (a, b): Ud) {
        fails(&a, &b, write(a.mem.sge(0, 8), b.mem.at(0)), LocalQpOperationError)?;
    }

    /// An address handle of another protection domain gives LOC_QP_OP_ERR and SQE.
    fn address_in_other_domain(t: &Bench, (a, b): Ud) {
        let ah = t.a.new_ah(t.a.new_pd()?, &t.a.path_to(&t.b)?)?;
        fails(&a, &b, a.message(8).to(UdDest { ah, ..dest(&a)? }), LocalQpOperationError)?;
    }

    /// A datagram that finds no receive is dropped, and not kept for a later one.
    fn no_receive(t: &Bench, (a, b): Ud) {
        a.run(a.message(8), Success)?;
        // A datagram to another queue pair, behind it on the wire, shows that it has arrived.
        let (other, peer) = t.pair(Ud)?;
        other.reaches(&peer)?;
        t.b.pause()?;
        b.recv(256)?;
        b.noticed_nothing()?;
    }

    /// A receive shorter than the payload plus 40 drops the datagram, and is kept.
    fn short_receive(t: &Bench, (a, b): Ud) {
        is_dropped(&a, &b, a.message(65))?;
    }

    /// A UD receive with a bad lkey gives LOC_PROT_ERR and ERR, and the sender sees SUCCESS.
    fn bad_receive(t: &Bench, (a, b): Ud) {
        b.recv_into(&[bad_lkey(b.mem.sge(0, 256))])?;
        a.run(a.message(8), Success)?;
        b.received(LocalProtectionError)?;
        b.is_in(ERR)?;
    }

    /// A datagram to a queue pair that does not exist is dropped silently.
    fn wrong_qpn(t: &Bench) {
        let ((a, b), gone) = (t.pair(Ud)?, t.b.end(Ud)?);
        gone.destroy()?;
        is_dropped(&a, &b, a.message(8).to(UdDest { qpn: gone.qpn, ..dest(&a)? }))?;
    }

    /// A datagram with another Q_Key than the receiver's is dropped silently, and counted.
    fn wrong_qkey(t: &Bench, (a, b): Ud) {
        is_dropped(&a, &b, a.message(8).to(UdDest { qkey: QKey(1), ..dest(&a)? }))?;
        if t.b.attr.caps.contains(DeviceCaps::BAD_QKEY_CNTR) {
            let count = t.b.context.query_port(t.b.context.port())?.bad_qkeys;
            t.at_least("qkey_viol_cntr", count, t.b.port.bad_qkeys + 1);
        }
    }

    /// The Q_Key comes from the request, whatever the sender's own is.
    fn qkey_of_request(t: &Bench) {
        let (a, b) = t.pair_with(Ud, attr().qkey(QKey(1)), attr())?;
        a.reaches(&b)?;
    }

    /// A request's Q_Key with bit 31 set stands for the sending queue pair's own.
    fn controlled_qkey(t: &Bench, (a, b): Ud) {
        b.recv(256)?;
        a.run(a.message(8).to(UdDest { qkey: QKey(1 << 31), ..dest(&a)? }), Success)?;
        let status = t.b.poll(b.init.recv_cq, AFTERMATH)?.map(|wc| wc.status);
        t.equal("the receive", status, Some(Success));
    }

    /// A Q_Key with bit 31 set takes privilege: giving one to a queue pair gives EPERM.
    fn controlled_qkey_is_privileged(t: &Bench) {
        let modified = t.a.end(Ud)?.plan(attr().qkey(QKey(1 << 31))).step(Init);
        require(modified.is_err(), "an unprivileged process and a recent kernel")?;
        t.refused("RESET to INIT", modified, &[Errno::EPERM]);
    }

    /// A queue pair in RTS can change its Q_Key.
    fn qkey_changes(t: &Bench) {
        let (a, b) = t.pair_with(Ud, attr(), attr().qkey(QKey(1)))?;
        b.modify(attr().state(Rts).qkey(QKEY))?;
        a.reaches(&b)?;
    }

    /// A receiver checks no PSNs, so two senders may use the same ones.
    fn many_senders(t: &Bench) {
        let ((a, b), other) = (t.pair(Ud)?, t.a.end(Ud)?);
        other.aim(&b)?;
        other.start()?;
        for sender in [&a, &other, &a] {
            t.equal("src_qp", sender.reaches(&b)?.src_qpn, sender.qpn);
        }
    }

    /// A duplicated datagram is delivered twice.
    #[needs(Needs::Fault(|| Fault::duplicate(1.0)))]
    fn duplicates_are_delivered(t: &Bench, (a, b): Ud) {
        b.recv(256)?;
        a.reaches(&b)?;
        b.received(Success)?;
    }

    /// On InfiniBand, a datagram sent without a GRH has no WC_GRH, and names its source by LID.
    fn infiniband_without_grh(t: &Bench) {
        require(t.a.is_infiniband(), "InfiniBand")?;
        let (a, b) = t.pair(Ud)?;
        let wc = a.reaches(&b)?;
        t.equal(
            "WC_GRH and slid",
            (wc.flags.contains(WcFlags::GRH), wc.slid),
            (false, t.a.port.lid),
        );
    }

    /// On InfiniBand, a GRH that was sent fills the first 40 bytes.
    fn infiniband_with_grh(t: &Bench) {
        require(t.a.is_infiniband(), "InfiniBand")?;
        let ((a, b), from, to) = (t.pair(Ud)?, t.a.context.gid()?, t.b.context.gid()?);
        let grh = Some(GlobalRoute::new(to, t.a.context.gid_index()));
        let ah = t.a.new_ah(t.a.pd, &AhAttr { grh, ..t.a.path_to(&t.b)? })?;
        a.dest.set(Some(UdDest { ah, ..dest(&a)? }));
        t.equal("WC_GRH", a.reaches(&b)?.flags.contains(WcFlags::GRH), true);
        // The length counts the BTH, DETH, payload and ICRC.
        b.mem.holds(0, &[0x60, 0, 0, 0, 0, 12 + 8 + 64 + 4, 0x1B]);
        b.mem.holds(8, &[from.0, to.0].concat());
    }

    /// On RoCEv2 over IPv4, bytes 20 to 39 hold the IPv4 header, with a correct checksum.
    fn roce_ipv4_header(t: &Bench) {
        let (Some(from), Some(to)) = (t.a.context.gid()?.to_ipv4(), t.b.context.gid()?.to_ipv4())
        else {
            return require(false, "RoCEv2 over IPv4");
        };
        let (a, b) = t.pair(Ud)?;
        t.equal("WC_GRH", a.reaches(&b)?.flags.contains(WcFlags::GRH), true);
        let header = b.mem.read(20, 20);
        let word = |at: usize| u32::from(u16::from_be_bytes([header[at], header[at + 1]]));
        t.equal(
            "the version, length and protocol",
            (header[0], word(2), header[9]),
            (0x45, 116, 17),
        );
        b.mem.holds(32, &[from.octets(), to.octets()].concat());
        t.equal("the checksum's remainder", (0..20).step_by(2).map(word).sum::<u32>() % 0xFFFF, 0);
    }

    /// On RoCEv2 over IPv6, the 40 bytes hold the IPv6 header.
    fn roce_ipv6_header(t: &Bench) {
        let ((sgid_index, from), (_, to)) = (ipv6_gid(&t.a)?, ipv6_gid(&t.b)?);
        let (a, b) = t.pair(Ud)?;
        let path = AhAttr { grh: Some(GlobalRoute::new(to, sgid_index)), ..t.a.path_to(&t.b)? };
        a.dest.set(Some(UdDest { ah: t.a.new_ah(t.a.pd, &path)?, ..dest(&a)? }));
        t.equal("WC_GRH", a.reaches(&b)?.flags.contains(WcFlags::GRH), true);
        t.equal("the version", b.mem.read(0, 1)[0] >> 4, 6);
        // The length counts the UDP header, BTH, DETH, payload and ICRC.
        b.mem.holds(4, &[0, 8 + 12 + 8 + 64 + 4, 17]);
        b.mem.holds(8, &[from.0, to.0].concat());
    }
);

fn ipv6_gid(host: &Host) -> Checked<(u8, Gid)> {
    let found = (0..=u8::MAX).find_map(|index| {
        let entry = host.context.query_gid(host.context.port(), index).ok()??;
        let ipv6 = IpAddr::from(entry.gid.0).to_canonical().is_ipv6();
        (ipv6 && entry.gid_type == GidType::RoceV2).then_some((index, entry.gid))
    });
    found.ok_or_else(|| Stop::NotApplicable("it needs RoCEv2 over IPv6".into()))
}
