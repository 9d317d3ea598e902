//! Chooses each collective's algorithms, on top of the setting that acts on everything.

use super::confirm::{Unconfirmed, Verdict};
use super::shortlist::Shortlist;
use super::{CONTENDERS, Group, LARGEST_GUARD_IN_RACE, SEARCH_SHARE, Tuner, split};
use crate::commands::tune::libraries::{Library, Rule, Variables, Written};
use crate::commands::tune::safety::Safety;
use crate::commands::tune::tuning::Tuning;
use crate::model::{Result, grouped};

impl Tuner<'_> {
    /// Adds the rules that hold up to the outcome. Returns their verdicts, if there are any.
    pub(super) fn tune_algorithms(&mut self, library: &dyn Library) -> Result<Option<Vec<Verdict>>> {
        let base = self.outcome.found.written(None).variables;
        let mut shortlists = self.rank(library, &base)?;
        let Some((found, mut verdicts)) = self.prove(library, &base, &mut shortlists)? else {
            return Ok(None);
        };
        // On top of a shared setting, the rules have not yet met the true default.
        if !base.is_empty() {
            let groups = Vec::from_iter(shortlists.iter().map(Shortlist::group_to_confirm));
            match self.confirm(&Written::default(), &found.written(Some(library)), &groups)? {
                Ok(together) if !together.iter().any(|each| each.loses) => verdicts = together,
                Err(Unconfirmed::OutOfTime) => return Ok(self.out_of_time()),
                _ => {
                    let names = found.rules.iter().map(|rule| &rule.candidate.name);
                    self.outcome.rejected.extend(
                        names.map(|name| format!("{name} did not hold up beside the other settings.")),
                    );
                    return Ok(None);
                }
            }
        }
        self.launcher.keep_evidence();
        self.outcome.found = found;
        Ok(Some(verdicts))
    }

    fn rank(&mut self, library: &dyn Library, base: &Variables) -> Result<Vec<Shortlist>> {
        // A choice that cannot be confined is one for all rank counts.
        let key =
            |group: &Group| (group.collective, library.confines(group.collective).then_some(group.ranks));
        let races = grouped(self.groups.iter().map(|group| (key(group), group.clone())));
        let (count, mut all) = (races.len(), Vec::new());
        for (index, ((collective, _), groups)) in races.into_iter().enumerate() {
            let used = self.launcher.time_used();
            let until = used + (SEARCH_SHARE - used) / (count - index) as f64;
            let (candidates, confines) = (library.candidates(collective), library.confines(collective));
            let standings = self.race(
                base,
                candidates,
                &self.guarded(&groups, |_| !confines, LARGEST_GUARD_IN_RACE),
                until,
            )?;
            let mut shortlists = vec![Shortlist::by_size(&standings, self.least_gain)];
            if !confines {
                let (harmless, slower) = split(standings.contenders(self.least_gain));
                let ranked = |contenders| {
                    Vec::from_iter(
                        groups
                            .iter()
                            .map(|group| Shortlist::everywhere(group.clone(), &standings, contenders)),
                    )
                };
                if let Some(contender) = &slower {
                    let rules =
                        ranked(std::slice::from_ref(contender)).iter().flat_map(Shortlist::rules).collect();
                    self.withhold_slower(
                        contender,
                        &self.with_rules(rules),
                        library.promise_to_confine(collective),
                    )?;
                }
                shortlists = ranked(&harmless);
            }
            self.remove_unsafe(&mut shortlists)?;
            if confines {
                self.find_crossovers(base, &mut shortlists[0], until)?;
            }
            all.extend(shortlists);
        }
        Ok(all)
    }

    fn with_rules(&self, rules: Vec<Rule>) -> Tuning {
        Tuning { rules, ..self.outcome.found.clone() }
    }

    /// Checks each winner by itself, until all that are left are safe. A harmful one makes way for the next.
    fn remove_unsafe(&mut self, shortlists: &mut [Shortlist]) -> Result<()> {
        let mut safe = Vec::new();
        loop {
            let rules = shortlists.iter().flat_map(Shortlist::rules);
            let by_candidate = grouped(rules.map(|rule| ((rule.collective, rule.candidate.clone()), rule)));
            let Some(((_, candidate), rules)) =
                by_candidate.into_iter().find(|(_, rules)| !safe.contains(rules))
            else {
                return Ok(());
            };
            match self.check(&candidate.name, &self.with_rules(rules.clone()), false)? {
                Safety::Safe => safe.push(rules),
                Safety::OutOfTime => return Ok(()),
                Safety::Harms(harm) => {
                    let own = shortlists
                        .iter_mut()
                        .filter(|shortlist| shortlist.group.collective == rules[0].collective);
                    let mut own = Vec::from_iter(own);
                    let best = own.iter().filter_map(|shortlist| shortlist.best_of(&candidate));
                    let best = best.max_by(|left, right| left.gain.total_cmp(&right.gain));
                    self.withhold(&candidate, best.expect("the rule came from there"), harm);
                    let anywhere = Rule { is_confined: false, ..rules[0].clone() };
                    own.iter_mut()
                        .for_each(|shortlist| shortlist.remove(&anywhere, |each| *each == candidate));
                }
            }
        }
    }

    /// Checks and confirms the rules together, until all that are left have held up.
    fn prove(
        &mut self,
        library: &dyn Library,
        base: &Variables,
        shortlists: &mut [Shortlist],
    ) -> Result<Option<(Tuning, Vec<Verdict>)>> {
        for attempt in 1.. {
            let mut found = self.with_rules(shortlists.iter().flat_map(Shortlist::rules).collect());
            let mut safety = Safety::Safe;
            if !found.rules.is_empty() {
                safety = self.check("all the settings", &self.earlier.with(&found), true)?;
            }
            if matches!(safety, Safety::Harms(_)) {
                self.remove_unsafe(shortlists)?;
                let left = self.with_rules(shortlists.iter().flat_map(Shortlist::rules).collect());
                if std::mem::replace(&mut found, left) != found {
                    continue;
                }
            }
            match safety {
                _ if found.rules.is_empty() => break,
                Safety::Safe => {}
                Safety::OutOfTime => return Ok(self.out_of_time()),
                Safety::Harms(harm) => {
                    let sentence =
                        format!("The fastest settings are safe apart, but with them all, {}.", harm.example);
                    self.outcome.unsettled.push(sentence);
                    break;
                }
            }
            let groups = Vec::from_iter(shortlists.iter().map(Shortlist::group_to_confirm));
            let groups =
                if found.rules.iter().any(Rule::is_wide) { self.guarded_everywhere(&groups) } else { groups };
            let verdicts =
                match self.confirm(&Written::of(base.clone()), &found.written(Some(library)), &groups)? {
                    Ok(verdicts) => verdicts,
                    Err(Unconfirmed::OutOfTime) => return Ok(self.out_of_time()),
                    Err(Unconfirmed::Failed(cause)) => {
                        self.outcome
                            .unsettled
                            .push(format!("A launch with the fastest settings failed: {cause}"));
                        break;
                    }
                };
            if !self.remove_slower(library, &found.rules, &verdicts, shortlists, attempt < CONTENDERS) {
                return Ok(Some((found, verdicts)));
            }
        }
        Ok(None)
    }

    /// Takes out or cuts each rule that did not hold up. Returns whether there was one.
    fn remove_slower(
        &mut self,
        library: &dyn Library,
        rules: &[Rule],
        verdicts: &[Verdict],
        shortlists: &mut [Shortlist],
        tries_the_next: bool,
    ) -> bool {
        let is_any_wide = rules.iter().any(Rule::is_wide);
        // A loss where no rule holds comes from what the rules need, such as a component being off, or from a
        // collective that is built on another.
        let is_side_effect = |each: &&Verdict| {
            (each.loses_surely || each.loses && is_any_wide) && !rules.iter().any(|rule| each.is_under(rule))
        };
        let mut has_changed = false;
        for rule in rules {
            let own = Vec::from_iter(verdicts.iter().filter(|each| each.is_under(rule)));
            let side_effects =
                verdicts.iter().filter(is_side_effect).filter(|_| rule.is_wide() == is_any_wide);
            let mut affects = Vec::from_iter(side_effects);
            let is_alone_at_fault = affects.is_empty();
            affects.extend(own.iter().filter(|_| !rule.is_confined));
            let confining = library.promise_to_confine(rule.collective).filter(|_| is_alone_at_fault);
            if !self.holds_up(&rule.candidate, &own, &affects, confining) {
                let is_out = |each: &_| *each == rule.candidate || !tries_the_next || !is_alone_at_fault;
                shortlists.iter_mut().for_each(|shortlist| shortlist.remove(rule, is_out));
                has_changed = true;
                continue;
            }
            for speed in own.iter().filter(|each| each.loses).map(|each| each.measured.speed) {
                self.outcome.rejected.push(format!("With {}, {}.", rule.candidate.name, speed.as_loss()));
                let is_own = |shortlist: &&mut Shortlist| {
                    (shortlist.group.collective, shortlist.group.ranks) == (speed.collective, speed.ranks)
                };
                shortlists.iter_mut().filter(is_own).for_each(|shortlist| shortlist.leave_out(speed.bytes));
                has_changed = true;
            }
        }
        has_changed
    }
}
