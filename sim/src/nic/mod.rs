//! The adapters: verbs objects, and the transport protocols that move their work.
//!
//! Calls come in through [`Verbs`], and timers and packets through `dispatch`. Packets go down to
//! the fabric, and all else goes into the outbox.

mod backing;
mod coalesce;
mod cq;
mod device;
mod dispatch;
mod dma;
mod entries;
mod event;
mod garbage;
mod guard;
mod keys;
mod landing;
mod locked;
mod memory;
mod mirror;
mod page_table;
mod paging;
mod qp;
mod query;
mod requester;
mod responder;
mod ring;
mod verbs;
mod watch;
mod window;
mod xrc;

use std::collections::BTreeMap;
use std::rc::Rc;

pub(crate) use backing::Offer;
pub(crate) use cq::{Channel, Cq};
pub use keys::USER_ADDRESSES;
pub(crate) use keys::{Extent, Keys};
pub use locked::DeviceMemory;
pub(crate) use memory::AddressSpace;
pub use memory::{Hold, Memory, Pages, Span};
pub use mirror::{Room, Unpolled};
pub use page_table::PageTable;
pub(crate) use qp::Qp;
pub use query::Abilities;
pub use verbs::QpExtras;
pub(crate) use verbs::Verbs;
use verbsim_verbs::raw::*;
use verbsim_verbs::{Instant, Qpn};
pub use watch::Watched;
pub use xrc::{FileId, XrcQueue, XrcdName, srq_number};

use self::cq::Cqs;
use self::device::{DeviceState, PortState};
use self::event::AsyncEvents;
use self::responder::{RecvQueue, RecvWqe};
use self::watch::{Changes, Watch};
use self::xrc::Xrcd;
use crate::HwCounters;
use crate::arena::{Arena, Handle};
use crate::env::Env;
use crate::fabric::Fabric;
use crate::id::{Caller, DeviceId, DmHandle, HostId, PortId, ProcessId, Site, XrcdHandle};
use crate::inbox::{Backlog, Watcher};
use crate::outbox::WorkQueue;
use crate::topology::{Path, Topology};

/// Every adapter of the fabric. Their objects share one set of tables.
#[derive(Default)]
pub(crate) struct Nic {
    devices: Vec<DeviceState>,
    ports: Vec<PortState>,
    pds: Arena<PdHandle, Pd>,
    ahs: Arena<AhHandle, Ah>,
    qps: Arena<QpHandle, Qp>,
    device_memory: Arena<DmHandle, Rc<DeviceMemory>>,
    tables: Tables,
    /// The queue pair that is taking a train, and answers when that has passed.
    in_train: Option<QpHandle>,
}

/// What queue pairs share.
#[derive(Default)]
struct Tables {
    keys: Keys,
    cqs: Cqs,
    srqs: Arena<SrqHandle, Srq>,
    xrcds: Arena<XrcdHandle, Xrcd>,
    events: AsyncEvents,
    changes: Changes,
    counters: Vec<HwCounters>,
    /// The queue pairs that have left each port's rotation until a pause ends.
    paused: BTreeMap<PortId, Vec<QpHandle>>,
}

/// All that a queue pair may touch besides itself.
struct Io<'a> {
    tables: &'a mut Tables,
    fabric: &'a mut Fabric,
    env: &'a mut Env,
}

pub(crate) struct Pd {
    pub children: u32,
}

pub(crate) struct Ah {
    pd: PdHandle,
    path: Path,
    last_use: Option<AhUse>,
}

/// A send that named an address handle.
#[derive(Clone, Copy)]
struct AhUse {
    qp: QpHandle,
    serial: u64,
    /// How many datagrams its queue pair had been given before it.
    index: u64,
    /// And how many that had received.
    received: u64,
    is_signaled: bool,
    at: Instant,
    site: Site,
}

