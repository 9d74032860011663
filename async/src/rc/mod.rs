//! The [`rc`](verbsim_transports::rc) transport, with a handle for each connection.
//!
//! A task of the endpoint's own drives it, so connections make progress whether or not anyone
//! waits on them. That task ends when the endpoint and all its connections are dropped.

mod connection;
mod hub;

use std::sync::Arc;

pub use connection::Connection;
use hub::Hub;
use verbsim_transports::Result;
pub use verbsim_transports::rc::Config;
use verbsim_verbs::{CmAddr, ProtectionDomain};

use crate::Runtime;

/// Listens and connects. It accepts every request, up to its `max_connections`. Clones share it, and
/// when the last is dropped it refuses new connections.
///
/// ```
/// # use verbsim_async as aio;
/// # use verbsim_transports::Result;
/// use aio::rc::{Config, Endpoint};
///
/// async fn echo_server(rt: aio::Runtime) -> Result<()> {
///     let endpoint = Endpoint::new(&rt, &Config::default())?;
///     endpoint.listen((rt.ip()?, 4379))?;
///     loop {
///         let conn = endpoint.accept().await?;
///         rt.spawn(async move {
///             while let Some(message) = conn.recv().await? {
///                 conn.send(&message).await?;
///             }
///             Result::<()>::Ok(())
///         });
///     }
/// }
/// ```
#[derive(Debug, Clone)]
pub struct Endpoint(Arc<Owner>);

/// What an endpoint's clones share, and its connections do not.
#[derive(Debug)]
struct Owner {
    hub: Arc<Hub>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.hub.state().stop_accepting();
    }
}

impl Endpoint {
    /// An endpoint with no connections. It opens the runtime's device anew, for events of its own.
    pub fn new(runtime: &Runtime, config: &Config) -> Result<Self> {
        Ok(Self(Arc::new(Owner { hub: Hub::start(runtime, config)? })))
    }

    /// Where to register the regions that peers may reach, and the buffers of one-sided operations.
    pub fn pd(&self) -> &ProtectionDomain {
        &self.0.hub.pd
    }

    /// Listens on an address, and gives it with the port number that was picked if that was 0.
    pub fn listen(&self, address: impl Into<CmAddr>) -> Result<CmAddr> {
        self.0.hub.state().endpoint.listen(address)
    }

    /// Waits for a peer to connect.
    pub async fn accept(&self) -> Result<Connection> {
        Ok(Connection::new(&self.0.hub, self.0.hub.accept().await?))
    }

    /// Waits until it has connected, or has the reason why it cannot.
    pub async fn connect(&self, address: impl Into<CmAddr>) -> Result<Connection> {
        let conn = self.0.hub.state().connect(address.into())?;
        let connection = Connection::new(&self.0.hub, conn);
        connection.established().await.map(|()| connection)
    }
}
