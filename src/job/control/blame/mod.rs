//! Turns what is known of each rank into an ending. A rank is named only on evidence against it.

use std::time::Duration;

use indexmap::IndexMap;

use super::protocol::{Ending, Outcome, State};
use crate::job::ranges::{abridge, list_ranks};
use crate::model::{Error, ErrorKind, Snapshot, grouped};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contact {
    Alive,
    /// Its connection ended.
    Closed,
    /// Its host acknowledges packets, but the process says nothing.
    Silent(Duration),
    /// Its host acknowledges nothing.
    Unreachable,
}

#[derive(Clone, Debug)]
pub struct Evidence {
    pub host: String,
    pub state: State,
    pub contact: Contact,
}

impl Evidence {
    fn error(&self) -> Option<&Error> {
        match &self.state.outcome {
            Some(Outcome::Failed(error)) => Some(error),
            _ => None,
        }
    }

    fn failure(&self, cause: String) -> Ending {
        Ending::failure(self.state.snapshot.phase, self.state.snapshot.case.clone(), cause)
    }
}

/// `ranks` is by world rank. `stalled` holds the timeout if nothing has moved for about that long.
pub fn blame(ranks: &[Evidence], stalled: Option<Duration>) -> Ending {
    let out_of_contact = |wanted: fn(Contact) -> bool| {
        let lost: Vec<_> = (0..ranks.len()).filter(|&rank| wanted(ranks[rank].contact)).collect();
        let (&rank, others) = lost.split_first()?;
        // Rank 0's view of the phase is the fresher one, since heartbeats are rare.
        let (hub, evidence) = (&ranks[0], &ranks[rank]);
        let mut ending =
            lost_contact((0, &hub.host), (rank, Some(&evidence.host)), evidence.contact, &hub.state.snapshot);
        if let (Some(fault), false) = (&mut ending.fault, others.is_empty()) {
            fault.cause += &format!("; the same goes for {}", list_ranks(others));
        }
        Some(ending)
    };
    out_of_contact(|contact| contact == Contact::Closed)
        .or_else(|| interruption(ranks))
        .or_else(|| own_errors(ranks, |error| error.kind != ErrorKind::Failure))
        .or_else(|| out_of_contact(|contact| matches!(contact, Contact::Silent(_))))
        .or_else(|| out_of_contact(|contact| contact == Contact::Unreachable))
        .or_else(|| stalled.is_none().then(|| own_errors(ranks, |error| error.peer.is_none()))?)
        .or_else(|| broken_link(ranks))
        .or_else(|| laggard(ranks, stalled?))
        .unwrap_or_else(|| unattributed(ranks, stalled))
}

/// The ending of a rank that no longer hears another.
pub fn lost_contact(
    (observer, observer_host): (usize, &str),
    (rank, host): (usize, Option<&str>),
    contact: Contact,
    at: &Snapshot,
) -> Ending {
    let who = host.map_or_else(|| format!("rank {rank}"), |host| format!("rank {rank} on {host}"));
    let failure = |cause| Ending::failure(at.phase, at.case.clone(), cause);
    match contact {
        Contact::Unreachable => failure(format!(
            "the link between rank {observer} on {observer_host} and {who} is cut, or that host is down"
        )),
        Contact::Silent(quiet) => {
            failure(format!("{who} is frozen: it has been silent for {:.1}s", quiet.as_secs_f64()))
                .blaming(rank, host)
        }
        _ => failure(format!("{who} died: its connection closed without a word")).blaming(rank, host),
    }
}

fn interruption(ranks: &[Evidence]) -> Option<Ending> {
    let Snapshot { phase, case, .. } = &ranks[0].state.snapshot;
    ranks.iter().find_map(|evidence| match evidence.state.outcome {
        Some(Outcome::Interrupted(signal)) => Some(Ending::interrupted(signal, *phase, case.clone())),
        _ => None,
    })
}

