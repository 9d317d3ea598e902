//! Records and logs in the shapes that PyTorch writes, of hangs whose cause is known.

use serde_json::{Value, json};

use super::*;
use crate::model::Severity;
use crate::trace::read::{self, watchdog};

const WORLD: &str = "0";

/// The groups of a mesh of two by two are named by their members, as in `01`.
fn members(group: &str) -> Vec<usize> {
    if group == WORLD {
        vec![0, 1, 2, 3]
    } else {
        group.bytes().map(|digit| usize::from(digit - b'0')).collect()
    }
}

/// Each call is `GROUP:NAME:ELEMENTS`, and is open if a `?` follows. They are numbered from `first`.
fn record(backend: &str, first: u64, calls: &str) -> Value {
    let (mut entries, mut numbers, mut config) = (Vec::new(), std::collections::HashMap::new(), json!({}));
    let description = |group| if group == WORLD { "default_pg" } else { "mesh" };
    for call in calls.split_whitespace() {
        let [group, name, elements] = call.trim_end_matches('?').split(':').collect::<Vec<_>>()[..] else {
            panic!()
        };
        let is_message = name.contains(['<', '>']);
        let number = numbers.entry(group).or_insert(first - 1);
        *number += u64::from(!is_message && name != "coalesced");
        let sizes = Vec::from_iter(elements.parse::<usize>().map(|count| [count]));
        entries.push(json!({
            "process_group": [group, description(group)], "collective_seq_id": *number, "p2p_seq_id": 0,
            "profiling_name": format!("{backend}:{}", name.replace('=', " ")), "input_sizes": sizes, "input_dtypes": ["Float"],
            "state": if call.ends_with('?') || backend == "gloo" { "scheduled" } else { "completed" },
            "retired": !call.ends_with('?'),
            "frames": [{"name": "wrapper", "filename": "/x/torch/c10d.py", "line": 1}, {"name": "step", "filename": "/x/train.py", "line": entries.len()}],
        }));
        config[group] = json!({"desc": description(group), "ranks": format!("{:?}", members(group))});
    }
    config[WORLD] = json!({"desc": "default_pg", "ranks": "[0, 1, 2, 3]"});
    json!({"entries": entries, "pg_config": if backend == "gloo" { json!({"": config[WORLD]}) } else { config }})
}

/// A rank whose record is null has no file.
fn analysed(records: [Value; 4], log: &str) -> (Analysis, Verdict) {
    let texts = Vec::from_iter(
        records
            .iter()
            .enumerate()
            .filter(|(_, each)| !each.is_null())
            .map(|(rank, each)| (rank, each.to_string())),
    );
    let files = Vec::from_iter(texts.iter().map(|(rank, text)| (format!("flight{rank}"), text.as_bytes())));
    let records = if files.is_empty() { Vec::new() } else { read::memory(&files, u64::MAX).unwrap().dumps };
    analyse(records, watchdog::read("job.log", log).dumps).unwrap()
}

/// `-` stands for a rank with no file.
fn of(backend: &str, calls: [&str; 4], log: &str) -> (Analysis, Verdict) {
    analysed(calls.map(|calls| if calls == "-" { Value::Null } else { record(backend, 1, calls) }), log)
}

#[track_caller]
fn blames((job, said): (Analysis, Verdict), culprits: &[usize], words: &str) {
    let faults = said.findings.iter().filter(|finding| finding.severity == Severity::Fault);
    let named = Vec::from_iter(faults.flat_map(|finding| finding.ranks.clone()));
    let all = said.findings.iter().fold(said.sentence, |all, finding| all + "\n" + &finding.message);
    assert!(
        job.culprits == culprits && named == culprits && all.contains(words),
        "{:?}: {all}",
        job.culprits
    );
}

const DONE: &str = "0:all_reduce:8";
const OPEN: &str = "0:all_reduce:8 0:all_reduce:8?";

#[test]
fn the_rank_that_never_entered_is_named_with_its_last_frame() {
    blames(
        of("nccl", [OPEN, OPEN, DONE, OPEN], ""),
        &[2],
        "rank 2 never entered all_reduce 2 of group 0 (default_pg)",
    );
    blames(of("nccl", [OPEN, DONE, DONE, DONE], ""), &[1, 2, 3], "from step (train.py:0)");
    // Gloo closes the entry of a call that timed out.
    let failed = "0:all_reduce:8 0:all_reduce:8";
    blames(of("gloo", [failed, DONE, failed, failed], ""), &[1], "Waiting there: ranks 0, 2-3");
}

#[test]
fn a_job_that_is_well_names_nobody() {
    for (backend, last) in [("nccl", DONE), ("nccl", "-"), ("gloo", "0:all_reduce:8?")] {
        let (job, said) = of(backend, [DONE, DONE, DONE, last], "");
        assert!(!job.is_hung && said.findings.iter().all(|each| each.severity != Severity::Fault));
    }
    // Shares differ by design here.
    assert!(
        !of("nccl", ["0:all_to_all:1", "0:all_to_all:2", "0:all_to_all:3", "0:all_to_all:4"], "").0.is_hung
    );
}

