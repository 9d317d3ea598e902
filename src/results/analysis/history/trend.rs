//! Each case over time, and its lasting changes.

use super::changes::{Levels, lasting_changes};
use super::{History, Night};
use crate::model::{CaseResult, Result};
use crate::results::analysis::rules::{FALSE_ALARM_RATE, Rules};

pub struct Trend<'a> {
    pub rules: &'a Rules,
    pub history: History<'a>,
    pub cases: Vec<CaseTrend<'a>>,
    /// Cases that lack the metric, such as a barrier's bandwidth.
    pub unmeasured: Vec<(&'a CaseResult, usize)>,
}

pub struct CaseTrend<'a> {
    pub variant: String,
    /// There is at least one.
    pub nights: Vec<Night<'a>>,
    /// Its levels are on the scale of log cost, and its nights are indices into `nights`.
    pub levels: Levels,
}

impl<'a> CaseTrend<'a> {
    /// The latest result, and its world size.
    pub fn case(&self) -> (&'a CaseResult, usize) {
        self.nights[self.nights.len() - 1].entries[0].case()
    }
}

impl<'a> Trend<'a> {
    pub fn new(history: History<'a>, rules: &'a Rules) -> Result<Self> {
        let (mut cases, mut unmeasured) = (Vec::new(), Vec::new());
        for series in history.cases(rules)?.into_iter().flatten() {
            match history.nights(&series.entries, rules, usize::MAX) {
                nights if nights.is_empty() => unmeasured.push(series.entries[0].case()),
                nights => {
                    cases.push(CaseTrend { variant: series.variant, nights, levels: Levels::default() })
                }
            }
        }
        let chance = FALSE_ALARM_RATE / cases.len() as f64;
        for case in &mut cases {
            let values: Vec<_> = case.nights.iter().map(|night| rules.metric.log_cost(night.value)).collect();
            case.levels = lasting_changes(&values, rules.least_shift(), chance);
        }
        Ok(Self { rules, history, cases, unmeasured })
    }
}
