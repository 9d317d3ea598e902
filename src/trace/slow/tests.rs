//! Jobs whose times are worked out by hand. Every rank's clock is wrong by a different amount.

use serde_json::{Value, json};

use super::*;
use crate::model::{CaseResult, Collective, FindingKind, Latency, Report, Severity};
use crate::trace::read;
use crate::trace::verdict::Verdict;

const MS: f64 = 1000.0;
/// As float32, they are 4 MB.
const ELEMENTS: usize = 1_000_000;

/// A double of a job on GPUs, which writes what the profiler would. Times are in milliseconds.
struct Job {
    clocks: Vec<f64>,
    events: Vec<Vec<Value>>,
    step: usize,
    began: Vec<f64>,
}

impl Job {
    fn new(ranks: usize) -> Self {
        Self { clocks: vec![0.0; ranks], events: vec![Vec::new(); ranks], step: 0, began: vec![0.0; ranks] }
    }

    fn event(&mut self, rank: usize, cat: &str, name: &str, [start, end]: [f64; 2], args: Value) {
        let (wrong_by, tid) = ([3e9, 0.0, 77_000.0, 1e6][rank % 4], if cat == "kernel" { 7 } else { 1 });
        let (ts, dur) = (wrong_by + start * MS, (end - start) * MS);
        self.events[rank]
            .push(json!({"cat": cat, "name": name, "tid": tid, "ts": ts, "dur": dur, "args": args}));
    }

    fn kernel(&mut self, rank: usize, name: &str, end: f64) {
        let (start, id) = (self.clocks[rank], json!({"correlation": self.events[rank].len()}));
        self.event(rank, "cuda_runtime", "cudaLaunchKernel", [start + 0.002, start + 0.003], id.clone());
        self.event(rank, "kernel", name, [start, end], id);
        self.clocks[rank] = end;
    }

    fn compute(&mut self, rank: usize, ms: f64) {
        self.kernel(rank, "void gemm<128>(float*)", self.clocks[rank] + ms);
    }

    fn load(&mut self, rank: usize, ms: f64) {
        let span = [self.clocks[rank], self.clocks[rank] + ms];
        self.event(
            rank,
            "user_annotation",
            "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__",
            span,
            json!({}),
        );
        self.clocks[rank] = span[1];
    }

    fn call(&mut self, rank: usize, name: &str, group: &[usize], peer: usize, end: f64) {
        let args = json!({
            "Collective name": name, "dtype": "Float", "In msg nelems": ELEMENTS, "Out msg nelems": ELEMENTS,
            "Group size": group.len(), "Process Group Ranks": format!("{group:?}"), "Src Rank": peer, "Dst Rank": peer,
        });
        self.event(
            rank,
            "cpu_op",
            "record_param_comms",
            [self.clocks[rank] + 0.001, self.clocks[rank] + 0.005],
            args,
        );
        self.kernel(rank, "ncclDevKernel_Generic", end);
    }

    fn all_reduce(&mut self, group: &[usize], ms: f64) {
        let end = group.iter().map(|&rank| self.clocks[rank]).fold(0.0, f64::max) + ms;
        group.iter().for_each(|&rank| self.call(rank, "allreduce", group, 0, end));
    }

    fn send(&mut self, from: usize, to: usize, ms: f64) {
        let (end, world) =
            (self.clocks[from].max(self.clocks[to]) + ms, Vec::from_iter(0..self.clocks.len()));
        self.call(from, "send", &world, to, end);
        self.call(to, "recv", &world, from, end);
    }

    fn steps(mut self, count: usize, step: impl Fn(&mut Self)) -> Self {
        for _ in 0..count {
            step(&mut self);
            for rank in 0..self.clocks.len() {
                let span = [self.began[rank], self.clocks[rank]];
                self.event(rank, "user_annotation", &format!("ProfilerStep#{}", self.step), span, json!({}));
            }
            (self.step, self.began) = (self.step + 1, self.clocks.clone());
        }
        self
    }

    fn explain(&self, traced: usize, yardsticks: Yardsticks) -> (Analysis, Verdict) {
        let file = |rank: usize| {
            let job = json!({"rank": rank, "world_size": self.clocks.len()});
            json!({"distributedInfo": job, "host_name": format!("host{rank}"), "traceEvents": self.events[rank]})
        };
        analysed((0..traced).map(file), yardsticks)
    }

    fn explained(&self) -> (Analysis, Verdict) {
        self.explain(self.clocks.len(), Yardsticks::default())
    }
}

fn analysed(files: impl Iterator<Item = Value>, yardsticks: Yardsticks) -> (Analysis, Verdict) {
    let texts = Vec::from_iter(files.map(|file| file.to_string()));
    let files = Vec::from_iter(
        texts.iter().enumerate().map(|(rank, text)| (format!("{rank}.json"), text.as_bytes())),
    );
    let job = analyse(&read::memory(&files, u64::MAX).unwrap().traces, yardsticks).unwrap().unwrap();
    let said = verdict(&job);
    (job, said)
}

