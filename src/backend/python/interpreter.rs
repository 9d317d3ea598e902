//! The interpreter, its environment, and the sources that it is sent.

use std::net::IpAddr;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::sys::environment;

const BOOT: &str = include_str!("boot.py");

/// The exit code with which `STUB` refuses an interpreter.
pub const PYTHON_TOO_OLD: i32 = 78;

/// Checks the version in words that any Python understands, and leaves the working folder out of the
/// module path. Then it runs the first line from the socket, unless the rank died before sending it all.
const STUB: &str = "import sys; sys.version_info < (3, 10) and sys.exit(78); \
    sys.path[:] = filter(None, sys.path); import json; \
    line = sys.stdin.buffer.readline(); line.endswith(b'\\n') or sys.exit(); exec(json.loads(line))";

const ENVIRONMENT: &[(&str, &str)] = &[
    // One compute thread per rank, as in the native backends.
    ("OMP_NUM_THREADS", "1"),
    ("MKL_NUM_THREADS", "1"),
    ("OPENBLAS_NUM_THREADS", "1"),
    ("PJRT_NPROC", "1"),
    // The rank handles SIGTERM.
    ("JAX_ENABLE_PREEMPTION_SERVICE", "false"),
];

/// `address` is where the worker's libraries should listen, unless the user has told them.
pub fn command(address: Option<IpAddr>) -> Command {
    let mut command = Command::new(environment::python());
    command.args(["-u", "-c", STUB, "collbench-worker"]).envs(ENVIRONMENT.iter().copied());
    // Gloo announces every connection on standard output. NCCL's log goes there too, if asked for.
    let wants_log = crate::backend::nccl::log::is_wanted();
    command.stdout(if wants_log { std::io::stderr().into() } else { Stdio::null() });
    let mut unless_set = |name, value: &str| {
        if std::env::var_os(name).is_none() {
            command.env(name, value);
        }
    };
    // JAX would take most of the GPU's memory from the other backends of the run.
    unless_set("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    if let Some(interface) = interfaces.iter().find(|interface| Some(interface.ip()) == address) {
        unless_set("GLOO_SOCKET_IFNAME", &interface.name);
        if interface.is_loopback() {
            unless_set("NCCL_SOCKET_IFNAME", &interface.name);
        }
    }
    command
}

/// The two lines that a new interpreter reads: `boot.py`, and the modules that it imports.
pub fn sources() -> String {
    macro_rules! package {
        ($($module:literal),+) => {
            json!({
                "collbench_worker": include_str!("collbench_worker/__init__.py"),
                $(concat!("collbench_worker.", $module): include_str!(concat!("collbench_worker/", $module, ".py"))),+
            })
        };
    }
    let modules = package!(
        "frames",
        "interface",
        "player",
        "plugin_file",
        "plugin_modules",
        "plugin_framework",
        "program",
        "serve",
        "session",
        "torch_calls",
        "torch_devices",
        "torch_framework",
        "torch_streams",
        "xla_calls",
        "xla_framework"
    );
    format!("{}\n{modules}\n", Value::from(BOOT))
}