pub(crate) struct Srq {
    pub pd: PdHandle,
    pub queue: RecvQueue,
    /// The receives that the program asked room for.
    pub asked: u32,
    xrc: Option<XrcQueue>,
    /// The serial numbers of the receives that queue pairs have claimed, and are still filling.
    claimed: Vec<u64>,
    limit: u32,
    pub users: u32,
    pub unacked_events: i64,
    watch: Watch,
}

impl Nic {
    /// `watches_buffers` has it report what the checker needs of the memory of requests.
    pub fn new(watches_buffers: bool) -> Self {
        Self {
            tables: Tables { keys: Keys::new(watches_buffers), ..Tables::default() },
            ..Self::default()
        }
    }

    /// Takes in the devices and ports of a new host.
    pub fn add_host(&mut self, topology: &Topology, host: HostId) {
        self.devices.extend(topology[host].device_ids().map(|_| DeviceState::new(host)));
        self.ports.resize_with(topology.port_ids().len(), PortState::default);
        self.tables.counters.resize(self.ports.len(), HwCounters::default());
    }

    /// Takes in a new process, with its first context open.
    pub fn add_process(&mut self, topology: &Topology, caller: Caller, memory: AddressSpace) {
        let host = topology[caller.device].host;
        self.tables.keys.add_process(host, memory, topology[host].memlock);
        self.tables.events.open(caller.process, caller.device);
    }

