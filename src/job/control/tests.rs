//! Whole jobs with threads as ranks.

use std::thread;

use super::*;

const AMPLE: Duration = Duration::from_secs(120);

/// Each rank's ending, after it has run `body`.
fn simulate(
    world_size: usize,
    timeout: Duration,
    body: impl Fn(&Control) -> Result<()> + Sync,
) -> Vec<Ending> {
    let rendezvous = Rendezvous::on_this_host(fastrand::u64(..).to_string());
    let live = |rank| {
        let config = JoinConfig { rank, world_size, rendezvous: rendezvous.clone(), timeout };
        let watchdog = Control::join(&config, Arc::default(), Arc::new(Waker::new().unwrap())).unwrap();
        let control = watchdog.control();
        let watching = thread::spawn(|| {
            let mut ending = None;
            watchdog.run(|seen, _| ending.insert(seen.clone()).code);
            ending.unwrap()
        });
        control.finish(body(&control).map_or_else(Outcome::Failed, |()| Outcome::Done(0)));
        watching.join().unwrap()
    };
    thread::scope(|scope| {
        let ranks: Vec<_> = (0..world_size).rev().map(|rank| scope.spawn(move || live(rank))).collect();
        ranks.into_iter().rev().map(|rank| rank.join().unwrap()).collect()
    })
}

fn gather_and_broadcast(world_size: usize, bytes: usize) {
    let endings = simulate(world_size, AMPLE, |control| {
        let share = |rank: usize| rank.to_le_bytes().repeat(bytes / 8);
        let gathered = control.gather_bytes(&share(control.rank))?;
        let in_order =
            |all: Vec<Vec<u8>>| all.into_iter().zip(0..).filter(|(got, rank)| *got == share(*rank)).count();
        match control.broadcast(gathered.map(in_order))? {
            count if count == world_size => Ok(()),
            count => Err(Error::failure(format!("only {count} shares were right"))),
        }
    });
    assert_eq!(endings, vec![Ending { code: 0, fault: None }; world_size]);
}

#[test]
fn messages_larger_than_a_socket_buffer_arrive_whole() {
    gather_and_broadcast(3, 4 << 20);
}

#[test]
#[ignore = "needs 2,048 threads and 4,096 open files"]
fn a_job_of_1024_ranks_forms_and_gathers() {
    admission::allow_open_files(4096).unwrap();
    // `scripts/check scale` varies the number, to see how the cost grows.
    let ranks = std::env::var("SIMULATED_RANKS").map_or(1024, |ranks| ranks.parse().unwrap());
    gather_and_broadcast(ranks, 8000);
}

#[test]
fn one_ranks_error_wakes_and_ends_the_others() {
    let endings = simulate(3, AMPLE, |control| match control.rank {
        2 => Err(Error::wrong_data("bad sum")),
        _ => control.all_gather(0).map(drop),
    });
    assert!(endings.iter().all(|ending| (ending.code, ending.blamed()) == (4, Some(2))), "{endings:?}");
}

#[test]
fn a_rank_0_that_dies_while_it_saves_fails_the_others() {
    let rendezvous = Rendezvous::on_this_host(fastrand::u64(..).to_string());
    let start = |rank| {
        let config = JoinConfig { rank, world_size: 2, rendezvous: rendezvous.clone(), timeout: AMPLE };
        thread::spawn(move || {
            let watchdog = Control::join(&config, Arc::default(), Arc::new(Waker::new().unwrap())).unwrap();
            watchdog.control().finish(Outcome::Done(0));
            watchdog.run(|ending, _| if rank == 0 { panic!("killed") } else { ending.code })
        })
    };
    assert_eq!([0, 1].map(start).map(|rank| rank.join().ok()), [None, Some(3)]);
}

#[test]
fn only_start_up_gets_the_longer_allowance() {
    const TIMEOUT: Duration = Duration::from_secs(1);
    let endings = simulate(2, TIMEOUT, |control| {
        control.progress.allow_startup(AMPLE);
        control.progress.enter(Phase::Connect, None);
        thread::sleep(2 * TIMEOUT);
        control.progress.enter(Phase::Measure, None);
        while !control.progress.is_cancelled() {
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    });
    let fault = endings[0].fault.as_ref().unwrap();
    assert!(fault.phase == Phase::Measure && fault.cause.starts_with("no progress for 1s"), "{fault:?}");
}

#[test]
fn a_start_up_that_outlasts_its_allowance_fails() {
    let endings = simulate(1, Duration::from_millis(500), |control| {
        control.progress.allow_startup(Duration::from_secs(1));
        control.progress.enter(Phase::Prepare, None);
        control.progress.enter(Phase::Validate, None);
        while !control.progress.is_cancelled() {
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    });
    assert!(endings[0].fault.as_ref().unwrap().cause.contains("no progress for 1s"), "{endings:?}");
}

#[test]
fn a_live_rank_that_never_arrives_is_named() {
    let endings = simulate(3, Duration::from_secs(3), |control| {
        while control.rank == 1 && !control.progress.is_cancelled() {
            thread::sleep(Duration::from_millis(20));
        }
        control.all_gather(0).map(drop)
    });
    assert!(endings.iter().all(|ending| (ending.code, ending.blamed()) == (3, Some(1))), "{endings:?}");
}
