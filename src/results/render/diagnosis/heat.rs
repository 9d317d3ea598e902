//! Every measured pair against the normal pairs of its class, for the HTML page.

use std::collections::HashMap;

use serde::Serialize;

use crate::io::text;
use crate::model::{Diagnosis, PairFigures, Report, grouped};
use crate::results::analysis::runs::PairTable;
use crate::results::analysis::verdict;
use crate::results::render::html::heat::{MOST_CELLS, MOST_FIGURES};

const MOST_LAUNCHES: usize = 4;
const BANDWIDTH_SHADES: [f64; 4] = [1.15, 1.25, 1.35, 2.0];
/// Placement on cores alone changes a latency by this much.
const LATENCY_NOISE_US: f64 = 50.0;

#[derive(Serialize)]
pub struct PairMap {
    name: String,
    is_open: bool,
    with_figures: bool,
    /// The slowdowns at which the colour deepens.
    shades: [f64; 4],
    ends: Vec<String>,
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

/// The pairs of one map, and the names of its rows.
struct View<'a> {
    noun: &'static str,
    ends: Vec<String>,
    end_of_rank: Vec<usize>,
    pairs: Vec<&'a PairFigures>,
}

impl<'a> View<'a> {
    /// The hosts if there are several, and then the ranks if they are others.
    fn all(report: &'a Report, diagnosis: &'a Diagnosis) -> Vec<Self> {
        let hosts = verdict::hosts(report);
        let host_of = |rank: &crate::model::RankInfo| hosts.iter().position(|host| *host == rank.host);
        let of_hosts = Self {
            noun: "hosts",
            ends: hosts.iter().map(|host| text::plain(host)).collect(),
            end_of_rank: report.ranks.iter().filter_map(host_of).collect(),
            pairs: diagnosis.pairs_of_hosts().collect(),
        };
        let name =
            |(rank, info): (usize, &crate::model::RankInfo)| text::plain(&format!("{rank} on {}", info.host));
        let of_ranks = Self {
            noun: "ranks",
            ends: report.ranks.iter().enumerate().map(name).collect(),
            end_of_rank: (0..report.ranks.len()).collect(),
            pairs: diagnosis.pairs.iter().filter(|_| report.ranks.len() > hosts.len()).collect(),
        };
        [of_hosts, of_ranks].into_iter().filter(|view| !view.pairs.is_empty()).collect()
    }

    /// A shared cell shows its worst pair. `judge` gives a pair's figure and its slowdown.
    fn map(&self, name: String, shades: [f64; 4], judge: impl Fn(&PairFigures) -> (String, f64)) -> PairMap {
        let per_cell = self.ends.len().div_ceil(MOST_CELLS).max(1);
        let side = self.ends.len().div_ceil(per_cell);
        let mut rows: Vec<Vec<Option<PairCell>>> = vec![vec![None; side]; side];
        for pair in self.pairs.iter().filter(|pair| pair.from.max(pair.to) < self.end_of_rank.len()) {
            let ([from, to], (figure, slowdown)) =
                ([pair.from, pair.to].map(|rank| self.end_of_rank[rank]), judge(pair));
            let cell = &mut rows[from / per_cell][to / per_cell];
            if cell.as_ref().is_none_or(|worst| slowdown > worst.slowdown) {
                let shade = shades.iter().filter(|&&shade| slowdown >= shade).count();
                *cell = Some(PairCell {
                    slowdown,
                    shade,
                    figure,
                    pair: format!("{} to {}", self.ends[from], self.ends[to]),
                });
            }
        }
        let span = |ends: &[String]| text::distinct([ends[0].as_str(), &ends[ends.len() - 1]]).join(" – ");
        let (with_figures, ends) = (side <= MOST_FIGURES, self.ends.chunks(per_cell).map(span).collect());
        PairMap { name, is_open: false, with_figures, shades, ends, rows }
    }

    /// The figure that `share` of each class's pairs lie below.
    fn of_class(&self, figure: fn(&PairFigures) -> f64, share: f64) -> impl Fn(&PairFigures) -> f64 {
        let mut classes = grouped(self.pairs.iter().map(|pair| (pair.class, figure(pair))));
        classes.values_mut().for_each(|figures| figures.sort_by(f64::total_cmp));
        move |pair| classes[&pair.class][((classes[&pair.class].len() - 1) as f64 * share) as usize]
    }
}

