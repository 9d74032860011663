//! What `run` and `exec` print and write about their runs.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use verbsim_scenarios::{GdbOptions, Report, Scenario, Stream};
use verbsim_view::{Capture, Observers, Page, Recording, Suite, Trace, Verdict};

use crate::exit::{self, Stop};
use crate::options::refuse_any;
use crate::output::{Claims, Output};
use crate::replay::Line;
use crate::{interrupt, junit};

/// What a run writes.
#[derive(Debug, clap::Args)]
pub struct Outputs {
    /// Print the report as JSON, and programs' output on standard error
    #[arg(long)]
    pub json: bool,
    /// Write a page that shows the run: verdict, sequence diagrams and throughput
    #[arg(long, value_name = "FILE", value_parser = crate::dash::output())]
    pub html: Option<PathBuf>,
    /// Write every packet, completion and event as JSON Lines
    #[arg(long, value_name = "FILE", value_parser = crate::dash::output())]
    pub trace: Option<PathBuf>,
    /// Write the packets to a file that Wireshark reads
    #[arg(long, value_name = "FILE", value_parser = crate::dash::output())]
    pub pcap: Option<PathBuf>,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE", value_parser = crate::dash::output())]
    pub junit: Option<PathBuf>,
    /// Take programs' stacks as they run, which is slow [default: on a replay of a failure, if that is harmless]
    #[arg(long)]
    pub stacks: bool,
    /// Run this host's program under gdb, and stop at its findings
    #[arg(long, value_name = "HOST")]
    pub debug: Option<String>,
    /// More arguments for gdb
    #[arg(long, value_name = "'ARGS'", requires = "debug", allow_hyphen_values = true)]
    gdb: Option<String>,
}

impl Outputs {
    /// Refuses outputs that name one file, or one that the scenarios' programs name.
    pub fn claims<'a>(
        &'a self,
        save: Option<&'a Path>,
        scenarios: &[Scenario],
    ) -> Result<Claims<'a>, Stop> {
        let files = [
            ("--html", self.html.as_deref()),
            ("--trace", self.trace.as_deref()),
            ("--pcap", self.pcap.as_deref()),
            ("--junit", self.junit.as_deref()),
            ("--save", save),
        ];
        let claims = Claims::new(self.json, files)?;
        let mut named = scenarios.iter().flat_map(Scenario::command_paths);
        named.try_for_each(|path| claims.spare(&path, "a file that a command names"))?;
        Ok(claims)
    }

    /// Fails now if a file could not be written after the runs.
    pub fn open(&self, command: &str, runs: usize) -> Result<Reporter, Stop> {
        let open = |path: &Option<PathBuf>| path.as_deref().map(Output::create).transpose();
        let unclosed = || Stop::Usage("--gdb: a quote is not closed".into());
        let arguments =
            shlex::split(self.gdb.as_deref().unwrap_or_default()).ok_or_else(unclosed)?;
        let prints_to_stderr = self.json || exit::stdout_is_taken();
        refuse_any([(self.debug.is_some() && runs > 1, "--debug takes one scenario at a time")])?;
        Ok(Reporter {
            stacks: self.stacks,
            debug: self
                .debug
                .clone()
                .map(|host| (host, GdbOptions { arguments, prints_to_stderr })),
            json: self.json,
            html: open(&self.html)?.map(|output| (output, Page::new(runs))),
            trace: open(&self.trace)?,
            pcap: open(&self.pcap)?,
            junit: open(&self.junit)?.map(|it| (it, Suite::new(&format!("verbsim {command}")))),
            errors: Vec::new(),
        })
    }
}

/// The open outputs. Their files are replaced only by [`finish`](Self::finish).
pub struct Reporter {
    json: bool,
    stacks: bool,
    /// The host to debug.
    debug: Option<(String, GdbOptions)>,
    html: Option<(Output, Page)>,
    trace: Option<Output>,
    pcap: Option<Output>,
    junit: Option<(Output, Suite)>,
    /// Of the outputs that were given up. The others go on, so that no result is lost.
    errors: Vec<Stop>,
}

/// A run to tell of.
pub struct Subject<'a> {
    pub scenario: &'a Scenario,
    /// Where it came from.
    pub origin: &'a str,
    pub replay: &'a Line,
}

