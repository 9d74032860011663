//! Results as JUnit XML, for CI.

use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use verbsim_scenarios::search::Results;
use verbsim_scenarios::{Report, printable, printable_lines};

use crate::exit::Stop;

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
        let status = match report.failures().first() {
            Some(first) => {
                failure(NonSuccessKind::Failure, first.lines().next().unwrap_or_default(), account)
            }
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
