//! The outside programs of one run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use verbsim_exec::{Clock, Command, Coordinator, Options, Output, Program, Status};
use verbsim_sim::Sim;
use verbsim_view::printable;

use super::transcript::Transcript;
use super::{Print, RunError};
use crate::input::parse_fault;
use crate::report::Exit;
use crate::scenario::Workload;
use crate::{Outcome, Report, Scenario};

pub(super) struct Programs {
    pub coordinator: Coordinator,
    /// By the indices of their workloads.
    entries: BTreeMap<usize, Entry>,
}

struct Entry {
    host: String,
    command: Command,
    transcript: Rc<RefCell<Transcript>>,
    status: Cell<Option<Status>>,
}

impl Programs {
    /// `None` if the scenario needs no coordinator.
    pub(super) fn new(
        scenario: &Scenario,
        sim: &Sim,
        print: Option<Print>,
    ) -> Result<Option<Self>, RunError> {
        if !scenario.has_programs() && scenario.clock == Clock::Virtual {
            return Ok(None);
        }
        let mut entries = BTreeMap::new();
        for (index, workload) in scenario.workloads.iter().enumerate() {
            let Some(settings) = workload.exec() else { continue };
            let transcript = Transcript::new(print, printable(&prefix(scenario, workload)));
            let stdin = transcript.is_direct() && !scenario.spares_input;
            let command = Command { stdin, ..settings.command() };
            // One that waits for another may be that other's to build.
            if workload.after.is_none() {
                command.check()?;
            }
            let host = scenario.hosts[workload.hosts[0]].name.clone();
            let transcript = Rc::new(RefCell::new(transcript));
            entries.insert(index, Entry { host, command, transcript, status: Cell::new(None) });
        }
        let hosts = scenario.hosts.clone();
        let parts = scenario.parts.clone();
        let parse_fault = Box::new(move |text: &str| parse_fault(text, &hosts, &parts));
        let words = scenario.workloads.iter().filter_map(Workload::exec).flat_map(|it| &it.argv);
        let (name, stop) = (words.map(String::as_str).collect(), scenario.stop.clone());
        let (clock, inspection) = (scenario.clock, scenario.inspection.clone());
        let options = Options { clock, name, parse_fault, stop, inspection };
        let coordinator = Coordinator::new(sim, options)?;
        Ok(Some(Self { coordinator, entries }))
    }

    pub fn start(
        &self,
        workload: usize,
        on_exit: impl FnOnce() + 'static,
    ) -> Result<Program, RunError> {
        let Entry { host, command, transcript, .. } = &self.entries[&workload];
        // A crash of the host may have cut a line short.
        transcript.borrow_mut().finish();
        let transcript = Rc::clone(transcript);
        let sink =
            Box::new(move |stream, bytes: &[u8]| transcript.borrow_mut().receive(stream, bytes));
        self.coordinator.start(host, command, Output::Sink(sink), on_exit)
    }

    /// Notes how a program ended, and kills all that is left of it.
    pub fn retire(&self, workload: usize, program: Program) {
        let entry = &self.entries[&workload];
        entry.status.set(program.status());
        drop(program);
        entry.transcript.borrow_mut().finish();
    }

    /// Why the run may not replay, if a program lost its output's reader.
    pub(super) fn cut_off(&self) -> Option<String> {
        let entry = self.entries.values().find(|it| it.transcript.borrow().was_cut_off)?;
        Some(format!("the reader of {}'s output went away", entry.host))
    }

    /// Call this once the simulation is gone, and so every program with it.
    pub(super) fn add_to(&self, report: &mut Report) {
        for (index, Entry { transcript, status, .. }) in &self.entries {
            let (workload, mut transcript) =
                (&mut report.workloads[*index], transcript.borrow_mut());
            transcript.finish();
            workload.tail = std::mem::take(&mut transcript.tail).into();
            workload.tail_was_shown = transcript.is_shown();
            workload.last_error = transcript.last_error.take();
            workload.exit =
                Some(match status.get().filter(|_| workload.outcome != Outcome::Interrupted) {
                    Some(Status::Exited(status)) => Exit { status: Some(status), signal: None },
                    Some(Status::Signalled(signal)) => Exit { status: None, signal: Some(signal) },
                    None => Exit::default(),
                });
        }
    }
}

/// What tells a program's lines from the others'.
fn prefix(scenario: &Scenario, workload: &Workload) -> String {
    let programs = || scenario.workloads.iter().filter(|other| other.exec().is_some());
    let host = &scenario.hosts[workload.hosts[0]].name;
    if programs().count() == 1 {
        String::new()
    } else if programs().filter(|other| other.hosts == workload.hosts).count() == 1 {
        format!("[{host}] ")
    } else {
        format!("[{host}/{}] ", workload.id)
    }
}
