//! `verbsim exec`: shorthand for a scenario of `exec` workloads.

use std::path::PathBuf;

use serde_json::{Map, Value, json};
use verbsim_scenarios::search::Failure;
use verbsim_scenarios::{Profiles, Scenario};
use verbsim_verbs::LinkLayer;

use crate::exit::{self, Stop, Verdict};
use crate::interrupt;
use crate::options::{Changes, refuse_any};
use crate::output::Output;
use crate::replay::Line;
use crate::reporter::{Outputs, Subject};
use crate::sweep::{self, Destination};

#[derive(Debug, clap::Args)]
#[command(override_usage = "verbsim exec [OPTIONS] 'COMMAND' ['COMMAND'...]
       verbsim exec [OPTIONS] -- PROGRAM [ARG...]")]
pub struct Args {
    /// Each runs on a host of its own: host1, host2, ... It is split into words, and no shell runs it
    #[arg(value_name = "COMMAND", required_unless_present = "program", conflicts_with = "program")]
    commands: Vec<String>,
    /// One program, with all that it starts, on the first host. Its exit status is passed on
    #[arg(last = true, value_name = "PROGRAM")]
    program: Vec<String>,
    /// Every random choice follows from it
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "seeds")]
    #[arg(value_parser = crate::values::whole::<u64>)]
    seed: u64,
    /// The first N commands are servers: they must outlast the rest, and then get SIGTERM
    #[arg(long, value_name = "N", value_parser = crate::values::whole::<usize>)]
    background: Option<usize>,
    /// Write the scenario that this command stands for, as well as running it
    #[arg(long, value_name = "FILE", value_parser = crate::dash::output())]
    save: Option<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    simulation: Simulation,
    #[command(flatten, next_help_heading = "Many seeds")]
    sweep: sweep::Options,
}

/// The scenario's keys of the same names. Their values are checked as it is read.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Simulation")]
struct Simulation {
    /// How many hosts, or their names [default: one for each command]
    #[arg(long, value_name = "N|NAME,NAME")]
    hosts: Option<String>,
    /// The kind of fabric [default: infiniband, if the profile has it]
    #[arg(long, value_name = "infiniband|roce")]
    link_layer: Option<String>,
    /// From 256 to 4096 [default: 4096]
    #[arg(long, value_name = "BYTES")]
    mtu: Option<String>,
    /// Of each link [default: 100Gbps]
    #[arg(long, value_name = "RATE")]
    bandwidth: Option<String>,
    /// One way, from port to port [default: 1us]
    #[arg(long, value_name = "TIME")]
    latency: Option<String>,
    /// Of each host's first device [default: verbsim0]
    #[arg(long, value_name = "NAME")]
    device_name: Option<String>,
    /// How many devices each host has [default: 1]
    #[arg(long, value_name = "N")]
    devices: Option<String>,
    /// The hosts' addresses [default: 127.1.0.0/16]
    #[arg(long, value_name = "CIDR")]
    network: Option<String>,
    /// Add an IP-only network that outlives the RDMA links: interface mgmt0, names HOST-mgmt
    #[arg(long)]
    management: bool,
    /// The memory that each process may pin, as with `ulimit -l` [default: unlimited]
    #[arg(long, value_name = "SIZE")]
    memlock: Option<String>,
    /// The simulated time after which the run fails [default: 10min]
    #[arg(long, value_name = "TIME")]
    timeout: Option<String>,
    /// With `real`, programs run freely by the wall clock, and nothing replays [default: virtual]
    #[arg(long, value_name = "virtual|real")]
    clock: Option<String>,
}

pub fn main(args: Args) -> Verdict {
    let scenario = Scenario::parse("exec", args.document()?.to_string().as_bytes());
    let scenario = scenario.map_err(|error| Stop::Usage(error.message().into()))?;
    let scenario = args.changes.apply(scenario)?;
    args.outputs.claims(args.save.as_deref(), std::slice::from_ref(&scenario))?;
    if args.sweep.is_wanted() || scenario.profiles() == Some(Profiles::All) {
        return args.search(&scenario);
    }
    let mut reporter = args.outputs.open("exec", 1)?;
    args.save(&scenario)?;
    let scenario = scenario.until(&interrupt::catch()?);
    let replay = &args.replay(args.seed, None);
    let report = reporter.simulate(&Subject { scenario: &scenario, origin: "exec", replay })?;
    if args.outputs.json {
        exit::print_json(&report)?;
    }
    reporter.finish()?;
    match own_status(&report.to_json()) {
        Some(status @ 1..) if !args.program.is_empty() && !report.is_interrupted() => {
            Err(Stop::Program(status))
        }
        _ => Ok(report.passed()),
    }
}

impl Args {
    fn search(&self, scenario: &Scenario) -> Verdict {
        let Outputs { json, html, trace, pcap, junit, stacks, debug, .. } = &self.outputs;
        let records = [html, trace, pcap].iter().any(|path| path.is_some());
        let advice = "--html, --trace and --pcap record one run; add them to a replay command";
        let inspects = "--debug and --stacks are for one run; add them to a replay command";
        refuse_any([(records, advice), (*stacks || debug.is_some(), inspects)])?;
        let (folder, junit) = (self.sweep.folder(), junit.as_deref());
        let inputs = scenario.command_paths().filter(|path| path.is_file());
        inputs
            .chain(self.save.clone())
            .try_for_each(|it| Destination::folder_spares(&it, folder))?;
        // Nothing is saved until all can be written, and the file may be meant for that folder.
        Destination::new(*json, folder, junit)?;
        self.save(scenario)?;
        let replay = |it: &Failure| self.replay(it.seed, it.profile.as_deref()).to_string();
        sweep::run(scenario, &self.sweep, *json, junit, &replay)
    }

