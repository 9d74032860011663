//! `verbsim doctor`.

use serde::Serialize;
use serde_json::json;
use verbsim_exec::{Need, Probed};
use verbsim_scenarios::Scenario;

use crate::exit::{self, Stop, Verdict};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Check {
    name: String,
    /// `None` if it was not tried.
    allowed: Option<bool>,
    essential: bool,
    #[serde(flatten)]
    refusal: Option<Refusal>,
}

#[derive(Serialize)]
struct Refusal {
    because: String,
    lost: &'static str,
    mend: &'static str,
}

pub fn main(args: Args) -> Verdict {
    let check = |(need, probed): (Need, _)| {
        Check::new(&need.to_string(), probed, need.is_essential(), need.loss(), need.mend())
    };
    let mut checks: Vec<_> = verbsim_exec::examine().into_iter().map(check).collect();
    let may_run = checks.iter().all(|it| !it.essential || it.allowed == Some(true));
    let (probed, replays) = match may_run.then(trial) {
        Some(Ok(replays)) => (Probed::Allowed, replays),
        Some(Err(why)) => (Probed::Refused(why), false),
        None => (Probed::NotTried, false),
    };
    let runs = probed == Probed::Allowed;
    let mend = "see that TMPDIR is writable, /proc is mounted, `ulimit -Hn` is 1024 or more, and \
                `sysctl vm.memfd_noexec` is below 2";
    checks.push(Check::new("trial_run", probed, true, Need::Kernel.loss(), mend));
    if args.json {
        exit::print_json(&json!({ "runs_programs": runs, "replays": replays, "checks": checks }))?;
    } else {
        checks.iter().try_for_each(|check| exit::print(&check.text()))?;
    }
    if !runs {
        return Err(Stop::Environment("this machine cannot run unmodified programs".into()));
    }
    if !args.json {
        let replay = if replays { "and replay" } else { "and give verdicts, but do not replay" };
        exit::print(&format!("\nUnmodified programs run here, {replay}."))?;
    }
    Ok(replays)
}

/// Runs this program in a simulation, and says whether that would replay.
fn trial() -> Result<bool, String> {
    let own =
        std::env::current_exe().map_err(|why| format!("verbsim cannot find itself: {why}"))?;
    // This looks for devices, so it fails unless the stand-in for libibverbs was loaded.
    let words: &[_] =
        if cfg!(feature = "ibverbs") { &["info", "--backend", "ibverbs"] } else { &["--version"] };
    let own = own.to_string_lossy();
    let command = [&[&*own], words].concat();
    let workload = json!({ "type": "exec", "host": "host1", "command": command });
    let document = json!({ "hosts": 1, "workloads": [workload] }).to_string();
    let scenario = Scenario::parse("doctor", document.as_bytes()).map_err(|why| why.to_string())?;
    let report = scenario.simulate().map_err(|why| why.to_string())?;
    let json = report.to_json();
    match json["failures"][0].as_str() {
        Some(failure) => Err(failure.into()),
        None => Ok(json["replayable"] == true),
    }
}

impl Check {
    fn new(
        name: &str,
        probed: Probed,
        essential: bool,
        lost: &'static str,
        mend: &'static str,
    ) -> Self {
        let (allowed, refusal) = match probed {
            Probed::Allowed => (Some(true), None),
            Probed::Refused(because) => (Some(false), Some(Refusal { because, lost, mend })),
            Probed::NotTried => (None, None),
        };
        Self { name: name.into(), allowed, essential, refusal }
    }

    fn text(&self) -> String {
        let name = self.name.replace('_', " ");
        match &self.refusal {
            Some(Refusal { because, lost, mend }) => {
                let because = verbsim_view::printable(because);
                format!(
                    "{name:16} REFUSED: {because}\n  lost           {lost}\n  mend           {mend}"
                )
            }
            None if self.allowed.is_some() => format!("{name:16} ok"),
            None => format!("{name:16} not tried"),
        }
    }
}
