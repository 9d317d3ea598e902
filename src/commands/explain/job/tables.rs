//! Where each rank's step goes, how fast each kind of call is, and where each rank of a hung job stands.

use itertools::Itertools;

use crate::io::text;
use crate::job::ranges::{abridge, ranges};
use crate::model::grouped;
use crate::results::render::document::Document;
use crate::results::render::grid::{Grid, Role};
use crate::trace::hang::{self, Standing};
use crate::trace::slow::{self, RankTime, Rate, Step};

/// The details have them all.
const MOST_ROWS: usize = 8;

/// What is always shown, and the details.
pub fn of(hang: Option<&hang::Analysis>, slow: Option<&slow::Analysis>) -> (Document, Document) {
    let (mut table, mut details) = (Document::default(), Document::default());
    if let Some(hang) = hang.filter(|hang| hang.is_hung) {
        let mut rows = grouped(hang.ranks.iter().map(|each| ((each.state, &each.call, &each.frame), each)))
            .into_values()
            .collect_vec();
        rows.sort_by_key(|alike| {
            (!["culprit", "candidate"].contains(&alike[0].state), std::cmp::Reverse(alike.len()))
        });
        if rows.len() > MOST_ROWS {
            details.heading("Where each rank stands");
            details.grid(standings(&rows));
            table.heading(&format!("Where the ranks stand, in {MOST_ROWS} of {} places", rows.len()));
        }
        table.grid(standings(&rows[..rows.len().min(MOST_ROWS)]));
    }
    if let Some(job) = slow {
        let is_hung = hang.is_some_and(|hang| hang.is_hung);
        let mut shown = Document::default();
        steps(job, &mut shown, &mut details);
        (if is_hung { &mut details } else { &mut table }).append(shown);
    }
    (table, details)
}

fn standings(rows: &[Vec<&Standing>]) -> Grid {
    let ranks =
        |alike: &Vec<&Standing>| abridge(ranges(&alike.iter().map(|each| each.rank).collect_vec()), ",");
    let mut grid = Grid::default();
    grid.words("ranks", rows.iter().map(ranks))
        .role(Role::Key)
        .words(
            "hosts",
            rows.iter()
                .map(|alike| abridge(text::distinct(alike.iter().filter_map(|each| each.host.clone())), ",")),
        )
        .role(Role::Extra(0))
        .words("state", rows.iter().map(|alike| alike[0].state))
        .words("open or last call", rows.iter().map(|alike| text::optional(alike[0].call.as_ref())))
        .words("called from", rows.iter().map(|alike| text::optional(alike[0].frame.as_ref())));
    grid.drop_empty_columns();
    grid
}

fn steps(job: &slow::Analysis, table: &mut Document, details: &mut Document) {
    let heading = if job.has_steps {
        format!("Mean of {}", text::count(job.steps, "step"))
    } else {
        "The whole trace, which marks no steps".to_owned()
    };
    let mut rows = job.ranks.iter().collect_vec();
    if rows.len() > MOST_ROWS {
        details.heading(&heading);
        details.grid(times(&rows));
        rows.sort_by(|a, b| a.step.held_us().total_cmp(&b.step.held_us()));
        rows.drain(MOST_ROWS / 2..rows.len() - MOST_ROWS / 2);
        table.heading(&format!(
            "{heading}, on the {MOST_ROWS} of {} ranks that wait least and most",
            job.ranks.len()
        ));
    } else {
        table.heading(&heading);
    }
    table.grid(times(&rows));
    if !job.calls.is_empty() {
        table.heading("Mean call");
        table.grid(rates(&job.calls[..job.calls.len().min(MOST_ROWS / 2)]));
    }
    if job.calls.len() > MOST_ROWS / 2 {
        details.heading("Mean call of every kind");
        details.grid(rates(&job.calls));
    }
    details.section(
        "Late in single steps",
        job.late_in_steps.iter().map(|(step, rank)| format!("step {step}: rank {rank}")),
    );
    details.section("Assumed", &job.assumptions);
}

fn times(rows: &[&RankTime]) -> Grid {
    let part = |of: fn(&Step) -> f64| rows.iter().map(move |row| Some(of(&row.step)));
    // A column that is nothing on every rank is left out.
    let rare = |of: fn(&Step) -> f64| {
        let matters = rows.iter().any(|row| of(&row.step) > 0.0);
        part(of).map(move |us| us.filter(|_| matters))
    };
    let mut grid = Grid::default();
    grid.numbers("rank", rows.iter().map(|row| row.rank))
        .role(Role::Key)
        .words("host", rows.iter().map(|row| text::optional(row.host.as_ref())))
        .role(Role::Extra(0))
        .times("step", part(|step| step.step_us))
        .times("computation", part(|step| step.computation_us + step.copy_us))
        .times("transfer", rare(|step| step.transfer_us))
        .times("waiting", rare(|step| step.waiting_us))
        .times("either", rare(|step| step.unsplit_us))
        .times("loader", rare(|step| step.loader_us))
        .times("idle", part(|step| step.idle_us));
    grid.drop_empty_columns();
    grid
}

fn rates(rows: &[Rate]) -> Grid {
    let percent = |of: fn(&Rate) -> Option<f64>| {
        rows.iter().map(move |row| text::optional(of(row).filter(|_| row.is_large).map(text::percent)))
    };
    let mut grid = Grid::default();
    grid.words("call", rows.iter().map(|row| row.operation))
        .role(Role::Key)
        .numbers("ranks", rows.iter().map(|row| row.group_size))
        .numbers("per step", rows.iter().map(|row| (row.calls * 10.0).round() / 10.0))
        .numbers(
            "size",
            rows.iter().map(|row| text::optional(row.bytes.map(|bytes| text::size(bytes as u64)))),
        )
        .times("waiting", rows.iter().map(|row| Some(row.waiting_us)))
        .times("transfer", rows.iter().map(|row| row.transfer_us))
        .numbers(
            "busbw GB/s",
            rows.iter().map(|row| text::optional_figure(row.busbw_gb_per_s.filter(|_| row.is_large))),
        )
        .numbers("of link", percent(|row| row.share_of_link))
        .numbers("of benchmark", percent(|row| row.share_of_benchmark));
    grid.drop_empty_columns();
    grid
}
