//! A comparison, for people to read.

mod answer;
mod data;
mod layouts;
mod remarks;
pub mod scaling;
mod tables;

pub use data::{json, tidy};
pub use remarks::without_results;
pub use tables::describe_cliff;

use super::document::Page;
use super::facets::{Case, Facets};
use super::faults::Launches;
use crate::io::text;
use crate::model::{DataPath, KeyField, Subject, grouped};
use crate::results::analysis::compare::{self, Cell, Column, Comparison, Row};
use crate::results::analysis::path;
use answer::Answer;
use tables::Tables;

pub fn facets(comparison: &Comparison) -> Facets {
    facets_without(comparison, &[])
}

fn facets_without(comparison: &Comparison, fields: &[KeyField]) -> Facets {
    let hidden = [&comparison.hidden()[..], fields, &[KeyField::Backend, KeyField::Device]].concat();
    Facets::of(&comparison.rows.iter().map(case).collect::<Vec<_>>(), &hidden)
}

pub fn case<'a>(row: &Row<'a>) -> Case<'a> {
    (row.example, row.world_size)
}

/// What the times of these rows are, as in `Time of a step (p50)`.
pub fn measure<'a>(comparison: &Comparison, rows: impl IntoIterator<Item = &'a Row<'a>>) -> String {
    let name = |row: &Row| match row.example.collective {
        _ if row.is_overlapped => "Time together with the matmuls".to_owned(),
        _ if row.is_per_token => "Communication for each token".to_owned(),
        Subject::Step => format!("Time of a step ({})", comparison.statistic(row)),
        _ => format!("Time ({})", comparison.statistic(row)),
    };
    text::distinct(rows.into_iter().map(name)).join(" or ")
}

pub fn page(comparison: &Comparison) -> Page {
    let (facets, standings, scalings) =
        (facets(comparison), comparison.standings(), compare::scaling(comparison));
    let (tables, answer) =
        (Tables { comparison, facets: &facets }, Answer::new(comparison, &standings, &scalings));
    let mut page = Page::default();
    page.faults.lines(answer.faults);
    page.faults.lines(super::path::slow(&comparison.reports));
    let paths = paths(comparison);
    page.verdict.lines(other_paths(comparison, &paths).into_iter().chain(answer.verdict));
    page.next.lines(answer.next);
    page.details.section("Wrong data", Launches::new(&comparison.reports).wrong_data_of_each());
    page.details.section("Columns", remarks::columns(comparison).into_iter().chain(facets.shared_line()));
    tables.add_ranking(&standings, &mut page.table, &mut page.details);
    if !standings.is_empty() || comparison.columns.len() == 1 {
        tables.add_times(&mut page.table);
    }
    layouts::add(&mut page, comparison);
    let path = super::path::line(paths.iter().map(|(column, path)| (column.name.as_str(), *path)));
    page.table.lines(path.into_iter().chain(remarks::caveats(comparison, !standings.is_empty())));
    scaling::add_tables(&mut page.details, comparison, &scalings);
    tables.add_every_figure(&mut page.details);
    tables.add_fits(&mut page.details);
    for (heading, lines) in remarks::sections(comparison, &facets) {
        page.details.section(heading, lines);
    }
    page
}

/// The path of each column that has one on record.
fn paths<'a>(comparison: &'a Comparison) -> Vec<(&'a Column<'a>, &'a DataPath)> {
    let of_column = |column: &'a Column| {
        let paths = column.launches.iter().filter_map(|(_, report)| path::of(report, column.backend));
        Some((column, paths.rev().max_by_key(|path| (path.name().is_some(), path.source.is_some()))?))
    };
    comparison.columns.iter().filter_map(of_column).collect()
}

/// Says so first, where one backend took different paths.
fn other_paths(comparison: &Comparison, paths: &[(&Column, &DataPath)]) -> Option<String> {
    let named = paths.iter().filter_map(|(column, path)| Some((column.backend, path.name()?)));
    let names = grouped(named).into_values().map(text::distinct).find(|names| names.len() > 1)?;
    let between = if comparison.columns.len() > 2 { "some of these" } else { "the two" };
    Some(format!("The path differs between {between}, so suspect it first: {}.", names.join(" against ")))
}

/// The row with the first column's highest bus bandwidth, for each collective and job. The largest job comes first.
fn peaks<'a>(comparison: &'a Comparison) -> Vec<&'a Row<'a>> {
    let rates = comparison.rows.iter().filter_map(|row| Some((row, row.cells.get(&0)?.busbw_gb_per_s?)));
    let jobs = grouped(rates.map(|(row, rate)| ((&row.example.collective, row.world_size), (row, rate))));
    let jobs = jobs.sorted_by(|a, _, b, _| b.1.cmp(&a.1));
    jobs.filter_map(|(_, rates)| Some(rates.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?.0)).collect()
}

/// Every cell, with its row and column.
fn cells<'a>(comparison: &'a Comparison) -> Vec<(&'a Row<'a>, usize, &'a Cell<'a>)> {
    let of_row = |row: &'a Row| row.cells.iter().map(move |(&column, cell)| (row, column, cell));
    comparison.rows.iter().flat_map(of_row).collect()
}
