//! Verdicts as JUnit XML, which CI systems show as tests.

use quick_junit::{NonSuccessKind, TestCaseStatus};

use super::{Gate, Judged, Verdict, notes};
use crate::model::Error;
use crate::results::render::junit::Suite;

const SUITE: Suite = Suite("gate");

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
        SUITE.test(&cases.name(index), status, verdict.name(), &message)
    };
    let incomplete = (1..).zip(notes::incomplete(gate)).map(|(number, message)| {
        SUITE.test(&format!("incomplete report {number}"), failure(), "incomplete", &message)
    });
    SUITE.document(gate.cases.iter().enumerate().map(of_case).chain(incomplete))
}

/// The record of a gate that reached no verdict.
pub fn error(error: &Error) -> String {
    SUITE.document([SUITE.test(
        "gate",
        TestCaseStatus::non_success(NonSuccessKind::Error),
        "error",
        &error.to_string(),
    )])
}
