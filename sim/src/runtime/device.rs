//! The simulator as a backend: each call of the trait, with its cost, passed on to the world.
#![allow(unsafe_code)]

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use verbsim_verbs::raw::*;
use verbsim_verbs::*;

use super::Shared;
use crate::Call;
use crate::host::{Ackable, Probe};
use crate::id::Caller;
use crate::nic::{Nic, Span};

pub(crate) struct SimDevice {
    pub shared: Arc<Shared>,
    pub caller: Caller,
    info: DeviceInfo,
}

impl SimDevice {
    pub fn new(shared: &Arc<Shared>, caller: Caller, info: DeviceInfo) -> Self {
        Self { shared: Arc::clone(shared), caller, info }
    }
}

// SAFETY: all DMA goes through the key table, which holds only registered regions and checks their
// bounds and permissions. A request leaves its queue before its completion is made, and a reset or
// destruction empties the queue. A process that has ended has no regions and no queues; once the
// simulation is dropped, nothing runs at all.
unsafe impl Device for SimDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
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

    fn query_port(&self, port: u8) -> Result<PortAttr> {
        self.light(Call::QueryPort, |w, caller| w.verbs(caller).query_port(port))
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

    fn alloc_pd(&self) -> Result<PdHandle> {
        self.control(Call::AllocPd, |w, caller| w.verbs(caller).alloc_pd())
    }

    fn dealloc_pd(&self, pd: PdHandle) -> Result<()> {
        self.destroy(Call::DeallocPd, None, |w, caller| w.verbs(caller).dealloc_pd(pd))
    }

    unsafe fn reg_mr(
        &self,
        pd: PdHandle,
        at: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<MrInfo> {
        self.control(Call::RegMr, |w, caller| w.verbs(caller).reg_mr(pd, Span::of(at, len), access))
    }

    unsafe fn rereg_mr(&self, mr: MrHandle, change: MrChange) -> Result<MrInfo> {
        let memory = change.memory.map(|(at, len)| Span::of(at, len));
        self.control(Call::ReregMr, |w, caller| {
            w.verbs(caller).rereg_mr(mr, memory, change.pd, change.access)
        })
    }

    fn mark_exclusive(&self, mr: MrHandle) {
        // Nothing is lost if this fails, but the time of checks that find nothing.
        let _ = self.runtime().and_then(|it| it.world().verbs(self.caller).mark_exclusive(mr));
    }

    fn dereg_mr(&self, mr: MrHandle) -> Result<()> {
        self.destroy(Call::DeregMr, None, |w, caller| w.verbs(caller).dereg_mr(mr))
    }

    fn alloc_mw(&self, pd: PdHandle, mw_type: MwType) -> Result<(MwHandle, RKey)> {
        self.control(Call::AllocMw, |w, caller| w.verbs(caller).alloc_mw(pd, mw_type))
    }

    fn dealloc_mw(&self, mw: MwHandle) -> Result<()> {
        self.destroy(Call::DeallocMw, None, |w, caller| w.verbs(caller).dealloc_mw(mw))
    }

    fn create_channel(&self) -> Result<ChannelHandle> {
        self.control(Call::CreateCompChannel, |w, caller| w.verbs(caller).create_channel())
    }

    fn destroy_channel(&self, channel: ChannelHandle) -> Result<()> {
        self.destroy(Call::DestroyCompChannel, None, |w, caller| {
            w.verbs(caller).destroy_channel(channel)
        })
    }

    fn create_cq(&self, entries: u32, channel: Option<ChannelHandle>) -> Result<(CqHandle, u32)> {
        self.control(Call::CreateCq, |w, caller| w.verbs(caller).create_cq(entries, channel))
    }

    fn resize_cq(&self, cq: CqHandle, entries: u32) -> Result<u32> {
        self.control(Call::ResizeCq, |w, caller| w.verbs(caller).resize_cq(cq, entries))
    }

    fn destroy_cq(&self, cq: CqHandle) -> Result<()> {
        self.destroy(Call::DestroyCq, Some(Ackable::Cq(cq)), |w, caller| {
            w.verbs(caller).destroy_cq(cq)
        })
    }

    fn poll_cq(&self, cq: CqHandle, into: &mut [WorkCompletion]) -> Result<usize> {
        self.at_once(Call::PollCq, |w, caller| {
            let count = w.poll_cq(caller, cq, into);
            let probe = (!matches!(count, Ok(1..))).then_some(Probe::Cq(cq));
            (count, probe)
        })
    }

    fn req_notify_cq(&self, cq: CqHandle, notify: Notify) -> Result<()> {
        let runtime = self.runtime()?;
        let is_late = runtime.world().delay_arming(self.caller);
        if is_late {
            self.sit_out(runtime);
        }
        self.light(Call::ReqNotifyCq, |w, caller| w.req_notify_cq(caller, cq, notify))
    }

    fn get_cq_event(&self, channel: ChannelHandle) -> Result<Option<CqHandle>> {
        self.fetch(Call::GetCqEvent, WaitSource::Channel(channel), |w, caller| {
            w.verbs(caller).get_cq_event(channel)
        })
    }

    fn ack_cq_events(&self, cq: CqHandle, count: u32) -> Result<()> {
        self.light(Call::AckCqEvents, |w, caller| w.verbs(caller).ack_cq_events(cq, count))
    }

    fn create_qp(&self, pd: PdHandle, init: &QpInitAttr) -> Result<QpInfo> {
        self.control(Call::CreateQp, |w, caller| match init.cm_id {
            None => w.verbs(caller).create_qp(pd, init),
            Some(id) => w
                .manager()
                .on_id(caller, id, "rdma_create_qp", |id, io| id.create_qp(io, caller, pd, init)),
        })
    }

    fn modify_qp(&self, qp: QpHandle, attr: &QpAttr) -> Result<()> {
        self.control(Call::ModifyQp, |w, caller| w.verbs(caller).modify_qp(qp, attr))
    }

    fn query_qp(&self, qp: QpHandle) -> Result<QpAttr> {
        self.light(Call::QueryQp, |w, caller| w.verbs(caller).query_qp(qp))
    }

    fn destroy_qp(&self, qp: QpHandle) -> Result<()> {
        self.destroy(Call::DestroyQp, Some(Ackable::Qp(qp)), |w, caller| {
            w.verbs(caller).destroy_qp(qp)
        })
    }

    unsafe fn post_send(&self, qp: QpHandle, wrs: &[SendWr<'_>]) -> Result<(), PostError> {
        self.post(Call::PostSend, |w, caller| w.post_send(caller, qp, wrs, &[]))
    }

    unsafe fn post_recv(&self, qp: QpHandle, wrs: &[RecvWr<'_>]) -> Result<(), PostError> {
        self.post(Call::PostRecv, |w, caller| w.verbs(caller).post_recv(qp, wrs))
    }

    fn create_srq(&self, pd: PdHandle, max_wr: u32, max_sge: u32) -> Result<(SrqHandle, SrqAttr)> {
        self.control(Call::CreateSrq, |w, caller| w.verbs(caller).create_srq(pd, max_wr, max_sge))
    }

    fn modify_srq(&self, srq: SrqHandle, max_wr: Option<u32>, limit: Option<u32>) -> Result<()> {
        self.control(Call::ModifySrq, |w, caller| w.verbs(caller).modify_srq(srq, max_wr, limit))
    }

    fn query_srq(&self, srq: SrqHandle) -> Result<SrqAttr> {
        self.light(Call::QuerySrq, |w, caller| w.verbs(caller).query_srq(srq))
    }

    fn destroy_srq(&self, srq: SrqHandle) -> Result<()> {
        self.destroy(Call::DestroySrq, Some(Ackable::Srq(srq)), |w, caller| {
            w.verbs(caller).destroy_srq(srq)
        })
    }

    unsafe fn post_srq_recv(&self, srq: SrqHandle, wrs: &[RecvWr<'_>]) -> Result<(), PostError> {
        self.post(Call::PostSrqRecv, |w, caller| w.verbs(caller).post_srq_recv(srq, wrs))
    }

    fn create_ah(&self, pd: PdHandle, attr: &AhAttr) -> Result<AhHandle> {
        self.control(Call::CreateAh, |w, caller| w.verbs(caller).create_ah(pd, attr))
    }

    fn destroy_ah(&self, ah: AhHandle) -> Result<()> {
        self.destroy(Call::DestroyAh, None, |w, caller| w.verbs(caller).destroy_ah(ah))
    }

    fn attach_mcast(&self, qp: QpHandle, group: Gid, lid: Lid) -> Result<()> {
        self.control(Call::AttachMcast, |w, caller| w.verbs(caller).attach_mcast(qp, group, lid))
    }

    fn detach_mcast(&self, qp: QpHandle, group: Gid, lid: Lid) -> Result<()> {
        self.destroy(Call::DetachMcast, None, |w, caller| {
            w.verbs(caller).detach_mcast(qp, group, lid)
        })
    }

    fn async_queue(&self) -> AsyncQueueHandle {
        AsyncQueueHandle(self.caller.context.into())
    }

    fn get_async_event(&self) -> Result<Option<AsyncEvent>> {
        self.fetch(Call::GetAsyncEvent, WaitSource::AsyncEvents(self.async_queue()), |w, caller| {
            w.verbs(caller).get_async_event()
        })
    }

    fn ack_async_event(&self, event: AsyncEvent) -> Result<()> {
        self.light(Call::AckAsyncEvent, |w, caller| w.verbs(caller).ack_async_event(event))
    }

    fn cm_create_channel(&self) -> Result<CmChannelHandle> {
        self.control(Call::CreateEventChannel, |w, caller| Ok(w.manager().create_channel(caller)))
    }

    fn cm_destroy_channel(&self, channel: CmChannelHandle) -> Result<()> {
        self.destroy(Call::DestroyEventChannel, None, |w, caller| {
            w.manager().destroy_channel(caller, channel)
        })
    }

    fn cm_get_event(&self, channel: CmChannelHandle) -> Result<Option<CmEvent>> {
        // Only fetching a real event involves the kernel, and perhaps a queue pair.
        if self
            .runtime()?
            .world()
            .cm
            .channels()
            .get(channel)
            .is_some_and(|it| !it.events.is_empty())
        {
            return self
                .control(Call::GetCmEvent, |w, caller| w.manager().get_event(caller, channel));
        }
        self.fetch(Call::GetCmEvent, WaitSource::CmChannel(channel), |w, caller| {
            w.manager().get_event(caller, channel)
        })
    }

    fn cm_ack_event(&self, event: &CmEvent) -> Result<()> {
        self.light(Call::AckCmEvent, |w, caller| w.manager().ack_event(caller, event))
    }

    fn cm_create_id(&self, channel: CmChannelHandle, space: PortSpace) -> Result<CmIdHandle> {
        self.control(Call::CreateId, |w, caller| w.manager().create_id(caller, channel, space))
    }

    fn cm_destroy_id(&self, id: CmIdHandle) -> Result<()> {
        self.destroy(Call::DestroyId, Some(Ackable::CmId(id)), |w, caller| {
            w.manager().destroy_id(caller, id)
        })
    }

    fn cm_migrate_id(&self, id: CmIdHandle, channel: CmChannelHandle) -> Result<()> {
        self.control(Call::MigrateId, |w, caller| w.manager().migrate_id(caller, id, channel))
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

    fn cm_bind_addr(&self, id: CmIdHandle, addr: CmAddr) -> Result<()> {
        self.control(Call::BindAddr, |w, caller| w.manager().bind_addr(caller, id, addr))
    }

    fn cm_resolve_addr(
        &self,
        id: CmIdHandle,
        src: Option<CmAddr>,
        dst: CmAddr,
        timeout: Duration,
    ) -> Result<()> {
        self.control(Call::ResolveAddr, |w, caller| {
            w.manager().resolve_addr(caller, id, src, dst, timeout)
        })
    }

    fn cm_resolve_route(&self, id: CmIdHandle, _timeout: Duration) -> Result<()> {
        self.on_id(Call::ResolveRoute, id, |id, io| id.resolve_route(io))
    }

    fn cm_listen(&self, id: CmIdHandle, backlog: u32) -> Result<()> {
        self.control(Call::Listen, |w, caller| w.manager().listen(caller, id, backlog))
    }

    fn cm_connect(&self, id: CmIdHandle, param: &ConnParam, private_data: &[u8]) -> Result<()> {
        self.on_id(Call::Connect, id, |id, io| id.connect(io, param, private_data))
    }

    fn cm_accept(&self, id: CmIdHandle, param: &ConnParam, private_data: &[u8]) -> Result<()> {
        self.on_id(Call::Accept, id, |id, io| id.accept(io, param, private_data))
    }

    fn cm_reject(&self, id: CmIdHandle, private_data: &[u8]) -> Result<()> {
        self.on_id(Call::Reject, id, |id, io| id.reject(io, private_data))
    }

    fn cm_init_qp_attr(&self, id: CmIdHandle, state: QpState) -> Result<QpAttr> {
        self.light(Call::InitQpAttr, |w, caller| {
            w.manager().on_id(caller, id, "rdma_init_qp_attr", |id, io| id.init_qp_attr(io, state))
        })
    }

    fn cm_establish(&self, id: CmIdHandle) -> Result<()> {
        self.on_id(Call::Establish, id, |id, io| id.establish(io))
    }

    fn cm_notify_established(&self, id: CmIdHandle) -> Result<()> {
        self.on_id(Call::Notify, id, |id, io| id.notify_established(io))
    }

    fn cm_disconnect(&self, id: CmIdHandle) -> Result<()> {
        self.on_id(Call::Disconnect, id, |id, io| id.disconnect(io))
    }

    fn cm_join_multicast(&self, id: CmIdHandle, group: IpAddr, mode: JoinMode) -> Result<()> {
        self.on_id(Call::JoinMulticast, id, |id, io| id.join_multicast(io, group, mode))
    }

    fn cm_leave_multicast(&self, id: CmIdHandle, group: IpAddr) -> Result<()> {
        self.destroy(Call::LeaveMulticast, Some(Ackable::Join(id, group)), |w, caller| {
            w.manager()
                .on_id(caller, id, "rdma_leave_multicast", |id, io| id.leave_multicast(io, group))
        })
    }

    fn now(&self) -> Instant {
        self.probe(Probe::Clock);
        // Another OS thread has no place in simulated time. Its deadlines have all passed.
        self.runtime().map_or(Instant::MAX, |runtime| runtime.world().thread_time())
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
