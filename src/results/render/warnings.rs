//! Each warning once, however many cases and launches gave it.

use crate::io::text;
use crate::model::{CaseResult, Report, Warning, grouped};

/// The warnings of launches that each have a name, which is empty if there is only one.
pub fn once(launches: &[(&str, &Report)]) -> Vec<String> {
    let of_launch = |(index, &(_, report)): (usize, &(&str, &'_ Report))| {
        let general = report.warnings.iter().map(|warning| (warning.clone(), None));
        let particular = results(report).flat_map(|result| {
            result.warnings.iter().map(move |warning| (warning.clone(), Some(case_name(result))))
        });
        let mentions =
            general.chain(particular).map(|(warning, case)| Mention { launch: index, warning, case });
        Vec::from_iter(mentions)
    };
    let mentions = launches.iter().enumerate().flat_map(of_launch);
    let line = |mentions: Vec<Mention>| {
        let first = &mentions[0];
        let by_launch = grouped(mentions.iter().map(|mention| (mention.launch, mention)));
        let is_general = by_launch.iter().all(|(&launch, mentions)| {
            mentions.iter().any(|each| each.case.is_none())
                || mentions.len() == results(launches[launch].1).count()
        });
        let mut scope = Vec::new();
        if !is_general {
            scope.push(text::some_of(mentions.iter().filter_map(|mention| mention.case.as_ref())));
        }
        if by_launch.len() < launches.len() {
            scope.push(format!("{} of {}", by_launch.len(), text::count(launches.len(), "launch")));
        }
        if mentions.iter().any(|mention| mention.warning.to_string() != first.warning.to_string()) {
            scope.push(format!("the figures are of the first of {}", mentions.len()));
        }
        let names = text::distinct(by_launch.keys().map(|&launch| launches[launch].0));
        let everyone = launches.iter().all(|(name, _)| names.contains(name));
        let who = if everyone { String::new() } else { format!("{}: ", text::some_of(names)) };
        let scope = if scope.is_empty() { String::new() } else { format!(" ({})", scope.join("; ")) };
        format!("{who}{}{scope}", first.warning)
    };
    grouped(mentions.map(|mention| (mention.warning.topic(), mention))).into_values().map(line).collect()
}

struct Mention {
    launch: usize,
    warning: Warning,
    /// This is `None` for a warning about the whole launch.
    case: Option<String>,
}

fn results(report: &Report) -> impl Iterator<Item = &CaseResult> {
    report.results.iter().chain(&report.unfinished)
}

fn case_name(result: &CaseResult) -> String {
    format!("{} {} {}", result.backend, result.collective, text::size(result.bytes))
}
