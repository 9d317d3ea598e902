//! Profiler traces and execution traces.

use super::*;

fn event(name: &str, start: u64, end: u64, args: Value) -> Value {
    json!({"name": name, "cat": "cpu_op", "tid": 1, "ts": start, "dur": end - start, "args": args})
}

fn tensor(elements: usize, dtype: &str) -> Value {
    json!({"Input Dims": [[elements]], "Input type": [dtype]})
}

fn matmul(start: u64, end: u64, columns: usize) -> Value {
    event(
        "aten::mm",
        start,
        end,
        json!({"Input Dims": [[2, 3], [3, columns]], "Input type": ["float", "float"]}),
    )
}

fn all_reduce(start: u64, elements: usize, is_async: &str) -> Value {
    let args = json!({"Input Dims": [[[elements]]], "Input type": ["TensorList"], "Concrete Inputs": ["", is_async, "-1"]});
    event("c10d::allreduce_", start, start + 10, args)
}

fn gloo(name: &str, start: u64, end: u64, elements: usize) -> Value {
    with(event(&format!("gloo:{name}"), start, end, tensor(elements, "float")), json!({"tid": 2}))
}

fn details(start: u64, name: &str, elements: usize, ranks: &[usize]) -> Value {
    let args = json!({
        "Collective name": name, "dtype": "BFloat16", "In msg nelems": elements, "Out msg nelems": elements,
        "Group size": ranks.len(), "Process Group Ranks": format!("{ranks:?}"),
    });
    event("record_param_comms", start, start + 5, args)
}

fn profile(rank: usize, world_size: usize, groups: &[&[usize]], events: Value) -> Value {
    let group = |members: &&[usize]| json!({"pg_name": format!("{members:?}"), "ranks": members});
    let groups = Vec::from_iter(groups.iter().map(group));
    json!({"distributedInfo": {"rank": rank, "world_size": world_size, "pg_config": groups}, "traceEvents": events})
}

fn on_two(events: Value) -> Script {
    script([0, 1].map(|rank| profile(rank, 2, &[], events.clone()))).unwrap()
}

#[test]
fn each_layout_gives_the_size_and_type() {
    let bare = event("c10d::allreduce_", 0, 10, json!({"Input Dims": [[]], "Input type": ["TensorList"]}));
    let work = event("nccl:all_reduce", 2, 4, tensor(6, "c10::BFloat16"));
    let layouts = [
        json!([bare, event("record_param_comms", 1, 9, json!({})), work]),
        json!([event("c10d::allreduce_", 0, 10, json!({})), details(1, "allreduce", 6, &[0, 1])]),
        json!([event("record_param_comms", 1, 9, json!({})), work]),
        json!([details(1, "allreduce", 6, &[0, 1])]),
        json!([event("_c10d_functional::all_reduce", 0, 20, tensor(6, "c10::BFloat16")), bare, work]),
        json!([event("symm_mem::multimem_all_reduce_", 0, 20, tensor(6, "c10::BFloat16"))]),
        json!([event("vllm::all_reduce", 0, 20, tensor(6, "c10::BFloat16"))]),
    ];
    for events in layouts {
        let script = on_two(events.clone());
        assert_eq!(
            (calls(&script), counts(&script)),
            (vec!["all_reduce 12 B bfloat16 sum".to_owned()], (2, 2)),
            "{events}"
        );
    }
}

#[test]
fn what_is_lost_is_counted_and_losing_all_is_refused() {
    let kernel = with(event("ncclDevKernel_AllGather(int)", 50, 60, json!({})), json!({"cat": "kernel"}));
    let put = event("symm_mem::nvshmem_put", 20, 30, tensor(5, "float"));
    let script = on_two(json!([details(1, "allreduce", 6, &[0, 1]), put, kernel]));
    let lost = Vec::from_iter(script.omissions.iter().map(|each| each.operation.as_str()));
    assert_eq!((lost, counts(&script)), (vec!["ncclDevKernel_AllGather", "symm_mem::nvshmem_put"], (6, 2)));
    assert_eq!(script.recorded.map(|each| (each.bytes, each.replayed_bytes)), Some((64, 24)));

    let error =
        refusal([profile(0, 2, &[], json!([event("c10d::allreduce_", 0, 5, json!({})), matmul(9, 12, 4)]))]);
    assert!(
        error.contains("none of the trace's 1 communication") && error.contains("record_shapes=True"),
        "{error}"
    );
}

