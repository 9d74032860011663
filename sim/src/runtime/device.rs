//! The simulator as a backend: each call of the trait, with its cost, passed on to the world.
#![allow(unsafe_code)]

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use verbsim_verbs::raw::*;
use verbsim_verbs::*;

use super::Shared;
use crate::host::{Ackable, Caller, Probe, Span};
use crate::{Call, Quirk};

pub(super) struct SimDevice {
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
        self.light(Call::GetDeviceList, |w, caller| Ok(w.core.device_names(caller)))
    }

    fn open(&self, name: &str, port: Option<u8>) -> Result<Box<dyn Device>> {
        let (caller, info) =
            self.control(Call::OpenDevice, |w, caller| w.core.open(caller, name, port))?;
        Ok(Box::new(Self::new(&self.shared, caller, info)))
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        self.light(Call::QueryDevice, |w, caller| w.core.query_device(caller.device))
    }

    fn query_port(&self, port: u8) -> Result<PortAttr> {
        self.light(Call::QueryPort, |w, caller| {
            w.core.note_port_query(caller, port);
            w.core.query_port(caller.device, port)
        })
    }

    fn query_gid(&self, port: u8, index: u8) -> Result<Option<GidEntry>> {
        self.light(Call::QueryGid, |w, caller| w.core.query_gid(caller.device, port, index))
    }

    fn query_pkey(&self, port: u8, index: u16) -> Result<PKey> {
        self.light(Call::QueryPkey, |w, caller| {
            w.core.port(caller.device, port, "query_pkey")?;
            w.core.pkey(caller.device, index, "query_pkey")
        })
    }

    fn port_ip(&self, port: u8) -> Result<Option<IpAddr>> {
        self.light(None, |w, caller| {
            Ok(Some(w.core.ports[w.core.port(caller.device, port, "port_ip")?].ip()))
        })
    }

    fn port_interface(&self, port: u8) -> Result<Option<String>> {
        self.light(None, |w, caller| {
            let port = &w.core.ports[w.core.port(caller.device, port, "port_interface")?];
            Ok(Some(port.interface(w.core.link_layer())))
        })
    }

    fn lookup_host(&self, host: &str) -> Result<IpAddr> {
        self.light(None, |w, caller| w.core.lookup_host(w.core.devices[caller.device].host, host))
    }

    fn alloc_pd(&self) -> Result<PdHandle> {
        self.control(Call::AllocPd, |w, caller| w.core.alloc_pd(caller))
    }

    fn dealloc_pd(&self, pd: PdHandle) -> Result<()> {
        self.destroy(Call::DeallocPd, None, |w, caller| w.core.dealloc_pd(caller, pd))
    }

    unsafe fn reg_mr(
        &self,
        pd: PdHandle,
        at: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<MrInfo> {
        self.control(Call::RegMr, |w, caller| w.core.reg_mr(caller, pd, Span::of(at, len), access))
    }

    unsafe fn rereg_mr(&self, mr: MrHandle, change: MrChange) -> Result<MrInfo> {
        let memory = change.memory.map(|(at, len)| Span::of(at, len));
        self.control(Call::ReregMr, |w, caller| {
            w.core.rereg_mr(caller, mr, memory, change.pd, change.access)
        })
    }

    fn dereg_mr(&self, mr: MrHandle) -> Result<()> {
        self.destroy(Call::DeregMr, None, |w, caller| w.core.dereg_mr(caller, mr))
    }

    fn alloc_mw(&self, pd: PdHandle, mw_type: MwType) -> Result<(MwHandle, RKey)> {
        self.control(Call::AllocMw, |w, caller| w.core.alloc_mw(caller, pd, mw_type))
    }

    fn dealloc_mw(&self, mw: MwHandle) -> Result<()> {
        self.destroy(Call::DeallocMw, None, |w, caller| w.core.dealloc_mw(caller, mw))
    }

    fn create_channel(&self) -> Result<ChannelHandle> {
        self.control(Call::CreateCompChannel, |w, caller| w.core.create_channel(caller))
    }

    fn destroy_channel(&self, channel: ChannelHandle) -> Result<()> {
        self.destroy(Call::DestroyCompChannel, None, |w, caller| {
            w.core.destroy_channel(caller, channel)
        })
    }

    fn create_cq(&self, entries: u32, channel: Option<ChannelHandle>) -> Result<(CqHandle, u32)> {
        self.control(Call::CreateCq, |w, caller| w.core.create_cq(caller, entries, channel))
    }

    fn resize_cq(&self, cq: CqHandle, entries: u32) -> Result<u32> {
        self.control(Call::ResizeCq, |w, caller| w.core.resize_cq(caller, cq, entries))
    }

    fn destroy_cq(&self, cq: CqHandle) -> Result<()> {
        self.destroy(Call::DestroyCq, Some(Ackable::Cq(cq)), |w, caller| {
            w.core.destroy_cq(caller, cq)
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
        let late = runtime.world().core.call_quirk(self.caller, Call::ReqNotifyCq, Quirk::LateArm);
        if let Some(late) = late {
            runtime.world().core.deschedule(late.duration());
            self.sit_out(runtime);
        }
        self.light(Call::ReqNotifyCq, |w, caller| w.core.req_notify_cq(caller, cq, notify))
    }

    fn get_cq_event(&self, channel: ChannelHandle) -> Result<Option<CqHandle>> {
        self.fetch(Call::GetCqEvent, WaitSource::Channel(channel), |w, caller| {
            w.core.get_cq_event(caller, channel)
        })
    }

    fn ack_cq_events(&self, cq: CqHandle, count: u32) -> Result<()> {
        self.light(Call::AckCqEvents, |w, caller| w.core.ack_cq_events(caller, cq, count))
    }

    fn create_qp(&self, pd: PdHandle, init: &QpInitAttr) -> Result<QpInfo> {
        self.control(Call::CreateQp, |w, caller| {
            w.create_qp(caller, pd, init).inspect(|qp| w.core.number_qp(caller, qp.handle))
        })
    }

    fn modify_qp(&self, qp: QpHandle, attr: &QpAttr) -> Result<()> {
        self.control(Call::ModifyQp, |w, caller| w.modify_qp(caller, qp, attr))
    }

    fn query_qp(&self, qp: QpHandle) -> Result<QpAttr> {
        self.light(Call::QueryQp, |w, caller| w.query_qp(caller, qp))
    }

    fn destroy_qp(&self, qp: QpHandle) -> Result<()> {
        self.destroy(Call::DestroyQp, Some(Ackable::Qp(qp)), |w, caller| w.destroy_qp(caller, qp))
    }

    unsafe fn post_send(&self, qp: QpHandle, wrs: &[SendWr<'_>]) -> Result<(), PostError> {
        self.post(Call::PostSend, |w, caller| w.post_send(caller, qp, wrs))
    }

    unsafe fn post_recv(&self, qp: QpHandle, wrs: &[RecvWr<'_>]) -> Result<(), PostError> {
        self.post(Call::PostRecv, |w, caller| w.post_recv(caller, qp, wrs))
    }

    fn create_srq(&self, pd: PdHandle, max_wr: u32, max_sge: u32) -> Result<(SrqHandle, SrqAttr)> {
        self.control(Call::CreateSrq, |w, caller| w.core.create_srq(caller, pd, max_wr, max_sge))
    }

    fn modify_srq(&self, srq: SrqHandle, max_wr: Option<u32>, limit: Option<u32>) -> Result<()> {
        self.control(Call::ModifySrq, |w, caller| w.core.modify_srq(caller, srq, max_wr, limit))
    }

    fn query_srq(&self, srq: SrqHandle) -> Result<SrqAttr> {
        self.light(Call::QuerySrq, |w, caller| w.core.query_srq(caller, srq))
    }

    fn destroy_srq(&self, srq: SrqHandle) -> Result<()> {
        self.destroy(Call::DestroySrq, Some(Ackable::Srq(srq)), |w, caller| {
            w.core.destroy_srq(caller, srq)
        })
    }

    unsafe fn post_srq_recv(&self, srq: SrqHandle, wrs: &[RecvWr<'_>]) -> Result<(), PostError> {
        self.post(Call::PostSrqRecv, |w, caller| w.core.post_srq_recv(caller, srq, wrs))
    }

    fn create_ah(&self, pd: PdHandle, attr: &AhAttr) -> Result<AhHandle> {
        self.control(Call::CreateAh, |w, caller| w.core.create_ah(caller, pd, attr))
    }

    fn destroy_ah(&self, ah: AhHandle) -> Result<()> {
        self.destroy(Call::DestroyAh, None, |w, caller| w.core.destroy_ah(caller, ah))
    }

    fn attach_mcast(&self, qp: QpHandle, group: Gid, lid: Lid) -> Result<()> {
        self.control(Call::AttachMcast, |w, caller| w.attach_mcast(caller, qp, group, lid))
    }

    fn detach_mcast(&self, qp: QpHandle, group: Gid, lid: Lid) -> Result<()> {
        self.destroy(Call::DetachMcast, None, |w, caller| w.detach_mcast(caller, qp, group, lid))
    }

    fn async_queue(&self) -> AsyncQueueHandle {
        AsyncQueueHandle(self.caller.context.into())
    }

    fn get_async_event(&self) -> Result<Option<AsyncEvent>> {
        self.fetch(Call::GetAsyncEvent, WaitSource::AsyncEvents(self.async_queue()), |w, caller| {
            w.get_async_event(caller)
        })
    }

    fn ack_async_event(&self, event: AsyncEvent) -> Result<()> {
        self.light(Call::AckAsyncEvent, |w, caller| w.ack_async_event(caller, event))
    }

    fn cm_create_channel(&self) -> Result<CmChannelHandle> {
        self.control(Call::CreateEventChannel, |w, caller| Ok(w.cm_create_channel(caller)))
    }

    fn cm_destroy_channel(&self, channel: CmChannelHandle) -> Result<()> {
        self.destroy(Call::DestroyEventChannel, None, |w, caller| {
            w.cm_destroy_channel(caller, channel)
        })
    }

    fn cm_get_event(&self, channel: CmChannelHandle) -> Result<Option<CmEvent>> {
        // Only fetching a real event involves the kernel, and perhaps a queue pair.
        if self.runtime()?.world().cm_has_event(channel) {
            return self.control(Call::GetCmEvent, |w, caller| w.cm_get_event(caller, channel));
        }
        self.fetch(Call::GetCmEvent, WaitSource::CmChannel(channel), |w, caller| {
            w.cm_get_event(caller, channel)
        })
    }

    fn cm_ack_event(&self, event: &CmEvent) -> Result<()> {
        self.light(Call::AckCmEvent, |w, caller| w.cm_ack_event(caller, event))
    }

    fn cm_create_id(&self, channel: CmChannelHandle, space: PortSpace) -> Result<CmIdHandle> {
        self.control(Call::CreateId, |w, caller| w.cm_create_id(caller, channel, space))
    }

    fn cm_destroy_id(&self, id: CmIdHandle) -> Result<()> {
        self.destroy(Call::DestroyId, Some(Ackable::CmId(id)), |w, caller| {
            w.cm_destroy_id(caller, id)
        })
    }

    fn cm_migrate_id(&self, id: CmIdHandle, channel: CmChannelHandle) -> Result<()> {
        self.control(Call::MigrateId, |w, caller| w.cm_migrate_id(caller, id, channel))
    }

    fn cm_set_option(&self, id: CmIdHandle, option: CmOption) -> Result<()> {
        self.light(Call::SetOption, |w, caller| w.cm_set_option(caller, id, option))
    }

    fn cm_query_id(&self, id: CmIdHandle) -> Result<CmIdInfo> {
        self.light(None, |w, caller| w.cm_query_id(caller, id))
    }

    fn cm_bind_addr(&self, id: CmIdHandle, addr: CmAddr) -> Result<()> {
        self.control(Call::BindAddr, |w, caller| w.cm_bind_addr(caller, id, addr))
    }

    fn cm_resolve_addr(
        &self,
        id: CmIdHandle,
        src: Option<CmAddr>,
        dst: CmAddr,
        timeout: Duration,
    ) -> Result<()> {
        self.control(Call::ResolveAddr, |w, caller| {
            w.cm_resolve_addr(caller, id, src, dst, timeout)
        })
    }

    fn cm_resolve_route(&self, id: CmIdHandle, _timeout: Duration) -> Result<()> {
        self.control(Call::ResolveRoute, |w, caller| w.cm_resolve_route(caller, id))
    }

    fn cm_listen(&self, id: CmIdHandle, backlog: u32) -> Result<()> {
        self.control(Call::Listen, |w, caller| w.cm_listen(caller, id, backlog))
    }

    fn cm_connect(&self, id: CmIdHandle, param: &ConnParam, private_data: &[u8]) -> Result<()> {
        self.control(Call::Connect, |w, caller| w.cm_connect(caller, id, param, private_data))
    }

    fn cm_accept(&self, id: CmIdHandle, param: &ConnParam, private_data: &[u8]) -> Result<()> {
        self.control(Call::Accept, |w, caller| w.cm_accept(caller, id, param, private_data))
    }

    fn cm_reject(&self, id: CmIdHandle, private_data: &[u8]) -> Result<()> {
        self.control(Call::Reject, |w, caller| w.cm_reject(caller, id, private_data))
    }

    fn cm_init_qp_attr(&self, id: CmIdHandle, state: QpState) -> Result<QpAttr> {
        self.light(Call::InitQpAttr, |w, caller| w.cm_init_qp_attr(caller, id, state))
    }

    fn cm_establish(&self, id: CmIdHandle) -> Result<()> {
        self.control(Call::Establish, |w, caller| w.cm_establish(caller, id))
    }

    fn cm_notify_established(&self, id: CmIdHandle) -> Result<()> {
        self.control(Call::Notify, |w, caller| w.cm_notify_established(caller, id))
    }

    fn cm_disconnect(&self, id: CmIdHandle) -> Result<()> {
        self.control(Call::Disconnect, |w, caller| w.cm_disconnect(caller, id))
    }

    fn cm_join_multicast(&self, id: CmIdHandle, group: IpAddr, mode: JoinMode) -> Result<()> {
        self.control(Call::JoinMulticast, |w, caller| w.cm_join_multicast(caller, id, group, mode))
    }

    fn cm_leave_multicast(&self, id: CmIdHandle, group: IpAddr) -> Result<()> {
        self.destroy(Call::LeaveMulticast, Some(Ackable::Join(id, group)), |w, caller| {
            w.cm_leave_multicast(caller, id, group)
        })
    }

    fn now(&self) -> Instant {
        self.glance(Probe::Clock);
        // Another OS thread has no place in simulated time. Its deadlines have all passed.
        self.runtime().map_or(Instant::MAX, |runtime| runtime.world().core.thread_time())
    }

    fn wait(&self, sources: &[WaitSource], deadline: Option<Instant>) -> Result<Option<usize>> {
        self.wait_for(sources, deadline.unwrap_or(Instant::MAX))
    }

    fn create_wait_set(&self, members: &[WaitSource]) -> Result<WaitSetHandle> {
        self.control(None, |w, caller| w.create_wait_set(caller, members))
    }

    fn set_alarm(&self, set: WaitSetHandle, alarm: Option<Instant>) -> Result<()> {
        // It never gives way, so that one program can wake many, or do so under a lock.
        self.at_once(None, |w, caller| (w.set_alarm(caller, set, alarm), Some(Probe::Other)))
    }

    fn destroy_wait_set(&self, set: WaitSetHandle) -> Result<()> {
        self.destroy(None, None, |w, caller| w.destroy_wait_set(caller, set))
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
        self.glance(Probe::Memory(addr));
    }

    fn serves_this_thread(&self) -> bool {
        self.shared.runtime.get().is_some()
    }

    fn defer(&self, job: Box<dyn FnOnce() + Send>) {
        self.shared.defer(job);
    }
}
