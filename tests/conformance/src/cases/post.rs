//! What posting refuses at once, and when a queue's slots come free.

use super::prelude::*;

/// An RC pair with short queues.
fn shallow_pair(t: &Bench) -> Checked<(End<'_>, End<'_>)> {
    let shallow = |init: &mut QpInitAttr| (init.caps.max_send_wr, init.caps.max_recv_wr) = (3, 3);
    let (a, b) = (t.a.end_with(Rc, shallow)?, t.b.end_with(Rc, shallow)?);
    connect(&a, &b)?;
    Ok((a, b))
}

fn small_write(a: &End<'_>, b: &End<'_>) -> Request {
    write(a.mem.sge(0, 8), b.mem.at(0))
}

/// Fills the send queue with WRITEs, all unsignaled but perhaps the last, and lets them finish.
fn fill(a: &End<'_>, b: &End<'_>, last: Request) -> Checked {
    (1..a.caps.max_send_wr).try_for_each(|_| a.post(small_write(a, b).unsignaled()))?;
    a.post(last)?;
    // A round trip the other way follows their acknowledgements.
    a.host.pause()?;
    b.run(read(b.mem.sge(512, 8), a.mem.at(0)), Success)?;
    Ok(a.host.pause()?)
}

cases!(
    /// A full send queue gives ENOMEM, and the queue pair stays in RTS.
    fn full_send_queue(t: &Bench) {
        let (a, _b) = shallow_pair(t)?;
        (0..a.caps.max_send_wr).try_for_each(|_| a.post(a.message(8)))?;
        t.refused("post_send", a.post(a.message(8)), ENOMEM);
        a.is_in(Rts)?;
    }

    /// A full receive queue gives ENOMEM.
    fn full_receive_queue(t: &Bench) {
        let (a, _b) = shallow_pair(t)?;
        (0..a.caps.max_recv_wr).try_for_each(|_| a.recv(8))?;
        t.refused("post_recv", a.recv(8), ENOMEM);
    }

    /// A send with more gather entries than were granted gives ENOMEM.
    fn excess_send_sges(t: &Bench, (a, _b): Rc) {
        let sges = vec![a.mem.sge(0, 1); a.caps.max_send_sge as usize + 1];
        t.refused("post_send", a.post(a.message(0).sges(&sges)), ENOMEM);
        a.is_in(Rts)?;
    }

    /// A receive with more scatter entries than were granted gives EINVAL.
    fn excess_receive_sges(t: &Bench, (a, _b): Rc) {
        let sges = vec![a.mem.sge(0, 1); a.caps.max_recv_sge as usize + 1];
        t.refused("post_recv", a.recv_into(&sges), EINVAL);
    }

    /// More inline data than was granted gives ENOMEM.
    fn excess_inline_data(t: &Bench, (a, _b): Rc) {
        let bytes = vec![7; a.caps.max_inline_data as usize + 1];
        t.refused("post_send", a.post(a.message(0).inline(&bytes)), ENOMEM);
    }

    /// A refusal names the first bad send of a list: earlier ones run, and later ones do not.
    fn bad_send_in_list(t: &Bench, (a, b): Rc) {
        let to = |at| write(a.mem.sge(0, 8), b.mem.at(at));
        let bad = to(64).sges(&vec![a.mem.sge(0, 1); a.caps.max_send_sge as usize + 1]);
        t.equal("bad_wr", a.post_list(&[to(0), bad, to(128)]).map_err(|e| e.index), Err(1));
        a.sent(Success)?;
        a.is_idle()?;
        b.mem.holds_only(0, a.mem.original(0, 8));
        a.is_in(Rts)?;
    }

    /// A refusal names the first bad receive of a list: earlier ones are queued, later ones not.
    fn bad_receive_in_list(t: &Bench, (a, _b): Rc) {
        let many = vec![a.mem.sge(0, 1); a.caps.max_recv_sge as usize + 1];
        let wrs =
            [(7, 1), (8, many.len()), (9, 1)].map(|(wr_id, n)| RecvWr { wr_id, sges: &many[..n] });
        t.equal("bad_wr", t.a.post_recvs(a.qp, &wrs).map_err(|e| e.index), Err(1));
        a.enter(ERR)?;
        t.equal("the flushed id", t.a.poll(a.init.recv_cq, PATIENCE)?.map(|wc| wc.wr_id), Some(7));
        a.is_idle()?;
    }

    /// Posting does not check keys or bounds: a bad receive that nothing uses does no harm.
    fn keys_are_checked_late(t: &Bench, (a, b): Rc) {
        a.recv_into(&[bad_lkey(a.mem.sge(Region::LEN, 8))])?;
        a.reaches(&b)?;
        a.noticed_nothing()?;
    }

    /// A send's slot comes free when its completion is polled, and not before.
    fn send_slot_needs_polling(t: &Bench) {
        let (a, b) = shallow_pair(t)?;
        fill(&a, &b, small_write(&a, &b))?;
        t.refused("post_send", a.post(small_write(&a, &b)), ENOMEM);
    }

    /// Polling one completion frees the slots of the unsignaled sends before it.
    fn polling_frees_earlier_slots(t: &Bench) {
        let (a, b) = shallow_pair(t)?;
        for _ in 0..2 {
            fill(&a, &b, small_write(&a, &b))?;
            a.sent(Success)?;
        }
    }

    /// A queue that holds only unsignaled sends stays full for ever.
    fn unsignaled_sends_fill_the_queue(t: &Bench) {
        let (a, b) = shallow_pair(t)?;
        fill(&a, &b, small_write(&a, &b).unsignaled())?;
        a.is_idle()?;
        t.refused("post_send", a.post(small_write(&a, &b)), ENOMEM);
    }

    /// A receive's slot comes free when its completion is polled, and not before.
    fn receive_slot_needs_polling(t: &Bench) {
        let (a, b) = shallow_pair(t)?;
        (0..b.caps.max_recv_wr).try_for_each(|_| b.recv(8))?;
        a.run(a.message(8), Success)?;
        t.refused("post_recv", b.recv(8), ENOMEM);
        b.received(Success)?;
        a.run(a.message(8), Success)?;
        b.received(Success)?;
        b.recv(8)?;
    }

    /// An unsignaled send that succeeds is carried out, and makes no completion.
    fn unsignaled_success(t: &Bench, (a, b): Rc) {
        b.recv(8)?;
        a.post(a.message(8).unsignaled())?;
        b.received(Success)?;
        a.is_idle()?;
    }

    /// With sq_sig_all, every send completes, signaled or not.
    fn signal_all(t: &Bench) {
        let (a, b) = (t.a.end_with(Rc, |init| init.signal_all = true)?, t.b.end(Rc)?);
        connect(&a, &b)?;
        a.run(small_write(&a, &b).unsignaled(), Success)?;
    }

    /// An inline SEND needs no registered memory, on any transport.
    fn inline_send(t: &Bench) {
        for (qp_type, start) in [(Rc, 0), (Uc, 0), (Ud, GRH_LEN)] {
            let (a, b) = t.pair(qp_type)?;
            let bytes = vec![0xA5; a.caps.max_inline_data as usize];
            b.recv(2048)?;
            a.run(a.message(0).inline(&bytes), Success)?;
            t.equal("byte_len", b.received(Success)?.byte_len as usize, start + bytes.len());
            b.mem.holds(start, &bytes);
        }
    }

    /// An inline WRITE needs no registered memory.
    fn inline_write(t: &Bench, (a, b): Rc) {
        a.run(write(Sge::default(), b.mem.at(5)).inline(b"inline"), Success)?;
        b.mem.holds_only(5, b"inline");
    }

    /// Inline data is copied while posting, so a retransmission outlives the caller's buffer.
    fn inline_data_is_copied(t: &Bench, (a, b): Rc) {
        a.post(a.message(0).inline(b"as it was posted"))?;
        a.post(a.message(0).inline(b"something else.."))?;
        t.a.pause()?;
        b.recv(64)?;
        b.received(Success)?;
        b.mem.holds_only(0, b"as it was posted");
    }

    /// Other buffers are read at each transmission, so a retransmission carries later changes.
    fn buffer_is_read_at_transmission(t: &Bench, (a, b): Rc) {
        a.post(a.message(7))?;
        t.a.pause()?;
        a.mem.write(0, b"changed");
        t.a.pause()?;
        b.recv(64)?;
        b.received(Success)?;
        b.mem.holds_only(0, b"changed");
    }
);
