//! The search, the safety check and the proof, against a double of a library whose speeds and faults are known.

use std::ops::RangeInclusive;

use super::*;
use crate::commands::tune::safety::Made;
use crate::commands::tune::safety::plan::Selection;
use crate::model::Collective::{self, *};
use crate::sys::legal::{Call, Data};

/// The double's algorithms of all_reduce:
///
/// - `a` halves the time below 3,000 bytes and `b` from 20,000; elsewhere each doubles it.
/// - `fair` takes 0.7 of the time. `lucky` takes 0.3 when it is forced, and gains nothing as a rule.
/// - `ring` takes 0.3 and ignores the order of operands, `mixed` also aborts on `MPI_MAXLOC`, `broken` is wrong on
///   bytes, and `pairs` hangs on three ranks.
/// - `bare` takes 0.3, and its switch doubles the time of a broadcast.
/// - `part` takes 0.3, and doubles the time of a reduce_scatter, which is built on it.
/// - `crash` fails, and any other changes nothing.
struct LibraryDouble {
    names: &'static [&'static str],
    confines: bool,
}

impl Library for LibraryDouble {
    fn candidates(&self, _: Collective) -> Vec<Candidate> {
        let set = |variable: &str, name: &str| vec![(variable.to_owned(), name.to_owned())];
        let candidate = |&name: &&str| Candidate {
            name: name.to_owned(),
            id: name.to_owned(),
            variables: set("FORCE", name),
            switches: if name == "bare" { set("OFF", "1") } else { Vec::new() },
        };
        self.names.iter().map(candidate).collect()
    }
    fn confines(&self, _: Collective) -> bool {
        self.confines
    }
    fn write(&self, rules: &[Rule]) -> Written {
        let set = |rule: &Rule| {
            let range = if self.confines {
                format!("{}-{}", rule.bytes.start(), rule.bytes.end())
            } else {
                "all".to_owned()
            };
            [vec![(range, rule.candidate.id.clone())], rule.candidate.switches.clone()].concat()
        };
        // The file lists the rank counts on which the rules hold.
        let counts =
            String::from_iter(rules.iter().flat_map(Rule::rank_counts).map(|ranks| format!("<{ranks}>")));
        Written {
            rules_file: self.confines.then_some(counts),
            ..Written::of(rules.iter().flat_map(set).collect())
        }
    }
}

struct LauncherDouble {
    random: fastrand::Rng,
    /// Each time is off by up to this share.
    noise: f64,
    obeys_rules: bool,
    /// `a` is slow at sizes in this range, which the race does not try.
    hole: std::ops::Range<u64>,
    /// Every algorithm doubles the time on this many ranks.
    slow_on: usize,
    /// Calls with this data abort whatever is set.
    always_aborts: Option<Data>,
    has_calls: bool,
    launches: usize,
    most_launches: usize,
}

impl LauncherDouble {
    fn algorithm<'a>(
        &self,
        written: &'a Written,
        collective: Collective,
        ranks: usize,
        bytes: u64,
    ) -> (&'a str, bool) {
        let covers = |name: &str| {
            name == "all"
                || name
                    .split_once('-')
                    .is_some_and(|(from, to)| (from.parse().unwrap()..=to.parse().unwrap()).contains(&bytes))
        };
        let chosen =
            written.variables.iter().find(|(name, _)| name == "FORCE" || self.obeys_rules && covers(name));
        chosen
            .filter(|_| collective == AllReduce)
            .filter(|_| {
                written.rules_file.as_ref().is_none_or(|counts| counts.contains(&format!("<{ranks}>")))
            })
            .map_or(("", false), |(name, value)| (value, name == "FORCE"))
    }
}

