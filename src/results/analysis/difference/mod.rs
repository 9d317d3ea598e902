//! Whether two sets of launches differ. `compare`, `gate` and `tune` all ask here, each with its own risk.
//!
//! Noise between launches multiplies times, so the work is done on logarithms. A rank test decides.
//! Few launches can give it no p-value below that of two sides which do not overlap at all, and only
//! there does Student's test say how far apart they are.

mod ranks;
mod student;
#[cfg(test)]
mod tests;

pub use ranks::Shift;
use ranks::{Design, Sample};
use student::Estimate;

use super::evidence::{Reading, Readings};
use crate::model::median;

/// With this many launches a side, one stray launch no longer undoes a rank test. All of them then
/// count, and those that alternated are always paired.
const ENOUGH_LAUNCHES: usize = 12;
/// From this many on, launches that alternated are paired if that halves the noise.
const FEWEST_PAIRS: usize = 7;
/// An outlier within this factor of the other side's launches shows that the two overlap.
const OVERLAP_FACTOR: f64 = 1.25;
/// A coarse clock can give every launch the same figure, so a shift this small is never evidence.
const RESOLUTION: f64 = 0.005;
/// A gap of this factor between all the launches of two sides needs no test.
const PLAIN_GAP: f64 = 10.0;
/// The noise of a case is judged among this many cases around it.
const NEIGHBOURS: usize = 5;

/// How the launches of the two sides lie in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Each launch measured both sides.
    Together,
    /// In order of time, every two launches hold one of each side.
    Alternating,
    /// The sides took turns, but not evenly.
    Mixed,
    /// One side ran after the other, or the times are unknown. A difference may be the host's drift.
    Batches,
}

/// One side's figures over those of a base.
pub struct Difference {
    pub order: Order,
    /// The ways to set the launches against each other, with the best first.
    samples: Vec<Sample>,
    /// It needs two launches on each side.
    estimate: Option<Estimate>,
}

/// What a p-value follows from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Evidence {
    /// The rank test's two-sided p-value.
    p_value: f64,
    estimate: Option<Estimate>,
    /// Whether every launch, or every pair, lies the same way.
    is_unanimous: bool,
    /// Whether all the launches of one side lie tenfold beyond all those of the other.
    pub is_plain: bool,
}

/// The fewest launches on each side from which the rank test can bound a shift at this risk.
pub fn launches_needed(risk: f64) -> usize {
    (1..).find(|&each| Design::Unpaired(each, each).least_p_value() <= risk).expect("the risk is above 0")
}

/// The 95% interval of a typical figure.
pub fn interval(readings: &Readings) -> Option<[f64; 2]> {
    Some(Estimate::of(&logs(readings.without_outliers()))?.interval().map(f64::exp))
}

/// For the same two sides in neighbouring cases, the chance that equal ones would lie as far apart.
/// A few launches often agree by luck, so no case counts as much quieter than its neighbours.
pub fn p_values(cases: &[Evidence]) -> Vec<f64> {
    let p_value = |(index, case): (usize, &Evidence)| {
        let first = index.saturating_sub(NEIGHBOURS / 2).min(cases.len().saturating_sub(NEIGHBOURS));
        let near = cases[first..].iter().take(NEIGHBOURS).filter_map(|near| Some(near.estimate?.variance));
        match case.estimate.zip(median(near)) {
            None => 1.0,
            Some(_) if case.is_plain => 0.0,
            Some((own, usual)) if case.is_unanimous => case.p_value.min(own.p_value(usual / 2.0)),
            Some(_) => case.p_value,
        }
    };
    cases.iter().enumerate().map(p_value).collect()
}

impl Evidence {
    /// A test needs two launches on each side.
    pub fn is_testable(&self) -> bool {
        self.estimate.is_some()
    }
}

impl Difference {
    /// The sides come from separate launches, and each has at least one.
    pub fn new(base: &Readings, other: &Readings) -> Self {
        let (order, pairs) = in_time(base.all(), other.all());
        Self::ordered([base, other], order, pairs)
    }

    /// The sides' launches are numbered alike, so the same launches may have measured both.
    pub fn of_columns(base: &Readings, other: &Readings) -> Self {
        let pairs = base.all().iter().zip(other.all()).map(|(&base, &other)| [base, other]);
        match base.all().len() == other.all().len() && pairs.clone().all(|[a, b]| a.launch == b.launch) {
            true => Self::ordered([base, other], Order::Together, pairs.collect()),
            false => Self::new(base, other),
        }
    }

    /// Each side has one figure from every round.
    pub fn of_rounds(base: &[f64], other: &[f64]) -> Self {
        let side = |figures: &[f64]| {
            Readings::new(figures.iter().copied().enumerate()).timed(|round| Some(round as f64))
        };
        Self::new(&side(base), &side(other))
    }

