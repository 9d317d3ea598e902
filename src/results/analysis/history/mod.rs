//! Launches over time. Those that were made in one batch share that batch's luck, so the unit of
//! evidence here is the batch, which is called a night however often it runs.

mod changes;
mod forecast;
#[cfg(test)]
mod tests;
mod trend;

use std::collections::HashSet;
use std::time::Duration;

pub use changes::{LASTING_NIGHTS, lasting_changes};
pub use forecast::{FEWEST_NIGHTS, Forecast, share_spreads};
pub use trend::{CaseTrend, Trend};

use super::evidence::{Readings, copies};
use super::rules::Rules;
use super::series::{self, CaseSeries, LaunchResult, SavedLaunch};
use super::setup::Aspect;
use crate::io::time;
use crate::io::time::Time;
use crate::model::{Error, Result, Status};

/// A pause of this length always ends a night, unless the user says otherwise.
const LONGEST_NIGHT_GAP: Duration = Duration::from_secs(6 * 3600);
const DAY: Duration = Duration::from_secs(24 * 3600);
/// An accepted time covers a candidate that starts within this many usual pauses of it.
const ACCEPTED_PAUSES: u32 = 3;
/// A first launch that lies far before this many others is a stray, and says nothing of their rhythm.
const STRAY_AMONG: usize = 20;

/// Why a launch is no part of the history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LeftOut {
    Copy,
    WrongData,
    Incomplete,
    Undated,
    AfterCandidate,
}

pub struct Dated<'a> {
    pub launch: &'a SavedLaunch,
    pub started: Time,
    /// Nights are numbered from 0.
    pub night: usize,
}

pub struct History<'a> {
    /// The launches in order of time.
    pub launches: Vec<Dated<'a>>,
    /// The launches of a gate's candidate, without copies. They form one more night.
    pub tonight: Vec<&'a SavedLaunch>,
    pub left_out: Vec<(LeftOut, &'a SavedLaunch)>,
    /// A launch that starts more than this after the one before it begins a new night.
    pub night_gap: Duration,
}

/// What one night measured of one series.
pub struct Night<'a> {
    pub number: usize,
    pub entries: Vec<LaunchResult<'a>>,
    pub readings: Readings,
    /// The typical figure of its launches.
    pub value: f64,
}

impl<'a> History<'a> {
    /// The stored launches may include the candidate's, which then count only as the candidate.
    pub fn new(stored: &'a [SavedLaunch], candidate: &'a [SavedLaunch], night_gap: Option<Duration>) -> Self {
        let are_copies = |launches: &[&SavedLaunch]| copies(launches.iter().map(|launch| &launch.report));
        let is_copy = are_copies(&candidate.iter().chain(stored).collect::<Vec<_>>());
        let is_stored_copy = are_copies(&stored.iter().collect::<Vec<_>>());
        let tonight = candidate.iter().zip(are_copies(&candidate.iter().collect::<Vec<_>>()));
        let tonight: Vec<_> = tonight.filter(|(_, is_copy)| !is_copy).map(|(launch, _)| launch).collect();
        let tonight_started = candidate.iter().filter_map(|launch| time::started(&launch.report)).min();

        let (mut launches, mut left_out) = (Vec::new(), Vec::new());
        for (index, launch) in stored.iter().enumerate() {
            let reason = match time::started(&launch.report) {
                _ if is_stored_copy[index] => LeftOut::Copy,
                _ if is_copy[candidate.len() + index] => continue,
                _ if !launch.report.wrong_data.is_empty() => LeftOut::WrongData,
                _ if launch.report.status != Status::Complete => LeftOut::Incomplete,
                None => LeftOut::Undated,
                Some(started) if tonight_started.is_some_and(|tonight| started >= tonight) => {
                    LeftOut::AfterCandidate
                }
                Some(started) => {
                    launches.push(Dated { launch, started, night: 0 });
                    continue;
                }
            };
            left_out.push((reason, launch));
        }
        launches.sort_by_key(|dated| dated.started);

        let starts: Vec<_> = launches.iter().map(|dated| dated.started).chain(tonight_started).collect();
        let gaps = gaps(&starts);
        let night_gap = night_gap.unwrap_or_else(|| natural_night_gap(gaps.clone()));
        let mut night = 0;
        for (dated, gap) in launches.iter_mut().skip(1).zip(gaps) {
            night += usize::from(gap > night_gap);
            dated.night = night;
        }
        Self { launches, tonight, left_out, night_gap }
    }

    pub fn night_count(&self) -> usize {
        self.launches.last().map_or(0, |dated| dated.night + 1)
    }

    /// How long after an accepted time the first night with the change may start. It is at least a
    /// day, because a date stands for its midnight.
    pub fn accepted_span(&self) -> Duration {
        let nights = self.launches.chunk_by(|a, b| a.night == b.night);
        let mut pauses = gaps(&nights.map(|night| night[0].started).collect::<Vec<_>>());
        pauses.sort();
        pauses.get(pauses.len().saturating_sub(1) / 2).map_or(DAY, |&usual| DAY.max(usual * ACCEPTED_PAUSES))
    }

