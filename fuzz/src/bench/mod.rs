//! Two hosts whose raw devices take any call, beside a model that says what must come of it.
//!
//! - A call that names a destroyed or foreign object fails, and an object in use stays.
//! - Each request completes at most once, in order, and on its own queue. In the end each has.
//! - No byte changes outside the regions that allow it.
//! - Everything can be destroyed, and then nothing is left.

mod cm;
mod control;
mod ledger;
mod memory;
mod objects;
mod qp;
mod work;

use std::collections::BTreeMap;
use std::time::Duration;

use ledger::Ledger;
use memory::Memory;
use objects::{Id, Kind, Objects};
use verbsim_sim::{Injector, Sim, SimBuilder};
use verbsim_verbs::raw::{Device, QpHandle};
use verbsim_verbs::{AsyncEventKind, Context, Element, QpAttr, QpState, RKey};

use crate::input::Input;

const MOST_STEPS: usize = 200;
/// Retries can go on for ever, so time stops being passed after this many packets.
const MOST_PACKETS: u64 = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    A,
    B,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::A, Self::B];

    pub fn host(self) -> &'static str {
        ["a", "b"][self as usize]
    }

    fn peer(self) -> Self {
        [Self::B, Self::A][self as usize]
    }
}

#[derive(Clone)]
struct Host(Context);

impl Host {
    #[allow(unsafe_code)]
    fn raw(&self) -> &dyn Device {
        // SAFETY: a bench makes no safe handles on its contexts.
        unsafe { self.0.raw() }
    }
}

pub struct Bench {
    // It is dropped before the memory that it has registered.
    sim: Sim,
    memory: Memory,
    hosts: [Host; 2],
    objects: Objects,
    qps: BTreeMap<Id, qp::Qp>,
    window_keys: BTreeMap<Id, RKey>,
    ledger: Ledger,
}

impl Bench {
    /// Gives each host one of each object that a queue pair needs.
    pub fn new(fabric: SimBuilder) -> Self {
        let sim = fabric.build().unwrap();
        let mut bench = Self {
            hosts: Side::BOTH.map(|side| Host(sim.context(side.host()).unwrap())),
            sim,
            memory: Memory::new(),
            objects: Objects::default(),
            qps: BTreeMap::new(),
            window_keys: BTreeMap::new(),
            ledger: Ledger::default(),
        };
        use Kind::{Ah, Channel, CmChannel, Cq, Mr, Mw, Pd};
        for side in Side::BOTH {
            for kind in [Pd, Channel, Cq, Mr, Mw, Ah, CmChannel] {
                let id = bench.create_one(side, kind, &mut Input::new(&[]));
                assert!(id.is_some(), "no {kind:?} could be made");
            }
        }
        bench
    }

    pub fn injector(&self) -> Injector {
        self.sim.injector()
    }

    pub fn play(&mut self, input: &mut Input<'_>, mut step: impl FnMut(&mut Self, &mut Input<'_>)) {
        for _ in 0..MOST_STEPS {
            if input.is_empty() {
                break;
            }
            step(self, input);
            self.memory.check();
        }
    }

    fn host(&self, side: Side) -> Host {
        self.hosts[side as usize].clone()
    }

    pub fn sleep(&self, duration: Duration) {
        self.hosts[0].0.sleep(duration).unwrap();
    }

    pub fn pass_time(&mut self, input: &mut Input<'_>) {
        let mut left = input.micros(&[50, 1, 5, 1000, 100_000, 5_000_000, 100_000_000]);
        let mut slice = Duration::from_micros(100);
        while !left.is_zero() && self.sim.stats().fabric.packets < MOST_PACKETS {
            self.sleep(slice.min(left));
            (left, slice) = (left.saturating_sub(slice), slice * 4);
        }
    }

    /// Fetches and acknowledges completion events and asynchronous ones.
    pub fn fetch_events(&mut self, side: Side) {
        let host = self.host(side);
        for channel in self.objects.live(side, Kind::Channel) {
            while let Some(cq) = host.raw().get_cq_event(self.objects.handle(channel)).unwrap() {
                let id = self.objects.find(side, Kind::Cq, cq.0);
                assert!(self.objects[id].parents.contains(&channel), "an event of another channel");
                host.raw().ack_cq_events(cq, 1).unwrap();
            }
        }
        while let Some(event) = host.raw().get_async_event().unwrap() {
            let id = match event.element {
                Element::Cq(cq) => Some(self.objects.find(side, Kind::Cq, cq.0)),
                Element::Qp(qp) => Some(self.objects.find(side, Kind::Qp, qp.0)),
                Element::Srq(srq) => Some(self.objects.find(side, Kind::Srq, srq.0)),
                _ => None,
            };
            if event.kind == AsyncEventKind::CqError {
                self.ledger.overran(id.expect("a CQ"));
            }
            host.raw().ack_async_event(event).unwrap();
        }
    }

    /// Flushes all work, and destroys everything.
    pub fn finish(mut self) -> Sim {
        for side in Side::BOTH {
            for qp in self.objects.live(side, Kind::Qp) {
                let (host, qp): (_, QpHandle) = (self.host(side), self.objects.handle(qp));
                if host.raw().query_qp(qp).unwrap().state != Some(QpState::Reset) {
                    host.raw().modify_qp(qp, &QpAttr::new().state(QpState::Error)).unwrap();
                }
            }
        }
        self.sleep(Duration::from_millis(100));
        for side in Side::BOTH {
            self.fetch_events(side);
            for cq in self.objects.live(side, Kind::Cq) {
                while self.poll_one(side, cq, 16) > 0 {}
            }
        }
        self.ledger.check_all_complete();
        self.memory.check();
        for kind in Kind::CHILDREN_FIRST {
            for side in Side::BOTH {
                for id in self.objects.live(side, kind) {
                    self.detach_all(id);
                    self.destroy_one(side, id);
                    assert!(!self.objects[id].live, "{:?} cannot be destroyed", self.objects[id]);
                }
            }
        }
        self.memory.check();
        assert_eq!(self.sim.stats().live_objects, 0);
        assert!(self.sim.findings().iter().all(|finding| !finding.message().is_empty()));
        self.sim
    }
}