    fn ordered(sides: [&Readings; 2], order: Order, pairs: Vec<[Reading; 2]>) -> Self {
        let launches = sides[0].all().len().min(sides[1].all().len());
        let counts = |side: usize, reading: &Reading| {
            let others = || sides[1 - side].without_outliers().map(|other| other.value / reading.value);
            let overlaps =
                || others().any(|x| x < OVERLAP_FACTOR) && others().any(|x| x * OVERLAP_FACTOR > 1.0);
            launches >= ENOUGH_LAUNCHES || !reading.is_outlier || overlaps()
        };
        let [base, other] =
            [0, 1].map(|side| logs(sides[side].all().iter().filter(|each| counts(side, each))));
        let pairs = pairs.iter().filter(|[base, other]| counts(0, base) && counts(1, other));
        let differences = Vec::from_iter(pairs.map(|[base, other]| (other.value / base.value).ln()));

        let paired = Estimate::of(&differences);
        let unpaired = Estimate::of(&other).zip(Estimate::of(&base)).map(|(other, base)| other.minus(base));
        let is_paired = paired.zip(unpaired).is_some_and(|(paired, unpaired)| {
            let helps = launches >= FEWEST_PAIRS && 2.0 * paired.variance < unpaired.variance;
            order == Order::Together || launches >= ENOUGH_LAUNCHES || helps
        });
        let has_strays = base.len() + other.len() < sides[0].all().len() + sides[1].all().len();
        let samples = [
            is_paired.then_some(Sample::Paired(differences)),
            Some(Sample::unpaired(base, other)),
            has_strays.then(|| Sample::unpaired(logs(sides[0].all()), logs(sides[1].all()))),
        ];
        let estimate = if is_paired { paired } else { unpaired };
        Self { order, samples: samples.into_iter().flatten().collect(), estimate }
    }

    /// The lowest one-sided p-value and its sample. A later sample counts only with a p-value that
    /// those before it are too small to give.
    fn strongest(&self) -> (f64, &Sample) {
        let (mut strongest, mut reach) = ((1.0, &self.samples[0]), 1.0);
        for sample in &self.samples {
            let (own, _) = sample.p_value(RESOLUTION);
            if own < reach {
                strongest = (own, sample);
            }
            reach = sample.design().least_p_value().min(reach);
        }
        strongest
    }

    /// The first that is large enough for the risk, unless it misses what would be shown at a lower one.
    fn sample(&self, risk: f64) -> &Sample {
        let can_decide = |sample: &&Sample| sample.design().least_p_value() <= risk;
        let first = self.samples.iter().find(can_decide).unwrap_or(&self.samples[0]);
        let (p_value, strongest) = self.strongest();
        if p_value <= risk && first.p_value(RESOLUTION).0 > risk { strongest } else { first }
    }

    /// Whether the test at this risk is one of pairs.
    pub fn is_paired(&self, risk: f64) -> bool {
        matches!(self.sample(risk), Sample::Paired(_))
    }

    /// The logarithm of the ratio. Each bound is wrong with at most this chance, and is infinite if
    /// the launches are too few for the rank test.
    pub fn shift(&self, risk: f64) -> Shift {
        self.sample(risk).shift(risk)
    }

    /// The 95% interval of the ratio.
    pub fn interval(&self) -> Option<[f64; 2]> {
        let estimate = self.estimate?;
        Some(self.sample(0.025).bounds(0.025).unwrap_or_else(|| estimate.interval()).map(f64::exp))
    }

    /// Its p-value is twice the least risk at which [`Self::shift`] rules out that the sides are equal.
    pub fn evidence(&self) -> Evidence {
        let unpaired = self.samples.iter().find(|sample| matches!(sample, Sample::Unpaired { .. }));
        let (least, most) = unpaired.map_or((0.0, 0.0), Sample::span);
        Evidence {
            p_value: (2.0 * self.strongest().0).min(1.0),
            estimate: self.estimate,
            is_unanimous: self.samples[0].p_value(RESOLUTION).1,
            is_plain: least.max(-most) > PLAIN_GAP.ln(),
        }
    }
}

fn logs<'a>(readings: impl IntoIterator<Item = &'a Reading>) -> Vec<f64> {
    readings.into_iter().map(|reading| reading.value.ln()).collect()
}

/// The order of the sides' launches, and their pairs if they alternate.
fn in_time(base: &[Reading], other: &[Reading]) -> (Order, Vec<[Reading; 2]>) {
    let all = base.iter().map(|each| (false, each)).chain(other.iter().map(|each| (true, each)));
    let timed = all.map(|(side, &each)| Some((each.started?, side, each)));
    let Some(mut timed) = timed.collect::<Option<Vec<_>>>() else { return (Order::Batches, Vec::new()) };
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    let pair = |two: &[(f64, bool, Reading)]| match *two {
        [(_, false, base), (_, true, other)] | [(_, true, other), (_, false, base)] => Some([base, other]),
        _ => None,
    };
    let turns = timed.chunk_by(|a, b| a.1 == b.1).count();
    match timed.chunks(2).map(pair).collect() {
        Some(pairs) if turns > 2 => (Order::Alternating, pairs),
        _ if turns > base.len().min(other.len()).max(2) => (Order::Mixed, Vec::new()),
        _ => (Order::Batches, Vec::new()),
    }
}
