//! The `join_torch` example, alone and in groups with real PyTorch ranks.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::support::{peer, run};
use serde_json::Value;
use socket2::{Domain, Socket, Type};

const TORCH_RANK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/torch_group/join_torch.py");

/// Built here, because `cargo test` leaves the examples missing or stale when it is given a filter.
static EXAMPLE: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--example", "join_torch", "--message-format", "json"]);
    cargo.args(crate::support::BINARY.ends_with("/release/collbench").then_some("--release"));
    let messages = run(&mut cargo).expect_code(0).stdout;
    let mut messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    messages.find_map(|message| message["executable"].as_str().map(PathBuf::from)).unwrap()
});

/// While the socket lives, the kernel gives the port to nobody else, but a server may still take it.
fn reserve_port() -> (Socket, String) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let port = socket.local_addr().unwrap().as_socket().unwrap().port();
    (socket, port.to_string())
}

/// Both results add up to this.
fn expected_sum(ranks: usize, count: usize) -> String {
    (count * ranks * (ranks + 1) / 2).to_string()
}

fn numbers(output: &str) -> Vec<&str> {
    output.lines().filter(|line| line.parse::<u64>().is_ok()).collect()
}

/// In `members`, `t` is a PyTorch rank and `c` one of ours.
fn check_group(members: &str, count: usize, variables: &[(&str, &str)]) {
    let (_reserved, port) = reserve_port();
    std::thread::scope(|scope| {
        for (rank, member) in members.char_indices() {
            let mut command =
                Command::new(if member == 't' { peer("python/bin/python") } else { EXAMPLE.clone() });
            command.args((member == 't').then_some(TORCH_RANK)).arg(count.to_string());
            command.env("RANK", rank.to_string()).env("WORLD_SIZE", members.len().to_string());
            command.env("MASTER_ADDR", "127.0.0.1").env("MASTER_PORT", &port);
            command.env("GLOO_SOCKET_IFNAME", "lo").envs(variables.iter().copied());
            scope.spawn(move || {
                let (outcome, sum) = (run(&mut command).expect_code(0), expected_sum(members.len(), count));
                assert_eq!(numbers(&outcome.stdout), [&sum, &sum], "rank {rank} of {members}");
            });
        }
    });
}

#[test]
fn our_ranks_form_a_group_by_themselves() {
    for (members, count) in [("c", 3), ("cc", 0), ("ccc", 1001)] {
        check_group(members, count, &[]);
    }
}

#[test]
fn bad_settings_are_named() {
    let (_reserved, port) = reserve_port();
    for (name, value, message) in [
        ("RANK", "", "RANK is not set"),
        ("RANK", "2", "cannot be rank 2 of 2"),
        ("WORLD_SIZE", "two", "WORLD_SIZE=\"two\""),
        ("MASTER_PORT", "0", "MASTER_PORT=\"0\""),
        ("GLOO_SOCKET_IFNAME", "lo,lo", "must name one interface"),
    ] {
        let mut command = Command::new(&*EXAMPLE);
        command.arg("1").envs([("RANK", "0"), ("WORLD_SIZE", "2"), ("MASTER_ADDR", "127.0.0.1")]);
        run(command.env("MASTER_PORT", &port).env(name, value)).expect_code(3).expect_message(message);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn the_example_joins_pytorch_ranks() {
    check_group("ct", 1_500_001, &[]);
    check_group("tcc", 1001, &[("TORCH_DIST_INIT_BARRIER", "1"), ("GLOO_ENABLE_STORE_V2_API", "1")]);
    check_group("cctc", 7, &[("GLOO_ENABLE_RANK_AS_SEQUENCE_NUMBER", "1")]);
}

#[test]
#[ignore = "needs PyTorch"]
fn the_example_joins_under_torchrun() {
    let (_reserved, port) = reserve_port();
    let python = peer("python/bin/python");
    let mut torchrun = Command::new(&python);
    torchrun.args(["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]);
    torchrun.args(["--master-port", &port, "--no-python", "sh", "-c"]);
    torchrun.arg(r#"if [ "$RANK" = 0 ]; then exec "$0" 1001; else exec "$1" "$2" 1001; fi"#);
    torchrun.arg(&*EXAMPLE).arg(&python).arg(TORCH_RANK).env("GLOO_SOCKET_IFNAME", "lo");
    assert_eq!(numbers(&run(&mut torchrun).expect_code(0).stdout), [&expected_sum(2, 1001); 4]);
}
