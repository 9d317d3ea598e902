//! What `gate` and `trend` share: the flags that say what counts as a change, and their launches.

use std::time::Duration;

use crate::io::text;
use crate::model::{Error, KeyField, Result, parse_duration, parse_percent};
use crate::results::analysis::rules::{Metric, Rules};
use crate::results::analysis::series::SavedLaunch;
use crate::results::import::Loaded;

#[derive(Debug, clap::Args)]
pub struct RuleFlags {
    /// p50, p75, p95, p99, mean, busbw or algbw. Results without percentiles give their mean for p50
    #[arg(long, default_value = "p50")]
    metric: Metric,
    /// The least change that matters
    #[arg(long, default_value = "5%", value_name = "PERCENT", value_parser = parse_threshold)]
    threshold: f64,
    /// Join cases that differ in these fields, such as backend or timing
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    ignore: Vec<KeyField>,
}

#[derive(Debug, clap::Args)]
pub struct NightGap {
    /// Launches that start within this time of each other are one night [default: from the history's own gaps]
    #[arg(long, value_name = "TIME", value_parser = parse_gap)]
    pub night_gap: Option<Duration>,
}

impl RuleFlags {
    pub fn rules(&self) -> Result<Rules> {
        if self.metric.is_bandwidth() && self.threshold >= 1.0 {
            return Err(Error::usage("a bandwidth cannot fall by 100% or more; lower --threshold"));
        }
        let ignored = text::distinct(self.ignore.iter().copied());
        // A median on one side is never set against a mean on the other.
        let by_mean = self.metric == Metric::P50 && ignored.contains(&KeyField::Statistic);
        Ok(Rules {
            metric: if by_mean { Metric::Mean } else { self.metric },
            threshold: self.threshold,
            ignored,
        })
    }
}

/// `0` makes every launch a night of its own.
fn parse_gap(text: &str) -> Result<Duration, String> {
    if ["0", "0s"].contains(&text.trim()) { Ok(Duration::ZERO) } else { parse_duration(text) }
}

/// `5%` and `5` are both 0.05.
fn parse_threshold(text: &str) -> Result<f64, String> {
    parse_percent(text, 0.0..=1e6).map(|percent| percent / 100.0)
}

/// `turn` is their place in the order, where the gate started them.
pub fn launches(loaded: Vec<Loaded>, turn: Option<usize>) -> Vec<SavedLaunch> {
    let of_path = |Loaded { path, reports }| {
        reports.into_iter().map(move |mut report| {
            // Another tool's id is a hash of its output, which two launches that the gate started may share.
            report.launch_id.take_if(|_| turn.is_some() && report.source.is_some());
            let origin = report.file.clone().unwrap_or_else(|| path.display().to_string());
            SavedLaunch { report, origin, turn }
        })
    };
    loaded.into_iter().flat_map(of_path).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_is_a_percentage_and_a_bare_fraction_is_refused() {
        assert_eq!(["5%", "5", " 0.5 %", "0"].map(parse_threshold), [Ok(0.05), Ok(0.05), Ok(0.005), Ok(0.0)]);
        assert_eq!(parse_threshold("0.07"), Err("it is ambiguous; write 7% or 0.07%".into()));
        assert!(["-5%", "nan", "", "x"].into_iter().all(|text| parse_threshold(text).is_err()));
    }
}
