//! Acceptance limits, for tests that have no baseline.

use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};
use toml::Value;

use super::setup::located;
use super::values::size_value;
use crate::backend::BackendKind;
use crate::experiment::sweep::Point;
use crate::model::{Case, CaseResult, Collective, DataPath, Network, Placement, Report, Size, Skipped};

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
    /// The path that the data must take.
    #[serde(deserialize_with = "named", skip_serializing_if = "Option::is_none")]
    network: Option<Network>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu_direct: Option<bool>,
    /// The only interfaces or adapters that may carry it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    devices: Vec<String>,
    /// The flags chose other cases than its own, so it may cover none.
    #[serde(skip)]
    is_left_out: bool,
}

/// Returns whether the limits hold. One that was tested on nothing does not.
pub fn apply_limits(limits: &[Limit], points: &[Point], report: &mut Report) -> bool {
    let mut failures = Vec::new();
    for (number, limit) in (1..).zip(limits) {
        let covered = Vec::from_iter(report.results.iter().filter(|result| limit.covers(result)));
        failures.extend(covered.iter().flat_map(|result| limit.failures(result)));
        let backends =
            report.backends.iter().filter(|each| covered.iter().any(|result| result.backend == each.name));
        failures.extend(backends.filter_map(|each| limit.path_failure(&each.name, &each.path)));
        let skipped = report.skipped.iter().find(|skipped| limit.misses(skipped));
        let is_local = |(case, size): &&(Case, Size)| {
            limit.takes(case.collective.name(), size.bytes)
                && (case.ranks == 1 || case.collective.has_data() && case.bus_factor() == 0.0)
        };
        let local = points.iter().flat_map(|point| &point.collective).find(is_local);
        let flaw = match (skipped, local) {
            (Some(Skipped { backend, collective, reason, .. }), _) => {
                format!("covers {collective} on {backend}, which was skipped: {reason}")
            }
            _ if covered.is_empty() && limit.is_left_out && limits.iter().any(|other| !other.is_left_out) => {
                report
                    .warnings
                    .push(format!("the flags left out the cases of limit {number} of the config").into());
                continue;
            }
            _ if covered.is_empty() => "covers no measured case".to_owned(),
            (_, Some((case, _))) => format!("covers {case}, in which nothing crossed between ranks"),
            _ => continue,
        };
        failures.push(format!("limit {number} of the config {flaw}"));
    }
    report.limit_failures.extend(failures);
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
        if figures.is_empty() && self.required_path().is_empty()
            || figures.iter().any(|figure| !figure.is_normal() || *figure < 0.0)
        {
            return Some(
                "give min_busbw_gb_per_s, min_sustained_busbw_gb_per_s, max_latency_us or max_p99_latency_us, as a number above 0, or else network, gpu_direct or devices",
            );
        }
        (self.max_size.is_some() && self.min_size > self.max_size).then_some("min_size is above max_size")
    }

    /// Notes whether the flags, which gave these backends, collectives or sizes, leave it no case.
    pub(super) fn narrow(
        &mut self,
        backends: Option<&[BackendKind]>,
        collectives: Option<&[Collective]>,
        sizes: Option<&[(Collective, u64)]>,
    ) {
        self.is_left_out = backends.zip(self.backend).is_some_and(|(all, own)| !all.contains(&own))
            || collectives.zip(self.collective).is_some_and(|(all, own)| !all.contains(&own))
            || sizes.is_some_and(|all| {
                let mut own = all
                    .iter()
                    .filter(|(collective, _)| self.collective.is_none_or(|own| own == *collective))
                    .peekable();
                own.peek().is_some() && !own.any(|&(_, bytes)| self.takes_size(bytes))
            });
    }

    fn required_path(&self) -> Vec<String> {
        let network = self.network.map(|network| format!("network = {network}"));
        let direct = self.gpu_direct.map(|direct| format!("gpu_direct = {direct}"));
        let devices = (!self.devices.is_empty()).then(|| format!("devices = {}", self.devices.join(",")));
        [network, direct, devices].into_iter().flatten().collect()
    }

    /// A path that is not known misses what is required of it.
    fn path_failure(&self, backend: &str, path: &DataPath) -> Option<String> {
        let is_allowed =
            !path.devices.is_empty() && path.devices.iter().all(|name| self.devices.contains(name));
        let holds = self.network.is_none_or(|network| path.network == Some(network))
            && self.gpu_direct.is_none_or(|direct| path.gpu_direct == Some(direct))
            && (self.devices.is_empty() || is_allowed);
        let taken = path.name().unwrap_or_else(|| "no network that is known".to_owned());
        (!holds).then(|| {
            format!("{backend} used {taken}, and the limit requires {}", self.required_path().join(", "))
        })
    }

    fn takes_size(&self, bytes: u64) -> bool {
        (self.min_size.unwrap_or(0)..=self.max_size.unwrap_or(u64::MAX)).contains(&bytes)
    }

    fn takes(&self, collective: &str, bytes: u64) -> bool {
        self.collective.is_none_or(|own| own.name() == collective) && self.takes_size(bytes)
    }

    /// Sizes are compared as requested, so that rounding cannot move a case out of its range.
    fn covers(&self, result: &CaseResult) -> bool {
        self.backend.is_none_or(|own| own.name == result.backend)
            && self.takes(&result.collective.to_string(), result.requested_bytes)
    }

    /// An in-place form that no library has is not missed, so that `--placement both` can have limits.
    fn misses(&self, skipped: &Skipped) -> bool {
        let exists = skipped.placement != Some(Placement::In)
            || skipped.collective.parse().is_ok_and(Collective::can_be_in_place);
        exists
            && self.backend.is_none_or(|own| own.name == skipped.backend)
            && self.takes(&skipped.collective, skipped.bytes.unwrap_or(0))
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

/// Reads a size as a flag would.
fn sized<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    Option::<Value>::deserialize(deserializer)?
        .as_ref()
        .map(size_value)
        .transpose()
        .map_err(serde::de::Error::custom)
}

/// Reads a name as a flag would.
fn named<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Option::<String>::deserialize(deserializer)?
        .map(|name| name.parse())
        .transpose()
        .map_err(serde::de::Error::custom)
}
