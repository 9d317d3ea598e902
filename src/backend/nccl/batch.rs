//! Joins the consecutive calls of a program into batches, each of which the host launches at once.

use crate::backend::Tuning;
use crate::model::{Lane, OperationId, Program, Step};

/// The GPU shows no progress inside a graph, so a graph ends once it moves this much.
const LARGEST_GRAPH_BYTES: u64 = 4 << 30;

pub struct Batched {
    /// Its calls name batches in place of operations.
    pub program: Program,
    pub batches: Vec<Vec<OperationId>>,
}

impl Batched {
    /// A batch is a graph, or else one NCCL group, or else one call.
    pub fn new(original: &Program, tuning: &Tuning, bytes_of: impl Fn(OperationId) -> u64) -> Self {
        let (mut program, mut batches) = (Program::default(), Vec::<Vec<OperationId>>::new());
        let (mut has_room, mut bytes, mut batch_lane) = (false, 0, Lane::Main);
        for &(lane, step) in original.steps() {
            let Step::Call { operation } = step else {
                has_room = false;
                if matches!(step, Step::Mark { .. }) {
                    program.mark(lane);
                } else {
                    program.push(lane, step);
                }
                continue;
            };
            if !has_room || lane != batch_lane {
                program.push(lane, Step::Call { operation: batches.len() });
                batches.push(Vec::new());
                (bytes, batch_lane) = (0, lane);
            }
            let batch = batches.last_mut().expect("a batch has just been begun");
            batch.push(operation);
            bytes += bytes_of(operation);
            let graph_has_room =
                bytes < LARGEST_GRAPH_BYTES && tuning.graph_calls.is_none_or(|most| batch.len() < most);
            has_room = !batch.len().is_multiple_of(tuning.aggregate.unwrap_or(1))
                || (tuning.cuda_graph && graph_has_room);
        }
        Self { program, batches }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_ends_at_a_mark_a_full_group_or_a_full_graph() {
        let mut program = Program::default();
        for calls in [7, 1] {
            (0..calls).for_each(|operation| program.push(Lane::Main, Step::Call { operation }));
            program.mark(Lane::Main);
        }
        let lengths = |cuda_graph, graph_calls, aggregate, bytes| {
            let tuning = Tuning { cuda_graph, graph_calls, aggregate, ..Tuning::default() };
            Vec::from_iter(Batched::new(&program, &tuning, |_| bytes).batches.iter().map(Vec::len))
        };
        assert_eq!(lengths(false, None, None, 8), [1; 8]);
        assert_eq!(lengths(false, None, Some(3), 8), [3, 3, 1, 1]);
        assert_eq!(lengths(true, None, None, 8), [7, 1]);
        assert_eq!(lengths(true, Some(4), Some(2), 8), [4, 3, 1]);
        assert_eq!(lengths(true, None, Some(3), LARGEST_GRAPH_BYTES / 4), [6, 1, 1]);
    }
}
