//! Results as JUnit XML, for CI.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use verbsim_scenarios::search::Results;
use verbsim_scenarios::{Report, printable, printable_lines};

use crate::exit::Stop;
use crate::output;

/// A test suite. XML cannot hold every character, so all text comes in through its methods.
pub struct Suite(TestSuite);

impl Suite {
    pub fn new(name: &str) -> Self {
        Self(TestSuite::new(printable(name)))
    }

    /// A search, with a test case for each cause.
    pub fn of_search(results: &Results) -> Self {
        let shard = results.sweep.as_ref().and_then(|sweep| sweep.shard);
        let shard = shard.map(|shard| format!(" (shard {shard})")).unwrap_or_default();
        let mut suite = Self::new(&format!("{}{shard}", results.name));
        let mut add = |name: &str, kind: Option<NonSuccessKind>, text: String| {
            let status = kind.map_or_else(TestCaseStatus::success, |it| failure(it, name, &text));
            suite.0.add_test_case(case(&results.name, name, status));
        };
        for found in &results.failures {
            add(&found.cause, Some(NonSuccessKind::Failure), found.to_string());
        }
        if results.interrupted {
            add("the search was interrupted", Some(NonSuccessKind::Error), results.to_string());
        } else if results.passed {
            add("every run passed", None, String::new());
        } else if results.failures.is_empty() {
            add("a fault never fired", Some(NonSuccessKind::Failure), results.to_string());
        }
        suite.0.add_property(("runs".to_owned(), results.runs.to_string()));
        suite
    }

    /// Adds a test case for one run. `origin` is where its scenario came from.
    pub fn add_run(&mut self, origin: &str, report: &Report, account: &str, time: Duration) {
        let kind = match report.failures() {
            [_] if report.is_interrupted() => NonSuccessKind::Error,
            _ => NonSuccessKind::Failure,
        };
        let status = match report.failures().first() {
            Some(first) => failure(kind, first.lines().next().unwrap_or_default(), account),
            None => TestCaseStatus::success(),
        };
        let mut case = case(origin, report.name(), status);
        if report.passed() {
            case.set_system_out(printable_lines(account));
        }
        case.set_time(time);
        self.0.add_test_case(case);
    }

    pub fn into_xml(self) -> Result<String, Stop> {
        let xml = quick_junit::Report::new("verbsim").add_test_suite(self.0).to_string();
        xml.map_err(|why| Stop::Failed(why.to_string()))
    }
}

/// Replaces older results by an error, which stays if the command never gets to write its own.
/// Any other file is left alone, since nothing has yet checked that it is not an input.
pub fn retire(path: &Path) {
    if !path.is_file() || output::is_standard_stream(path) || !holds_results(path) {
        return;
    }
    let text = "verbsim is still running, was killed, or stopped with an error; see its output";
    let status = failure(NonSuccessKind::Error, "verbsim did not finish", text);
    let mut suite = Suite::new("verbsim");
    suite.0.add_test_case(case("verbsim", "unfinished", status));
    if suite.into_xml().and_then(|xml| output::write(path, &xml)).is_err() {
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

fn case(class: &str, name: &str, status: TestCaseStatus) -> TestCase {
    let mut case = TestCase::new(printable(name), status);
    case.set_classname(printable(class));
    case
}

fn failure(kind: NonSuccessKind, message: &str, text: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_message(printable(message)).set_description(printable_lines(text));
    status
}
