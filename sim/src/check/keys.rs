//! Why a key was refused, and memory that went while it was needed.

use std::collections::BTreeMap;

use verbsim_verbs::raw::{PdHandle, QpHandle, SendOp, Sge};
use verbsim_verbs::{Access, Instant, RemoteAddr};

use super::ends::Ends;
use super::failure::{Reason, operation_name, receive_origin};
use super::log::Findings;
use super::view::{Origin, View};
use crate::arena::Handle;
use crate::id::{Caller, Site};
use crate::nic::{Extent, Qp};
use crate::outbox::Request;
use crate::{Call, Rule};

/// The keys of regions that are gone. Keys come round again, which bounds their number.
#[derive(Default)]
pub(super) struct Retired(BTreeMap<u32, Retirement>);

struct Retirement {
    by: Origin,
    at: Instant,
    /// How many requests had been posted by then.
    posts: u64,
}

/// What was last done to an object, and by which call.
pub(super) type History = (&'static str, Site);

impl Retired {
    /// That of the region with this key, if it is or was this process's.
    pub fn history(&self, view: View<'_>, owner: Caller, key: u32) -> History {
        let regions = view.nic.keys().regions();
        let (what, by) = match view.nic.keys().region_with(key) {
            Some((mr, _)) => ("registered", Some(Origin::birth(regions, mr, Call::RegMr))),
            None => ("deregistered", self.0.get(&key).map(|gone| gone.by)),
        };
        (what, by.filter(|by| by.process == owner.process).and_then(|by| by.site))
    }

    pub fn on_retired(&mut self, view: View<'_>, by: Caller, key: u32, posts: u64) {
        self.0.insert(key, Retirement { by: view.current_call(by.process), at: view.now(), posts });
    }

    /// Finds the entry of a request's list that was refused.
    pub fn blame_lkey(&self, to: &mut Findings<'_>, ends: &Ends, request: &Request) -> Reason {
        let (view, qp, what) =
            (to.view, &to.view.nic.qps()[request.qp], operation_name(request.op));
        let (posted, pd) = match (request.op, qp.srq) {
            (Some(_), _) => (Origin::new(qp.owner, Call::PostSend, request.site), qp.pd),
            (None, srq) => {
                (receive_origin(qp, request.site), srq.map_or(qp.pd, |it| view.nic.srqs()[it].pd))
            }
        };
        let reads = matches!(
            request.op,
            Some(SendOp::Send { .. } | SendOp::SendWithInvalidate { .. } | SendOp::Write { .. })
        );
        let access = if reads { Access::empty() } else { Access::LOCAL_WRITE };
        let flaw = |sge: &Sge| {
            let range = (sge.addr, sge.len.into());
            Some((sge.lkey, self.region_flaw(view, (qp.owner, pd), sge.lkey.0, range, access)?))
        };
        let Some((lkey, flaw)) = request.sges.iter().filter(|sge| sge.len > 0).find_map(flaw)
        else {
            return Reason::new("lkey", "an lkey was not valid when the adapter came to it");
        };
        let gone = self.0.get(&lkey.0).filter(|_| view.nic.keys().region_with(lkey.0).is_none());
        let gone =
            gone.filter(|gone| gone.by.process == posted.process && gone.posts > request.serial);
        let request = format!("a {what} on QP {}", qp.qpn).replace("a a", "an a");
        let Some(gone) = gone else {
            let text = format!("lkey {lkey} of {request} {}", flaw.text);
            let (what, site) = self.history(view, qp.owner, lkey.0);
            to.report(Rule::BadLocalKey, posted.and(what, site), flaw.way, || text.clone());
            return Reason::new(flaw.way, text);
        };
        let at = gone.at;
        let text = format!(
            "the region with lkey {lkey} was deregistered at {at}, while {request} still needed it"
        );
        // A program may give up on what it sent to a peer that has left.
        let has_peer = ends.peer_of(view, qp.handle).is_some_and(|peer| peer.failure.is_none());
        if has_peer || !qp.transport.is_reliable() {
            to.report(Rule::MemoryDeregistered, gone.by.and("posted", posted.site), what, || {
                let line =
                    posted.site.filter(|_| view.hosts.process(posted.process).program.is_none());
                let line =
                    line.map(|at| format!(" (posted at {}:{})", at.line.file(), at.line.line()));
                format!("{text}{}", line.unwrap_or_default())
            });
        }
        Reason::new("deregistered", text)
    }

    /// What is wrong with the memory that a request names at a responder.
    pub fn rkey_flaw(
        &self,
        view: View<'_>,
        qp: QpHandle,
        at: RemoteAddr,
        len: u32,
        access: Access,
    ) -> Option<Reason> {
        let (qp, keys, range) = (&view.nic.qps()[qp], view.nic.keys(), (at.addr, len.into()));
        let Reason { way, text } = match keys.window_at(at.rkey) {
            None => self.region_flaw(view, (qp.owner, qp.pd), at.rkey.0, range, access)?,
            Some((_, window)) if window.rkey != at.rkey => {
                Reason::new("stale", "is not the current key of its memory window")
            }
            Some((handle, window)) if window.pd != qp.pd => {
                foreign_key(view, qp.owner, keys.windows().owner(handle))
            }
            Some((_, window)) => match window.extent_for(qp.handle) {
                Some(extent) => extent_flaw("window", extent, range, access)?,
                None => Reason::new("unbound", "is of a window that is not bound for this QP"),
            },
        };
        Some(Reason::new(way, format!("rkey {} {text}", at.rkey)))
    }

    /// What is wrong with a region's key, as the end of a sentence that begins with it.
    fn region_flaw(
        &self,
        view: View<'_>,
        (user, pd): (Caller, PdHandle),
        key: u32,
        range: (u64, u64),
        access: Access,
    ) -> Option<Reason> {
        let is_local =
            |gone: &&Retirement| view.hosts.process(gone.by.process).host == view.host_of(user);
        Some(match (view.nic.keys().region_with(key), self.0.get(&key).filter(is_local)) {
            (Some((_, region)), _) if region.pd == pd && region.lacks_pages(range, access) => {
                let ((addr, len), start) = (range, "is of a region that is paged on demand");
                let text =
                    format!("{start}, whose {len} bytes at {addr:#x} are unmapped or protected");
                Reason::new("unmapped", text)
            }
            (Some((_, region)), _) if region.pd == pd => {
                extent_flaw("region", region.extent, range, access)?
            }
            (Some((handle, _)), _) => {
                foreign_key(view, user, view.nic.keys().regions().owner(handle))
            }
            (None, Some(Retirement { at, .. })) => {
                Reason::new("stale", format!("is stale: its region was deregistered at {at}"))
            }
            (None, None) => Reason::new("unknown", "is unknown: no region has it"),
        })
    }
}

pub(super) fn not_permitted(view: View<'_>, qp: QpHandle, access: Access) -> Reason {
    let (qpn, flags) = (view.nic.qps()[qp].qpn, flag_name(access));
    Reason::new("QP permission", format!("the qp_access_flags of QP {qpn} lack {flags}"))
}

fn foreign_key(view: View<'_>, user: Caller, owner: Caller) -> Reason {
    if view.host_of(owner) != view.host_of(user) {
        Reason::new("host", format!("is of another host, {}", view.host_name(owner)))
    } else if owner.device != user.device {
        let name = &view.env.topology[owner.device].config.name;
        Reason::new("device", format!("is of another device, {name}"))
    } else {
        Reason::new("PD", "is of another PD than the queue's")
    }
}

/// Why a bind or a local invalidation failed.
pub(super) fn explain_window(view: View<'_>, qp: &Qp, op: &SendOp) -> String {
    let SendOp::BindMw(bind) = op else {
        return "the key to invalidate is no type 2 window of the QP's PD".into();
    };
    let window = view.nic.keys().windows().get(bind.mw).filter(|window| window.pd == qp.pd);
    let region = view.nic.keys().regions().get(bind.mr).filter(|region| region.pd == qp.pd);
    let needed = bind.access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
    let needed = if needed { Access::MW_BIND | Access::LOCAL_WRITE } else { Access::MW_BIND };
    let flaw =
        region.and_then(|it| extent_flaw("region", it.extent, (bind.addr, bind.len), needed));
    let number = bind.mw.serial();
    match (window, region, flaw) {
        (None, ..) => format!("window {number} is gone, or of another PD"),
        (_, None, _) if bind.len > 0 => "the region is gone, or of another PD".into(),
        (.., Some(flaw)) if bind.len > 0 => {
            format!("the bind of window {number} {}", flaw.text)
        }
        _ => format!(
            "window {number} is of type 2 and still bound or given no bytes, or of type 1 and \
                 zero-based"
        ),
    }
}

fn flag_name(access: Access) -> String {
    access.iter_names().map(|(name, _)| name).collect::<Vec<_>>().join(" and ")
}

fn extent_flaw(
    what: &str,
    extent: Extent,
    (addr, len): (u64, u64),
    access: Access,
) -> Option<Reason> {
    if extent.translate(addr, len, Access::empty()).is_none() {
        let Extent { iova, len: size, .. } = extent;
        let text = format!(
            "is out of bounds: {len} bytes at {addr:#x}, in a {what} of {size} bytes at {iova:#x}"
        );
        return Some(Reason::new("bounds", text));
    }
    let missing = access - extent.access;
    let text = || format!("lacks permission: its {what} has no {}", flag_name(missing));
    (!missing.is_empty()).then(|| Reason::new("permission", text()))
}
