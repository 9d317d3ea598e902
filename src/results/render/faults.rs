//! What went wrong in launches, which is said before any of their figures.

use std::path::Path;

use crate::io::text;
pub use crate::io::text::few;
use crate::model::{self, Report, Status};
use crate::results::analysis::runs::wrong_cases;

/// Each fault of several launches must leave room for the others on the screen.
const LONGEST_CAUSE: usize = 200;

pub struct Fault {
    /// A few words, for the line that sums up several faults.
    pub brief: String,
    pub sentence: String,
}

/// Launches, and how a reader finds each of them again.
pub struct Launches<'a> {
    reports: &'a [&'a Report],
    /// The folder that holds all their files.
    folder: &'a Path,
}

impl<'a> Launches<'a> {
    pub fn new(reports: &'a [&'a Report]) -> Self {
        let folders = || reports.iter().filter_map(|report| Path::new(report.file.as_ref()?).parent());
        let holds_all = |folder: &&Path| folders().all(|each| each.starts_with(folder));
        let folder = folders().next().and_then(|first| first.ancestors().find(holds_all));
        Self { reports, folder: folder.unwrap_or(Path::new("")) }
    }

    /// Its file and its variant, or else its place among the launches.
    pub fn name(&self, report: &Report) -> String {
        let settings = report.variant.iter().map(|(name, value)| format!("{name}={value}"));
        let variant = Vec::from_iter(settings).join(" ");
        let name = match report.file.as_ref().map(Path::new) {
            Some(file) => file.strip_prefix(self.folder).unwrap_or(file).display().to_string(),
            None if self.reports.len() == 1 => "this launch".to_owned(),
            None => {
                let place = self.reports.iter().position(|each| std::ptr::eq(*each, report));
                format!("launch {}", place.unwrap_or(0) + 1)
            }
        };
        if variant.is_empty() { name } else { format!("{name} ({variant})") }
    }

    fn those(&self, is_one: impl Fn(&Report) -> bool) -> Option<Vec<&'a Report>> {
        Some(Vec::from_iter(self.reports.iter().copied().filter(|report| is_one(report))))
            .filter(|some| !some.is_empty())
    }

    /// As in `2 of 10 launches`.
    pub fn share(&self, count: usize) -> String {
        format!("{count} of {}", text::count(self.reports.len(), "launch"))
    }

    fn names(&self, some: &[&Report]) -> String {
        let names = few(some.iter().map(|report| self.name(report)));
        if some.len() > 1 { format!("{} ({names})", self.share(some.len())) } else { names }
    }

    pub fn wrong_data(&self) -> Option<Fault> {
        let wrong = self.those(|report| !report.wrong_data.is_empty())?;
        let cases = wrong_cases(&Vec::from_iter(wrong.iter().flat_map(|report| &report.wrong_data)));
        Some(Fault {
            brief: format!("WRONG DATA in {}", self.share(wrong.len())),
            sentence: format!(
                "WRONG DATA in {}: {cases}. No figure includes those cases.",
                self.names(&wrong)
            ),
        })
    }

    fn unfinished(&self) -> Option<Fault> {
        let ended = self.those(|report| report.status != Status::Complete && report.wrong_data.is_empty())?;
        let (brief, cause) = (format!("{} did not finish", self.share(ended.len())), ending(ended[0])?);
        let sentence = match (self.reports, &ended[..]) {
            ([_], _) => cause,
            (_, [only]) => {
                format!("{} did not finish. {}", self.name(only), text::abridged(&cause, LONGEST_CAUSE))
            }
            _ => format!(
                "{} did not finish. The first: {}",
                self.names(&ended),
                text::abridged(&cause, LONGEST_CAUSE)
            ),
        };
        Some(Fault { brief, sentence })
    }

    fn missed_limits(&self) -> Option<Fault> {
        let missed = self.those(|report| !report.limit_failures.is_empty() && report.diagnosis.is_none())?;
        let limits = missed.iter().flat_map(|report| report.limit_failures.iter().cloned());
        let sentence = match self.reports {
            [only] => format!("Limits missed: {}", only.limit_failures.join("; ")),
            _ => format!("Limits missed in {}: {}", self.names(&missed), few(limits)),
        };
        Some(Fault { brief: format!("{} missed a limit", self.share(missed.len())), sentence })
    }

    /// The worst comes first. Several faults open with one line that names them all.
    pub fn faults(&self, other: Option<Fault>) -> Vec<String> {
        let faults = [self.wrong_data(), self.unfinished(), self.missed_limits(), other];
        let faults = Vec::from_iter(faults.into_iter().flatten());
        let all = Vec::from_iter(faults.iter().map(|fault| fault.brief.as_str())).join("; ") + ".";
        let all = (faults.len() > 1).then_some(all);
        all.into_iter().chain(faults.into_iter().map(|fault| fault.sentence)).collect()
    }

    /// One line for each launch that had wrong data.
    pub fn wrong_data_of_each(&self) -> Vec<String> {
        let line = |report: &&Report| {
            let (cases, first) =
                (wrong_cases(&Vec::from_iter(&report.wrong_data)), report.wrong_data.first()?);
            let evidence =
                if first.bytes.is_some() { format!(" ({})", first.evidence) } else { String::new() };
            Some(format!("{}: {cases}{evidence}", self.name(report)))
        };
        self.reports.iter().filter_map(line).collect()
    }
}

/// Says which launches and cases had wrong data, if any did.
pub fn wrong_data(reports: &[&Report]) -> Option<String> {
    Launches::new(reports).wrong_data().map(|fault| text::plain(&fault.sentence))
}

/// Why the launch did not complete, if it did not.
pub fn ending(report: &Report) -> Option<String> {
    let what = match report.status {
        Status::Complete => return None,
        Status::Failed => "The run failed",
        Status::Interrupted => "The run was interrupted",
        Status::Running => "This is a checkpoint of a run that had not ended",
    };
    Some(report.fault.as_ref().map_or_else(|| format!("{what}."), |fault| format!("{what} {}", blame(fault))))
}

fn blame(fault: &model::Fault) -> String {
    let mut text = format!("in phase {}", fault.phase);
    text.extend(fault.case.iter().map(|case| format!(" of {case}")));
    text.extend(fault.rank.iter().map(|rank| format!(", at rank {rank}")));
    text.extend(fault.host.iter().map(|host| format!(" on {host}")));
    format!("{text}: {}", fault.cause)
}
