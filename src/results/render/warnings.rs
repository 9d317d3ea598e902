//! Each warning once, however many cases and launches gave it.

use crate::io::text;
use crate::model::{CaseResult, Report, grouped};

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
        if mentions.iter().any(|mention| mention.warning != first.warning) {
            scope.push(format!("the figures are of the first of {}", mentions.len()));
        }
        let names = text::distinct(by_launch.keys().map(|&launch| launches[launch].0));
        let everyone = launches.iter().all(|(name, _)| names.contains(name));
        let who = if everyone { String::new() } else { format!("{}: ", text::some_of(names)) };
        let scope = if scope.is_empty() { String::new() } else { format!(" ({})", scope.join("; ")) };
        format!("{who}{}{scope}", first.warning)
    };
    grouped(mentions.map(|mention| (wording(&mention.warning), mention))).into_values().map(line).collect()
}

struct Mention {
    launch: usize,
    warning: String,
    /// This is `None` for a warning about the whole launch.
    case: Option<String>,
}

fn results(report: &Report) -> impl Iterator<Item = &CaseResult> {
    report.results.iter().chain(&report.unfinished)
}

fn case_name(result: &CaseResult) -> String {
    format!("{} {} {}", result.backend, result.collective, text::size(result.bytes))
}

/// A warning without its measured figures, which are the numbers that a unit or an `of` follows.
/// Other numbers, such as those of ranks and lines, tell warnings apart.
fn wording(warning: &str) -> String {
    let words: Vec<_> = warning.split(' ').map(|word| word.trim_end_matches([',', ';', '.', ')'])).collect();
    let is_figure = |index: usize| {
        let is_counted =
            ["us", "µs", "ms", "s", "GB/s", "times", "of"].contains(words.get(index + 1).unwrap_or(&""));
        let is_rank = index > 0 && words[index - 1] == "rank";
        let number = words[index].strip_suffix('%').or((is_counted && !is_rank).then_some(words[index]));
        number.is_some_and(|number| number.parse::<f64>().is_ok())
    };
    Vec::from_iter((0..words.len()).filter(|&index| !is_figure(index)).map(|index| words[index])).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_do_not_tell_warnings_apart_and_ranks_and_hosts_do() {
        let late =
            |rank, count, us| wording(&format!("rank {rank} was late in {count} of 100, by {us} us, and"));
        assert_eq!(late(1, 90, 20.5), late(1, 99, 300.0));
        assert_ne!(late(1, 90, 20.5), late(2, 90, 20.5));
        assert_eq!(
            wording("node1 was throttled 40% of the time"),
            wording("node1 was throttled 7% of the time")
        );
        assert_ne!(wording("node1 was throttled"), wording("node2 was throttled"));
    }
}
