//! RC when all goes well: SEND, WRITE, READ, segmentation and ordering.

use super::prelude::*;

/// Lengths on both sides of the padding and packet boundaries of a 1,024-byte MTU.
const LENGTHS: [usize; 9] = [1, 3, 4, 1023, 1024, 1025, 2048, 2049, 5001];

fn starting_at(psn: Psn) -> QpAttr {
    attr().sq_psn(psn).rq_psn(psn)
}

cases!(
    /// A SEND of any length arrives whole, with its exact length and none of its padding.
    fn send_lengths(t: &Bench, (a, b): Rc) {
        for len in LENGTHS {
            b.recv(Region::LEN)?;
            a.run(a.message(len), Success)?;
            let wc = b.received(Success)?;
            let seen = (wc.opcode, wc.byte_len as usize, wc.imm());
            t.equal("the receive", seen, (WcOpcode::Recv, len, None));
            b.mem.holds_only(0, a.mem.original(0, len));
        }
    }

    /// A WRITE of any length lands exactly where it was aimed.
    fn write_lengths(t: &Bench, (a, b): Rc) {
        for len in LENGTHS {
            a.run(write(a.mem.sge(1, len), b.mem.at(7)), Success)?;
            b.mem.holds_only(7, a.mem.original(1, len));
        }
    }

    /// A READ of any length fetches exactly those bytes, and its completion gives their number.
    fn read_lengths(t: &Bench, (a, b): Rc) {
        for len in LENGTHS {
            let wc = a.run(read(a.mem.sge(1, len), b.mem.at(7)), Success)?;
            t.equal("byte_len", wc.byte_len as usize, len);
            a.mem.holds_only(1, b.mem.original(7, len));
        }
    }

    /// Every path MTU up to the port's carries a message.
    fn path_mtus(t: &Bench) {
        let largest = t.a.port.active_mtu.min(t.b.port.active_mtu);
        for mtu in Mtu::ALL.into_iter().filter(|mtu| *mtu <= largest) {
            let (a, b) = t.pair_with(Rc, attr().path_mtu(mtu), attr().path_mtu(mtu))?;
            a.run(write(a.mem.sge(0, 8000), b.mem.at(0)), Success)?;
            b.mem.holds_only(0, a.mem.original(0, 8000));
        }
    }

    /// A SEND's immediate data appears in the receive's completion, and not in its buffer.
    fn send_with_immediate(t: &Bench, (a, b): Rc) {
        for len in [8, 3000] {
            b.recv(len)?;
            a.run(a.message(len).imm(0x0102_0304), Success)?;
            t.equal("imm_data", b.received(Success)?.imm(), Some(0x0102_0304));
            b.mem.holds_only(0, a.mem.original(0, len));
        }
    }

    /// A WRITE with immediate consumes a receive without touching its buffer, and reports
    /// RECV_RDMA_WITH_IMM with the length written.
    fn write_with_immediate(t: &Bench, (a, b): Rc) {
        b.recv(16)?;
        a.run(write(a.mem.sge(0, 3000), b.mem.at(512)).imm(9), Success)?;
        let wc = b.received(Success)?;
        let seen = (wc.opcode, wc.byte_len, wc.imm());
        t.equal("the receive", seen, (WcOpcode::RecvWriteWithImm, 3000, Some(9)));
        b.mem.holds_only(512, a.mem.original(0, 3000));
    }

    /// A WRITE with immediate ignores the keys of the receive that it consumes.
    fn write_with_immediate_ignores_buffer(t: &Bench, (a, b): Rc) {
        b.recv_into(&[bad_lkey(b.mem.sge(0, 8))])?;
        a.run(write(a.mem.sge(0, 8), b.mem.at(0)).imm(9), Success)?;
        b.received(Success)?;
    }

    /// A plain WRITE or a READ consumes no receive, and the responder sees no completion.
    fn one_sided_is_invisible(t: &Bench, (a, b): Rc) {
        b.recv(64)?;
        a.run(write(a.mem.sge(0, 8), b.mem.at(512)), Success)?;
        a.run(read(a.mem.sge(0, 8), b.mem.at(512)), Success)?;
        b.is_idle()?;
    }

    /// A SEND of no bytes still consumes a receive.
    fn empty_send(t: &Bench, (a, b): Rc) {
        b.recv_into(&[])?;
        a.run(a.message(0).sges(&[]), Success)?;
        t.equal("byte_len", b.received(Success)?.byte_len, 0);
    }

    /// A WRITE of no bytes ignores its key and address.
    fn empty_write(t: &Bench, (a, b): Rc) {
        a.run(write(Sge::default(), bad_rkey(b.mem.at(1 << 30))).sges(&[]), Success)?;
        b.noticed_nothing()?;
    }

    /// A READ of no bytes ignores its key and address.
    fn empty_read(t: &Bench, (a, b): Rc) {
        let wc = a.run(read(Sge::default(), bad_rkey(b.mem.at(1 << 30))).sges(&[]), Success)?;
        t.equal("byte_len", wc.byte_len, 0);
    }

    /// A SEND gathers its entries in order, and a receive scatters in order, across packets.
    fn gather_and_scatter(t: &Bench, (a, b): Rc) {
        b.recv_into(&[b.mem.sge(4000, 1500), b.mem.sge(0, 2000)])?;
        a.run(a.message(0).sges(&[a.mem.sge(3000, 700), a.mem.sge(0, 1800)]), Success)?;
        t.equal("byte_len", b.received(Success)?.byte_len, 2500);
        b.mem.holds(4000, &[a.mem.original(3000, 700), a.mem.original(0, 800)].concat());
        b.mem.holds(0, &[a.mem.original(800, 1000), b.mem.original(1000, 1000)].concat());
    }

    /// A READ scatters into its entries in order.
    fn read_scatters(t: &Bench, (a, b): Rc) {
        let sges = [a.mem.sge(4000, 1500), a.mem.sge(0, 700)];
        a.run(read(sges[0], b.mem.at(0)).sges(&sges), Success)?;
        a.mem.holds(4000, b.mem.original(0, 1500));
        a.mem.holds(0, b.mem.original(1500, 700));
    }

    /// Messages fill receives in the order of posting.
    fn messages_keep_order(t: &Bench, (a, b): Rc) {
        (0..20).try_for_each(|i| b.recv_into(&[b.mem.sge(i * 100, 100)]))?;
        a.post_list(&(0..20).map(|i| send(a.mem.sge(i * 100, 100))).collect::<Vec<_>>())?;
        a.sent_all(&[Success; 20])?;
        (0..20).try_for_each(|_| b.received(Success).map(drop))?;
        b.mem.holds_only(0, a.mem.original(0, 2000));
    }

    /// Requests of different kinds complete in the order of posting.
    fn completions_keep_order(t: &Bench, (a, b): Rc) {
        b.recv(8)?;
        let long_read = read(a.mem.sge(4096, 4096), b.mem.at(4096));
        a.post_list(&[long_read, write(a.mem.sge(0, 8), b.mem.at(64)), a.message(8)])?;
        a.sent_all(&[Success; 3])?;
    }

    /// When a SEND's receive completes, an earlier WRITE has landed.
    fn send_follows_write(t: &Bench, (a, b): Rc) {
        b.recv(8)?;
        a.post_list(&[write(a.mem.sge(0, 5000), b.mem.at(512)), a.message(8)])?;
        b.received(Success)?;
        b.mem.holds(512, a.mem.original(0, 5000));
    }

    /// A READ sees an earlier WRITE without any fence.
    fn read_follows_write(t: &Bench, (a, b): Rc) {
        let remote = b.mem.at(0);
        a.post_list(&[write(a.mem.sge(0, 3000), remote), read(a.mem.sge(4096, 3000), remote)])?;
        a.sent_all(&[Success; 2])?;
        a.mem.holds_only(4096, a.mem.original(0, 3000));
    }

    /// A fenced WRITE cannot change what an earlier READ returns.
    fn fence_protects_read(t: &Bench, (a, b): Rc) {
        let overwrite = write(a.mem.sge(0, 8), b.mem.at(8000 - 8)).fenced();
        a.post_list(&[read(a.mem.sge(64, 8000), b.mem.at(0)), overwrite])?;
        a.sent_all(&[Success; 2])?;
        a.mem.holds_only(64, b.mem.original(0, 8000));
    }

    /// A fenced request can forward what an earlier READ fetched.
    fn fence_forwards_read(t: &Bench, (a, b): Rc) {
        let buffer = a.mem.sge(0, 2000);
        a.post_list(&[read(buffer, b.mem.at(0)), write(buffer, b.mem.at(4096)).fenced()])?;
        a.sent_all(&[Success; 2])?;
        b.mem.holds_only(4096, b.mem.original(0, 2000));
    }

    /// A fence holds a request for as long as an earlier READ is unanswered.
    fn fence_waits_for_read(t: &Bench) {
        let (a, b) = t.one_way_pair(without_timer())?;
        b.recv(8)?;
        a.post_list(&[read(a.mem.sge(64, 8), b.mem.at(0)), a.message(8).fenced()])?;
        b.is_idle()?;
    }

    /// A fence does not wait for earlier SENDs or WRITEs to be acknowledged.
    fn fence_ignores_writes(t: &Bench) {
        let (a, b) = t.one_way_pair(without_timer())?;
        b.recv(8)?;
        a.post_list(&[write(a.mem.sge(0, 8), b.mem.at(64)), a.message(8).fenced()])?;
        b.received(Success)?;
    }

    /// Without a fence, a request goes out while an earlier READ is unanswered.
    fn no_fence_no_wait(t: &Bench) {
        let (a, b) = t.one_way_pair(without_timer())?;
        b.recv(8)?;
        a.post_list(&[read(a.mem.sge(64, 8), b.mem.at(0)), a.message(8)])?;
        b.received(Success)?;
    }

    /// READs beyond max_rd_atomic wait their turn, and all succeed.
    fn reads_take_turns(t: &Bench) {
        let (a, b) = t.pair_with(Rc, attr().max_rd_atomic(1), attr().max_dest_rd_atomic(1))?;
        let reads = (0..4).map(|i| read(a.mem.sge(i * 2048, 2048), b.mem.at(i * 2048)));
        a.post_list(&reads.collect::<Vec<_>>())?;
        a.sent_all(&[Success; 4])?;
        a.mem.holds(0, b.mem.original(0, Region::LEN));
    }

    /// A message's PSNs may wrap from 0xFFFFFF to 0.
    fn psn_wraps_in_write(t: &Bench) {
        let (a, b) = t.pair_with(Rc, starting_at(Psn::MAX - 1), starting_at(Psn::MAX - 1))?;
        a.run(write(a.mem.sge(0, 5000), b.mem.at(0)), Success)?;
        b.mem.holds_only(0, a.mem.original(0, 5000));
        a.reaches(&b)?;
    }

    /// A READ takes one PSN for each packet of its response, across the wrap too.
    fn read_reserves_psns(t: &Bench) {
        let (a, b) = t.pair_with(Rc, starting_at(Psn::MAX - 1), starting_at(Psn::MAX - 1))?;
        a.run(read(a.mem.sge(0, 5000), b.mem.at(0)), Success)?;
        a.mem.holds_only(0, b.mem.original(0, 5000));
        a.reaches(&b)?;
        t.equal("sq_psn", a.query()?.sq_psn, Some(Psn::new(4)));
    }

    /// Each direction has PSNs of its own.
    fn psns_per_direction(t: &Bench) {
        let (there, back) = (Psn::new(0x12_3456), Psn::new(0xAB_CDEF));
        let (of_a, of_b) = (attr().sq_psn(there).rq_psn(back), attr().sq_psn(back).rq_psn(there));
        let (a, b) = t.pair_with(Rc, of_a, of_b)?;
        a.reaches(&b)?;
        b.reaches(&a)?;
    }

    /// Two queue pairs of one port can be connected to each other.
    fn loopback(t: &Bench) {
        let (one, other) = (t.a.end(Rc)?, t.a.end(Rc)?);
        connect(&one, &other)?;
        one.reaches(&other)?;
        other.mem.holds_only(0, one.mem.original(0, 64));
    }
);
