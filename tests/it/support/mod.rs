//! Runs the binary under test, always with a deadline.

pub mod launch;
pub mod mpi;
pub mod reports;

use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_collbench");
const DEADLINE: Duration = Duration::from_secs(240);

#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn expect_message(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }

    /// What a successful `--format json` printed.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.expect_code(0).stdout).expect("JSON on stdout")
    }
}

/// The binary with these space-separated arguments.
pub fn collbench(arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments.split_whitespace());
    command
}

/// Runs a command in a process group of its own, which is killed at the deadline.
#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    let mut files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdin(Stdio::null()).stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap());
    let mut child = command.process_group(0).spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let started = Instant::now();
    while child.try_wait().unwrap().is_none() && started.elapsed() < DEADLINE {
        std::thread::sleep(Duration::from_millis(5));
    }
    let hung = child.try_wait().unwrap().is_none();
    if hung {
        kill_process_group(Pid::from_child(&child), Signal::KILL).unwrap();
    }
    let code = child.wait().unwrap().code();
    let [stdout, stderr] = files.each_mut().map(|file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    assert!(!hung, "{command:?} hung:\n{stderr}");
    Outcome { code, stdout, stderr }
}

/// A file that `scripts/peers/install` installed. A missing peer fails the test.
#[track_caller]
pub fn peer(path: &str) -> PathBuf {
    let root = std::env::var_os("COLLBENCH_PEERS").expect("source scripts/peers/env first");
    let path = PathBuf::from(root).join(path);
    assert!(path.exists(), "{} is missing; run scripts/peers/install", path.display());
    path
}
