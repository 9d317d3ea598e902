//! Every Gloo schedule in groups that mix our ranks, as threads, with real PyTorch processes.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;

use serde_json::json;
use socket2::{Domain, Socket, Type};

use super::*;
use crate::model::{Origin, Pattern, Placement, Splits};

const PATIENCE: Duration = Duration::from_secs(120);
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/torch_group/every_collective.py");

/// One process serves many groups, as importing PyTorch is slow.
struct Torch {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Torch {
    fn start() -> Self {
        let python = std::env::var_os("COLLBENCH_PYTHON").expect("source scripts/peers/env first");
        let mut command = Command::new(python);
        command.arg(SCRIPT).env("GLOO_SOCKET_IFNAME", "lo").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()), process }
    }

    fn expect(&mut self, word: &str) {
        let mut lines = (&mut self.output).lines();
        assert!(lines.any(|line| line.unwrap().ends_with(word)), "PyTorch ended without saying {word:?}");
    }
}

impl Drop for Torch {
    fn drop(&mut self) {
        let _ = self.process.kill().and(self.process.wait());
    }
}

fn cases(ranks: usize) -> Vec<Case> {
    let mut cases = Vec::new();
    for &collective in Collective::USUAL {
        // Beyond 2 MiB per rank, Gloo's rings take more than two segments per rank.
        let large = if matches!(collective, Collective::AllReduce | Collective::Reduce) {
            800_000 * ranks
        } else {
            300_000
        };
        for (index, count) in [1, 5, 11, 1003, large + 1, large + 7].into_iter().enumerate() {
            let mut case = Case { root: index % ranks, ..Case::new(collective, ranks, count) };
            // PyTorch has no in-place all_to_all.
            let may_be_in_place = collective.can_be_in_place() && collective != Collective::AllToAll;
            case.placement = if may_be_in_place && index % 2 == 0 { Placement::In } else { Placement::Out };
            if collective == Collective::AllToAllV {
                let splits = Splits::from_fn(ranks, String::new(), |from, to| count * ((from + 2 * to) % 3));
                case.pattern = Pattern::Splits(Arc::new(splits));
            }
            cases.push(case);
        }
    }
    cases.push(Case::new(Collective::Barrier, ranks, 0));
    cases
}

fn value(rank: usize, index: usize) -> f32 {
    ((index * 7 + rank * 13) % 251) as f32
}

fn play(group: &mut Group, case: &Case) {
    let (rank, schedule) = (group.rank, group.schedule(case).unwrap());
    let (layout, mut memory) = (case.layout(rank), HostBuffer::new(schedule.bytes).unwrap());
    memory.fill(0xFF);
    let input: &mut [f32] = bytemuck::cast_slice_mut(&mut memory[layout.input]);
    input.iter_mut().enumerate().for_each(|(index, element)| *element = value(rank, index));
    group.run(&schedule, &mut memory).unwrap();
    for segment in case.segments(rank) {
        let expected = |index| match segment.origin {
            Origin::Rank(from) => value(from, index),
            Origin::Reduction => (0..case.ranks).map(|from| value(from, index)).sum(),
        };
        let got: &[f32] = bytemuck::cast_slice(&memory[layout.output.clone()][segment.output.clone()]);
        let is_right = got.iter().zip(segment.input_offset / 4..).all(|(&got, index)| got == expected(index));
        assert!(is_right, "{case} on rank {rank} of {}", case.ranks);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn every_schedule_completes_among_pytorch_ranks() {
    let mut torches = [(); 2].map(|()| Torch::start());
    torches.iter_mut().for_each(|torch| torch.expect("ready"));
    let folder = tempfile::tempdir().unwrap();
    // `t` is a PyTorch rank and `c` one of ours. Rank 0 hosts a TCP store.
    for (members, on_file) in
        [("ct", false), ("tc", false), ("tct", false), ("ctc", true), ("cttc", false), ("tcct", true)]
    {
        // Bound but not listening, it keeps the port for the store's server.
        let reserved = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        reserved.set_reuse_address(true).unwrap();
        reserved.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        let port = reserved.local_addr().unwrap().as_socket().unwrap().port();
        let file = folder.path().join(members);
        let method =
            if on_file { format!("file://{}", file.display()) } else { format!("tcp://127.0.0.1:{port}") };
        let (ranks, cases) = (members.len(), cases(members.len()));
        let calls: Vec<_> =
            cases.iter().map(|case| json!([case.collective, case.count, case.root])).collect();
        for ((rank, _), torch) in members.match_indices('t').zip(&mut torches) {
            let job = json!({"method": method, "rank": rank, "ranks": ranks, "calls": calls});
            writeln!(torch.process.stdin.as_mut().unwrap(), "{job}").unwrap();
        }
        std::thread::scope(|scope| {
            for (rank, _) in members.match_indices('c') {
                let mut rendezvous = Rendezvous::new(&method, rank, ranks, PATIENCE).unwrap();
                rendezvous.data_address = Ipv4Addr::LOCALHOST.into();
                let cases = &cases;
                scope.spawn(move || {
                    let mut group = Group::form(&rendezvous).unwrap();
                    cases.iter().for_each(|case| play(&mut group, case));
                });
            }
        });
        members.matches('t').zip(&mut torches).for_each(|(_, torch)| torch.expect("passed"));
    }
}
