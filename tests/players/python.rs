//! The two players of the Python workers.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use super::{PASSES, PROGRAMS, Trace, made_by_rust};

#[test]
#[ignore = "needs Python and NumPy"]
fn both_python_players_keep_the_order() {
    let python = std::env::var_os("COLLBENCH_PYTHON").expect("source scripts/peers/env first");
    let output = Command::new(python)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env("PYTHONPATH", "src/backend/python")
        .args(["-B", "-P", "tests/fixtures/python/players.py", PROGRAMS, &PASSES.to_string()])
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success());
    let traces: BTreeMap<String, BTreeMap<String, Trace>> = serde_json::from_slice(&output.stdout).unwrap();
    for player in ["host", "streams"] {
        for name in made_by_rust().keys() {
            traces[player][name].check(player, name);
        }
    }
}
