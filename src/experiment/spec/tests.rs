//! From flags and configs to a spec.

use clap::{Args, FromArgMatches};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::{Buffers, DeviceKind, Grouping, Timing};

fn resolve(flags: &str, config: &str) -> Spec<Sweep> {
    let command = Settings::augment_args(clap::Command::new("run").no_binary_name(true));
    let matches = command.get_matches_from(format!("--backend tcp {flags}").split_whitespace());
    Sweep::resolve(&Settings::from_arg_matches(&matches).unwrap(), &ConfigFile::parse(config).unwrap())
        .unwrap()
        .0
}

#[test]
fn the_defaults_in_the_help_are_those_that_are_saved() {
    let config = resolve("--mode overlap", "").config();
    let command = Settings::augment_args(clap::Command::new("run"));
    for key in
        ["iters", "warmup", "timing", "buffers", "validate", "pages", "num_compute", "mm_dim", "timeout"]
    {
        let help = command.get_arguments().find(|flag| flag.get_id() == key).unwrap().get_help().unwrap();
        let saved = config[key].to_string().replace('"', "");
        assert!(help.to_string().ends_with(&format!("[default: {saved}]")), "{help}");
    }
}

#[test]
fn one_group_of_every_rank_is_the_world() {
    let grouping = |world_size| {
        resolve("--group-size 2", "").experiment.points(world_size).unwrap()[0]
            .collective
            .clone()
            .unwrap()
            .0
            .grouping
    };
    assert_eq!([grouping(2), grouping(4)], [Grouping::World, Grouping::Size(2)]);
}

#[test]
fn a_setting_with_no_effect_is_named() {
    for (flags, config, warning) in [
        ("--interval 1s", "", "--interval has no effect without --duration"),
        ("--seed 3", "", "--seed has no effect without a skewed all_to_allv"),
        ("", "op = 'max'", "--op has no effect without a collective that reduces"),
        ("--mode compute --size 4K", "", "--size has no effect in compute mode"),
        ("--mode comms --mm-dim 8", "", "--mm-dim has no effect in comms mode"),
    ] {
        assert_eq!(resolve(flags, config).notes, [format!("warning: {warning}")]);
    }
    assert!(resolve("--collective gather --root 1", "collective = 'reduce'\nop = 'max'").notes.is_empty());
}

#[test]
fn an_error_in_a_config_names_its_key_and_line() {
    for (text, error) in [
        ("warmup = 1\n\niters = 'x'", "line 3, `iters = 'x'`: invalid value 'x' for `iters`"),
        ("iters = 1\nduration = '1s'", "line 2, `duration = '1s'`: `iters` cannot be used with `duration`"),
        ("# c\nitres = 1", "line 2, `itres = 1`: unknown key"),
        ("\nranks = 0", "line 2, `ranks = 0`: invalid value"),
        ("no_pin = 1", "line 1, `no_pin = 1`: `no_pin` must be true or false"),
        ("[sizes.reduce]\nbig = '1T'", "line 2, `big = '1T'`: \"1T\" is not a size"),
        ("[[limits]]\nmax_latency_us = 1\nbackend = 'x'", "line 3, `backend = 'x'`: unknown backend"),
        ("\n[[limits]]\nmin_size = 1", "line 2, `[[limits]]`: give min_busbw_gb_per_s"),
    ] {
        let actual = ConfigFile::parse(text).unwrap_err();
        assert!(actual.starts_with(error), "{actual}");
    }
    assert!(ConfigFile::parse("no_pin = true").unwrap().settings.launch.no_pin);
}

#[test]
fn an_empty_config_does_not_pass_for_one_without_limits() {
    let empty = tempfile::NamedTempFile::new().unwrap();
    assert!(ConfigFile::load(empty.path()).is_err_and(|error| error.to_string().contains("is empty")));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_config_is_read_or_refused_with_its_line(at in 0usize..1000, junk in "[\\PC\n]{0,6}") {
        let mut text: Vec<char> = include_str!("../../../bench-configs/quick.toml").chars().collect();
        let at = at % text.len();
        let first_damaged = 1 + text[..at].iter().filter(|&&each| each == '\n').count();
        text.splice(at..=at, junk.chars());
        if let Err(reason) = ConfigFile::parse(&String::from_iter(text)) {
            let line = reason.split_once("line ").and_then(|(_, rest)| rest.split(',').next()?.parse::<usize>().ok());
            prop_assert!(line >= Some(first_damaged), "{}", reason);
        }
    }
}

#[test]
fn a_backend_hears_when_every_call_finds_its_input_rewritten() {
    let fresh = MethodSettings { buffers: Some(Buffers::Fresh), ..MethodSettings::default() };
    let job = JobSettings { device: Some(DeviceKind::Cpu), ..JobSettings::default() };
    let rewrites =
        |timing| fresh.spec(&job, &Default::default(), timing).unwrap().setup.tuning.rewrites_inputs;
    assert!(rewrites(Timing::Isolated) && !rewrites(Timing::Pipelined));
}
