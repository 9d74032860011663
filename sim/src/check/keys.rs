//! Why a key was refused, and memory that went while it was needed.

use std::collections::BTreeMap;

use verbsim_verbs::raw::{PdHandle, SendOp, Sge};
use verbsim_verbs::{Access, Instant, RemoteAddr};

use super::failure::Reason;
use super::{Origin, RequestNotes, Rule};
use crate::adapter::{Extent, Qp, SgeList};
use crate::arena::Handle;
use crate::host::{Caller, ProcessId, Span};
use crate::wire::{Packet, Traits, Transport};
use crate::world::Core;

/// The keys of regions that are gone. Keys come round again, which bounds their number.
#[derive(Default)]
pub(super) struct Retired {
    keys: BTreeMap<u32, Retirement>,
    pub epoch: u32,
}

#[derive(Clone, Copy)]
struct Retirement {
    by: Origin,
    at: Instant,
    /// How many keys had been retired before it.
    epoch: u32,
}

/// The call that posted a request, what it is, and the PD that its keys must be of.
pub(super) type User = (Origin, &'static str, PdHandle);

impl Core {
    pub fn note_retired_key(&mut self, caller: Caller, key: u32) {
        if self.checker.checks.on {
            let (by, at) = (self.current_call(caller, "exit"), self.clock.now());
            let retired = &mut self.checker.retired;
            retired.keys.insert(key, Retirement { by, at, epoch: retired.epoch });
            retired.epoch = retired.epoch.wrapping_add(1);
        }
    }

    /// The adapter needed registered memory that an unmodified program no longer has.
    pub fn dma_hit_unmapped(&mut self, process: ProcessId, Span { addr, len }: Span) {
        self.report(
            Rule::MemoryUnmapped,
            Origin { process, call: "munmap", site: None },
            "",
            |_| {
                format!(
                    "the adapter needed {len} bytes at {addr:#x}, which are registered and \
                 no longer mapped, or no longer accessible"
                )
            },
        );
    }

    /// Finds the entry of a request's list that was refused.
    pub(super) fn blame_lkey(
        &mut self,
        qp: &Qp,
        (posted, what, pd): User,
        sges: &SgeList,
        notes: &RequestNotes,
        access: Access,
    ) -> Reason {
        let flaw = |sge: &Sge| {
            let range = (sge.addr, sge.len.into());
            Some((sge.lkey, self.region_flaw(qp.owner, pd, sge.lkey.0, range, access)?))
        };
        let Some((lkey, flaw)) = sges.entries().iter().filter(|sge| sge.len > 0).find_map(flaw)
        else {
            return Reason::new("lkey", "an lkey was not valid when the adapter came to it");
        };
        let since_the_post = self.checker.retired.keys.get(&lkey.0).copied().filter(|gone| {
            let later = gone.epoch.wrapping_sub(notes.epoch).cast_signed() >= 0;
            flaw.way == "stale" && gone.by.process == posted.process && later
        });
        let request = format!("a {what} on QP {}", qp.qpn).replace("a a", "an a");
        let Some(gone) = since_the_post else {
            let text = format!("lkey {lkey} of {request} {}", flaw.text);
            self.report(Rule::BadLocalKey, posted, flaw.way, |_| text.clone());
            return Reason::new(flaw.way, text);
        };
        let text = format!(
            "the region with lkey {lkey} was deregistered at {}, while {request} still needed it",
            gone.at
        );
        // A program may give up on what it sent to a peer that has left.
        let peer = self.checker.ends.get(qp.handle).and_then(|end| self.peer_of(end));
        if qp.transport == Transport::Rc && peer.is_none_or(|peer| peer.failure.is_some()) {
            return Reason::new("deregistered", text);
        }
        self.report(Rule::MemoryDeregistered, gone.by, what, |core| {
            let line = posted.site.filter(|_| core.processes[posted.process].program.is_none());
            let line = line.map(|at| format!(" (posted at {}:{})", at.file(), at.line()));
            format!("{text}{}", line.unwrap_or_default())
        });
        Reason::new("deregistered", text)
    }

    /// A responder refuses the memory that a request names.
    #[cold]
    pub fn note_bad_rkey(
        &mut self,
        qp: &Qp,
        packet: &Packet,
        at: RemoteAddr,
        len: usize,
        access: Access,
    ) {
        if !self.checker.checks.on {
            return;
        }
        let range = (at.addr, len as u64);
        let flaw = match self.keys.window_at(at.rkey) {
            None => self.region_flaw(qp.owner, qp.pd, at.rkey.0, range, access),
            Some((_, window)) if window.rkey != at.rkey => {
                Some(Reason::new("stale", "is not the current key of its memory window"))
            }
            Some((handle, window)) if window.pd != qp.pd => {
                Some(self.foreign_key(qp.owner, self.keys.windows.owner(handle)))
            }
            Some((_, window)) => match window.extent_for(qp.handle) {
                Some(extent) => extent_flaw("window", extent, range, access),
                None => {
                    Some(Reason::new("unbound", "is of a window that is not bound for this QP"))
                }
            },
        };
        if let Some(Reason { way, text }) = flaw {
            self.blame_requester(qp, packet, Reason::new(way, format!("rkey {} {text}", at.rkey)));
        }
    }

    /// A responder's own access flags rule a request out.
    #[cold]
    pub fn note_not_permitted(&mut self, qp: &Qp, packet: &Packet, access: Access) {
        if self.checker.checks.on {
            let text = format!("the qp_access_flags of QP {} lack {}", qp.qpn, flag_name(access));
            self.blame_requester(qp, packet, Reason::new("QP permission", text));
        }
    }

    fn blame_requester(&mut self, qp: &Qp, packet: &Packet, reason: Reason) {
        if let Some(requester) = self.end_at(packet.from, packet.src_qpn) {
            let (origin, traits) = (requester.posted(packet), packet.operation.traits());
            let what = match traits {
                _ if traits.contains(Traits::WRITE) => "a WRITE",
                _ if traits.contains(Traits::RETH) => "a READ",
                _ => "an atomic",
            };
            self.report(Rule::BadRemoteKey, origin, reason.way, |core| {
                let (host, from) = (core.host_name(qp.owner), packet.src_qpn);
                format!("{host}'s QP {} refused {what} from QP {from}: {}", qp.qpn, reason.text)
            });
        }
        self.checker.refusal = (qp.transport == Transport::Rc).then_some(reason);
    }

    /// What is wrong with a region's key, as the end of a sentence that begins with it.
    fn region_flaw(
        &self,
        user: Caller,
        pd: PdHandle,
        key: u32,
        range: (u64, u64),
        access: Access,
    ) -> Option<Reason> {
        let Some((handle, region)) = self.keys.region_with(key) else {
            let host = self.host_of(user);
            let gone = self.checker.retired.keys.get(&key);
            return Some(match gone.filter(|gone| self.processes[gone.by.process].host == host) {
                Some(Retirement { at, .. }) => {
                    Reason::new("stale", format!("is stale: its region was deregistered at {at}"))
                }
                None => Reason::new("unknown", "is unknown: no region has it"),
            });
        };
        if region.pd != pd {
            return Some(self.foreign_key(user, self.keys.regions.owner(handle)));
        }
        extent_flaw("region", region.extent, range, access)
    }

    fn foreign_key(&self, user: Caller, owner: Caller) -> Reason {
        if self.host_of(owner) != self.host_of(user) {
            Reason::new("host", format!("is of another host, {}", self.host_name(owner)))
        } else if owner.device != user.device {
            let name = &self.devices[owner.device].config.name;
            Reason::new("device", format!("is of another device, {name}"))
        } else {
            Reason::new("PD", "is of another PD than the queue's")
        }
    }

    /// Why a bind or a local invalidation failed.
    pub(super) fn explain_window(&self, qp: &Qp, op: &SendOp) -> String {
        let SendOp::BindMw(bind) = op else {
            return "the key to invalidate is no type 2 window of the QP's PD".into();
        };
        let window = self.keys.windows.get(bind.mw).filter(|window| window.pd == qp.pd);
        let region = self.keys.regions.get(bind.mr).filter(|region| region.pd == qp.pd);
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
