//! The simulator as a backend: each call of the trait, with its cost, passed on to the world.
#![allow(unsafe_code)]

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use verbsim_verbs::raw::*;
use verbsim_verbs::*;

use super::Shared;
use super::call::never_yields;
use crate::Call;
use crate::cm::Cm;
use crate::host::{Ackable, Probe};
use crate::id::Caller;
use crate::nic::{Nic, Offer, QpExtras, Span};
use crate::world::World;

pub(crate) struct SimDevice {
    pub shared: Arc<Shared>,
    pub caller: Caller,
    /// The context whose objects its calls reach. It is another only for what a fork has inherited.
    pub acts_as: Caller,
    info: DeviceInfo,
}

impl SimDevice {
    #[track_caller]
    pub fn create_qp_with(
        &self,
        pd: PdHandle,
        init: &QpInitAttr,
        extras: QpExtras,
    ) -> Result<QpInfo> {
        self.control(Call::CreateQp, |w, caller| match init.cm_id {
            None => w.verbs(caller).create_qp(pd, init, extras),
            Some(id) => w.manager().on_id(caller, id, "rdma_create_qp", |id, io| {
                id.create_qp(io, caller, pd, init, extras)
            }),
        })
    }

    pub fn new(shared: &Arc<Shared>, caller: Caller, info: DeviceInfo) -> Self {
        Self { shared: Arc::clone(shared), caller, acts_as: caller, info }
    }
}

/// Implements the calls that only pass their arguments on. A row has the signature, then the method
/// of `call.rs` that gives it its cost, with its [`Call`].
macro_rules! forward {
    // To the adapter's verb of the same name.
    (verbs: $($name:ident($($arg:ident: $type:ty),*) -> $value:ty
        = $cost:ident($call:ident $(, $awaits:expr)?);)*) => {$(
        fn $name(&self, $($arg: $type),*) -> Result<$value> {
            self.$cost(Call::$call, $($awaits,)? |w, caller| w.verbs(caller).$name($($arg),*))
        }
    )*};
    // To the connection manager's method that ends the row.
    (manager: $($name:ident($($arg:ident: $type:ty),*) -> $value:ty
        = $cost:ident($call:ident $(, $awaits:expr)?) $to:ident;)*) => {$(
        fn $name(&self, $($arg: $type),*) -> Result<$value> {
            self.$cost(Call::$call, $($awaits,)? |w, caller| w.manager().$to(caller, $($arg),*))
        }
    )*};
    // To that method of the id which is their first argument. All are control calls.
    (id: $($name:ident($($arg:ident: $type:ty),*) = $call:ident $to:ident;)*) => {$(
        fn $name(&self, id: CmIdHandle, $($arg: $type),*) -> Result<()> {
            self.on_id(Call::$call, id, |id, io| id.$to(io, $($arg),*))
        }
    )*};
}

