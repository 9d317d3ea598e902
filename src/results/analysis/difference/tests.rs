use super::*;

fn side(first_launch: usize, figures: &[f64]) -> Readings {
    Readings::new((first_launch..).zip(figures.iter().copied()))
}

fn batches(base: &[f64], other: &[f64]) -> Difference {
    Difference::of_columns(&side(0, base), &side(base.len(), other))
}

fn p_value(difference: &Difference) -> f64 {
    p_values(&[difference.evidence()])[0]
}

#[test]
fn launches_pair_by_their_times() {
    let order = |pattern: &str| {
        let side = |name| {
            let turns = pattern.match_indices(name).map(|(turn, _)| (turn, 1.0));
            Readings::new(turns).timed(|turn| Some(turn as f64))
        };
        Difference::new(&side('a'), &side('b')).order
    };
    assert_eq!(["abbaab", "ababab"].map(order), [Order::Alternating; 2]);
    assert_eq!(["abbaaba", "aabbaabbab"].map(order), [Order::Mixed; 2]);
    assert_eq!(["ab", "aaabbb", "aabbbbaa"].map(order), [Order::Batches; 3]);
    assert_eq!(batches(&[1.0; 3], &[1.0; 3]).order, Order::Batches);
}

#[test]
fn pairing_cancels_drift() {
    let (base, slower) = ([10.0, 20.0, 40.0], [12.0, 24.0, 48.0]);
    let [low, high] = Difference::of_columns(&side(0, &base), &side(0, &slower)).interval().unwrap();
    assert!((low - 1.2).abs() < 1e-5 && (high - 1.2).abs() < 1e-5);
    let base = Vec::from_iter((1..=8).map(|round| 10.0 * f64::from(round)));
    let slower = Vec::from_iter(base.iter().map(|us| 1.2 * us));
    assert!(Difference::of_rounds(&base, &slower).shift(0.01).low > 0.18);
    assert!(batches(&base, &slower).shift(0.01).low < 0.0);
}

#[test]
fn students_interval_serves_where_launches_are_too_few_for_ranks() {
    // Each side's logs have a deviation of ln 2, so the margin is 2^(2.776 × √(2/3)) = 4.813.
    let few = batches(&[10.0, 20.0, 40.0], &[12.0, 24.0, 48.0]);
    let [low, high] = few.interval().unwrap();
    assert!((low - 1.2 / 4.813).abs() < 1e-3 && (high - 1.2 * 4.813).abs() < 1e-2, "{low} {high}");
    assert_eq!((few.shift(0.01).high, launches_needed(0.01)), (f64::INFINITY, 5));
    assert_eq!(batches(&[1.5, 1.5], &[300.0]).interval(), None);
}

#[test]
fn a_stray_launch_is_set_aside_and_a_mode_that_both_sides_show_is_not() {
    let slower = [13.0, 13.1, 13.2, 13.3, 13.4, 13.5];
    assert!(batches(&[10.0, 10.1, 10.2, 10.3, 10.4, 900.0], &slower).shift(0.01).low > 0.2);
    assert!(p_value(&batches(&[3.0, 3.1, 2.9, 3.0, 7.0], &[7.0, 7.1, 7.0, 6.9, 3.0])) > 0.05);
}

#[test]
fn a_case_that_is_quiet_by_luck_takes_on_the_noise_of_its_neighbours() {
    let noisy = batches(&[32.0, 24.2, 33.0], &[24.0, 33.0, 24.5]).evidence();
    let lucky = batches(&[32.0, 32.2, 33.0], &[24.0, 24.1, 24.5]).evidence();
    assert!(p_values(&[lucky])[0] < 1e-4 && p_values(&[noisy, lucky, noisy])[1] > 0.05);
}

#[test]
fn one_tick_of_the_clock_is_no_difference() {
    assert!(p_value(&batches(&[10.0; 3], &[10.01; 3])) > 0.5);
    assert!(p_value(&batches(&[10.0; 30], &[10.01; 30])) > 0.5);
}

#[test]
fn the_p_value_and_the_bounds_agree_wherever_launches_are_enough_for_ranks() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut decided = 0;
    for trial in 0..600 {
        let (launches, factor) = (5 + trial % 12, 1.0 + 0.5 * random.f64());
        let drift = Vec::from_iter((0..launches).map(|_| 1.0 + (trial % 2) as f64 * random.f64()));
        let mut side = |factor: f64| {
            let mut luck = || (1.0 + 0.3 * random.f64()) * if random.f64() < 0.05 { 20.0 } else { 1.0 };
            Vec::from_iter(drift.iter().map(|drift| factor * drift * luck()))
        };
        let difference = Difference::of_rounds(&side(1.0), &side(factor));
        for risk in [0.02, 0.004, 0.0005] {
            let Shift { low, high, .. } = difference.shift(risk);
            let differs = low > RESOLUTION || high < -RESOLUTION;
            decided += usize::from(differs);
            let is_small = p_value(&difference) <= 2.0 * risk;
            let is_enough = difference.samples[0].design().least_p_value() <= risk;
            assert!(differs == is_small || is_small && !is_enough, "{trial} {risk}");
        }
    }
    assert!(decided > 300, "{decided}");
}

#[test]
fn the_interval_covers_the_truth_about_95_times_in_100() {
    let mut random = fastrand::Rng::with_seed(7);
    for launches in [3, 8] {
        let mut noisy = || {
            Vec::from_iter((0..launches).map(|_| ((random.f64() + random.f64() + random.f64()) / 9.0).exp()))
        };
        let intervals = (0..2000).map(|_| batches(&noisy(), &noisy()).interval().unwrap());
        let covered = intervals.filter(|[low, high]| (*low..*high).contains(&1.0)).count();
        assert!((1870..1960).contains(&covered), "{covered} with {launches} launches");
    }
}

#[test]
fn unpaired_launches_keep_the_risk_under_wild_noise() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut side = || (0..15).map(|_| (std::f64::consts::PI * random.f64()).tan()).collect();
    let alarms = (0..2000).filter(|_| Sample::unpaired(side(), side()).p_value(0.0).0 <= 0.005).count();
    assert!((8..=32).contains(&alarms), "{alarms} false alarms in 2000");
}
