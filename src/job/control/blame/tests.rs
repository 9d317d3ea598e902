use super::*;
use crate::model::Phase;

const STALLED: Option<Duration> = Some(Duration::from_secs(5));

/// Four live ranks, all inside their tenth call.
fn job() -> Vec<Evidence> {
    let snapshot = Snapshot { phase: Phase::Measure, case: Some("a case".to_owned()), ticks: 0, calls: 10 };
    let state = State { snapshot, location: None, allowance: Duration::ZERO, waiting: false, outcome: None };
    (0..4)
        .map(|rank| Evidence { host: format!("h{rank}"), state: state.clone(), contact: Contact::Alive })
        .collect()
}

fn fail(evidence: &mut Evidence, error: Error) {
    evidence.state.outcome = Some(Outcome::Failed(error));
}

#[track_caller]
fn check(ranks: &[Evidence], stalled: Option<Duration>, code: u8, rank: Option<usize>, cause: &str) {
    let ending = blame(ranks, stalled);
    let fault = ending.fault.unwrap();
    assert_eq!((ending.code, fault.rank), (code, rank), "{}", fault.cause);
    assert_eq!(fault.host, rank.map(|rank| format!("h{rank}")));
    assert!(fault.cause.starts_with(cause), "{}", fault.cause);
}

#[test]
fn a_death_outweighs_the_errors_and_signals_that_follow_it() {
    let mut ranks = job();
    ranks[0].state.outcome = Some(Outcome::Interrupted(15));
    fail(&mut ranks[1], Error::failure("the library failed"));
    check(&ranks, None, 143, None, "interrupted by SIGTERM");
    ranks[3].contact = Contact::Closed;
    check(&ranks, None, 3, Some(3), "rank 3 on h3 died");
}

#[test]
fn a_frozen_rank_outweighs_timeouts_that_name_others() {
    let mut ranks = job();
    fail(&mut ranks[0], Error::from_peer(1, "timed out"));
    fail(&mut ranks[1], Error::failure("timed out"));
    ranks[2].contact = Contact::Silent(Duration::from_secs(5));
    check(&ranks, STALLED, 3, Some(2), "rank 2 on h2 is frozen");
    ranks[2].contact = Contact::Unreachable;
    check(&ranks, STALLED, 3, None, "the link between rank 0 on h0 and rank 2 on h2 is cut");
}

#[test]
fn an_error_is_pinned_on_a_rank_only_if_it_is_that_ranks_alone() {
    let mut ranks = job();
    fail(&mut ranks[0], Error::from_peer(1, "connection reset"));
    fail(&mut ranks[2], Error::wrong_data("bad sum"));
    check(&ranks, None, 4, Some(2), "rank 2 on h2: bad sum");
    fail(&mut ranks[3], Error::wrong_data("bad sum"));
    check(&ranks, None, 4, None, "ranks 2-3: bad sum");
    ranks.iter_mut().for_each(|evidence| fail(evidence, Error::usage("no such thing")));
    check(&ranks, None, 2, None, "no such thing");
}

#[test]
fn two_ranks_that_accuse_each_other_have_a_bad_link() {
    let mut ranks = job();
    fail(&mut ranks[0], Error::from_peer(1, "timed out"));
    fail(&mut ranks[1], Error::from_peer(3, "timed out"));
    ranks[1].state.snapshot.calls = 9;
    check(&ranks, STALLED, 3, None, "no progress for 5s");
    fail(&mut ranks[3], Error::from_peer(1, "timed out"));
    check(&ranks, STALLED, 3, None, "the link between rank 1 on h1 and rank 3 on h3 failed");
}

#[test]
fn a_stall_is_pinned_only_on_the_one_rank_behind() {
    let mut ranks = job();
    check(
        &ranks,
        STALLED,
        3,
        None,
        "no progress for 5s (--timeout), and no one rank can be blamed: ranks 0-3",
    );
    [0, 1, 3].into_iter().for_each(|rank| ranks[rank].state.waiting = true);
    check(&ranks, STALLED, 3, Some(2), "rank 2 on h2 is stuck");
    let mut ranks = job();
    fail(&mut ranks[0], Error::failure("the library timed out"));
    ranks[1].state.snapshot.calls = 9;
    check(&ranks, STALLED, 3, Some(1), "rank 1 on h1 is stuck");
    ranks[2].state.snapshot.calls = 9;
    check(&ranks, STALLED, 3, None, "no progress");
}
