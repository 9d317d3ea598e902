//! The methods of IMB, OSU and PARAM, where they depend on the case.

use super::{Chosen, Length, Likeness, Method};
use crate::model::{Case, Collective, Like, mean, median};

/// IMB repeats a case until this many bytes have been sent, within its limits.
const IMB_VOLUME: u64 = 40 << 20;
/// Above this size OSU makes a tenth of its iterations.
const OSU_SMALL_BYTES: u64 = 8192;

impl Likeness {
    /// The figure that the tool prints, from each rank's own mean.
    pub fn statistic(&self, rank_means: &[f64]) -> Option<f64> {
        match self.like? {
            Like::Imb | Like::Osu => Some(mean(rank_means)),
            Like::Param => median(rank_means.iter().copied()),
        }
    }
}

impl Method {
    /// The method of one experiment, given its first collective.
    pub fn for_case(&self, case: Option<&Case>) -> Self {
        let mut method = self.clone();
        let Some((like, case)) = self.like.like.zip(case) else { return method };
        let bytes =
            case.stated_bytes() / if like.prints_share(case.collective) { case.ranks as u64 } else { 1 };
        let (iterations, warmup) = match like {
            Like::Imb => {
                let iterations = (IMB_VOLUME / bytes.max(1)).clamp(1, 1000);
                // It also makes as many calls again, untimed, to see whether they fit its time limit.
                (iterations, 1 + iterations + (iterations / 10).max(iterations.min(10)))
            }
            Like::Osu if case.collective == Collective::Stream => {
                if bytes <= OSU_SMALL_BYTES {
                    (100, 10)
                } else {
                    (20, 2)
                }
            }
            Like::Osu if bytes <= OSU_SMALL_BYTES => (1000, 100),
            Like::Osu => (100, 10),
            Like::Param => (5, 5),
        };
        for chosen in &self.like.chosen_by_like {
            match chosen {
                Chosen::Iters => method.length = Length::Iterations(iterations),
                Chosen::Warmup => method.warmup = warmup,
                Chosen::Timing => method.timing = like.timing(case.collective),
            }
        }
        method
    }
}