#[test]
fn a_rank_that_is_only_blocked_is_no_culprit() {
    let calls = [
        "01:all_reduce:8 02:all_reduce:8?",
        "01:all_reduce:8 13:all_reduce:8?",
        "0:barrier:1",
        "23:all_reduce:8?",
    ];
    let calls = calls.map(|calls| format!("0:barrier:1 {}", calls.trim_start_matches("0:barrier:1")));
    blames(of("nccl", calls.each_ref().map(String::as_str), ""), &[2], "Only held up: rank");
}

#[test]
fn a_missing_or_empty_record_is_named_if_nothing_else_explains_the_wait() {
    blames(
        of("nccl", [OPEN, OPEN, OPEN, "-"], ""),
        &[3],
        "left no record, while others wait in all_reduce 2",
    );
    blames(of("nccl", [OPEN, "", OPEN, OPEN], ""), &[1], "left no record");
    blames(of("nccl", [OPEN, DONE, OPEN, "-"], ""), &[1], "rank 3 left no flight record");
    // On Gloo the dead rank's peer fails at once, and is then absent from its next call.
    let step =
        |pair: &str, across: &str| format!("{pair}:all_reduce:8 {across}:all_reduce:4 {pair}:all_reduce:8");
    let [first, second] = [("01", "02"), ("01", "13")]
        .map(|(pair, across)| format!("{} {across}:all_reduce:4", step(pair, across)));
    blames(of("gloo", [&first, &second, "-", &step("23", "13")], ""), &[2], "left no record");
}

#[test]
fn buffers_that_turned_over_are_matched_by_number() {
    let turned = |first, count: usize, last| {
        record("nccl", first, &format!("{} {last}", "0:all_reduce:8 ".repeat(count)))
    };
    let open = "0:all_reduce:8?";
    blames(
        analysed([turned(95, 5, open), turned(98, 2, open), turned(100, 0, open), turned(90, 10, "")], ""),
        &[3],
        "all_reduce 100",
    );
}

#[test]
fn the_minority_or_the_rank_that_breaks_its_habit_made_the_wrong_call() {
    let odd = "0:all_reduce:8 0:all_reduce:9?";
    blames(
        of("nccl", [odd, OPEN, OPEN, OPEN], ""),
        &[0],
        "rank 0 entered all_reduce of 9 Float, where ranks 1-3 entered all_reduce of 8",
    );
    let step = "01:broadcast:4 01:all_reduce:8 ".repeat(3);
    let [skipping, usual] = ["01:all_reduce:8?", "01:broadcast:4?"].map(|last| format!("{step}{last}"));
    blames(
        of("nccl", [&skipping, &usual, "23:barrier:1", "23:barrier:1"], ""),
        &[0],
        "as call 7 of group 01",
    );
    let (job, said) = of("nccl", ["01:all_reduce:8?", "01:broadcast:4?", "23:barrier:1", "23:barrier:1"], "");
    assert!(job.culprits.is_empty() && job.candidates == [0, 1] && said.sentence.contains("cannot decide"));
}

#[test]
fn a_rank_that_waits_in_another_group_is_found_in_the_circle() {
    blames(
        of("nccl", [OPEN, OPEN, OPEN, "0:all_reduce:8 23:all_gather:4?"], ""),
        &[3],
        "and waits in all_gather 1 of group 23",
    );
}

#[test]
fn a_rank_that_alone_has_not_finished_has_stopped() {
    blames(
        of("nccl", [OPEN, "0:all_reduce:8? 0:all_reduce:8?", OPEN, OPEN], ""),
        &[1],
        "stopped in all_reduce 1",
    );
    let (job, said) = of("nccl", [OPEN; 4], "");
    assert!(job.culprits.is_empty() && said.sentence.contains("points to the network"), "{}", said.sentence);
}

#[test]
fn messages_are_followed_along_a_pipeline() {
    blames(
        of("nccl", ["0:recv=0<-1:8?", "0:recv=1<-2:8?", "0:send=2->1:8", "0:recv=3<-2:8?"], ""),
        &[2],
        "never answered a recv from rank 2",
    );
    // The messages of a batch stay open in the record, and only its last entry finishes.
    let batch = |rank: usize| format!("0:send={rank}->{0}:8? 0:recv={rank}<-{0}:8? 0:coalesced:", rank ^ 1);
    assert!(!of("nccl", [0, 1, 2, 3].map(batch).each_ref().map(String::as_str), "").0.is_hung);
}