    /// The calls of one context.
    #[inline(always)]
    pub fn verbs<'a>(
        &'a mut self,
        env: &'a mut Env,
        fabric: &'a mut Fabric,
        caller: Caller,
    ) -> Verbs<'a> {
        Verbs::new(self, env, fabric, caller)
    }

    /// How many objects a process has.
    pub fn count(&self, process: ProcessId) -> u64 {
        let own = self.pds.count(process) + self.ahs.count(process) + self.qps.count(process);
        let keys = self.keys().regions().count(process) + self.keys().windows().count(process);
        own + keys
            + self.srqs().count(process)
            + self.cqs().count(process)
            + self.channels().count(process)
    }

    /// A forked child's context is the same file as its parent's, so the two share their PDs.
    pub fn share(&mut self, parent: Caller, child: Caller) {
        self.pds.kin.add(parent, child);
    }

    pub fn are_kin(&self, one: Caller, other: Caller) -> bool {
        self.pds.kin.are_one(one, other)
    }

    /// Leaves the PDs of contexts that are about to close to others that share them.
    pub fn hand_on(&mut self, closes: impl Fn(Caller) -> bool) {
        self.pds.hand_on(closes);
    }

    /// Destroys what a process left, and closes its contexts.
    pub fn close(&mut self, env: &mut Env, fabric: &mut Fabric, process: ProcessId) {
        self.destroy_all(env, fabric, process, None);
        for device in self.tables.events.close(process) {
            self.devices[device].tracked.retain(|(owner, _)| owner.process != process);
        }
    }

    /// The same for one context. Its completion channels are files of their own, and stay.
    pub fn close_context(&mut self, env: &mut Env, fabric: &mut Fabric, context: Caller) {
        self.destroy_all(env, fabric, context.process, Some(context));
        self.devices[context.device].tracked.retain(|(owner, _)| *owner != context);
    }

    /// Children go before their parents.
    fn destroy_all(
        &mut self,
        env: &mut Env,
        fabric: &mut Fabric,
        process: ProcessId,
        only: Option<Caller>,
    ) {
        fn goes<H: Handle>(_: H, owner: Caller, only: Option<Caller>) -> bool {
            only.is_none_or(|context| !H::PROGRAM_WIDE && owner == context)
        }
        if self.tables.xrcds.count(process) > 0 {
            let holds =
                self.qps.iter().flat_map(|(qp, it)| it.holders.iter().map(move |it| (it.0, qp)));
            let holds = holds.filter(|it| it.0.process == process && goes(it.1, it.0, only));
            for (holder, qp) in Vec::from_iter(holds) {
                let destroyed = self.verbs(env, fabric, holder).destroy_qp(qp);
                debug_assert!(destroyed.is_ok(), "{destroyed:?}");
            }
        }
        macro_rules! close {
            ($($arena:expr => $($destroy:ident),+;)*) => {$($(
                for handle in $arena.owned_by(process) {
                    let owner = $arena.owner(handle);
                    if goes(handle, owner, only) {
                        let destroyed = self.verbs(env, fabric, owner).$destroy(handle);
                        debug_assert!(destroyed.is_ok(), "{destroyed:?}");
                    }
                }
            )+)*};
        }
        close! {
            self.qps => detach_all, destroy_qp;
            self.srqs() => destroy_srq;
            self.tables.xrcds => close_xrcd;
            self.cqs() => destroy_cq;
            self.channels() => destroy_channel;
            self.ahs => destroy_ah;
            self.keys().windows() => dealloc_mw;
            self.keys().regions() => dereg_mr;
            self.device_memory => free_dm;
            self.pds => dealloc_pd;
        }
    }

    /// A device's host has crashed, so it gives out its QP numbers anew.
    pub fn restart_numbers(&mut self, device: DeviceId) {
        self.devices[device].qpns.restart();
    }

    /// After a crash, a number that a peer remembers may be that of another queue pair.
    pub fn reuses_numbers(&self, device: DeviceId) -> bool {
        self.devices[device].qpns.restarted
    }

    /// The latest queue pair to have had this number. It may be gone.
    #[inline]
    pub fn qp_numbered(&self, device: DeviceId, qpn: Qpn) -> Option<QpHandle> {
        self.devices[device].qpns.find(qpn)
    }

    /// The receive that a queue pair's next message would fill, if there is one.
    pub fn next_receive(&self, qp: QpHandle) -> Option<&RecvWqe> {
        let qp = self.qps.get(qp)?;
        qp.receives().next(qp, self.srqs())
    }

    /// Whether the request with this serial number, which was posted to `queue`, has yet to end.
    pub fn is_outstanding(&self, queue: WorkQueue, serial: u64) -> bool {
        let oldest = match queue {
            WorkQueue::Send(qp) => self.qps.get(qp).and_then(|qp| qp.requester().oldest_serial()),
            WorkQueue::Receive(qp) => self.qps.get(qp).and_then(|qp| qp.receives().oldest_serial()),
            WorkQueue::Shared(srq) => match self.srqs().get(srq) {
                Some(srq) if srq.claimed.contains(&serial) => return true,
                srq => srq.and_then(|srq| srq.queue.oldest_serial()),
            },
        };
        oldest.is_some_and(|oldest| oldest <= serial)
    }

    pub fn tracked_contexts(&self, device: DeviceId) -> &[(Caller, u32)] {
        &self.devices[device].tracked
    }

    pub fn counters(&self, port: PortId) -> HwCounters {
        self.tables.counters[port]
    }

    pub fn pds(&self) -> &Arena<PdHandle, Pd> {
        &self.pds
    }

    pub fn ahs(&self) -> &Arena<AhHandle, Ah> {
        &self.ahs
    }

    pub fn qps(&self) -> &Arena<QpHandle, Qp> {
        &self.qps
    }

    pub fn srqs(&self) -> &Arena<SrqHandle, Srq> {
        &self.tables.srqs
    }

    #[inline]
    pub fn cqs(&self) -> &Arena<CqHandle, Cq> {
        &self.tables.cqs.queues
    }

    pub fn channels(&self) -> &Arena<ChannelHandle, Channel> {
        &self.tables.cqs.channels
    }

    pub fn keys(&self) -> &Keys {
        &self.tables.keys
    }

    /// A context's asynchronous events, if it is open.
    pub fn async_backlog(&self, caller: Caller, watcher: Watcher) -> Option<Backlog> {
        self.tables.events.backlog(caller, watcher)
    }
}
