//! The NCCL backend's stream player, over the CUDA double, which logs the work that its streams do.

#[path = "../cuda_double/build.rs"]
mod double;

use std::process::Command;
use std::time::Duration;

use super::{PASSES, Trace, made_by_rust};
use crate::backend::{BackendKind, Context, Tuning};
use crate::job::control::Control;
use crate::model::{Case, Collective, DeviceKind, Kernel, Matmul, MatmulType, Place};

/// The log tells the operations apart by their sizes.
const OPERATION_BYTES: [usize; 2] = [8, 12];

/// The double counts the marks' times from its own start, and the player from each pass's first mark.
fn trace(log: &str, marks: &[u64]) -> Trace {
    let (mut trace, mut marked, mut main_stream) = (Trace::default(), Vec::new(), None);
    for line in log.lines() {
        let [stream, work, bytes, time] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let operation = OPERATION_BYTES.iter().position(|size| size.to_string() == bytes);
        let (time, is_main) = (time.parse().unwrap(), *main_stream.get_or_insert(stream) == stream);
        let word = match (work, operation) {
            ("mark", _) => {
                marked.push(time);
                continue;
            }
            ("gate", _) => "align".to_owned(),
            ("matmul", _) => "matmul".to_owned(),
            ("copy", Some(operation)) => format!("refill{operation}"),
            ("transfer", Some(operation)) => format!("call{operation}"),
            _ => continue,
        };
        if is_main { &mut trace.main } else { &mut trace.side }.push((word, time));
    }
    let per_pass = marks.len() / PASSES;
    trace.marks =
        marks.iter().enumerate().map(|(slot, time)| marked[slot - slot % per_pass] + time).collect();
    trace
}

#[test]
fn the_nccl_player_keeps_the_order() {
    // The loader reads its path only at start-up, so the test runs itself again.
    let Some(log) = std::env::var_os("CUDA_DOUBLE_LOG") else {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut again = Command::new(std::env::current_exe().unwrap());
        double::use_double(&mut again).env("CUDA_DOUBLE_LOG", log.path());
        let output = again.arg("the_nccl_player_keeps_the_order").output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        return assert!(printed.contains(" 1 passed") && !printed.contains("misuse"), "{printed}");
    };
    for cuda_graph in [false, true] {
        let context = Context {
            name: "nccl",
            loading: Default::default(),
            place: Place { rank: 0, world_size: 1, local_rank: 0, local_size: 1 },
            control: Control::alone(),
            progress: Default::default(),
            device: DeviceKind::Cuda,
            timeout: Duration::from_secs(60),
            crowded: false,
            tuning: Tuning { cuda_graph, ..Tuning::default() },
        };
        let mut backend = ("nccl".parse::<BackendKind>().unwrap().open)(&context).unwrap();
        for bytes in OPERATION_BYTES {
            backend.prepare(&Case::new(Collective::AllReduce, 1, bytes / 4), &vec![0; bytes]).unwrap();
        }
        backend.prepare_kernel(&Kernel::Matmul(Matmul::square(1, MatmulType::Float32))).unwrap();
        for (name, program) in made_by_rust() {
            std::fs::write(&log, "").unwrap();
            let marks = backend.execute(&program, PASSES).unwrap();
            trace(&std::fs::read_to_string(&log).unwrap(), &marks).check("nccl", &name);
        }
        backend.close().unwrap();
    }
}
