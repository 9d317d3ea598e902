//! One result as another tool printed it.

use std::ops::RangeInclusive;

use super::log::Figure;
use crate::model::{CaseResult, Latency, Mode, OverlapResult, WrongData};

#[derive(Clone, Debug)]
pub struct Row {
    /// Its backend, collective, size and bandwidths are settled last.
    pub result: CaseResult,
    /// The tool's own algorithm and bus bandwidths, which show whether our bus factor is its one.
    pub bandwidths: Option<(RangeInclusive<f64>, Figure)>,
    /// Set if the row is no result.
    pub wrong: Option<Box<WrongData>>,
}

impl Row {
    /// A time that was printed as 0 is below the tool's resolution, and so unknown.
    pub fn new(bytes: u64, mean_us: f64) -> Self {
        let mut result = CaseResult::new("", "".to_owned().into(), bytes);
        result.latency_us = if mean_us > 0.0 { Latency::mean_only(mean_us) } else { Latency::default() };
        Self { result, bandwidths: None, wrong: None }
    }

    /// A row of a windowed test, from whichever of its two rates has more digits.
    pub fn of_stream(bytes: u64, mb_per_s: Figure, messages_per_s: Option<Figure>) -> Self {
        let in_messages = |megabyte: f64| (bytes > 0).then(|| mb_per_s.scaled(megabyte / bytes as f64));
        let agrees = |rate: &Figure| {
            messages_per_s.is_none_or(|other| {
                (rate.value - other.value).abs() <= 1.01 * (rate.rounding + other.rounding)
            })
        };
        // Early versions of IMB have megabytes of 2^20 bytes.
        let from_bandwidth = [1e6, 1048576.0].into_iter().filter_map(in_messages).find(agrees);
        let rate =
            from_bandwidth.into_iter().chain(messages_per_s).min_by(|a, b| a.rounding.total_cmp(&b.rounding));
        let mut row = Self::new(bytes, 0.0);
        if let Some(rate) = rate.filter(|rate| rate.value > 0.0) {
            row.result.messages_per_s = Some(rate.value);
            row.warn_if_coarse(rate);
        }
        row
    }

    /// For a time that was worked out from this rate.
    pub fn warn_if_coarse(&mut self, rate: Figure) {
        if rate.value > 0.0 && rate.value < 50.0 * rate.rounding {
            self.result
                .warnings
                .push("the printed rate has so few digits that the time may be over 2% off".into());
        }
    }

    pub fn set_busbw(&mut self, time_us: Figure, busbw: Option<Figure>) {
        let (kilobytes, time_us) = (self.result.bytes as f64 / 1e3, time_us.range());
        self.bandwidths = busbw.map(|busbw| (kilobytes / time_us.end()..=kilobytes / time_us.start(), busbw));
    }

    /// Marks the row as a non-blocking test's, whose mean is of the collective alone.
    pub fn add_overlap(&mut self, compute_us: f64, together_us: f64) {
        let result = &mut self.result;
        result.mode = Mode::Overlap;
        result.warnings.push("the mean is of the non-blocking collective alone, without the compute".into());
        result.overlap =
            result.latency_us.mean.and_then(|us| OverlapResult::new(us, compute_us, together_us));
    }

    /// What the algorithm and bus bandwidths may have been, unless they are too coarse to tell anything.
    pub fn telling_bandwidths(&self) -> Option<(RangeInclusive<f64>, RangeInclusive<f64>)> {
        let (algbw, busbw) = self.bandwidths.as_ref().filter(|(_, bus)| bus.value > 10.0 * bus.rounding)?;
        Some((algbw.clone(), busbw.range()))
    }

    pub fn fits_bus_factor(&self, factor: f64) -> Option<bool> {
        const SLACK: f64 = 1.002;
        let (algbw, busbw) = self.telling_bandwidths()?;
        Some(algbw.start() * factor <= busbw.end() * SLACK && algbw.end() * factor * SLACK >= *busbw.start())
    }
}
