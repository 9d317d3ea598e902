//! Findings on a page, the same way for every command.

use super::document::Page;
use crate::io::text;
use crate::model::{Finding, FindingKind, Severity, grouped};

/// More findings of one kind would push the other kinds off the screen.
const MOST_OF_A_KIND: usize = 3;
/// Only the worst findings' advice is on the screen.
const MOST_STEPS: usize = 3;

/// Whether it must be read before the verdict's figures.
pub fn is_alarming(finding: &Finding) -> bool {
    finding.severity == Severity::Fault || finding.kind == FindingKind::SlowPath
}

/// Adds one line for each finding, worst first. Faults and slow paths go above the verdict, and the rest
/// below what it has.
pub fn add(page: &mut Page, findings: &[Finding]) {
    let mut kinds = grouped(findings.iter().map(|finding| (finding.order(), finding)));
    kinds.sort_keys();
    let (mut faults, mut others) = (Vec::new(), Vec::new());
    let advice =
        || kinds.values().flatten().filter_map(|finding| Some((finding.severity, finding.next.as_ref()?)));
    let worst = findings.iter().map(|finding| finding.severity).min();
    let urgent =
        text::distinct(advice().filter(|(severity, _)| Some(*severity) == worst).map(|(_, next)| next));
    let steps = text::distinct(advice().map(|(_, next)| next));
    let (first, later) = steps.split_at(urgent.len().min(MOST_STEPS));
    page.next.lines(first);
    page.details.section("What else to try", later);
    for ((_, kind), alike) in kinds {
        let (label, lines) = (label(kind), if is_alarming(alike[0]) { &mut faults } else { &mut others });
        let (shown, rest) = alike.split_at(alike.len().min(MOST_OF_A_KIND));
        lines.extend(shown.iter().map(|finding| format!("{label}: {}", finding.message)));
        if !rest.is_empty() {
            lines.push(format!("{label}: {} more, which --details lists", rest.len()));
            page.details.section(label, alike.iter().map(|finding| &finding.message));
        }
    }
    page.faults.lines(faults);
    page.verdict.lines(others);
}

pub fn label(kind: FindingKind) -> &'static str {
    match kind {
        FindingKind::WrongData => "WRONG DATA",
        FindingKind::AbsentRank => "Absent rank",
        FindingKind::MismatchedCall => "Mismatched call",
        FindingKind::FailedRun => "Failed run",
        FindingKind::OneRank => "One rank",
        FindingKind::SlowPath => "Slow path",
        FindingKind::SlowHost => "Slow host",
        FindingKind::SlowPair => "Slow pair",
        FindingKind::LateRank => "Late rank",
        FindingKind::SlowTransfer => "Slow transfer",
        FindingKind::BelowLinkRate => "Below link rate",
        FindingKind::MissedLimit => "Missed limit",
        FindingKind::HostGroups => "Host groups",
        FindingKind::HostOrder => "Host order",
        FindingKind::Congestion => "Congestion",
        FindingKind::Doubt => "Doubt",
        FindingKind::Cliff => "Cliff",
        FindingKind::Scaling => "Scaling",
        FindingKind::Difference => "Difference",
        FindingKind::NotChecked => "Not checked",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_come_first_and_one_kind_cannot_fill_the_screen() {
        let mut findings = vec![Finding::new(Severity::Note, FindingKind::Cliff, "at 1 MiB")];
        findings.extend(
            ["a", "b", "c", "d"].map(|host| Finding::new(Severity::Fault, FindingKind::SlowHost, host)),
        );
        findings.push(Finding::new(Severity::Fault, FindingKind::WrongData, "x.log"));
        let mut page = Page::default();
        page.verdict.lines(["FAIL"]);
        add(&mut page, &findings);
        assert_eq!(
            page.into_document(true).text_within(None),
            "WRONG DATA: x.log\nSlow host: a\nSlow host: b\nSlow host: c\nSlow host: 1 more, which --details lists\n\n\
             FAIL\n\nCliff: at 1 MiB\n\nSlow host\n  a\n  b\n  c\n  d\n"
        );
    }
}
