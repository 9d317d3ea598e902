//! What the runs that went wrong have in common, and the others lack.

use itertools::Itertools;

use super::cells::describe;
use super::digest::Run;
use crate::io::text;
use crate::model::grouped;
use crate::results::analysis::setup::Aspect;

/// The chance that any of the traits would pick out the runs as well, if it had nothing to do with them.
const RISK: f64 = 0.05;
const MOST_TRAITS: usize = 3;

#[derive(Clone, Copy)]
enum Trait<'a> {
    Setting(&'a Aspect, Option<&'a str>),
    AtLeast(usize),
    /// A part of its folder's name.
    Word(&'a str),
}

fn words(run: &Run) -> impl Iterator<Item = &str> {
    run.folder().split(['/', '_', ' ']).filter(|word| !word.is_empty())
}

impl Trait<'_> {
    fn is_of(self, run: &Run) -> bool {
        match self {
            Self::Setting(aspect, value) => run.setup.get(aspect).map(String::as_str) == value,
            Self::AtLeast(ranks) => run.ranks >= ranks,
            Self::Word(word) => words(run).contains(&word),
        }
    }

    fn describe(self) -> String {
        match self {
            Self::Setting(aspect, value) => describe(aspect, value),
            Self::AtLeast(ranks) => format!("{ranks} ranks or more"),
            Self::Word(word) => format!("{word} in the folder's name"),
        }
    }
}

/// The chance that `bad` runs drawn from `all` would each be among a given `some`.
fn chance(bad: usize, some: usize, all: usize) -> f64 {
    (0..bad).map(|drawn| (some - drawn) as f64 / (all - drawn) as f64).product()
}

/// A sentence on the settings that all of `bad` have. `noun` is what one of `good` is called.
pub fn settings(bad: &[&Run], good: &[&Run], noun: &str) -> Option<String> {
    let first = bad.first()?;
    let stated = first.setup.iter().filter(|(aspect, _)| **aspect != Aspect::Tool);
    let own = stated.map(|(aspect, value)| Trait::Setting(aspect, Some(value)));
    let variables =
        good.iter().flat_map(|run| run.setup.keys()).filter(|aspect| aspect.is_setting()).unique();
    let least_ranks = bad.iter().map(|run| run.ranks).min().map(Trait::AtLeast);
    let traits = own.chain(variables.map(|aspect| Trait::Setting(aspect, None))).chain(least_ranks);
    let traits = traits.chain(words(first).unique().map(Trait::Word));
    let mut traits = Vec::from_iter(traits.filter(|each| bad.iter().all(|run| each.is_of(run))));
    traits.retain(|each| !good.iter().all(|run| each.is_of(run)));
    let (mut alike, mut chosen) = (good.to_vec(), Vec::new());
    while !alike.is_empty() && chosen.len() < MOST_TRAITS {
        let counted = traits.iter().map(|&each| (alike.iter().filter(|run| each.is_of(run)).count(), each));
        let Some((left, best)) = counted.min_by_key(|(left, _)| *left) else { break };
        let by_chance = chance(bad.len(), bad.len() + left, bad.len() + alike.len()) * traits.len() as f64;
        let is_exact = left == 0 && chosen.is_empty() && matches!(best, Trait::Setting(..));
        if by_chance > RISK && !is_exact || 4 * left > 3 * alike.len() {
            break;
        }
        alike.retain(|run| best.is_of(run));
        chosen.push(best);
    }
    let (who, traits) =
        (if bad.len() == 1 { "It has" } else { "All have" }, chosen.iter().map(|each| each.describe()));
    let others = match alike.len() {
        0 => format!("which no {noun} has"),
        count => format!("as do {count} of {}", text::count(good.len(), noun)),
    };
    (!chosen.is_empty()).then(|| format!("{who} {}, {others}", text::list(traits)))
}

/// The folders that have none of `bad`, although they have runs on as many ranks.
pub fn spared_folders<'a>(bad: &[&Run], good: &[&'a Run]) -> Vec<&'a str> {
    let least_ranks = bad.iter().map(|run| run.ranks).min().unwrap_or(0);
    let struck = grouped(bad.iter().map(|run| (run.folder(), ())));
    let alike = good.iter().filter(|run| run.ranks >= least_ranks && !struck.contains_key(run.folder()));
    let spared = grouped(alike.map(|run| (run.folder(), ())));
    spared
        .into_iter()
        .filter(|(folder, runs)| runs.len() > 1 && !folder.is_empty())
        .map(|(folder, _)| folder)
        .collect()
}

/// The hosts that many of `bad` ran on, more often than chance would have it, and a sentence on them.
pub fn hosts(bad: &[&Run], good: &[&Run], noun: &str) -> Option<(Vec<String>, String)> {
    let of_bad = grouped(bad.iter().flat_map(|run| &run.hosts).map(|host| (host, ())));
    let most = of_bad.values().map(Vec::len).max().filter(|&most| most > 1 && 3 * most > bad.len())?;
    let of_good = good.iter().flat_map(|run| &run.hosts).filter(|host| of_bad.contains_key(host)).counts();
    let common = of_bad.iter().filter(|(_, runs)| runs.len() == most);
    let common = Vec::from_iter(common.map(|(&host, _)| (host, of_good.get(host).copied().unwrap_or(0))));
    let fewest = common.iter().map(|(_, finished)| *finished).min()?;
    let named = good.iter().filter(|run| !run.hosts.is_empty()).count();
    // A host that is in most runs is in most of the bad ones too.
    let is_telling = match named {
        0 => common.len() < of_bad.len() && most == bad.len(),
        _ => 2 * fewest * bad.len() < most * named,
    };
    let hosts = Vec::from_iter(
        common.iter().filter(|(_, finished)| *finished == fewest).map(|(host, _)| (*host).clone()),
    );
    let share = if most == bad.len() { "all of them".to_owned() } else { format!("{most} of them") };
    let verb = if hosts.len() == 1 { "is" } else { "are" };
    let sentence = format!("{} {verb} in {share}, and in {}", text::list(&hosts), text::count(fewest, noun));
    is_telling.then_some((hosts, sentence))
}