#[test]
fn gloos_messages_need_the_log() {
    let line = |rank| {
        format!(
            "[rank{rank}]: RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 9ms for recv operation\n"
        )
    };
    blames(of("gloo", [DONE; 4], &[0, 2, 3].map(line).concat()), &[1], "logged no timeout");
    assert_eq!(of("gloo", [DONE; 4], &[0, 2].map(line).concat()).0.candidates, [1, 3]);
}

fn timeout(rank: usize, place: usize, clock: &str, number: u64, operation: &str) -> String {
    format!(
        "12%|#| 3/9[rank{rank}]:[E704 {clock}.5 ProcessGroupNCCL.cpp:600] [Rank {place}] Watchdog caught collective operation \
         timeout: WorkNCCL(SeqNum={number}, OpType={operation}, NumelIn=64, NumelOut=64, Timeout(ms)=600000) ran for 600001 \
         milliseconds before timing out.\n"
    )
}

fn logged(log: &str) -> (Analysis, Verdict) {
    analysed(Default::default(), log)
}

#[test]
fn the_watchdogs_lines_name_the_silent_or_the_odd_rank() {
    let same = |rank| timeout(rank, rank, "23:59:59", 41, "ALLREDUCE");
    let host = "fir:71:80 [2] NCCL INFO comm 0x5 rank 3 nranks 4 cudaDev 2 - Init COMPLETE\n[rank3]: OSError: no space left\n";
    blames(
        logged(&(host.to_owned() + &[0, 1, 2].map(same).concat())),
        &[3],
        "rank 3 on fir logged no timeout, while others wait in all_reduce 41",
    );
    blames(
        logged(&([0, 2, 3].map(same).concat() + &timeout(1, 1, "00:00:01", 41, "BROADCAST"))),
        &[1],
        "rank 1 entered broadcast",
    );
    // After a restart, the first hang's culprit times out with the others.
    blames(
        logged(&([0, 2, 3].map(same).concat() + &timeout(1, 1, "00:42:00", 7, "ALLREDUCE"))),
        &[1],
        "logged no timeout",
    );
    assert_eq!(logged(&[0, 3].map(same).concat()).0.candidates, [1, 2]);
    assert!(logged(&[0, 1].map(same).concat()).1.sentence.contains("a rank that the files do not mention"));
}

#[test]
fn an_excerpt_a_time_zone_or_a_launchers_labels_accuse_no_healthy_rank() {
    let at = |rank, clock| timeout(rank, rank, clock, 41, "ALLREDUCE");
    assert_eq!(logged(&at(1, "10:00:00")).0.culprits, [0; 0]);
    assert_eq!(
        logged(&[at(0, "10:00:00"), at(1, "11:17:00"), at(2, "10:00:00")].concat()).0.culprits,
        [0; 0]
    );
    let labelled = |rank: usize| {
        format!(
            "{rank}: {}",
            timeout(rank, rank % 2, "10:00:00", 41, "ALLREDUCE").split_once("]:").unwrap().1
        )
    };
    blames(logged(&[0, 1, 3].map(labelled).concat()), &[2], "logged no timeout");
}

#[test]
fn empty_records_and_a_call_that_is_open_on_one_rank_are_no_all_clear() {
    let warned = |(_, said): (Analysis, Verdict)| (said.findings[0].severity, said.findings[0].ranks.clone());
    assert_eq!(warned(of("nccl", [DONE, "0:all_reduce:8?", DONE, DONE], "")), (Severity::Warning, vec![1]));
    let empty = json!({"entries": [], "pg_status": {"0": {"last_enqueued_collective": 0, "last_completed_collective": 0}}});
    assert_eq!(warned(analysed([(); 4].map(|()| empty.clone()), "")), (Severity::Warning, vec![]));
}

#[test]
fn the_watchdogs_counts_tell_an_absent_rank_from_one_that_has_not_timed_out_yet() {
    let prefix = |rank| {
        format!(
            "[rank{rank}]:[E704 10:00:01.5 ProcessGroupNCCL.cpp:9] [PG ID 0 PG GUID 0(default_pg) Rank {rank}]"
        )
    };
    let signal = |rank, entered| {
        format!(
            "{} Received a dump signal. Last enqueued NCCL work: {entered}, last completed NCCL work: 40.This\n",
            prefix(rank)
        )
    };
    let first = format!(
        "{}{} failure detected by watchdog at work sequence id: 41 PG status: last enqueued work: 41, last completed work: 40\n\
         [rank0]:[E704 10:00:01.6 ProcessGroupNCCL.cpp:9] Stack trace of the failed collective:\n\
         #0 all_reduce from /x/torch/distributed/c10d.py:5\n#1 main from /x/train.py:12\n",
        timeout(0, 0, "10:00:00", 41, "ALLREDUCE"),
        prefix(0)
    );
    blames(
        logged(&[first, signal(1, 41), signal(2, 40), signal(3, 41)].concat()),
        &[2],
        "rank 0, from main (train.py:12)",
    );
}
