//! Rank 0's choice of which backend runs the next block, and for how long.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::auto::{FEWEST_ITERATIONS, Settling};
use super::{Auto, Length, Method, Validation};
use crate::model::Timing;

const BLOCK_TIME: Duration = Duration::from_millis(100);
/// Bounds the marks held in memory and the size of a message to rank 0.
const BLOCK_ITERATIONS: u64 = 4096;
/// With several backends, each is measured in at least this many blocks.
const TURNS: u64 = 5;
/// A soak validates for one part in this many of its time.
const CHECKING_SHARE: u32 = 10;
/// The most time spent waking a backend up after the pause between blocks.
const LEAD_IN_TIME: Duration = Duration::from_millis(5);
/// With `--iters auto`, whose `--warmup` is only a least number, this many iterations may go into that.
const AUTO_LEAD_IN: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub backend: usize,
    /// Full validations that come first.
    pub checks: usize,
    /// Passes that are run first and not counted.
    pub lead_in: usize,
    pub passes: usize,
    /// Iterations in each pass.
    pub burst: usize,
}

#[derive(Clone, Copy, Default)]
struct Account {
    warmed: u64,
    iterations: u64,
    spent: Duration,
    per_iteration: Option<Duration>,
    checks: u32,
    checking: Duration,
    settling: Settling,
    precision_percent: Option<f64>,
}

impl Account {
    /// How many iterations fit in a time.
    fn fitting(&self, time: Duration) -> u64 {
        self.per_iteration.map_or(0, |each| (time.as_nanos() / each.as_nanos().max(1)) as u64)
    }
}

pub struct Pacer<'a> {
    method: &'a Method,
    longest_burst: u64,
    accounts: Vec<Account>,
    turn: usize,
}

impl<'a> Pacer<'a> {
    /// `safe_calls` is how many calls in a row the buffers survive.
    pub fn new(method: &'a Method, backends: usize, safe_calls: Option<usize>) -> Self {
        let longest_burst = match method.timing {
            Timing::Isolated => 1,
            Timing::Pipelined => {
                let limits = safe_calls.map(|calls| calls as u64).into_iter().chain(method.longest_burst);
                limits.fold(BLOCK_ITERATIONS, u64::min)
            }
        };
        Self { method, longest_burst, accounts: vec![Account::default(); backends], turn: 0 }
    }

    /// Backends take turns in the order A B B A, which cancels a steady drift.
    pub fn next_block(&mut self) -> Option<Block> {
        let backends = self.accounts.len();
        (0..2 * backends).find_map(|_| {
            let position = self.turn % (2 * backends);
            self.turn += 1;
            self.block_for(position.min(2 * backends - 1 - position))
        })
    }

    /// The iterations that a backend's next warm-up block should have, if it needs one.
    fn warm_up(&self, account: &Account) -> Option<u64> {
        let auto = self.method.length.auto().filter(|_| self.method.warmup > 0);
        let settling = auto.and_then(|auto| auto.warm_up(&account.settling));
        let wanted = settling.map_or(0, |time| account.fitting(time).max(1));
        Some(wanted.max(self.method.warmup.saturating_sub(account.warmed))).filter(|&wanted| wanted > 0)
    }

    /// A backend that is precise goes on beside one that is not, so that both see the same drift.
    fn auto_block(&self, auto: Auto, account: &Account, turns: u64) -> Option<u64> {
        let most = if self.method.samples { Auto::MOST_SAMPLES } else { u64::MAX };
        let is_spent = |each: &Account| auto.is_spent(each.iterations, each.spent) || each.iterations >= most;
        let is_done = |each: &Account| {
            is_spent(each) || auto.is_satisfied(each.iterations, each.spent, each.precision_percent)
        };
        let is_any_cold = self.accounts.iter().any(|each| self.warm_up(each).is_some());
        (!is_any_cold && !is_spent(account) && !self.accounts.iter().all(is_done)).then(|| {
            let wanted = auto.block(account.iterations, account.spent, turns, |time| account.fitting(time));
            wanted.min(most - account.iterations)
        })
    }

