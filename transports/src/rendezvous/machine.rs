//! An endpoint's peers, and which of them each input is for.

use std::collections::VecDeque;

use verbsim_verbs::{AsyncEvent, Element, Instant};

use super::peer::Peer;
use super::{Address, Config, Event, PeerId};
use crate::driver::{Input, Machine};
use crate::link::{Shape, Table};
use crate::resources::Resources;
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct Peers {
    pub table: Table<Peer>,
    pub config: Config,
    shape: Shape,
    events: VecDeque<Event>,
}

impl Peers {
    pub fn new(config: Config, shape: Shape) -> Self {
        Self { table: Table::new(config.probe_interval), config, shape, events: VecDeque::new() }
    }

    pub fn open(&mut self, res: &mut Resources) -> Result<(PeerId, Address)> {
        let peer = Peer::open(res, PeerId(self.table.next_key()), &self.config, self.shape)?;
        let address = peer.address;
        Ok((PeerId(self.table.insert(peer)), address))
    }

    pub fn close(&mut self, res: &mut Resources, peer: PeerId) {
        self.events.retain(|event| event.peer() != Some(peer));
        if let Some(gone) = self.table.remove(peer.0) {
            gone.release(res);
        }
    }

    fn on_async(&mut self, res: &Resources, event: AsyncEvent) -> Result<()> {
        if event.element == Element::Port(res.context().port()) {
            self.events.push_back(Event::Port(event.kind));
        } else if let Some(key) = self.table.find(|peer| peer.link.is_failed_by(event)) {
            self.table.touch(key)?.link.fail(Error::Async(event.kind));
        }
        Ok(())
    }
}

impl Machine for Peers {
    type Event = Event;

    fn handle(&mut self, res: &mut Resources, input: Input) -> Result<()> {
        match input {
            Input::Completion(done) => {
                if let Ok(peer) = self.table.touch(done.tag) {
                    peer.on_completion(res, done, &mut self.events);
                }
            }
            Input::Returned(returned) => {
                if let Ok(peer) = self.table.touch(returned.owner) {
                    peer.take_back(returned);
                }
            }
            Input::Async(event) => self.on_async(res, event)?,
            Input::Cm(notice) => {
                let id = notice.listener.unwrap_or(notice.id);
                if let Some(key) = self.table.find(|peer| peer.owns(id)) {
                    self.table.touch(key)?.on_cm(*notice);
                }
            }
        }
        Ok(())
    }

    fn advance(&mut self, res: &mut Resources) -> Result<Option<Instant>> {
        self.table.tick(res.context(), |peer| peer.tick(&self.config));
        while let Some((key, peer)) = self.table.next_touched() {
            if let Some(reason) = peer.advance(res, &mut self.events) {
                self.table.remove(key).into_iter().for_each(|gone| gone.release(res));
                self.events.push_back(Event::Closed { peer: PeerId(key), reason });
            } else if peer.wants_tick(&self.config) {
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
