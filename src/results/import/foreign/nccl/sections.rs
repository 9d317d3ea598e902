//! Finds where each run of nccl-tests starts and ends in a log.

use super::mscclpp;
use super::text::{Reader, Section};
use crate::model::{DType, Result};
use crate::results::import::foreign::limit::Limit;
use crate::results::import::foreign::log::Line;
use crate::results::import::foreign::run::{INTERLEAVED, Run};

impl Section {
    fn of(line: &Line) -> Option<Self> {
        let text = line.comment().unwrap_or(&line.text);
        match line.comment() {
            Some(text) if text.starts_with("collbench ") && text.contains(" backend ") => {
                return Some(Self::Version);
            }
            Some(text) if text.starts_with("minBytes ") && text.contains(" iters: ") => {
                return Some(Self::Settings);
            }
            _ => {}
        }
        let openings = [
            ("nccl-tests version", Self::Version),
            ("rccl-tests version", Self::Version),
            ("Collective test starting", Self::Name),
            ("nThread ", Self::Settings),
            ("nThreads: ", Self::Settings),
            (mscclpp::HEADING, Self::Table),
            ("size count type", Self::Table),
            ("bytes N type", Self::Table),
            ("Out of bounds values", Self::Footer),
        ];
        openings.into_iter().find(|(opening, _)| text.starts_with(opening)).map(|(_, section)| section)
    }
}

pub fn parse(lines: &[Line], limit: &mut Limit) -> Result<Vec<Run>> {
    let mut readers: Vec<Reader> = Vec::new();
    for line in lines {
        limit.count(readers.len(), readers.last().map_or(0, |reader| reader.run.size()))?;
        let section = Section::of(line);
        if section == Some(Section::Footer) {
            refuse_if_interleaved(&mut readers);
        }
        let in_turn = |section| readers.last().is_some_and(|reader| reader.section < section);
        if let Some(section) = section.filter(|&section| section != Section::Footer && !in_turn(section)) {
            readers.push(Reader::new(line.number, section));
        }
        if readers.is_empty() {
            readers.extend(without_headings(line));
        }
        match readers.last_mut() {
            Some(reader) if reader.section == Section::Footer => reader.read_after_footer(line),
            Some(reader) => reader.read(line, section),
            None => {}
        }
    }
    readers.retain(|reader| !reader.is_bare_heading());
    let mut runs: Vec<_> = readers.into_iter().map(Reader::finish).collect();
    // A table that lost the lines above it is of the library that the file's other runs name.
    let named = || runs.iter().filter(|run| !run.may_be_rccl);
    if named().next().is_some() && named().all(|run| run.tool == "rccl-tests") {
        runs.iter_mut().filter(|run| run.clues.least_ranks == 0).for_each(Run::name_rccl);
    }
    Ok(runs)
}

/// A reader for rows that were copied without their headings. Only the layout of 13 cells is beyond doubt.
fn without_headings(row: &Line) -> Option<Reader> {
    if !row.text.starts_with(|c: char| c.is_ascii_digit()) || row.text.matches(' ').count() != 12 {
        return None;
    }
    let cells = row.words();
    let is_row = cells[2].parse::<DType>().is_ok()
        && cells[3].starts_with(char::is_alphabetic)
        && [0, 1, 4].iter().all(|&cell| cells[cell].parse::<i64>().is_ok());
    // Before there was a count of wrong values, there was the size of the error.
    let check = if cells[8].contains("e-") || cells[8] == "0e+00" { "error" } else { "#wrong" };
    is_row.then(|| {
        let text = format!("size count type redop root time algbw busbw {check} time algbw busbw {check}");
        let mut reader = Reader::new(row.number, Section::Table);
        reader.read(&Line { text, raw: "", ..*row }, Some(Section::Table));
        reader
    })
}

/// Before a footer is read. If the last run has had one, this one ends an earlier run that was still
/// going, and some of the last run's rows are that one's.
fn refuse_if_interleaved(readers: &mut [Reader]) {
    let [earlier @ .., last] = readers else { return };
    let open = earlier.iter_mut().rev().take_while(|reader| reader.section != Section::Footer);
    if last.section == Section::Footer {
        for reader in open {
            reader.section = Section::Footer;
            (reader.run.unusable, last.run.unusable) = (Some(INTERLEAVED.into()), Some(INTERLEAVED.into()));
        }
    }
}