fn own_errors(ranks: &[Evidence], counts: fn(&Error) -> bool) -> Option<Ending> {
    let error_of = |rank: usize| ranks[rank].error().filter(|error| counts(error));
    let failed: Vec<_> = (0..ranks.len()).filter(|&rank| error_of(rank).is_some()).collect();
    let (first, error) = (&ranks[*failed.first()?], error_of(failed[0])?);
    let groups = group(ranks.len(), |rank| Some(error_of(rank)?.message.clone()));
    let ending = if failed.len() == ranks.len() && groups.len() == 1 {
        first.failure(error.message.clone())
    } else if let [rank] = failed[..] {
        // A bad flag or file is no host's fault.
        let host = Some(&*first.host).filter(|_| error.kind != ErrorKind::Usage);
        first.failure(format!("rank {rank} on {}: {error}", first.host)).blaming(rank, host)
    } else {
        first.failure(list_groups(&groups))
    };
    Some(Ending { code: error.exit_code(), ..ending })
}

/// Two live ranks that each lost, or waited in vain for, the other.
fn broken_link(ranks: &[Evidence]) -> Option<Ending> {
    let accused = |rank: usize| ranks.get(rank)?.error()?.peer;
    let near = (0..ranks.len()).find(|&rank| accused(rank).and_then(accused) == Some(rank))?;
    let far = accused(near)?;
    Some(ranks[near].failure(format!(
        "the link between rank {near} on {} and rank {far} on {} failed: {}",
        ranks[near].host,
        ranks[far].host,
        ranks[near].error()?
    )))
}

/// The one rank that all the others are waiting for.
fn laggard(ranks: &[Evidence], timeout: Duration) -> Option<Ending> {
    let only = |wanted: &dyn Fn(&Evidence) -> bool| {
        let mut matching = (0..ranks.len()).filter(|&rank| wanted(&ranks[rank]));
        matching.next().filter(|_| matching.next().is_none())
    };
    let fewest_calls = ranks.iter().map(|evidence| evidence.state.snapshot.calls).min()?;
    let busy = |evidence: &Evidence| !evidence.state.waiting && evidence.state.outcome.is_none();
    let idle = |evidence: &Evidence| evidence.error().is_none() && !busy(evidence);
    let rank = only(&|evidence| !idle(evidence))
        .or_else(|| only(&|evidence| evidence.state.snapshot.calls == fewest_calls))
        .filter(|&rank| busy(&ranks[rank]))?;
    let Evidence { host, .. } = &ranks[rank];
    let timeout = humantime::format_duration(timeout);
    let location = ranks[rank].state.location.as_ref().map_or(String::new(), |line| format!(" in {line}"));
    let cause = format!(
        "rank {rank} on {host} is stuck{location}: it is behind every other rank and made no progress for {timeout}; \
         if it is only slow, raise --timeout"
    );
    Some(ranks[rank].failure(cause).blaming(rank, Some(host)))
}

fn unattributed(ranks: &[Evidence], stalled: Option<Duration>) -> Ending {
    let states = group(ranks.len(), |rank| {
        let State { snapshot, waiting, outcome, location, .. } = &ranks[rank].state;
        Some(match outcome {
            Some(Outcome::Failed(error)) => error.message.clone(),
            Some(_) => "finished".to_owned(),
            None if *waiting => "waiting for the others".to_owned(),
            None => {
                let location = location.as_ref().map_or(String::new(), |line| format!(", in {line}"));
                format!("in {}, at call {}{location}", snapshot.phase, snapshot.calls)
            }
        })
    });
    let what = stalled.map_or_else(
        || "the run failed".to_owned(),
        |timeout| format!("no progress for {} (--timeout)", humantime::format_duration(timeout)),
    );
    ranks[0].failure(format!("{what}, and no one rank can be blamed: {}", list_groups(&states)))
}

/// The ranks that share each text, in order of first appearance.
fn group(count: usize, text_of: impl Fn(usize) -> Option<String>) -> IndexMap<String, Vec<usize>> {
    grouped((0..count).filter_map(|rank| Some((text_of(rank)?, rank))))
}

fn list_groups(groups: &IndexMap<String, Vec<usize>>) -> String {
    abridge(groups.iter().map(|(text, ranks)| format!("{}: {text}", list_ranks(ranks))).collect(), "; ")
}

#[cfg(test)]
mod tests;
