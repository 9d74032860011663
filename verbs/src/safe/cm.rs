//! The connection manager: rdma_cm's ids and event channels.

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::lock;
use super::owned::{Owned, object};
use crate::raw::{CmChannelHandle, CmIdHandle, Device, WaitSource};
use crate::{
    CmAddr, CmEvent, CmEventKind, CmIdInfo, CmOption, ConnParam, Context, Errno, JoinMode,
    PortSpace, ProtectionDomain, QpAttr, QpInit, QpState, QueuePair, Result, Waitable,
};

/// Where the events of connection manager ids arrive. Clones share it.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(ctx: &Context) -> Result<()> {
/// let channel = ctx.create_cm_channel()?;
/// let listener = channel.create_id(PortSpace::Tcp)?;
/// listener.bind((ctx.ip()?, 7471))?;
/// listener.listen(0)?;
/// let request = channel.expect(CmEventKind::ConnectRequest)?.request;
/// # Ok(()) }
/// ```
#[doc(alias = "rdma_event_channel")]
#[derive(Debug, Clone)]
pub struct CmChannel(Arc<Owned<Channel>>);

#[derive(Debug)]
struct Channel {
    context: Context,
    handle: CmChannelHandle,
}

object!(Channel, context, cm_destroy_channel);

impl Context {
    /// Creates a channel for connection manager ids.
    #[doc(alias = "rdma_create_event_channel")]
    #[track_caller]
    pub fn create_cm_channel(&self) -> Result<CmChannel> {
        let handle = self.device().cm_create_channel()?;
        Ok(CmChannel(Arc::new(Owned::new(Channel { context: self.clone(), handle }))))
    }
}

/// A fetched and acknowledged [`CmEvent`], to which it dereferences.
#[doc(alias = "rdma_cm_event")]
#[derive(Debug)]
#[non_exhaustive]
pub struct CmNotice {
    /// The event.
    pub event: CmEvent,
    /// The new id of a connection request. Dropping it unanswered rejects the request.
    pub request: Option<CmId>,
}

impl Deref for CmNotice {
    type Target = CmEvent;

    fn deref(&self) -> &CmEvent {
        &self.event
    }
}

impl CmChannel {
    /// Creates an id whose events arrive here.
    #[doc(alias = "rdma_create_id")]
    #[track_caller]
    pub fn create_id(&self, space: PortSpace) -> Result<CmId> {
        Ok(self.adopt(self.0.context.device().cm_create_id(self.0.handle, space)?))
    }

    fn adopt(&self, handle: CmIdHandle) -> CmId {
        CmId(Arc::new(Owned::new(Id {
            context: self.0.context.clone(),
            handle,
            channel: Mutex::new(self.clone()),
            groups: Mutex::default(),
        })))
    }

    /// Fetches an event, if there is one.
    #[doc(alias = "rdma_get_cm_event")]
    #[track_caller]
    pub fn poll_event(&self) -> Result<Option<CmNotice>> {
        let device = self.0.context.device();
        let Some(event) = device.cm_get_event(self.0.handle)? else { return Ok(None) };
        device.cm_ack_event(&event)?;
        let request = (event.kind == CmEventKind::ConnectRequest).then(|| self.adopt(event.id));
        Ok(Some(CmNotice { event, request }))
    }

    /// Blocks until there is an event.
    #[track_caller]
    pub fn wait_event(&self) -> Result<CmNotice> {
        loop {
            self.0.context.wait(&[self], None)?;
            if let Some(notice) = self.poll_event()? {
                return Ok(notice);
            }
        }
    }

    /// Blocks until there is an event, and turns any but `kind` into an error that explains it.
    #[track_caller]
    pub fn expect(&self, kind: CmEventKind) -> Result<CmNotice> {
        let notice = self.wait_event()?;
        if notice.kind == kind { Ok(notice) } else { Err(notice.to_error()) }
    }
}

impl Waitable for CmChannel {
    fn context(&self) -> &Context {
        &self.0.context
    }

    fn wait_source(&self) -> WaitSource {
        WaitSource::CmChannel(self.0.handle)
    }
}

/// One end of a connection, a listener, or a member of multicast groups: RDMA's socket.
///
/// Calls only start things, and the outcome arrives as an event on the id's channel. Once the id and
/// its queue pair are both dropped, its connection ends.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(ctx: &Context, pd: &ProtectionDomain, cq: &CompletionQueue, channel: &CmChannel) -> Result<()> {
/// let (id, patience) = (channel.create_id(PortSpace::Tcp)?, std::time::Duration::from_secs(2));
/// id.resolve_addr((ctx.lookup_host("server")?, 7471), patience)?;
/// channel.expect(CmEventKind::AddrResolved)?;
/// id.resolve_route(patience)?;
/// channel.expect(CmEventKind::RouteResolved)?;
/// let qp = id.create_qp(pd, QpInit::new(QpType::Rc, cq))?;
/// id.connect(&ConnParam::default(), &[])?;
/// channel.expect(CmEventKind::Established)?;
/// # Ok(()) }
/// ```
#[doc(alias = "rdma_cm_id")]
#[derive(Debug)]
pub struct CmId(Arc<Owned<Id>>);

#[derive(Debug)]
struct Id {
    context: Context,
    handle: CmIdHandle,
    channel: Mutex<CmChannel>,
    groups: Mutex<Vec<IpAddr>>,
}

object!(Id, context, cm_destroy_id);

impl CmId {
    fn device(&self) -> &dyn Device {
        self.0.context.device()
    }

    /// The name by which events refer to it.
    pub fn handle(&self) -> CmIdHandle {
        self.0.handle
    }

