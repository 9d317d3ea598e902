//! Extends rules over the rank counts between two that were tuned, and proves them there.

use itertools::Itertools;

use super::confirm::{Unconfirmed, Verdict};
use super::{Group, Tuner};
use crate::commands::tune::group::counts_to_prove;
use crate::commands::tune::libraries::{Library, Rule};
use crate::commands::tune::safety::Safety;
use crate::commands::tune::tuning::Tuning;
use crate::io::text;
use crate::model::Result;

impl Tuner<'_> {
    /// Each pair of neighbouring sizes of whole jobs that were tuned, if there are counts between them.
    fn gaps(&self) -> Vec<(usize, usize)> {
        let counts = self
            .groups
            .iter()
            .map(|group| group.ranks)
            .filter(|&ranks| self.launcher.world_for(ranks) == Some(ranks));
        counts.sorted().dedup().tuple_windows().filter(|(fewer, more)| fewer + 1 < *more).collect()
    }

    /// The tuned sizes at the rank counts between the tuned ones. A setting that is not confined holds there too.
    pub(super) fn guards_between_counts(&self) -> Vec<Group> {
        let guards = self.gaps().into_iter().flat_map(|(fewer, more)| {
            let groups = self.groups.iter().filter(move |group| group.ranks == more);
            groups.cartesian_product(counts_to_prove(fewer + 1..=more - 1))
        });
        guards.map(|(group, ranks)| Group { is_guard: true, ..group.on(ranks) }).collect()
    }

    /// The rules that would hold between two counts: one candidate has won the same sizes on both.
    fn bridges(&self, fewer: usize, more: usize) -> Vec<Rule> {
        let at = |ranks| {
            self.outcome.found.rules.iter().filter(move |rule| rule.is_confined && rule.ranks == ranks)
        };
        let bridge = |(low, high): (&Rule, &Rule)| {
            let bytes = *low.bytes.start().max(high.bytes.start())..=*low.bytes.end().min(high.bytes.end());
            let is_alike =
                (low.collective, &low.candidate) == (high.collective, &high.candidate) && !bytes.is_empty();
            is_alike.then(|| Rule { ranks: fewer + 1, more_ranks: more - fewer - 2, bytes, ..low.clone() })
        };
        at(fewer).cartesian_product(at(more)).filter_map(bridge).collect()
    }

    /// The ends of a rule's sizes and the tuned sizes within it, at each count that stands for its range.
    fn groups_under(&self, rule: &Rule) -> Vec<Group> {
        let tuned = self
            .groups
            .iter()
            .filter(|group| (group.collective, group.ranks) == (rule.collective, rule.ranks - 1));
        let within = |(tuned, ranks): (&Group, usize)| {
            let mut group = tuned.on(ranks);
            group.sizes.extend([
                rule.bytes.start().next_multiple_of(group.unit),
                rule.bytes.end() / group.unit * group.unit,
            ]);
            group.sizes =
                group.sizes.into_iter().filter(|size| rule.bytes.contains(size)).sorted().dedup().collect();
            group
        };
        tuned
            .cartesian_product(counts_to_prove(rule.rank_counts()))
            .map(within)
            .filter(|group| !group.sizes.is_empty())
            .collect()
    }

    /// Adds the rules that harm no legal call and are slower at no count, and returns their verdicts.
    pub(super) fn extend_over_counts(&mut self, library: &dyn Library) -> Result<Vec<Verdict>> {
        let mut proved = Vec::new();
        for (fewer, more) in self.gaps() {
            let (mut safe, counts) =
                (Vec::new(), format!("{} ranks", text::distinct([fewer + 1, more - 1]).iter().join(" to ")));
            let late =
                format!("The time ran out before the rules had been proved on {counts}; raise --time-limit.");
            for rule in self.bridges(fewer, more) {
                let (name, alone) = (
                    &rule.candidate.name,
                    Tuning { rules: vec![rule.clone()], ..self.outcome.found.clone() },
                );
                match self.check(name, &alone, true)? {
                    Safety::Safe => safe.push(rule),
                    Safety::Harms(harm) => {
                        self.outcome.rejected.push(format!("With {name}, {}.", harm.example))
                    }
                    Safety::OutOfTime => self.outcome.unsettled.push(late.clone()),
                }
            }
            let groups = Vec::from_iter(safe.iter().flat_map(|rule| self.groups_under(rule)));
            if groups.is_empty() {
                continue;
            }
            let with = |found: &Tuning, rules: &[Rule]| Tuning {
                rules: [&found.rules, rules].concat(),
                ..found.clone()
            };
            let [before, after] =
                [&[], &safe[..]].map(|rules| with(&self.outcome.found, rules).written(Some(library)));
            let verdicts = match self.confirm(&before, &after, &groups)? {
                Ok(verdicts) => verdicts,
                Err(why) => {
                    self.outcome.unsettled.push(match why {
                        Unconfirmed::OutOfTime => late,
                        Unconfirmed::Failed(cause) => {
                            format!("A launch with the rules for {counts} failed: {cause}")
                        }
                    });
                    continue;
                }
            };
            safe.retain(|rule| {
                let (name, own) =
                    (&rule.candidate.name, || verdicts.iter().filter(|each| each.is_under(rule)));
                let refusal = match own().find(|each| each.loses).map(|each| each.measured.speed) {
                    Some(speed) => {
                        Some(format!("With {name} on {} ranks, {}.", speed.ranks, speed.as_loss()))
                    }
                    None => (!own().any(|each| each.wins))
                        .then(|| format!("{name} was not reliably faster on {counts}.")),
                };
                refusal.map(|sentence| self.outcome.rejected.push(sentence)).is_none()
            });
            proved.extend(verdicts.into_iter().filter(|each| safe.iter().any(|rule| each.is_under(rule))));
            self.outcome.found = with(&self.outcome.found, &safe);
        }
        self.outcome.found.rules.sort_by_key(|rule| (rule.collective, rule.ranks, *rule.bytes.start()));
        self.outcome.unsettled = text::distinct(std::mem::take(&mut self.outcome.unsettled));
        Ok(proved)
    }
}
