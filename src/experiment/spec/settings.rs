//! The flags of `run`, which are also the keys of a config.

use super::param::{OtherFlags, ParamSettings};
use super::sweep::SweepSettings;
use super::{JobSettings, MethodSettings};
use crate::job::launcher::LaunchFlags;

#[derive(Clone, Debug, Default, clap::Args, serde::Serialize, serde::Deserialize)]
#[command(about = None, long_about = None)]
pub struct Settings {
    #[command(flatten)]
    #[serde(flatten)]
    pub job: JobSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub sweep: SweepSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub method: MethodSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub launch: LaunchFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub param: ParamSettings,
    #[command(flatten)]
    pub other: OtherFlags,
    /// Whether the command line has PARAM's spellings, which the parsed flags do not show.
    #[arg(skip)]
    pub typed_for_param: bool,
}

impl Settings {
    /// These flags over a config file's settings. A flag also drops the settings that it is an
    /// alternative to.
    pub fn over(self, mut file: Self) -> Self {
        let (given, sweep) = (&self.sweep, &mut file.sweep);
        if given.is_range() {
            sweep.size = None;
        }
        if given.size.is_some() {
            (sweep.begin, sweep.end) = (None, None);
        }
        if given.size.is_some() || given.factor.or(given.step).is_some() {
            (sweep.factor, sweep.step) = (None, None);
        }
        if given.timing.is_some() || given.blocking.is_some() {
            (sweep.timing, sweep.blocking) = (None, None);
        }
        if given.group_size.or(given.group_stride).is_some() || given.groups.is_some() {
            (sweep.group_size, sweep.group_stride, sweep.groups) = (None, None, None);
        }
        if given.collective.is_some() {
            sweep.pt2pt = None;
        }
        if given.skew.or(given.expert_skew).is_some() {
            (sweep.splits, sweep.skew, sweep.expert_skew) = (None, None, None);
        }
        if self.param.in_split.is_some() || self.param.out_split.is_some() {
            (sweep.splits, sweep.skew) = (None, None);
        }
        if given.skew.or(given.expert_skew).is_some() || given.splits.is_some() {
            (file.param.in_split, file.param.out_split) = (None, None);
        }
        if self.method.iters.is_some() || self.method.duration.is_some() {
            (file.method.iters, file.method.duration) = (None, None);
        }
        Self {
            job: self.job.or(file.job),
            sweep: self.sweep.or(file.sweep),
            method: self.method.or(file.method),
            launch: self.launch.or(file.launch),
            param: self.param.or(file.param),
            other: self.other.or(file.other),
            typed_for_param: self.typed_for_param,
        }
    }
}