impl Reporter {
    /// Runs a scenario on the simulator, and tells of it.
    pub fn simulate(&mut self, subject: &Subject<'_>) -> Result<Report, Stop> {
        let print = if self.json || exit::stdout_is_taken() { to_stderr } else { pass_on };
        let (scenario, setup, start) = (subject.scenario, subject.scenario.setup(), Instant::now());
        let writer = |output: &Option<Output>| output.as_ref().map(Output::writer).transpose();
        // What can be run again is recorded only if it fails, so passing runs pay nothing.
        let is_recorded = self.html.is_some() || !scenario.is_repeatable();
        let mut observers = Observers {
            capture: writer(&self.pcap)?.map(|out| Capture::new(out, &setup)),
            trace: writer(&self.trace)?.map(|out| Trace::new(out, &setup)),
            recording: is_recorded.then(|| Recording::new(setup)),
        };
        let inspected = match self.debug.clone() {
            Some((host, gdb)) => &scenario.clone().debugging(&host, gdb)?,
            None if self.stacks => &scenario.clone().taking_stacks(),
            None => scenario,
        };
        let report = inspected.simulate_observed(&mut observers, Some(print))?;
        let (Observers { capture, trace, recording }, verdict) =
            (observers, report.verdict(scenario));
        let results = [capture.map(Capture::finish), trace.map(|trace| trace.finish(&verdict))];
        for (slot, result) in [&mut self.pcap, &mut self.trace].into_iter().zip(results) {
            if let Some(Err(error)) = slot.as_ref().zip(result).map(|(it, result)| it.check(result))
            {
                self.errors.push(error);
                *slot = None;
            }
        }
        let ladder = || match &recording {
            Some(recording) => verbsim_view::ladder(recording, &verdict),
            None if report.is_interrupted() => None,
            // A signal cuts the second run short too.
            None => scenario.ladder(&verdict).filter(|_| !interrupt::has_come()),
        };
        self.tell(subject, &report, &verdict, start, recording.as_ref(), ladder)?;
        Ok(report)
    }

    /// Tells of the run on real devices that `run` makes.
    pub fn watch(
        &mut self,
        subject: &Subject<'_>,
        run: impl FnOnce() -> Result<Report, Stop>,
    ) -> Result<Report, Stop> {
        let start = Instant::now();
        let report = run()?;
        self.tell(subject, &report, &report.verdict(subject.scenario), start, None, || None)?;
        Ok(report)
    }

    /// With `--json`, people are told only of a failure.
    fn tell(
        &mut self,
        Subject { origin, replay, .. }: &Subject<'_>,
        report: &Report,
        verdict: &Verdict,
        start: Instant,
        recording: Option<&Recording>,
        ladder: impl FnOnce() -> Option<String>,
    ) -> Result<(), Stop> {
        let (time, json) = (start.elapsed(), self.json);
        let say =
            |text: &str| if json && report.passed() { Ok(()) } else { exit::tell(text, json) };
        // The verdict goes out first, since the ladder may take a second run.
        say(&verdict.summary)?;
        let mut account = format!("{report:#}");
        if !report.passed() {
            let ladder = ladder().map(|it| it.replace('\n', "\n    "));
            let ladder = ladder.map(|it| format!("  events       {it}\n")).unwrap_or_default();
            let rest = format!("{ladder}  replay       {replay}");
            say(&rest)?;
            account = format!("{account}\n{rest}");
        }
        if let Some((_, page)) = &mut self.html {
            page.add(verdict, recording, &replay.to_string());
        }
        if let Some((_, suite)) = &mut self.junit {
            suite.add(origin, report.name(), junit::status(report), &account, Some(time));
        }
        Ok(())
    }

    /// Puts each file in its place, if it is whole.
    pub fn finish(self) -> Result<(), Stop> {
        let results = [
            self.junit.map(|(output, suite)| output.write(&suite.into_xml())),
            self.html.map(|(output, page)| output.write(&page.to_string())),
            self.trace.map(Output::commit),
            self.pcap.map(Output::commit),
        ];
        let errors = self.errors.into_iter().chain(results.into_iter().flat_map(|it| it?.err()));
        let joined = errors.reduce(|first, next| match (first, next) {
            (Stop::Environment(first), Stop::Environment(next)) => {
                Stop::Environment(format!("{first}; {next}"))
            }
            (first, _) => first,
        });
        joined.map_or(Ok(()), Err)
    }
}

fn pass_on(stream: Stream, bytes: &[u8]) -> io::Result<()> {
    match stream {
        Stream::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        Stream::Stderr => to_stderr(stream, bytes),
    }
}

fn to_stderr(_: Stream, bytes: &[u8]) -> io::Result<()> {
    io::stderr().write_all(bytes)
}
