//! Where and when a job's report and FB5 logs are saved.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::de::IgnoredAny;

use crate::io::files::{self, is_folder};
use crate::io::previous::Previous;
use crate::model::{CaseResult, Error, Report, Result, Status, lock};
use crate::results::render;

/// Where rank 0 saves the report.
#[derive(Clone, Debug, Default)]
pub struct Outputs {
    pub json: Option<PathBuf>,
    pub fb5: Option<PathBuf>,
    /// More than one result is expected, so `fb5` must be a folder.
    pub several_cases: bool,
    /// More than one report is expected, so both must be folders.
    pub several_launches: bool,
    /// Earlier results, which wait under other names until this launch has replaced them.
    pub earlier: Arc<Mutex<Vec<Previous>>>,
}

/// The part of a report that says whether it is worth keeping.
#[derive(serde::Deserialize)]
struct Contents {
    status: Status,
    results: Vec<IgnoredAny>,
    #[serde(default)]
    unfinished: Vec<IgnoredAny>,
    diagnosis: Option<IgnoredAny>,
}

impl Contents {
    fn of(path: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(path).ok()?).ok()
    }

    fn is_empty(&self) -> bool {
        self.results.is_empty() && self.unfinished.is_empty() && self.diagnosis.is_none()
    }
}

impl Outputs {
    /// Fails now if saving would fail later. Creates the folders that were asked for, and sets earlier
    /// results aside, so that they are neither lost nor taken for this launch's.
    pub fn prepare(&self) -> Result<()> {
        let is_file = |path: &Option<PathBuf>| path.as_deref().is_some_and(|path| !is_folder(path));
        if self.several_launches && is_file(&self.json) {
            return Err(Error::usage("each launch has its own report; give --json a folder, as in runs/"));
        }
        if (self.several_cases || self.several_launches) && is_file(&self.fb5) {
            return Err(Error::usage("an FB5 log holds one case; give --fb5logger a folder, as in logs/"));
        }
        let paths = [&self.json, &self.fb5].into_iter().flatten();
        paths.clone().filter(|path| is_folder(path)).try_for_each(|folder| files::create_folder(folder))?;
        self.examples().try_for_each(|path| files::probe(&path))?;
        for path in paths
            .filter(|path| !files::is_stream(path) && !Contents::of(path).is_some_and(|old| old.is_empty()))
        {
            lock(&self.earlier).extend(Previous::set_aside(path)?);
        }
        Ok(())
    }

    /// Deletes the earlier results that a complete launch has replaced, and says where the others are.
    pub fn conclude(&self) {
        for earlier in lock(&self.earlier).drain(..) {
            let is_whole = |new: Contents| new.status == Status::Complete && !new.is_empty();
            let is_replaced = Contents::of(&earlier.path).map_or(earlier.path.exists(), is_whole);
            if is_replaced { earlier.discard() } else { earlier.announce() }
        }
    }

    /// Names, for each output, a file such as it will write.
    fn examples(&self) -> impl Iterator<Item = PathBuf> {
        [&self.json, &self.fb5].into_iter().flatten().map(|path| file_in(path, || "any".to_owned()))
    }

    pub fn save_report(&self, report: &Report) -> Result<()> {
        let Some(path) = &self.json else { return Ok(()) };
        let path = file_in(path, || format!("{}.json", launch_name(report)));
        if report.status == Status::Running && files::is_stream(&path) {
            return Ok(());
        }
        files::write(&path, render::json(report).as_bytes())
    }

    /// Writes the log of each result from number `first` on.
    pub fn save_logs(&self, report: &Report, first: usize) -> Result<()> {
        let Some(path) = &self.fb5 else { return Ok(()) };
        for (index, result) in report.results.iter().enumerate().skip(first) {
            let path =
                file_in(path, || format!("{}-{index:03}-{}.log", launch_name(report), case_name(result)));
            let text = render::fb5(result, report.world_size);
            files::write(&path, text.as_bytes())?;
        }
        Ok(())
    }

    /// Removes what a killed process left of a file that it was writing.
    pub fn remove_drafts(&self, writer: u32) {
        self.examples().for_each(|path| files::remove_draft(&path, writer));
    }
}

fn file_in(path: &Path, name: impl FnOnce() -> String) -> PathBuf {
    if is_folder(path) { path.join(name()) } else { path.to_owned() }
}

/// The name sorts by time, and differs between launches.
fn launch_name(report: &Report) -> String {
    let time = report.started_at.as_deref().unwrap_or_default().replace(['-', ':', '.'], "");
    format!("{time}-{}", report.launch_id.as_deref().unwrap_or_default())
}

fn case_name(result: &CaseResult) -> String {
    let name = format!("{}-{}-{}", result.backend, result.collective, result.size_name);
    name.chars()
        .take(80)
        .map(|each| if each.is_ascii_alphanumeric() || each == '-' { each } else { '_' })
        .collect()
}
