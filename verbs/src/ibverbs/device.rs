//! One context of a real device: the trait, joined to the modules that do the work.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::adapter::{self, Adapter};
use super::table::{Owner, Table};
use super::unacked::Unacked;
use super::{cm, cq, events, memory, os, post, qp, select, srq, tcp, thread, wait};
use crate::Result;
use crate::raw::*;
use crate::types::*;

pub struct Ibverbs {
    pub adapter: Arc<Adapter>,
    pub owner: Owner,
    pub async_events: Unacked<AsyncEvent>,
    pub cq_events: Unacked<CqHandle>,
    pub info: DeviceInfo,
}

impl Ibverbs {
    pub fn new(adapter: Arc<Adapter>, port: u8, gid_index: Option<u8>) -> Result<Self> {
        let gid_index = select::gid_index(&adapter, port, gid_index)?;
        Ok(Self {
            info: DeviceInfo {
                name: adapter.name.clone(),
                port,
                gid_index,
                is_iwarp: adapter.transport() == verbsim_abi::IBV_TRANSPORT_IWARP,
            },
            owner: adapter.subscribe()?,
            async_events: Unacked::new(),
            cq_events: Unacked::new(),
            adapter,
        })
    }

    fn default_gid(&self, port: u8) -> Result<u8> {
        match port == self.info.port {
            true => Ok(self.info.gid_index),
            false => select::gid_index(&self.adapter, port, None),
        }
    }

    fn destroy_all<T>(&self, table: &Table<T>, destroy: impl Fn(u64) -> Result<()>) {
        for handle in table.owned_by(self.owner) {
            let _ = destroy(handle);
        }
    }
}

/// The `ibv_context` stays open, so what raw callers left behind is destroyed one by one.
impl Drop for Ibverbs {
    fn drop(&mut self) {
        (self.async_events, self.cq_events) = (Unacked::new(), Unacked::new());
        self.destroy_all(&memory::MWS, |it| self.dealloc_mw(MwHandle(it)));
        self.destroy_all(&qp::QPS, |it| qp::abandon(self, QpHandle(it)));
        self.destroy_all(&memory::AHS, |it| self.destroy_ah(AhHandle(it)));
        self.destroy_all(&srq::SRQS, |it| self.destroy_srq(SrqHandle(it)));
        self.destroy_all(&cq::CQS, |it| self.destroy_cq(CqHandle(it)));
        self.destroy_all(&cq::CHANNELS, |it| self.destroy_channel(ChannelHandle(it)));
        self.destroy_all(&memory::MRS, |it| self.dereg_mr(MrHandle(it)));
        self.destroy_all(&memory::PDS, |it| self.dealloc_pd(PdHandle(it)));
        self.adapter.unsubscribe(self.owner);
    }
}

/// Implements methods by the functions of the same names. Those under `self` take the device too.
macro_rules! forward {
    (self: $($module:ident::$name:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($arg: $type),*) -> $result {
            $module::$name(self, $($arg),*)
        }
    )*};
    (unsafe self: $($module:ident::$name:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        unsafe fn $name(&self, $($arg: $type),*) -> $result {
            // SAFETY: the function has the method's contract.
            unsafe { $module::$name(self, $($arg),*) }
        }
    )*};
    ($($module:ident::$name:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($arg: $type),*) -> $result {
            $module::$name($($arg),*)
        }
    )*};
}

// SAFETY: these are the promises of the verbs themselves. `post` keeps from the provider the one
// kind of request that it may refuse and still execute.
unsafe impl Device for Ibverbs {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn devices(&self) -> Result<Vec<String>> {
        adapter::names()
    }

    fn open(&self, name: &str, port: Option<u8>) -> Result<Box<dyn Device>> {
        let adapter = select::adapter(name)?;
        let port = select::port(&adapter, port)?;
        Ok(Box::new(Self::new(adapter, port, None)?))
    }

    fn reopen(&self) -> Result<Box<dyn Device>> {
        let DeviceInfo { port, gid_index, .. } = self.info;
        Ok(Box::new(Self::new(Arc::clone(&self.adapter), port, Some(gid_index))?))
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        self.adapter.query_device()
    }