#[test]
fn a_dtensor_matmul_has_its_local_shape() {
    let script = on_two(json!([matmul(0, 100, 8), matmul(40, 90, 4)]));
    assert_eq!((script.matmuls.items[0].1.n, story(&script, 0).as_str()), (4, "40 matmul 10"));
}

#[test]
fn host_time_becomes_delays_but_waiting_does_not() {
    let relu = |start, end| event("aten::relu", start, end, json!({}));
    let blocking =
        json!([relu(0, 30), all_reduce(30, 4, "False"), gloo("all_reduce", 45, 1000, 4), relu(1020, 1100)]);
    let script = on_two(blocking);
    assert_eq!(
        (story(&script, 0).as_str(), script.recorded.unwrap().step_us),
        ("30 all_reduce wait0 100", Some(1100.0))
    );

    let background = |finished| {
        let step = event("Optimizer.step#SGD", 2000, 2100, json!({}));
        json!([
            all_reduce(0, 4, "True"),
            gloo("all_reduce", 20, finished, 4),
            matmul(10, 500, 4),
            relu(500, 600),
            step
        ])
    };
    assert_eq!(story(&on_two(background(1900)), 0), "all_reduce matmul 100 wait0 200");
    assert_eq!(story(&on_two(background(400)), 0), "all_reduce matmul 1500 wait0 100");
}

#[test]
fn a_gpu_trace_is_timed_by_its_kernels() {
    let launched = |name: &str, at: u64, stream: u64, start, end| {
        let id = json!({"correlation": at});
        let launch = with(event("cudaLaunchKernel", at, at + 1, id.clone()), json!({"cat": "cuda_runtime"}));
        [launch, with(event(name, start, end, id), json!({"cat": "kernel", "tid": stream}))]
    };
    // The call is synchronous on a side stream, so the next kernel still runs beside it.
    let host = [matmul(0, 10, 4), all_reduce(20, 4, "False"), details(21, "allreduce", 4, &[0, 1])];
    let device = [
        launched("sgemm", 5, 7, 100, 400),
        launched("ncclDevKernel_AllReduce", 22, 8, 400, 2000),
        launched("triton_poi_fused_all_reduce_0", 40, 7, 400, 900),
        launched("adam", 50, 7, 2000, 2300),
    ];
    let script = on_two(host.into_iter().chain(device.into_iter().flatten()).collect());
    assert_eq!(story(&script, 1), "100 matmul all_reduce 500 wait0 300");
    assert_eq!(script.recorded.unwrap().step_us, Some(2300.0));
}

#[test]
fn groups_in_flight_together_get_streams_of_their_own() {
    let streams = |wait_at| {
        let file = |rank: usize| {
            let wait = event("record_param_comms", wait_at, wait_at + 1, json!({"Collective name": "wait"}));
            let (pair, across) = ([rank & 2, rank | 1], [rank & 1, rank | 2]);
            profile(
                rank,
                4,
                &[],
                json!([details(0, "allreduce", 4, &pair), wait, details(20, "allreduce", 4, &across)]),
            )
        };
        let script = script((0..4).map(file)).unwrap();
        assert_eq!(groups(&script), ["size:2", "stride:2"]);
        Vec::from_iter(cases(&script).map(|case| case.stream))
    };
    assert_eq!((streams(10), streams(30)), (vec![0, 0], vec![0, 1]));
}

