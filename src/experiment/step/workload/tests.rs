use std::collections::HashSet;

use super::*;

fn script(steps: &str, ranks: usize) -> Result<Script> {
    Workload::parse("test", &format!("step = [{steps}]"))?.script(ranks)
}

#[test]
fn shipped_workloads_fit_any_number_of_ranks_and_never_join() {
    let mut digests = HashSet::new();
    for (name, text) in SHIPPED {
        for ranks in [2, 3, 8, 40] {
            assert!(digests.insert(Workload::parse(name, text).unwrap().script(ranks).unwrap().digest()));
        }
    }
}

#[test]
fn the_digest_follows_the_work_and_not_the_names() {
    let digest = |keys: &str| {
        let steps = format!("{{ collective = 'all_reduce', size = 8{keys} }}, {{ matmul = [2, 3, 4] }}");
        script(&steps, 2).unwrap().digest()
    };
    assert_eq!(digest(""), digest(", name = 'gradients'"));
    for keys in [
        ", background = true",
        ", op = 'max'",
        ", dtype = 'int32'",
        ", repeat = 2",
        ", stream = 1",
        ", ranks = [1]",
    ] {
        assert_ne!(digest(""), digest(keys), "{keys}");
    }
}

#[test]
fn tables_are_dealt_in_blocks() {
    let exchange = "collective = 'all_to_allv', size = 40, tables = 5";
    let script = script(&format!("{{ {exchange} }}, {{ {exchange}, reverse = true }}"), 3).unwrap();
    let [(_, forward), (_, back)] = &script.cases.items[..] else { panic!("two cases") };
    assert_eq!([0, 1, 2].map(|owner| forward.split(owner, 1)), [20, 20, 10]);
    assert_eq!([0, 1, 2].map(|owner| back.split(1, owner)), [20, 20, 10]);
}

#[test]
fn a_wait_takes_the_oldest_call_of_its_name() {
    let call = "{ name = 'a', collective = 'barrier', background = true }";
    let events =
        script(&format!("{call}, {{ repeat = 2, step = [{call}, {{ wait = 'a' }}] }}"), 2).unwrap().events;
    let (call, wait) = (Event::Call { case: 0 }, |call| Event::Wait { rank: Ranks::ALL, call });
    assert_eq!(events, [call, call, wait(0), call, wait(1)]);
}

#[test]
fn each_rank_waits_for_its_own_oldest_call() {
    let call =
        |ranks| format!("{{ name = 'a', collective = 'barrier', background = true, ranks = '{ranks}' }}");
    let wait = |ranks| format!("{{ wait = 'a', ranks = '{ranks}' }}");
    let awaited = |steps: &[String]| {
        let script = script(&steps.join(", "), 4).unwrap();
        let call = |event| if let Event::Wait { call, .. } = event { Some(call) } else { None };
        [0, 3].map(|rank| Vec::from_iter(script.events_of(rank).filter_map(call)))
    };
    assert_eq!(awaited(&[call("0-1"), call("2-3"), wait("2-3"), wait("0-1")]), [[0], [1]]);
    assert_eq!(awaited(&[call("0-1"), call("0-1"), call("2-3"), wait("0-3")]), [[0], [2]]);
    assert_eq!(awaited(&[call("0-3"), call("0-3"), wait("0-1"), wait("2-3")]), [[0], [0]]);
    let error = script(&[call("0-1"), wait("2-3")].join(", "), 4).unwrap_err().to_string();
    assert!(error.contains("step 2: no collective named"), "{error}");
}

#[test]
fn an_outline_has_the_sizes_of_the_step_and_suits_any_number_of_ranks() {
    let tables = "step = [{ collective = 'all_to_allv', size = 8, tables = 1500, reverse = true }]";
    let tables = Workload::parse("test", tables).unwrap();
    let [outline, whole] = [tables.outline(1025), tables.script(1025)].map(Result::unwrap);
    assert_eq!(outline.cases.items[0].1.bytes(), whole.cases.items[0].1.bytes());
    for (name, text) in SHIPPED {
        let outline = Workload::parse(name, text).unwrap().outline(1 << 16).unwrap();
        assert_eq!(outline.assumptions.len(), usize::from(*name == "moe"), "{name}");
    }
}

#[test]
fn groups_are_cut_from_the_listed_ranks() {
    let group = |keys: &str| {
        script(&format!("{{ collective = 'barrier', {keys} }}"), 8).unwrap().cases.items[0]
            .1
            .grouping
            .to_string()
    };
    assert_eq!(group("ranks = '5,0-1'"), "ranks:0,1,5");
    assert_eq!(group("ranks = '4-7', group_size = 2"), "ranks:4,5|6,7");
    assert_eq!(group("ranks = '4-7', group_stride = 2"), "ranks:4,6|5,7");
    assert_eq!(group("group_size = 2, group_stride = 2"), "ranks:0,2|1,3|4,6|5,7");
    assert_eq!(group("ranks = '0-7', group_stride = 2"), "stride:2");
}

#[test]
fn mistakes_are_refused_with_their_place() {
    for (steps, message) in [
        ("", "no collective and no matmul"),
        ("{ collective = 'all_reduce' }", "step 1: all_reduce needs a `size`"),
        ("{ collective = 'all_reduce', size = -8 }", "not a size"),
        ("{ collective = 'all_reduce', size = '100G' }", "limit of 64 GiB"),
        ("{ collective = 'all_reduce', size = 8, skew = 0.1 }", "`skew` does not apply"),
        ("{ collective = 'reduce', size = 8, root = 3 }", "no root 3 among 3"),
        ("{ collective = 'reduce', size = 8, group_size = 2 }", "do not divide 3 ranks"),
        (
            "{ matmul = [1, 1, 1] }, { step = [{ matmul = [1, 1, 1], sise = 2 }] }",
            "step 2.1: unknown field `sise`",
        ),
        ("{ collective = 'barrier', ranks = '1-3' }", "no rank 3 among 3"),
        ("{ matmul = [1, 1, 1], ranks = [1, 1] }", "rank 1 is named twice"),
        ("{ matmul = [1, 1, 1], ranks = '2-1' }", "such as \"0-3,8\""),
        ("{ collective = 'barrier', ranks = '0-2', group_size = 2 }", "do not divide 3 ranks"),
        ("{ collective = 'barrier', stream = 8 }", "from 0 to 7"),
        ("{ collective = 'sendrecv', size = 8, from = [0, 1], to = [2] }", "equally many"),
        ("{ collective = 'sendrecv', size = 8, from = [0, 1], to = [2, 2] }", "rank 2 is named twice"),
        ("{ collective = 'sendrecv', size = 8, from = [0], to = [0] }", "to itself"),
        ("{ collective = 'stream', size = 8 }", "use sendrecv"),
        ("{ delay = '3' }", "such as \"250us\""),
        ("{ matmul = [0, 1, 1] }", "sides of a matmul"),
        ("{ matmul = [1, 1, 1] }, { wait = 'x' }", "step 2: no collective named \"x\""),
        ("{ repeat = 9999999999, step = [{ matmul = [1, 1, 1], repeat = 9 }] }", "limit of 1000000"),
    ] {
        let error = script(steps, 3).unwrap_err().to_string();
        assert!(error.contains(message), "{steps}: {error}");
    }
}
