//! RC requests that fail: what each end sees, and the state that it is left in.

use super::prelude::*;

/// Checks a request that fails at the requester, and leaves the responder as it was.
fn fails_locally(a: &End<'_>, b: &End<'_>, request: Request) -> Checked {
    b.recv(64)?;
    a.run(request, LocalProtectionError)?;
    a.is_in(ERR)?;
    Ok(b.noticed_nothing()?)
}

/// Checks a request that the responder refuses with an event, flushing its receives.
fn is_refused(
    a: &End<'_>,
    b: &End<'_>,
    request: Request,
    status: WcStatus,
    event: Event,
) -> Checked {
    b.recv(64)?;
    a.run(request, status)?;
    a.is_in(ERR)?;
    b.is_in(ERR)?;
    b.received(Flushed)?;
    b.mem.is_untouched();
    Ok(b.raises(&[event])?)
}

fn is_denied(a: &End<'_>, b: &End<'_>, request: Request) -> Checked {
    is_refused(a, b, request, RemoteAccessError, Event::QpAccessError)
}

/// Checks that a request fails for want of `missing` in its region.
fn region_lacks(t: &Bench, missing: Access, request: fn(Sge, RemoteAddr) -> Request) -> Checked {
    let ((a, b), target) = (t.pair(Rc)?, t.b.region(Region::OPEN - missing)?);
    is_denied(&a, &b, request(a.mem.sge(0, 8), target.at(0)))?;
    target.is_untouched();
    Ok(())
}

/// Checks that a request fails for want of `missing` in the responder's queue pair.
fn qp_lacks(t: &Bench, missing: Access, request: fn(Sge, RemoteAddr) -> Request) -> Checked {
    let (a, b) = t.pair_with(Rc, attr(), attr().access(Access::REMOTE - missing))?;
    let request = request(a.mem.sge(0, 8), b.mem.at(0));
    is_refused(&a, &b, request, RemoteInvalidRequest, Event::QpRequestError)
}

/// Checks a SEND of `len` bytes that fails in its receive, with no event.
fn fails_in_receive(a: &End<'_>, b: &End<'_>, len: usize, statuses: [WcStatus; 2]) -> Checked {
    b.recv(64)?;
    a.run(a.message(len), statuses[0])?;
    b.received(statuses[1])?;
    b.received(Flushed)?;
    a.is_in(ERR)?;
    b.is_in(ERR)?;
    Ok(b.raises(&[])?)
}

fn receive_is_bad(t: &Bench, buffer: Sge) -> Checked {
    let (a, b) = t.pair(Rc)?;
    b.recv_into(&[buffer])?;
    fails_in_receive(&a, &b, 64, [RemoteOperationError, LocalProtectionError])
}

fn increment(local: Sge, remote: RemoteAddr) -> Request {
    fetch_add(local, remote, 1)
}

/// Checks that a responder with room for one request refuses those that follow a long READ.
fn exceeds_depth(t: &Bench, excess: fn(&End<'_>, &End<'_>) -> Request) -> Checked {
    let (a, b) = t.pair_with(Rc, attr().max_rd_atomic(8), attr().max_dest_rd_atomic(1))?;
    let mut list = vec![read(a.mem.sge(0, Region::LEN), b.mem.at(0))];
    list.resize(8, excess(&a, &b));
    a.post_list(&list)?;
    let mut failures = Vec::new();
    for _ in &list {
        let status = present("a completion", t.a.poll(a.init.send_cq, PATIENCE)?)?.status;
        failures.extend((status != Success).then_some(status));
    }
    t.equal("the first failure", failures.first(), Some(&RemoteInvalidRequest));
    Ok(())
}

