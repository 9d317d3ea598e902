//! What the columns of nccl-tests show of a collective that older versions do not name.

use super::{Columns, Heading, Timed};
use crate::model::Collective::{self, AllToAll, AllToAllV, SendRecv};
use crate::results::import::foreign::clues::Clues;

pub fn read_clues(clues: &mut Clues, columns: &Columns, heading: &Heading, timed: &[Timed]) {
    match heading.op {
        None | Some("none") => clues.exclude("its redop is none", Collective::reduces),
        // sendrecv prints an operator that it does not use.
        Some(_) => clues.exclude("it has a redop", |each| !each.reduces() && each != SendRecv),
    }
    match heading.root {
        Some(_) => clues.exclude("it has a root", |each| !each.has_root()),
        None => clues.exclude("it has no root", Collective::has_root),
    }
    let never_checks_in_place = |each| matches!(each, AllToAll | AllToAllV | SendRecv);
    match timed {
        [out, in_place] if out.wrong.is_some() && in_place.wrong.is_none() => {
            clues.exclude("only its out-of-place result is checked", |each| !never_checks_in_place(each))
        }
        [_, in_place] if in_place.wrong.is_some() && columns.timed.iter().any(|name| name == "#wrong") => {
            clues.exclude("its in-place result is checked", never_checks_in_place)
        }
        _ => {}
    }
    // Before every program printed a root, sendrecv had no redop.
    if !columns.has_root && heading.op.is_some() {
        clues.exclude("it has a redop", |each| each == SendRecv);
    }
}
