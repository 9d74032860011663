//! A UD queue pair with its buffers.

use verbsim_verbs::{
    AddressHandle, AsyncEvent, AsyncEventKind, Buffer, CmId, Completion, Context, Element, GRH_LEN,
    Mtu, QpInit, QpType, Qpn, QueuePair, SendRequest, UdParam, WcStatus,
};

use crate::loan::Purpose;
use crate::pool::Pool;
use crate::resources::Resources;
use crate::{Error, Message, Result};

/// Where datagrams go: a group, or a service.
#[derive(Debug)]
pub(crate) struct Destination {
    path: AddressHandle,
    pub found: UdParam,
}

impl Destination {
    /// The destination that a join or a lookup found.
    pub fn new(res: &Resources, found: Option<UdParam>) -> Result<Self> {
        let found = found.ok_or(Error::Protocol("an answer without a UD address"))?;
        Ok(Self { path: res.pd.create_ah(&found.ah_attr)?, found })
    }
}

/// The sizes of a [`Socket`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shape {
    pub send_depth: u32,
    pub recv_depth: u32,
    pub max_message: usize,
}

impl Shape {
    pub fn entries(&self) -> u32 {
        self.send_depth + self.recv_depth
    }

    /// Gives the port's MTU, if the port can carry the messages.
    pub fn check_mtu(&self, context: &Context) -> Result<Mtu> {
        let mtu = context.query_port(context.port())?.active_mtu;
        if self.max_message > mtu.bytes() {
            return Err(Error::MtuTooSmall { needed: self.max_message, mtu });
        }
        Ok(mtu)
    }
}

#[derive(Debug)]
pub(crate) struct Socket {
    qp: QueuePair,
    tag: u64,
    max_message: usize,
    pub pool: Pool,
    /// Datagrams that were dropped for their size.
    pub malformed: u64,
}

impl Socket {
    /// Gives `id`, which is bound, a queue pair whose work carries `tag`.
    pub fn open(res: &mut Resources, id: &CmId, tag: u64, shape: Shape) -> Result<Self> {
        let mtu = shape.check_mtu(res.context())?;
        res.reserve(shape.entries())?;
        let init = QpInit::new(QpType::Ud, &res.cq).depth(shape.send_depth, shape.recv_depth);
        let qp = id.create_qp(&res.pd, init)?;
        // Some adapters fail the queue pair over a datagram that overflows its receive, so there
        // is room for the largest that anyone could send.
        for buffer in res.pd.alloc_buffers(shape.recv_depth as usize, GRH_LEN + mtu.bytes())? {
            qp.post_recv(buffer, tag)?;
        }
        let pool = Pool::new(&res.pd, shape.send_depth, shape.max_message)?;
        Ok(Self { qp, tag, max_message: shape.max_message, pool, malformed: 0 })
    }

    pub fn qpn(&self) -> Qpn {
        self.qp.qpn()
    }

    pub fn send(&mut self, to: Option<&Destination>, bytes: &[u8]) -> Result<()> {
        Error::check_size(bytes.len(), self.max_message)?;
        let to = to.ok_or(Error::NotConnected)?;
        let mut buffer = self.pool.take(bytes.len())?;
        buffer.copy_from_slice(bytes);
        let request =
            SendRequest::send(buffer).to(&to.path, to.found.qpn, to.found.qkey).tag(self.tag);
        self.qp.post_send(request).map_err(|refused| {
            self.pool.put(refused.buffers);
            refused.error.into()
        })
    }

    /// Takes one of its completions, and gives the message if that was a receive.
    pub fn complete(&mut self, res: &Resources, mut done: Completion) -> Result<Option<Message>> {
        if done.status() != WcStatus::Success {
            return Err(Error::Completion(done.status()));
        }
        if !done.is_recv() {
            self.pool.put(done.buffers);
            return Ok(None);
        }
        let Some(buffer) = done.buffers.pop() else { return Ok(None) };
        if !(GRH_LEN..=GRH_LEN + self.max_message).contains(&buffer.len()) {
            self.malformed += 1;
            return self.repost(buffer).map(|()| None);
        }
        Ok(Some(Message::lent(res.lender.lend(self.tag, Purpose::Receive, buffer), GRH_LEN)))
    }

    pub fn repost(&self, buffer: Buffer) -> Result<()> {
        Ok(self.qp.post_recv(buffer, self.tag)?)
    }

    /// Gives an error if the event says that its queue pair failed.
    pub fn check(&self, event: AsyncEvent) -> Result<()> {
        let ours = event.element == Element::Qp(self.qp.handle());
        if ours && event.kind == AsyncEventKind::QpFatal {
            return Err(Error::Async(event.kind));
        }
        Ok(())
    }
}