/// Four ranks that each load and compute for the times that they are given, and then sum.
fn data_parallel(transfer_ms: f64, own: impl Fn(usize, usize) -> [f64; 2]) -> Job {
    Job::new(4).steps(4, |job| {
        for rank in 0..4 {
            let [loading, computing] = own(job.step, rank);
            job.load(rank, loading);
            job.compute(rank, computing);
        }
        job.all_reduce(&[0, 1, 2, 3], transfer_ms);
    })
}

fn found(verdict: &Verdict) -> Vec<(FindingKind, Severity, Vec<usize>)> {
    verdict.findings.iter().map(|each| (each.kind, each.severity, each.ranks.clone())).collect()
}

fn ms(us: impl Into<Option<f64>>) -> f64 {
    (us.into().unwrap() / 10.0).round() / 100.0
}

/// Computation, transfer, waiting, loader and idle.
fn parts(job: &Analysis, rank: usize) -> [f64; 5] {
    let step = job.ranks[rank].step;
    [step.computation_us, step.transfer_us, step.waiting_us, step.loader_us, step.idle_us].map(ms)
}

#[test]
fn a_slow_loader_is_named_and_is_not_the_networks_time() {
    let (job, said) = data_parallel(4.0, |_, rank| [if rank == 2 { 161.0 } else { 1.0 }, 35.0]).explained();
    assert_eq!(
        said.sentence,
        "rank 2 is 160 ms late in each step, in DataLoader; the network is not the cause"
    );
    assert_eq!(found(&said), [(FindingKind::LateRank, Severity::Fault, vec![2])]);
    assert_eq!(said.next[0], "Mending that would save about 160 ms of each 200 ms step (80%).");
    assert_eq!(
        [parts(&job, 0), parts(&job, 2)],
        [[35.0, 4.0, 160.0, 1.0, 0.0], [35.0, 4.0, 0.0, 161.0, 0.0]]
    );
    assert_eq!(
        (job.calls[0].busbw_gb_per_s, &said.findings[0].hosts[..]),
        (Some(1.5), &["host2".to_owned()][..])
    );
}

#[test]
fn an_even_job_names_nobody() {
    let (job, said) =
        data_parallel(4.0, |step, rank| [1.0, 35.0 + ((step + rank) % 4) as f64 * 0.5]).explained();
    assert!(said.findings.is_empty() && said.sentence.starts_with("no rank is late"), "{}", said.sentence);
    assert_eq!([job.transfer_cost_us, job.imbalance_us].map(ms), [4.0, 0.75]);
}

#[test]
fn lateness_that_moves_is_no_ranks_fault() {
    let (_, said) =
        data_parallel(4.0, |step, rank| [if step == rank { 61.0 } else { 1.0 }, 35.0]).explained();
    assert_eq!(
        said.sentence,
        "lateness moves from rank to rank, which costs 45.0 ms of each 100 ms step (45%)"
    );
    assert_eq!(found(&said), [(FindingKind::LateRank, Severity::Warning, vec![])]);

    let (_, said) =
        data_parallel(4.0, |step, rank| [1.0, if step % 2 == 1 && rank == 3 { 95.0 } else { 35.0 }])
            .explained();
    assert!(
        said.sentence.starts_with("rank 3 is 60.0 ms late in 2 of 4 steps, in computation (mostly gemm)")
    );
}

#[test]
fn much_waiting_is_never_an_all_clear() {
    let said =
        |own: fn(usize, usize) -> f64| data_parallel(4.0, |step, rank| [1.0, own(step, rank)]).explained().1;
    let once = said(|step, rank| if (step, rank) == (2, 1) { 835.0 } else { 35.0 });
    assert_eq!(found(&once), [(FindingKind::LateRank, Severity::Warning, vec![1])]);
    assert!(once.sentence.starts_with("rank 1 stalls for 800 ms in one step"));
    let most = said(|_, rank| if rank == 0 { 20.0 } else { 95.0 });
    assert_eq!(found(&most), [(FindingKind::Doubt, Severity::Warning, vec![])]);
    // A pause that all the ranks take holds none of them up.
    assert_eq!(found(&said(|step, _| if step == 2 { 835.0 } else { 35.0 })), []);
}

#[test]
fn half_of_the_ranks_can_be_late_and_the_next_slowest_bounds_the_saving() {
    let (job, said) = data_parallel(4.0, |_, rank| [1.0, [35.0, 36.0, 70.0, 80.0][rank]]).explained();
    assert_eq!((&said.findings[0].ranks[..], ms(job.late_cost_us)), (&[2, 3][..], 44.0));
}

#[test]
fn a_wait_is_followed_back_through_groups() {
    let (job, said) = Job::new(4)
        .steps(3, |job| {
            (0..4).for_each(|rank| job.compute(rank, if rank == 2 { 60.0 } else { 10.0 }));
            [[0, 1], [2, 3], [0, 2], [1, 3]].iter().for_each(|group| job.all_reduce(group, 1.0));
        })
        .explained();
    assert_eq!(found(&said), [(FindingKind::LateRank, Severity::Fault, vec![2])]);
    assert_eq!(
        (job.waiting_ranks, job.indirectly_waiting_ranks, ms(job.late_cost_us)),
        (vec![0, 3], vec![1], 50.0)
    );
}

