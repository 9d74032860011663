//! The side channel, over which programs swap addresses.

use std::net::SocketAddr;

use verbsim_verbs::{self as verbs, Errno, Error, Result};

use crate::Runtime;

/// Takes TCP connections.
///
/// ```
/// # use verbsim_async as aio;
/// # use verbsim_verbs::{MemoryRegion, Result};
/// async fn publish(rt: &aio::Runtime, region: &MemoryRegion) -> Result<()> {
///     let listener = aio::TcpListener::bind(rt, (rt.ip()?, 18515))?;
///     listener.accept().await?.write_all(&region.remote().to_bytes()).await
/// }
/// ```
#[derive(Debug)]
pub struct TcpListener(Runtime, verbs::TcpListener);

impl TcpListener {
    /// Listens on an address of this host, or on all of them at `0.0.0.0`. Port 0 picks a free one.
    pub fn bind(runtime: &Runtime, addr: impl Into<SocketAddr>) -> Result<Self> {
        Ok(Self(runtime.clone(), verbs::TcpListener::bind(runtime, addr)?))
    }

    /// Its address.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        self.1.local_addr()
    }

    /// Waits for a connection.
    pub async fn accept(&self) -> Result<TcpStream> {
        let socket = self.0.until(&self.1, || self.1.try_accept()).await?;
        Ok(TcpStream { runtime: self.0.clone(), socket, unread: Vec::new(), unsent: Vec::new() })
    }
}

/// One end of a TCP connection.
///
/// ```
/// # use verbsim_async as aio;
/// # use verbsim_verbs::{RemoteAddr, Result};
/// async fn look_up(rt: &aio::Runtime) -> Result<RemoteAddr> {
///     let mut stream = aio::TcpStream::connect(rt, (rt.lookup_host("server")?, 18515)).await?;
///     let mut bytes = [0; RemoteAddr::LEN];
///     stream.read_exact(&mut bytes).await?;
///     RemoteAddr::from_bytes(&bytes)
/// }
/// ```
#[derive(Debug)]
pub struct TcpStream {
    runtime: Runtime,
    socket: verbs::TcpStream,
    /// What a dropped future has left, for the next.
    unread: Vec<u8>,
    unsent: Vec<u8>,
}

impl TcpStream {
    /// Waits until it is connected. If nobody listens there yet, it gives `ECONNREFUSED`.
    pub async fn connect(runtime: &Runtime, addr: impl Into<SocketAddr>) -> Result<Self> {
        let socket = verbs::TcpStream::start_connecting(runtime, addr)?;
        runtime.until(&socket.writable(), || Ok(socket.is_connected()?.then_some(()))).await?;
        Ok(Self { runtime: runtime.clone(), socket, unread: Vec::new(), unsent: Vec::new() })
    }

    /// Its peer's address.
    pub fn peer_addr(&self) -> Result<SocketAddr> {
        self.socket.peer_addr()
    }

    /// Waits for some bytes, and gives their number: 0 at the end of the stream.
    pub async fn read(&mut self, into: &mut [u8]) -> Result<usize> {
        if self.unread.is_empty() {
            // If this fails, so does the read, once it has had what the peer did send.
            let _ = self.flush().await;
            return self.runtime.until(&self.socket, || self.socket.try_read(into)).await;
        }
        let len = into.len().min(self.unread.len());
        into[..len].copy_from_slice(self.unread.drain(..len).as_slice());
        Ok(len)
    }

    /// Fills `into`. If it is dropped, what it had read is left for the next read.
    pub async fn read_exact(&mut self, into: &mut [u8]) -> Result<()> {
        let _ = self.flush().await;
        while let Some(room @ [_, ..]) = into.get_mut(self.unread.len()..) {
            match self.runtime.until(&self.socket, || self.socket.try_read(room)).await? {
                0 => return Err(Error::new(Errno::ENODATA, "read_exact: the stream has ended")),
                len => self.unread.extend(&room[..len]),
            }
        }
        self.read(into).await.map(drop)
    }

    /// Writes all of `bytes`. If it is dropped after it has begun, the stream's next call sends the rest.
    pub async fn write_all(&mut self, bytes: &[u8]) -> Result<()> {
        self.unsent.extend(bytes);
        self.flush().await
    }

    /// Writes what a dropped [`write_all`](Self::write_all) has left. Dropping the stream would lose that.
    pub async fn flush(&mut self) -> Result<()> {
        while !self.unsent.is_empty() {
            let write = || self.socket.try_write(&self.unsent);
            let len = self.runtime.until(&self.socket.writable(), write).await?;
            self.unsent.drain(..len);
        }
        Ok(())
    }

    /// Ends the stream that goes to the peer. This end can still read.
    pub async fn shutdown(&mut self) -> Result<()> {
        self.flush().await?;
        self.socket.shutdown()
    }
}
