//! Registering, deregistering and re-registering memory.

use super::prelude::*;

fn on_demand(host: &Host) -> Checked<Region<'_>> {
    Ok(supported("on-demand paging", host.region(Region::OPEN | Access::ON_DEMAND))??)
}

/// A responder answers with RNR NAKs during a page fault.
fn patient() -> QpAttr {
    attr().rnr_retry(7)
}

cases!(
    /// Remote write or atomic access without local write gives EINVAL.
    fn remote_write_needs_local_write(t: &Bench) {
        t.refused("REMOTE_WRITE alone", t.a.region(Access::REMOTE_WRITE), EINVAL);
        t.refused("REMOTE_ATOMIC alone", t.a.region(Access::REMOTE_ATOMIC), EINVAL);
    }

    /// Remote read needs no other permission.
    fn remote_read_alone(t: &Bench) {
        let ((a, _b), source) = (t.pair(Rc)?, t.b.region(Access::REMOTE_READ)?);
        a.run(read(a.mem.sge(0, 64), source.at(0)), Success)?;
        a.mem.holds_only(0, source.original(0, 64));
    }

    /// A region with no permissions may be the source of a request.
    fn local_read_is_implied(t: &Bench) {
        let ((a, b), source) = (t.pair(Rc)?, t.a.region(Access::empty())?);
        a.run(write(source.sge(0, 64), b.mem.at(0)), Success)?;
        b.mem.holds_only(0, source.original(0, 64));
    }

    /// A device accepts RELAXED_ORDERING, whether it uses it or not.
    fn relaxed_ordering(t: &Bench) {
        let ((a, _b), target) = (t.pair(Rc)?, t.b.region(Region::OPEN | Access::RELAXED_ORDERING)?);
        a.run(write(a.mem.sge(0, 64), target.at(0)), Success)?;
    }

    /// Live regions differ in the 24-bit index of their keys.
    fn keys_are_distinct(t: &Bench) {
        let (one, other) = (t.a.region(Region::OPEN)?.info, t.a.region(Region::OPEN)?.info);
        t.equal("the same lkey index", one.lkey.0 >> 8 == other.lkey.0 >> 8, false);
        t.equal("the same rkey index", one.rkey.0 >> 8 == other.rkey.0 >> 8, false);
    }

    /// A region can be used from its first byte to its last.
    fn whole_region(t: &Bench, (a, b): Rc) {
        a.run(write(a.mem.sge(0, Region::LEN), b.mem.at(0)), Success)?;
        b.mem.holds(0, a.mem.original(0, Region::LEN));
    }

    /// A deregistered region's rkey gives REM_ACCESS_ERR.
    fn deregistered_target(t: &Bench, (a, b): Rc) {
        t.b.destroy(b.mem.info)?;
        a.run(write(a.mem.sge(0, 8), b.mem.at(0)), RemoteAccessError)?;
        b.mem.is_untouched();
    }

    /// Deregistering the buffer of a posted receive succeeds, and the receive then fails.
    fn deregistered_receive(t: &Bench, (a, b): Rc) {
        b.recv(64)?;
        t.b.destroy(b.mem.info)?;
        a.run(a.message(8), RemoteOperationError)?;
        b.received(LocalProtectionError)?;
        b.mem.is_untouched();
    }

    /// Deregistering the source of an unfinished SEND makes its retransmission fail.
    fn deregistered_source(t: &Bench, (a, _b): Rc) {
        a.post(a.message(8))?;
        t.a.destroy(a.mem.info)?;
        a.sent(LocalProtectionError)?;
    }

    /// Re-registering can grant access.
    fn rereg_grants_access(t: &Bench) {
        let ((a, _b), mut target) = (t.pair(Rc)?, t.b.region(Access::LOCAL_WRITE)?);
        supported(REREG, target.change(None, Some(Region::OPEN)))??;
        a.run(write(a.mem.sge(0, 8), target.at(0)), Success)?;
        target.holds_only(0, a.mem.original(0, 8));
    }

    /// Re-registering can revoke access.
    fn rereg_revokes_access(t: &Bench) {
        let (a, mut b) = t.pair(Rc)?;
        supported(REREG, b.mem.change(None, Some(Access::LOCAL_WRITE)))??;
        a.run(write(a.mem.sge(0, 8), b.mem.at(0)), RemoteAccessError)?;
    }

    /// Re-registering can move a region to another protection domain, which frees the first.
    fn rereg_moves_domain(t: &Bench) {
        let ((a, _b), first) = (t.pair(Rc)?, t.b.new_pd()?);
        let mut target = t.b.region_in(first, Region::OPEN)?;
        supported(REREG, target.change(Some(t.b.pd), None))??;
        t.b.destroy(first)?;
        a.run(write(a.mem.sge(0, 8), target.at(0)), Success)?;
    }

    /// Re-registering can move a region to other memory.
    fn rereg_moves_memory(t: &Bench) {
        let (a, mut b) = t.pair(Rc)?;
        let old = b.mem.clone();
        supported(REREG, b.mem.relocate())??;
        a.run(write(a.mem.sge(0, 8), b.mem.at(0)), Success)?;
        b.mem.holds_only(0, a.mem.original(0, 8));
        old.is_untouched();
    }

    /// Re-registering cannot grant writing to a region that was registered without any.
    fn rereg_needs_writable_pages(t: &Bench) {
        let changed = t.a.region(Access::REMOTE_READ)?.change(None, Some(Region::OPEN));
        t.refused("rereg_mr", supported(REREG, changed)?, ANY_ERRNO);
    }

    /// A SEND goes from one region that is paged on demand to another.
    fn on_demand_send(t: &Bench) {
        let (mut a, mut b) = t.pair_with(Rc, patient(), patient())?;
        (a.mem, b.mem) = (on_demand(&t.a)?, on_demand(&t.b)?);
        b.recv(Region::LEN)?;
        a.run(a.message(Region::LEN), Success)?;
        b.received(Success)?;
        b.mem.holds(0, a.mem.original(0, Region::LEN));
    }

    /// WRITE and READ reach regions that are paged on demand.
    fn on_demand_rdma(t: &Bench) {
        let (a, _b) = t.pair_with(Rc, patient(), patient())?;
        let [written, source, sink] = [on_demand(&t.b)?, on_demand(&t.b)?, on_demand(&t.a)?];
        a.run(write(a.mem.sge(0, Region::LEN), written.at(0)), Success)?;
        written.holds(0, a.mem.original(0, Region::LEN));
        a.run(read(sink.sge(0, Region::LEN), source.at(0)), Success)?;
        sink.holds(0, source.original(0, Region::LEN));
    }

    /// A zero-based region is addressed from 0, also once it has been moved to other memory.
    fn zero_based(t: &Bench, (a, _b): Rc) {
        let mut target = t.b.region(Region::OPEN | Access::ZERO_BASED)?;
        for _ in 0..2 {
            t.equal("the iova", target.info.iova, 0);
            a.run(write(a.mem.sge(0, 8), target.at(16)), Success)?;
            target.holds_only(16, a.mem.original(0, 8));
            supported(REREG, target.relocate())??;
        }
    }

    /// Re-registering refuses remote write without local write.
    fn rereg_checks_access(t: &Bench) {
        let changed = t.a.region(Region::OPEN)?.change(None, Some(Access::REMOTE_WRITE));
        t.refused("rereg_mr", supported(REREG, changed)?, EINVAL);
    }
);
