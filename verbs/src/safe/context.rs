//! An open device: where every other handle comes from.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use crate::raw::Device;
use crate::{
    AhAttr, AsyncEvent, Completion, DeviceAttr, Errno, Error, GRH_LEN, Gid, GidEntry, GlobalRoute,
    Instant, PKey, PortAttr, QpAddress, Result, WcFlags,
};

/// An open device on either backend, with its host's clock and threads. Clones share the device.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(ctx: &Context) -> Result<()> {
/// let (pd, cq) = (ctx.alloc_pd()?, ctx.create_cq(128)?);
/// let deadline = ctx.now() + std::time::Duration::from_secs(1);
/// let completion = cq.wait_until(deadline)?;
/// # Ok(()) }
/// ```
#[doc(alias = "ibv_context")]
#[derive(Clone)]
pub struct Context(Arc<Box<dyn Device>>);

impl Context {
    /// Wraps a backend's device.
    pub fn new(device: Box<dyn Device>) -> Self {
        Self(Arc::new(device))
    }

    /// The raw layer.
    ///
    /// # Safety
    ///
    /// Raw calls must leave alone the objects that safe handles own: they may query them, and
    /// nothing more. In particular, raw and safe queues never share a completion queue.
    #[allow(unsafe_code)]
    pub unsafe fn raw(&self) -> &dyn Device {
        self.device()
    }

    #[inline]
    pub(crate) fn device(&self) -> &dyn Device {
        &**self.0
    }

    /// Handles mean something only to the context that made them.
    #[inline]
    pub(crate) fn check_owns(&self, other: &Self, call: &str, object: &str) -> Result<()> {
        if Arc::ptr_eq(&self.0, &other.0) {
            return Ok(());
        }
        Err(Error::foreign_object(call, object))
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        &self.0.info().name
    }

    /// The port that this context uses by default.
    pub fn port(&self) -> u8 {
        self.0.info().port
    }

    /// The entry of that port's GID table that this context uses by default.
    pub fn gid_index(&self) -> u8 {
        self.0.info().gid_index
    }

    /// Whether the device is iWARP, which has no immediate data, and connects only by rdma_cm.
    pub fn is_iwarp(&self) -> bool {
        self.0.info().is_iwarp
    }

    /// The default GID.
    pub fn gid(&self) -> Result<Gid> {
        let (port, index) = (self.port(), self.gid_index());
        let entry = self.query_gid(port, index)?.ok_or_else(|| {
            Error::new(Errno::ENODATA, format!("GID {index} of {}:{port} is empty", self.name()))
        })?;
        Ok(entry.gid)
    }

    /// The default port's IP address, by which the connection manager knows it.
    pub fn ip(&self) -> Result<IpAddr> {
        self.0.port_ip(self.port())?.ok_or_else(|| {
            let port = format!("{}:{}", self.name(), self.port());
            let advice = "give its network interface one (on InfiniBand, load ib_ipoib first)";
            Error::environment(Errno::EADDRNOTAVAIL, format!("{port} has no IP address; {advice}"))
        })
    }

    /// The name of the default port's network interface, if it has one.
    pub fn interface(&self) -> Result<Option<String>> {
        self.0.port_interface(self.port())
    }

    /// The path from the default port to a peer: by LID, and by GID too if the port requires that.
    /// iWARP has no paths, and gives `EOPNOTSUPP`.
    pub fn path_to(&self, peer: &QpAddress) -> Result<AhAttr> {
        if self.is_iwarp() {
            let message = format!("{} is iWARP, which only rdma_cm can connect", self.name());
            return Err(Error::environment(Errno::EOPNOTSUPP, message));
        }
        let grh = self
            .query_port(self.port())?
            .grh_required
            .then(|| GlobalRoute::new(peer.gid, self.gid_index()));
        Ok(AhAttr { port: self.port(), dlid: peer.lid, sl: 0, grh })
    }

