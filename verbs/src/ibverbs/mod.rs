//! Real devices, through `libibverbs.so.1` and `librdmacm.so.1`.
//!
//! The libraries are loaded at run time, so building needs neither. What is wrong with the machine
//! rather than the program gives an error that [says so](crate::Error::is_environment).
//!
//! ```no_run
//! let context = verbsim_verbs::ibverbs::Options::new().device("mlx5_0").open()?;
//! println!("{} is at {}", context.name(), context.gid()?);
//! # Ok::<(), verbsim_verbs::Error>(())
//! ```
//!
//! Every context of a device shares the `ibv_context` that librdmacm keeps for it, because only
//! that one can make queue pairs for the connection manager. C code in the same process must leave
//! the asynchronous events of that `ibv_context` to this module.
//!
//! # Behaviour
//!
//! - Handles work from any thread. A raw handle that is stale, or whose object another thread is
//!   destroying, gives `EINVAL`.
//! - Posting and polling allocate nothing, once the safe layer's queues have reached their working
//!   size. The exceptions are a refusal's message and a window's bind.
//! - `Waitable::fd` gives a descriptor for epoll, as `aio` uses on tokio: of a completion channel,
//!   a CM channel, a context's asynchronous events or a wait set. Fetch events through the API, and
//!   never read it.
//! - Each context of a device gets the asynchronous events of its own queues, and all get those of
//!   the ports. One context's descriptor may wake for another's event, and the fetch then gives
//!   `None`; `Context::wait` does not.
//! - Events are acknowledged to the libraries as they are fetched. The backend itself makes a
//!   destruction wait for the raw caller's acknowledgement.
//! - After a bind that fails or is flushed, a device may still know the window by its old key, as
//!   Soft-RoCE does. Free the window, and allocate another.
//! - `path_to` adds a global route if the port requires one (`PortAttr::grh_required`), as RoCE,
//!   EFA and InfiniBand's virtual functions do.
//! - A re-registration that the device fails may leave the region unusable, and its error then says
//!   so. A zero-based region is changed by registering it anew, so its keys change. It must start a
//!   page.
//!
//! The device decides what is valid, except where asking it is unsafe. The backend refuses these
//! itself, with `EINVAL`:
//!
//! | Call | Why the device is not asked |
//! |---|---|
//! | A send before RTS | Soft-RoCE's provider queues it before the kernel refuses it, so it would still run later |
//! | A UD request with no destination, which includes the bind of a type 1 window | Providers follow a null pointer |
//! | A receive on a queue pair with an SRQ | It has no receive ring |
//! | Resolving a route, connecting or accepting on an id with no device | librdmacm follows a null pointer |
//!
//! Soft-RoCE could not exercise these, so they are written from the headers alone: LIDs, global
//! routes on InfiniBand and EFA, `ibv_rereg_mr`, `block_self_multicast`, completion timestamps,
//! alternate paths, device removal, and connecting to a native (`AF_IB`) address. That needs an
//! InfiniBand port: Soft-RoCE binds only the wildcard GID, and binding a port's GID or resolving a
//! route to one gives `ENODEV`.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("the feature `ibverbs` needs 64-bit Linux");

mod adapter;
mod cm;
mod cq;
mod device;
mod events;
mod failure;
mod library;
mod memory;
mod os;
mod post;
mod qp;
mod select;
mod srq;
mod stamped;
mod table;
mod tcp;
mod thread;
mod unacked;
mod wait;

use crate::convert;
use crate::{Context, Result};

/// The names of this machine's devices. It is an error if the libraries are missing, and an empty
/// list if the kernel has no RDMA support.
#[doc(alias = "ibv_get_device_list")]
pub fn devices() -> Result<Vec<String>> {
    adapter::names()
}

/// Which device, port and GID to open. What is not set is picked.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example() -> Result<()> {
/// let context = ibverbs::Options::new().device("mlx5_0").port(1).gid_index(3).open()?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Options {
    device: Option<String>,
    port: Option<u8>,
    gid_index: Option<u8>,
}

impl Options {
    /// Leaves every choice open.
    pub fn new() -> Self {
        Self::default()
    }

    verbsim_abi::setters! { self:
        /// Names the device. By default, it is the first with an active port.
        device(name: impl Into<String>) => self.device = Some(name.into());
        /// Sets the default port, from 1. By default, it is the first that is active.
        port(port: u8) => self.port = Some(port);
        /// Sets the default entry of the port's GID table. By default, on RoCE, it is the first
        /// RoCEv2 entry with a routable address, IPv4 before IPv6.
        gid_index(index: u8) => self.gid_index = Some(index);
    }

    /// Opens the device. The port must be active; [`Context::open`] takes any.
    #[doc(alias = "ibv_open_device")]
    pub fn open(&self) -> Result<Context> {
        let (adapter, port) = select::active_port(self.device.as_deref(), self.port)?;
        let device = device::Ibverbs::new(adapter, port, self.gid_index)?;
        Ok(Context::new(Box::new(device)))
    }
}
