//! Verdicts as JUnit XML, which CI systems show as tests.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::{Gate, Judged, Verdict, notes, text};
use crate::model::Error;

/// One test per case and per incomplete report. An inconclusive case that does not fail is skipped.
pub fn verdicts(gate: &Gate) -> String {
    let cases = super::cases_of(gate);
    let failure = || TestCaseStatus::non_success(NonSuccessKind::Failure);
    let of_case = |(index, judged): (usize, &Judged)| {
        let (verdict, metric) = (judged.verdict, gate.rules.metric);
        let status = match verdict {
            _ if gate.fails(verdict) => failure(),
            Verdict::Inconclusive => TestCaseStatus::skipped(),
            _ => TestCaseStatus::success(),
        };
        let message = match super::change(judged).zip(super::interval(judged)) {
            Some((change, interval)) => {
                format!("{verdict}: {metric} {change} ({interval}), from {}", super::evidence(judged))
            }
            None => "missing from the candidate".to_owned(),
        };
        test(&cases.name(index), status, verdict.name(), &message)
    };
    let incomplete = (1..).zip(notes::incomplete(gate)).map(|(number, message)| {
        test(&format!("incomplete report {number}"), failure(), "incomplete", &message)
    });
    document(gate.cases.iter().enumerate().map(of_case).chain(incomplete))
}

/// The record of a gate that reached no verdict.
pub fn error(error: &Error) -> String {
    document([test("gate", TestCaseStatus::non_success(NonSuccessKind::Error), "error", &error.to_string())])
}

fn test(name: &str, mut status: TestCaseStatus, kind: &str, message: &str) -> TestCase {
    // XML has no way to write these two characters.
    let allowed = |text| text::plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    let message = allowed(message);
    status.set_type(kind).set_message(&message).set_description(&message);
    let mut test = TestCase::new(allowed(name), status);
    test.set_classname("collbench.gate").set_system_out(message);
    test
}

fn document(tests: impl IntoIterator<Item = TestCase>) -> String {
    let (mut report, mut suite) = (Report::unnamed(), TestSuite::new("collbench gate"));
    suite.add_test_cases(tests);
    let skipped = format!(r#" skipped="{}""#, suite.skipped);
    let xml = report.add_test_suite(suite).to_string().expect("writing to memory cannot fail");
    // Strict JUnit schemas allow this count on a suite, but not on the root.
    xml.replacen(&skipped, "", 1)
}
