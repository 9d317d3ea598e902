//! The test of one outlier alone, and how slow it must be there.

use statrs::distribution::{ContinuousCDF, Normal};

use super::{Setup, Transfer, median, quantile};
use crate::model::Result;
use crate::results::analysis::pairs::{LEAST_FACTOR, screen};

const FEWEST_TURNS: usize = 3;
const MOST_TURNS: usize = 5;
/// Packets are lost by chance, so it takes more turns to see them lost several times.
const MOST_LOSS_TURNS: usize = 10;
/// Tests alone run one after another, so each kind is bounded.
pub const MOST_RETESTS: usize = 256;
/// However widely a class varies, what is this many times slower is tested.
pub const GREATEST_FACTOR: f64 = 2.0;
/// The chance that the slowest of a healthy class passes the bar, whatever the size of the class.
const FALSE_ALARM_CHANCE: f64 = 0.002;
/// Placement on cores and sockets alone changes a latency by this much.
const LEAST_EXTRA_LATENCY_US: f64 = 50.0;

/// The least slowdown in bandwidth that can be named. Within a host, the cores that two ranks happen
/// to run on change the rate of a copy by more than a mild fault does, and more so if they can share one.
pub fn mildest_bar(setup: &Setup, same_host: bool) -> Bar {
    let unless_given = match (same_host && setup.on_cpu, setup.crowded) {
        (true, true) => Bar::times(2.0 * GREATEST_FACTOR),
        (true, false) => Bar::times(GREATEST_FACTOR),
        (false, _) => Bar::MILDEST,
    };
    setup.link_factor.map_or(unless_given, Bar::times)
}

pub fn latency_bar(setup: &Setup) -> Bar {
    Bar {
        factor: 2.0 * setup.link_factor.unwrap_or(GREATEST_FACTOR),
        least_excess_us: LEAST_EXTRA_LATENCY_US,
    }
}

/// When a time counts as slow beside a normal one.
#[derive(Clone, Copy)]
pub struct Bar {
    pub factor: f64,
    pub least_excess_us: f64,
}

impl Bar {
    pub const MILDEST: Self = Self::times(LEAST_FACTOR);

    pub const fn times(factor: f64) -> Self {
        Self { factor, least_excess_us: 0.0 }
    }

    /// The bar that the slowest of these figures would seldom pass by their spread alone. The spread
    /// is that of the faster half, which neither faults nor other work on the hosts can widen.
    pub fn from_spread(figures: Vec<f64>) -> Self {
        const QUARTILE_IN_DEVIATIONS: f64 = 0.6745;
        if figures.len() < 8 {
            return Self::MILDEST;
        }
        let deviations = -Normal::standard().inverse_cdf(FALSE_ALARM_CHANCE / figures.len() as f64);
        let spread = median(figures.clone()) / quantile(figures, 0.25);
        Self::times(spread.powf(deviations / QUARTILE_IN_DEVIATIONS).clamp(LEAST_FACTOR, GREATEST_FACTOR))
    }

    pub fn above(self, normal_us: f64) -> f64 {
        (self.factor * normal_us).max(normal_us + self.least_excess_us)
    }

    /// The survey is noisier than a test alone, so a little less than the bar earns that test.
    pub fn screen(self) -> Self {
        Self { factor: screen(self.factor), least_excess_us: 0.6 * self.least_excess_us }
    }
}

/// The turns of an outlier that was not normal when tested alone.
#[derive(Clone, Copy, Debug)]
pub struct Alone {
    pub suspect_us: f64,
    pub control_us: f64,
    best_us: f64,
    /// The slowest turn of the controls but one.
    slow_control_us: f64,
}

impl Alone {
    /// Whether even its best turn was slow, and outside what the controls did.
    pub fn is_slow(self, bar: Bar) -> bool {
        self.best_us >= bar.above(self.control_us).max(self.slow_control_us)
    }
}

/// Times the suspect in turns with the controls, so that a busy spell touches both. `None` means
/// that it was normal, which is stricter than not being slow.
pub fn alone<T: Copy>(
    suspect: T,
    controls: &[T],
    bar: Bar,
    mut time_us: impl FnMut(T) -> Result<f64>,
) -> Result<Option<Alone>> {
    // A lenient bar must not make a slow suspect pass for normal.
    let normal = Bar { factor: LEAST_FACTOR.min(bar.factor), ..bar }.screen();
    let (mut own, mut others) = (Vec::new(), Vec::new());
    for &control in controls.iter().cycle().take(MOST_TURNS) {
        own.push(time_us(suspect)?);
        others.push(time_us(control)?);
        let normal_us = normal.above(median(others.clone()));
        if own.len() > 1 && 2 * own.iter().filter(|&&us| us < normal_us).count() > own.len() {
            return Ok(None);
        }
        let is_plain = quantile(own.clone(), 0.0) >= bar.above(quantile(others.clone(), 1.0));
        if own.len() >= FEWEST_TURNS && is_plain {
            break;
        }
    }
    Ok(Some(Alone {
        best_us: quantile(own.clone(), 0.0),
        suspect_us: median(own),
        slow_control_us: quantile(others.clone(), 0.75),
        control_us: median(others),
    }))
}

/// What a pair and its controls had to send again, over the same number of turns.
#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    pub turns: usize,
    pub lossy_turns: usize,
    pub suspect: u64,
    pub controls: u64,
    /// The sums of the turns' mean times, which count the waits for what was lost.
    pub suspect_us: f64,
    pub control_us: f64,
}

impl Losses {
    fn stands_out(self) -> bool {
        self.lossy_turns > 1 && self.suspect > 5 * self.controls
    }

    pub fn is_lossy(self) -> bool {
        self.stands_out() && self.lossy_turns >= FEWEST_TURNS && self.suspect >= 10
    }
}

/// Like [`alone`], for retransmissions.
pub fn losses_alone<T: Copy>(
    suspect: T,
    controls: &[T],
    mut transfer: impl FnMut(T) -> Result<Transfer>,
) -> Result<Option<Losses>> {
    let mut losses = Losses::default();
    for &control in controls.iter().cycle().take(MOST_LOSS_TURNS) {
        let (own, other) = (transfer(suspect)?, transfer(control)?);
        losses.turns += 1;
        losses.lossy_turns += usize::from(own.retransmissions > Some(0));
        losses.suspect += own.retransmissions.unwrap_or(0);
        losses.controls += other.retransmissions.unwrap_or(0);
        losses.suspect_us += own.mean_us;
        losses.control_us += other.mean_us;
        if losses.is_lossy() || losses.turns >= FEWEST_TURNS && losses.suspect <= losses.controls {
            break;
        }
    }
    Ok(losses.stands_out().then_some(losses))
}

/// Up to three controls, from the median and the quartiles of those that are normal.
pub fn controls<T: Copy>(mut normal: Vec<(T, f64)>) -> Vec<T> {
    let Some(last) = normal.len().checked_sub(1) else { return Vec::new() };
    let places = super::text::distinct([last / 2, last / 4, (3 * last).div_ceil(4)]);
    places.into_iter().map(|at| normal.select_nth_unstable_by(at, |a, b| a.1.total_cmp(&b.1)).1.0).collect()
}

pub fn untested(count: usize, what: &str) -> String {
    format!(
        "{count} more {what} stood out but were not tested alone, so a fault may be among them; run again on a quiet cluster, after fixing any that are named"
    )
}
