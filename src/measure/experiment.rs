//! What the driver needs to know of something that it measures.

use super::{Handles, Method, Pass, Tally};
use crate::backend::Prepared;
use crate::model::{Case, CaseResult, Kernel, Skipped};

/// Work that gives one result on each backend. It displays as the name that messages give it.
pub trait Experiment: std::fmt::Display {
    /// The distinct collectives, each with how often an iteration calls it with no rewrite of its input.
    fn collectives(&self) -> Vec<(&Case, usize)>;
    /// The same collectives as their members make them, where this rank sits some out.
    fn whole_collectives(&self) -> Vec<&Case> {
        self.collectives().into_iter().map(|(case, _)| case).collect()
    }
    fn kernels(&self) -> Vec<Kernel>;

    /// This rank's program for `burst` iterations with no barrier between them.
    fn pass(&self, method: &Method, handles: &Handles, burst: usize) -> Pass;

    /// The result with only what identifies the work. `prepared` has an entry for each collective, or
    /// is empty before they are prepared.
    fn describe(&self, method: &Method, prepared: &[Prepared]) -> CaseResult;
    /// Adds the figures and warnings that follow from the times.
    fn summarise(&self, tally: &Tally, result: &mut CaseResult);

    /// What the report lists as not run on a backend, which may have declined one of the collectives.
    fn skipped(&self, backend: &str, declined: Option<(&Case, &str)>) -> Vec<Skipped>;
}
