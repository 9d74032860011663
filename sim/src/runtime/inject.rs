//! Changing the faults of a simulation while it runs.

use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use super::Shared;
use crate::fault::ports_of;
use crate::id::PortId;
use crate::{Fault, SimError};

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

impl Injector {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        Self { shared: Arc::clone(shared), stays_on_its_thread: PhantomData }
    }

    /// Adds a fault, and gives its id. It starts now, unless its own start is later.
    pub fn inject(&self, fault: Fault) -> Result<String, SimError> {
        self.shared.runtime().world().inject(fault)
    }

    /// Ends a fault now. Links come up, paused programs go on, a crashed host restarts and held
    /// packets are released. What has failed stays failed.
    pub fn heal(&self, id: &str) -> Result<(), SimError> {
        let mut world = self.shared.runtime().world();
        let (fault, now) = (world.env.faults.named(id)?, world.env.now());
        world.env.faults.cut_short(fault, now);
        world.heal(fault);
        Ok(())
    }

    /// Delivers the packets that a [`hold`](Fault::hold) has caught, in order, and says how many.
    /// It goes on catching others.
    pub fn release(&self, id: &str) -> Result<usize, SimError> {
        let world = &mut *self.shared.runtime().world();
        world.env.faults.named(id).map(|fault| world.fabric.release(&mut world.env, fault))
    }

    /// Has these bytes arrive now at the first port of a place, past all faults. They are laid out
    /// as [`PacketView::encode`](crate::PacketView::encode) writes them, but need no right
    /// checksums or lengths. It is an error if they are no packet, or no port has their source
    /// address. The checker blames no program for what happens as they arrive.
    pub fn packet(&self, place: &str, bytes: &[u8]) -> Result<(), SimError> {
        let world = &mut *self.shared.runtime().world();
        let to = PortId(ports_of(&world.env.topology, place).map_err(SimError::Config)?.start);
        let injected = world.fabric.inject(&mut world.env, to, bytes);
        injected.map_err(|why| SimError::Config(format!("the packet cannot be injected: {why}")))
    }

    /// From now on, the faults that have a rate take their decisions from these bytes, as a fuzzer
    /// needs. Each byte is the number of decisions to pass over before taking one; 255 passes over
    /// that many and takes none. After the last, nothing more goes wrong.
    pub fn decide_from(&self, bytes: &[u8]) {
        self.shared.runtime().world().env.faults.decide_from(bytes);
    }
}

verbsim_abi::prints!(Debug for Injector: |_, f| f.debug_struct("Injector").finish_non_exhaustive());