    /// Refuses a candidate of several nights, whose old launches would hide tonight's figures.
    pub fn check_tonight(&self) -> Result<()> {
        let dated = |launch: &'a SavedLaunch| Some((time::started(&launch.report)?, &launch.origin));
        let mut tonight: Vec<_> = self.tonight.iter().copied().filter_map(dated).collect();
        tonight.sort();
        let later = self.left_out.iter().filter(|(reason, _)| *reason == LeftOut::AfterCandidate);
        let later: Vec<_> = later.filter_map(|(_, launch)| time::started(&launch.report)).collect();
        let pause = |from: Time, to: Time| (to - from).to_std().unwrap_or_default();
        for (&(from, earlier), &(to, next)) in tonight.iter().zip(tonight.iter().skip(1)) {
            let is_night_between = |&time: &Time| pause(from, time).min(pause(time, to)) > self.night_gap;
            if pause(from, to) > self.night_gap.max(LONGEST_NIGHT_GAP) || later.iter().any(is_night_between) {
                let [from, to] = [from, to].map(time::rfc3339);
                return Err(Error::usage(format!(
                    "the candidate spans several nights: {earlier} started at {from} and {next} at {to}; \
                     give --candidate only tonight's reports, or raise --night-gap if they are one batch"
                )));
            }
        }
        Ok(())
    }

    pub fn tonight_started(&self) -> Option<Time> {
        self.tonight.iter().filter_map(|launch| time::started(&launch.report)).min()
    }

    pub fn night_of(&self, entry: &LaunchResult) -> usize {
        self.launches.get(entry.number).map_or(self.night_count(), |dated| dated.night)
    }

    /// When the night's first launch of that series started.
    pub fn started(&self, night: &Night) -> Time {
        self.launches[night.entries[0].number].started
    }

    /// For each case, its series. Tonight's launches are numbered after the stored ones.
    pub fn cases(&self, rules: &Rules) -> Result<Vec<Vec<CaseSeries<'a>>>> {
        let all = self.launches.iter().map(|dated| dated.launch).chain(self.tonight.iter().copied());
        let cases = series::by_case(all.enumerate(), &rules.ignored)?.into_iter();
        Ok(cases
            .map(|case| case.split(|aspect, entries, values| self.run_side_by_side(aspect, entries, values)))
            .collect())
    }

    /// Whether the values are kept up beside each other, and so are separate series. One that takes
    /// the place of another, as in an upgrade, continues its series.
    fn run_side_by_side(&self, aspect: &Aspect, entries: &[LaunchResult], values: &[String]) -> bool {
        // A path that is unknown is no other path.
        let known =
            entries.iter().zip(values).filter(|(_, value)| *aspect != Aspect::Path || !value.is_empty());
        let (nights, values): (Vec<_>, Vec<_>) =
            known.map(|(entry, value)| (self.night_of(entry), value)).unzip();
        let mut switches = (1..values.len()).filter(|&index| values[index] != values[index - 1]);
        let (count, distinct) = (switches.clone().count(), values.iter().collect::<HashSet<_>>().len());
        let night_count = nights.chunk_by(|a, b| a == b).count();
        // A scheduler may hand out many sets of hosts, and each would then have too few nights.
        let has_nights = *aspect != Aspect::Hosts || night_count >= FEWEST_NIGHTS * distinct;
        let keep_recurring = count >= 2 * distinct && 4 * count >= night_count && has_nights;
        let is_deliberate = |night: usize| match aspect {
            Aspect::Variant | Aspect::Path | Aspect::Flag("pages") => true,
            // A setting with ever new values tells jobs apart, and one that changed on an old night is past.
            _ => aspect.is_setting() && night == self.night_count() && 2 * distinct <= night,
        };
        keep_recurring
            || switches.any(|index| nights[index] == nights[index - 1] && is_deliberate(nights[index]))
    }

    /// The nights on which these stored entries have a figure, each from at most `most_launches`.
    pub fn nights(
        &self,
        entries: &[LaunchResult<'a>],
        rules: &Rules,
        most_launches: usize,
    ) -> Vec<Night<'a>> {
        let night = |entries: &[LaunchResult<'a>]| {
            let measured: Vec<_> =
                entries.iter().copied().filter(|entry| rules.figure(entry.result).is_some()).collect();
            let launches = measured.chunk_by(|a, b| a.number == b.number).take(most_launches);
            let entries: Vec<_> = launches.flatten().copied().collect();
            let readings = series::readings(&entries, rules);
            Some(Night {
                number: self.night_of(entries.first()?),
                value: readings.typical()?,
                readings,
                entries,
            })
        };
        entries.chunk_by(|a, b| self.night_of(a) == self.night_of(b)).filter_map(night).collect()
    }
}

fn gaps(starts: &[Time]) -> Vec<Duration> {
    starts.windows(2).map(|pair| (pair[1] - pair[0]).to_std().unwrap_or_default()).collect()
}

/// Takes the gaps in order of time. A few long ones are breaks in the history, and not its rhythm,
/// if they would leave a night that lasts a whole day or only set a stray first launch apart.
fn natural_night_gap(mut gaps: Vec<Duration>) -> Duration {
    if gaps.len() >= STRAY_AMONG && gaps[0] > gaps[1..].iter().sum() {
        gaps.remove(0);
    }
    let night_gap = quarter_of_typical(gaps.clone());
    let nights: Vec<Duration> = gaps.split(|&gap| gap > night_gap).map(|night| night.iter().sum()).collect();
    if nights.len() < FEWEST_NIGHTS && nights.iter().any(|&length| length >= DAY) {
        gaps.retain(|&gap| gap <= night_gap);
    }
    quarter_of_typical(gaps)
}

/// A quarter of the gap in which a typical moment of the history lies. Most of the time passes
/// between batches, whether they are a day or a minute apart and however many launches each has.
fn quarter_of_typical(mut gaps: Vec<Duration>) -> Duration {
    gaps.sort();
    let (half, mut elapsed) = (gaps.iter().sum::<Duration>() / 2, Duration::ZERO);
    let typical = gaps.into_iter().find(|&gap| {
        elapsed += gap;
        elapsed >= half
    });
    (typical.unwrap_or_default() / 4).min(LONGEST_NIGHT_GAP)
}