#[test]
fn some_ranks_stand_for_the_rest() {
    let file = |rank: usize, world_size, elements| {
        let events =
            json!([details(0, "allreduce", elements, &[rank & !1, rank | 1]), matmul(10, 20, elements)]);
        ("rank.json", profile(rank, world_size, &[], events).to_string())
    };
    let (script, ranks) = named(&[file(3, 8192, 4)]).unwrap();
    assert_eq!((ranks, groups(&script), counts(&script)), (8192, vec!["size:2".to_owned()], (1, 1)));
    assert!(warns(&script, "only rank 3 of 8192") && story(&script, 8000).contains("matmul"));

    let (stages, _) = named(&[file(0, 8, 4), file(5, 8, 6)]).unwrap();
    assert_eq!(groups(&stages), ["ranks:0,1|2,3", "ranks:4,5|6,7"]);
}

#[test]
fn splits_that_were_not_recorded_are_estimated_from_the_totals() {
    let file = |rank, sent: usize, received: usize| {
        let args = json!({"Input Dims": [[received], [sent]], "Input type": ["int", "int"]});
        profile(rank, 2, &[], json!([event("c10d::alltoall_base_", 0, 5, args)]))
    };
    assert_eq!(calls(&script([file(0, 6, 6), file(1, 6, 6)]).unwrap()), ["all_to_all 24 B int32"]);
    let uneven = script([file(0, 4, 9), file(1, 8, 3)]).unwrap();
    let case = &uneven.cases.items[0].1;
    assert_eq!([case.split(0, 0), case.split(0, 1), case.split(1, 0), case.split(1, 1)], [3, 1, 6, 2]);
    assert!(warns(&uneven, "lacks the splits"));
    assert_eq!(calls(&script([file(0, 0, 6)]).unwrap()), ["all_to_all 24 B int32"]);
}

fn mesh(rank: usize) -> [[usize; 2]; 2] {
    [[rank & 2, rank | 1], [rank & 1, rank | 2]]
}

#[test]
fn a_flight_record_supplies_gloos_groups() {
    let trace = |rank| {
        let events =
            [0, 5000].map(|at| [all_reduce(at, 4, "False"), gloo("all_reduce", at + 20, at + 30, 4)]);
        profile(rank, 4, &mesh(rank).each_ref().map(|group| &group[..]), json!(events.concat()))
    };
    assert!(refusal((0..4).map(trace)).contains("flight record"));
    // With times, a later step's entry must not be taken for the trace's. Without them, the last ones are.
    for (times, expected) in
        [([5, 5005, 90_000], ["size:2", "stride:2"]), ([900_000; 3], ["stride:2", "size:2"])]
    {
        let flight = |rank| {
            let entry = |call: usize| {
                let entry = entry("all_reduce", &format!("{:?}", mesh(rank)[call % 2]), 1, 4);
                with(entry, json!({"time_created_ns": times[call] * 1000}))
            };
            json!({"entries": ([0, 1, 2].map(entry))})
        };
        let files = (0..4).flat_map(|rank| {
            [(format!("rank{rank}.json"), trace(rank)), (format!("flight_{rank}"), flight(rank))]
        });
        let files: Vec<_> = files.collect();
        let (script, _) =
            named(&Vec::from_iter(files.iter().map(|(name, file)| (name.as_str(), file.to_string()))))
                .unwrap();
        assert_eq!(
            (groups(&script), warns(&script, "by their order")),
            (expected.map(String::from).to_vec(), times[0] > 5)
        );
    }
}

#[test]
fn a_group_of_one_rank_does_not_hide_the_world() {
    let file = |rank| {
        profile(rank, 2, &[&[0, 1], &[rank]], json!([all_reduce(0, 4, "False"), gloo("all_reduce", 5, 9, 4)]))
    };
    let script = script([0, 1].map(file)).unwrap();
    assert!(groups(&script) == ["world"] && warns(&script, "not in a group of one"));
}

