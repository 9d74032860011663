//! Memory windows, and invalidation.
//!
//! No case invalidates a type 2 window that is not bound: Soft-RoCE in Linux 6.12 would follow a
//! null pointer in the kernel (`rxe_do_invalidate_mw`).

use MwType::{Type1, Type2};

use super::prelude::*;

/// An RC pair, and a window of `b`'s over a region that peers cannot reach otherwise.
struct Window<'t> {
    a: End<'t>,
    b: End<'t>,
    region: Region<'t>,
    /// The latest bind, or what the first starts from: 256 writable bytes at offset 256.
    bind: MwBind,
}

impl<'t> Window<'t> {
    fn unbound(t: &'t Bench, mw_type: MwType) -> Checked<Self> {
        Self::over(t, mw_type, Access::LOCAL_WRITE | Access::MW_BIND)
    }

    fn over(t: &'t Bench, mw_type: MwType, access: Access) -> Checked<Self> {
        let ((a, b), region) = (t.pair(Rc)?, t.b.region(access)?);
        let (mw, rkey) = t.b.new_mw(t.b.pd, mw_type)?;
        let (mr, addr) = (region.info.handle, region.at(256).addr);
        let bind = MwBind { mw, rkey, mr, addr, len: 256, access: Access::REMOTE_WRITE };
        Ok(Self { a, b, region, bind })
    }

    fn bound(t: &'t Bench, mw_type: MwType) -> Checked<Self> {
        let mut window = Self::unbound(t, mw_type)?;
        window.rebind(Success)?;
        Ok(window)
    }

    /// Binds it under its next key.
    fn rebind(&mut self, status: WcStatus) -> Checked {
        self.bind.rkey = self.bind.rkey.next();
        self.b.run(bind(self.bind), status).map(drop)
    }

    fn at(&self, at: usize) -> RemoteAddr {
        RemoteAddr { rkey: self.bind.rkey, ..self.region.at(at) }
    }

    /// Writes 8 bytes through `end`, and checks that they land only if they should.
    fn write_by(&self, end: &End<'_>, remote: RemoteAddr, status: WcStatus) -> Checked {
        end.run(write(end.mem.sge(0, 8), remote), status)?;
        let len = if status == Success { 8 } else { 0 };
        self.region.holds_only(256, end.mem.original(0, len));
        Ok(())
    }

    fn is_open(&self) -> Checked {
        self.write_by(&self.a, self.at(256), Success)
    }

    fn is_closed(&self) -> Checked {
        self.write_by(&self.a, self.at(256), RemoteAccessError)
    }
}

