//! The trait that a backend implements.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::*;
use crate::{
    Access, AhAttr, AsyncEvent, CmAddr, CmEvent, CmIdInfo, CmOption, ConnParam, DeviceAttr,
    DeviceInfo, Gid, GidEntry, Instant, JoinMode, Lid, MwType, Notify, PKey, PortAttr, PortSpace,
    QpAttr, QpState, RKey, Result, SrqAttr, WorkCompletion,
};

/// An open RDMA device, with its host's connection manager, clock and threads.
///
/// The methods mirror the C calls of the same names, with three differences:
///
/// - A handle that is unknown or destroyed gives `EINVAL`, and its number is not used again.
/// - Fetching an event never blocks. It gives `None`, and [`wait`](Self::wait) does the blocking.
/// - Callers may hold a lock while they post or poll, so those calls never let another thread of a
///   simulation run. Call [`yield_now`](Self::yield_now) after them, with no lock held: a polling
///   loop without it would stop a simulation's clock.
///
/// Calls that a finding of the simulator may blame are `#[track_caller]`, so that it can name the line.
///
/// Handles of the connection manager, sockets, wait sets and threads hold for every device of the program.
///
/// # Safety
///
/// The safe layer trusts an implementation to keep these promises:
///
/// - It touches only registered memory, and only as a posted request or the region's remote
///   permissions allow. It never touches a region again once `dereg_mr` has returned `Ok`.
/// - It never touches a request's memory again once it has refused the request, reported its
///   completion or a later one of the same send or receive queue, or returned `Ok` from resetting
///   or destroying its queue.
/// - Software that stands in for DMA either uses atomics, or runs on the one OS thread that
///   [`serves_this_thread`](Self::serves_this_thread) admits.
/// - A completion's `wr_id` is that of a request posted to a queue that uses that CQ.
#[doc(alias = "ibv_context")]
pub unsafe trait Device: Send + Sync {
    /// The device's name, and its default port and GID.
    fn info(&self) -> &DeviceInfo;
    /// The names of all of this host's devices.
    #[doc(alias = "ibv_get_device_list")]
    fn devices(&self) -> Result<Vec<String>>;
    /// Opens a device of this host. The backend picks the default port if none is given.
    #[doc(alias = "ibv_open_device")]
    fn open(&self, name: &str, port: Option<u8>) -> Result<Box<dyn Device>>;
    /// Opens this device again, with the same defaults.
    fn reopen(&self) -> Result<Box<dyn Device>> {
        self.open(&self.info().name, Some(self.info().port))
    }
    /// The device's identity and limits.
    fn query_device(&self) -> Result<DeviceAttr>;
    /// A port's state.
    fn query_port(&self, port: u8) -> Result<PortAttr>;
    /// An entry of a port's GID table, or `None` if the entry is empty.
    fn query_gid(&self, port: u8, index: u8) -> Result<Option<GidEntry>>;
    /// An entry of a port's P_Key table.
    fn query_pkey(&self, port: u8, index: u16) -> Result<PKey>;
    /// The IP address by which the connection manager knows a port, if it has one.
    fn port_ip(&self, port: u8) -> Result<Option<IpAddr>>;
    /// The name of a port's network interface, if it has one.
    fn port_interface(&self, _port: u8) -> Result<Option<String>> {
        Ok(None)
    }
    /// The IP address of a host, given by name or as an address.
    fn lookup_host(&self, host: &str) -> Result<IpAddr>;

    /// Allocates a protection domain.
    #[track_caller]
    fn alloc_pd(&self) -> Result<PdHandle>;
    /// Frees a protection domain, or gives `EBUSY` if it still owns something.
    fn dealloc_pd(&self, pd: PdHandle) -> Result<()>;

