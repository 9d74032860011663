//! Changing the faults of a simulation while it runs.

use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use verbsim_verbs::LinkLayer;

use super::choose::Script;
use crate::net::PortId;
use crate::runtime::Shared;
use crate::wire::Packet;
use crate::world::{Core, World};
use crate::{Fault, Sim, SimError};

/// Injects and heals faults in mid-run, from the simulation's owner or from a host program. No
/// method takes simulated time.
///
/// ```
/// # use verbsim_sim::{Fault, Sim};
/// # use verbsim_verbs::PortState;
/// let mut sim = Sim::builder().build()?;
/// let faults = sim.injector();
/// sim.host("a", move |ctx| {
///     let outage = faults.inject(Fault::link_down("a")).unwrap();
///     assert_eq!(ctx.query_port(1).unwrap().state, PortState::Down);
///     faults.heal(&outage).unwrap();
///     assert_eq!(ctx.query_port(1).unwrap().state, PortState::Active);
/// });
/// sim.run()?;
/// # Ok::<(), verbsim_sim::SimError>(())
/// ```
///
/// # Panics
///
/// If an [observer](crate::Observer) uses it.
#[derive(Clone)]
pub struct Injector {
    shared: Arc<Shared>,
    stays_on_its_thread: PhantomData<Rc<()>>,
}

impl Sim {
    /// A handle that changes this simulation's faults.
    pub fn injector(&self) -> Injector {
        Injector { shared: Arc::clone(&self.shared), stays_on_its_thread: PhantomData }
    }
}

impl Injector {
    /// Adds a fault, and gives its id. It starts now, unless its own start is later.
    pub fn inject(&self, fault: Fault) -> Result<String, SimError> {
        self.shared.runtime().world().inject(fault)
    }

    /// Ends a fault now. Links come up, paused programs go on, a crashed host restarts and held
    /// packets are released. What has failed stays failed.
    pub fn heal(&self, id: &str) -> Result<(), SimError> {
        let mut world = self.shared.runtime().world();
        let index = world.fault_named(id)?;
        world.end_fault(index);
        Ok(())
    }

    /// Delivers the packets that a [`hold`](Fault::hold) has caught, in order, and says how many.
    /// It goes on catching others.
    pub fn release(&self, id: &str) -> Result<usize, SimError> {
        let mut world = self.shared.runtime().world();
        let index = world.fault_named(id)?;
        Ok(world.core.release_packets(index))
    }

    /// Has these bytes arrive now at the first port of a place, past all faults. They are laid out
    /// as [`PacketView::encode`](crate::PacketView::encode) writes them, but need no right
    /// checksums or lengths. It is an error if they are no packet, or no port has their source
    /// address. The checker blames no program for what happens as they arrive.
    pub fn packet(&self, place: &str, bytes: &[u8]) -> Result<(), SimError> {
        self.shared.runtime().world().core.inject_packet(place, bytes).map_err(SimError::Config)
    }

    /// From now on, the faults that have a rate take their decisions from these bytes, as a fuzzer
    /// needs. Each byte is the number of decisions to pass over before taking one; 255 passes over
    /// that many and takes none. After the last, nothing more goes wrong.
    pub fn decide_from(&self, bytes: &[u8]) {
        self.shared.runtime().world().core.faults.script = Some(Script::new(bytes));
    }
}

impl fmt::Debug for Injector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Injector").finish_non_exhaustive()
    }
}

impl Core {
    fn inject_packet(&mut self, place: &str, bytes: &[u8]) -> Result<(), String> {
        let (to, now) = (PortId(self.place(place)?.start), self.clock.now());
        let refused = |reason| format!("the packet cannot be injected: {reason}");
        let mut packet = Packet::decode(self.link_layer(), bytes).map_err(refused)?;
        let from = match self.link_layer() {
            LinkLayer::InfiniBand => self.port_by_lid(packet.route.slid),
            LinkLayer::Roce => packet.route.grh.and_then(|grh| self.port_by_gid(grh.sgid)),
        };
        packet.from = from.ok_or_else(|| refused("no port has its source address"))?;
        packet.forged = true;
        self.trace.record(now, packet.digest());
        self.enqueue(to, now, Box::new(packet));
        Ok(())
    }
}

impl World {
    pub fn inject(&mut self, mut spec: Fault) -> Result<String, SimError> {
        let core = &mut self.core;
        let taken = |id: &String| core.faults.list.iter().any(|fault| fault.id == *id);
        let mut defaults = (1..).map(|number| format!("{}{number}", spec.kind()));
        let id = spec.id.clone().or_else(|| defaults.find(|id| !taken(id))).unwrap_or_default();
        spec.id = Some(id.clone());
        if let (_, Some(problem)) = core.places_of(&spec) {
            return Err(SimError::Config(format!("fault {id}: {problem}")));
        }
        let index = core.faults.add(spec, core.config.seed, &mut core.clock)?;
        if core.faults.list[index].window.contains(&core.clock.now()) {
            self.strike(index);
        }
        Ok(id)
    }

    fn fault_named(&self, id: &str) -> Result<usize, SimError> {
        let index = self.core.faults.list.iter().position(|fault| fault.id == id);
        index.ok_or_else(|| SimError::Config(format!("no fault has the id \"{id}\"")))
    }
}
