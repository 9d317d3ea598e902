//! Acceptance limits, for tests that have no baseline.

use serde::Serialize;
use toml::Value;

use super::file::size_value;
use crate::backend::BackendKind;
use crate::model::{CaseResult, Collective};

/// One `[[limits]]` table. It applies to every result that its collective, backend and sizes match.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Limit {
    collective: Option<Collective>,
    backend: Option<BackendKind>,
    min_size: Option<u64>,
    max_size: Option<u64>,
    min_busbw_gb_per_s: Option<f64>,
    max_latency_us: Option<f64>,
}

impl Limit {
    pub(super) fn parse_list(value: Value) -> Result<Vec<Self>, String> {
        let tables = value.as_array().ok_or("write each limit as a [[limits]] table")?;
        let parse =
            |(index, table)| Self::parse(table).map_err(|cause| format!("limit {}: {cause}", index + 1));
        tables.iter().enumerate().map(parse).collect()
    }

    fn parse(table: &Value) -> Result<Self, String> {
        let mut limit = Self::default();
        for (key, value) in table.as_table().ok_or("write it as a [[limits]] table")? {
            let name = || value.as_str().ok_or_else(|| format!("`{key}` must be one name in quotes"));
            let figure = || {
                let figure = value.as_float().or(value.as_integer().map(|whole| whole as f64));
                figure
                    .filter(|figure| figure.is_normal() && *figure > 0.0)
                    .ok_or_else(|| format!("`{key}` must be a number above 0"))
            };
            match key.as_str() {
                "collective" => limit.collective = Some(name()?.parse()?),
                "backend" => limit.backend = Some(name()?.parse()?),
                "min_size" => limit.min_size = Some(size_value(value)?),
                "max_size" => limit.max_size = Some(size_value(value)?),
                "min_busbw_gb_per_s" => limit.min_busbw_gb_per_s = Some(figure()?),
                "max_latency_us" => limit.max_latency_us = Some(figure()?),
                _ => {
                    return Err(format!(
                        "unknown key {key:?}; the keys are collective, backend, min_size, max_size, \
                         min_busbw_gb_per_s and max_latency_us"
                    ));
                }
            }
        }
        if limit.min_busbw_gb_per_s.or(limit.max_latency_us).is_none() {
            return Err("give min_busbw_gb_per_s or max_latency_us".to_owned());
        }
        if limit.max_size.is_some() && limit.min_size > limit.max_size {
            return Err("min_size is above max_size".to_owned());
        }
        Ok(limit)
    }

    /// Sizes are compared as requested, so that rounding cannot move a case out of its range.
    pub fn covers(&self, result: &CaseResult) -> bool {
        let sizes = self.min_size.unwrap_or(0)..=self.max_size.unwrap_or(u64::MAX);
        self.collective.is_none_or(|collective| result.collective == collective.into())
            && self.backend.is_none_or(|backend| backend.name == result.backend)
            && sizes.contains(&result.requested_bytes)
    }

    /// How a covered result misses this limit. A figure that was not measured misses it.
    pub fn failures(&self, result: &CaseResult) -> Vec<String> {
        let case = format!("{} {} {} B", result.backend, result.collective, result.bytes);
        let mut failures = Vec::new();
        match (self.min_busbw_gb_per_s, result.busbw_gb_per_s) {
            (Some(least), Some(busbw)) if busbw < least => {
                failures.push(format!("{case}: busbw {busbw:.4} GB/s is below the limit of {least} GB/s"));
            }
            (Some(least), None) => failures.push(format!("{case}: has no busbw to hold to {least} GB/s")),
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
