//! `verbsim run`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use verbsim_scenarios::{Bootstrap, InputError, Peer, Report, RunError, Scenario};

use crate::backend::{Backend, BackendArgs, DeviceArg};
use crate::exit::{self, Stop, Verdict};
use crate::folder::scenarios_in;
use crate::interrupt;
use crate::options::{Changes, refuse_any};
use crate::replay::Line;
use crate::reporter::{Outputs, Reporter, Subject};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A file, a folder of .json and .jsonc files, - for standard input, or the name of a bundled scenario
    #[arg(required = true, value_name = "SCENARIO", value_parser = crate::dash::input())]
    scenarios: Vec<PathBuf>,
    /// Use this seed in place of the scenario's
    #[arg(long, value_name = "N", value_parser = crate::values::whole::<u64>)]
    seed: Option<u64>,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    machines: Machines,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "One process per machine")]
struct Machines {
    /// Play only this host's part. `merge` joins the hosts' JSON reports
    #[arg(long = "as", value_name = "HOST")]
    host: Option<String>,
    /// Where another host's process listens (TCP port 18530 by default). Give one for each. This
    /// host listens on its device's address, unless it is given one too
    #[arg(long = "peer", value_name = "HOST=ADDR[:PORT]", requires = "host")]
    peers: Vec<Peer>,
    /// How long to wait for the other hosts to start [default: 60s]
    #[arg(long, value_name = "TIME", requires = "host")]
    #[arg(value_parser = verbsim_scenarios::parse_time)]
    start_timeout: Option<Duration>,
}

pub fn main(args: Args) -> Verdict {
    let paths = args.paths()?;
    args.check(paths.len())?;
    // A bad file stops the command before any other has run.
    let scenarios = paths.iter().map(|path| args.load(path)).collect::<Result<Vec<_>, _>>()?;
    args.check_files_and_devices(&paths, &scenarios)?;
    let mut runs = Vec::new();
    for (path, scenario) in paths.iter().zip(scenarios) {
        let each = scenario.on_each_profile().map_err(Stop::Usage)?;
        runs.extend(each.into_iter().map(|(profile, scenario)| (path, profile, scenario)));
    }
    args.check(runs.len())?;
    let (mut reporter, mut reports) = (args.outputs.open("run", runs.len())?, Vec::new());
    let stop = interrupt::catch()?;
    for (path, profile, mut scenario) in runs {
        if let Some(name) = profile.map(|profile| format!("{} on {profile}", scenario.name())) {
            scenario = scenario.named(name);
        }
        let scenario = &scenario.until(&stop);
        let replay = &args.replay(path, scenario.seed(), profile.map(|it| it.name()));
        let origin = &path.to_string_lossy();
        reports.push(args.run(&Subject { scenario, origin, replay }, &mut reporter)?);
    }
    let passed = reports.iter().filter(|report| report.passed()).count();
    match (args.outputs.json, &reports[..]) {
        (true, [report]) if paths == args.scenarios => exit::print_json(report)?,
        (true, _) => exit::print_json(&reports)?,
        (false, [_]) => {}
        (false, _) => exit::print(&format!("{passed} of {} scenarios passed", reports.len()))?,
    }
    reporter.finish()?;
    Ok(passed == reports.len())
}

impl Args {
    /// The scenarios, with each folder's files in its place.
    fn paths(&self) -> Result<Vec<PathBuf>, Stop> {
        let expand = |path: &PathBuf| match path.is_dir() {
            true => {
                scenarios_in(path).map_err(|why| Stop::Usage(format!("{}: {why}", path.display())))
            }
            false => Ok(vec![path.clone()]),
        };
        Ok(self.scenarios.iter().map(expand).collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn check(&self, runs: usize) -> Result<(), Stop> {
        let real = self.backend.backend()? == Backend::Ibverbs;
        let (pcap, split) = (self.outputs.pcap.as_ref(), self.machines.host.is_some());
        refuse_any([
            (pcap.is_some() && real, "--pcap records the simulator; use tcpdump on real devices"),
            (pcap.is_some() && runs > 1, "--pcap takes one scenario at a time"),
            (
                self.outputs.trace.is_some() && real,
                "--trace records the simulator, not real devices",
            ),
            (
                real && self.changes.profile.is_some(),
                "--profile shapes simulated devices, not real ones",
            ),
            (
                real && (self.outputs.debug.is_some() || self.outputs.stacks),
                "--debug and --stacks need the simulator",
            ),
            (split && !real, "--as runs on real devices; add --backend ibverbs"),
            (split && runs > 1, "--as takes one scenario at a time"),
            (
                split && self.backend.devices.len() > 1,
                "--as plays one host, so it takes one --device",
            ),
        ])
    }

    fn check_files_and_devices(
        &self,
        paths: &[PathBuf],
        scenarios: &[Scenario],
    ) -> Result<(), Stop> {
        let claims = self.outputs.claims(None, scenarios)?;
        paths.iter().try_for_each(|path| claims.spare(path, "the scenario"))?;
        let hosts = scenarios.iter().map(Scenario::hosts_in_use).max().unwrap_or(0);
        match self.backend.devices.get(hosts) {
            Some(DeviceArg { name, .. }) => Err(Stop::Usage(format!(
                "--device {name} would not be used: hosts take the devices in turn, and no \
                 workload has a host beyond number {hosts}"
            ))),
            None => Ok(()),
        }
    }

    fn load(&self, path: &Path) -> Result<Scenario, Stop> {
        let mut scenario = self.changes.load(path)?;
        if let Some(seed) = self.seed {
            scenario = scenario.with_seed(seed);
        }
        if scenario.has_faults()
            && !scenario.has_programs()
            && self.backend.backend()? == Backend::Ibverbs
        {
            let advice = "real devices cannot inject faults; add --no-faults to run without them";
            return Err(Stop::Usage(format!("{}: {advice}", path.display())));
        }
        Ok(scenario)
    }

    fn run(&self, subject: &Subject<'_>, reporter: &mut Reporter) -> Result<Report, Stop> {
        let (Machines { host, peers, start_timeout }, scenario) =
            (&self.machines, subject.scenario);
        match (self.backend.backend()?, host) {
            (Backend::Sim, _) => reporter.simulate(subject),
            (Backend::Ibverbs, None) => {
                reporter.watch(subject, || scenario.run_on(|host| self.backend.open(host)))
            }
            (Backend::Ibverbs, Some(host)) => {
                let timeout = start_timeout.unwrap_or(Duration::from_secs(60));
                let bootstrap = Bootstrap::new(host, peers.clone(), timeout);
                reporter.watch(subject, || scenario.run_as(&bootstrap, || self.backend.open(0)))
            }
        }
    }

    fn replay(&self, scenario: &Path, seed: u64, profile: Option<&str>) -> Line {
        let real = matches!(self.backend.backend(), Ok(Backend::Ibverbs));
        let devices = (self.backend.devices.iter())
            .map(|DeviceArg { name, port }| port.map_or(name.clone(), |p| format!("{name}:{p}")));
        let mut line = self.changes.on(profile).replay(scenario, seed);
        line.options("backend", real.then_some("ibverbs")).options("device", devices);
        line.options("gid-index", self.backend.gid_index);
        line.options("as", &self.machines.host).options("peer", &self.machines.peers);
        line
    }
}

impl From<InputError> for Stop {
    fn from(error: InputError) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<RunError> for Stop {
    fn from(error: RunError) -> Self {
        let usage = matches!(error, RunError::Usage(_));
        (if usage { Self::Usage } else { Self::Environment })(error.to_string())
    }
}
