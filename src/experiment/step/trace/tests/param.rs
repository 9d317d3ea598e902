use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn comms(name: &str, elements: usize) -> Value {
    json!({"comms": name, "in_msg_size": elements, "out_msg_size": elements, "dtype": "Float"})
}

fn message(name: &str, from: usize, to: usize) -> Value {
    with(comms(name, 6), json!({"src_rank": from, "dst_rank": to}))
}

fn gemm() -> Value {
    json!({"compute": "gemm", "mm_dim": 8})
}

#[test]
fn sizes_are_elements_and_names_have_aliases() {
    let entries = json!([
        comms("AllReduce", 10),
        with(comms("_all_gather_base", 3), json!({"out_msg_size": 6, "dtype": "Long"})),
        with(comms("reduce_scatter", 8), json!({"out_msg_size": 4, "dtype": "half"})),
        with(comms("alltoall_base", 12), json!({"in_split": [], "out_split": []})),
        {"comms": "barrier", "seqnum": 4},
    ]);
    let expected = [
        "all_reduce 40 B float32 sum",
        "all_gather 48 B int64",
        "reduce_scatter 16 B float16 sum",
        "all_to_all 48 B float32",
        "barrier",
    ];
    assert_eq!(calls(&script([entries.clone(), entries]).unwrap()), expected);
}

#[test]
fn a_request_runs_in_the_background_until_its_wait() {
    let (call, wait) = (with(comms("all_reduce", 4), json!({"req": 7})), json!({"comms": "wait", "req": 7}));
    let mode = |entries: Value| script([entries.clone(), entries]).unwrap().mode(2);
    assert_eq!(mode(json!([call, gemm(), wait])), Mode::Overlap);
    assert_eq!(mode(json!([call, wait, gemm()])), Mode::CommsCompute);
    assert_eq!(mode(json!([comms("all_reduce", 4), gemm()])), Mode::CommsCompute);
}

#[test]
fn a_mismatch_names_the_odd_rank_and_its_entry() {
    let usual = json!([gemm(), comms("all_reduce", 4)]);
    let error = refusal([json!([comms("all_reduce", 5)]), usual.clone(), usual.clone()]);
    assert!(
        error.contains("deadlock: rank 0 entry 1 is all_reduce of 5 float32, where rank 1 entry 2"),
        "{error}"
    );
    let error = refusal([usual, json!([])]);
    assert!(error.contains("rank 1 has no further collective, where rank 0 entry 2"), "{error}");
}

#[test]
fn splits_must_agree_between_sender_and_receiver() {
    let file = |sent: [usize; 2], received: [usize; 2]| {
        json!([with(comms("all_to_allv", 0), json!({"in_split": sent, "out_split": received}))])
    };
    let script = script([file([1, 2], [1, 3]), file([3, 0], [2, 0])]).unwrap();
    let case = &script.cases.items[0].1;
    assert_eq!((case.collective, case.split(0, 1), case.split(1, 0)), (Collective::AllToAllV, 2, 3));
    let error = refusal([file([1, 2], [1, 3]), file([3, 0], [9, 0])]);
    assert!(error.contains("rank 0 entry 1 sends 2 elements, where rank 1 entry 1 expects 9"), "{error}");
}

#[test]
fn the_ucc_tracers_rows_and_lists_give_whole_sizes() {
    let in_rows = |rows: [usize; 2]| {
        json!([with(comms("ALLTOALL_BASE", 192), json!({"in_split": rows, "out_split": rows}))])
    };
    assert_eq!(script([in_rows([1, 2]), in_rows([2, 1])]).unwrap().cases.items[0].1.split(0, 1), 128);
    assert!(refusal([in_rows([2, 3]), in_rows([3, 2])]).contains("add up to 5, but its size is 192"));
    let list = json!([with(comms("ALLTOALL", 3), json!({"devType": "CPU"}))]);
    assert_eq!(calls(&script([list.clone(), list]).unwrap()), ["all_to_all 24 B float32"]);
}

#[test]
fn a_batchs_request_stands_for_its_messages() {
    let file = |name| {
        let batched = with(message(name, 0, 1), json!({"use_batch": true}));
        json!([batched, {"comms": "batch_isend_irecv", "req": 5}, {"comms": "wait", "req": 5}, gemm()])
    };
    let script = script([file("send"), file("recv")]).unwrap();
    assert_eq!((script.mode(2), script.omissions.len()), (Mode::CommsCompute, 0));
}

#[test]
fn a_ring_of_messages_is_one_call_unless_it_blocks() {
    let ring = |send, receive| {
        (0..3).map(move |rank| {
            json!([message(send, rank, (rank + 1) % 3), message(receive, (rank + 2) % 3, rank)])
        })
    };
    let script = script(ring("isend", "irecv")).unwrap();
    assert_eq!(script.cases.items[0].1.pairs(), [(0, 1), (1, 2), (2, 0)]);
    assert_eq!(calls(&script).len(), 1);
    assert!(
        refusal(ring("send", "recv"))
            .contains("nothing answers rank 0 entry 1 (send of 6 float32 to rank 1)")
    );
}

#[test]
fn a_matmul_goes_first_only_where_a_message_cannot() {
    let first = json!([message("isend", 0, 1), gemm(), comms("all_reduce", 4)]);
    let second = json!([comms("all_reduce", 4), message("recv", 0, 1)]);
    assert_eq!(
        calls(&script([first, second]).unwrap()),
        ["all_reduce 16 B float32 sum", "sendrecv 24 B float32"]
    );
}

#[test]
fn groups_run_side_by_side_if_their_work_is_alike() {
    let files = |odd_elements: usize| {
        (0..4).map(move |rank| {
            let init = json!({"comms": "init", "pg_id": 1, "global_ranks": [rank % 2, rank % 2 + 2]});
            json!([init, with(comms("all_reduce", [4, odd_elements][rank % 2]), json!({"pg_id": 1})), gemm()])
        })
    };
    assert_eq!(script(files(4)).unwrap().cases.items[0].1.grouping, Grouping::Stride(2));
    let unlike = script(files(5)).unwrap();
    assert_eq!(groups(&unlike), ["ranks:0,2", "ranks:1,3"]);
}

fn any_entry(rank: usize) -> impl Strategy<Value = Value> {
    let names =
        ["all_reduce", "broadcast", "all_to_allv", "wait", "send", "irecv", "isend", "recv", "barrier"];
    let numbers = prop::sample::select(vec![0, 1, 2, 2, 2, usize::MAX]);
    (prop::sample::select(names.to_vec()), numbers, 0..4usize).prop_map(move |(name, number, variant)| {
        match variant {
            0 => gemm(),
            1 => with(message(name, 1 - rank, 1 - rank), json!({"req": number})),
            2 => with(
                comms(name, number),
                json!({"root": number % 3, "in_split": [number, 1], "global_ranks": [rank, number]}),
            ),
            _ => message(name, 1 - rank, 1 - rank),
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..ProptestConfig::default() })]

    #[test]
    fn any_trace_is_refused_or_waits_only_for_calls_already_made(
        first in prop::collection::vec(any_entry(0), 0..4),
        second in prop::collection::vec(any_entry(1), 0..4),
    ) {
        let mut made = 0;
        for event in script([json!(first), json!(second)]).map(|script| script.events).unwrap_or_default() {
            match event {
                Event::Call { .. } => made += 1,
                Event::Wait { call, .. } => prop_assert!(call < made),
                Event::Multiply { .. } | Event::Delay { .. } => {}
            }
        }
    }
}
