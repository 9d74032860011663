//! Recording a simulation that a Rust test builds.

use std::cell::RefCell;
use std::io::{self, BufWriter, Write};
use std::rc::Rc;

use serde_json::{Value, json};
use verbsim_sim::{Event, Observer, Sim, SimBuilder, SimError};

use crate::{
    Capture, Cause, Failure, Finding, Observers, Page, Recording, RefusedCall, Setup, Trace,
    Verdict, fabric_counts, ladder,
};

/// Watches one run of a [`Sim`], without changing it.
///
/// [Build](Self::build) the simulation with it, run that, and then [finish](Self::finish) it.
///
/// ```
/// # use verbsim_sim::Sim;
/// # use verbsim_view::Recorder;
/// let mut recorder = Recorder::new("one host");
/// let mut sim = recorder.build(Sim::builder().host("a"))?;
/// let result = sim.host("a", |ctx| ctx.alloc_pd().map(drop)).run();
/// let html = recorder.finish(&sim, &result)?.page("cargo test one_host");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Recorder {
    name: String,
    capture: Option<Box<dyn Write>>,
    trace: Option<Box<dyn Write>>,
    observers: Rc<RefCell<Observers>>,
}

/// A run that has been recorded.
pub struct Record {
    recording: Recording,
    verdict: Verdict,
}

impl Recorder {
    /// `name` is the title of the page and of the trace.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    verbsim_abi::setters! { self:
        /// Writes the packets to `out` as they go, in a format that Wireshark reads.
        capture(out: impl Write + 'static) => self.capture = Some(Box::new(BufWriter::new(out)));
        /// Writes every event to `out` as it happens, as JSON Lines.
        trace(out: impl Write + 'static) => self.trace = Some(Box::new(BufWriter::new(out)));
    }

    /// Builds the simulation to watch. The builder must [name](SimBuilder::host) every host.
    pub fn build(&mut self, builder: SimBuilder) -> Result<Sim, SimError> {
        let sim = builder.observer(self.observer()).build()?;
        self.start(&sim);
        Ok(sim)
    }

    /// In place of [`build`](Self::build): an observer for a run with the hosts and the seed of an
    /// `earlier` one. Its builder then need not name them.
    pub fn observer_like(&mut self, earlier: &Sim) -> impl Observer + use<> {
        self.start(earlier);
        self.observer()
    }

    fn observer(&self) -> impl Observer + use<> {
        let shared = Rc::clone(&self.observers);
        move |at, event: &Event<'_>| shared.borrow_mut().observe(at, event)
    }

    fn start(&mut self, sim: &Sim) {
        let setup = setup(&self.name, sim);
        self.observers.replace(Observers {
            capture: self.capture.take().map(|out| Capture::new(out, &setup)),
            trace: self.trace.take().map(|out| Trace::new(out, &setup)),
            recording: Some(Recording::new(setup)),
        });
    }

    /// Ends the capture and the trace. `result` is what [`Sim::run`] or [`Sim::verdict`] gave.
    ///
    /// It fails if one of them could not be written, or if the builder did not name every host.
    pub fn finish(self, sim: &Sim, result: &Result<(), SimError>) -> io::Result<Record> {
        let Observers { capture, trace, recording } = self.observers.take();
        let recording = recording.ok_or_else(|| io::Error::other("it built no simulation"))?;
        if let Some(late) = setup(&self.name, sim).hosts.get(recording.setup.hosts.len()) {
            return Err(io::Error::other(format!("name the host {} on the builder", late.name)));
        }
        let verdict = verdict(&recording.setup, sim, result.as_ref().err());
        capture.map_or(Ok(()), Capture::finish)?;
        trace.map_or(Ok(()), |trace| trace.finish(&verdict))?;
        Ok(Record { recording, verdict })
    }
}

impl Record {
    /// The last events before the failure, as a few lines of text. There is none if the run passed,
    /// or if nothing happened on the hosts where it failed.
    pub fn ladder(&self) -> Option<String> {
        ladder(&self.recording, &self.verdict)
    }

    /// One HTML file with the verdict, sequence diagrams and throughput. It shows `replay` as the
    /// command that makes the run again.
    pub fn page(&self, replay: &str) -> String {
        let mut page = Page::new(1);
        page.add(&self.verdict, Some(&self.recording), replay);
        page.to_string()
    }
}

fn setup(name: &str, sim: &Sim) -> Setup {
    let ports = sim.stats().ports.into_iter().map(|port| port.name);
    Setup::new(name, sim.seed(), sim.link_layer(), &Vec::from_iter(ports))
}

fn verdict(setup: &Setup, sim: &Sim, error: Option<&SimError>) -> Verdict {
    let stats = sim.stats();
    let findings: Vec<_> = sim.findings().into_iter().map(Finding::from).collect();
    // Warnings fail only a strict run, which shows in there being no error to blame.
    let is_strict =
        matches!(error, Some(SimError::Found { .. })) && !findings.iter().any(Finding::is_error);
    let fails = |finding: &Finding| error.is_some() && (finding.is_error() || is_strict);
    let blame = |error: &SimError, hosts| {
        let (headline, sentence) = (Some("the run fails".into()), error.to_string());
        Failure { at: Some(stats.now), hosts, headline, sentence, reaches_any_host: false }
    };
    let failure = error.and_then(|error| match error {
        SimError::Failed(it) | SimError::Panicked(it) => {
            Some(Failure { at: Some(it.at), ..blame(error, vec![it.host.clone()]) })
        }
        SimError::Found { .. } => findings.first().map(Failure::of_finding),
        _ => Some(blame(error, Vec::new())),
    });
    let report = json!({
        "name": setup.name,
        "seed": setup.seed,
        "passed": error.is_none(),
        "failures": Vec::from_iter(failure.iter().map(|it| &it.sentence)),
        "simulated_ns": stats.now.as_nanos(),
        "trace_hash": format!("{:016x}", stats.trace_hash),
        "fabric": fabric_counts::<Value, u64>(&stats.fabric),
        "workloads": {},
        "findings": findings,
        "causes": Vec::from_iter(sim.causes().into_iter().map(Cause::from)),
        "refused_calls": Vec::from_iter(sim.refused_calls().into_iter().map(RefusedCall::from)),
    });
    Verdict {
        report,
        summary: error.map_or_else(|| format!("PASS  {}", setup.name), ToString::to_string),
        output: Default::default(),
        ended_at: stats.now,
        findings: findings.iter().map(|it| (it.clone(), fails(it))).collect(),
        faults: stats.faults,
        links: stats.links,
        failure,
    }
}
