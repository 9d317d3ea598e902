//! Jobs that run in the background, so that a test can start several or interfere with one.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{Outcome, collbench, run};

pub const QUICK: &str = "--backend gloo --collective all_reduce --iters 3 --warmup 1";

pub fn start(mut command: Command) -> JoinHandle<Outcome> {
    thread::spawn(move || run(&mut command))
}

pub fn together(commands: impl IntoIterator<Item = Command>) -> Vec<Outcome> {
    let running: Vec<_> = commands.into_iter().map(start).collect();
    running.into_iter().map(|each| each.join().unwrap()).collect()
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// One rank, as a launcher that sets PyTorch's variables would start it.
pub fn env_rank(rank: usize, world_size: usize, port: u16, arguments: &str) -> Command {
    let mut command = collbench(arguments);
    command.env("RANK", rank.to_string()).env("WORLD_SIZE", world_size.to_string());
    command.env("MASTER_ADDR", "127.0.0.1").env("MASTER_PORT", port.to_string());
    command
}

pub fn read_report(path: &Path) -> Option<Value> {
    Some(serde_json::from_slice(&std::fs::read(path).ok()?).expect("a whole report"))
}

/// A shell writes the file, since a descriptor that one of our threads held would make it "busy".
pub fn write_script(path: &Path, text: &str) {
    run(Command::new("sh").args(["-c", "printf %s \"$0\" >\"$1\"; chmod +x \"$1\"", text]).arg(path));
}

pub fn file_names(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[track_caller]
pub fn wait_until<T>(mut found: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn expect_complete(report: &Value, launcher: &str, world_size: usize) {
    assert_eq!(report["status"], "complete");
    assert_eq!(report["launcher"], launcher);
    assert_eq!(report["world_size"], world_size);
    assert_eq!(report["ranks"].as_array().unwrap().len(), world_size);
    assert_eq!(report["results"][0]["validated"], true);
}
