//! The test cases that a command's results are in JUnit XML.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use verbsim_scenarios::Report;
use verbsim_scenarios::search::Results;
use verbsim_view::{Status, Suite};

use crate::output;

/// A search, with a test case for each cause.
pub fn of_search(results: &Results) -> String {
    let shard = results.sweep.as_ref().and_then(|sweep| sweep.shard);
    let shard = shard.map(|shard| format!(" (shard {shard})")).unwrap_or_default();
    let mut suite = Suite::new(&format!("{}{shard}", results.name));
    let mut add =
        |name: &str, status, text: &str| suite.add(&results.name, name, status, text, None);
    for found in &results.failures {
        add(&found.cause, Status::Failed(&found.cause), &found.to_string());
    }
    let (stopped, unfired) = ("the search was interrupted", "a fault never fired");
    if results.interrupted {
        add(stopped, Status::Unfinished(stopped), &results.to_string());
    } else if results.passed {
        add("every run passed", Status::Passed, "");
    } else if results.failures.is_empty() {
        add(unfired, Status::Failed(unfired), &results.to_string());
    }
    suite.set("runs", results.runs);
    suite.into_xml()
}

pub fn status(report: &Report) -> Status<'_> {
    match report.failures() {
        [] => Status::Passed,
        [only] if report.is_interrupted() => Status::Unfinished(only),
        [first, ..] => Status::Failed(first.lines().next().unwrap_or_default()),
    }
}

/// Replaces older results by an error, which stays if the command never gets to write its own.
/// Any other file is left alone, since nothing has yet checked that it is not an input.
pub fn retire(path: &Path) {
    if !path.is_file() || output::is_standard_stream(path) || !holds_results(path) {
        return;
    }
    let text = "verbsim is still running, was killed, or stopped with an error; see its output";
    let mut suite = Suite::new("verbsim");
    suite.add("verbsim", "unfinished", Status::Unfinished("verbsim did not finish"), text, None);
    if output::write(path, &suite.into_xml()).is_err() {
        // Emptying it takes no room. If even that fails, the command will refuse the file.
        let _ = File::create(path);
    }
}

fn holds_results(path: &Path) -> bool {
    let mut start = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(1024).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    start.starts_with('<') && start.contains("<testsuite")
}
