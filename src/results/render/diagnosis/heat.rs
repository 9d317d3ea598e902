//! Every measured pair against the median of the pairs like it, for the HTML page.

use serde::Serialize;

use super::sorted;
use crate::io::text;
use crate::model::{Diagnosis, PairFigures, Report};
use crate::results::render::html::heat::{MOST_CELLS, MOST_FIGURES};

/// The slowdowns at which the colour deepens.
const SHADES: [f64; 4] = [1.15, 1.4, 2.0, 3.0];
const MOST_LAUNCHES: usize = 4;

#[derive(Serialize)]
pub struct PairMap {
    name: String,
    with_figures: bool,
    ranks: Vec<String>,
    /// By source, then destination; `None` where nothing was measured.
    rows: Vec<Vec<Option<PairCell>>>,
}

#[derive(Clone, Serialize)]
struct PairCell {
    #[serde(skip)]
    slowdown: f64,
    shade: usize,
    figure: String,
    pair: String,
}

struct Metric {
    name: &'static str,
    figure: fn(&PairFigures) -> f64,
    /// From a figure and the median.
    slowdown: fn(f64, f64) -> f64,
}

const METRICS: [Metric; 2] = [
    Metric {
        name: "Bandwidth in GB/s",
        figure: PairFigures::typical_gb_per_s,
        slowdown: |own, median| median / own,
    },
    Metric { name: "Latency in µs", figure: |pair| pair.latency_us, slowdown: |own, median| own / median },
];

pub fn maps<'a>(launches: impl Iterator<Item = &'a Report>) -> Vec<PairMap> {
    let launches: Vec<_> = launches.filter_map(|launch| launch.diagnosis.as_ref()).collect();
    let mut maps = Vec::new();
    for (index, diagnosis) in launches.iter().enumerate().take(MOST_LAUNCHES) {
        let which = format!(", diagnosis {} of {}", index + 1, launches.len());
        maps.extend(
            METRICS.iter().map(|metric| map(diagnosis, metric, if launches.len() > 1 { &which } else { "" })),
        );
    }
    maps
}

/// A shared cell shows its worst pair.
fn map(diagnosis: &Diagnosis, metric: &Metric, which: &str) -> PairMap {
    let ranks = diagnosis.ranks.len();
    let per_cell = ranks.div_ceil(MOST_CELLS).max(1);
    let side = ranks.div_ceil(per_cell);
    let classes = sorted(diagnosis, metric.figure);
    let median = |pair: &PairFigures| {
        pair.class
            .and_then(|class| classes.get(class))
            .map_or(f64::NAN, |figures| figures[(figures.len() - 1) / 2])
    };
    let mut rows: Vec<Vec<Option<PairCell>>> = vec![vec![None; side]; side];
    for pair in diagnosis.pairs.iter().filter(|pair| pair.from.max(pair.to) < ranks) {
        let figure = (metric.figure)(pair);
        let slowdown = (metric.slowdown)(figure, median(pair));
        let cell = &mut rows[pair.from / per_cell][pair.to / per_cell];
        if cell.as_ref().is_none_or(|worst| slowdown > worst.slowdown) {
            *cell = Some(PairCell {
                slowdown,
                shade: SHADES.iter().filter(|&&shade| slowdown >= shade).count(),
                figure: text::figure(figure),
                pair: format!("rank {} to rank {}", pair.from, pair.to),
            });
        }
    }
    let span = |first: usize| match (first + per_cell).min(ranks) - 1 {
        last if last > first => format!("{first}–{last}"),
        _ => first.to_string(),
    };
    PairMap {
        name: format!("{}{which}", metric.name),
        with_figures: ranks <= MOST_FIGURES,
        ranks: (0..ranks).step_by(per_cell).map(span).collect(),
        rows,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{PairClass, RankFigures};

    #[test]
    fn a_shared_cell_keeps_its_worst_pair_and_classes_have_their_own_medians() {
        let pair = |from, to, same_host, gb_per_s| PairFigures {
            from,
            to,
            same_host,
            latency_us: 1.0,
            gb_per_s,
            class: Some(usize::from(!same_host)),
            ..PairFigures::default()
        };
        let diagnosis = Diagnosis {
            pairs: vec![
                pair(0, 1, true, 90.0),
                pair(0, 2, false, 2.0),
                pair(1, 3, false, 9.0),
                pair(2, 0, false, 9.0),
            ],
            ranks: vec![RankFigures { gflop_per_s: 1.0, lateness_us: 0.0 }; 128],
            classes: vec![PairClass::default(); 2],
            ..Diagnosis::default()
        };
        let rows = map(&diagnosis, &METRICS[0], "").rows;
        let shade = |from: usize, to: usize| rows[from][to].as_ref().map(|cell| cell.shade);
        assert_eq!([shade(0, 0), shade(0, 1), shade(1, 0), shade(1, 1)], [Some(0), Some(4), Some(0), None]);
    }
}
