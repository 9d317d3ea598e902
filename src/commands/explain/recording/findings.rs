//! What is wrong with a recorded run.

use crate::io::text;
use crate::job::ranges::list_ranks;
use crate::model::{Finding, FindingKind, Severity, grouped};
use crate::trace::recording::{self, Doing, Profile, Run};

/// A rank is late if its own work outlasts the usual rank's by this share of the run, and by this long.
const LATE_SHARE: f64 = 0.2;
const LATE_NS: f64 = 100e6;

pub fn of(run: &Run, profile: &Profile) -> Vec<Finding> {
    [unfinished(run), run.alone(), late(run, profile), missing(run), unlisted(run), unsplit(profile)]
        .into_iter()
        .flatten()
        .collect()
}

fn unfinished(run: &Run) -> Option<Finding> {
    let state = |doing| match doing {
        Doing::Finished => "in MPI_Finalize or past it".to_owned(),
        Doing::Computing => "outside MPI".to_owned(),
        Doing::PointToPoint => "in a point-to-point call".to_owned(),
        Doing::Other => "in a call for a file, a window or a communicator".to_owned(),
        Doing::Collective(routine) => format!("in {}", recording::name(routine)),
    };
    let mut states = grouped(run.ranks.iter().map(|rank| (rank.doing, rank.rank)));
    states.sort_by(|_, left, _, right| left.len().cmp(&right.len()));
    let states = Vec::from_iter(
        states.iter().map(|(&doing, ranks)| format!("{} {}", list_ranks(ranks), state(doing))),
    );
    let message = format!(
        "{} was killed, ended without MPI_Finalize or is still running. The recording ends with {}.",
        run.program,
        states.join("; ")
    );
    let ranks =
        Vec::from_iter(run.ranks.iter().filter(|rank| rank.doing != Doing::Finished).map(|rank| rank.rank));
    (!ranks.is_empty())
        .then(|| Finding { ranks, ..Finding::new(Severity::Fault, FindingKind::FailedRun, message) })
}

/// A rank that an algorithm releases last is waited for too, so only its time outside MPI counts against it.
fn late(run: &Run, profile: &Profile) -> Option<Finding> {
    let mut outside = Vec::from_iter(profile.ranks.iter().map(|rank| rank.outside()));
    outside.sort_by(f64::total_cmp);
    let (usual, most) = (outside[(outside.len() - 1) / 2], outside[outside.len() - 1]);
    // The others must also have spent that time in MPI, and not merely have ended sooner.
    let least = LATE_NS.max(LATE_SHARE * profile.run_ns());
    let has_waited = |own: f64| profile.ranks.iter().any(|other| other.mpi() - own >= least);
    let late = run
        .ranks
        .iter()
        .zip(&profile.ranks)
        .filter(|(_, times)| times.work() - usual >= least && has_waited(times.mpi()));
    let (ranks, hosts): (Vec<_>, Vec<_>) = late.map(|(rank, _)| (rank.rank, rank.host.clone())).unzip();
    let message = format!(
        "the others wait for {} on {}, with {}{} outside MPI where the usual rank has {}. No setting of MPI shortens that.",
        list_ranks(&ranks),
        text::list(&hosts),
        if ranks.len() > 1 { "up to " } else { "" },
        text::time(most / 1e3),
        text::time(usual / 1e3)
    );
    let finding = Finding::new(Severity::Fault, FindingKind::LateRank, message);
    (!ranks.is_empty()).then(|| Finding { ranks, hosts: text::distinct(hosts), ..finding })
}

fn missing(run: &Run) -> Option<Finding> {
    let ranks = run.missing();
    let message = format!(
        "there is no file of {}, so waiting for those counts as transfer. Put collbench record after the launcher, \
         and gather every host's files into one folder.",
        list_ranks(&ranks)
    );
    (!ranks.is_empty())
        .then(|| Finding { ranks, ..Finding::new(Severity::Warning, FindingKind::NotChecked, message) })
}

fn unlisted(run: &Run) -> Option<Finding> {
    let message = format!(
        "only the time is known of {}, which were between two groups or came after a rank's file was full. What tuning \
         could save leaves them out.",
        text::count(run.unlisted_calls() as usize, "collective")
    );
    (run.unlisted_calls() > 0).then(|| Finding::new(Severity::Warning, FindingKind::NotChecked, message))
}

fn unsplit(profile: &Profile) -> Option<Finding> {
    let message = "some hosts share no call such as a barrier or an all_reduce with the first rank, so their clocks \
                   cannot be compared, and their waiting counts as transfer.";
    profile.lacks_clocks.then(|| Finding::new(Severity::Note, FindingKind::NotChecked, message))
}
