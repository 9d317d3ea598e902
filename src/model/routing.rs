//! Top-k routing of tokens to experts that are not equally popular.

use super::splits::SplitMix;
use super::{DType, Splits};

pub const MOST_EXPERTS: usize = 1 << 20;

/// The experts are dealt to the ranks in blocks. The nth most popular gets a share of 1 / (n + c), which has the long
/// tail of real routers, and the seed decides which expert that is. Every sender has the same preferences.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Routing {
    /// The busiest expert's tokens over the mean.
    pub skew: f64,
    /// One for each rank, if it is not given.
    pub experts: Option<usize>,
    /// The experts that each token visits.
    pub top_k: usize,
    pub seed: u64,
}

pub fn parse_expert_skew(text: &str) -> Result<f64, String> {
    let skew = text.trim().trim_end_matches(['x', '×']).parse().ok();
    skew.filter(|skew| (1.0..=MOST_EXPERTS as f64).contains(skew))
        .ok_or_else(|| "give a factor of at least 1, such as 4; 1 is even load".to_owned())
}

impl Routing {
    pub fn check(&self, ranks: usize) -> Result<(), String> {
        let Self { skew, top_k, .. } = *self;
        let experts = self.experts.unwrap_or(ranks);
        let most = experts as f64 / top_k as f64;
        if !experts.is_multiple_of(ranks) {
            Err(format!("{experts} experts cannot be dealt out to {ranks} ranks; give a multiple of {ranks}"))
        } else if top_k > experts {
            Err(format!("a token cannot visit {top_k} of {experts} experts"))
        } else if skew > most {
            Err(format!(
                "with {top_k} of {experts} experts for each token, one that gets every token has {most} times the \
                 mean; lower the expert skew from {skew}"
            ))
        } else {
            Ok(())
        }
    }

    /// The part of all visits that goes to each rank.
    pub fn shares(&self, ranks: usize) -> Vec<f64> {
        let experts = self.experts.unwrap_or(ranks);
        let weights = |flatness: f64| {
            (0..experts).map(move |nth| flatness / (flatness + nth as f64 * (1.0 - flatness)))
        };
        // The first weight is 1, and their sum rises with the flatness. Every host must get the same bits, so this
        // uses no function of the C library.
        let (mut low, mut high) = (0.0, 1.0);
        for _ in 0..50 {
            let middle = (low + high) / 2.0;
            *(if weights(middle).sum::<f64>() * self.skew < experts as f64 { &mut low } else { &mut high }) =
                middle;
        }
        let (mut weights, mut random) = (Vec::from_iter(weights(high)), SplitMix(self.seed));
        (1..experts).rev().for_each(|last| weights.swap(last, (random.next() % (last as u64 + 1)) as usize));
        let total: f64 = weights.iter().sum();
        weights.chunks(experts / ranks).map(|own| own.iter().sum::<f64>() / total).collect()
    }

    /// Each rank dispatches exactly `visits` copies of tokens, of `width` elements each.
    pub fn splits(&self, ranks: usize, visits: usize, width: usize) -> Splits {
        let before = |sum: &mut f64, share: f64| Some(std::mem::replace(sum, *sum + share));
        let starts = Vec::from_iter(self.shares(ranks).into_iter().scan(0.0, before));
        // Each sender rounds at another point, so that a few tokens each still add up to the shares.
        let start = |from: usize, to: usize| match starts.get(to) {
            Some(start) => visits.min((start * visits as f64 + (from as f64 + 0.5) / ranks as f64) as usize),
            None => visits,
        };
        let count = |from, to| width * (start(from, to + 1) - start(from, to));
        let mut splits = Splits::from_fn(ranks, self.label(), count);
        splits.is_routed = true;
        splits
    }

    /// The elements in a token, which is one element if it has no size.
    pub fn width(token_bytes: Option<u64>, dtype: DType) -> Result<usize, String> {
        match token_bytes.map_or(dtype.size(), |bytes| bytes as usize) {
            bytes @ 1.. if bytes.is_multiple_of(dtype.size()) => Ok(bytes / dtype.size()),
            bytes => Err(format!("a token of {bytes} bytes is no whole number of {dtype} elements")),
        }
    }

    pub fn label(&self) -> String {
        let experts = self.experts.map_or(String::new(), |experts| format!(" of {experts}"));
        format!("expert skew {}{experts} seed {}", self.skew, self.seed)
    }
}

#[test]
fn the_busiest_expert_gets_its_factor_and_no_token_is_lost() {
    for (ranks, skew, visits) in [(8, 1.0, 800), (8, 3.0, 1000), (16, 10.0, 999), (4, 4.0, 7), (64, 2.5, 3)] {
        let routing = Routing { skew, experts: None, top_k: 1, seed: 5 };
        let splits = routing.splits(ranks, visits, 3);
        assert!((0..ranks).all(|rank| splits.sent(rank) == 3 * visits));
        let most = (0..ranks).map(|rank| splits.received(rank)).max().unwrap() / 3;
        assert!((most as f64 - skew * visits as f64).abs() <= 1.0, "{ranks} ranks, skew {skew}: {most}");
    }
    let shares = |seed| Routing { skew: 8.0, experts: Some(64), top_k: 2, seed }.shares(8);
    assert!(shares(0) != shares(1) && shares(0).iter().any(|&share| share > 0.125 && share < 0.5));
    let refusal = Routing { skew: 5.0, experts: Some(8), top_k: 2, seed: 0 }.check(4).unwrap_err();
    assert!(refusal.contains("has 4 times the mean"), "{refusal}");
}
