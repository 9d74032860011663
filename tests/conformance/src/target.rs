//! What cases run on.

use std::fmt;

use verbsim_sim::{DeviceConfig, HostConfig, Sim, SimBuilder, SimError};
use verbsim_verbs::{Context, PKey};

use crate::Difference;
use crate::case::Needs;
use crate::fixture::{Bench, Checked, Stop};

/// Two ends to run cases between.
pub struct Target(Kind);

enum Kind {
    Simulator(Box<dyn Fn() -> SimBuilder>),
    Devices([Context; 2]),
}

impl Target {
    /// The simulator. Each case gets a new `fabric`, to which the hosts `a` and `b` are added.
    pub fn simulator(fabric: impl Fn() -> SimBuilder + 'static) -> Self {
        Self(Kind::Simulator(Box::new(fabric)))
    }

    /// Two open devices that can reach each other, or one device opened twice. Cases fetch their
    /// asynchronous events, so nothing else should use these contexts meanwhile.
    pub fn devices(a: Context, b: Context) -> Self {
        Self(Kind::Devices([a, b]))
    }

    /// Runs `body` on a new bench, and then takes the bench down.
    pub(crate) fn with_bench<T>(
        &self,
        needs: Option<Needs>,
        body: impl FnOnce(&Bench) -> Checked<T>,
    ) -> Checked<T> {
        let lacks = |what| Err(Stop::NotApplicable(format!("only the simulator can {what}")));
        match (&self.0, needs) {
            (Kind::Devices(_), Some(Needs::Fault(_))) => lacks("inject the fault"),
            (Kind::Devices(_), Some(Needs::Limits(_))) => lacks("lower a device's limits"),
            (Kind::Devices(contexts), _) => Bench::run(contexts.clone(), body),
            (Kind::Simulator(fabric), _) => {
                let sim = simulate(fabric(), needs)?;
                let value = Bench::run([sim.context("a")?, sim.context("b")?], body)?;
                match sim.stats().live_objects {
                    0 => Ok(value),
                    left => Err(Stop::Differs(Difference::new("objects left over", 0, left))),
                }
            }
        }
    }
}

fn simulate(mut fabric: SimBuilder, needs: Option<Needs>) -> Result<Sim, SimError> {
    // A limited membership and a second partition, so that the cases on P_Keys apply.
    let mut device = DeviceConfig::new("verbsim0").pkeys([0xFFFF, 0x7FFF, 0x8001].map(PKey));
    match needs {
        Some(Needs::Fault(fault)) => fabric = fabric.fault(fault()),
        Some(Needs::Limits(lower)) => device = device.limits(lower),
        Some(Needs::Time) | None => {}
    }
    let host = |name| HostConfig::new(name).device(device.clone());
    fabric.host(host("a")).host(host("b")).build()
}

impl From<SimError> for Stop {
    fn from(error: SimError) -> Self {
        Self::Differs(Difference::new("the simulation", "a start", error))
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Simulator(fabric) => fabric().fmt(f),
            Kind::Devices(contexts) => contexts.fmt(f),
        }
    }
}
