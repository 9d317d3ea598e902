//! Who caused a hang, from flight records and logs.
//!
//! `census` puts each rank's evidence in one place. `mismatch` looks for a call on which ranks disagree. Failing
//! that, `waits` finds who waits for whom, and `blame` names the ranks that are waited for and wait for nobody.

mod blame;
mod census;
mod findings;
mod mismatch;
#[cfg(test)]
mod tests;
mod waits;

use serde::Serialize;

use super::dump::Dump;
use super::verdict::Verdict;
use census::Census;

/// Where one rank stands.
#[derive(Serialize)]
pub struct Standing {
    pub rank: usize,
    pub host: Option<String>,
    /// `culprit`, `candidate`, `waiting`, `gave up`, `no call open` or `no record`.
    pub state: &'static str,
    /// The call that it waits in, or else its last.
    pub call: Option<String>,
    pub frame: Option<String>,
}

#[derive(Serialize)]
pub struct Analysis {
    pub is_hung: bool,
    pub culprits: Vec<usize>,
    /// Set where the records cannot decide.
    pub candidates: Vec<usize>,
    pub ranks: Vec<Standing>,
}

/// `records` has at most one for each rank. `said` is what logs say of any ranks.
pub fn analyse(records: Vec<Dump>, said: Vec<Dump>) -> Option<(Analysis, Verdict)> {
    let census = Census::of(records, said)?;
    let waits = waits::find(&census);
    let (past, mismatches): (Vec<_>, _) = mismatch::find(&census).into_iter().partition(|each| each.is_past);
    let outcome = blame::decide(&census, &waits, mismatches);
    let (culprits, candidates) = (outcome.culprits(), outcome.candidates());
    let at_fault = match &outcome {
        blame::Outcome::Mismatched(all) => all.iter().flat_map(|each| each.sides.concat()).collect(),
        _ => waits.stopped.clone(),
    };
    let standing = |dump: &Dump| {
        let (rank, front) = (dump.rank, waits.fronts[dump.rank]);
        let state = match () {
            () if culprits.binary_search(&rank).is_ok() => "culprit",
            () if candidates.binary_search(&rank).is_ok() => "candidate",
            () if front.is_some() => "waiting",
            () if dump.ending.is_some() => "gave up",
            () if dump.source.is_some() => "no call open",
            () => "no record",
        };
        let entry = at_fault.get(&rank).copied().or(front).or(dump.entries.len().checked_sub(1));
        let frame = entry.and_then(|entry| dump.frame(entry)).map(str::to_owned);
        Standing {
            rank,
            host: dump.host.clone(),
            state,
            call: entry.map(|entry| census.describe((rank, entry))),
            frame,
        }
    };
    let ranks = census.dumps.iter().map(standing).collect();
    let is_hung = !matches!(outcome, blame::Outcome::NoHang);
    Some((
        Analysis { is_hung, culprits, candidates, ranks },
        findings::verdict(&census, &waits, &outcome, &past),
    ))
}