    /// Registers memory.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated until it is deregistered. The adapter reads and writes it as
    /// requests and `access` allow, so no Rust reference may cover bytes that it may be changing.
    #[track_caller]
    unsafe fn reg_mr(
        &self,
        pd: PdHandle,
        at: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<MrInfo>;
    /// Changes a region. Its keys may change too. A real device that fails to may leave the region fit
    /// only for deregistration, and the error then says so.
    ///
    /// # Safety
    ///
    /// As for [`reg_mr`](Self::reg_mr).
    #[track_caller]
    unsafe fn rereg_mr(&self, mr: MrHandle, change: MrChange) -> Result<MrInfo>;
    /// Lets a backend spare itself the checks of a region's buffers, and copies of them.
    ///
    /// # Safety
    ///
    /// One request at a time must have each part of the region. Until that has completed, or its queue
    /// pair is reset or destroyed, nothing else may write there, and the region must stay registered.
    unsafe fn mark_exclusive(&self, _mr: MrHandle) {}
    /// Deregisters memory. Work that still needs it fails.
    #[track_caller]
    fn dereg_mr(&self, mr: MrHandle) -> Result<()>;
    /// Allocates an unbound memory window, and gives its first key.
    #[track_caller]
    fn alloc_mw(&self, pd: PdHandle, mw_type: MwType) -> Result<(MwHandle, RKey)>;
    /// Frees a memory window, bound or not.
    fn dealloc_mw(&self, mw: MwHandle) -> Result<()>;

    /// Creates a completion channel.
    #[doc(alias = "ibv_create_comp_channel")]
    #[track_caller]
    fn create_channel(&self) -> Result<ChannelHandle>;
    /// Destroys a completion channel, or gives `EBUSY` if a CQ uses it.
    fn destroy_channel(&self, channel: ChannelHandle) -> Result<()>;
    /// Creates a completion queue, and gives the number of entries that it really holds.
    #[track_caller]
    fn create_cq(&self, entries: u32, channel: Option<ChannelHandle>) -> Result<(CqHandle, u32)>;
    /// As [`create_cq`](Self::create_cq), for a queue whose entries have timestamps.
    #[doc(alias = "ibv_create_cq_ex")]
    #[track_caller]
    fn create_timestamped_cq(
        &self,
        _entries: u32,
        _channel: Option<ChannelHandle>,
    ) -> Result<(CqHandle, u32)> {
        Err(unsupported("completion timestamps"))
    }
    /// Resizes a completion queue, keeping its entries, and gives the new size.
    fn resize_cq(&self, cq: CqHandle, entries: u32) -> Result<u32>;
    /// Destroys a completion queue. Blocks until its fetched events are acknowledged.
    #[track_caller]
    fn destroy_cq(&self, cq: CqHandle) -> Result<()>;
    /// Moves completions to the start of `into`, and gives their number.
    fn poll_cq(&self, cq: CqHandle, into: &mut [WorkCompletion]) -> Result<usize>;
    /// Asks for one event when the next new completion arrives.
    fn req_notify_cq(&self, cq: CqHandle, notify: Notify) -> Result<()>;
    /// Fetches a completion event, which must be acknowledged.
    fn get_cq_event(&self, channel: ChannelHandle) -> Result<Option<CqHandle>>;
    /// Acknowledges fetched completion events.
    fn ack_cq_events(&self, cq: CqHandle, count: u32) -> Result<()>;

    /// Creates a queue pair.
    #[doc(alias = "rdma_create_qp")]
    #[track_caller]
    fn create_qp(&self, pd: PdHandle, init: &QpInitAttr) -> Result<QpInfo>;
    /// Changes a queue pair's state and attributes, all or none.
    #[track_caller]
    fn modify_qp(&self, qp: QpHandle, attr: &QpAttr) -> Result<()>;
    /// A queue pair's attributes. `state` is always set.
    fn query_qp(&self, qp: QpHandle) -> Result<QpAttr>;
    /// Destroys a queue pair and discards its work. Blocks until its fetched events are
    /// acknowledged.
    #[doc(alias = "rdma_destroy_qp")]
    #[track_caller]
    fn destroy_qp(&self, qp: QpHandle) -> Result<()>;
    /// Posts to a send queue.
    ///
    /// # Safety
    ///
    /// Until each request is finished, nothing else may write the memory that it reads, or use the
    /// memory that it writes. The same goes for memory that a window opens to peers.
    #[track_caller]
    unsafe fn post_send(&self, qp: QpHandle, wrs: &[SendWr<'_>]) -> Result<(), PostError>;
    /// Posts to a receive queue.
    ///
    /// # Safety
    ///
    /// Until each request is finished, nothing else may use its memory.
    #[track_caller]
    unsafe fn post_recv(&self, qp: QpHandle, wrs: &[RecvWr<'_>]) -> Result<(), PostError>;

    /// Creates a shared receive queue, and gives the sizes granted.
    #[track_caller]
    fn create_srq(&self, pd: PdHandle, max_wr: u32, max_sge: u32) -> Result<(SrqHandle, SrqAttr)>;
    /// Resizes a shared receive queue, arms its limit, or both.
    fn modify_srq(&self, srq: SrqHandle, max_wr: Option<u32>, limit: Option<u32>) -> Result<()>;
    /// A shared receive queue's sizes and limit.
    fn query_srq(&self, srq: SrqHandle) -> Result<SrqAttr>;
    /// Destroys a shared receive queue. Blocks until its fetched events are acknowledged.
    #[track_caller]
    fn destroy_srq(&self, srq: SrqHandle) -> Result<()>;
    /// Posts to a shared receive queue.
    ///
    /// # Safety
    ///
    /// As for [`post_recv`](Self::post_recv).
    #[track_caller]
    unsafe fn post_srq_recv(&self, srq: SrqHandle, wrs: &[RecvWr<'_>]) -> Result<(), PostError>;

    /// Creates an address handle.
    #[track_caller]
    fn create_ah(&self, pd: PdHandle, attr: &AhAttr) -> Result<AhHandle>;
    /// Destroys an address handle.
    fn destroy_ah(&self, ah: AhHandle) -> Result<()>;
    /// Makes the port deliver a group's datagrams to a UD queue pair.
    #[track_caller]
    fn attach_mcast(&self, qp: QpHandle, group: Gid, lid: Lid) -> Result<()>;
    /// Undoes [`attach_mcast`](Self::attach_mcast).
    fn detach_mcast(&self, qp: QpHandle, group: Gid, lid: Lid) -> Result<()>;

    /// The queue that holds this device's asynchronous events.
    fn async_queue(&self) -> AsyncQueueHandle;
    /// Fetches an asynchronous event, which must be acknowledged.
    fn get_async_event(&self) -> Result<Option<AsyncEvent>>;
    /// Acknowledges a fetched asynchronous event.
    fn ack_async_event(&self, event: AsyncEvent) -> Result<()>;

    /// Creates a channel for the events of connection manager ids.
    #[doc(alias = "rdma_create_event_channel")]
    #[track_caller]
    fn cm_create_channel(&self) -> Result<CmChannelHandle>;
    /// Destroys an event channel, or gives `EBUSY` if an id uses it.
    fn cm_destroy_channel(&self, channel: CmChannelHandle) -> Result<()>;
    /// Fetches an event, which must be acknowledged. As in librdmacm, this is the call that takes a
    /// connector's queue pair to RTS, and that attaches a queue pair to the group that it joined.
    #[track_caller]
    fn cm_get_event(&self, channel: CmChannelHandle) -> Result<Option<CmEvent>>;
    /// Acknowledges a fetched event.
    fn cm_ack_event(&self, event: &CmEvent) -> Result<()>;
    /// Creates an id.
    #[track_caller]
    fn cm_create_id(&self, channel: CmChannelHandle, space: PortSpace) -> Result<CmIdHandle>;
    /// Destroys an id, and ends its connection and joins. Blocks until its fetched events are
    /// acknowledged; a connection request counts as the listener's.
    #[track_caller]
    fn cm_destroy_id(&self, id: CmIdHandle) -> Result<()>;
    /// Moves an id and its unfetched events to another channel.
    fn cm_migrate_id(&self, id: CmIdHandle, channel: CmChannelHandle) -> Result<()>;
    /// Sets an option of an id.
    fn cm_set_option(&self, id: CmIdHandle, option: CmOption) -> Result<()>;
    /// An id's device and addresses.
    fn cm_query_id(&self, id: CmIdHandle) -> Result<CmIdInfo>;
    /// Gives an id its local address. Port 0 picks a free one.
    fn cm_bind_addr(&self, id: CmIdHandle, addr: CmAddr) -> Result<()>;
    /// Starts finding the device that reaches `dst`.
    fn cm_resolve_addr(
        &self,
        id: CmIdHandle,
        src: Option<CmAddr>,
        dst: CmAddr,
        timeout: Duration,
    ) -> Result<()>;
    /// Starts finding the path to the resolved address.
    fn cm_resolve_route(&self, id: CmIdHandle, timeout: Duration) -> Result<()>;
    /// Starts listening. `backlog` bounds the unfetched requests; 0 means the system's limit.
    fn cm_listen(&self, id: CmIdHandle, backlog: u32) -> Result<()>;
    /// Starts a connection, or the lookup of a UD service.
    fn cm_connect(&self, id: CmIdHandle, param: &ConnParam, private_data: &[u8]) -> Result<()>;
    /// Accepts a request.
    #[track_caller]
    fn cm_accept(&self, id: CmIdHandle, param: &ConnParam, private_data: &[u8]) -> Result<()>;
    /// Refuses a request.
    fn cm_reject(&self, id: CmIdHandle, private_data: &[u8]) -> Result<()>;
    /// The attributes that take a queue pair of the caller's own to `state` for this connection.
    fn cm_init_qp_attr(&self, id: CmIdHandle, state: QpState) -> Result<QpAttr>;
    /// Completes a connection after `ConnectResponse`.
    fn cm_establish(&self, id: CmIdHandle) -> Result<()>;
    /// Tells an accepting id that data has arrived, which establishes its connection. Gives
    /// `EISCONN` if it already is.
    #[doc(alias = "rdma_notify")]
    fn cm_notify_established(&self, id: CmIdHandle) -> Result<()>;
    /// Moves the id's queue pair to ERR, and ends the connection or answers the peer's ending it.
    fn cm_disconnect(&self, id: CmIdHandle) -> Result<()>;
    /// Starts joining a multicast group.
    #[track_caller]
    fn cm_join_multicast(&self, id: CmIdHandle, group: IpAddr, mode: JoinMode) -> Result<()>;
    /// Leaves a group and detaches from it. Blocks until its fetched events are acknowledged.
    #[track_caller]
    fn cm_leave_multicast(&self, id: CmIdHandle, group: IpAddr) -> Result<()>;

    /// Listens for TCP connections. Port 0 picks a free one.
    fn tcp_listen(&self, _addr: SocketAddr) -> Result<SocketHandle> {
        Err(unsupported("TCP"))
    }
    /// Starts a TCP connection. It is writable once that has succeeded or failed.
    fn tcp_connect(&self, _addr: SocketAddr) -> Result<SocketHandle> {
        Err(unsupported("TCP"))
    }
    /// Takes a listener's next connection, if there is one.
    fn tcp_accept(&self, _listener: SocketHandle) -> Result<Option<SocketHandle>> {
        Err(unsupported("TCP"))
    }
    /// A socket's own address, and its peer's once it is connected; or why it could not connect.
    fn tcp_query(&self, _socket: SocketHandle) -> Result<(SocketAddr, Option<SocketAddr>)> {
        Err(unsupported("TCP"))
    }
    /// Reads what has arrived: 0 bytes at the end of the stream, and `None` if nothing has yet.
    fn tcp_read(&self, _socket: SocketHandle, _into: &mut [u8]) -> Result<Option<usize>> {
        Err(unsupported("TCP"))
    }
    /// Writes as much as there is room for, or gives `None` if there is none.
    fn tcp_write(&self, _socket: SocketHandle, _bytes: &[u8]) -> Result<Option<usize>> {
        Err(unsupported("TCP"))
    }
    /// Ends the stream that goes to the peer.
    fn tcp_shutdown(&self, _socket: SocketHandle) -> Result<()> {
        Err(unsupported("TCP"))
    }
    /// Closes a socket. What was written is still sent.
    fn tcp_close(&self, _socket: SocketHandle) -> Result<()> {
        Err(unsupported("TCP"))
    }

    /// Reads the clock.
    fn now(&self) -> Instant;
    /// Draws 64 random bits. A simulator's follow from its seed.
    fn random(&self) -> u64 {
        // Each `RandomState` has new keys, which come from the operating system's.
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
    }
    /// Blocks until a source is ready, and gives its index; or `None` at the deadline.
    #[track_caller]
    fn wait(&self, sources: &[WaitSource], deadline: Option<Instant>) -> Result<Option<usize>>;
    /// Bundles sources into one. A member that is destroyed drops out.
    fn create_wait_set(&self, members: &[WaitSource]) -> Result<WaitSetHandle>;
    /// Makes a wait set ready from `alarm` on, in place of any earlier alarm. Any thread may call
    /// it, and it wakes those that wait.
    fn set_alarm(&self, set: WaitSetHandle, alarm: Option<Instant>) -> Result<()>;
    /// Destroys a wait set.
    fn destroy_wait_set(&self, set: WaitSetHandle) -> Result<()>;
    /// A file descriptor that is readable while the source is ready, if the backend has one.
    fn fd(&self, _source: WaitSource) -> Option<c_int> {
        None
    }
    /// Runs `body` on a new thread of this program.
    fn spawn(&self, body: Box<dyn FnOnce() + Send>) -> Result<ThreadHandle>;
    /// Blocks until a thread has ended. Gives an error if it panicked.
    fn join(&self, thread: ThreadHandle) -> Result<()>;
    /// Lets a thread run on with nobody to join it.
    fn detach(&self, _thread: ThreadHandle) {}

    /// Marks a point where other threads and the fabric may run. Hardware needs none.
    fn yield_now(&self) -> Result<()> {
        Ok(())
    }
    /// As [`yield_now`](Self::yield_now), before reading memory at `addr` that a peer may write.
    /// A simulator takes repeated reads of one address for a wait.
    fn yield_to_dma(&self, _addr: usize) {}
    /// Whether the calling OS thread may use this device.
    fn serves_this_thread(&self) -> bool {
        true
    }
    /// Runs `job`, now or later, on an OS thread that may use this device.
    fn defer(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }
}

fn unsupported(what: &str) -> crate::Error {
    crate::Error::new(crate::Errno::EOPNOTSUPP, format!("the backend has no {what}"))
}
