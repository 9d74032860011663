//! Running on real devices: a thread for each participant, and this one to keep the time and to
//! relay updates between processes.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use verbsim_verbs::{Context, LinkLayer};

use super::mesh::{Mesh, Message};
use super::{Bootstrap, RunError, barrier};
use crate::input::suggest::unknown;
use crate::report::{Criteria, Part};
use crate::scenario::{Connect, Kind, Role};
use crate::workload::{self, Clock, ControlPlane, Ending, Update, digest};
use crate::{Outcome, Report, Scenario};

/// How long to allow a packet on a fabric of which nothing is known.
const LONGEST_FLIGHT: Duration = Duration::from_millis(500);
/// How long after the timeout, or an interruption, to wait for the other processes to see it too.
const GRACE: Duration = Duration::from_secs(5);

/// How often the relay looks whether the run was stopped.
const TICK: Duration = Duration::from_millis(50);

/// What the relaying thread waits for.
enum Event {
    Local(usize, Update),
    /// From a host: an update of a workload, or `None` when it has gone.
    Remote(usize, Option<(usize, Update)>),
}

impl Scenario {
    /// Runs every host's part in this process, on real devices. `open` opens the device of a host,
    /// given by its place in the scenario from 0, and is called once for each participant.
    pub fn run_on<E: From<RunError>>(
        &self,
        mut open: impl FnMut(usize) -> Result<Context, E>,
    ) -> Result<Report, E> {
        self.check_suits_real_devices()?;
        let local = self.local_participants(|host| open(host).map(Some))?;
        self.check_rings_have_ports(&local)?;
        self.check_link_layers(&local)?;
        Ok(Criteria::of(self).judge(self.run_parts(&local, Mesh::default())?))
    }

    /// Runs one host's part on the real device that `open` opens, once the other hosts' processes
    /// have passed the start barrier. [`Report::merge`] joins the reports.
    pub fn run_as<E: From<RunError>>(
        &self,
        bootstrap: &Bootstrap,
        mut open: impl FnMut() -> Result<Context, E>,
    ) -> Result<Report, E> {
        self.check_suits_real_devices()?;
        let addresses = bootstrap.addresses(self)?;
        let local =
            self.local_participants(|host| (host == addresses.host).then(&mut open).transpose())?;
        self.check_link_layers(&local)?;
        let mesh = barrier::gather(&addresses, self, || local[0].1.ip())?;
        let part = Part {
            host: self.hosts[addresses.host].name.clone(),
            hosts: self
                .active_hosts()
                .into_iter()
                .map(|host| self.hosts[host].name.clone())
                .collect(),
            scenario: self.fingerprint(),
            run: format!("{:016x}", mesh.run),
            criteria: Criteria::of(self),
        };
        let mut report = self.run_parts(&local, mesh)?;
        report.part = Some(part);
        Ok(Criteria::of(self).judge(report))
    }

    /// This process's participants. Each has its own context, whose events its transport reads.
    fn local_participants<E>(
        &self,
        mut open: impl FnMut(usize) -> Result<Option<Context>, E>,
    ) -> Result<Vec<(Role, Context)>, E> {
        let local = self.roles().map(|role| Ok(open(role.host)?.map(|ctx| (role, ctx))));
        local.filter_map(Result::transpose).collect()
    }

    fn check_suits_real_devices(&self) -> Result<(), RunError> {
        if self.has_programs() {
            let advice = "exec workloads run only on the simulator; on real devices, start the \
                          programs yourself";
            return Err(RunError::Usage(advice.into()));
        }
        if self.has_faults() {
            return Err(RunError::Usage("real devices cannot inject faults".into()));
        }
        Ok(())
    }

    /// A ring knows its members by their addresses, so no two can share a port.
    fn check_rings_have_ports(&self, local: &[(Role, Context)]) -> Result<(), RunError> {
        let mut owners = BTreeMap::new();
        for (role, ctx) in local {
            let (workload, port) = (&self.workloads[role.workload], (ctx.name(), ctx.port()));
            if let Kind::Ring(_) = workload.kind
                && let Some(other) = owners.insert((role.workload, port), role.host)
            {
                let [first, second] = [other, role.host].map(|host| &self.hosts[host].name);
                return Err(RunError::Usage(format!(
                    "workload {}: {first} and {second} would share {}:{}, but each member of a \
                     ring needs its own --device; give one for each host, in the hosts' order",
                    workload.id, port.0, port.1
                )));
            }
        }
        Ok(())
    }

    /// Only InfiniBand connects by GID. That is this machine's lack, and no failure of the run.
    fn check_link_layers(&self, local: &[(Role, Context)]) -> Result<(), RunError> {
        for (role, ctx) in local {
            let workload = &self.workloads[role.workload];
            if matches!(&workload.kind, Kind::Rc(it) if it.connect == Connect::Gid)
                && ctx.query_port(ctx.port()).is_ok_and(|it| it.link_layer != LinkLayer::InfiniBand)
            {
                return Err(RunError::Environment(format!(
                    "workload {} connects by GID, but a native address needs an InfiniBand port, \
                     and {}:{} is Ethernet",
                    workload.id,
                    ctx.name(),
                    ctx.port()
                )));
            }
        }
        Ok(())
    }

    pub(super) fn active_host(&self, name: &str) -> Result<usize, RunError> {
        let active_hosts = self.active_hosts();
        let names = active_hosts.iter().map(|host| &self.hosts[*host].name);
        let found = active_hosts.iter().copied().find(|host| self.hosts[*host].name == name);
        found.ok_or_else(|| RunError::Usage(unknown("participating host", name, names)))
    }

