//! What pairs are judged by, and how the test of one alone is put into words.

use crate::commands::diagnose::search::retest::{Alone, Bar, Losses};
use crate::commands::diagnose::search::{Cluster, Pair, Setup, retest};
use crate::io::text;
use crate::model::{PairFigures, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    Bandwidth,
    Loss,
    Latency,
}

/// The test alone of a pair that was not normal in it.
#[derive(Clone, Copy)]
pub enum Testimony {
    Bandwidth(Alone),
    Loss(Losses),
    Latency(Alone),
}

impl Metric {
    /// A figure above zero, which is greater the worse the pair did.
    pub fn of(self, setup: &Setup, pair: &PairFigures) -> f64 {
        match self {
            Self::Bandwidth => setup.convert(pair.typical_gb_per_s()),
            Self::Loss => 1.0 + pair.retransmissions.unwrap_or(0) as f64,
            Self::Latency => pair.latency_us,
        }
    }

    pub fn test(
        self,
        cluster: &mut dyn Cluster,
        pair: Pair,
        controls: &[Pair],
        bar: Bar,
    ) -> Result<Option<Testimony>> {
        Ok(match self {
            Self::Bandwidth => {
                retest::alone(pair, controls, bar, |pair| Ok(cluster.transfers(&[pair])?[0].median_us))?
                    .map(Testimony::Bandwidth)
            }
            Self::Loss => retest::losses_alone(pair, controls, |pair| Ok(cluster.transfers(&[pair])?[0]))?
                .map(Testimony::Loss),
            Self::Latency => retest::alone(pair, controls, bar, |pair| Ok(cluster.latency_us(&[pair])?[0]))?
                .map(Testimony::Latency),
        })
    }
}

impl Testimony {
    pub fn confirms(self, bar: Bar) -> bool {
        match self {
            Self::Bandwidth(alone) | Self::Latency(alone) => alone.is_slow(bar),
            Self::Loss(losses) => losses.is_lossy(),
        }
    }

    pub fn complaint(self) -> &'static str {
        if let Self::Loss(_) = self { "loses packets" } else { "is slow" }
    }

    /// The share of its bandwidth that a ring loses to this pair, if its other links take `held_back_us`.
    pub fn shortfall(self, held_back_us: f64) -> Option<f64> {
        let [control_us, suspect_us] = match self {
            Self::Bandwidth(alone) => [alone.control_us, alone.suspect_us],
            Self::Loss(losses) => [losses.control_us, losses.suspect_us].map(|us| us / losses.turns as f64),
            Self::Latency(_) => return None,
        };
        Some((1.0 - control_us.max(held_back_us) / suspect_us).max(0.0))
    }

    pub fn words(self, setup: &Setup, (from, to): Pair, class: &str) -> String {
        let way = format!("from rank {from} to rank {to}");
        match self {
            Self::Bandwidth(alone) => format!(
                "tested alone, the bandwidth {way} was {}, or {} of the {} of normal pairs {class}",
                setup.rate(alone.suspect_us),
                text::percent(alone.control_us / alone.suspect_us),
                setup.rate(alone.control_us)
            ),
            Self::Loss(losses) => format!(
                "tested alone, the messages {way} needed {} retransmissions, in {} of {} turns, against {} for \
                 normal pairs {class}",
                losses.suspect, losses.lossy_turns, losses.turns, losses.controls
            ),
            Self::Latency(alone) => format!(
                "tested alone, the latency {way} was {}, against {} for normal pairs {class}",
                text::time(alone.suspect_us),
                text::time(alone.control_us)
            ),
        }
    }
}