#[test]
fn times_that_cannot_be_true_give_no_delays() {
    let script = on_two(json!([matmul(0, 5, 4), details(1_700_000_000_000_000, "allreduce", 4, &[0, 1])]));
    assert!(story(&script, 0) == "matmul all_reduce" && warns(&script, "not trusted"));
}

#[test]
fn gloos_messages_find_the_group_in_which_they_pair_up() {
    let file = |rank: usize| {
        let (name, peer) = if rank < 2 { ("c10d::send", "1") } else { ("c10d::recv_", "0") };
        let args = with(tensor(6, "float"), json!({"Concrete Inputs": ["", "", peer]}));
        profile(rank, 4, &mesh(rank).each_ref().map(|group| &group[..]), json!([event(name, 0, 5, args)]))
    };
    assert_eq!(script((0..4).map(file)).unwrap().cases.items[0].1.pairs(), [(0, 2), (1, 3)]);
}

#[test]
fn nccls_details_name_a_peer_by_its_world_rank() {
    let file = |rank: usize| {
        let (name, key) = if rank < 2 { ("send", "Dst Rank") } else { ("recv", "Src Rank") };
        let mut event = details(0, name, 4, &mesh(rank)[1]);
        event["args"][key] = json!(rank ^ 2);
        profile(rank, 4, &[], json!([event]))
    };
    assert_eq!(script((0..4).map(file)).unwrap().cases.items[0].1.pairs(), [(0, 2), (1, 3)]);
}

#[test]
fn a_functional_collectives_wait_is_for_that_call_alone() {
    let functional =
        |start, elements| event("_c10d_functional::all_reduce", start, start + 10, tensor(elements, "float"));
    let wait = event("_c10d_functional::wait_tensor", 20, 30, tensor(6, "float"));
    let inner = event("record_param_comms", 21, 29, json!({"Collective name": "wait"}));
    let script = on_two(json!([functional(0, 4), functional(10, 6), wait, inner, matmul(30, 40, 4)]));
    assert_eq!(story(&script, 0), "all_reduce all_reduce wait1 matmul");
}

#[test]
fn an_assumed_wait_gives_way_to_a_deadlock() {
    let file = |rank: usize| {
        let args = with(tensor(6, "float"), json!({"Concrete Inputs": ["", "", (1 - rank).to_string()]}));
        let events = json!([
            event("c10d::recv_", 0, 5, args.clone()),
            matmul(5, 9, 4),
            event("c10d::send", 9, 12, args)
        ]);
        profile(rank, 2, &[], events)
    };
    let script = script([0, 1].map(file)).unwrap();
    assert_eq!(script.cases.items[0].1.pairs(), [(0, 1), (1, 0)]);
    assert!(warns(&script, "an estimate"));
}

#[test]
fn an_execution_trace_is_read_in_both_layouts() {
    let buffer = json!([1, 2, 0, 8, 4, "cuda:0"]);
    let inputs = [
        (
            "c10d::alltoall_base_",
            json!([buffer, buffer, "<Object>", [4, 4], [4, 4]]),
            json!([[8], [8]]),
            json!(["Tensor(int)", "Tensor(int)"]),
        ),
        (
            "record_param_comms",
            json!([buffer, 7, 99, 0, "all_to_allv", [4, 4], [4, 4]]),
            json!([[8]]),
            json!(["Tensor(int)"]),
        ),
        ("record_param_comms", json!([7, 0, 0, "wait", [], []]), json!([]), json!(["Int"])),
        ("aten::mm", json!([]), json!([[2, 3], [3, 4]]), json!(["Tensor(float)", "Tensor(float)"])),
    ];
    for is_old in [true, false] {
        let node = |((name, values, shapes, types), (id, parent)): (
            &(&str, Value, Value, Value),
            (u64, u64),
        )| match is_old {
            true => {
                json!({"id": id, "name": name, "parent": parent, "inputs": values, "input_shapes": shapes, "input_types": types})
            }
            false => {
                json!({"id": id, "name": name, "ctrl_deps": parent, "inputs": {"values": values, "shapes": shapes, "types": types}})
            }
        };
        let mut nodes = Vec::from_iter(inputs.iter().zip([(3, 2), (4, 3), (5, 2), (6, 2)]).map(node));
        nodes.push(json!({"id": 2, "name": "thread", "parent": 1}));
        nodes.reverse();
        let script = script(vec![json!({"nodes": nodes}); 2]).unwrap();
        assert_eq!(
            (story(&script, 0).as_str(), calls(&script)),
            ("all_to_all wait0 matmul", vec!["all_to_all 32 B int32".to_owned()])
        );
    }
}

