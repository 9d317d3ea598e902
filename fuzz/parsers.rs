//! Feeds the parser that `PARSER` names. `scripts/check fuzz` starts it.

#![no_main]

use std::sync::LazyLock;

use collbench::internals::fuzz;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("PARSER names a parser"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = || String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "gloo" => fuzz::gloo(bytes),
        "stores" => fuzz::stores(bytes),
        "control" => fuzz::control(bytes),
        "reports" => fuzz::reports(&text()),
        "traces" => fuzz::traces(bytes),
        "configs" => fuzz::configs(&text()),
        "launchers" => fuzz::launchers(&text()),
        other => panic!("there is no parser {other}"),
    }
});
