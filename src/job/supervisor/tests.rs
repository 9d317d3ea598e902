//! Each row is a series of events at times in milliseconds, the actions taken, and the conclusion.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use super::state::Event::{Disconnected, Ended, Signal};
use super::*;
use crate::job::control::Ending;
use crate::model::Phase;

fn done(rank: usize) -> Event {
    Ended(rank, Ending { code: 0, fault: None })
}

fn blames(rank: usize, blamed: usize) -> Event {
    Ended(rank, Ending::failure(Phase::Measure, None, format!("lost {blamed}")).blaming(blamed, None))
}

fn exits(rank: impl Into<Option<usize>>, code: i32) -> Event {
    Event::Exited(rank.into(), ExitStatus::from_raw(code << 8))
}

fn killed(rank: usize) -> Event {
    Event::Exited(Some(rank), ExitStatus::from_raw(libc::SIGKILL))
}

fn tick(stopped: &[usize]) -> Event {
    Event::Tick { stopped: stopped.to_vec(), output_is_paused: false }
}

const PAUSED: Event = Event::Tick { stopped: Vec::new(), output_is_paused: true };

#[track_caller]
fn check(first_rank: usize, events: &[(u64, Event)], expected: &str) {
    let mut supervisor = Supervisor::new("h".to_owned(), first_rank..first_rank + 3, Duration::from_secs(5));
    let (start, mut story) = (Instant::now(), String::new());
    for (ms, event) in events {
        let action = supervisor.step(start + Duration::from_millis(*ms), event.clone());
        story.extend(action.map(|action| format!("{action:?} at {ms}; ")));
    }
    story += &match supervisor.conclude(Phase::Warmup, None) {
        Conclusion::Saved { code, addition } => format!("saved {code} {}", addition.unwrap_or_default()),
        Conclusion::Unsaved(Ending { code, fault }) => {
            let fault = fault.map(|fault| format!("{} in {}", fault.cause, fault.phase));
            format!("unsaved {code} {}", fault.unwrap_or_default())
        }
    };
    assert_eq!(story.trim_end(), expected);
}

#[test]
fn ranks_that_the_parent_started() {
    let table: &[(&[_], _)] = &[
        (&[(0, done(0)), (1, exits(1, 0)), (9000, tick(&[]))], "saved 0"),
        (&[(0, done(0)), (1, killed(2))], "saved 3 rank 2 on h was killed by SIGKILL"),
        (&[(0, killed(2)), (1, blames(0, 2))], "saved 3 rank 2 on h was killed by SIGKILL"),
        (&[(0, blames(0, 1)), (1, killed(2))], "saved 3"),
        (&[(0, killed(0))], "unsaved 3 rank 0 on h was killed by SIGKILL in warmup"),
        (&[(0, blames(1, 0)), (1, exits(0, 7))], "unsaved 3 rank 0 on h exited with code 7 in warmup"),
        (&[(0, done(1)), (1, exits(1, 0))], "unsaved 3 rank 0 ended before it had saved in shutdown"),
        (
            &[(0, Signal(2)), (999, tick(&[])), (1000, tick(&[]))],
            "Forward(2) at 0; Abandon at 1000; unsaved 130 interrupted by SIGINT in warmup",
        ),
        (
            &[(0, blames(0, 1)), (1000, tick(&[])), (1001, killed(1)), (9000, tick(&[]))],
            "Kill([1, 2]) at 1000; saved 3",
        ),
    ];
    table.iter().for_each(|(events, expected)| check(0, events, expected));
    check(3, &[(0, done(4)), (1, exits(3, 0))], "unsaved 0");
    check(3, &[(0, blames(4, 0)), (1, exits(3, 3))], "unsaved 3 lost 0 in measure");
}

#[test]
fn stopped_ranks() {
    let frozen = "Abandon at 6001; unsaved 3 rank 0 on h is frozen: a signal has stopped it in warmup";
    let table: &[(&[_], _)] = &[
        (&[0, 1000, 2000, 3000, 4000, 5001, 6001].map(|ms| (ms, tick(&[0]))), frozen),
        (&[(0, tick(&[1])), (4000, tick(&[])), (6000, tick(&[1])), (6001, done(0))], "saved 0"),
        (
            &[(0, blames(1, 0)), (1, tick(&[0])), (2, killed(0))],
            "Kill([0]) at 1; unsaved 3 lost 0 in measure",
        ),
    ];
    table.iter().for_each(|(events, expected)| check(0, events, expected));
}

#[test]
fn a_pause_of_the_whole_job_or_of_its_reader_is_waited_out() {
    let table: &[(&[_], _)] = &[
        (
            &[(0, tick(&[0, 1, 2])), (60_000, tick(&[0, 1, 2])), (60_001, tick(&[])), (60_002, done(0))],
            "saved 0",
        ),
        (
            &[(0, blames(0, 1)), (1000, PAUSED), (9000, PAUSED), (10_000, tick(&[]))],
            "Kill([1, 2]) at 10000; saved 3",
        ),
        (
            &[(0, Signal(15)), (1000, PAUSED)],
            "Forward(15) at 0; Abandon at 1000; unsaved 143 interrupted by SIGTERM in warmup",
        ),
    ];
    table.iter().for_each(|(events, expected)| check(0, events, expected));
}

#[test]
fn ranks_under_mpirun() {
    let table: &[(&[_], _)] = &[
        (&[(0, done(0)), (1, Disconnected(0)), (2, exits(None, 0))], "saved 0"),
        (&[(0, exits(None, 1))], "unsaved 3 mpirun exited with code 1 in warmup"),
        (
            &[(0, Disconnected(2)), (1, Disconnected(0)), (2, exits(None, 9))],
            "unsaved 3 rank 2 on h died, and mpirun exited with code 9 in warmup",
        ),
        (
            &[(0, blames(1, 0)), (1, Disconnected(1)), (1, Disconnected(2)), (1, Disconnected(0))],
            "unsaved 3 rank 2 on h died in warmup",
        ),
        (&[(0, exits(None, 1)), (1, blames(1, 2))], "unsaved 3 lost 2 in measure"),
        (&[(0, blames(0, 1)), (1, Disconnected(0)), (1000, tick(&[]))], "Abandon at 1000; saved 3"),
    ];
    table.iter().for_each(|(events, expected)| check(0, events, expected));
}