impl CallMaker for LauncherDouble {
    fn make(
        &mut self,
        _: &str,
        written: &Written,
        _: usize,
        calls: &Selection,
    ) -> Result<Result<Made, String>> {
        self.launches += 1;
        let mut made = Made::default();
        for call in calls.calls() {
            match (
                self.algorithm(written, call.collective, call.ranks, call.bytes()).0,
                call.data,
                call.ranks,
            ) {
                ("ring" | "mixed", Data::NonCommutative, _) | ("broken", Data::Bytes, _) => {
                    made.are_right.push(false)
                }
                ("mixed", Data::MaxLoc, _) | ("pairs", _, 3) => made.has_stopped = true,
                _ if Some(call.data) == self.always_aborts => made.has_stopped = true,
                _ => made.are_right.push(true),
            }
            if made.has_stopped {
                break;
            }
        }
        Ok(Ok(made))
    }
    fn has_call(&self, _: &Call) -> bool {
        self.has_calls
    }
    fn world_for(&self, ranks: usize) -> Option<usize> {
        Some(ranks)
    }
    fn time_used(&self) -> f64 {
        self.launches as f64 / self.most_launches as f64
    }
    fn has_calls(&self) -> bool {
        self.has_calls
    }
}

impl Runner for LauncherDouble {
    fn time(&mut self, _: &str, written: &Written, groups: &[Group]) -> Result<Result<Vec<f64>, String>> {
        self.launches += 1;
        let time = |(group, bytes): (&Group, u64)| {
            let factor = match self.algorithm(written, group.collective, group.ranks, bytes) {
                ("crash", _) => return Err("it crashed".to_owned()),
                (name, _) if !name.is_empty() && group.ranks == self.slow_on => 2.0,
                ("a", _) if bytes < 3000 && !self.hole.contains(&bytes) => 0.5,
                ("b", _) if bytes >= 20_000 => 0.5,
                ("a" | "b", _) => 2.0,
                ("fair", _) => 0.7,
                ("ring" | "mixed" | "broken" | "pairs" | "bare" | "part", _) | ("lucky", true) => 0.3,
                _ if group.collective == Broadcast
                    && written.variables.iter().any(|(name, _)| name == "OFF") =>
                {
                    2.0
                }
                _ if group.collective == ReduceScatter
                    && self.algorithm(written, AllReduce, group.ranks, bytes).0 == "part" =>
                {
                    2.0
                }
                _ => 1.0,
            };
            Ok(factor * (bytes + 1) as f64 * (1.0 + self.noise * (2.0 * self.random.f64() - 1.0)))
        };
        Ok(Group::points(groups).map(time).collect())
    }
    fn begin_evidence(&mut self) {}
    fn keep_evidence(&mut self) {}
}

struct Setup {
    launcher: LauncherDouble,
    confines: bool,
    ranks: usize,
    sizes: &'static [u64],
    assumed: &'static [Promise],
    earlier: Tuning,
}

fn setup(seed: u64) -> Setup {
    let launcher = LauncherDouble {
        random: fastrand::Rng::with_seed(seed),
        noise: 0.02,
        obeys_rules: true,
        hole: 0..0,
        slow_on: 0,
        always_aborts: None,
        has_calls: true,
        launches: 0,
        most_launches: 1000,
    };
    Setup {
        launcher,
        confines: true,
        ranks: 4,
        sizes: &[10, 100, 1000, 10_000, 100_000],
        assumed: &[],
        earlier: Tuning::default(),
    }
}

impl Setup {
    /// Returns the rules, as `from-to=name`, and the outcome.
    fn tune(&mut self, names: &'static [&'static str]) -> (String, Outcome) {
        let (ranks, sizes) = (self.ranks, self.sizes.to_vec());
        let groups =
            [Group { ranks, collective: AllReduce, sizes, unit: 1, is_on_gpu: false, is_guard: false }];
        let library = LibraryDouble { names, confines: self.confines };
        let earlier = Tuning { assumed: self.assumed.iter().copied().collect(), ..self.earlier.clone() };
        let outcome =
            Tuner::new(&mut self.launcher, Some(&library), &groups, 1.1, &earlier).tune(Vec::new()).unwrap();
        let written = outcome.found.written(Some(&library)).variables;
        (Vec::from_iter(written.iter().map(|(range, name)| format!("{range}={name}"))).join(" "), outcome)
    }
}