#[test]
fn a_pipelines_bubble_is_no_fault_and_its_slow_stage_is() {
    let pipeline = |stages: [f64; 4]| {
        let job = Job::new(4).steps(3, |job| {
            for (from, to) in [(0, 1), (1, 2), (2, 3), (3, 2), (2, 1), (1, 0)] {
                job.compute(from, stages[from] / if from % 3 == 0 { 1.0 } else { 2.0 });
                job.send(from, to, 1.0);
            }
        });
        job.explained()
    };
    let (job, said) = pipeline([10.0, 10.0, 10.0, 13.0]);
    assert!(said.findings.is_empty() && job.is_pipeline, "{}", said.sentence);
    assert_eq!((parts(&job, 0), ms(job.calls[0].transfer_us)), ([10.0, 2.0, 37.0, 0.0, 0.0], 1.0));
    let (job, said) = pipeline([10.0, 10.0, 50.0, 10.0]);
    assert_eq!(
        (found(&said), job.indirectly_waiting_ranks),
        (vec![(FindingKind::LateRank, Severity::Fault, vec![2])], vec![0])
    );
}

#[test]
fn a_transfer_is_held_against_the_link_or_a_report() {
    let job = data_parallel(60.0, |_, _| [1.0, 19.0]);
    let judged = |link_gb_per_s, reports| job.explain(4, Yardsticks { link_gb_per_s, reports });
    let slow = |severity| [(FindingKind::SlowTransfer, severity, vec![])];
    assert_eq!(found(&judged(None, &[]).1), slow(Severity::Warning));
    let (analysis, said) = judged(Some(1.0), &[]);
    assert_eq!((found(&said), analysis.calls[0].share_of_link), (slow(Severity::Fault).to_vec(), Some(0.1)));
    assert!(said.next[0].contains("would save about 54.0 ms"), "{:?}", said.next);
    let said = judged(Some(0.11), &[]).1;
    assert!(said.findings.is_empty() && said.sentence.contains("as fast as it can be"));

    let report = |backend: &str, us_per_mb: f64| {
        let result = |mb: u64| CaseResult {
            latency_us: Latency::mean_only(us_per_mb * mb as f64),
            ..CaseResult::new(backend, Collective::AllReduce.into(), mb * 1_000_000)
        };
        [Report { results: vec![result(1), result(16)], ..Report::new("run", 4) }]
    };
    let (fast, same, other) = (report("nccl", 1500.0), report("nccl", 15_000.0), report("mpi", 1500.0));
    assert_eq!(found(&judged(None, &fast).1), slow(Severity::Fault));
    assert_eq!(judged(None, &same).0.calls[0].share_of_benchmark, Some(1.0));
    assert_eq!(judged(None, &other).0.calls[0].share_of_benchmark, None);
}

#[test]
fn a_rank_without_a_trace_does_not_make_the_network_slow() {
    let job = data_parallel(4.0, |_, rank| [if rank == 3 { 161.0 } else { 1.0 }, 35.0]);
    for traced in [1, 3] {
        let (_, said) = job.explain(traced, Yardsticks { link_gb_per_s: Some(1.5), reports: &[] });
        assert_eq!(found(&said), [(FindingKind::NotChecked, Severity::Warning, vec![])]);
    }
}

#[test]
fn calls_that_do_not_match_are_not_split() {
    let mut job = data_parallel(4.0, |_, _| [1.0, 35.0]);
    let first = job.events[1].iter().position(|event| event["name"] == "record_param_comms").unwrap();
    job.events[1].drain(first..first + 3);
    let (job, _) = job.explained();
    assert_eq!((job.unmatched.values().sum::<usize>(), ms(job.ranks[0].step.unsplit_us)), (3, 1.0));
}

#[test]
fn on_gloo_a_pause_is_a_wait_only_while_a_call_runs() {
    let file = |rank: usize| {
        let event = |name: &str, tid: usize, start: f64, end: f64| {
            let args = json!({"Input Dims": [[ELEMENTS]], "Input type": ["float"]});
            json!({"name": name, "tid": tid, "ts": start * MS, "dur": (end - start) * MS, "args": args})
        };
        let arrival = [10.0, 90.0][rank];
        let events = [
            event("ProfilerStep#1", 1, 0.0, 100.0),
            event("augment", 1, 0.0, arrival - 9.0),
            event("aten::relu", 1, arrival - 9.0, arrival),
            event("c10d::allreduce_", 1, arrival, arrival),
            event("gloo:all_reduce", 2, arrival, 95.0),
            // It hides a part of the call.
            event("aten::relu", 1, arrival, arrival + 2.0),
        ];
        json!({"distributedInfo": {"rank": rank, "world_size": 2}, "traceEvents": events})
    };
    let (job, said) = analysed((0..2).map(file), Yardsticks::default());
    assert_eq!([parts(&job, 0), parts(&job, 1)], [[11.0, 5.0, 78.0, 0.0, 6.0], [11.0, 3.0, 0.0, 0.0, 86.0]]);
    assert!(said.sentence.starts_with("rank 1 is 80.0 ms late in each step, on the host, in augment"));
}
