//! Where and when the calling code runs, for log lines.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use verbsim_verbs::Instant;

use super::Shared;
use crate::host::DRIVER;

thread_local! {
    static SIMULATIONS: RefCell<Vec<Weak<Shared>>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn register(shared: &Arc<Shared>) {
    let _ = SIMULATIONS.try_with(|all| all.borrow_mut().push(Arc::downgrade(shared)));
}

pub(super) fn forget(shared: &Arc<Shared>) {
    let is_other = |other: &Weak<Shared>| other.as_ptr() != Arc::as_ptr(shared);
    let _ = SIMULATIONS.try_with(|all| all.borrow_mut().retain(is_other));
}

/// Asks the simulation whose program is running, or else this OS thread's latest.
fn ask<T>(question: impl FnOnce(&mut crate::world::World) -> Option<T>) -> Option<T> {
    let all =
        SIMULATIONS.try_with(|all| Vec::from_iter(all.borrow().iter().flat_map(Weak::upgrade)));
    let all = all.ok()?;
    let running = all.iter().rfind(|shared| shared.runtime().exit.is_open());
    let mut world = running.or(all.last())?.runtime().world.try_borrow_mut().ok()?;
    question(&mut world)
}

/// The simulated time of the calling code, for a log line. Reading it takes no time, and changes
/// nothing. There is none outside a simulation, or inside an observer.
pub fn current_time() -> Option<Instant> {
    ask(|world| Some(world.hosts.threads()[world.hosts.current()].time().max(world.env.now())))
}

/// The host whose program is calling, for a log line. The test's own thread has none.
pub fn current_host() -> Option<String> {
    ask(|world| {
        let thread = Some(world.hosts.current()).filter(|thread| *thread != DRIVER)?;
        Some(world.env.topology.host_name(world.hosts.threads().owner(thread).device).into())
    })
}
