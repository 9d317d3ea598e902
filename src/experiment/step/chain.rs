//! How long a step's calls take together, given the time of each.

use std::collections::HashMap;

use super::script::{Event, Script};
use crate::io::text::distinct;
use crate::model::{Case, Grouping, Pattern};

/// For each list of the cases' times, the time until the last call has ended. A rank's calls take turns, and a call
/// starts once all its ranks are free. Where every rank makes every call, that is their sum.
pub fn longest_chain<const N: usize>(script: &Script, world_size: usize, times: &[[f64; N]]) -> [f64; N] {
    // Ranks that make the same calls share a clock, so the work grows with the stages and not with the ranks.
    let mut sets = HashMap::new();
    let set_of_case = Vec::from_iter(script.cases.items.iter().map(|(_, case)| {
        let pairs = if let Pattern::Pairs(pairs) = &case.pattern { Some(pairs) } else { None };
        let next = sets.len();
        sets.entry((case.grouping, pairs)).or_insert_with(|| (next, members(case, world_size))).0
    }));
    let mut sets = Vec::from_iter(sets.into_values());
    sets.sort_unstable();
    let (mut clock_of_rank, mut clocks) = (vec![0; world_size], 1);
    for (_, ranks) in &sets {
        let mut split = HashMap::new();
        for &rank in ranks {
            let next = clocks + split.len();
            clock_of_rank[rank] = *split.entry(clock_of_rank[rank]).or_insert(next);
        }
        clocks += split.len();
    }
    let of_set = |(_, ranks): &(_, Vec<usize>)| distinct(ranks.iter().map(|&rank| clock_of_rank[rank]));
    let (clocks_of_set, mut ends) = (Vec::from_iter(sets.iter().map(of_set)), vec![[0.0; N]; clocks]);
    let latest = |a: [f64; N], b: [f64; N]| std::array::from_fn(|each| f64::max(a[each], b[each]));
    for event in &script.events {
        let &Event::Call { case } = event else { continue };
        let own = &clocks_of_set[set_of_case[case]];
        let start = own.iter().map(|&clock| ends[clock]).fold([0.0; N], latest);
        own.iter()
            .for_each(|&clock| ends[clock] = std::array::from_fn(|each| start[each] + times[case][each]));
    }
    ends.into_iter().fold([0.0; N], latest)
}

/// The world ranks that take part in a call, each of them once.
fn members(case: &Case, world_size: usize) -> Vec<usize> {
    match (&case.pattern, case.grouping) {
        (Pattern::Pairs(pairs), Grouping::World) => distinct(pairs.iter().flat_map(|&(from, to)| [from, to])),
        (_, Grouping::Listed(groups)) => groups.members().to_vec(),
        _ => (0..world_size).collect(),
    }
}

#[test]
fn stages_work_side_by_side_and_wait_for_each_other() {
    let sum = |ranks| format!("{{ ranks = '{ranks}', collective = 'all_reduce', size = 8 }}");
    let (first, last, send) =
        (sum("0-1"), sum("2-3"), "{ collective = 'sendrecv', size = 8, from = '0-1', to = '2-3' }");
    let text = format!("step = [{first}, {send}, {first}, {last}, {send}, {last}]");
    let script = super::Workload::parse("test", &text).unwrap().script(4).unwrap();
    assert_eq!(longest_chain(&script, 4, &[[10.0], [1.0], [30.0]]), [10.0 + 1.0 + 30.0 + 1.0 + 30.0]);
}