cases!(
    /// A window that was never bound admits nobody.
    fn unbound(t: &Bench) {
        Window::unbound(t, Type1)?.is_closed()?;
        Window::unbound(t, Type2)?.is_closed()?;
    }

    /// A bound type 1 window grants access that its region does not.
    fn type1_opens(t: &Bench) {
        Window::bound(t, Type1)?.is_open()?;
    }

    /// A type 1 window serves every queue pair of its protection domain.
    fn type1_belongs_to_domain(t: &Bench) {
        let (w, (other, _peer)) = (Window::bound(t, Type1)?, t.pair(Rc)?);
        w.write_by(&other, w.at(256), Success)?;
    }

    /// Binding a type 1 window again gives it a new key, and revokes the old one.
    fn type1_rebinds(t: &Bench) {
        let mut w = Window::bound(t, Type1)?;
        let old = w.at(256);
        w.rebind(Success)?;
        w.is_open()?;
        w.a.run(write(w.a.mem.sge(0, 8), old), RemoteAccessError)?;
    }

    /// A bind of length 0 revokes a type 1 window.
    fn type1_unbinds(t: &Bench) {
        let mut w = Window::bound(t, Type1)?;
        w.bind.len = 0;
        w.rebind(Success)?;
        w.is_closed()?;
    }

    /// A type 1 window cannot be invalidated: the request fails, and its queue pair with it.
    fn type1_refuses_invalidation(t: &Bench) {
        let (w, (other, _peer)) = (Window::bound(t, Type1)?, t.pair(Rc)?);
        w.b.post(invalidate(w.bind.rkey))?;
        w.b.is_in(ERR)?;
        w.write_by(&other, w.at(256), Success)?;
    }

    /// A type 2 window takes the tag that its binder chooses.
    fn type2_takes_any_tag(t: &Bench) {
        let mut w = Window::unbound(t, Type2)?;
        w.bind.rkey.0 ^= 0xA0;
        w.b.run(bind(w.bind), Success)?;
        w.is_open()?;
    }

    /// A type 2 window serves only the queue pair that bound it.
    fn type2_belongs_to_queue_pair(t: &Bench) {
        let (w, (other, _peer)) = (Window::bound(t, Type2)?, t.pair(Rc)?);
        w.write_by(&other, w.at(256), RemoteAccessError)?;
        w.is_open()?;
    }

    /// Binding a type 2 window that is still bound gives MW_BIND_ERR.
    fn type2_refuses_rebinding(t: &Bench) {
        let mut w = Window::bound(t, Type2)?;
        w.rebind(MwBindError)?;
        w.b.is_in(ERR)?;
    }

    /// A zero-based type 2 window counts addresses from its own start.
    fn type2_zero_based(t: &Bench) {
        let mut w = Window::unbound(t, Type2)?;
        w.bind.access |= Access::ZERO_BASED;
        w.rebind(Success)?;
        w.write_by(&w.a, RemoteAddr { addr: 0, rkey: w.bind.rkey }, Success)?;
    }

    /// A local invalidate revokes a type 2 window.
    fn local_invalidate(t: &Bench) {
        let w = Window::bound(t, Type2)?;
        w.b.run(invalidate(w.bind.rkey), Success)?;
        w.is_closed()?;
    }

    /// A UC queue pair can bind a window, and invalidate it.
    fn on_uc(t: &Bench) {
        let (w, (_a, b)) = (Window::unbound(t, Type2)?, t.pair(Uc)?);
        b.run(bind(w.bind), Success)?;
        b.run(invalidate(w.bind.rkey), Success)?;
    }

    /// A bind on a UD queue pair gives LOC_QP_OP_ERR.
    fn on_ud(t: &Bench) {
        let (w, (_a, b)) = (Window::unbound(t, Type2)?, t.pair(Ud)?);
        b.run(bind(w.bind), LocalQpOperationError)?;
    }

    /// Once invalidated, a type 2 window can be bound again.
    fn rebind_after_invalidate(t: &Bench) {
        let mut w = Window::bound(t, Type2)?;
        w.b.run(invalidate(w.bind.rkey), Success)?;
        w.rebind(Success)?;
        w.is_open()?;
    }

    /// A SEND with invalidate revokes the receiver's window, and its completion names the key.
    fn send_with_invalidate(t: &Bench) {
        let w = Window::bound(t, Type2)?;
        w.b.recv(4096)?;
        w.a.run(send_invalidating(w.a.mem.sge(0, 3000), w.bind.rkey), Success)?;
        t.equal("the invalidated key", w.b.received(Success)?.invalidated(), Some(w.bind.rkey));
        w.b.mem.holds_only(0, w.a.mem.original(0, 3000));
        w.is_closed()?;
    }

    /// A SEND that invalidates an unknown key puts the receiver in ERR.
    fn send_with_bad_invalidate(t: &Bench) {
        let w = Window::bound(t, Type2)?;
        w.b.recv(64)?;
        w.a.post(send_invalidating(w.a.mem.sge(0, 8), bad_rkey(w.at(0)).rkey))?;
        w.b.is_in(ERR)?;
    }

    /// A peer cannot invalidate a type 2 window through a queue pair that did not bind it.
    fn invalidate_through_other_queue_pair(t: &Bench) {
        let (w, (other, peer)) = (Window::bound(t, Type2)?, t.pair(Rc)?);
        peer.recv(64)?;
        other.post(send_invalidating(other.mem.sge(0, 8), w.bind.rkey))?;
        peer.is_in(ERR)?;
        w.is_open()?;
    }

    /// A local invalidate on another queue pair fails, and leaves a type 2 window open.
    fn local_invalidate_on_other_queue_pair(t: &Bench) {
        let (w, (_peer, other)) = (Window::bound(t, Type2)?, t.pair(Rc)?);
        other.post(invalidate(w.bind.rkey))?;
        other.is_in(ERR)?;
        w.is_open()?;
    }

    /// A window admits nothing outside its own range, though the region goes on.
    fn bounds(t: &Bench) {
        for at in [252, 508] {
            let w = Window::bound(t, Type1)?;
            w.write_by(&w.a, w.at(at), RemoteAccessError)?;
        }
    }

    /// A window admits only the kinds of access that it was bound with.
    fn permissions(t: &Bench) {
        let w = Window::bound(t, Type1)?;
        w.a.run(read(w.a.mem.sge(0, 8), w.at(256)), RemoteAccessError)?;
    }

    /// Binding to a region without MW_BIND gives MW_BIND_ERR.
    fn bind_needs_permission(t: &Bench) {
        Window::over(t, Type2, Access::LOCAL_WRITE)?.rebind(MwBindError)?;
    }

    /// Binding a writable window to a region without local write gives MW_BIND_ERR.
    fn bind_needs_local_write(t: &Bench) {
        Window::over(t, Type2, Access::MW_BIND)?.rebind(MwBindError)?;
    }

    /// Binding past the end of the region gives MW_BIND_ERR.
    fn bind_out_of_range(t: &Bench) {
        let mut w = Window::unbound(t, Type2)?;
        w.bind.len = Region::LEN as u64;
        w.rebind(MwBindError)?;
    }

    /// Binding to a region of another protection domain gives MW_BIND_ERR.
    fn bind_in_other_domain(t: &Bench) {
        let mut w = Window::unbound(t, Type2)?;
        let foreign = t.b.region_in(t.b.new_pd()?, Access::LOCAL_WRITE | Access::MW_BIND)?;
        (w.bind.mr, w.bind.addr) = (foreign.info.handle, foreign.at(256).addr);
        w.rebind(MwBindError)?;
    }

    /// A bind that is flushed changes nothing, and the window can be bound afterwards.
    fn flushed_bind_changes_nothing(t: &Bench) {
        let (mut w, (_peer, failed)) = (Window::unbound(t, Type2)?, t.pair(Rc)?);
        failed.enter(ERR)?;
        failed.run(bind(MwBind { rkey: w.bind.rkey.next(), ..w.bind }), Flushed)?;
        w.rebind(Success)?;
    }

    /// Deregistering a region under a bound window gives EBUSY.
    fn region_is_busy(t: &Bench) {
        let w = Window::bound(t, Type1)?;
        t.refused("dereg_mr", t.b.destroy(w.region.info), EBUSY);
    }

    /// Re-registering a region under a bound window gives EBUSY.
    fn region_refuses_rereg(t: &Bench) {
        let changed = Window::bound(t, Type1)?.region.change(None, Some(Region::OPEN));
        t.refused("rereg_mr", supported(REREG, changed)?, EBUSY);
    }

    /// Deallocating a bound window revokes it, and frees its region.
    fn deallocation(t: &Bench) {
        let w = Window::bound(t, Type2)?;
        t.b.destroy(Object::Mw(w.bind.mw))?;
        w.is_closed()?;
        t.b.destroy(w.region.info)?;
    }
);
