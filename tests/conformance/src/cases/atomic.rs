//! Compare-and-swap and fetch-and-add.

use super::prelude::*;

fn with_word<'t>(ends: (End<'t>, End<'t>), word: u64) -> Checked<(End<'t>, End<'t>)> {
    require(ends.1.host.attr.atomics, "a device with atomics")?;
    ends.1.mem.set_word(word);
    Ok(ends)
}

fn add(a: &End<'_>, b: &End<'_>, amount: u64) -> Request {
    fetch_add(a.mem.sge(0, 8), b.mem.at(0), amount)
}

/// Waits until the first word of `b` has reached `value`, and checks that it stays there.
fn settles_at(t: &Bench, b: &End<'_>, value: u64) -> Checked {
    t.b.until(PATIENCE, || Ok((b.mem.word() >= value).then_some(())))?;
    t.b.pause()?;
    t.equal("the word", b.mem.word(), value);
    Ok(())
}

cases!(
    /// Fetch-and-add returns the old value in 8 bytes, and changes no others.
    fn fetch_and_add(t: &Bench) {
        let (a, b) = with_word(t.pair(Rc)?, 0xFFFF_FFFF)?;
        t.equal("byte_len", a.run(add(&a, &b, 2), Success)?.byte_len, 8);
        a.mem.holds_only(0, &0xFFFF_FFFF_u64.to_ne_bytes());
        b.mem.holds_only(0, &0x1_0000_0001_u64.to_ne_bytes());
    }

    /// Fetch-and-add wraps at 2^64.
    fn addition_wraps(t: &Bench) {
        let (a, b) = with_word(t.pair(Rc)?, 5)?;
        a.run(add(&a, &b, u64::MAX), Success)?;
        t.equal("the word", b.mem.word(), 4);
    }

    /// Compare-and-swap stores when the values match, and returns the old value.
    fn swap_on_match(t: &Bench) {
        let (a, b) = with_word(t.pair(Rc)?, 7 << 40)?;
        a.run(compare_swap(a.mem.sge(0, 8), b.mem.at(0), 7 << 40, 9), Success)?;
        t.equal("the old and new values", (a.mem.word(), b.mem.word()), (7 << 40, 9));
    }

    /// Compare-and-swap succeeds without storing when the values differ.
    fn no_swap_on_mismatch(t: &Bench) {
        let (a, b) = with_word(t.pair(Rc)?, 7 << 40)?;
        a.run(compare_swap(a.mem.sge(0, 8), b.mem.at(0), 0, 9), Success)?;
        t.equal("the old and new values", (a.mem.word(), b.mem.word()), (7 << 40, 7 << 40));
    }

    /// Atomics from two queue pairs on one word lose nothing.
    fn contention(t: &Bench) {
        let ((a, b), (other, _peer)) = (with_word(t.pair(Rc)?, 0)?, t.pair(Rc)?);
        a.post_list(&vec![add(&a, &b, 1); 20])?;
        other.post_list(&vec![add(&other, &b, 100); 20])?;
        a.sent_all(&[Success; 20])?;
        other.sent_all(&[Success; 20])?;
        t.equal("the word", b.mem.word(), 2020);
    }

    /// A retransmitted atomic is not executed again.
    fn duplicate_is_not_executed(t: &Bench) {
        let (a, b) = with_word(t.one_way_pair(impatient().retry_count(3))?, 0)?;
        a.run(add(&a, &b, 1), RetryExceeded)?;
        settles_at(t, &b, 1)?;
    }

    /// When an atomic's answer is lost, the responder replays the value that it saved.
    #[needs(Needs::Fault(|| lose("rc_atomic_ack").nth([1])))]
    fn duplicate_is_replayed(t: &Bench) {
        let (a, b) = with_word(t.pair(Rc)?, 10)?;
        a.post_list(&[add(&a, &b, 1), fetch_add(a.mem.sge(8, 8), b.mem.at(0), 1)])?;
        a.sent_all(&[Success; 2])?;
        a.mem.holds_only(0, &[10_u64, 11].map(u64::to_ne_bytes).concat());
        t.equal("the word", b.mem.word(), 12);
    }

    /// max_rd_atomic caps the atomics outstanding, and stalls all that is queued behind them.
    fn depth_stalls_the_queue(t: &Bench) {
        let (a, b) = with_word(t.one_way_pair(without_timer().max_rd_atomic(2))?, 0)?;
        b.recv_into(&[])?;
        a.post_list(&[add(&a, &b, 1), add(&a, &b, 1), add(&a, &b, 1), a.message(0).sges(&[])])?;
        settles_at(t, &b, 2)?;
        b.is_idle()?;
    }

    /// A fence holds a request for as long as an earlier atomic is unanswered.
    fn fence_waits(t: &Bench) {
        let (a, b) = with_word(t.one_way_pair(without_timer())?, 0)?;
        b.recv_into(&[])?;
        a.post_list(&[add(&a, &b, 1), a.message(0).sges(&[]).fenced()])?;
        settles_at(t, &b, 1)?;
        b.is_idle()?;
    }

    /// A responder whose max_dest_rd_atomic is 0 refuses an atomic with REM_INV_REQ_ERR.
    fn no_responder_resources(t: &Bench) {
        let (a, b) = with_word(t.pair_with(Rc, attr(), attr().max_dest_rd_atomic(0))?, 0)?;
        a.run(add(&a, &b, 1), RemoteInvalidRequest)?;
        b.is_in(ERR)?;
        t.equal("the word", b.mem.word(), 0);
    }

    /// An atomic whose local buffer is bad has been executed by the time it gives LOC_PROT_ERR.
    fn bad_destination(t: &Bench) {
        let (a, b) = with_word(t.pair(Rc)?, 0)?;
        a.run(fetch_add(bad_lkey(a.mem.sge(0, 8)), b.mem.at(0), 1), LocalProtectionError)?;
        t.equal("the word", b.mem.word(), 1);
        a.is_in(ERR)?;
        b.is_in(Rts)?;
    }

    /// An atomic whose local buffer is not 8 bytes gives LOC_LEN_ERR, though mlx5 tolerates it.
    fn buffer_of_wrong_length(t: &Bench) {
        for len in [16, 4] {
            let (a, b) = with_word(t.pair(Rc)?, 0)?;
            a.run(fetch_add(a.mem.sge(0, len), b.mem.at(0), 1), LocalLengthError)?;
            a.is_in(ERR)?;
            b.is_in(Rts)?;
        }
    }

    /// A misaligned atomic gives REM_INV_REQ_ERR, and QP_ACCESS_ERR and ERR at the responder.
    fn misaligned(t: &Bench) {
        let (a, b) = with_word(t.pair(Rc)?, 0)?;
        a.run(fetch_add(a.mem.sge(0, 8), b.mem.at(4), 1), RemoteInvalidRequest)?;
        b.is_in(ERR)?;
        b.raises(&[Event::QpAccessError])?;
        b.mem.holds_only(0, &[0; 8]);
    }

    /// Alignment is checked before the rkey.
    fn alignment_before_key(t: &Bench) {
        let (a, b) = with_word(t.pair(Rc)?, 0)?;
        a.run(fetch_add(a.mem.sge(0, 8), bad_rkey(b.mem.at(4)), 1), RemoteInvalidRequest)?;
    }
);
