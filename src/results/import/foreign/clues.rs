//! What a file shows of a run without stating it.

use crate::model::Collective;

/// What a file shows of a collective and a number of ranks that it does not state.
#[derive(Clone, Debug, Default)]
pub struct Clues {
    /// The collectives that it cannot be, each with the reason.
    excluded: Vec<(Collective, &'static str)>,
    /// Whether the tool's sizes and bus factors are known well enough to tell the ranks from them.
    pub tell_ranks: bool,
    /// The size over the count's bytes, if every row gives the same.
    pub shares: Option<usize>,
    /// The highest rank that is listed, plus one.
    pub least_ranks: usize,
    /// Every process runs this many ranks; 0 if unknown.
    pub ranks_per_process: usize,
}

impl Clues {
    pub fn exclude(&mut self, reason: &'static str, is_excluded: impl Fn(Collective) -> bool) {
        let new = Collective::ALL.iter().filter(|&&each| is_excluded(each) && self.against(each).is_none());
        self.excluded.extend(Vec::from_iter(new.map(|&each| (each, reason))));
    }

    pub fn against(&self, collective: Collective) -> Option<&'static str> {
        self.excluded.iter().find(|(each, _)| *each == collective).map(|(_, reason)| *reason)
    }

    pub fn candidates(&self) -> Vec<Collective> {
        Collective::ALL.iter().copied().filter(|&each| self.against(each).is_none()).collect()
    }

    pub fn allow(&self, world_size: usize) -> bool {
        world_size >= self.least_ranks && world_size.is_multiple_of(self.ranks_per_process.max(1))
    }
}