    /// The path from the default port back to the sender of a received datagram.
    #[doc(alias = "ibv_init_ah_from_wc")]
    pub fn path_to_sender(&self, datagram: &Completion) -> Result<AhAttr> {
        let wc = &datagram.wc;
        let mut path = AhAttr { port: self.port(), dlid: wc.slid, sl: wc.sl, grh: None };
        if wc.flags.contains(WcFlags::GRH) {
            let header: Vec<u8> =
                datagram.buffers.iter().flat_map(|b| b.iter().copied()).take(GRH_LEN).collect();
            let header = header.try_into().map_err(|_| {
                Error::new(Errno::EINVAL, "path_to_sender: the completion holds no route header")
            })?;
            let ipv4 = self.gid()?.to_ipv4().is_some();
            path.grh = Some(GlobalRoute::new(source_gid(&header, ipv4), self.gid_index()));
        }
        Ok(path)
    }

    /// The IP address of a host, given by name or as an address.
    pub fn lookup_host(&self, host: &str) -> Result<IpAddr> {
        self.0.lookup_host(host)
    }

    /// The names of all of this host's devices.
    #[doc(alias = "ibv_get_device_list")]
    pub fn devices(&self) -> Result<Vec<String>> {
        self.0.devices()
    }

    /// Opens a device of this host, with `port` as its default, or one that the backend picks.
    #[doc(alias = "ibv_open_device")]
    pub fn open(&self, name: &str, port: Option<u8>) -> Result<Self> {
        self.0.open(name, port).map(Self::new)
    }

    /// Opens this device again with the same defaults, for a context with events of its own.
    pub fn reopen(&self) -> Result<Self> {
        self.0.reopen().map(Self::new)
    }

    /// The device's identity and limits.
    #[doc(alias = "ibv_query_device")]
    pub fn query_device(&self) -> Result<DeviceAttr> {
        self.0.query_device()
    }

    /// A port's state. Ports count from 1.
    #[doc(alias = "ibv_query_port")]
    pub fn query_port(&self, port: u8) -> Result<PortAttr> {
        self.0.query_port(port)
    }

    /// An entry of a port's GID table, or `None` if the entry is empty.
    #[doc(alias = "ibv_query_gid")]
    pub fn query_gid(&self, port: u8, index: u8) -> Result<Option<GidEntry>> {
        self.0.query_gid(port, index)
    }

    /// An entry of a port's P_Key table.
    #[doc(alias = "ibv_query_pkey")]
    pub fn query_pkey(&self, port: u8, index: u16) -> Result<PKey> {
        self.0.query_pkey(port, index)
    }

    /// Fetches and acknowledges an asynchronous event, if there is one. To block until there is,
    /// [`wait`](Self::wait) for the context itself.
    #[doc(alias = "ibv_get_async_event")]
    pub fn poll_async_event(&self) -> Result<Option<AsyncEvent>> {
        let event = self.0.get_async_event()?;
        if let Some(event) = event {
            self.0.ack_async_event(event)?;
        }
        Ok(event)
    }

    /// Reads the clock: simulated time on the simulator, monotonic time on hardware.
    pub fn now(&self) -> Instant {
        self.0.now()
    }

    /// Draws 64 random bits for the program's own choices, or to seed its generator. They are not
    /// fit for secrets. On the simulator each thread has a series that follows from the seed.
    pub fn random(&self) -> u64 {
        self.0.random()
    }

    /// Draws a number from 0 up to, and not including, `bound`. If that is 0, it gives 0.
    pub fn random_below(&self, bound: u64) -> u64 {
        ((u128::from(self.random()) * u128::from(bound)) >> 64) as u64
    }

    /// Blocks the calling thread for this long.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        self.0.wait(&[], Some(self.now() + duration)).map(drop)
    }
}

verbsim_abi::prints!(Debug for Context: |it, f| write!(f, "Context({}:{})", it.name(), it.port()));

/// An IPv4 header fills the last 20 of the 40 bytes. A GRH is laid out as an IPv6 header.
fn source_gid(header: &[u8; GRH_LEN], ipv4: bool) -> Gid {
    if ipv4 {
        let source = Ipv4Addr::new(header[32], header[33], header[34], header[35]);
        Gid(source.to_ipv6_mapped().octets())
    } else {
        Gid(std::array::from_fn(|i| header[8 + i]))
    }
}