// SAFETY: all DMA goes through the key table, which holds only registered regions and checks their
// bounds and permissions. A request leaves its queue before its completion is made, and a reset or
// destruction empties the queue. A process that has ended has no regions and no queues; once the
// simulation is dropped, nothing runs at all.
unsafe impl Device for SimDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    forward! {
        verbs:
        query_port(port: u8) -> PortAttr = light(QueryPort);
        alloc_pd() -> PdHandle = control(AllocPd);
        dealloc_pd(pd: PdHandle) -> () = destroy(DeallocPd, None);
        dereg_mr(mr: MrHandle) -> () = destroy(DeregMr, None);
        alloc_mw(pd: PdHandle, mw_type: MwType) -> (MwHandle, RKey) = control(AllocMw);
        dealloc_mw(mw: MwHandle) -> () = destroy(DeallocMw, None);
        create_channel() -> ChannelHandle = control(CreateCompChannel);
        destroy_channel(channel: ChannelHandle) -> () = destroy(DestroyCompChannel, None);
        create_cq(entries: u32, channel: Option<ChannelHandle>) -> (CqHandle, u32)
            = control(CreateCq);
        create_timestamped_cq(entries: u32, channel: Option<ChannelHandle>) -> (CqHandle, u32)
            = control(CreateCq);
        resize_cq(cq: CqHandle, entries: u32) -> u32 = control(ResizeCq);
        destroy_cq(cq: CqHandle) -> () = destroy(DestroyCq, Some(Ackable::Cq(cq)));
        ack_cq_events(cq: CqHandle, count: u32) -> () = light(AckCqEvents);
        modify_qp(qp: QpHandle, attr: &QpAttr) -> () = control(ModifyQp);
        query_qp(qp: QpHandle) -> QpAttr = light(QueryQp);
        destroy_qp(qp: QpHandle) -> () = destroy(DestroyQp, Some(Ackable::Qp(qp)));
        create_srq(pd: PdHandle, max_wr: u32, max_sge: u32) -> (SrqHandle, SrqAttr)
            = control(CreateSrq);
        modify_srq(srq: SrqHandle, max_wr: Option<u32>, limit: Option<u32>) -> ()
            = control(ModifySrq);
        query_srq(srq: SrqHandle) -> SrqAttr = light(QuerySrq);
        destroy_srq(srq: SrqHandle) -> () = destroy(DestroySrq, Some(Ackable::Srq(srq)));
        create_ah(pd: PdHandle, attr: &AhAttr) -> AhHandle = control(CreateAh);
        destroy_ah(ah: AhHandle) -> () = destroy(DestroyAh, None);
        attach_mcast(qp: QpHandle, group: Gid, lid: Lid) -> () = control(AttachMcast);
        detach_mcast(qp: QpHandle, group: Gid, lid: Lid) -> () = destroy(DetachMcast, None);
        ack_async_event(event: AsyncEvent) -> () = light(AckAsyncEvent);
    }

    forward! {
        manager:
        cm_destroy_channel(channel: CmChannelHandle) -> ()
            = destroy(DestroyEventChannel, None) destroy_channel;
        cm_ack_event(event: &CmEvent) -> () = light(AckCmEvent) ack_event;
        cm_create_id(channel: CmChannelHandle, space: PortSpace) -> CmIdHandle
            = control(CreateId) create_id;
        cm_destroy_id(id: CmIdHandle) -> ()
            = destroy(DestroyId, Some(Ackable::CmId(id))) destroy_id;
        cm_migrate_id(id: CmIdHandle, channel: CmChannelHandle) -> ()
            = control(MigrateId) migrate_id;
        cm_bind_addr(id: CmIdHandle, addr: CmAddr) -> () = control(BindAddr) bind_addr;
        cm_resolve_addr(id: CmIdHandle, src: Option<CmAddr>, dst: CmAddr, timeout: Duration) -> ()
            = control(ResolveAddr) resolve_addr;
        cm_listen(id: CmIdHandle, backlog: u32) -> () = control(Listen) listen;
    }

    forward! {
        id:
        cm_connect(param: &ConnParam, private_data: &[u8]) = Connect connect;
        cm_accept(param: &ConnParam, private_data: &[u8]) = Accept accept;
        cm_establish() = Establish establish;
        cm_notify_established() = Notify notify_established;
        cm_disconnect() = Disconnect disconnect;
        cm_join_multicast(group: IpAddr, mode: JoinMode) = JoinMulticast join_multicast;
    }

    fn devices(&self) -> Result<Vec<String>> {
        self.light(Call::GetDeviceList, |w, caller| {
            Ok(Nic::device_names(&w.env.topology, caller.device))
        })
    }

    fn open(&self, name: &str, port: Option<u8>) -> Result<Box<dyn Device>> {
        let (caller, info) =
            self.control(Call::OpenDevice, |w, caller| w.verbs(caller).open(name, port))?;
        Ok(Box::new(Self::new(&self.shared, caller, info)))
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        self.light(Call::QueryDevice, |w, caller| Nic::query_device(&w.env.topology, caller.device))
    }

    fn query_gid(&self, port: u8, index: u8) -> Result<Option<GidEntry>> {
        self.light(Call::QueryGid, |w, caller| {
            Nic::query_gid(&w.env.topology, caller.device, port, index)
        })
    }

    fn query_pkey(&self, port: u8, index: u16) -> Result<PKey> {
        self.light(Call::QueryPkey, |w, caller| {
            w.env.topology.port(caller.device, port, "query_pkey")?;
            Nic::pkey(&w.env.topology, caller.device, index, "query_pkey")
        })
    }

    fn port_ip(&self, port: u8) -> Result<Option<IpAddr>> {
        self.light(None, |w, caller| {
            Ok(Some(w.env.topology[w.env.topology.port(caller.device, port, "port_ip")?].ip()))
        })
    }

    fn port_interface(&self, port: u8) -> Result<Option<String>> {
        self.light(None, |w, caller| {
            let port = w.env.topology.port(caller.device, port, "port_interface")?;
            Ok(Some(w.env.topology[port].interface()))
        })
    }

    fn lookup_host(&self, host: &str) -> Result<IpAddr> {
        self.light(None, |w, caller| {
            w.env.topology.lookup_host(w.env.topology[caller.device].host, host)
        })
    }

    unsafe fn reg_mr(
        &self,
        pd: PdHandle,
        at: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<MrInfo> {
        let offer = Offer::pinned(self.caller.process, Span::of(at, len));
        self.control(Call::RegMr, |w, caller| w.verbs(caller).reg_mr(pd, offer, access))
    }

    unsafe fn rereg_mr(&self, mr: MrHandle, change: MrChange) -> Result<MrInfo> {
        let memory =
            change.memory.map(|(at, len)| Offer::pinned(self.caller.process, Span::of(at, len)));
        self.control(Call::ReregMr, |w, caller| {
            w.verbs(caller).rereg_mr(mr, memory, change.pd, change.access)
        })
    }

    unsafe fn mark_exclusive(&self, mr: MrHandle) {
        // Nothing is lost if this fails, but the time of checks that find nothing.
        let _ = self.runtime().and_then(|it| it.world().verbs(self.caller).mark_exclusive(mr));
    }

    fn poll_cq(&self, cq: CqHandle, into: &mut [WorkCompletion]) -> Result<usize> {
        self.at_once(Call::PollCq, |w, caller| {
            let count = w.poll_cq(caller, cq, into);
            match count {
                Ok(1..) => (count, None),
                _ if w.hosts.has_stopped_the_clock(&w.env.clock) => (Err(never_yields()), None),
                _ => (count, Some(Probe::Cq(cq))),
            }
        })
    }

    fn req_notify_cq(&self, cq: CqHandle, notify: Notify) -> Result<()> {
        self.await_arming()?;
        self.light(Call::ReqNotifyCq, |w, caller| w.req_notify_cq(caller, cq, notify))
    }

    fn get_cq_event(&self, channel: ChannelHandle) -> Result<Option<CqHandle>> {
        self.fetch(Call::GetCqEvent, WaitSource::Channel(channel), |w, caller| {
            w.verbs(caller).get_cq_event(channel)
        })
    }

    fn create_qp(&self, pd: PdHandle, init: &QpInitAttr) -> Result<QpInfo> {
        let is_xrc = matches!(init.qp_type, QpType::XrcSend | QpType::XrcRecv);
        ensure!(!is_xrc, EOPNOTSUPP, "create_qp: only unmodified programs have XRC");
        self.create_qp_with(pd, init, QpExtras::default())
    }

    unsafe fn post_send(&self, qp: QpHandle, wrs: &[SendWr<'_>]) -> Result<(), PostError> {
        self.post(Call::PostSend, |w, caller| w.post_send(caller, qp, wrs, &[]))
    }

    unsafe fn post_recv(&self, qp: QpHandle, wrs: &[RecvWr<'_>]) -> Result<(), PostError> {
        self.post(Call::PostRecv, |w, caller| w.verbs(caller).post_recv(qp, wrs, None))
    }

    unsafe fn post_srq_recv(&self, srq: SrqHandle, wrs: &[RecvWr<'_>]) -> Result<(), PostError> {
        self.post(Call::PostSrqRecv, |w, caller| w.verbs(caller).post_srq_recv(srq, wrs, None))
    }

    fn async_queue(&self) -> AsyncQueueHandle {
        AsyncQueueHandle(self.caller.context.into())
    }

    fn get_async_event(&self) -> Result<Option<AsyncEvent>> {
        self.fetch(Call::GetAsyncEvent, WaitSource::AsyncEvents(self.async_queue()), |w, caller| {
            w.verbs(caller).get_async_event()
        })
    }

    fn cm_create_channel(&self) -> Result<CmChannelHandle> {
        self.control(Call::CreateEventChannel, |w, caller| Ok(w.manager().create_channel(caller)))
    }

    fn cm_get_event(&self, channel: CmChannelHandle) -> Result<Option<CmEvent>> {
        // Only fetching a real event involves the kernel, and perhaps a queue pair.
        let holds_event =
            |cm: &Cm| cm.channels().get(channel).is_some_and(|it| !it.events.is_empty());
        let get = |w: &mut World, caller| w.manager().get_event(caller, channel);
        if holds_event(&self.runtime()?.world().cm) {
            return self.control(Call::GetCmEvent, get);
        }
        self.fetch(Call::GetCmEvent, WaitSource::CmChannel(channel), get)
    }

    fn cm_set_option(&self, id: CmIdHandle, option: CmOption) -> Result<()> {
        self.light(Call::SetOption, |w, caller| {
            w.manager().on_id(caller, id, "rdma_set_option", |id, _| id.set_option(option))
        })
    }

    fn cm_query_id(&self, id: CmIdHandle) -> Result<CmIdInfo> {
        self.light(None, |w, caller| {
            w.manager().on_id(caller, id, "rdma_query_id", |id, io| Ok(id.info(io)))
        })
    }

    fn cm_resolve_route(&self, id: CmIdHandle, timeout: Duration) -> Result<()> {
        self.on_id(Call::ResolveRoute, id, |id, io| id.resolve_route(io, timeout))
    }

    fn cm_reject(&self, id: CmIdHandle, private_data: &[u8]) -> Result<()> {
        self.on_id(Call::Reject, id, |id, io| id.reject(io, CmEvent::REJECT_CONSUMER, private_data))
    }

    fn cm_init_qp_attr(&self, id: CmIdHandle, state: QpState) -> Result<QpAttr> {
        self.light(Call::InitQpAttr, |w, caller| {
            w.manager().on_id(caller, id, "rdma_init_qp_attr", |id, io| id.init_qp_attr(io, state))
        })
    }

    fn cm_leave_multicast(&self, id: CmIdHandle, group: IpAddr) -> Result<()> {
        self.destroy(Call::LeaveMulticast, Some(Ackable::Join(id, group)), |w, caller| {
            w.manager()
                .on_id(caller, id, "rdma_leave_multicast", |id, io| id.leave_multicast(io, group))
        })
    }

    fn tcp_listen(&self, addr: SocketAddr) -> Result<SocketHandle> {
        self.control(None, |w, caller| w.hosts.sockets.listen(&w.env, caller, addr))
    }

    fn tcp_connect(&self, addr: SocketAddr) -> Result<SocketHandle> {
        self.control(None, |w, caller| {
            let port = w.env.topology.port(caller.device, self.info.port, "connect")?;
            let own = w.env.topology[port].ip();
            w.hosts.sockets.connect(&mut w.env, caller, own, addr)
        })
    }

    fn tcp_accept(&self, listener: SocketHandle) -> Result<Option<SocketHandle>> {
        let source = WaitSource::Readable(listener);
        self.fetch(None, source, |w, caller| w.hosts.sockets.accept(caller, listener))
    }

    fn tcp_query(&self, socket: SocketHandle) -> Result<(SocketAddr, Option<SocketAddr>)> {
        self.light(None, |w, caller| w.hosts.sockets.query(caller, socket))
    }

    fn tcp_read(&self, socket: SocketHandle, into: &mut [u8]) -> Result<Option<usize>> {
        let read = |w: &mut World, caller| w.hosts.sockets.read(&mut w.env, (caller, socket), into);
        // A loop that reads the end of the stream over and over must let time pass too.
        self.fetch(None, WaitSource::Readable(socket), read).inspect(|_| _ = self.give_way())
    }

    fn tcp_write(&self, socket: SocketHandle, bytes: &[u8]) -> Result<Option<usize>> {
        let write =
            |w: &mut World, caller| w.hosts.sockets.write(&mut w.env, (caller, socket), bytes);
        self.fetch(None, WaitSource::Writable(socket), write).inspect(|_| _ = self.give_way())
    }

    fn tcp_shutdown(&self, socket: SocketHandle) -> Result<()> {
        self.control(None, |w, caller| w.hosts.sockets.shut_down(&mut w.env, (caller, socket)))
    }

    fn tcp_close(&self, socket: SocketHandle) -> Result<()> {
        self.destroy(None, None, |w, caller| w.hosts.sockets.close(&mut w.env, caller, socket))
    }

    fn now(&self) -> Instant {
        self.probe(Probe::Clock);
        // Another OS thread has no place in simulated time. Its deadlines have all passed.
        self.runtime().map_or(Instant::MAX, |runtime| runtime.world().thread_time())
    }

    fn random(&self) -> u64 {
        let Ok(runtime) = self.runtime() else { return 0 };
        let world = &mut *runtime.world();
        world.hosts.random(world.env.seed(), self.caller)
    }

    fn wait(&self, sources: &[WaitSource], deadline: Option<Instant>) -> Result<Option<usize>> {
        self.wait_for(sources, deadline.unwrap_or(Instant::MAX))
    }

    fn create_wait_set(&self, members: &[WaitSource]) -> Result<WaitSetHandle> {
        self.control(None, |w, caller| {
            members.iter().try_for_each(|member| w.ready_at(caller, *member).map(drop))?;
            Ok(w.hosts.create_wait_set(caller, members))
        })
    }

    fn set_alarm(&self, set: WaitSetHandle, alarm: Option<Instant>) -> Result<()> {
        // It never gives way, so that one program can wake many, or do so under a lock.
        self.at_once(None, |w, caller| {
            (w.hosts.set_alarm(&mut w.env, caller, set, alarm), Some(Probe::Other))
        })
    }

    fn destroy_wait_set(&self, set: WaitSetHandle) -> Result<()> {
        self.destroy(None, None, |w, caller| w.hosts.destroy_wait_set(&mut w.env, caller, set))
    }

    fn spawn(&self, body: Box<dyn FnOnce() + Send>) -> Result<ThreadHandle> {
        self.control(None, |_, _| Ok(()))?;
        let body = move || {
            body();
            Ok(())
        };
        self.runtime()?.spawn(self.caller, Box::new(body))
    }

    fn join(&self, thread: ThreadHandle) -> Result<()> {
        self.wait_for_thread(thread)
    }

    fn yield_now(&self) -> Result<()> {
        self.give_way()
    }

    fn yield_to_dma(&self, addr: usize) {
        self.probe(Probe::Memory(addr));
    }

    fn serves_this_thread(&self) -> bool {
        self.shared.runtime.get().is_some()
    }

    fn defer(&self, job: Box<dyn FnOnce() + Send>) {
        self.shared.defer(job);
    }
}
