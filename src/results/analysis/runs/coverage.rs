//! What was checked and what could not be, so that no silence is taken for an all-clear.

use super::digest::Run;
use super::faults::share;
use crate::io::text;
use crate::model::{Finding, FindingKind, Severity};
use crate::results::analysis::setup::Aspect;

/// What the other analyses were able to judge.
pub struct Judged {
    pub hosts: usize,
    pub has_link_share: bool,
    pub has_scaling: bool,
}

#[derive(Default)]
pub struct Coverage {
    pub checked: Vec<String>,
    unchecked: Vec<String>,
}

impl Coverage {
    pub fn of(runs: &[Run], judged: &Judged) -> Self {
        let count = |is_one: &dyn Fn(&Run) -> bool| runs.iter().filter(|run| is_one(run)).count();
        let mut coverage = Self::default();
        let measured = |run: &Run| !run.sweeps.is_empty();
        let unvalidated = count(&|run| measured(run) && !run.is_validated);
        let why = "the benchmark did not check it";
        coverage.add("the data", count(&|run| run.is_validated), unvalidated, runs, why);

        // The other tools print nothing after their tables, and a table without its hosts may be an excerpt.
        let has_end = |run: &Run| {
            run.tool
                .as_ref()
                .is_none_or(|tool| tool.contains("ccl") && !run.hosts.is_empty() || tool == "IMB")
        };
        let why = "the files cannot show it";
        coverage.add("that runs ended", count(&has_end), count(&|run| !has_end(run)), runs, why);

        let has_path = |run: &Run| run.setup.contains_key(&Aspect::Path);
        let lacks_path =
            |run: &Run| measured(run) && run.hosts.len() != 1 && !has_path(run) && run.tool.is_some();
        let uses_nccl = runs.iter().flat_map(|run| &run.sweeps).any(|sweep| sweep.backend.ends_with("ccl"));
        let why = if uses_nccl { "set NCCL_DEBUG=INFO" } else { "not logged" };
        coverage.add("the path", count(&has_path), count(&lacks_path), runs, why);

        let hosts = text::distinct(runs.iter().flat_map(|run| &run.hosts)).len();
        let Self { checked, unchecked } = &mut coverage;
        if judged.hosts > 0 {
            checked.push(format!("{} against each other", text::count(judged.hosts, "host")));
            let rest = Some(hosts - judged.hosts).filter(|&rest| rest > 0);
            unchecked
                .extend(rest.map(|rest| format!("{} (no like runs on others)", text::count(rest, "host"))));
        } else if runs.iter().any(|run| run.is_diagnosis) {
            checked.push("the hosts, by diagnose".to_owned());
        } else if hosts != 1 {
            let need = if hosts == 0 { "none is named" } else { "run one test on 3 or more sets of hosts" };
            unchecked.push(format!("slow hosts ({need})"));
        }
        checked.extend(
            (count(&|run| run.sweeps.iter().any(|sweep| sweep.points.len() > 2)) > 0).then(|| "sizes".into()),
        );
        checked.extend(judged.has_scaling.then(|| "scaling".to_owned()));
        if judged.has_link_share {
            checked.push("the share of the links".to_owned());
        } else if runs.iter().flat_map(|run| &run.sweeps).any(|sweep| sweep.plateau().is_some()) {
            unchecked.push("whether the bandwidth is good (pass --link-rate)".into());
        }
        let disturbed = count(&|run| run.sweeps.iter().any(|sweep| sweep.is_disturbed));
        unchecked.extend(
            (disturbed > 0)
                .then(|| format!("the sizes and hosts of {}", text::count(disturbed, "disturbed run"))),
        );
        let skipped: usize = runs.iter().map(|run| run.skipped).sum();
        unchecked.extend((skipped > 0).then(|| text::count(skipped, "skipped case")));
        coverage
    }

    fn add(&mut self, what: &str, checked: usize, unchecked: usize, runs: &[Run], why: &str) {
        let part = |count| {
            if checked > 0 && unchecked > 0 { format!(" in {}", share(count, runs)) } else { String::new() }
        };
        self.checked.extend((checked > 0).then(|| format!("{what}{}", part(checked))));
        self.unchecked.extend((unchecked > 0).then(|| format!("{what}{} ({why})", part(unchecked))));
    }

    pub fn finding(&self) -> Option<Finding> {
        let finding = Finding::new(Severity::Note, FindingKind::NotChecked, self.unchecked.join("; "));
        (!self.unchecked.is_empty()).then_some(finding)
    }
}
