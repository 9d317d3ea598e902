//! What a range of sizes shows: where the winner changes, the latency and bandwidth terms, and cliffs.

use serde::Serialize;

use super::{Row, Winner, grouped};

const FEWEST_SIZES: usize = 4;
/// How far a step between two sizes must stray to be called a cliff.
const CLIFF_FACTOR: f64 = 1.5;

/// Column `from` wins at the smaller size and column `to` at the larger; none wins in between.
pub struct Crossover {
    pub from: usize,
    pub to: usize,
    pub between_bytes: [u64; 2],
}

/// Time as `latency_us` + bytes / `algbw_gb_per_s`.
#[derive(Debug, Serialize)]
pub struct Fit {
    pub sizes: usize,
    /// Null where the sizes are too large to show it.
    pub latency_us: Option<f64>,
    /// Null where the sizes are too small to show it.
    pub algbw_gb_per_s: Option<f64>,
    /// The largest miss, as a percentage of the measured time.
    pub worst_error_percent: f64,
    pub cliffs: Vec<Cliff>,
}

/// A step between neighbouring sizes that the change in size does not explain.
#[derive(Debug, PartialEq, Serialize)]
pub struct Cliff {
    pub between_bytes: [u64; 2],
    pub latency_us: [f64; 2],
}

pub fn crossovers(rows: &[Row]) -> Vec<Crossover> {
    let winners = rows.iter().filter_map(|row| match row.ranking.winner {
        Winner::Column { column, .. } => Some((column, row)),
        _ => None,
    });
    let winners: Vec<_> = winners.collect();
    let change = |pair: &[(usize, &Row)]| {
        let [(from, smaller), (to, larger)] = [pair[0], pair[1]];
        // A column that merely starts or stops here has not overtaken the other.
        let met_twice = smaller.cells.contains_key(&to) && larger.cells.contains_key(&from);
        let between_bytes = [smaller.example.bytes, larger.example.bytes];
        (from != to && met_twice).then_some(Crossover { from, to, between_bytes })
    };
    winners.windows(2).filter_map(change).collect()
}

pub fn fits(rows: &[Row]) -> Vec<(usize, Fit)> {
    // Libraries return at once from an empty collective, so size 0 says nothing about latency.
    let points = rows.iter().filter(|row| row.example.bytes > 0).flat_map(|row| {
        let point = |us: Option<f64>| Some((row.example.bytes, us.filter(|&us| us > 0.0)?));
        row.cells.iter().filter_map(move |(&column, cell)| Some((column, point(cell.latency_us)?)))
    });
    grouped(points).into_iter().filter_map(|(column, points)| Some((column, fit(&points)?))).collect()
}

/// Least squares on relative errors, so that the largest size does not decide both terms.
fn fit(points: &[(u64, f64)]) -> Option<Fit> {
    if points.len() < FEWEST_SIZES {
        return None;
    }
    let weighted = |term: &dyn Fn(f64, f64) -> f64| -> f64 {
        points.iter().map(|&(bytes, us)| term(bytes as f64, us) / (us * us)).sum()
    };
    let total = weighted(&|_, _| 1.0);
    let (mean_bytes, mean_us) = (weighted(&|x, _| x) / total, weighted(&|_, y| y) / total);
    let free_slope =
        weighted(&|x, y| (x - mean_bytes) * (y - mean_us)) / weighted(&|x, _| (x - mean_bytes).powi(2));
    let (latency, slope) = match (mean_us - free_slope * mean_bytes, free_slope) {
        (_, ..=0.0) => (mean_us, 0.0),
        (..=0.0, _) => (0.0, weighted(&|x, y| x * y) / weighted(&|x, _| x * x)),
        terms => terms,
    };
    let time = |bytes: u64| latency + slope * bytes as f64;
    let worst = points.iter().map(|&(bytes, us)| (time(bytes) / us - 1.0).abs()).fold(0.0, f64::max);
    // A term is reported only if it makes up a quarter of the time somewhere in the sweep.
    let (smallest, largest) = (points[0].0, points[points.len() - 1].0);
    (latency + slope).is_finite().then(|| Fit {
        sizes: points.len(),
        latency_us: (latency >= 0.25 * time(smallest)).then_some(latency),
        algbw_gb_per_s: (latency <= 0.75 * time(largest)).then_some(1e-3 / slope),
        worst_error_percent: 100.0 * worst,
        cliffs: cliffs(points, slope),
    })
}

fn cliffs(points: &[(u64, f64)], fitted_slope: f64) -> Vec<Cliff> {
    let cliff = |index: usize| {
        let [(small, before), (large, after)] = [points[index], points[index + 1]];
        // A bend into a slower regime, such as leaving a cache, goes on at the next step; a cliff does not.
        let next_slope =
            points.get(index + 2).map_or(0.0, |&(next, us)| (us - after) / (next - large) as f64);
        let extrapolated = before + (large - small) as f64 * fitted_slope.max(next_slope);
        let explained = extrapolated.min(before * large as f64 / small as f64);
        let strays = after >= CLIFF_FACTOR * explained || before >= CLIFF_FACTOR * after;
        strays.then_some(Cliff { between_bytes: [small, large], latency_us: [before, after] })
    };
    (0..points.len() - 1).filter_map(cliff).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(powers: std::ops::Range<u32>, time: impl Fn(f64) -> f64) -> Fit {
        fit(&powers.map(|power| (1 << power, time((1u64 << power) as f64))).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn both_terms_are_recovered() {
        let fit = fitted(3..28, |bytes| 5.0 + bytes / 12.5e3);
        assert!(
            (fit.latency_us.unwrap() - 5.0).abs() < 1e-9 && (fit.algbw_gb_per_s.unwrap() - 12.5).abs() < 1e-9
        );
        assert!(fit.worst_error_percent < 1e-6 && fit.cliffs.is_empty());
    }

    #[test]
    fn a_term_that_the_sizes_do_not_show_is_left_out() {
        assert_eq!(fitted(3..8, |bytes| 5.0 + bytes / 12.5e3).algbw_gb_per_s, None);
        assert_eq!(fitted(3..8, |bytes| 5.0 - bytes / 1e3).algbw_gb_per_s, None);
        assert_eq!(fitted(24..29, |bytes| 5.0 + bytes / 12.5e3).latency_us, None);
    }

    #[test]
    fn a_switch_of_protocol_is_a_cliff_in_either_direction() {
        for (below, above) in [(2.0, 9.0), (9.0, 2.0)] {
            let fit = fitted(3..24, |bytes| bytes / 1e4 + if bytes > 4096.0 { above } else { below });
            assert_eq!(
                fit.cliffs.iter().map(|cliff| cliff.between_bytes).collect::<Vec<_>>(),
                [[4096, 8192]]
            );
        }
    }

    #[test]
    fn a_gentle_loss_of_bandwidth_is_no_cliff() {
        assert_eq!(fitted(3..28, |bytes| 1.0 + bytes.powf(1.15) / 1e5).cliffs, []);
    }
}
