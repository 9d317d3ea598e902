//! The plan of a series: each variant in turn, so many times or until their ranking is settled.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Launch, Launched, Plan, Variant, balanced};
use crate::experiment::spec::{Iters, MethodSettings};
use crate::io::{console, text};
use crate::job::relay::Work;
use crate::model::{Report, Result, exit};
use crate::results::analysis::compare::{Comparison, Input};

/// `--repeat auto` asks whether it may stop only after these rounds, since every look risks a false answer.
const LOOKS: [usize; 13] = [4, 6, 10, 16, 24, 36, 54, 80, 120, 180, 270, 400, 600];

pub struct Rounds {
    variants: Vec<Entrant>,
    /// `None` for `--repeat auto`.
    rounds: Option<usize>,
    time_limit: Option<Duration>,
    started: Instant,
    pub reports: Vec<Report>,
    /// The highest exit code so far.
    pub code: u8,
}

struct Entrant {
    variant: Variant,
    work: Work,
    launches: usize,
    has_given_up: bool,
    is_settled: bool,
}

impl Rounds {
    pub fn new(launches: Vec<(Variant, Work)>, method: &MethodSettings) -> Self {
        let entrant =
            |(variant, work)| Entrant { variant, work, launches: 0, has_given_up: false, is_settled: false };
        let (rounds, time_limit) = match method.repeat() {
            Iters::Count(count) => (Some(count as usize), method.time_limit),
            Iters::Auto => (None, Some(method.time_limit())),
        };
        let (variants, time_limit) =
            (launches.into_iter().map(entrant).collect(), time_limit.map(|limit| limit.0));
        Self { variants, rounds, time_limit, started: Instant::now(), reports: Vec::new(), code: exit::DONE }
    }

    /// Rests the variants whose place is known. One that a rival has come close to again is woken.
    fn look(&mut self) {
        let inputs = [Input { path: String::new(), reports: &self.reports }];
        let comparison = Comparison::new(&inputs, &[]);
        let launches =
            comparison.undecided().into_iter().flat_map(|column| &comparison.columns[column].launches);
        let open: Vec<&BTreeMap<_, _>> = text::distinct(launches.map(|(_, report)| &report.variant));
        for each in &mut self.variants {
            each.is_settled = !open.contains(&&each.variant.recorded());
        }
    }
}

impl Plan for Rounds {
    type Key = usize;

    fn round(&mut self, round: usize) -> Result<Vec<(usize, Launch)>> {
        if self.rounds.is_none() && LOOKS.contains(&round) {
            self.look();
        }
        let is_due = |&index: &usize| !self.variants[index].has_given_up && !self.variants[index].is_settled;
        let due = Vec::from_iter(balanced(self.variants.len(), round).filter(is_due));
        if due.is_empty() || round == self.rounds.unwrap_or(LOOKS[LOOKS.len() - 1]) {
            return Ok(Vec::new());
        }
        if let Some(limit) = self.time_limit.filter(|&limit| round > 0 && self.started.elapsed() > limit) {
            let limit = humantime::format_duration(limit);
            console::tell(format_args!("--time-limit {limit} ended the series after round {round}"));
            return Ok(Vec::new());
        }
        let launch = |index: usize| {
            let Entrant { variant, work, .. } = &self.variants[index];
            (index, Launch::Ranks(variant.clone(), work.clone()))
        };
        Ok(due.into_iter().map(launch).collect())
    }

    fn name(&self, &index: &usize) -> String {
        self.variants[index].variant.to_string()
    }

    fn launches_left(&self) -> Option<usize> {
        let going = self.variants.iter().filter(|each| !each.has_given_up);
        self.rounds.map(|rounds| going.map(|each| rounds - each.launches).sum())
    }

    fn record(&mut self, index: usize, Launched { reports, code, failure, .. }: Launched) -> Result<()> {
        let each = &mut self.variants[index];
        each.launches += 1;
        if let Some(failure) = failure {
            each.has_given_up = each.launches == 1 && self.rounds != Some(1);
            let sequel = if each.has_given_up { ", and is not launched again" } else { "" };
            console::tell(format_args!("{} failed{sequel}: {failure}", each.variant));
        }
        self.code = self.code.max(code);
        self.reports.extend(reports);
        Ok(())
    }
}
