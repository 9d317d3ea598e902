//! What `collbench record` saved of an MPI program.

mod data;
mod findings;
mod tables;

use std::path::{Path, PathBuf};

use super::part::{Known, Part};
use crate::io::text;
use crate::job::ranges::list_ranks;
use crate::model::{Error, Finding, FindingKind, Promise, Result, grouped};
use crate::trace::recording::{self, Profile, Run};

/// Whether a file is part of a recording, from its first MiB, unpacked.
pub fn claims(path: &Path, head: &[u8]) -> bool {
    recording::is_recorded(head)
        || path.file_name().and_then(|name| name.to_str()).is_some_and(recording::is_rank_file)
}

/// The files are those that were claimed, in name order, and there is at least one.
pub fn explain(files: &[PathBuf], _: &Known) -> Result<Part> {
    let folders = grouped(files.iter().map(|file| (file.parent().unwrap_or(Path::new("")), ())));
    if folders.len() > 1 {
        let names = text::some_of(folders.keys().map(|folder| folder.display()));
        return Err(Error::usage(format!("there are several recordings, in {names}; give one at a time")));
    }
    let run = Run::read(files)?;
    let profile = run.profile();
    let findings = findings::of(&run, &profile);
    let mut part = Part {
        verdict: verdict(&run, &profile, &findings),
        findings,
        next: if run.is_finished() { next(&run, &profile) } else { Vec::new() },
        json: data::of(&run, &profile),
        ..Part::default()
    };
    tables::add(&mut part, &run, &profile);
    Ok(part)
}

fn verdict(run: &Run, profile: &Profile, findings: &[Finding]) -> String {
    let (program, share) = (&run.program, text::percent(profile.mean(|rank| rank.mpi()) / profile.run_ns()));
    let in_mpi = format!("{share} of its {} in MPI", text::time(profile.run_ns() / 1e3));
    let saved = profile.with_share(profile.most_tuning_saves_ns());
    match findings.iter().find(|finding| finding.kind == FindingKind::LateRank) {
        _ if !run.is_finished() => format!("{program} did not finish, and had spent {in_mpi}."),
        Some(late) => format!(
            "{program} waits for {}. It spends {in_mpi}, and tuning could save at most {saved}.",
            list_ranks(&late.ranks)
        ),
        None => format!("{program} spends {in_mpi}, and tuning could save at most {saved}."),
    }
}

fn next(run: &Run, profile: &Profile) -> Vec<String> {
    let advice = match profile.is_worth_tuning() {
        true => "To tune it: collbench tune --via LAUNCHER --out tuned/ -- PROGRAM".to_owned(),
        false => "There is little for tune to gain.".to_owned(),
    };
    let kept = run.conduct().filter(|conduct| profile.is_worth_tuning() && !conduct.kept.is_empty());
    let kept = kept.map(|conduct| format!("This run kept the promises of {}.", Promise::flag(&conduct.kept)));
    [advice].into_iter().chain(kept).chain(profile.beyond_tuning()).collect()
}
