//! Rank 0's table, printed row by row, and its file for `-J`.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::render as table;
use super::render::{Document, Heading, Row, Totals};
use crate::io::{console, files};
use crate::model::{Report, Result, mean};

pub struct Output {
    program: &'static str,
    json: Option<(PathBuf, Document)>,
    bandwidths: Vec<f64>,
    timestamps: bool,
}

/// Takes the first free name of `path`, `path.0`, `path.1` and so on, as nccl-tests does.
fn reserve(path: &Path) -> std::io::Result<PathBuf> {
    let mut name = path.to_owned();
    for attempt in 0.. {
        match File::create_new(&name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let mut numbered = path.as_os_str().to_owned();
                numbered.push(format!(".{attempt}"));
                name = numbered.into();
            }
            created => return created.map(|_| name),
        }
    }
    unreachable!("the attempts have no end")
}

impl Output {
    /// As in nccl-tests, a `-J` file that cannot be written does not stop the run.
    pub fn begin(report: &Report, mut heading: Heading, json: Option<&Path>) -> Result<Self> {
        let mut file = None;
        if let Some(path) = json {
            let is_json = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
            let note = match is_json.then(|| reserve(path)) {
                Some(Ok(reserved)) => format!("Writing JSON output to {}", file.insert(reserved).display()),
                Some(Err(error)) => format!("skipping json output; {}: {error}", path.display()),
                None => format!("skipping json output; {} does not end in .json", path.display()),
            };
            heading.notes.push(note);
        }
        console::print(&heading.text(report))?;
        let json = file.map(|path| (path, Document::new(report, &heading)));
        let output = Self {
            program: heading.program,
            json,
            bandwidths: Vec::new(),
            timestamps: heading.settings.timestamps,
        };
        output.save().map(|()| output)
    }

    fn save(&self) -> Result<()> {
        self.json.as_ref().map_or(Ok(()), |(path, document)| files::write(path, document.text().as_bytes()))
    }

    pub fn row(&mut self, row: &Row) -> Result<()> {
        self.bandwidths.extend(row.placements.iter().map(|figures| figures.busbw));
        if let Some((_, document)) = &mut self.json {
            document.add_row(row);
        }
        let text = row.text();
        console::print(&if self.timestamps {
            format!("{}  {}\n", text.trim_end(), table::now())
        } else {
            text
        })
    }

    /// Prints the footer if the sweep has succeeded, and saves the rows either way.
    pub fn finish(mut self, swept: Result<()>, least_bandwidth: Option<f64>) -> Result<Totals> {
        let average_busbw = mean(&self.bandwidths);
        let passed = least_bandwidth.map(|least| average_busbw >= 0.9 * least);
        let outcome = swept.map(|()| Totals { average_busbw, passed });
        if let Some((_, document)) = &mut self.json {
            document.finish(outcome.as_ref().copied().map_err(ToString::to_string));
        }
        let saved = self.save();
        let totals = outcome?;
        console::print(&table::footer(self.program, totals))?;
        saved.map(|()| totals)
    }
}
