//! TCP, over which programs swap addresses: the host's own on hardware, and else the simulator's.

use std::io;
use std::net::SocketAddr;

use super::owned::{Owned, object};
use crate::raw::{Device, SocketHandle, WaitSource};
use crate::{Context, Errno, Error, Result, Waitable};

#[derive(Debug)]
struct Socket {
    context: Context,
    handle: SocketHandle,
}

object!(Socket, context, tcp_close);

impl Socket {
    fn adopt(context: &Context, handle: SocketHandle) -> Owned<Self> {
        Owned::new(Self { context: context.clone(), handle })
    }

    fn device(&self) -> &dyn Device {
        self.context.device()
    }

    fn local_addr(&self) -> Result<SocketAddr> {
        Ok(self.device().tcp_query(self.handle)?.0)
    }
}

/// Takes TCP connections. It is ready while one waits.
///
/// ```
/// # use verbsim_verbs::*;
/// use std::io::{Read, Write};
///
/// fn serve(ctx: &Context, qp: &QueuePair) -> std::io::Result<()> {
///     let mut stream = TcpListener::bind(ctx, (ctx.ip()?, 18515))?.accept()?;
///     let mut peer = [0; QpAddress::LEN];
///     stream.read_exact(&mut peer)?;
///     qp.connect(&QpAddress::from_bytes(&peer)?)?;
///     stream.write_all(&qp.address()?.to_bytes())
/// }
/// ```
#[derive(Debug)]
pub struct TcpListener(Owned<Socket>);

impl TcpListener {
    /// Listens on an address of this host, or on all of them at `0.0.0.0`. Port 0 picks a free one.
    pub fn bind(context: &Context, addr: impl Into<SocketAddr>) -> Result<Self> {
        Ok(Self(Socket::adopt(context, context.device().tcp_listen(addr.into())?)))
    }

    /// Its address.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Blocks until there is a connection.
    #[track_caller]
    pub fn accept(&self) -> Result<TcpStream> {
        self.0.context.next_event(self, || self.try_accept())
    }

    /// Takes a connection, if one waits.
    pub fn try_accept(&self) -> Result<Option<TcpStream>> {
        let handle = self.0.device().tcp_accept(self.0.handle)?;
        Ok(handle.map(|handle| TcpStream(Socket::adopt(&self.0.context, handle))))
    }
}

/// One end of a TCP connection, with no Nagle delay. It is ready while a read would not block.
///
/// Its [`Read`](io::Read) and [`Write`](io::Write) block. For a time limit,
/// [wait](Context::wait) for it, and then call [`try_read`](Self::try_read).
///
/// ```
/// # use verbsim_verbs::*;
/// use std::io::{Read, Write};
///
/// fn call(ctx: &Context, qp: &QueuePair) -> std::io::Result<()> {
///     let mut stream = TcpStream::connect(ctx, (ctx.lookup_host("server")?, 18515))?;
///     stream.write_all(&qp.address()?.to_bytes())?;
///     let mut peer = [0; QpAddress::LEN];
///     stream.read_exact(&mut peer)?;
///     Ok(qp.connect(&QpAddress::from_bytes(&peer)?)?)
/// }
/// ```
#[derive(Debug)]
pub struct TcpStream(Owned<Socket>);

impl TcpStream {
    /// Blocks until it is connected. If nobody listens there yet, it gives `ECONNREFUSED`.
    #[track_caller]
    pub fn connect(context: &Context, addr: impl Into<SocketAddr>) -> Result<Self> {
        let stream = Self::start_connecting(context, addr)?;
        context.next_event(&stream.writable(), || Ok(stream.is_connected()?.then_some(())))?;
        Ok(stream)
    }

    /// Starts connecting. It is [writable](Self::writable) once that has succeeded or failed.
    pub fn start_connecting(context: &Context, addr: impl Into<SocketAddr>) -> Result<Self> {
        Ok(Self(Socket::adopt(context, context.device().tcp_connect(addr.into())?)))
    }

    /// Whether its handshake has ended. If that failed, it gives the reason.
    pub fn is_connected(&self) -> Result<bool> {
        Ok(self.0.device().tcp_query(self.0.handle)?.1.is_some())
    }

    /// Its own address.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Its peer's address.
    pub fn peer_addr(&self) -> Result<SocketAddr> {
        let peer = self.0.device().tcp_query(self.0.handle)?.1;
        peer.ok_or_else(|| Error::new(Errno::ENOTCONN, "peer_addr: it is not connected"))
    }

    /// Reads what has arrived: 0 bytes at the end of the stream, and `None` if nothing has yet.
    pub fn try_read(&self, into: &mut [u8]) -> Result<Option<usize>> {
        if into.is_empty() { Ok(Some(0)) } else { self.0.device().tcp_read(self.0.handle, into) }
    }

    /// Writes as much as there is room for, or gives `None` if there is none.
    pub fn try_write(&self, bytes: &[u8]) -> Result<Option<usize>> {
        self.0.device().tcp_write(self.0.handle, bytes)
    }

    /// Something to wait for, which is ready while a write would not block.
    pub fn writable(&self) -> impl Waitable + Send + Sync {
        Room(&self.0)
    }

    /// Ends the stream that goes to the peer. This end can still read.
    pub fn shutdown(&self) -> Result<()> {
        self.0.device().tcp_shutdown(self.0.handle)
    }
}

struct Room<'a>(&'a Socket);

macro_rules! waitable {
    ($($type:ty: $source:ident),*) => {$(
        impl Waitable for $type {
            fn context(&self) -> &Context {
                &self.0.context
            }

            fn wait_source(&self) -> WaitSource {
                WaitSource::$source(self.0.handle)
            }
        }
    )*};
}

waitable!(TcpListener: Readable, TcpStream: Readable, Room<'_>: Writable);

impl TcpStream {
    /// Blocks until `attempt` gets somewhere.
    fn transfer(
        &self,
        source: &dyn Waitable,
        mut attempt: impl FnMut() -> Result<Option<usize>>,
    ) -> io::Result<usize> {
        loop {
            if let Some(len) = attempt()? {
                return Ok(len);
            }
            self.0.context.wait(&[source], None)?;
        }
    }
}

macro_rules! blocking {
    ($($type:ty),*) => {$(
        impl io::Read for $type {
            fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
                let stream: &TcpStream = self;
                stream.transfer(stream, || stream.try_read(into))
            }
        }

        impl io::Write for $type {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.transfer(&self.writable(), || self.try_write(bytes))
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
    )*};
}

blocking!(TcpStream, &TcpStream);