cases!(
    /// A SEND from a bad lkey gives LOC_PROT_ERR and ERR, and the responder sees nothing.
    fn source_with_bad_lkey(t: &Bench, (a, b): Rc) {
        fails_locally(&a, &b, send(bad_lkey(a.mem.sge(0, 8))))?;
    }

    /// A WRITE from one byte past its region gives LOC_PROT_ERR.
    fn source_out_of_range(t: &Bench, (a, b): Rc) {
        fails_locally(&a, &b, write(a.mem.sge(Region::LEN - 7, 8), b.mem.at(0)))?;
    }

    /// A SEND from a region of another protection domain gives LOC_PROT_ERR.
    fn source_in_other_domain(t: &Bench, (a, b): Rc) {
        fails_locally(&a, &b, send(t.a.region_in(t.a.new_pd()?, Region::OPEN)?.sge(0, 8)))?;
    }

    /// A READ into a bad lkey gives LOC_PROT_ERR, and the responder stays in RTS.
    fn read_into_bad_lkey(t: &Bench, (a, b): Rc) {
        fails_locally(&a, &b, read(bad_lkey(a.mem.sge(0, 8)), b.mem.at(0)))?;
        a.mem.is_untouched();
    }

    /// A READ into a region without local write gives LOC_PROT_ERR.
    fn read_into_read_only(t: &Bench) {
        let ((a, b), sink) = (t.pair(Rc)?, t.a.region(Access::empty())?);
        fails_locally(&a, &b, read(sink.sge(0, 8), b.mem.at(0)))?;
        sink.is_untouched();
    }

    /// A SEND longer than its receive gives REM_INV_REQ_ERR and LOC_LEN_ERR, and both ends fail.
    fn send_exceeds_receive(t: &Bench) {
        for room in [63, 2500] {
            let (a, b) = t.pair(Rc)?;
            b.recv(room)?;
            fails_in_receive(&a, &b, room + 1, [RemoteInvalidRequest, LocalLengthError])?;
            b.mem.holds(room, b.mem.original(room, 64));
        }
    }

    /// A receive with a bad lkey gives REM_OP_ERR and LOC_PROT_ERR, and both ends fail.
    fn receive_with_bad_lkey(t: &Bench) {
        receive_is_bad(t, bad_lkey(t.b.region(Region::OPEN)?.sge(0, 64)))?;
    }

    /// A receive that runs past its region gives REM_OP_ERR and LOC_PROT_ERR.
    fn receive_out_of_range(t: &Bench) {
        receive_is_bad(t, t.b.region(Region::OPEN)?.sge(Region::LEN - 63, 64))?;
    }

    /// A receive in another protection domain gives REM_OP_ERR and LOC_PROT_ERR.
    fn receive_in_other_domain(t: &Bench) {
        receive_is_bad(t, t.b.region_in(t.b.new_pd()?, Region::OPEN)?.sge(0, 64))?;
    }

    /// A receive without local write gives REM_OP_ERR and LOC_PROT_ERR.
    fn receive_read_only(t: &Bench) {
        receive_is_bad(t, t.b.region(Access::empty())?.sge(0, 64))?;
    }

    /// A WRITE with a bad rkey gives REM_ACCESS_ERR, and QP_ACCESS_ERR at the responder.
    fn write_with_bad_rkey(t: &Bench, (a, b): Rc) {
        is_denied(&a, &b, write(a.mem.sge(0, 8), bad_rkey(b.mem.at(0))))?;
    }

    /// A READ with a bad rkey gives REM_ACCESS_ERR, and fetches nothing.
    fn read_with_bad_rkey(t: &Bench, (a, b): Rc) {
        is_denied(&a, &b, read(a.mem.sge(0, 8), bad_rkey(b.mem.at(0))))?;
        a.mem.is_untouched();
    }

    /// A WRITE whose last byte is past the region gives REM_ACCESS_ERR, and none of it lands.
    fn write_out_of_range(t: &Bench, (a, b): Rc) {
        is_denied(&a, &b, write(a.mem.sge(0, 3000), b.mem.at(Region::LEN - 2999)))?;
    }

    /// A READ that starts one byte before the region gives REM_ACCESS_ERR.
    fn read_out_of_range(t: &Bench, (a, b): Rc) {
        is_denied(&a, &b, read(a.mem.sge(0, 8), b.mem.at(0).offset(u64::MAX)))?;
    }

    /// An rkey of another protection domain than the responder's gives REM_ACCESS_ERR.
    fn target_in_other_domain(t: &Bench) {
        let ((a, b), target) = (t.pair(Rc)?, t.b.region_in(t.b.new_pd()?, Region::OPEN)?);
        is_denied(&a, &b, write(a.mem.sge(0, 8), target.at(0)))?;
    }

    /// A WRITE to a region without REMOTE_WRITE gives REM_ACCESS_ERR.
    fn region_forbids_write(t: &Bench) {
        region_lacks(t, Access::REMOTE_WRITE, write)?;
    }

    /// A READ of a region without REMOTE_READ gives REM_ACCESS_ERR.
    fn region_forbids_read(t: &Bench) {
        region_lacks(t, Access::REMOTE_READ, read)?;
    }

    /// An atomic on a region without REMOTE_ATOMIC gives REM_ACCESS_ERR.
    fn region_forbids_atomic(t: &Bench) {
        require(t.b.attr.atomics, "a device with atomics")?;
        region_lacks(t, Access::REMOTE_ATOMIC, increment)?;
    }

    /// A WRITE with immediate and a bad rkey also fails the receive that it would consume.
    fn write_with_immediate_and_bad_rkey(t: &Bench, (a, b): Rc) {
        b.recv(64)?;
        a.run(write(a.mem.sge(0, 8), bad_rkey(b.mem.at(0))).imm(1), RemoteAccessError)?;
        b.received_one_of(&[LocalAccessError, LocalProtectionError])?;
        b.is_in(ERR)?;
    }

    /// A WRITE that qp_access_flags forbids gives REM_INV_REQ_ERR, and QP_REQ_ERR at the responder.
    fn qp_forbids_write(t: &Bench) {
        qp_lacks(t, Access::REMOTE_WRITE, write)?;
    }

    /// A READ that qp_access_flags forbids gives REM_INV_REQ_ERR.
    fn qp_forbids_read(t: &Bench) {
        qp_lacks(t, Access::REMOTE_READ, read)?;
    }

    /// An atomic that qp_access_flags forbids gives REM_INV_REQ_ERR.
    fn qp_forbids_atomic(t: &Bench) {
        require(t.b.attr.atomics, "a device with atomics")?;
        qp_lacks(t, Access::REMOTE_ATOMIC, increment)?;
    }

    /// A LAST packet without its FIRST gives REM_INV_REQ_ERR, and QP_REQ_ERR at the responder.
    fn illegal_opcode_sequence(t: &Bench) {
        // The responder takes the FIRST packet for a duplicate.
        let (a, b) = t.pair_with(Rc, attr().sq_psn(Psn::MAX), attr().rq_psn(Psn::new(0)))?;
        is_refused(&a, &b, a.message(1025), RemoteInvalidRequest, Event::QpRequestError)?;
    }

    /// Packets cut at another path MTU than the responder's give REM_INV_REQ_ERR.
    fn mismatched_path_mtu(t: &Bench) {
        for mtu in [Mtu::Mtu256, Mtu::Mtu1024] {
            let (a, b) = t.pair_with(Rc, attr().path_mtu(mtu), attr().path_mtu(Mtu::Mtu512))?;
            a.run(write(a.mem.sge(0, 3000), b.mem.at(0)), RemoteInvalidRequest)?;
            b.is_in(ERR)?;
        }
    }

    /// A READ of a responder whose max_dest_rd_atomic is 0 gives REM_INV_REQ_ERR and QP_ACCESS_ERR.
    fn no_responder_resources(t: &Bench) {
        let (a, b) = t.pair_with(Rc, attr(), attr().max_dest_rd_atomic(0))?;
        let request = read(a.mem.sge(0, 8), b.mem.at(0));
        is_refused(&a, &b, request, RemoteInvalidRequest, Event::QpAccessError)?;
    }

    /// More READs at once than the responder's max_dest_rd_atomic give REM_INV_REQ_ERR.
    fn too_many_reads(t: &Bench) {
        exceeds_depth(t, |a, b| read(a.mem.sge(0, Region::LEN), b.mem.at(0)))?;
    }

    /// Atomics count against max_dest_rd_atomic too, and an excess gives REM_INV_REQ_ERR.
    fn too_many_atomics(t: &Bench) {
        require(t.b.attr.atomics, "a device with atomics")?;
        exceeds_depth(t, |a, b| fetch_add(a.mem.sge(0, 8), b.mem.at(0), 1))?;
    }

    /// With both keys bad, a WRITE reports the local error.
    fn write_with_both_keys_bad(t: &Bench, (a, b): Rc) {
        fails_locally(&a, &b, write(bad_lkey(a.mem.sge(0, 8)), bad_rkey(b.mem.at(0))))?;
    }

    /// With both keys bad, a READ reports the remote error.
    fn read_with_both_keys_bad(t: &Bench, (a, b): Rc) {
        a.run(read(bad_lkey(a.mem.sge(0, 8)), bad_rkey(b.mem.at(0))), RemoteAccessError)?;
    }

    /// A remote error completes earlier requests, then the culprit, then flushes the rest unsent.
    fn order_around_remote_error(t: &Bench, (a, b): Rc) {
        let to = |remote| write(a.mem.sge(0, 8), remote);
        a.post_list(&[to(b.mem.at(0)), to(bad_rkey(b.mem.at(64))), to(b.mem.at(128))])?;
        a.sent_all(&[Success, RemoteAccessError, Flushed])?;
        b.mem.holds_only(0, a.mem.original(0, 8));
    }

    /// A local error waits for earlier requests to succeed, and flushes later ones.
    fn order_around_local_error(t: &Bench, (a, b): Rc) {
        let from = |local| write(local, b.mem.at(0));
        let good = a.mem.sge(0, 8);
        a.post_list(&[from(good), from(bad_lkey(good)), from(good)])?;
        a.sent_all(&[Success, LocalProtectionError, Flushed])?;
    }

    /// Failed and flushed requests complete even when unsignaled.
    fn unsignaled_failures_complete(t: &Bench, (a, b): Rc) {
        let to = |remote| write(a.mem.sge(0, 8), remote).unsignaled();
        a.post_list(&[to(b.mem.at(0)), to(bad_rkey(b.mem.at(0))), to(b.mem.at(0))])?;
        a.sent_all(&[RemoteAccessError, Flushed])?;
    }

    /// A failed send flushes the requester's own receives.
    fn failure_flushes_own_receives(t: &Bench, (a, b): Rc) {
        a.recv(8)?;
        a.run(write(a.mem.sge(0, 8), bad_rkey(b.mem.at(0))), RemoteAccessError)?;
        a.received(Flushed)?;
        a.raises(&[])?;
    }

    /// A flushed request may already have been executed.
    fn flushed_but_executed(t: &Bench) {
        let (a, b) = t.one_way_pair(without_timer())?;
        b.recv(8)?;
        a.post(a.message(8))?;
        b.received(Success)?;
        a.enter(ERR)?;
        a.sent(Flushed)?;
    }
);
