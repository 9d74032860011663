//! What cases run on.

use verbsim_sim::{DeviceConfig, Fault, HostConfig, Sim, SimBuilder, SimError};
use verbsim_verbs::{Context, DeviceLimits, PKey};

use crate::fixture::{Bench, Checked, Difference, Stop};

/// What a case needs beyond two working devices.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Needs {
    /// A minute or two, for the connection manager to give up.
    Time,
    /// A fault in the fabric. The hosts are named `a` and `b`.
    Fault(fn() -> Fault),
    /// Limits low enough to reach.
    Limits(fn(&mut DeviceLimits)),
}

/// Two ends to run cases between.
#[derive(Debug)]
pub struct Target(Kind);

#[derive(derive_more::Debug)]
enum Kind {
    Simulator(#[debug(skip)] Box<dyn Fn() -> SimBuilder>),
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
