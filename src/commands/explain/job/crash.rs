//! A job that died with no timeout.

use std::path::Path;

use crate::model::{Finding, FindingKind, Severity};
use crate::results::import;
use crate::trace::read::watchdog::Log;
use crate::trace::verdict::Verdict;

/// A rank's own exception says more than the launcher's last line, or a warning that the job may have survived.
pub fn verdict(logs: &[Log]) -> Option<Verdict> {
    let (log, fault) =
        logs.iter().find_map(|log| Some((log, import::failure(Path::new(&log.file)).transpose()?)))?;
    let dumps = logs.iter().flat_map(|log| &log.dumps);
    let raised = dumps.filter_map(|dump| Some((dump, dump.last_words.as_ref()?)));
    let first =
        raised.min_by_key(|(_, words)| import::is_echo(words) || words.starts_with("ended by signal 15"));
    let (sentence, finding) = match (fault, first) {
        (Err(error), _) => (
            "the log could not be searched for a crash",
            Finding::new(Severity::Warning, FindingKind::NotChecked, error.to_string()),
        ),
        (Ok(_), Some((dump, words))) => {
            let finding =
                Finding::new(Severity::Fault, FindingKind::FailedRun, format!("rank {}: {words}", dump.rank));
            let (ranks, hosts) = (vec![dump.rank], Vec::from_iter(dump.host.clone()));
            ("the job died", Finding { ranks, hosts, files: dump.files.clone(), ..finding })
        }
        (Ok(fault), None) => {
            let finding = Finding::new(Severity::Fault, FindingKind::FailedRun, fault.cause);
            (
                "the job died",
                Finding { hosts: Vec::from_iter(fault.host), files: vec![log.file.clone()], ..finding },
            )
        }
    };
    Some(Verdict { sentence: sentence.to_owned(), findings: vec![finding], next: Vec::new() })
}