    /// A digest of all that the processes of one run must agree on, whatever their files' layout.
    pub(super) fn fingerprint(&self) -> String {
        let Self { name, seed, timeout, workloads, expect, .. } = self;
        let hosts: Vec<_> = self.hosts.iter().map(|host| &host.name).collect();
        let version = env!("CARGO_PKG_VERSION");
        let text = format!("{:?}", (version, name, seed, timeout, hosts, workloads, expect));
        format!("{:016x}", text.bytes().map(u64::from).fold(0, digest))
    }

    pub(super) fn run_parts(
        &self,
        local: &[(Role, Context)],
        mut mesh: Mesh,
    ) -> Result<Report, RunError> {
        let (events, inbox) = mpsc::channel();
        let own = events.clone();
        let relay = move |workload, update| drop(own.send(Event::Local(workload, update)));
        let control = &ControlPlane::new(self, Some(Box::new(relay)));
        let start = Instant::now();
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for (role, ctx) in local {
                let body = move || run_participant(control, *role, ctx);
                let spawned = thread::Builder::new().spawn_scoped(scope, body);
                threads.push(spawned.map_err(|why| abandon(control, role.workload, why)));
            }
            let peers = mesh.outgoing.keys().copied().collect();
            mesh.listen(scope, move |host, heard| drop(events.send(Event::Remote(host, heard))));
            Relay::new(control, start, peers).run(&inbox, &mut mesh);
            mesh.close();
            threads.into_iter().try_for_each(|thread| thread?.join().unwrap_or(Ok(())))
        })?;
        let mut workloads = control.reports();
        workloads.values_mut().for_each(|workload| workload.finished_ns = None);
        Ok(Report::real(self, workloads))
    }
}

/// Only a fault of this machine is an error: the control plane has any other failure.
fn run_participant(control: &ControlPlane, role: Role, ctx: &Context) -> Result<(), RunError> {
    let clock = Clock { epoch: ctx.now(), longest_flight: LONGEST_FLIGHT };
    match catch_unwind(AssertUnwindSafe(|| workload::participate(control, role, ctx, clock))) {
        Ok(Err(failure)) if failure.is_environment => Err(RunError::Environment(failure.cause)),
        Ok(_) => Ok(()),
        Err(_) => Err(abandon(control, role.workload, "it panicked")),
    }
}

fn abandon(control: &ControlPlane, workload: usize, why: impl std::fmt::Display) -> RunError {
    let cause = format!("a participant's thread could not run: {why}");
    control.end(workload, Ending::failure(Outcome::Failed, cause.clone(), Duration::ZERO));
    RunError::Environment(cause)
}

struct Relay<'a> {
    control: &'a ControlPlane,
    start: Instant,
    /// For each workload, the other hosts that may not know of its end.
    unaware: Vec<BTreeSet<usize>>,
    /// The workloads whose end this process has yet to announce.
    running: BTreeSet<usize>,
}

impl<'a> Relay<'a> {
    fn new(control: &'a ControlPlane, start: Instant, peers: BTreeSet<usize>) -> Self {
        let count = control.scenario.workloads.len();
        Self { control, start, unaware: vec![peers; count], running: (0..count).collect() }
    }

    /// Returns once every workload has ended and been released.
    fn run(mut self, inbox: &Receiver<Event>, mesh: &mut Mesh) {
        let timeout = self.control.scenario.timeout;
        let (scenario, start) = (&self.control.scenario, self.start);
        if !self.run_until(|| start.elapsed() >= timeout || scenario.is_stopped(), inbox, mesh) {
            let end = start.elapsed();
            match scenario.is_stopped() {
                true => self.control.interrupt(end),
                false => self.control.time_out(None),
            }
            self.run_until(|| start.elapsed() >= end + GRACE, inbox, mesh);
        }
        (0..self.unaware.len()).for_each(|workload| self.control.release(workload));
    }

    /// Gives whether all ended in time.
    fn run_until(
        &mut self,
        is_late: impl Fn() -> bool,
        inbox: &Receiver<Event>,
        mesh: &mut Mesh,
    ) -> bool {
        while !self.running.is_empty() || self.unaware.iter().any(|hosts| !hosts.is_empty()) {
            if is_late() {
                return false;
            }
            if let Ok(event) = inbox.recv_timeout(TICK) {
                self.handle(event, mesh);
            }
        }
        true
    }

    fn handle(&mut self, event: Event, mesh: &mut Mesh) {
        match event {
            Event::Local(workload, update) => {
                if matches!(update, Update::Ended(_)) {
                    self.running.remove(&workload);
                }
                mesh.broadcast(&Message::Update(workload, update));
                self.release_if_known(workload);
            }
            Event::Remote(host, Some((workload, update))) if workload < self.unaware.len() => {
                if matches!(update, Update::Ended(_)) {
                    self.unaware[workload].remove(&host);
                }
                self.control.apply(workload, update, self.start.elapsed());
                self.release_if_known(workload);
            }
            Event::Remote(host, _) => self.lose(host),
        }
    }

    /// A process that leaves before a workload of its host has ended has, in effect, crashed.
    fn lose(&mut self, host: usize) {
        let scenario = &self.control.scenario;
        for (index, workload) in scenario.workloads.iter().enumerate() {
            if self.unaware[index].remove(&host) && workload.hosts.contains(&host) {
                let cause = format!("the process of {} went away", scenario.hosts[host].name);
                let ending = Ending::failure(Outcome::Crashed, cause, self.start.elapsed());
                self.control.end(index, ending);
            }
            self.release_if_known(index);
        }
    }

    fn release_if_known(&self, workload: usize) {
        if !self.running.contains(&workload) && self.unaware[workload].is_empty() {
            self.control.release(workload);
        }
    }
}
