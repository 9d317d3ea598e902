//! The peak of each case, as the one table.

use std::cmp::Reverse;

use itertools::Itertools;
use serde::Serialize;

use crate::commands::explain::part::Part;
use crate::io::text;
use crate::results::analysis::runs::{Cell, links};
use crate::results::render::grid::{Grid, Role};

const MOST_ROWS: usize = 6;

/// The figures are medians over the runs.
#[derive(Serialize)]
pub struct Peak<'a> {
    case: &'a str,
    group: &'a str,
    ranks: Option<usize>,
    hosts: Option<usize>,
    runs: usize,
    least_us: Option<f64>,
    busbw_gb_per_s: Option<f64>,
    bytes: Option<u64>,
    link_share: Option<f64>,
}

pub fn peaks<'a>(cells: &'a [Cell], link_gb_per_s: Option<f64>) -> Vec<Peak<'a>> {
    let has_many_hosts = cells.iter().any(|cell| cell.hosts > 1);
    let peak = |cell: &'a Cell| {
        let (bytes, busbw_gb_per_s) = cell.peak(u64::MAX).unzip();
        Peak {
            case: &cell.case_name,
            group: &cell.group_name,
            ranks: Some(cell.ranks).filter(|&ranks| ranks > 0),
            hosts: Some(cell.hosts).filter(|&hosts| hosts > 0),
            runs: cell.members.len(),
            least_us: cell.curve.iter().map(|point| point.us).reduce(f64::min),
            busbw_gb_per_s,
            bytes,
            link_share: links::share(cell, link_gb_per_s, has_many_hosts),
        }
    };
    let mut peaks = Vec::from_iter(cells.iter().map(peak));
    let speed = |peak: &Peak| peak.busbw_gb_per_s.unwrap_or(0.0);
    peaks.sort_by(|a, b| (a.case, a.ranks).cmp(&(b.case, b.ranks)).then(speed(b).total_cmp(&speed(a))));
    peaks
}

/// If there are many rows, the page has the fastest group of the largest jobs, and the details have them all.
/// Many findings leave no room for any.
pub fn add(part: &mut Part, peaks: &[Peak], has_room: bool) {
    let all = Vec::from_iter(peaks);
    if !has_room && !all.is_empty() {
        part.details.heading("Peaks");
        return part.details.grid(grid(&all, str::to_owned));
    }
    let is_short = all.len() <= MOST_ROWS;
    let mut shown = all.clone();
    if !is_short {
        shown.dedup_by_key(|peak| (peak.case, peak.ranks));
        let largest = shown.into_iter().k_smallest_by_key(MOST_ROWS, |peak| (Reverse(peak.ranks), peak.case));
        shown = largest.sorted_by_key(|peak| (peak.case, peak.ranks)).collect();
        part.table.heading(&format!(
            "The fastest group of the largest jobs ({} of {} rows)",
            shown.len(),
            all.len()
        ));
    }
    if !shown.is_empty() {
        part.table.grid(grid(&shown, text::short_path));
    }
    if !is_short || all.iter().any(|peak| text::short_path(peak.group) != peak.group) {
        part.details.heading("Peaks");
        part.details.grid(grid(&all, str::to_owned));
    }
}

fn grid(peaks: &[&Peak], name: fn(&str) -> String) -> Grid {
    let (mut grid, all) = (Grid::default(), || peaks.iter());
    grid.words("collective", all().map(|each| each.case)).role(Role::Key);
    grid.words("group", all().map(|each| name(each.group))).role(Role::Key);
    grid.numbers("ranks", all().map(|each| text::optional(each.ranks))).role(Role::Key);
    grid.numbers("hosts", all().map(|each| text::optional(each.hosts))).role(Role::Extra(1));
    grid.numbers("runs", all().map(|each| each.runs)).role(Role::Extra(2));
    grid.times("least time", all().map(|each| each.least_us)).role(Role::Extra(3));
    grid.numbers("peak busbw GB/s", all().map(|each| text::optional_figure(each.busbw_gb_per_s)));
    grid.numbers("at", all().map(|each| text::optional(each.bytes.map(text::size)))).role(Role::Extra(4));
    grid.numbers("of link", all().map(|each| text::optional(each.link_share.map(text::percent))));
    grid.drop_empty_columns();
    grid
}
