//! Connections, made by hand or by the connection manager.

use super::*;

const PORT: u16 = 7471;
const LONGEST_MESSAGE: u32 = 64;

/// One end of an RC connection. It dereferences to its queue pair.
#[derive(derive_more::Deref)]
pub struct Link {
    #[deref]
    qp: QueuePair,
    pub pd: ProtectionDomain,
}

/// One end of a connection that the connection manager makes.
pub struct Session {
    pub link: Link,
    pub cq: CompletionQueue,
    pub id: CmId,
    pub events: CmChannel,
}

impl Host {
    /// Connects a queue pair of the default size. Both ends have their receives posted by the time
    /// that it returns.
    #[track_caller]
    pub fn connect(&self, cq: &CompletionQueue, receives: usize) -> Result<Link> {
        self.connect_with(QpInit::new(QpType::Rc, cq), &ConnectOptions::default(), receives)
    }

    /// The same, on a CQ of its own.
    #[track_caller]
    pub fn link(&self, receives: usize) -> Result<(CompletionQueue, Link)> {
        let cq = self.create_cq(CQ_SIZE)?;
        let link = self.connect(&cq, receives)?;
        Ok((cq, link))
    }

    /// The same, for any queue pair.
    #[track_caller]
    pub fn connect_with(
        &self,
        init: QpInit<'_>,
        options: &ConnectOptions,
        receives: usize,
    ) -> Result<Link> {
        let pd = self.alloc_pd()?;
        let link = Link { qp: pd.create_qp(init.max_inline(LONGEST_MESSAGE))?, pd };
        link.connect_with(&self.swap(link.address()?)?, options)?;
        link.post_receives(receives)?;
        self.barrier()?;
        Ok(link)
    }

    /// Listens, and accepts one request. `ESTABLISHED` is left for the caller to fetch.
    #[track_caller]
    pub fn accept(&self, receives: usize) -> Result<Session> {
        let events = self.create_cm_channel()?;
        let listener = events.create_id(PortSpace::Tcp)?;
        listener.bind((self.ip()?, PORT))?;
        listener.listen(0)?;
        self.barrier()?;
        let id = events.expect(CmEventKind::ConnectRequest)?.request.expect("a request has an id");
        let session = self.session(events, id, receives)?;
        session.id.accept(&ConnParam::default(), &[])?;
        Ok(session)
    }

    /// Connects to the server that [accepts](Self::accept).
    #[track_caller]
    pub fn dial(&self, receives: usize) -> Result<Session> {
        let (events, patience) = (self.create_cm_channel()?, Duration::from_secs(2));
        let id = events.create_id(PortSpace::Tcp)?;
        self.barrier()?;
        id.resolve_addr((self.lookup_host("server")?, PORT), patience)?;
        events.expect(CmEventKind::AddrResolved)?;
        id.resolve_route(patience)?;
        events.expect(CmEventKind::RouteResolved)?;
        let session = self.session(events, id, receives)?;
        session.id.connect(&ConnParam::default(), &[])?;
        session.events.expect(CmEventKind::Established)?;
        Ok(session)
    }

    #[track_caller]
    fn session(&self, events: CmChannel, id: CmId, receives: usize) -> Result<Session> {
        let (pd, cq) = (self.alloc_pd()?, self.create_cq(CQ_SIZE)?);
        let init = QpInit::new(QpType::Rc, &cq).max_inline(LONGEST_MESSAGE);
        let link = Link { qp: id.create_qp(&pd, init)?, pd };
        link.post_receives(receives)?;
        Ok(Session { link, cq, id, events })
    }
}

impl Link {
    /// Posts a short message, inline and signaled.
    #[track_caller]
    pub fn send(&self, message: &[u8]) -> Result<()> {
        Ok(self.post_send(SendRequest::send(Payload::Inline(message)))?)
    }

    /// Posts receives for so many short messages.
    #[track_caller]
    pub fn post_receives(&self, count: usize) -> Result<()> {
        if count > 0 {
            for buffer in self.pd.alloc_buffers(count, LONGEST_MESSAGE as usize)? {
                self.post_recv(buffer, 0)?;
            }
        }
        Ok(())
    }
}
