//! Verdicts as JUnit XML, which CI systems show as tests.

use super::{Facets, Gate, Judged, Verdict, text};
use crate::model::Error;

enum Ending {
    Passed,
    /// An element such as `failure`, and its type.
    Marked(&'static str, &'static str),
}

struct TestCase {
    name: String,
    ending: Ending,
    message: String,
}

/// One test per case and per incomplete report. An inconclusive case that does not fail is skipped.
pub fn verdicts(gate: &Gate) -> String {
    let facets = Facets::of(&super::cases(gate), &gate.rules.ignored);
    let test = |judged: &Judged| TestCase {
        name: facets.case_name(judged.case),
        ending: match judged.verdict {
            verdict if gate.fails(verdict) => Ending::Marked("failure", verdict.name()),
            Verdict::Inconclusive => Ending::Marked("skipped", judged.verdict.name()),
            _ => Ending::Passed,
        },
        message: match super::change(judged).zip(super::interval(judged)) {
            Some((change, interval)) => {
                let (verdict, metric) = (judged.verdict, gate.rules.metric);
                format!("{verdict}: {metric} {change} ({interval}), from {}", super::launches(judged))
            }
            None => "missing from the candidate".to_owned(),
        },
    };
    let incomplete = (1..).zip(super::incomplete(gate)).map(|(number, message)| TestCase {
        name: format!("incomplete report {number}"),
        ending: Ending::Marked("failure", "incomplete"),
        message,
    });
    suite(&gate.cases.iter().map(test).chain(incomplete).collect::<Vec<_>>())
}

/// The record of a gate that reached no verdict.
pub fn error(error: &Error) -> String {
    suite(&[TestCase {
        name: "gate".into(),
        ending: Ending::Marked("error", "error"),
        message: error.to_string(),
    }])
}

fn suite(tests: &[TestCase]) -> String {
    let count = |wanted| {
        tests.iter().filter(|test| matches!(test.ending, Ending::Marked(mark, _) if mark == wanted)).count()
    };
    let [failures, errors, skipped] = ["failure", "error", "skipped"].map(count);
    let totals =
        format!(r#"tests="{}" failures="{failures}" errors="{errors}" skipped="{skipped}""#, tests.len());
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    xml += &format!("<testsuites {totals}>\n  <testsuite name=\"collbench gate\" {totals}>\n");
    for test in tests {
        let message = escaped(&test.message);
        xml += &format!("    <testcase classname=\"collbench.gate\" name=\"{}\">", escaped(&test.name));
        xml += &match test.ending {
            Ending::Passed => format!("<system-out>{message}</system-out>"),
            Ending::Marked(mark, kind) => {
                format!(r#"<{mark} type="{kind}" message="{message}">{message}</{mark}>"#)
            }
        };
        xml += "</testcase>\n";
    }
    xml + "  </testsuite>\n</testsuites>\n"
}

fn escaped(text: &str) -> String {
    let allowed = text::plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    allowed.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
