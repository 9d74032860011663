//! Test RDMA software with no RDMA hardware, then run the same code on a real NIC.
//!
//! Write against a [`Context`]. A [`Sim`] gives one to each program on a simulated InfiniBand or
//! RoCE fabric, breaks that fabric with [`Fault`]s, and replays any run from its seed. A [`Search`]
//! runs a test under many seeds and shrinks what fails. With the feature `ibverbs`, the module of
//! that name gives a context for a real device; with `proptest`, `strategy` makes up fabrics and
//! faults; with `view`, the module of that name shows a run; with `async`, `aio` has futures.
//!
//! ```
//! use verbsim::{Fault, QpInit, QpType, SendRequest, Sim};
//!
//! // The first packet is lost, and RC sends it again.
//! let sim = Sim::builder().fault(Fault::loss(1.0).nth([1])).build()?;
//! let (a, b) = (sim.context("a")?, sim.context("b")?);
//! let (a_pd, a_cq, b_pd, b_cq) = (a.alloc_pd()?, a.create_cq(8)?, b.alloc_pd()?, b.create_cq(8)?);
//! let a_qp = a_pd.create_qp(QpInit::new(QpType::Rc, &a_cq))?;
//! let b_qp = b_pd.create_qp(QpInit::new(QpType::Rc, &b_cq))?;
//! a_qp.connect(&b_qp.address()?)?;
//! b_qp.connect(&a_qp.address()?)?;
//!
//! b_qp.post_recv(b_pd.alloc_buffer(64)?, 0)?;
//! a_qp.post_send(SendRequest::send(a_pd.buffer_from(b"hello")?))?;
//! assert_eq!(b_cq.wait()?.ok()?.bytes(), b"hello");
//! assert_eq!(sim.stats().fabric.retransmits, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # What is kept
//!
//! Later releases keep the names that the manual shows, as `docs/compatibility.md` sets out. Any other
//! item may change, and [`raw`] may get fields and trait methods. The wording of messages may change,
//! and so may the run that a seed gives.

#[cfg(feature = "view")]
mod evidence;

mod search;

pub use search::Search;
#[cfg(feature = "async")]
#[doc(inline)]
pub use verbsim_async as aio;
#[cfg(feature = "proptest")]
#[doc(inline)]
pub use verbsim_sim::search::strategy;
#[doc(inline)]
pub use verbsim_sim::search::{Counterexample, Probe};
#[doc(inline)]
pub use verbsim_sim::{
    Call, Cause, Decision, Diagnosis, Fault, Finding, PacketFilter, Packets, Quirk, Rule, Severity,
    Sim, SimBuilder, SimError,
};
#[doc(inline)]
pub use verbsim_transports as transports;
#[doc(inline)]
pub use verbsim_verbs::*;

/// What fewer tests need of the simulator: hosts' settings, switches, observers, counters and errors' details.
pub mod sim {
    #[doc(inline)]
    pub use verbsim_sim::{current_host, current_time, search::Progress};

    #[doc(inline)]
    pub use verbsim_sim::{
        Adapter, Cable, CmHeaders, Dcqcn, DeviceConfig, Event, Exit, FabricCounters, Fate,
        FaultStats, Frame, Hang, Headers, Hop, HostConfig, HwCounters, Ingredient, Injector,
        LinkStats, MAX_HOSTS, MAX_PORTS_PER_HOST, Met, Nak, Observer, PacketKey, PacketKind,
        PacketView, PortStats, Profile, ProgramFailure, RefusedCall, Routing, Stack, Stats, Switch,
        SwitchStats, Switches, Wiring,
    };
}

/// Seeing a run: as a ladder in the terminal, a page, a trace, or a capture for Wireshark.
#[cfg(feature = "view")]
pub mod view {
    #[doc(inline)]
    pub use verbsim_view::{Record, Recorder};
}

/// Makes the manual's Rust blocks doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[cfg(feature = "async")]
    #[doc = include_str!("../docs/async.md")]
    struct Async;
    #[doc = include_str!("../docs/fuzzing.md")]
    struct Fuzzing;
    #[doc = include_str!("../docs/hardware.md")]
    struct Hardware;
    #[doc = include_str!("../docs/simulator.md")]
    struct Simulator;
    #[doc = include_str!("../docs/transports.md")]
    struct Transports;
}