    fn query_port(&self, port: u8) -> Result<PortAttr> {
        self.adapter.query_port(port)
    }

    fn query_gid(&self, port: u8, index: u8) -> Result<Option<GidEntry>> {
        self.adapter.query_gid(port, index)
    }

    fn query_pkey(&self, port: u8, index: u16) -> Result<PKey> {
        self.adapter.query_pkey(port, index)
    }

    fn port_ip(&self, port: u8) -> Result<Option<IpAddr>> {
        Ok(select::address(&self.adapter, port, self.default_gid(port)?)?.map(|(ip, _)| ip))
    }

    fn port_interface(&self, port: u8) -> Result<Option<String>> {
        select::interface(&self.adapter, port, self.default_gid(port)?)
    }

    fn async_queue(&self) -> AsyncQueueHandle {
        AsyncQueueHandle(self.owner.0)
    }

    forward! {
        self:
        memory::alloc_pd() -> Result<PdHandle>;
        memory::dealloc_pd(pd: PdHandle) -> Result<()>;
        memory::dereg_mr(mr: MrHandle) -> Result<()>;
        memory::alloc_mw(pd: PdHandle, mw_type: MwType) -> Result<(MwHandle, RKey)>;
        memory::dealloc_mw(mw: MwHandle) -> Result<()>;
        memory::create_ah(pd: PdHandle, attr: &AhAttr) -> Result<AhHandle>;
        memory::destroy_ah(ah: AhHandle) -> Result<()>;

        cq::create_channel() -> Result<ChannelHandle>;
        cq::destroy_channel(channel: ChannelHandle) -> Result<()>;
        cq::create_cq(entries: u32, channel: Option<ChannelHandle>) -> Result<(CqHandle, u32)>;
        cq::create_timestamped_cq(entries: u32, channel: Option<ChannelHandle>)
            -> Result<(CqHandle, u32)>;
        cq::resize_cq(cq: CqHandle, entries: u32) -> Result<u32>;
        cq::destroy_cq(cq: CqHandle) -> Result<()>;
        cq::poll_cq(cq: CqHandle, into: &mut [WorkCompletion]) -> Result<usize>;
        cq::req_notify_cq(cq: CqHandle, notify: Notify) -> Result<()>;
        cq::get_cq_event(channel: ChannelHandle) -> Result<Option<CqHandle>>;
        cq::ack_cq_events(cq: CqHandle, count: u32) -> Result<()>;

        qp::create_qp(pd: PdHandle, init: &QpInitAttr) -> Result<QpInfo>;
        qp::modify_qp(qp: QpHandle, attr: &QpAttr) -> Result<()>;
        qp::query_qp(qp: QpHandle) -> Result<QpAttr>;
        qp::destroy_qp(qp: QpHandle) -> Result<()>;
        qp::attach_mcast(qp: QpHandle, group: Gid, lid: Lid) -> Result<()>;
        qp::detach_mcast(qp: QpHandle, group: Gid, lid: Lid) -> Result<()>;

        srq::create_srq(pd: PdHandle, max_wr: u32, max_sge: u32) -> Result<(SrqHandle, SrqAttr)>;
        srq::modify_srq(srq: SrqHandle, max_wr: Option<u32>, limit: Option<u32>) -> Result<()>;
        srq::query_srq(srq: SrqHandle) -> Result<SrqAttr>;
        srq::destroy_srq(srq: SrqHandle) -> Result<()>;

        events::get_async_event() -> Result<Option<AsyncEvent>>;
        events::ack_async_event(event: AsyncEvent) -> Result<()>;
    }

