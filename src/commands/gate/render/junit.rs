//! Verdicts as JUnit XML, which CI systems show as tests.

use quick_junit::{NonSuccessKind, TestCaseStatus};

use super::{Gate, Judged, Verdict, notes};
use crate::commands::gate::judge::Outcome;
use crate::model::Error;
use crate::results::render::junit::Suite;

const SUITE: Suite = Suite("gate");

/// One test per case and per fault. A case with no verdict is an error, and an undecided one is skipped.
pub fn verdicts(gate: &Gate) -> String {
    let cases = super::cases_of(gate);
    let failure = || TestCaseStatus::non_success(NonSuccessKind::Failure);
    let of_case = |(index, judged): (usize, &Judged)| {
        let (verdict, metric) = (judged.verdict, gate.rules.metric);
        let status = match verdict {
            _ if gate.fails(judged) => failure(),
            _ if judged.no_verdict.is_some() => TestCaseStatus::non_success(NonSuccessKind::Error),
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
    let incomplete = (1..).zip(gate.incomplete().map(notes::unfinished)).map(|(number, message)| {
        SUITE.test(&format!("incomplete report {number}"), failure(), "incomplete", &message)
    });
    let whole = match gate.outcome() {
        Outcome::WrongData => Some(failure()),
        Outcome::Failed => gate.missed_limits().next().map(|_| failure()),
        Outcome::NoVerdict if gate.cases.is_empty() => {
            Some(TestCaseStatus::non_success(NonSuccessKind::Error))
        }
        Outcome::NoVerdict | Outcome::Passed => None,
    };
    let message = [super::summary::faults(gate), vec![super::headline(gate)]].concat().join(" ");
    let whole = whole.map(|status| SUITE.test("gate", status, gate.outcome().name(), &message));
    SUITE.document(whole.into_iter().chain(gate.cases.iter().enumerate().map(of_case)).chain(incomplete))
}

/// The record of a gate that could not judge.
pub fn error(error: &Error) -> String {
    SUITE.document([SUITE.test(
        "gate",
        TestCaseStatus::non_success(NonSuccessKind::Error),
        "error",
        &error.to_string(),
    )])
}