    /// Its device and addresses, so far.
    #[doc(alias = "rdma_get_local_addr", alias = "rdma_get_peer_addr")]
    pub fn query(&self) -> Result<CmIdInfo> {
        self.device().cm_query_id(self.handle())
    }

    /// Sets an option.
    #[doc(alias = "rdma_set_option")]
    pub fn set_option(&self, option: CmOption) -> Result<()> {
        self.device().cm_set_option(self.handle(), option)
    }

    /// Moves it, with its unfetched events, to another channel.
    #[doc(alias = "rdma_migrate_id")]
    pub fn migrate(&self, channel: &CmChannel) -> Result<()> {
        self.device().cm_migrate_id(self.handle(), channel.0.handle)?;
        let old = std::mem::replace(&mut *lock(&self.0.channel), channel.clone());
        drop(old);
        Ok(())
    }

    /// Gives it a local address, and so a device unless the address is a wildcard.
    #[doc(alias = "rdma_bind_addr")]
    pub fn bind(&self, addr: impl Into<CmAddr>) -> Result<()> {
        self.device().cm_bind_addr(self.handle(), addr.into())
    }

    /// Starts listening. `backlog` bounds the unfetched requests; 0 means the system's limit.
    #[doc(alias = "rdma_listen")]
    pub fn listen(&self, backlog: u32) -> Result<()> {
        self.device().cm_listen(self.handle(), backlog)
    }

    /// Starts finding the device that reaches `dst`. To choose the device, [bind](Self::bind) first.
    #[doc(alias = "rdma_resolve_addr")]
    pub fn resolve_addr(&self, dst: impl Into<CmAddr>, timeout: Duration) -> Result<()> {
        self.device().cm_resolve_addr(self.handle(), None, dst.into(), timeout)
    }

    /// Starts finding the path to the resolved address.
    #[doc(alias = "rdma_resolve_route")]
    pub fn resolve_route(&self, timeout: Duration) -> Result<()> {
        self.device().cm_resolve_route(self.handle(), timeout)
    }

    /// Creates the queue pair whose state this id drives. It takes receives at once. `pd` must be
    /// on the id's device.
    #[doc(alias = "rdma_create_qp")]
    #[track_caller]
    pub fn create_qp(&self, pd: &ProtectionDomain, init: QpInit<'_>) -> Result<QueuePair> {
        QueuePair::new(pd, init, Some(Self(Arc::clone(&self.0))))
    }

    /// Starts a connection, with up to 56 bytes of private data (92 to a native address); or the
    /// lookup of a UD service, with up to 180.
    #[doc(alias = "rdma_connect")]
    pub fn connect(&self, param: &ConnParam, private_data: &[u8]) -> Result<()> {
        self.device().cm_connect(self.handle(), param, private_data)
    }

    /// Accepts a request, with up to 196 bytes of private data; 136 for a UD lookup.
    #[doc(alias = "rdma_accept")]
    #[track_caller]
    pub fn accept(&self, param: &ConnParam, private_data: &[u8]) -> Result<()> {
        self.device().cm_accept(self.handle(), param, private_data)
    }

    /// Refuses a request, with up to 148 bytes of private data; 136 for a UD lookup.
    #[doc(alias = "rdma_reject")]
    pub fn reject(&self, private_data: &[u8]) -> Result<()> {
        self.device().cm_reject(self.handle(), private_data)
    }

    /// The attributes that take a queue pair of the caller's own to `state` for this connection.
    #[doc(alias = "rdma_init_qp_attr")]
    pub fn qp_attr(&self, state: QpState) -> Result<QpAttr> {
        self.device().cm_init_qp_attr(self.handle(), state)
    }

    /// Completes a connection after [`CmEventKind::ConnectResponse`].
    #[doc(alias = "rdma_establish")]
    pub fn establish(&self) -> Result<()> {
        self.device().cm_establish(self.handle())
    }

    /// Tells an accepting id that data has arrived, which establishes its connection even if the
    /// handshake's last message was lost.
    #[doc(alias = "rdma_notify")]
    pub fn notify_established(&self) -> Result<()> {
        match self.device().cm_notify_established(self.handle()) {
            Err(error) if error.errno() == Errno::EISCONN => Ok(()),
            result => result,
        }
    }

    /// Moves its queue pair to ERR, and ends the connection. The peer should call it too, on
    /// [`CmEventKind::Disconnected`].
    #[doc(alias = "rdma_disconnect")]
    pub fn disconnect(&self) -> Result<()> {
        self.device().cm_disconnect(self.handle())
    }

    /// Starts joining a group. Fetching the event attaches the id's queue pair, and dropping that
    /// queue pair leaves the group.
    #[doc(alias = "rdma_join_multicast")]
    #[track_caller]
    pub fn join_multicast(&self, group: IpAddr, mode: JoinMode) -> Result<()> {
        self.device().cm_join_multicast(self.handle(), group, mode)?;
        lock(&self.0.groups).push(group);
        Ok(())
    }

    /// Leaves a group.
    #[doc(alias = "rdma_leave_multicast")]
    pub fn leave_multicast(&self, group: IpAddr) -> Result<()> {
        self.device().cm_leave_multicast(self.handle(), group)?;
        let mut groups = lock(&self.0.groups);
        if let Some(index) = groups.iter().position(|joined| *joined == group) {
            groups.remove(index);
        }
        Ok(())
    }

    pub(super) fn leave_all_groups(&self) {
        let groups = std::mem::take(&mut *lock(&self.0.groups));
        for group in groups {
            let _ = self.device().cm_leave_multicast(self.handle(), group);
        }
    }
}
