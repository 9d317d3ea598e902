//! A diagnosis as JUnit XML, with one test for each host.

use quick_junit::{NonSuccessKind, TestCaseStatus};

use crate::model::{Diagnosis, Finding, Report, Severity, Status};
use crate::results::analysis::verdict;
use crate::results::render::faults::ending;
use crate::results::render::junit::Suite;

pub fn verdicts(report: &Report) -> String {
    let (suite, blank) = (Suite("diagnose"), Diagnosis::default());
    let diagnosis = report.diagnosis.as_ref().unwrap_or(&blank);
    let (findings, is_over) = (verdict::findings(report), report.status == Status::Complete);
    let with_backend =
        |words: String| Vec::from_iter([words].into_iter().chain(verdict::measured_on(report))).join("; ");
    let failure = || TestCaseStatus::non_success(NonSuccessKind::Failure);
    let hosts = verdict::hosts(report).into_iter().map(|host| {
        let is_its =
            |each: &&Finding| each.severity == Severity::Fault && each.hosts.iter().any(|name| name == host);
        let lines = Vec::from_iter(findings.iter().filter(is_its).map(|each| each.message.as_str()));
        match (lines.is_empty(), is_over) {
            (false, _) => suite.test(host, failure(), "suspect", &with_backend(lines.join(". "))),
            (true, true) => suite.test(
                host,
                TestCaseStatus::success(),
                "passed",
                &with_backend("no fault was found".to_owned()),
            ),
            (true, false) => {
                suite.test(host, TestCaseStatus::skipped(), "unfinished", "the tests did not end")
            }
        }
    });
    let doubts = (1..).zip(&diagnosis.doubts).map(|(number, doubt)| {
        suite.test(&format!("doubt {number}"), TestCaseStatus::skipped(), "doubt", doubt)
    });
    let error = ending(report)
        .map(|why| suite.test("the run", TestCaseStatus::non_success(NonSuccessKind::Error), "error", &why));
    suite.document(hosts.chain(doubts).chain(error))
}
