//! `verbsim run`.

mod output;
mod replay;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use verbsim_scenarios::{Allow, Capture, InputError, Meeting, Peer, Report, RunError, Scenario};

use self::output::Output;
use crate::backend::{Backend, BackendArgs};
use crate::exit::{self, Stop, Verdict};

#[derive(Debug, clap::Args)]
#[command(after_help = help())]
pub struct Args {
    /// A file, a folder of .json and .jsonc files, or the name of a bundled scenario
    #[arg(required = true, value_name = "SCENARIO")]
    scenarios: Vec<PathBuf>,
    /// Use this seed in place of the scenario's
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Print the report as JSON: an array, for several scenarios or a folder
    #[arg(long)]
    json: bool,
    /// Write the packets to a file that Wireshark reads
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Leave out the findings of this rule. Repeat it for more
    #[arg(long, value_name = "RULE|all")]
    allow: Vec<Allow>,
    /// Run without the scenario's faults, as real devices must
    #[arg(long)]
    no_faults: bool,
    #[command(flatten)]
    reserved: Reserved,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    machines: Machines,
}

/// Outputs whose names are settled, and which do not exist.
#[derive(Debug, clap::Args)]
struct Reserved {
    #[arg(long, hide = true)]
    trace: Option<PathBuf>,
    #[arg(long, hide = true)]
    html: Option<PathBuf>,
    #[arg(long, hide = true)]
    junit: Option<PathBuf>,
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

fn help() -> String {
    let bundled = Scenario::bundled().collect::<Vec<_>>().join(", ");
    format!(
        "Bundled scenarios: {bundled}\n\n\
         Examples:\n  \
         verbsim run rc-lossy --seed 7 --pcap lossy.pcap\n  \
         verbsim run tests/scenarios --strict --json\n  \
         verbsim run rc-lossy --backend ibverbs --no-faults --as a --peer b=192.0.2.2"
    )
}

pub fn main(args: Args) -> Verdict {
    let paths = args.paths()?;
    args.check(&paths)?;
    // A bad file stops the command before any other has run.
    let scenarios = paths.iter().map(|path| args.load(path)).collect::<Result<Vec<_>, _>>()?;
    let mut reports = Vec::new();
    for (path, scenario) in paths.iter().zip(&scenarios) {
        let report = args.run(scenario)?;
        let replay = (!report.passed()).then(|| replay::command(&args, path, scenario.seed()));
        match (args.json, replay) {
            (true, None) => {}
            (true, Some(command)) => exit::note(&format!("{report}\n  replay       {command}")),
            (false, None) => exit::print(&report.to_string())?,
            (false, Some(command)) => exit::print(&format!("{report}\n  replay       {command}"))?,
        }
        reports.push(report);
    }
    let passed = reports.iter().filter(|report| report.passed()).count();
    match (args.json, &reports[..]) {
        (true, [report]) if paths == args.scenarios => exit::print_json(report)?,
        (true, _) => exit::print_json(&reports)?,
        (false, [_]) => {}
        (false, _) => exit::print(&format!("{passed} of {} scenarios passed", reports.len()))?,
    }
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

    fn check(&self, scenarios: &[PathBuf]) -> Result<(), Stop> {
        let real = self.backend.backend()? == Backend::Ibverbs;
        let (pcap, split) = (self.pcap.as_ref(), self.machines.host.is_some());
        let overwrites = |path: &PathBuf| pcap.is_some_and(|pcap| output::same_file(pcap, path));
        let Reserved { trace, html, junit } = &self.reserved;
        let mistakes = [
            (trace.is_some(), "--trace is not supported by this verbsim"),
            (html.is_some(), "--html is not supported by this verbsim"),
            (junit.is_some(), "--junit is not supported by this verbsim"),
            (pcap.is_some() && real, "--pcap records the simulator; use tcpdump on real devices"),
            (pcap.is_some() && scenarios.len() > 1, "--pcap takes one scenario at a time"),
            (scenarios.iter().any(overwrites), "--pcap would overwrite the scenario"),
            (split && !real, "--as runs on real devices; add --backend ibverbs"),
            (split && scenarios.len() > 1, "--as takes one scenario at a time"),
            (
                split && self.backend.devices.len() > 1,
                "--as plays one host, so it takes one --device",
            ),
        ];
        let first = mistakes.into_iter().find(|(made, _)| *made);
        first.map_or(Ok(()), |(_, message)| Err(Stop::Usage(message.into())))
    }

    fn load(&self, path: &Path) -> Result<Scenario, Stop> {
        let mut scenario =
            self.allow.iter().copied().fold(Scenario::load(path)?, Scenario::allowing);
        if let Some(seed) = self.seed {
            scenario = scenario.with_seed(seed);
        }
        if self.strict {
            scenario = scenario.strict();
        }
        if self.no_faults {
            scenario = scenario.without_faults();
        } else if scenario.has_faults() && self.backend.backend()? == Backend::Ibverbs {
            let advice = "real devices cannot inject faults; add --no-faults to run without them";
            return Err(Stop::Usage(format!("{}: {advice}", path.display())));
        }
        Ok(scenario)
    }

    fn run(&self, scenario: &Scenario) -> Result<Report, Stop> {
        let Machines { host, peers, start_timeout } = &self.machines;
        match (self.backend.backend()?, host, &self.pcap) {
            (Backend::Sim, _, None) => Ok(scenario.simulate()?),
            (Backend::Sim, _, Some(path)) => simulate_with_capture(scenario, path),
            (Backend::Ibverbs, None, _) => scenario.run_on(|host| self.backend.open(host)),
            (Backend::Ibverbs, Some(host), _) => {
                let timeout = start_timeout.unwrap_or(Duration::from_secs(60));
                let meeting = Meeting::new(host, peers.clone(), timeout);
                scenario.run_as(&meeting, || self.backend.open(0))
            }
        }
    }
}

fn scenarios_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        (extension == "json" || extension == "jsonc") && !path.is_dir()
    });
    paths.sort();
    if paths.is_empty() {
        return Err(io::Error::other("the folder has no .json or .jsonc file"));
    }
    Ok(paths)
}

fn simulate_with_capture(scenario: &Scenario, path: &Path) -> Result<Report, Stop> {
    let explain = |why: io::Error| format!("cannot write {}: {why}", path.display());
    let open = || {
        let output = Output::create(path)?;
        Ok((Capture::new(output.writer()?, scenario.link_layer())?, output))
    };
    let (capture, output) = open().map_err(explain).map_err(Stop::Usage)?;
    let report = scenario.simulate_with(capture.clone())?;
    capture.finish().and_then(|()| output.commit()).map_err(explain).map_err(Stop::Environment)?;
    Ok(report)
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