    fn save(&self, scenario: &Scenario) -> Result<(), Stop> {
        let Some(path) = &self.save else { return Ok(()) };
        // The run has not started, so any failure is a refusal.
        Output::create(path)?.write(&format!("{:#}\n", scenario.to_json())).map_err(|it| match it {
            Stop::Environment(message) => Stop::Usage(message),
            other => other,
        })
    }

    fn document(&self) -> Result<Value, Stop> {
        let commands: Vec<Value> = match self.program.is_empty() {
            true => self.commands.iter().map(|command| json!(command)).collect(),
            false => vec![json!(self.program)],
        };
        let (hosts, names) = self.simulation.hosts(commands.len())?;
        let servers = self.background.unwrap_or(0);
        refuse_any([
            (names.len() < commands.len(), "--hosts must give each command a host"),
            (servers >= commands.len(), "--background must leave a command to wait for"),
        ])?;
        let workloads = commands.iter().zip(names).enumerate().map(|(index, (command, host))| {
            let id = host.replace('.', "_");
            let mut workload =
                json!({ "id": id, "type": "exec", "host": host, "command": command });
            if index < servers {
                workload["background"] = json!(true);
            }
            workload
        });
        let mut document = json!({ "version": 1, "name": self.name(), "seed": self.seed });
        for (key, value) in given(self.simulation.top_level()) {
            document[key] = value;
        }
        document["fabric"] = given(self.simulation.fabric()).into();
        if let Some(profiles) = self.changes.profile {
            document["fabric"]["profile"] = json!(profiles.to_string());
        }
        if self.simulation.management {
            document["fabric"]["management"] = json!(true);
        }
        document["hosts"] = hosts;
        document["workloads"] = workloads.collect();
        Ok(document)
    }

    /// The commands, as the title of the report.
    fn name(&self) -> String {
        const LONGEST: usize = 80;
        let name = self.commands.join(", ") + &self.program.join(" ");
        match name.char_indices().nth(LONGEST) {
            Some((cut, _)) => format!("{}...", &name[..cut]),
            None => name,
        }
    }

    /// `profile` is the run's, if it was one of several.
    fn replay(&self, seed: u64, profile: Option<&str>) -> Line {
        let (mut line, changes) = (Line::new("exec"), self.changes.on(profile));
        let has_only_roce =
            matches!(changes.profile, Some(Profiles::One(it)) if !it.has(LinkLayer::InfiniBand));
        line.option("seed", seed).options("hosts", &self.simulation.hosts);
        for (key, value) in self.simulation.fabric().into_iter().chain(self.simulation.top_level())
        {
            let value = value.as_ref().filter(|_| key != "link_layer" || !has_only_roce);
            line.options(&key.replace('_', "-"), value);
        }
        line.flag("management", self.simulation.management);
        changes.add_to(line.options("background", self.background));
        let dashes = (!self.program.is_empty()).then_some("--");
        let words = self.commands.iter().chain(&self.program).map(String::as_str);
        dashes.into_iter().chain(words).fold(&mut line, Line::word);
        line
    }
}

type Setting<'a> = (&'static str, &'a Option<String>);

impl Simulation {
    /// The scenario's `hosts`, and the names of the first `needed` of them.
    fn hosts(&self, needed: usize) -> Result<(Value, Vec<String>), Stop> {
        let text = self.hosts.clone().unwrap_or_else(|| needed.to_string());
        Ok(match crate::values::whole::<usize>(&text) {
            Ok(n) => (json!(n), (1..=n.min(needed)).map(|n| format!("host{n}")).collect()),
            Err(why) if text.parse().is_ok_and(f64::is_finite) => {
                return Err(Stop::Usage(format!("--hosts: {why}")));
            }
            Err(_) => {
                let names = crate::values::list(&text).map_err(Stop::Usage)?;
                (json!(names), names.into_iter().map(String::from).collect())
            }
        })
    }

    fn fabric(&self) -> [Setting<'_>; 8] {
        [
            ("link_layer", &self.link_layer),
            ("mtu", &self.mtu),
            ("bandwidth", &self.bandwidth),
            ("latency", &self.latency),
            ("device_name", &self.device_name),
            ("devices", &self.devices),
            ("network", &self.network),
            ("memlock", &self.memlock),
        ]
    }

    fn top_level(&self) -> [Setting<'_>; 2] {
        [("timeout", &self.timeout), ("clock", &self.clock)]
    }
}

fn given<'a>(settings: impl IntoIterator<Item = Setting<'a>>) -> Map<String, Value> {
    let entry = |(key, text): Setting<'_>| {
        let text = text.as_ref()?;
        let number = text.parse::<u64>().ok().filter(|_| ["mtu", "devices"].contains(&key));
        Some((key.into(), number.map_or_else(|| json!(text), Value::from)))
    };
    settings.into_iter().filter_map(entry).collect()
}

/// The first program's exit status, as a shell would give it.
fn own_status(report: &Value) -> Option<u8> {
    let program = report["workloads"].as_object()?.values().next()?;
    let signalled = || program["signal"].as_u64().map(|signal| 128 + signal);
    program["status"].as_u64().or_else(signalled)?.try_into().ok()
}