fn needs(outcome: &Outcome, name: &str) -> Vec<Promise> {
    outcome.withheld.iter().find(|each| each.name == name).expect(name).harm.needs.iter().copied().collect()
}

#[test]
fn each_winner_gets_the_sizes_up_to_its_crossover() {
    let (rules, outcome) = setup(1).tune(&["same", "crash", "a", "b"]);
    assert_eq!(rules, "10-1778=a 31623-100000=b");
    assert_eq!(outcome.excluded, ["crash for all_reduce: it crashed"]);
    let is_ruled = |bytes| outcome.found.rules.iter().any(|rule| rule.bytes.contains(&bytes));
    assert!(outcome.measured.iter().all(|each| (each.speed.gain > 1.8) == is_ruled(each.speed.bytes)));
}

#[test]
fn a_rule_is_cut_where_it_loses_between_the_tuned_sizes() {
    let mut setup = setup(1);
    setup.launcher.hole = 30..50;
    let (rules, outcome) = setup.tune(&["a"]);
    assert_eq!(rules, "10-10=a 100-1778=a");
    assert!(outcome.rejected[0].contains("all_reduce of 40 B is"), "{:?}", outcome.rejected);
}

#[test]
fn rules_that_the_library_ignores_are_removed() {
    let mut setup = setup(1);
    setup.launcher.obeys_rules = false;
    let (rules, outcome) = setup.tune(&["a", "b"]);
    assert!(rules.is_empty() && outcome.rejected.len() == 2, "{rules} {:?}", outcome.rejected);
}

#[test]
fn a_harmful_winner_names_its_promises_and_makes_way_for_the_next() {
    let (rules, outcome) = setup(1).tune(&["ring", "mixed", "broken", "fair"]);
    assert_eq!(rules, "10-100000=fair");
    assert_eq!(needs(&outcome, "ring"), [Promise::Commutative]);
    assert_eq!(needs(&outcome, "mixed"), [Promise::Commutative, Promise::BasicTypes]);
    assert_eq!(needs(&outcome, "broken"), []);
    let promised = |assumed| Setup { assumed, ..setup(1) }.tune(&["mixed", "fair"]).0;
    assert_eq!(promised(&[Promise::Commutative]), "10-100000=fair");
    assert_eq!(promised(&[Promise::Commutative, Promise::BasicTypes]), "10-100000=mixed");
}

#[test]
fn a_winner_that_is_not_confirmed_makes_way_for_the_next() {
    assert_eq!(setup(1).tune(&["lucky", "fair"]).0, "10-100000=fair");
}

#[test]
fn a_call_that_fails_by_default_is_named_and_hides_no_other() {
    let mut setup = Setup { sizes: &[1200], ..setup(1) };
    setup.launcher.always_aborts = Some(Data::Doubles);
    let (rules, outcome) = setup.tune(&["ring", "fair"]);
    assert_eq!((rules.as_str(), needs(&outcome, "ring")), ("1200-1200=fair", vec![Promise::Commutative]));
    assert!(outcome.default_failures[0].contains("with doubles aborts"), "{:?}", outcome.default_failures);
}

#[test]
fn an_unconfined_setting_must_suit_other_sizes_and_rank_counts() {
    let unconfined = |ranks, sizes, assumed| Setup { confines: false, ranks, sizes, assumed, ..setup(1) };
    for (name, sizes) in [("a", &[1000]), ("b", &[100_000])] {
        let (rules, outcome) = unconfined(4, sizes, &[]).tune(&["a", "b"]);
        assert_eq!((rules.as_str(), needs(&outcome, name)), ("", vec![Promise::TunedSizes]));
        assert_eq!(unconfined(4, sizes, &[Promise::TunedSizes]).tune(&["a", "b"]).0, format!("all={name}"));
    }
    let (rules, outcome) = unconfined(4, &[1000, 100_000], &[Promise::TunedSizes]).tune(&["a"]);
    assert_eq!((rules.as_str(), needs(&outcome, "a")), ("", vec![]));

    let (rules, outcome) = unconfined(4, &[1000], &[]).tune(&["pairs", "fair"]);
    assert_eq!((rules.as_str(), needs(&outcome, "pairs")), ("all=fair", vec![Promise::TunedRanks]));
    assert_eq!(needs(&unconfined(2, &[1000], &[]).tune(&["pairs"]).1, "pairs"), [Promise::TunedRanks]);
}

