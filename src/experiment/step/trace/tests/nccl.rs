//! Flight records, NCCL's logs and Inspector's.

use super::*;

#[test]
fn flight_records_are_cut_to_the_calls_that_all_ranks_have() {
    let file = |first: u64| json!({"entries": Vec::from_iter((first..first + 3).map(|call| entry("all_reduce", "0", call, call as usize)))});
    let script = script([file(1), file(2)]).unwrap();
    assert_eq!(calls(&script), ["all_reduce 8 B float32 sum", "all_reduce 12 B float32 sum"]);
    assert_eq!(counts(&script), (6, 4));
}

#[test]
fn pipeline_stages_with_the_same_calls_take_turns() {
    let file = |rank: usize| {
        let message = |name: &str| with(entry("", "0", 0, 6), json!({"profiling_name": name}));
        let own = entry("all_reduce", ["1", "2"][rank / 2], 1, 4);
        let entries = match rank {
            0 | 1 => [own, message(&format!("nccl:send {rank}->{}", rank + 2))],
            _ => [message(&format!("nccl:recv {rank}<-{}", rank - 2)), own],
        };
        json!({"entries": entries})
    };
    let script = script((0..4).map(file)).unwrap();
    assert_eq!(groups(&script), ["ranks:0,1", "world", "ranks:2,3"]);
    assert_eq!(script.cases.items[2].1.pairs(), [(0, 2), (1, 3)]);
}

fn log(rank: usize, text: &str) -> String {
    format!("[default{rank}]:node{}:{}:77 [{}] NCCL INFO {text}\n", rank / 2, 90 - rank, rank % 2)
}

fn logged(rank: usize, name: &str, count: usize, root: usize, address: &str, ranks: usize) -> String {
    let buffers = "opCount 1f sendbuff (nil) recvbuff 0x7f";
    log(
        rank,
        &format!(
            "{name}: {buffers} count {count} datatype 9 op 0 root {root} comm {address} [nranks={ranks}] stream 0x1"
        ),
    )
}

#[test]
fn a_log_gives_ranks_split_groups_and_all_to_all() {
    let process = |rank: usize| {
        let gpu = format!("cudaDev {} busId 1000", rank % 2);
        let exchange = (0..4).flat_map(|peer| {
            [logged(rank, "Send", 1 + peer, peer, "0xa", 4), logged(rank, "Recv", 1 + rank, peer, "0xa", 4)]
        });
        let lines = [
            log(
                rank,
                &format!("ncclCommInitRank comm 0xa rank {rank} nranks 4 {gpu} commId 0x51 - Init COMPLETE"),
            ),
            log(
                rank,
                &format!(
                    "ncclCommSplit comm 0xb rank {} nranks 2 {gpu} parent 0xa splitCount 1 color {} key 0- Init START",
                    1 - rank / 2,
                    rank % 2
                ),
            ),
            "step 1: loss 2.5\n".to_owned(),
            logged(rank, "AllGather", 5, 0, "0xb", 2),
            logged(rank, "Broadcast", 3, 0, "0xb", 2),
        ];
        lines.into_iter().chain(exchange).collect::<String>()
    };
    let (script, ranks) = named(&[("job.out", [2, 0, 3, 1].map(process).concat())]).unwrap();
    assert_eq!(
        (ranks, groups(&script), counts(&script)),
        (4, ["stride:2", "stride:2", "world"].map(String::from).to_vec(), (12, 12))
    );
    let [gather, broadcast, exchange] = Vec::from_iter(cases(&script))[..] else { panic!() };
    // The split numbers its members downwards, so its rank 0 is the higher one.
    assert_eq!((gather.bytes(), broadcast.root, exchange.split(1, 3)), (20, 1, 4));
}

#[test]
fn one_line_of_a_log_is_enough_and_none_is_explained() {
    let (script, ranks) = named(&[("nccl.log", logged(0, "AllReduce", 10, 0, "0xa", 8))]).unwrap();
    assert_eq!((ranks, calls(&script)), (8, vec!["all_reduce 20 B bfloat16 sum".to_owned()]));
    let error = named(&[("nccl.log", log(0, "Using network IB"))]).unwrap_err().to_string();
    assert!(error.contains("NCCL_DEBUG_SUBSYS=INIT,COLL"), "{error}");
}

#[test]
fn inspectors_samples_are_pooled_and_its_gaps_counted() {
    let file = |rank: usize, numbers: [u64; 2]| {
        let record = |number| {
            let performed =
                json!({"coll": "ReduceScatter", "coll_sn": number, "coll_msg_size_bytes": 4 * number});
            let metadata = json!({"hostname": "node", "pid": 9 - rank, "dump_timestamp_us": number});
            format!(
                "{}\n",
                json!({"header": {"id": "0x1", "rank": rank, "n_ranks": 2}, "metadata": metadata, "coll_perf": performed})
            )
        };
        ("node.log", numbers.map(record).concat() + "{\"header\": {")
    };
    let (script, _) = named(&[file(0, [1, 2]), file(1, [2, 5])]).unwrap();
    assert_eq!(Vec::from_iter(cases(&script).map(|case| case.bytes())), [8, 16, 40]);
    assert!(counts(&script) == (10, 6) && warns(&script, "cut short"));
}

#[test]
fn the_gaps_between_inspectors_messages_are_counted() {
    let record = |(rank, number): (usize, u64)| {
        let name = ["Send", "Recv"][rank];
        let performed = json!({"p2p": name, "p2p_sn": number, "p2p_peer": 1 - rank, "p2p_msg_size_bytes": 8});
        let header = json!({"id": "0x1", "rank": rank, "n_ranks": 2});
        json!({"header": header, "metadata": {"pid": rank}, "p2p_perf": performed}).to_string()
    };
    let (script, _) = named(&[("node.log", [(0, 1), (1, 1), (0, 5), (1, 5)].map(record).concat())]).unwrap();
    assert_eq!(counts(&script), (10, 4));
}

#[test]
fn a_copy_of_a_log_is_pointed_out() {
    let line = logged(0, "AllReduce", 10, 0, "0xa", 8);
    let warned = |files: &[(&str, &String)]| warns(&named(files).unwrap().0, "appears in several files");
    assert!(warned(&[("job.log", &line), ("job.log.bak", &line)]) && !warned(&[("job.log", &line)]));
}
