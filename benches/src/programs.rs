//! Builds the programs that a row needs, and runs each measurement in a process of its own.

use std::cell::OnceCell;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// What a process measured.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub count: f64,
    pub seconds: f64,
    pub peak_bytes: f64,
}

impl Sample {
    pub fn rate(&self) -> f64 {
        self.count / self.seconds
    }
}

#[derive(Debug, Default)]
pub struct Programs {
    verbsim: OnceCell<PathBuf>,
    turmoil: OnceCell<PathBuf>,
    madsim: OnceCell<PathBuf>,
}

impl Programs {
    /// Uses this `verbsim`, and builds none.
    pub fn with_verbsim(path: PathBuf) -> Self {
        Self { verbsim: path.into(), ..Self::default() }
    }

    pub fn own(&self, work: &str, count: u64) -> Result<Sample> {
        sample(Command::new(env::current_exe()?).arg("--work"), work, count)
    }

    /// Work whose count is not its size: the packet-hops of a permutation on so many hosts.
    pub fn hops(&self, work: &str, hosts: u64) -> Result<Sample> {
        measure(Command::new(env::current_exe()?).arg("--work"), work, hosts)
    }

    /// Does this binary's own work under `verbsim exec`, and gives the wall time of the command.
    pub fn guest(&self, work: &str, count: u64) -> Result<f64> {
        let (own, count) = (env::current_exe()?, count.to_string());
        let own = own.to_str().context("this binary's path is not UTF-8")?;
        Ok(self.verbsim("exec", &["--", own, "--work", work, &count])?.1)
    }

    pub fn turmoil(&self, work: &str, count: u64) -> Result<Sample> {
        sample(&mut Command::new(built(&self.turmoil, "peers", "turmoil")?), work, count)
    }

    pub fn madsim(&self, work: &str, count: u64) -> Result<Sample> {
        sample(&mut Command::new(built(&self.madsim, "peers", "madsim")?), work, count)
    }

    /// Runs a subcommand that must pass and be replayable. Gives its report and its wall time.
    pub fn verbsim(&self, subcommand: &str, args: &[&str]) -> Result<(Value, f64)> {
        let (report, seconds) = self.timed_report(subcommand, args)?;
        ensure!(report["passed"] == true, "verbsim {subcommand} {args:?} did not pass");
        let replays = subcommand != "exec" || report["replayable"] == true;
        ensure!(replays, "verbsim {subcommand} {args:?} was not replayable");
        Ok((report, seconds))
    }

    /// The report of a subcommand, whatever its verdict.
    pub fn report(&self, subcommand: &str, args: &[&str]) -> Result<Value> {
        Ok(self.timed_report(subcommand, args)?.0)
    }

    /// Builds it if need be, so that no row counts that.
    pub fn verbsim_path(&self) -> Result<&Path> {
        built(&self.verbsim, "../cli", "verbsim")
    }

    fn timed_report(&self, subcommand: &str, args: &[&str]) -> Result<(Value, f64)> {
        // `verbsim rsh` is found by its name.
        let (verbsim, path) = (self.verbsim_path()?, env::var_os("PATH").unwrap_or_default());
        let folders =
            verbsim.parent().map(Path::to_owned).into_iter().chain(env::split_paths(&path));
        let mut command = Command::new(verbsim);
        command.env("PATH", env::join_paths(folders)?).args([subcommand, "--json"]).args(args);
        let (start, output) = (Instant::now(), command.output()?);
        let seconds = start.elapsed().as_secs_f64();
        let said = || format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok((serde_json::from_slice(&output.stdout).with_context(said)?, seconds))
    }
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{command:?} ended with {}\n{err}", output.status);
    Ok(out.into_owned())
}

fn sample(command: &mut Command, work: &str, count: u64) -> Result<Sample> {
    let sample = measure(command, work, count)?;
    ensure!(sample.count == count as f64, "{command:?} saw {} done, not {count}", sample.count);
    Ok(sample)
}

fn measure(command: &mut Command, work: &str, count: u64) -> Result<Sample> {
    let output = output_of(command.args([work, &count.to_string()]))?;
    let numbers = output.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
    let [done, nanos, peak_bytes] = numbers[..] else { bail!("{command:?} printed {output:?}") };
    let seconds = Duration::from_nanos(nanos).as_secs_f64();
    Ok(Sample { count: done as f64, seconds, peak_bytes: peak_bytes as f64 })
}

/// The release build of a package's binary, which is brought up to date the first time.
fn built<'a>(path: &'a OnceCell<PathBuf>, package: &str, binary: &str) -> Result<&'a Path> {
    if let Some(path) = path.get() {
        return Ok(path);
    }
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // From the package's folder, where the peers' `.cargo/config.toml` applies.
    cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(package));
    cargo.args(["build", "--release", "--message-format=json-render-diagnostics", "--bin", binary]);
    let messages = output_of(cargo.stderr(Stdio::inherit()))?;
    let executable = messages.lines().rev().find_map(|line| {
        Some(PathBuf::from(serde_json::from_str::<Value>(line).ok()?["executable"].as_str()?))
    });
    let executable = executable.with_context(|| format!("cargo built no {binary}"))?;
    Ok(path.get_or_init(|| executable))
}
