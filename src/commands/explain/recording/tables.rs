//! Where a recorded run's time went, for people.

use crate::commands::explain::part::Part;
use crate::io::text;
use crate::results::render::grid::Grid;
use crate::trace::recording::{Profile, Row, Run};

const MOST_ROWS: usize = 8;

pub fn add(part: &mut Part, run: &Run, profile: &Profile) {
    let hosts = text::count(text::distinct(run.ranks.iter().map(|rank| &rank.host)).len(), "host");
    let kinds = [
        ("collectives", profile.mean(|rank| rank.collective)),
        ("point-to-point calls", profile.mean(|rank| rank.point_to_point)),
        ("other MPI calls", profile.mean(|rank| rank.other)),
    ];
    let used = kinds.iter().enumerate().filter(|&(place, &(_, ns))| place == 0 || ns > 0.0);
    let kinds = text::list(used.map(|(_, &(name, ns))| format!("{} in {name}", profile.with_share(ns))));
    let job = format!(
        "{} on {hosts}, {}. A rank spends {kinds}.",
        text::count(run.world_size, "rank"),
        run.library
    );
    let waiting = profile.mean(|rank| rank.waiting);
    let awaited =
        run.ranks.iter().zip(&profile.ranks).max_by(|left, right| left.1.awaited.total_cmp(&right.1.awaited));
    let waits = awaited.filter(|_| waiting > 0.0).map(|(rank, times)| {
        format!(
            "{} of the time in collectives is waiting for ranks to arrive, {} of that for rank {} on {}.",
            text::percent(waiting / profile.mean(|rank| rank.collective)),
            text::percent(times.awaited / profile.ranks.len() as f64 / waiting),
            rank.rank,
            rank.host
        )
    });
    part.table.lines([job].into_iter().chain(waits));

    let is_notable = |row: &&Row| row.ns >= 0.01 * profile.rows[0].ns;
    let shown = profile.rows.iter().take(MOST_ROWS).take_while(is_notable).count();
    if shown > 0 {
        part.table.grid(calls(&profile.rows[..shown], profile));
    }
    if shown < profile.rows.len() {
        part.details.heading("The other collectives");
        part.details.grid(calls(&profile.rows[shown..], profile));
    }
    let (mut grid, times) = (Grid::default(), || profile.ranks.iter());
    grid.numbers("rank", run.ranks.iter().map(|rank| rank.rank))
        .words("host", run.ranks.iter().map(|rank| &rank.host))
        .times("outside MPI", times().map(|each| Some(each.outside() / 1e3)))
        .times("collectives", times().map(|each| Some(each.collective / 1e3)))
        .times("of which waiting", times().map(|each| Some(each.waiting / 1e3)))
        .times("point-to-point", times().map(|each| Some(each.point_to_point / 1e3)))
        .times("other", times().map(|each| Some(each.other / 1e3)))
        .times("others waited for it", times().map(|each| Some(each.awaited / 1e3)));
    part.details.heading("Each rank");
    part.details.grid(grid);
    if let Some(conduct) = run.conduct() {
        let kept = conduct.kept.iter().map(|promise| format!("{promise}: kept"));
        let broken = conduct.broken.iter().map(|(promise, call)| format!("{promise}: not kept, by {call}"));
        part.details.section("The promises of tune --assume", kept.chain(broken));
    }
}

fn calls(rows: &[Row], profile: &Profile) -> Grid {
    let mut grid = Grid::default();
    grid.words("collective", rows.iter().map(Row::name))
        .numbers("ranks", rows.iter().map(|row| row.ranks))
        .words("sizes", rows.iter().map(Row::sizes))
        .numbers("calls", rows.iter().map(|row| row.calls))
        .times("time", rows.iter().map(|row| Some(row.ns / 1e3)))
        .numbers("of the run", rows.iter().map(|row| text::percent(row.ns / profile.run_ns())))
        .times("waiting", rows.iter().map(|row| Some(row.waiting_ns / 1e3)));
    grid
}