pub fn maps<'a>(launches: impl Iterator<Item = &'a Report>) -> Vec<PairMap> {
    let launches = Vec::from_iter(launches.filter_map(|launch| Some((launch, launch.diagnosis.as_ref()?))));
    let mut maps = Vec::new();
    for (index, &(report, diagnosis)) in launches.iter().enumerate().take(MOST_LAUNCHES) {
        let which = match launches.len() {
            1 => String::new(),
            count => format!(", diagnosis {} of {count}", index + 1),
        };
        let (unit, first) = (diagnosis.rate_unit, maps.len());
        for view in View::all(report, diagnosis) {
            // Most pairs of hosts are slow if half the hosts are, so the fast ones are the norm.
            let normal =
                view.of_class(PairFigures::typical_gb_per_s, if view.noun == "hosts" { 0.9 } else { 0.5 });
            let name = format!("Bandwidth between {} in {unit}{which}", view.noun);
            maps.push(view.map(name, BANDWIDTH_SHADES, |pair| {
                (unit.figure(pair.typical_gb_per_s()), normal(pair) / pair.typical_gb_per_s())
            }));
            let normal = view.of_class(|pair| pair.latency_us, 0.5);
            maps.push(view.map(
                format!("Latency between {} in µs{which}", view.noun),
                [2.0, 4.0, 8.0, 16.0],
                |pair| {
                    let is_noise = pair.latency_us < normal(pair) + LATENCY_NOISE_US;
                    (
                        text::figure(pair.latency_us),
                        if is_noise { 1.0 } else { pair.latency_us / normal(pair) },
                    )
                },
            ));
        }
        maps.get_mut(first).into_iter().for_each(|map| map.is_open = true);
    }
    maps
}

/// The maps of benchmarks that ran on pairs of hosts, with each rack together. The one with the worst pair is open.
pub fn of_tables(tables: &[PairTable]) -> Vec<PairMap> {
    let map = |table: &PairTable| {
        let mut order = Vec::from_iter(0..table.hosts.len());
        order.sort_by_key(|&host| table.racks.get(table.hosts[host]));
        let mut end_of_rank = vec![0; order.len()];
        order.iter().enumerate().for_each(|(end, &host)| end_of_rank[host] = end);
        let ways = table
            .pairs
            .iter()
            .flat_map(|pair| [0, 1].map(|end| ((pair.ends[end], pair.ends[1 - end]), pair)));
        let ways = HashMap::<_, _>::from_iter(ways);
        let pairs =
            Vec::from_iter(ways.keys().map(|&(from, to)| PairFigures { from, to, ..PairFigures::default() }));
        let ends = order.iter().map(|&host| text::plain(table.hosts[host])).collect();
        let name = text::plain(&format!("Bus bandwidth between hosts in GB/s, {}", table.test));
        View { noun: "hosts", ends, end_of_rank, pairs: pairs.iter().collect() }.map(
            name,
            BANDWIDTH_SHADES,
            |way| {
                let pair = ways[&(way.from, way.to)];
                (text::figure(pair.gb_per_s), pair.normal_gb_per_s / pair.gb_per_s)
            },
        )
    };
    let mut maps = Vec::from_iter(tables.iter().map(map));
    let worst =
        |map: &PairMap| map.rows.iter().flatten().flatten().map(|cell| cell.slowdown).fold(0.0, f64::max);
    maps.iter_mut()
        .max_by(|a, b| worst(a).total_cmp(&worst(b)))
        .into_iter()
        .for_each(|map| map.is_open = true);
    maps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_cell_keeps_its_worst_pair() {
        let pair = |from, to, gb_per_s| PairFigures { from, to, gb_per_s, ..PairFigures::default() };
        let pairs = [pair(0, 1, 9.0), pair(0, 2, 2.0), pair(1, 3, 9.0), pair(2, 0, 9.0)];
        let ends = (0..128).map(|rank| rank.to_string()).collect();
        let view =
            View { noun: "ranks", ends, end_of_rank: (0..128).collect(), pairs: pairs.iter().collect() };
        let rows =
            view.map(String::new(), [1.1, 1.2, 2.0, 4.0], |pair| (String::new(), 9.0 / pair.gb_per_s)).rows;
        let shade = |from: usize, to: usize| rows[from][to].as_ref().map(|cell| cell.shade);
        assert_eq!([shade(0, 0), shade(0, 1), shade(1, 0), shade(1, 1)], [Some(0), Some(4), Some(0), None]);
    }
}
