//! Acceptance limits, for tests that have no baseline.

use serde::{Deserialize, Serialize};

use super::file::{named, sized};
use super::setup::located;
use crate::backend::BackendKind;
use crate::model::{CaseResult, Collective, Report};

/// One `[[limits]]` table. It applies to every result that its collective, backend and sizes match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[limits]] table")]
pub struct Limit {
    #[serde(deserialize_with = "named")]
    collective: Option<Collective>,
    #[serde(deserialize_with = "named")]
    backend: Option<BackendKind>,
    #[serde(deserialize_with = "sized")]
    min_size: Option<u64>,
    #[serde(deserialize_with = "sized")]
    max_size: Option<u64>,
    min_busbw_gb_per_s: Option<f64>,
    max_latency_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    min_sustained_busbw_gb_per_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_p99_latency_us: Option<f64>,
}

/// Returns whether the limits hold. They fail if none covers a result, as they could not otherwise.
pub fn apply_limits(limits: &[Limit], report: &mut Report) -> bool {
    let mut idle = 0;
    for (index, limit) in limits.iter().enumerate() {
        let covered: Vec<_> = report.results.iter().filter(|result| limit.covers(result)).collect();
        report.limit_failures.extend(covered.iter().flat_map(|result| limit.failures(result)));
        if covered.is_empty() {
            report.warnings.push(format!("limit {} of the config covers no measured case", index + 1));
            idle += 1;
        }
    }
    if idle > 0 && idle == limits.len() {
        report.limit_failures.push("no limit of the config covers any measured case".to_owned());
    }
    report.limit_failures.is_empty()
}

impl Limit {
    /// Gives a Python file the name that the config's own `backend` gets.
    pub(super) fn locate(&mut self, folder: &std::path::Path) {
        self.backend = self.backend.map(|backend| located(backend.name, folder).parse().unwrap_or(backend));
    }

    /// What makes this limit one that nothing could be held to.
    pub(super) fn flaw(&self) -> Option<&'static str> {
        let figures = [
            self.min_busbw_gb_per_s,
            self.max_latency_us,
            self.min_sustained_busbw_gb_per_s,
            self.max_p99_latency_us,
        ];
        let figures = Vec::from_iter(figures.into_iter().flatten());
        if figures.is_empty() || figures.iter().any(|figure| !figure.is_normal() || *figure < 0.0) {
            return Some(
                "give min_busbw_gb_per_s, min_sustained_busbw_gb_per_s, max_latency_us or max_p99_latency_us, as a number above 0",
            );
        }
        (self.max_size.is_some() && self.min_size > self.max_size).then_some("min_size is above max_size")
    }

    /// Sizes are compared as requested, so that rounding cannot move a case out of its range.
    fn covers(&self, result: &CaseResult) -> bool {
        let sizes = self.min_size.unwrap_or(0)..=self.max_size.unwrap_or(u64::MAX);
        self.collective.is_none_or(|collective| result.collective == collective.into())
            && self.backend.is_none_or(|backend| backend.name == result.backend)
            && sizes.contains(&result.requested_bytes)
    }

    /// How a covered result misses this limit. A figure that was not measured misses it.
    fn failures(&self, result: &CaseResult) -> Vec<String> {
        let case = format!("{} {} {} B", result.backend, result.collective, result.bytes);
        let mut failures = Vec::new();
        for (name, least, busbw) in [
            ("busbw", self.min_busbw_gb_per_s, result.busbw_gb_per_s),
            ("sustained busbw", self.min_sustained_busbw_gb_per_s, result.sustained_busbw_gb_per_s),
        ] {
            match (least, busbw) {
                (Some(least), Some(busbw)) if busbw < least => {
                    failures
                        .push(format!("{case}: {name} {busbw:.4} GB/s is below the limit of {least} GB/s"));
                }
                (Some(least), None) => {
                    failures.push(format!("{case}: has no {name} to hold to {least} GB/s"))
                }
                _ => {}
            }
        }
        match (self.max_p99_latency_us, result.latency_us.p99) {
            (Some(most), Some(p99)) if p99 > most => {
                failures.push(format!("{case}: p99 latency {p99:.3} us is above the limit of {most} us"));
            }
            (Some(most), None) => failures.push(format!(
                "{case}: has no p99 latency to hold to {most} us; that needs isolated timing, without --like"
            )),
            _ => {}
        }
        if let (Some(most), Some(latency)) = (self.max_latency_us, result.latency_us.typical())
            && latency > most
        {
            failures.push(format!("{case}: latency {latency:.3} us is above the limit of {most} us"));
        }
        failures
    }
}