fn node(id: u64, parent: u64, name: &str, elements: usize, peer: usize) -> Value {
    let inputs = json!({"values": [0, 0, peer], "shapes": [[elements]], "types": ["Tensor(float)"]});
    json!({"id": id, "ctrl_deps": parent, "name": name, "inputs": inputs})
}

#[test]
fn calls_made_while_a_send_is_open_are_not_parts_of_it() {
    let file = |rank: usize| {
        let nodes = [
            (2, 1, "thread"),
            (3, 2, "c10d::send"),
            (4, 3, "gloo:send"),
            (5, 3, "c10d::recv_"),
            (6, 5, "gloo:recv"),
            (7, 5, "_c10d_functional::all_reduce"),
            (8, 7, "c10d::allreduce_"),
        ];
        json!({"nodes": nodes.map(|(id, parent, name)| node(id, parent, name, 4, 1 - rank))})
    };
    let script = script([0, 1].map(file)).unwrap();
    assert_eq!((counts(&script), script.cases.items.len()), ((6, 6), 2));
}

#[test]
fn a_monitored_barrier_takes_no_other_calls_entry() {
    let names = ["c10d::barrier", "c10d::allreduce_", "c10d::monitored_barrier_"];
    let nodes = Vec::from_iter((3..).zip(names).map(|(id, name)| node(id, 2, name, 4, 0)));
    let files = Vec::from_iter((0..4).flat_map(|rank| {
        let entries = [entry("barrier", "0", 1, 1), entry("all_reduce", ["1", "2"][rank / 2], 1, 4)];
        [
            (format!("rank{rank}.json"), json!({"nodes": nodes}).to_string()),
            (format!("flight{rank}"), json!({"entries": entries}).to_string()),
        ]
    }));
    let (script, _) = named(&Vec::from_iter(files.iter().map(|(name, text)| (name.as_str(), text)))).unwrap();
    assert_eq!(groups(&script)[..2], ["world", "size:2"]);
}

#[test]
fn kernels_that_carry_tokens_to_experts_are_communication_under_any_name() {
    let kernel = |name: &str, start| with(event(name, start, start + 9, json!({})), json!({"cat": "kernel"}));
    let names =
        ["void fork::internode::combine<4>(int)", "void moe::ep::dispatch()", "void at::step::dispatch()"];
    let kernels = names.iter().zip([10, 20, 30]).map(|(name, start)| kernel(name, start));
    let script = on_two(kernels.chain([details(1, "allreduce", 6, &[0, 1])]).collect());
    let lost = Vec::from_iter(script.omissions.iter().map(|each| each.operation.as_str()));
    assert_eq!(lost, ["fork::internode::combine", "moe::ep::dispatch"]);
}

#[test]
fn nccls_scatter_has_its_share_as_the_input_of_a_flight_record() {
    let file = |rank: usize| {
        let list = vec![[1000]; if rank == 0 { 4 } else { 0 }];
        let sizes = json!({"profiling_name": "nccl:scatter", "output_sizes": list});
        json!({"entries": [with(entry("scatter", "0", 1, 1000), sizes)]})
    };
    assert_eq!(cases(&script((0..4).map(file)).unwrap()).map(|case| case.bytes()).sum::<u64>(), 16_000);
}
