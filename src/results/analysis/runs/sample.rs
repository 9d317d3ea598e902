//! One test on many sets of hosts, and what it can show of them.

use indexmap::IndexMap;

use super::digest::Run;
use crate::model::FindingKind;

/// Of two sets of hosts that differ, either may be the odd one.
pub const FEWEST_SETS: usize = 3;
/// A single run that is this many times slower than its like needs no second one.
pub const PLAIN_FACTOR: f64 = 1.5;
/// A sweep that ends this many times below the others is set apart, so that it does not cut them all short.
pub const SHORT: u64 = 16;

#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub run: &'a Run,
    pub gb_per_s: f64,
}

impl Sample<'_> {
    /// Other work can only slow a run, so the best one shows what its hosts can do.
    pub fn best(samples: &[Self]) -> f64 {
        samples.iter().map(|sample| sample.gb_per_s).fold(0.0, f64::max)
    }
}

pub struct Test<'a> {
    /// As in `all_reduce on 16 ranks`.
    pub name: String,
    pub sets: IndexMap<Vec<&'a str>, Vec<Sample<'a>>>,
}

/// What one test has against some hosts.
pub struct Charge<'a> {
    pub kind: FindingKind,
    pub hosts: Vec<&'a str>,
    pub groups: Vec<Vec<&'a str>>,
    pub test: String,
    pub sentence: String,
    /// Their bandwidth over that of their like.
    pub share: f64,
    pub runs: Vec<&'a Run>,
    /// Whether it is enough for a fault.
    pub is_sure: bool,
}

impl<'a> Test<'a> {
    pub fn charge(
        &self,
        kind: FindingKind,
        hosts: Vec<&'a str>,
        sentence: String,
        share: f64,
        runs: Vec<&'a Run>,
    ) -> Charge<'a> {
        Charge {
            kind,
            hosts,
            groups: Vec::new(),
            test: self.name.clone(),
            sentence,
            share,
            runs,
            is_sure: false,
        }
    }
}

impl Charge<'_> {
    pub fn sure(self, is_sure: bool) -> Self {
        Self { is_sure, ..self }
    }
}
