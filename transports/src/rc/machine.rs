//! An endpoint's listeners and connections, and which of them each input is for.

use std::collections::VecDeque;
use std::sync::Arc;

use verbsim_verbs::{CmAddr, CmChannel, CmEventKind, CmId, CmNotice, Instant, PortSpace};

use super::connection::{Connection, Settings};
use super::hello::Hello;
use super::{Config, ConnId, Event};
use crate::driver::{Input, Machine};
use crate::link::{Shape, Table};
use crate::resources::Resources;
use crate::{Error, Message, Result};

#[derive(Debug)]
pub(super) struct Connections {
    pub table: Table<Connection>,
    listeners: Vec<CmId>,
    /// The ids of closed connections, which repeat their disconnection request until it is answered.
    lingering: VecDeque<CmId>,
    cm: CmChannel,
    settings: Arc<Settings>,
    events: VecDeque<Event>,
}

impl Connections {
    pub fn new(cm: CmChannel, config: Config, shape: Shape) -> Self {
        Self {
            table: Table::new(config.probe_interval),
            listeners: Vec::new(),
            lingering: VecDeque::new(),
            cm,
            settings: Arc::new(Settings { config, shape }),
            events: VecDeque::new(),
        }
    }

    fn create_id(&self, address: CmAddr) -> Result<CmId> {
        let space = if address.ip().is_some() { PortSpace::Tcp } else { PortSpace::Ib };
        Ok(self.cm.create_id(space)?)
    }

    pub fn listen(&mut self, address: CmAddr) -> Result<CmAddr> {
        let id = self.create_id(address)?;
        id.bind(address)?;
        id.listen(0)?;
        let bound = id.query()?.local.unwrap_or(address);
        self.listeners.push(id);
        Ok(bound)
    }

    pub fn connect(&mut self, res: &Resources, peer: CmAddr, lazily: bool) -> Result<ConnId> {
        let most = self.settings.config.max_connections;
        if self.table.len() >= most {
            return Err(Error::Invalid(format!("the endpoint has its max_connections, {most}")));
        }
        let mut connection = Connection::outgoing(&self.settings, self.create_id(peer)?, peer);
        if !lazily {
            connection.dial(res, None)?;
        }
        Ok(ConnId(self.table.insert(connection)))
    }

    pub fn send(&mut self, res: &Resources, conn: ConnId, message: &[u8]) -> Result<()> {
        let connection = self.table.touch(conn.0)?;
        if connection.is_lazy() {
            return connection.dial(res, Some(message));
        }
        let mut buffer = connection.alloc(message.len())?;
        buffer.copy_from_slice(message);
        connection.send(buffer)
    }

    pub fn close(&mut self, res: &mut Resources, conn: ConnId) {
        self.events.retain(|event| event.conn() != conn);
        self.remove(res, conn);
    }

    fn remove(&mut self, res: &mut Resources, conn: ConnId) {
        self.lingering.extend(self.table.remove(conn.0).and_then(|gone| gone.release(res)));
        if self.lingering.len() > self.settings.config.max_connections {
            self.lingering.pop_front();
        }
    }

    fn on_cm(
        &mut self,
        res: &mut Resources,
        CmNotice { event, request, .. }: CmNotice,
    ) -> Result<()> {
        if let Some(id) = request {
            self.on_request(id, &event.private_data);
        } else if let Some(key) = self.table.find(|one| one.id.handle() == event.id) {
            self.table.touch(key)?.on_cm(res, ConnId(key), &event, &mut self.events);
        } else if event.kind != CmEventKind::Established {
            self.lingering.retain(|id| id.handle() != event.id);
        }
        Ok(())
    }

    /// Dropping the id rejects the request.
    fn on_request(&mut self, id: CmId, private_data: &[u8]) {
        let Some((hello, message)) = Hello::decode(private_data) else { return };
        let Config { max_connections, max_message, .. } = self.settings.config;
        if self.table.len() >= max_connections || message.is_some_and(|m| m.len() > max_message) {
            return;
        }
        let conn = ConnId(self.table.insert(Connection::incoming(&self.settings, id, hello)));
        let message = message.map(|message| Message::owned(message.to_vec()));
        self.events.push_back(Event::Request { conn, message });
    }
}

impl Machine for Connections {
    type Event = Event;

    fn handle(&mut self, res: &mut Resources, input: Input) -> Result<()> {
        match input {
            Input::Completion(done) => {
                if let Ok(connection) = self.table.touch(done.tag) {
                    connection.on_completion(res, done, &mut self.events);
                }
            }
            Input::Returned(returned) => {
                if let Ok(Connection { link: Some(link), .. }) = self.table.touch(returned.owner) {
                    link.take_back(returned);
                }
            }
            Input::Cm(notice) => self.on_cm(res, *notice)?,
            Input::Async(event) => {
                let failed = |one: &Connection| one.link.iter().any(|l| l.is_failed_by(event));
                if let Some(key) = self.table.find(failed) {
                    self.table.touch(key)?.fail(Error::Async(event.kind));
                }
            }
        }
        Ok(())
    }

    fn advance(&mut self, res: &mut Resources) -> Result<Option<Instant>> {
        self.table.tick(res.context(), Connection::tick);
        while let Some((key, connection)) = self.table.next_touched() {
            let conn = ConnId(key);
            if let Some(reason) = connection.advance(conn, &mut self.events) {
                self.remove(res, conn);
                self.events.push_back(Event::Closed { conn, reason });
            } else if connection.wants_tick() {
                self.table.want_tick(res.context());
            }
        }
        Ok(self.table.tick_at())
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn blames_a_call(event: &Event) -> bool {
        matches!(event, Event::Closed { reason: Err(Error::Call(_)), .. })
    }
}
