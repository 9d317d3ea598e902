//! Error rates on seeded series with a 5% spread from night to night.

use super::*;
use crate::results::analysis::rules::FALSE_ALARM_RATE;

const THRESHOLD: f64 = 0.0488;
const HOUR: Duration = Duration::from_secs(3600);

fn noise(seed: u64, nights: usize) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut normal =
        || (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
    (0..nights).map(|_| 0.05 * normal()).collect()
}

fn scaled(mut values: Vec<f64>, nights: std::ops::Range<usize>, factor: f64) -> Vec<f64> {
    values[nights].iter_mut().for_each(|value| *value += factor.ln());
    values
}

fn changes(values: &[f64]) -> Vec<usize> {
    lasting_changes(values, THRESHOLD, FALSE_ALARM_RATE).starts.split_off(1)
}

/// Which cases fail on the last night of their series.
fn failing(cases: &[Vec<f64>]) -> Vec<bool> {
    let chance = FALSE_ALARM_RATE / cases.len() as f64;
    let forecast = |values: &Vec<f64>| {
        let past = &values[..values.len() - 1];
        Forecast::new(past, &lasting_changes(past, THRESHOLD, chance).starts).unwrap()
    };
    let mut forecasts: Vec<_> = cases.iter().map(forecast).collect();
    share_spreads(forecasts.iter_mut().collect());
    let fails = |(values, forecast): (&Vec<f64>, Forecast)| {
        values[values.len() - 1] - forecast.level > forecast.margin(chance)
    };
    cases.iter().zip(forecasts).map(fails).collect()
}

fn count(trials: u64, holds: impl Fn(u64) -> bool) -> usize {
    (0..trials).filter(|&seed| holds(seed)).count()
}

#[test]
fn an_unchanged_night_rarely_fails_however_many_cases_there_are() {
    for (nights, cases) in [(6, 1), (8, 3), (30, 1), (20, 10)] {
        let gate = |seed| (0..cases).map(|case| noise(seed * cases + case, nights)).collect::<Vec<_>>();
        let alarms = count(200, |seed| failing(&gate(seed)).contains(&true));
        assert!(alarms <= 6, "{alarms} in 200, with {nights} nights of {cases} cases");
    }
}

#[test]
fn thirty_percent_fails_on_its_first_night_and_its_next_two() {
    for (first, cases) in [(20, 1), (20, 10), (19, 1), (18, 1)] {
        let case =
            |seed, case| scaled(noise(seed * cases + case, 21), first..21, if case == 0 { 1.3 } else { 1.0 });
        let caught =
            count(100, |seed| failing(&(0..cases).map(|each| case(seed, each)).collect::<Vec<_>>())[0]);
        assert!(caught >= 90, "{caught} in 100, slower from night {first}, among {cases} cases");
    }
}

#[test]
fn neither_an_old_spike_nor_an_old_change_hides_a_slowdown() {
    for (nights, factor) in [(9..10, 4.0), (9..11, 4.0), (0..20, 2.0), (0..20, 0.5)] {
        let series = |seed| scaled(scaled(noise(seed, 31), nights.clone(), factor), 30..31, 1.3);
        let caught = count(100, |seed| failing(&[series(seed)])[0]);
        assert!(caught >= 90, "{caught} in 100, after x{factor} on nights {nights:?}");
    }
}

#[test]
fn a_host_that_often_spikes_does_not_fail_for_one_more() {
    let spiky = |seed| {
        (0..=60).step_by(15).fold(noise(seed, 61), |values, night| scaled(values, night..night + 1, 2.0))
    };
    let alarms = count(100, |seed| failing(&[spiky(seed)])[0]);
    assert!(alarms <= 25, "{alarms} of 100 spikes failed");
}

#[test]
fn a_step_is_dated_to_within_one_night() {
    for (nights, first) in [(60, 30), (60, 56), (20, 8), (365, 17)] {
        let found = |seed| changes(&scaled(noise(seed, nights), first..nights, 1.25));
        let dated = count(100, |seed| matches!(found(seed)[..], [night] if night.abs_diff(first) <= 1));
        assert!(dated >= 90, "{dated} in 100, for night {first} of {nights}");
    }
}

#[test]
fn odd_nights_beside_a_large_step_do_not_move_it() {
    let mut nights =
        [40.6, 42.3, 42.0, 42.3, 42.7, 31.5, 48.0, 49.7, 265.6, 267.6, 268.4, 267.9].map(f64::ln);
    assert_eq!(changes(&nights), [8]);
    nights.reverse();
    assert_eq!(changes(&nights), [4]);
}

#[test]
fn steady_series_and_spikes_are_no_change() {
    for (nights, spike) in
        [(10, 0..0), (60, 0..0), (365, 0..0), (30, 0..1), (30, 12..13), (30, 29..30), (30, 5..7)]
    {
        let alarms = count(100, |seed| !changes(&scaled(noise(seed, nights), spike.clone(), 3.0)).is_empty());
        assert!(alarms <= 5, "{alarms} in 100, with {nights} nights and a spike on {spike:?}");
    }
}

#[test]
fn a_bad_week_in_ten_years_is_two_changes() {
    assert_eq!(changes(&scaled(noise(1, 3650), 2000..2007, 1.5)), [2000, 2007]);
    let spike_before_step = scaled(scaled(noise(2, 30), 13..14, 3.0), 15..30, 1.5);
    assert_eq!(changes(&spike_before_step), [15]);
    assert_eq!(changes(&scaled(vec![1.0; 6], 3..6, 1.1)), [3]);
    assert_eq!(changes(&scaled(vec![1.0; 40], 20..40, 1.03)), [0; 0]);
}

#[test]
fn the_gap_between_nights_follows_the_history() {
    let batches = |within: u64, between: u64| {
        [within, within, between].repeat(5).into_iter().map(Duration::from_secs).collect()
    };
    assert_eq!(natural_night_gap(batches(1, 120)), Duration::from_secs(30));
    assert_eq!(natural_night_gap(batches(3600, 22 * 3600)), HOUR * 11 / 2);
    assert_eq!(natural_night_gap([batches(60, 86_400), vec![HOUR * 24 * 90]].concat()), HOUR * 6);
}

#[test]
fn one_long_gap_does_not_decide_the_nights() {
    let (month, minute) = (DAY * 30, HOUR / 60);
    assert_eq!(natural_night_gap([vec![month], vec![HOUR; 39]].concat()), HOUR / 4);
    assert_eq!(natural_night_gap([vec![month], vec![minute; 39]].concat()), minute / 4);
    assert_eq!(natural_night_gap([vec![HOUR; 30], vec![month], vec![HOUR; 9]].concat()), HOUR / 4);
    assert_eq!(natural_night_gap([vec![minute; 30], vec![DAY], vec![minute; 30]].concat()), HOUR * 6);
}
