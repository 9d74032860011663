//! Results as JUnit XML, for CI.

use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use crate::{printable, printable_lines};

/// A test suite. XML cannot hold every character, so all text comes in through its methods.
#[derive(Debug)]
pub struct Suite(TestSuite);

/// How a test case ended.
#[derive(Debug, Clone, Copy)]
pub enum Status<'a> {
    /// It passed.
    Passed,
    /// It failed, for the reason on this line.
    Failed(&'a str),
    /// It never came to a verdict, for the reason on this line.
    Unfinished(&'a str),
}

impl Suite {
    /// An empty one.
    pub fn new(name: &str) -> Self {
        Self(TestSuite::new(printable(name)))
    }

    /// Adds a test case, with all that there is to say of it and the wall-clock time that it took.
    pub fn add(
        &mut self,
        class: &str,
        name: &str,
        status: Status<'_>,
        text: &str,
        time: Option<Duration>,
    ) {
        let mut case = TestCase::new(printable(name), TestCaseStatus::success());
        case.set_classname(printable(class)).time = time;
        let failure = |kind, message| {
            let mut status = TestCaseStatus::non_success(kind);
            status.set_message(printable(message)).set_description(printable_lines(text));
            status
        };
        match status {
            Status::Passed if text.is_empty() => {}
            Status::Passed => case.system_out = Some(printable_lines(text).into()),
            Status::Failed(why) => case.status = failure(NonSuccessKind::Failure, why),
            Status::Unfinished(why) => case.status = failure(NonSuccessKind::Error, why),
        }
        self.0.add_test_case(case);
    }

    /// States a figure of the whole suite.
    pub fn set(&mut self, property: &str, value: u64) {
        self.0.add_property((property.to_owned(), value.to_string()));
    }

    /// The whole file.
    pub fn into_xml(self) -> String {
        let xml = quick_junit::Report::new("verbsim").add_test_suite(self.0).to_string();
        xml.expect("the text is UTF-8, and goes to memory")
    }
}
