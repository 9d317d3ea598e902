//! The rows of MSCCL++'s tests, whose other lines are like those of nccl-tests.

use super::{Heading, Timed};
use crate::model::{Collective, Placement};
use crate::results::import::foreign::log::{Figure, Line};
use crate::results::import::foreign::run::Run;

pub const HEADING: &str = "size count time";
const METHOD: &str = "The mean of iterations replayed back to back in a CUDA graph. Sizes are as printed.";
/// An out-of-place row leaves the in-place columns blank, which makes a gap of about 35 spaces.
const LEAST_BLANK_COLUMNS: usize = 24;

pub fn name(run: &mut Run) {
    (run.tool, run.method, run.backend) = ("mscclpp-test", METHOD, Some("mscclpp".into()));
    run.may_be_rccl = false;
    use Collective::*;
    let is_tested = |each| matches!(each, AllReduce | AllGather | AllToAll | SendRecv);
    run.clues.exclude("MSCCL++ has no such test", |each| !is_tested(each));
}

/// Each test has one placement, and its elements are `int`s.
pub fn read_row(run: &mut Run, line: &Line, iterations: Option<u64>) -> Option<()> {
    let words = line.words();
    let [size, count, time, _, busbw, wrong @ ..] = &words[..] else { return None };
    let after_count = line.raw.split_once(size)?.1.split_once(count)?.1;
    let placement = match after_count.len() - after_count.trim_start_matches(' ').len() {
        // A copy whose spaces were squeezed does not show which columns were filled.
        0 | 1 if !line.raw.contains("  ") => None,
        LEAST_BLANK_COLUMNS.. => Some(Placement::Out),
        _ => Some(Placement::In),
    };
    let is_in_place = |each| matches!(each, Collective::AllReduce | Collective::AllGather);
    match placement {
        Some(Placement::In) => run.clues.exclude("it ran in place", |each| !is_in_place(each)),
        Some(Placement::Out) => run.clues.exclude("it ran out of place", is_in_place),
        None => {}
    }
    let heading = Heading {
        bytes: size.parse().ok()?,
        count: count.parse().ok(),
        dtype: "int32",
        op: Some("sum"),
        root: None,
        iterations,
    };
    let timed = Timed {
        placement,
        time_us: Figure::parse(time)?,
        busbw: Some(Figure::parse(busbw)?).filter(|_| !line.unterminated),
        wrong: wrong.first().and_then(|wrong| Figure::parse(wrong)).map(|wrong| wrong.value),
        spread_us: [None; 3],
    };
    super::add_result(run, &heading, timed);
    Some(())
}
