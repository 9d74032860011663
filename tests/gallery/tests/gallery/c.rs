//! The programs in C, run as `verbsim exec` runs them.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::TempDir;
use verbsim::Quirk;
use verbsim_scenarios::search::{Results, Search};
use verbsim_scenarios::{Report, Scenario};

use crate::SEEDS_TO_CATCH;
use crate::expected::{C, Case, catch, check_each};

/// How many seeds each fixed program must pass, if not the few. A run of real processes costs
/// far more than one in Rust.
const SEEDS_VARIABLE: &str = "VERBSIM_GALLERY_SEEDS";
const FEW_SEEDS: u64 = 30;

/// A compiled program.
struct Binary {
    case: Case,
    folder: TempDir,
}

impl Binary {
    fn build(case: &Case, fixed: bool) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("c/{}.c", case.name));
        let mut gcc = Command::new("gcc");
        gcc.args(["-Wall", "-Wextra", "-Werror"]).args(fixed.then_some("-DFIXED")).arg(source);
        gcc.arg("-o").arg(folder.path().join(case.name)).args([
            "-libverbs",
            "-lrdmacm",
            "-pthread",
        ]);
        assert!(gcc.status().expect("gcc must be installed").success(), "{gcc:?}");
        Self { case: *case, folder }
    }

    fn scenario(&self, faults: Value) -> Scenario {
        let program = self.folder.path().join(self.case.name);
        let mut scenario = json!({
            "hosts": ["server", "client"],
            "workloads": [
                { "id": "server", "type": "exec", "host": "server", "command": [program] },
                { "id": "client", "type": "exec", "host": "client", "command": [program, "server"] },
            ],
            "faults": faults,
            "strict": true,
        });
        if let Some((key, value)) = self.case.fabric {
            scenario["fabric"][key] = value.parse::<u64>().map_or(json!(value), Value::from);
        }
        Scenario::parse(self.case.name, scenario.to_string().as_bytes()).unwrap()
    }

    /// A finding must name the process and the call, in its fields and in its message.
    fn names_the_cause(&self, report: &Report) -> bool {
        let Case { name, words, finding, .. } = self.case;
        let Some((rule, host, call)) = finding else { return report.to_string().contains(words) };
        report.to_json()["findings"].as_array().unwrap().iter().any(|found| {
            let fields = ["rule", "host", "program", "call"].map(|key| found[key].as_str());
            let message = found["message"].as_str().unwrap();
            fields == [rule.name(), host, name, call].map(Some)
                && [name, call, words].iter().all(|part| message.contains(part))
        })
    }

    fn is_caught(&self, faults: Value) -> Result<(), String> {
        let scenario = self.scenario(faults);
        let run = |seed| scenario.clone().with_seed(seed).simulate().unwrap();
        catch(|seed| Some(run(seed)).filter(|it| !it.passed()), |it| self.names_the_cause(it))
    }

    fn sweep(&self, faults: Value, seeds: u64, shrinks: bool) -> Results {
        let (scenario, seeds) = (self.scenario(faults), seeds.to_string().parse().unwrap());
        Search::new(&scenario).shrinks(shrinks).sweep(seeds, None).unwrap()
    }

    fn passes(&self, faults: Value, seeds: u64) -> Result<(), String> {
        let results = self.sweep(faults, seeds, false);
        if results.passed && results.runs == seeds { Ok(()) } else { Err(results.to_string()) }
    }
}

/// The one quirk that must be named comes only to a program that is about it.
fn timing(case: &Case) -> Value {
    let mut timing = json!({ "type": "timing" });
    if case.quirks.contains(&Quirk::LateCmError) {
        timing["quirks"] = Quirk::ALL.iter().map(ToString::to_string).collect();
    }
    json!([timing])
}

#[test]
#[ignore = "needs gcc, libibverbs-dev and librdmacm-dev"]
fn each_broken_program_is_caught_and_a_finding_names_the_process_and_the_call() {
    check_each(C, |case| Binary::build(case, false).is_caught(timing(case)));
}

#[test]
#[ignore = "needs gcc, libibverbs-dev and librdmacm-dev"]
fn a_race_shows_under_its_own_quirk_and_never_without_timing() {
    check_each(C.iter().filter(|case| !case.quirks.is_empty()), |case| {
        let binary = Binary::build(case, false);
        binary.passes(json!([]), FEW_SEEDS)?;
        let alone = |quirk| json!([{ "type": "timing", "quirks": [format!("{quirk}")] }]);
        case.quirks.iter().try_for_each(|quirk| binary.is_caught(alone(quirk)))
    });
}

#[test]
#[ignore = "needs gcc, libibverbs-dev and librdmacm-dev"]
fn each_fixed_program_passes() {
    let number = |text: String| text.parse().expect("the number of seeds must be a number");
    let seeds = env::var(SEEDS_VARIABLE).map_or(FEW_SEEDS, number);
    check_each(C, |case| Binary::build(case, true).passes(timing(case), seeds));
}

#[test]
#[ignore = "needs gcc, libibverbs-dev and librdmacm-dev"]
fn a_race_shrinks_to_a_decision_or_two_and_its_file_replays_it() {
    let binary = Binary::build(C.iter().find(|case| case.name == "arm_race").unwrap(), false);
    let results = binary.sweep(timing(&binary.case), SEEDS_TO_CATCH, true);
    let [failure] = &results.failures[..] else { panic!("it has one mistake: {results}") };
    let shrunk = failure.shrunk.as_ref().unwrap_or_else(|| panic!("{results}"));
    assert!((1..=2).contains(&shrunk.size) && shrunk.size < shrunk.original_size, "{results}");

    let file = binary.folder.path().join("shrunk.json");
    fs::write(&file, shrunk.file()).unwrap();
    let scenario = Scenario::load(&file).unwrap();
    let report = scenario.simulate().unwrap();
    assert!(!report.passed() && binary.names_the_cause(&report), "{report}");
    assert_eq!(scenario.simulate().unwrap().to_json(), report.to_json());
    let hits = report.to_json()["faults"]["timing1"]["hits"].as_u64();
    assert_eq!(hits, Some(shrunk.size as u64), "{}", shrunk.file());
    assert!(scenario.without_faults().simulate().unwrap().passed());
}
