//! Holds the transports of several hosts in one test function, and runs them side by side.

use std::time::Duration;

use verbsim_sim::{Fault, Packets, Sim, SimBuilder};
use verbsim_transports::{Error, Transport};
use verbsim_verbs::{Context, LinkLayer};

pub const LINK_LAYERS: [LinkLayer; 2] = [LinkLayer::InfiniBand, LinkLayer::Roce];

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A fabric with the hosts a, b and c.
pub fn fabric() -> SimBuilder {
    Sim::builder().host("a").host("b").host("c")
}

pub fn start(fabric: SimBuilder) -> (Sim, [Context; 3]) {
    let sim = fabric.build().unwrap();
    let contexts = ["a", "b", "c"].map(|host| sim.context(host).unwrap());
    (sim, contexts)
}

/// Drops the first packet of this kind.
pub fn lose_first(kind: &str) -> Fault {
    Fault::loss(1.0).packets(kind.parse::<Packets>().unwrap()).nth([1])
}

/// A transport, and all that it has said.
pub struct Watched<T: Transport> {
    pub transport: T,
    pub events: Vec<T::Event>,
    pub stopped: Option<Error>,
}

pub fn watch<T: Transport>(transport: Result<T, Error>) -> Watched<T> {
    Watched { transport: transport.unwrap(), events: Vec::new(), stopped: None }
}

impl<T: Transport> Watched<T> {
    pub fn take(&mut self) -> Vec<T::Event> {
        std::mem::take(&mut self.events)
    }
}

impl<T: Transport> std::ops::Deref for Watched<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.transport
    }
}

impl<T: Transport> std::ops::DerefMut for Watched<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.transport
    }
}

pub trait Step {
    /// Does what is due, and gives the context to sleep on.
    fn step(&mut self) -> &Context;
}

impl<T: Transport> Step for Watched<T> {
    fn step(&mut self) -> &Context {
        loop {
            match self.transport.poll() {
                Ok(Some(event)) => self.events.push(event),
                Ok(None) => break,
                Err(error) => {
                    self.stopped = Some(error);
                    break;
                }
            }
        }
        self.transport.context()
    }
}

/// Polls all of `parts` some 200 times over `duration`.
pub fn run(parts: &mut [&mut dyn Step], duration: Duration) {
    let context = parts[0].step().clone();
    let end = context.now() + duration;
    while context.now() < end {
        context.sleep(duration / 200).unwrap();
        parts.iter_mut().for_each(|part| _ = part.step());
    }
}

/// Checks a list of events against a pattern, and takes them.
macro_rules! assert_events {
    ($watched:expr, $pattern:pat $(if $guard:expr)? $(,)?) => {{
        let events = $watched.take();
        assert!(matches!(&events[..], $pattern $(if $guard)?), "unexpected events: {events:?}");
    }};
}
pub(crate) use assert_events;