    forward! {
        unsafe self:
        memory::reg_mr(pd: PdHandle, at: *mut u8, len: usize, access: Access) -> Result<MrInfo>;
        memory::rereg_mr(mr: MrHandle, change: MrChange) -> Result<MrInfo>;
        post::post_send(qp: QpHandle, wrs: &[SendWr<'_>]) -> Result<(), PostError>;
        post::post_recv(qp: QpHandle, wrs: &[RecvWr<'_>]) -> Result<(), PostError>;
        post::post_srq_recv(srq: SrqHandle, wrs: &[RecvWr<'_>]) -> Result<(), PostError>;
    }

    forward! {
        select::lookup_host(host: &str) -> Result<IpAddr>;

        cm::cm_create_channel() -> Result<CmChannelHandle>;
        cm::cm_destroy_channel(channel: CmChannelHandle) -> Result<()>;
        cm::cm_get_event(channel: CmChannelHandle) -> Result<Option<CmEvent>>;
        cm::cm_ack_event(event: &CmEvent) -> Result<()>;
        cm::cm_create_id(channel: CmChannelHandle, space: PortSpace) -> Result<CmIdHandle>;
        cm::cm_destroy_id(id: CmIdHandle) -> Result<()>;
        cm::cm_migrate_id(id: CmIdHandle, channel: CmChannelHandle) -> Result<()>;
        cm::cm_set_option(id: CmIdHandle, option: CmOption) -> Result<()>;
        cm::cm_query_id(id: CmIdHandle) -> Result<CmIdInfo>;
        cm::cm_bind_addr(id: CmIdHandle, addr: CmAddr) -> Result<()>;
        cm::cm_resolve_addr(id: CmIdHandle, src: Option<CmAddr>, dst: CmAddr, timeout: Duration)
            -> Result<()>;
        cm::cm_resolve_route(id: CmIdHandle, timeout: Duration) -> Result<()>;
        cm::cm_listen(id: CmIdHandle, backlog: u32) -> Result<()>;
        cm::cm_connect(id: CmIdHandle, param: &ConnParam, private_data: &[u8]) -> Result<()>;
        cm::cm_accept(id: CmIdHandle, param: &ConnParam, private_data: &[u8]) -> Result<()>;
        cm::cm_reject(id: CmIdHandle, private_data: &[u8]) -> Result<()>;
        cm::cm_init_qp_attr(id: CmIdHandle, state: QpState) -> Result<QpAttr>;
        cm::cm_establish(id: CmIdHandle) -> Result<()>;
        cm::cm_notify_established(id: CmIdHandle) -> Result<()>;
        cm::cm_disconnect(id: CmIdHandle) -> Result<()>;
        cm::cm_join_multicast(id: CmIdHandle, group: IpAddr, mode: JoinMode) -> Result<()>;
        cm::cm_leave_multicast(id: CmIdHandle, group: IpAddr) -> Result<()>;

        tcp::tcp_listen(addr: SocketAddr) -> Result<SocketHandle>;
        tcp::tcp_connect(addr: SocketAddr) -> Result<SocketHandle>;
        tcp::tcp_accept(listener: SocketHandle) -> Result<Option<SocketHandle>>;
        tcp::tcp_query(socket: SocketHandle) -> Result<(SocketAddr, Option<SocketAddr>)>;
        tcp::tcp_read(socket: SocketHandle, into: &mut [u8]) -> Result<Option<usize>>;
        tcp::tcp_write(socket: SocketHandle, bytes: &[u8]) -> Result<Option<usize>>;
        tcp::tcp_shutdown(socket: SocketHandle) -> Result<()>;
        tcp::tcp_close(socket: SocketHandle) -> Result<()>;

        os::now() -> Instant;
        wait::wait(sources: &[WaitSource], deadline: Option<Instant>) -> Result<Option<usize>>;
        wait::create_wait_set(members: &[WaitSource]) -> Result<WaitSetHandle>;
        wait::set_alarm(set: WaitSetHandle, alarm: Option<Instant>) -> Result<()>;
        wait::destroy_wait_set(set: WaitSetHandle) -> Result<()>;
        wait::fd(source: WaitSource) -> Option<c_int>;
        thread::spawn(body: Box<dyn FnOnce() + Send>) -> Result<ThreadHandle>;
        thread::join(thread: ThreadHandle) -> Result<()>;
        thread::detach(thread: ThreadHandle) -> ();
    }
}