    fn block_for(&mut self, backend: usize) -> Option<Block> {
        let account = self.accounts[backend];
        let fitting = |time| account.fitting(time);
        let in_block_time = fitting(BLOCK_TIME).clamp(1, BLOCK_ITERATIONS);
        if let Some(wanted) = self.warm_up(&account) {
            let lead_in = wanted.min(in_block_time) as usize;
            return Some(Block { backend, checks: 0, lead_in, passes: 0, burst: 1 });
        }
        let (turns, mut most_lead_in) = (if self.accounts.len() > 1 { TURNS } else { 1 }, self.method.warmup);
        let wanted = match self.method.length {
            Length::Auto(auto) => {
                let wanted = self.auto_block(auto, &account, turns)?;
                // A burst's length changes the figure, so the slowest backend fixes it for all.
                if self.accounts.iter().all(|each| each.iterations == 0) {
                    let bursts = self.accounts.iter().map(|each| auto.burst(&each.settling));
                    self.longest_burst = bursts.fold(self.longest_burst, u64::min);
                }
                if most_lead_in > 0 {
                    most_lead_in = most_lead_in.max(AUTO_LEAD_IN);
                }
                wanted.max(self.longest_burst)
            }
            Length::Iterations(total) => {
                Some(total - account.iterations).filter(|&left| left > 0)?.min(total.div_ceil(turns))
            }
            Length::Duration { total, .. } => {
                let left = total.checked_sub(account.spent).filter(|left| !left.is_zero())?;
                fitting(left).clamp(1, in_block_time)
            }
        };
        let burst = wanted.min(self.longest_burst);
        let passes = (wanted.min(in_block_time) / burst).max(1);
        let lead_in = most_lead_in.min(fitting(LEAD_IN_TIME).min(BLOCK_ITERATIONS / 8) / burst);
        Some(Block {
            backend,
            checks: self.checks(&account),
            lead_in: lead_in as usize,
            passes: passes as usize,
            burst: burst as usize,
        })
    }

    /// A soak spends a share of its time on full validations between its blocks.
    fn checks(&self, account: &Account) -> usize {
        let is_soak =
            matches!(self.method.length, Length::Duration { .. }) && self.method.validate == Validation::On;
        let due = (account.spent / CHECKING_SHARE).saturating_sub(account.checking);
        match account.checking.checked_div(account.checks) {
            _ if !is_soak || due.is_zero() => 0,
            Some(each) => due.div_duration_f64(each).ceil().min(BLOCK_ITERATIONS as f64) as usize,
            None => 1,
        }
    }

    pub fn checked(&mut self, block: Block, checking: Duration) {
        let account = &mut self.accounts[block.backend];
        account.checks = account.checks.saturating_add(block.checks as u32);
        account.checking += checking;
    }

    /// `each` is the time of a call by its own marks. `running` also holds the wait for the other ranks to
    /// begin, so its share per call would fall whenever the blocks grow.
    pub fn warmed(&mut self, block: Block, running: Duration, each: Duration) {
        if block.passes == 0 {
            self.accounts[block.backend].settling.observe(running, block.lead_in as u32, each);
        }
    }

    /// `running` is the time in the backend, and `elapsed` adds the exchange that followed.
    pub fn finished(&mut self, block: Block, running: Duration, elapsed: Duration) {
        let account = &mut self.accounts[block.backend];
        account.per_iteration = Some(running / ((block.lead_in + block.passes) * block.burst) as u32);
        if block.passes == 0 {
            account.warmed += block.lead_in as u64;
        } else {
            account.iterations += (block.passes * block.burst) as u64;
            account.spent += elapsed;
        }
    }

    /// Notes how well the figure of a block's backend is now known.
    pub fn reached(&mut self, block: Block, precision_percent: Option<f64>) {
        self.accounts[block.backend].precision_percent = precision_percent;
    }

    /// The time that the case still needs, as far as it can be told.
    pub fn remaining(&self) -> Duration {
        let remaining = |account: &Account| {
            let (iterations, time) = match self.method.length {
                Length::Iterations(total) => (total - account.iterations, Duration::ZERO),
                Length::Auto(_) => (FEWEST_ITERATIONS.saturating_sub(account.iterations), Duration::ZERO),
                Length::Duration { total, .. } => (0, total.saturating_sub(account.spent)),
            };
            let iterations = iterations + self.method.warmup.saturating_sub(account.warmed);
            time.as_secs_f64() + account.per_iteration.unwrap_or_default().as_secs_f64() * iterations as f64
        };
        Duration::try_from_secs_f64(self.accounts.iter().map(remaining).sum()).unwrap_or(Duration::MAX)
    }
}
