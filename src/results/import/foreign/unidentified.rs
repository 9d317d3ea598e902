//! What can be said of a run whose collective or number of ranks is not known, or that has no counterpart.

use super::limit::Limit;
use super::row::Row;
use super::run::Run;
use crate::model::{Finding, FindingKind, Report, Result, Severity, Subject};
use crate::results::import::Hints;

/// Its sizes and bandwidths are as printed, and its `world_size` is 0 if that is not known.
pub fn report(mut run: Run, why: &str, hints: &Hints, limit: &mut Limit) -> Result<Report> {
    let has_rows = !run.rows.is_empty();
    let backend = run.settle_backend(hints.backend.as_deref());
    let subject = run.collective.map_or(Subject::Unknown("a collective".into()), Subject::from);
    let (mut results, mut wrong_data) = (Vec::new(), Vec::new());
    for Row { mut result, bandwidths, wrong } in std::mem::take(&mut run.rows) {
        (result.backend, result.collective) = (backend.clone(), subject.clone());
        (result.pattern, result.device) = (run.pattern.map(str::to_owned), run.device);
        result.implementation.clone_from(&run.implementation);
        result.busbw_gb_per_s = bandwidths.map(|(_, busbw)| busbw.value).filter(|&busbw| busbw > 0.0);
        match wrong {
            Some(wrong) => wrong_data.push(wrong.instead_of(result)),
            None => results.push(result),
        }
    }
    let message = match run.unusable {
        Some(_) => format!("a table's figures were left out: {why}"),
        None => format!("bandwidths and scaling may be missing: {why}"),
    };
    if run.unusable.is_some() {
        results.clear();
        // The parser gave up on it, so only an error's own line shows that it died.
        run.fault = run.fault.filter(|_| run.has_died || !wrong_data.is_empty());
    }
    let finding = match run.is_one_of_many_jobs() {
        true => Some(run.many_jobs()),
        false => (has_rows || run.unusable.is_some())
            .then(|| Finding::new(Severity::Note, FindingKind::NotChecked, message)),
    };
    let mut report = Report { results, wrong_data, ..Report::new("import", run.world_size.unwrap_or(0)) };
    report.findings.extend(finding);
    let collective = run.collective;
    run.fill(&mut report, collective, &backend, limit)?;
    Ok(report)
}
