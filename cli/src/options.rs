//! The options that commands which run scenarios share.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use verbsim_scenarios::{Allow, Capture, Report, Scenario, Stream};

use crate::exit::{self, Stop};
use crate::output::Output;
use crate::replay::Line;

/// What the command line changes in a scenario.
#[derive(Debug, clap::Args)]
pub struct Changes {
    /// Add a fault, such as 'loss rate=0.01 after.nth=500'. Values may be JSON. Repeat it for more
    #[arg(long = "fault", value_name = "'TYPE KEY=VALUE...'")]
    faults: Vec<String>,
    /// Run without the scenario's own faults, as real devices must
    #[arg(long)]
    no_faults: bool,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Leave out the findings of this rule. Repeat it for more
    #[arg(long, value_name = "RULE|all")]
    allow: Vec<Allow>,
    /// Do not look for misuse of the verbs
    #[arg(long)]
    no_checker: bool,
}

impl Changes {
    pub fn load(&self, path: &Path) -> Result<Scenario, Stop> {
        self.apply(Scenario::load(path)?)
    }

    pub fn apply(&self, mut scenario: Scenario) -> Result<Scenario, Stop> {
        if self.no_faults {
            scenario = scenario.without_faults();
        }
        if self.no_checker {
            scenario = scenario.unchecked();
        }
        for text in &self.faults {
            let explain = |why| Stop::Usage(format!("--fault {text:?}: {why}"));
            scenario = scenario.with_fault(text).map_err(explain)?;
        }
        let scenario = self.allow.iter().copied().fold(scenario, Scenario::allowing);
        Ok(if self.strict { scenario.strict() } else { scenario })
    }

    /// The `verbsim run` that plays one seed of a scenario, with these changes.
    pub fn replay(&self, scenario: &Path, seed: u64) -> Line {
        let mut line = Line::new("run");
        self.add_to(line.path(scenario).option("seed", seed));
        line
    }

    pub fn add_to(&self, line: &mut Line) {
        line.options("fault", &self.faults).options("allow", &self.allow);
        line.flag("strict", self.strict).flag("no-faults", self.no_faults);
        line.flag("no-checker", self.no_checker);
    }
}

/// What a run writes.
#[derive(Debug, clap::Args)]
pub struct Outputs {
    /// Print the report as JSON, and programs' output on standard error
    #[arg(long)]
    pub json: bool,
    /// Write the packets to a file that Wireshark reads
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    // These names are settled, and their outputs do not exist.
    #[arg(long, hide = true)]
    trace: Option<PathBuf>,
    #[arg(long, hide = true)]
    html: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub junit: Option<PathBuf>,
}

impl Outputs {
    pub fn check(&self, sweeps: bool) -> Result<(), Stop> {
        refuse_any([
            (self.trace.is_some(), "--trace is not supported by this verbsim"),
            (self.html.is_some(), "--html is not supported by this verbsim"),
            (self.junit.is_some() && !sweeps, "--junit is not supported by this verbsim"),
            (self.pcap.is_some() && sweeps, "--pcap records one run; add it to a replay command"),
        ])
    }

    /// Runs a scenario on the simulator, and writes the files.
    pub fn simulate(&self, scenario: &Scenario) -> Result<Report, Stop> {
        let scenario = &scenario.clone().with_output(if self.json { to_stderr } else { pass_on });
        match &self.pcap {
            None => Ok(scenario.simulate()?),
            Some(path) => simulate_with_capture(scenario, path),
        }
    }

    /// Prints a report for people. With `--json`, they are told only of a failure.
    pub fn summarize(&self, report: &Report, replay: &Line) -> Result<(), Stop> {
        let failure = || format!("{report}\n  replay       {replay}");
        match (self.json, report.passed()) {
            (true, true) => {}
            (true, false) => exit::note(&failure()),
            (false, true) => exit::print(&report.to_string())?,
            (false, false) => exit::print(&failure())?,
        }
        Ok(())
    }
}

/// Takes mistakes of usage, each with whether it was made.
pub fn refuse_any<'a>(mistakes: impl IntoIterator<Item = (bool, &'a str)>) -> Result<(), Stop> {
    let first = mistakes.into_iter().find(|(made, _)| *made);
    first.map_or(Ok(()), |(_, message)| Err(Stop::Usage(message.into())))
}

/// Programs go on whether or not anyone reads what they print.
fn pass_on(stream: Stream, bytes: &[u8]) {
    match stream {
        Stream::Stdout => drop(io::stdout().write_all(bytes).and_then(|()| io::stdout().flush())),
        Stream::Stderr => to_stderr(stream, bytes),
    }
}

fn to_stderr(_: Stream, bytes: &[u8]) {
    let _ = io::stderr().write_all(bytes);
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
