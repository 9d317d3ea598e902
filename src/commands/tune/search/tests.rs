//! The search and the proof, against a double of a library whose speeds are known.

use super::*;

/// Algorithm `a` halves the time below 3,000 bytes and `b` from 20,000; elsewhere each doubles it.
/// `crash` fails, and `same` changes nothing.
struct LibraryDouble {
    names: &'static [&'static str],
    has_ranges: bool,
}

impl Library for LibraryDouble {
    fn candidates(&self, _: Collective) -> Vec<Candidate> {
        let candidate = |name: &&str| Candidate {
            name: name.to_string(),
            id: name.to_string(),
            variables: vec![("FORCE".to_owned(), name.to_string())],
        };
        self.names.iter().map(candidate).collect()
    }
    fn has_ranges(&self) -> bool {
        self.has_ranges
    }
    fn write(&self, rules: &[Rule]) -> Written {
        let variables = rules
            .iter()
            .map(|rule| (format!("{}-{}", rule.bytes.start(), rule.bytes.end()), rule.candidate.id.clone()));
        Written { variables: variables.collect(), file: None }
    }
}

struct LauncherDouble {
    random: fastrand::Rng,
    /// Each time is off by up to this share.
    noise: f64,
    obeys_rules: bool,
    /// `a` is slow at sizes in this range, which the search does not try.
    hole: std::ops::Range<u64>,
    launches: usize,
    most_launches: usize,
}

impl Launcher for LauncherDouble {
    fn launch(&mut self, _: &str, variables: &Variables, group: &Group) -> Result<Result<Vec<f64>, String>> {
        self.launches += 1;
        let time = |&bytes: &u64| {
            let covers = |name: &str| {
                name.split_once('-')
                    .is_some_and(|(from, to)| (from.parse().unwrap()..=to.parse().unwrap()).contains(&bytes))
            };
            let chosen =
                variables.iter().find(|(name, _)| name == "FORCE" || self.obeys_rules && covers(name));
            let factor = match chosen.map_or("", |(_, value)| value) {
                "crash" => return Err("it crashed".to_owned()),
                "a" if bytes < 3000 && !self.hole.contains(&bytes) => 0.5,
                "b" if bytes >= 20_000 => 0.5,
                "a" | "b" => 2.0,
                _ if group.collective != Collective::AllReduce => 0.3,
                _ => 1.0,
            };
            Ok(factor * bytes as f64 * (1.0 + self.noise * (2.0 * self.random.f64() - 1.0)))
        };
        Ok(group.sizes.iter().map(time).collect())
    }
    fn time_used(&self) -> f64 {
        self.launches as f64 / self.most_launches as f64
    }
    fn place(&mut self, _: &RulesFile) -> Result<PathBuf> {
        unreachable!()
    }
    fn begin_evidence(&mut self) {}
}

fn launcher(seed: u64) -> LauncherDouble {
    LauncherDouble {
        random: fastrand::Rng::with_seed(seed),
        noise: 0.02,
        obeys_rules: true,
        hole: 0..0,
        launches: 0,
        most_launches: 1000,
    }
}

/// Returns the rules, as `from-to=name`, and the outcome.
fn tuned(
    launcher: &mut LauncherDouble,
    names: &'static [&'static str],
    has_ranges: bool,
) -> (String, Outcome) {
    let group = Group {
        ranks: 4,
        collective: Collective::AllReduce,
        sizes: vec![10, 100, 1000, 10_000, 100_000],
        unit: 1,
    };
    let (written, outcome) =
        tune(launcher, Some(&LibraryDouble { names, has_ranges }), Vec::new(), &[group], 1.1).unwrap();
    (
        Vec::from_iter(written.variables.iter().map(|(range, name)| format!("{range}={name}"))).join(" "),
        outcome,
    )
}

#[test]
fn each_winner_gets_the_sizes_up_to_its_crossover() {
    let (rules, outcome) = tuned(&mut launcher(1), &["same", "crash", "a", "b"], true);
    assert_eq!(rules, "10-1778=a 31623-100000=b");
    assert_eq!(outcome.excluded, ["crash for all_reduce: it crashed"]);
    assert!(
        outcome.gains.iter().all(|gain| (gain.default_us / gain.tuned_us > 1.8) != gain.setting.is_empty())
    );
    assert!(outcome.guidelines[0].contains("slower than reduce plus broadcast"), "{:?}", outcome.guidelines);
}

#[test]
fn a_rule_is_cut_where_it_loses_between_the_tuned_sizes() {
    let (rules, outcome) = tuned(&mut LauncherDouble { hole: 30..50, ..launcher(1) }, &["a"], true);
    assert_eq!(rules, "10-10=a 100-1778=a");
    assert!(outcome.removed[0].ends_with("slower at 40 B"), "{:?}", outcome.removed);
}

#[test]
fn rules_that_the_library_ignores_are_removed() {
    let (rules, outcome) =
        tuned(&mut LauncherDouble { obeys_rules: false, ..launcher(1) }, &["a", "b"], true);
    assert!(rules.is_empty() && outcome.removed.len() == 2, "{rules} {:?}", outcome.removed);
}

#[test]
fn without_ranges_a_gain_at_one_size_does_not_excuse_a_loss_at_another() {
    let (rules, outcome) = tuned(&mut launcher(1), &["a"], false);
    assert!(rules.is_empty() && outcome.removed[0].contains("cannot be confined"));
}

#[test]
fn nothing_unconfirmed_is_written_when_the_time_runs_out() {
    for most_launches in 1..24 {
        let mut launcher = LauncherDouble { most_launches, ..launcher(1) };
        let (rules, outcome) = tuned(&mut launcher, &["a", "b"], true);
        assert!(
            rules.is_empty() && !outcome.untried.is_empty() && launcher.launches <= most_launches + 1,
            "{most_launches}"
        );
    }
}

#[test]
fn identical_candidates_on_a_noisy_host_rarely_get_a_rule() {
    let has_rule = |&seed: &u64| {
        !tuned(&mut LauncherDouble { noise: 0.4, ..launcher(seed) }, &["1", "2", "3", "4", "5", "6"], true)
            .0
            .is_empty()
    };
    assert!((0..200).filter(has_rule).count() <= 10);
}
