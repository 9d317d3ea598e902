//! JUnit XML, which CI systems show as tests.

use quick_junit::{Report, TestCase, TestCaseStatus, TestSuite};

use crate::io::text;

/// The tests of one collbench command.
#[derive(Clone, Copy)]
pub struct Suite(pub &'static str);

impl Suite {
    pub fn test(self, name: &str, mut status: TestCaseStatus, kind: &str, message: &str) -> TestCase {
        // XML has no way to write these two characters.
        let allowed = |text| text::plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        let message = allowed(message);
        status.set_type(kind).set_message(&message).set_description(&message);
        let mut test = TestCase::new(allowed(name), status);
        test.set_classname(format!("collbench.{}", self.0)).set_system_out(message);
        test
    }

    pub fn document(self, tests: impl IntoIterator<Item = TestCase>) -> String {
        let (mut report, mut suite) = (Report::unnamed(), TestSuite::new(format!("collbench {}", self.0)));
        suite.add_test_cases(tests);
        let skipped = format!(r#" skipped="{}""#, suite.skipped);
        let xml = report.add_test_suite(suite).to_string().expect("writing to memory cannot fail");
        // Strict JUnit schemas allow this count on a suite, but not on the root.
        xml.replacen(&skipped, "", 1)
    }
}
