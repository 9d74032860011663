//! Recording a simulation that a Rust test builds.

use std::cell::RefCell;
use std::io::{self, BufWriter, Write};
use std::rc::Rc;

use serde_json::{Value, json};
use verbsim_sim::{Event, Observer, Sim, SimBuilder, SimError};
use verbsim_verbs::LinkLayer;

use crate::{
    Capture, Cause, Failure, Finding, Host, Observers, Page, Recording, Setup, Trace, Verdict,
    fabric_counts, ladder,
};

/// Watches one run of a [`Sim`], without changing it.
///
/// [Build](Self::build) the simulation with it, run that, and then [finish](Self::finish) it.
#[must_use]
pub struct Recorder {
    name: String,
    seed: Option<u64>,
    link_layer: Option<LinkLayer>,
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
        let observers = Rc::default();
        Self {
            name: name.into(),
            seed: None,
            link_layer: None,
            capture: None,
            trace: None,
            observers,
        }
    }

    /// Sets the simulation's seed. Set it here and not on the builder, so that the views state it.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Sets the link layer. Set it here and not on the builder, since a capture's format follows it.
    pub fn link_layer(self, link_layer: LinkLayer) -> Self {
        Self { link_layer: Some(link_layer), ..self }
    }

    /// Writes the packets to `out` as they go, in a format that Wireshark reads.
    pub fn capture(self, out: impl Write + 'static) -> Self {
        Self { capture: Some(Box::new(BufWriter::new(out))), ..self }
    }

    /// Writes every event to `out` as it happens, as JSON Lines.
    pub fn trace(self, out: impl Write + 'static) -> Self {
        Self { trace: Some(Box::new(BufWriter::new(out))), ..self }
    }

    /// Builds the simulation to watch. The builder must [name](SimBuilder::host) every host.
    pub fn build(&mut self, builder: SimBuilder) -> Result<Sim, SimError> {
        let builder = self.seed.into_iter().fold(builder, SimBuilder::seed);
        let builder = self.link_layer.into_iter().fold(builder, SimBuilder::link_layer);
        let shared = Rc::clone(&self.observers);
        let observer = move |at, event: &Event<'_>| shared.borrow_mut().observe(at, event);
        let sim = builder.observer(observer).build()?;
        let link_layer = self.link_layer.unwrap_or(LinkLayer::InfiniBand);
        let setup = Setup::new(&self.name, self.seed.unwrap_or(0), link_layer, hosts(&sim));
        self.observers.replace(Observers {
            capture: self.capture.take().map(|out| Capture::new(out, &setup)),
            trace: self.trace.take().map(|out| Trace::new(out, &setup)),
            recording: Some(Recording::new(setup)),
        });
        Ok(sim)
    }

    /// Ends the capture and the trace. `result` is what [`Sim::run`] or [`Sim::verdict`] gave.
    ///
    /// It fails if one of them could not be written, or if the builder did not name every host.
    pub fn finish(self, sim: &Sim, result: &Result<(), SimError>) -> io::Result<Record> {
        let Observers { capture, trace, recording } = self.observers.take();
        let recording = recording.ok_or_else(|| io::Error::other("it built no simulation"))?;
        if let Some(Host { name, .. }) = hosts(sim).get(recording.setup.hosts.len()) {
            return Err(io::Error::other(format!("name the host {name} on the builder")));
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

/// The hosts, from the names of their ports, which are `host/device:port`.
fn hosts(sim: &Sim) -> Vec<Host> {
    let stats = sim.stats();
    let ports =
        stats.ports.iter().filter_map(|port| port.name.rsplit_once(':')?.0.rsplit_once('/'));
    let ports: Vec<_> = ports.collect();
    let host = |ports: &[(&str, &str)]| {
        let devices = ports.chunk_by(PartialEq::eq).map(|same| same[0].1.into()).collect();
        Host { name: ports[0].0.into(), devices, ports: ports.len() }
    };
    ports.chunk_by(|one, next| one.0 == next.0).map(host).collect()
}

fn verdict(setup: &Setup, sim: &Sim, error: Option<&SimError>) -> Verdict {
    let (stats, mut seed) = (sim.stats(), setup.seed);
    let findings: Vec<_> = sim.findings().into_iter().map(Finding::from).collect();
    // Warnings fail only a strict run, which shows in there being no error to blame.
    let is_strict =
        matches!(error, Some(SimError::Found { .. })) && !findings.iter().any(Finding::is_error);
    let fails = |finding: &Finding| error.is_some() && (finding.is_error() || is_strict);
    let failure = error.map(|error| {
        let (at, sentence) = (Some(stats.now), error.to_string());
        let headline = Some("the run fails".into());
        let failure = Failure { at, headline, sentence, ..Failure::default() };
        match error {
            SimError::Failed(it) | SimError::Panicked(it) => {
                seed = it.seed;
                Failure { at: Some(it.at), hosts: vec![it.host.clone()], ..failure }
            }
            SimError::Deadlock(it) | SimError::Timeout(it) => {
                seed = it.seed;
                failure
            }
            SimError::Found { seed: own, .. } => {
                seed = *own;
                findings.first().map_or(failure, Failure::of_finding)
            }
            _ => failure,
        }
    });
    let report = json!({
        "name": setup.name,
        "seed": seed,
        "passed": error.is_none(),
        "failures": Vec::from_iter(failure.iter().map(|it| &it.sentence)),
        "simulated_ns": stats.now.as_nanos(),
        "trace_hash": format!("{:016x}", stats.trace_hash),
        "fabric": fabric_counts::<Value, u64>(&stats.fabric),
        "workloads": {},
        "findings": findings,
        "causes": Vec::from_iter(sim.causes().into_iter().map(Cause::from)),
    });
    Verdict {
        report,
        summary: error.map_or_else(|| format!("PASS  {}", setup.name), ToString::to_string),
        output: Default::default(),
        ended_at: stats.now,
        findings: findings.iter().map(|it| (it.clone(), fails(it))).collect(),
        faults: stats.faults,
        failure,
    }
}