#[test]
fn turning_a_component_off_must_not_slow_another_collective() {
    let (rules, outcome) = setup(1).tune(&["bare"]);
    assert_eq!((rules.as_str(), needs(&outcome, "bare")), ("", vec![Promise::TunedSizes]));
    assert!(outcome.withheld[0].harm.example.starts_with("broadcast of"), "{:?}", outcome.withheld);
}

#[test]
fn a_users_own_candidate_is_held_to_the_same_proofs() {
    let library = LibraryDouble { names: &["bare", "ring", "fair"], confines: false };
    let own = library.candidates(AllReduce).into_iter().map(|each| Candidate {
        variables: each.all_variables(),
        switches: Vec::new(),
        ..each
    });
    let groups = [Group {
        ranks: 3,
        collective: AllReduce,
        sizes: vec![1000],
        unit: 1,
        is_on_gpu: false,
        is_guard: false,
    }];
    let outcome = Tuner::new(&mut setup(1).launcher, None, &groups, 1.1, &Tuning::default())
        .tune(own.collect())
        .unwrap();
    assert_eq!(outcome.found.shared[0].name, "fair");
    assert_eq!(
        [needs(&outcome, "bare"), needs(&outcome, "ring")],
        [[Promise::TunedSizes], [Promise::Commutative]]
    );
}

#[test]
fn an_unconfined_algorithm_must_not_slow_a_collective_that_is_built_on_it() {
    let (rules, outcome) = Setup { confines: false, ..setup(1) }.tune(&["part"]);
    assert!(
        rules.is_empty() && outcome.withheld[0].harm.example.starts_with("reduce_scatter of"),
        "{outcome:?}"
    );
}

#[test]
fn two_ranks_are_too_few_to_check_a_users_own_candidate() {
    let own = LibraryDouble { names: &["pairs"], confines: false }.candidates(AllReduce);
    let groups = [Group {
        ranks: 2,
        collective: AllReduce,
        sizes: vec![1000],
        unit: 1,
        is_on_gpu: false,
        is_guard: false,
    }];
    let outcome =
        Tuner::new(&mut setup(1).launcher, None, &groups, 1.1, &Tuning::default()).tune(own).unwrap();
    assert!(outcome.found.is_empty() && needs(&outcome, "pairs") == [Promise::TunedRanks]);
}

#[test]
fn a_later_tuning_must_beat_the_earlier_one_and_spare_its_sizes() {
    let assumed = &[Promise::TunedSizes, Promise::Commutative];
    let tune =
        |sizes, names, earlier| Setup { confines: false, sizes, assumed, earlier, ..setup(1) }.tune(names);
    let (fair, ring) = (
        tune(&[1000], &["fair"], Tuning::default()).1.found,
        tune(&[1000], &["ring"], Tuning::default()).1.found,
    );
    assert_eq!(tune(&[1000], &["ring"], fair.clone()).0, "all=ring");
    for (sizes, name, earlier) in [(&[1000], &["fair"], ring), (&[100_000], &["b"], fair)] {
        let (rules, outcome) = tune(sizes, name, earlier);
        assert!(rules.is_empty() && outcome.outdone.unwrap().contains("all_reduce of 1000 B is"), "{rules}");
    }
}

