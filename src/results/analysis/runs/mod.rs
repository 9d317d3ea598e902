//! What any number of benchmark runs say of a cluster. `explain` asks here, and so does `run` as it ends.

mod cells;
mod cliffs;
mod contests;
pub mod copies;
mod coverage;
mod digest;
mod faults;
mod hosts;
pub mod links;
mod pairs;
mod sample;
mod scaling;
mod shared;

pub use cells::{Cell, of as cells};
use coverage::{Coverage, Judged};
pub use digest::Run;
pub use faults::{share, wrong_cases};
pub use hosts::Racks;
pub use pairs::PairTable;
pub use scaling::Series;

use crate::model::{Finding, Report};

pub struct Analysis<'a> {
    /// The worst first.
    pub findings: Vec<Finding>,
    /// Further cliffs, breaks in scaling and unexplained gaps. Only the largest of each is among `findings`.
    pub lesser: Vec<Finding>,
    /// The share of the links' rate, if it is not low.
    pub link_share: Option<String>,
    /// That the groups of runs are alike, if they are.
    pub likeness: Option<String>,
    pub checked: Vec<String>,
    pub pair_tables: Vec<PairTable<'a>>,
    pub series: Vec<Series<'a>>,
}

impl<'a> Analysis<'a> {
    /// The cells are those of the runs, and `link_gb_per_s` is what one host can send.
    pub fn new(
        runs: &'a [Run],
        cells: &'a [Cell<'a>],
        link_gb_per_s: Option<f64>,
        racks: Option<&Racks>,
    ) -> Self {
        let (hosts, series) = (hosts::judge(runs, cells, racks), scaling::series(cells));
        let (share, best) = (links::judge(cells, link_gb_per_s), contests::best(cells, &hosts.findings));
        let has_scaling = series.iter().any(|series| series.steps.len() > 2);
        let judged = Judged { hosts: hosts.compared.len(), has_link_share: share.is_some(), has_scaling };
        let coverage = Coverage::of(runs, &judged);
        let (link_share, low) = share.map_or((None, None), |share| match share.finding {
            None => (Some(share.sentence), None),
            low => (None, low),
        });
        let mut findings = [faults::failures(runs), hosts.findings, faults::stated(runs)].concat();
        let difference = best.clone().and_then(Result::ok);
        let single = [faults::wrong_data(runs), faults::one_rank(runs), low, difference, coverage.finding()];
        findings.extend(single.into_iter().flatten());
        let mut lesser = Vec::new();
        for found in [contests::unexplained(cells), cliffs::find(cells), scaling::find(&series)] {
            let (count, mut found) = (found.len(), found.into_iter());
            findings.extend(found.next().map(|first| match count {
                1 => first,
                _ => Finding { message: format!("(1 of {count}) {}", first.message), ..first },
            }));
            lesser.extend(found);
        }
        findings.sort_by_key(Finding::order);
        let (likeness, checked) = (best.and_then(Result::err), coverage.checked);
        Self { findings, lesser, link_share, likeness, checked, pair_tables: hosts.tables, series }
    }
}

/// What one launch shows by itself, besides what its report has already.
pub fn of_launch(report: &Report) -> Vec<Finding> {
    cliffs::find(&cells(&[Run::of(report)]))
}

#[test]
fn a_launch_ends_with_its_own_cliff_unless_it_was_disturbed() {
    use crate::model::{CaseResult, Collective, Latency};
    let result = |(bytes, us): (u64, f64)| CaseResult {
        latency_us: Latency { p50: Some(us), ..Latency::default() },
        ..CaseResult::new("mpi", Collective::AllReduce.into(), bytes)
    };
    let results = [(1024, 10.0), (2048, 90.0), (4096, 20.0), (8192, 30.0)].map(result).to_vec();
    let mut report = Report { results, ..Report::new("run", 4) };
    let messages = Vec::from_iter(of_launch(&report).into_iter().map(|finding| finding.message));
    assert_eq!(
        messages,
        ["all_reduce on 4 ranks is slow at 2 KiB: 2 KiB takes 90.0 µs, where 4 KiB takes 20.0 µs"]
    );
    report.results[1].disturbed = true;
    assert_eq!(of_launch(&report), []);
}
