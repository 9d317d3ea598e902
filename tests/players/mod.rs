//! Every player plays the programs that `measure` makes, and is held to one order of events.
//!
//! These are unit tests, as they need the crate's private items. tests/fixtures/programs holds the
//! programs as the Python workers receive them, and the order that each must produce.

mod blocking;
mod nccl;
mod python;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use crate::measure::{Compute, Handles, Interleaving, Method, Pool};
use crate::model::{Buffers, Kernel, Matmul, MatmulType, Mode, Program, Timing};

pub const PASSES: usize = 5;
const DELAY: Duration = Duration::from_millis(1);
const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/programs/programs.json");

/// A program for each mode and timing. They use operations 0 and 1, and kernel 0.
pub fn made_by_rust() -> BTreeMap<String, Program> {
    let mut programs = BTreeMap::new();
    for &mode in Mode::ALL {
        for &timing in Timing::ALL {
            let (buffers, operations, delay, burst) = match timing {
                Timing::Isolated => (Buffers::Hot, vec![0], Some(DELAY), 1),
                Timing::Pipelined => (Buffers::Fresh, vec![0, 1], None, 3),
            };
            let method = Method { buffers, ..Method::plain(timing) };
            let compute =
                Some(Compute { kernel: Kernel::Matmul(Matmul::square(1, MatmulType::Float32)), count: 2 });
            let collectives = vec![Pool { operations, safe_calls: Some(4) }];
            let handles = Handles { collectives, kernels: vec![0], delay, ..Handles::default() };
            programs.insert(
                format!("{mode}-{timing}"),
                Interleaving { mode, compute }.pass(&method, &handles, burst).program,
            );
        }
    }
    programs
}

/// What a player did in `PASSES` passes. All times are nanoseconds on one clock.
#[derive(Debug, Default, Deserialize)]
pub struct Trace {
    /// Each lane's work, in the words of orders.toml, with a time at which it was under way.
    pub main: Vec<(String, u64)>,
    pub side: Vec<(String, u64)>,
    /// The time of every mark of every pass.
    pub marks: Vec<u64>,
}

#[derive(Deserialize)]
struct Order {
    main: String,
    #[serde(default)]
    side: String,
}

impl Trace {
    /// Panics unless this is what the program of that name must do.
    pub fn check(&self, player: &str, name: &str) {
        let orders: BTreeMap<String, Order> =
            toml::from_str(include_str!("../fixtures/programs/orders.toml")).unwrap();
        let Order { main, side } = &orders[name];
        assert_eq!(self.marks.len(), PASSES * format!("{main} {side}").matches("mark").count());
        self.check_lane(&format!("{player}, {name}, main lane"), main, &self.main);
        self.check_lane(&format!("{player}, {name}, side lane"), side, &self.side);
    }

    fn check_lane(&self, context: &str, order: &str, work: &[(String, u64)]) {
        let mut work = work.iter();
        let mut earliest = 0;
        for (pass, marks) in self.marks.chunks(self.marks.len() / PASSES).enumerate() {
            let time_of = |slot: &str| marks[slot.parse::<usize>().unwrap()];
            for word in order.split_whitespace() {
                let (word, every) = word.split_once('/').unwrap_or((word, "1"));
                let time = if !pass.is_multiple_of(every.parse().unwrap()) {
                    earliest
                } else if word == "delay" {
                    earliest + DELAY.as_nanos() as u64
                } else if let Some(slot) = word.strip_prefix("await") {
                    earliest.max(time_of(slot))
                } else if let Some(slot) = word.strip_prefix("mark") {
                    time_of(slot)
                } else {
                    let (done, time) = work.next().unwrap_or_else(|| panic!("{context}: too little work"));
                    assert_eq!(done, word, "{context}, pass {pass}");
                    *time
                };
                assert!(time >= earliest, "{context}, pass {pass}: {word} came too early");
                earliest = time;
            }
        }
        assert_eq!(work.next(), None, "{context}: too much work");
    }
}

#[test]
fn the_saved_programs_are_those_that_rust_makes() {
    let line =
        |(name, program)| format!("  \"{name}\": {}", serde_json::to_string::<Program>(&program).unwrap());
    let text = format!("{{\n{}\n}}\n", made_by_rust().into_iter().map(line).collect::<Vec<_>>().join(",\n"));
    if std::env::var_os("COLLBENCH_BLESS").is_some() {
        std::fs::write(PROGRAMS, &text).unwrap();
    }
    assert_eq!(std::fs::read_to_string(PROGRAMS).unwrap(), text, "set COLLBENCH_BLESS=1 to rewrite the file");
}

#[test]
#[should_panic(expected = "call0 came too early")]
fn a_call_before_its_start_mark_is_noticed() {
    let work = [("align".to_owned(), 1), ("call0".to_owned(), 2)];
    let trace = Trace { marks: vec![3; PASSES], ..Trace::default() };
    trace.check_lane("a player that marks late", "align mark0 call0", &work);
}