#[test]
fn nothing_unproved_is_written_when_the_time_runs_out() {
    for most_launches in 1..20 {
        let mut setup = Setup { sizes: &[100, 100_000], ..setup(1) };
        setup.launcher.most_launches = most_launches;
        let (rules, outcome) = setup.tune(&["a", "b"]);
        assert!(
            rules.is_empty() && !outcome.has_answer() && setup.launcher.launches <= most_launches + 1,
            "{most_launches}"
        );
    }
}

#[test]
fn identical_candidates_on_a_noisy_host_rarely_get_a_rule() {
    let has_rule = |&seed: &u64| {
        let mut setup = setup(seed);
        (setup.launcher.noise, setup.launcher.has_calls) = (0.4, false);
        !setup.tune(&["1", "2", "3", "4", "5", "6"]).0.is_empty()
    };
    assert!((0..200).filter(has_rule).count() <= 10);
}

#[test]
fn a_later_tuning_keeps_what_it_does_not_cover() {
    let tuning = |rules: &[(Collective, usize, u64, u64, &str)]| {
        let rule = |&(collective, ranks, first, last, name): &(_, _, u64, u64, &str)| {
            let candidate = Candidate { name: name.to_owned(), ..Candidate::default() };
            Rule { collective, ranks, more_ranks: 0, bytes: first..=last, is_confined: true, candidate }
        };
        Tuning { rules: rules.iter().map(rule).collect(), ..Tuning::default() }
    };
    let others = [(AllReduce, 5, 8, 900, "old"), (Broadcast, 4, 8, 900, "old")];
    let earlier = tuning(&[&[(AllReduce, 4, 8, 900, "old")], &others[..]].concat());
    let cut =
        [(AllReduce, 4, 8, 99, "old"), (AllReduce, 4, 100, 200, "new"), (AllReduce, 4, 201, 900, "old")];
    assert_eq!(earlier.with(&tuning(&cut[1..2])), tuning(&[&cut[..], &others].concat()));
}

#[test]
fn a_later_rule_cuts_its_rank_counts_out_of_a_range() {
    let rule = |(counts, bytes): (RangeInclusive<usize>, RangeInclusive<u64>)| Rule {
        collective: AllReduce,
        ranks: *counts.start(),
        more_ranks: counts.end() - counts.start(),
        bytes,
        is_confined: true,
        candidate: Candidate::default(),
    };
    let tuning =
        |rules: &[_]| Tuning { rules: rules.iter().cloned().map(rule).collect(), ..Tuning::default() };
    let parts = [(5..=6, 8..=900), (7..=7, 8..=99), (7..=7, 100..=999), (8..=15, 8..=900)];
    assert_eq!(tuning(&[(5..=15, 8..=900)]).with(&tuning(&parts[2..3])), tuning(&parts));
}

#[test]
fn a_rule_is_extended_over_the_counts_at_which_it_is_right_and_no_slower() {
    let counts = |names, slow_on, tuned: &[usize]| {
        let group = |&ranks| Group {
            ranks,
            collective: AllReduce,
            sizes: vec![1000],
            unit: 1,
            is_on_gpu: false,
            is_guard: false,
        };
        let (groups, library) =
            (Vec::from_iter(tuned.iter().map(group)), LibraryDouble { names, confines: true });
        let mut launcher = LauncherDouble { slow_on, ..setup(1).launcher };
        let found = Tuner::new(&mut launcher, Some(&library), &groups, 1.1, &Tuning::default())
            .tune(Vec::new())
            .unwrap()
            .found;
        Vec::from_iter(found.rules.iter().map(Rule::rank_counts))
    };
    assert_eq!(counts(&["fair"], 0, &[4, 12, 20]), [4..=4, 5..=11, 12..=12, 13..=19, 20..=20]);
    assert_eq!(counts(&["fair"], 16, &[4, 12, 20]), [4..=4, 5..=11, 12..=12, 20..=20]);
    assert_eq!(counts(&["pairs"], 0, &[2, 5]), [2..=2, 5..=5]);
}
