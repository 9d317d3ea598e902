//! NCCL's log and its config file in a live run.

use super::*;

const SAYS: (&str, &str) = (
    "CUDA_DOUBLE_NCCL_SAYS",
    "NET/IB : Using [0]hca0:1/RoCE [RO]|Channel 00/0 : 1[0] -> 0[0] [receive] via NET/IB/0/GDRDMA",
);

#[test]
fn the_log_gives_the_path_and_the_user_sees_only_what_was_asked_for() {
    let folder = tempfile::tempdir().unwrap();
    let (saved, own) = (folder.path().join("a.json"), folder.path().join("%h.%p.log"));
    let info = ("NCCL_DEBUG", "INFO");
    for (settings, shown) in
        [(&[SAYS][..], 0), (&[SAYS, info], 2), (&[SAYS, info, ("NCCL_DEBUG_FILE", own.to_str().unwrap())], 0)]
    {
        let printed =
            nccl(2, &format!("{ALL_REDUCE} {ONCE} --json {}", saved.display()), settings).expect_code(0);
        assert_eq!(printed.stdout.matches("NCCL INFO Channel").count(), shown, "{}", printed.stdout);
        let report: Value = serde_json::from_slice(&std::fs::read(&saved).unwrap()).unwrap();
        let path = &report["backends"][0]["path"];
        assert_eq!(
            json!([path["network"], path["gpu_direct"], path["devices"]]),
            json!(["roce", true, ["hca0"]])
        );
        assert_eq!(report["environment"].get("NCCL_DEBUG").is_some(), settings.len() > 1);
    }
}

#[test]
fn a_setting_that_a_plugin_makes_is_recorded_and_compared_between_ranks() {
    let (flags, plugin) = (format!("{ALL_REDUCE} {ONCE}"), [("CUDA_DOUBLE_PLUGIN_SETS_PROTO", "1")]);
    assert_eq!(validated(1, &flags, &plugin)["environment"]["NCCL_PROTO"], "simple");
    let warnings = validated(2, &flags, &plugin)["warnings"].to_string();
    assert!(warnings.contains("NCCL_PROTO differs between ranks"), "{warnings}");
}

#[test]
fn a_limit_can_require_a_path() {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("limits.toml");
    for (limit, settings, code) in [
        ("network = 'roce'\ngpu_direct = true\ndevices = ['hca0', 'hca1']", &[SAYS][..], 0),
        ("network = 'infiniband'", &[SAYS], 1),
        ("devices = ['hca1']", &[SAYS], 1),
        ("gpu_direct = true", &[], 1),
    ] {
        std::fs::write(&config, format!("[[limits]]\n{limit}\n")).unwrap();
        nccl(2, &format!("{ALL_REDUCE} {ONCE} --config {}", config.display()), settings).expect_code(code);
    }
}

/// The real library starts on the double's driver, and fails where it first needs a GPU.
#[test]
#[ignore = "needs NVIDIA's wheels"]
fn the_real_nccl_keeps_its_config_file_its_log_and_its_errors() {
    let folder = tempfile::tempdir().unwrap();
    symlink(DOUBLE.join("libcuda.so.1"), folder.path().join("libcuda.so.1")).unwrap();
    let (library, config) =
        (peer("nvidia-cu13/nvidia/nccl/lib/libnccl.so.2"), folder.path().join("nccl.conf"));
    let start = |lines: &str| {
        std::fs::write(&config, lines).unwrap();
        let files = [
            ("LD_LIBRARY_PATH", folder.path()),
            ("COLLBENCH_NCCL_LIB", &library),
            ("NCCL_CONF_FILE", &config),
        ];
        let mut command = collbench(&format!("--backend nccl --ranks 1 {ALL_REDUCE} {ONCE}"));
        run(use_double(&mut command).envs(files)).expect_code(3)
    };
    let quiet = start("NCCL_SOCKET_IFNAME=lo\n").expect_message("ncclCommInitRank failed: ");
    assert_eq!(quiet.stdout, "");
    let told = start("NCCL_SOCKET_IFNAME=lo\nNCCL_DEBUG=INFO\n").stdout;
    assert!(told.contains("NCCL INFO Bootstrap: Using lo:"), "{told}");
    let warned = start("NCCL_SOCKET_IFNAME=nowhere\nNCCL_DEBUG=WARN\n")
        .expect_message("no socket interface found")
        .stdout;
    assert!(warned.contains("NCCL WARN Bootstrap") && !warned.contains("set by environment"), "{warned}");
}

#[test]
fn the_stand_in_stamps_its_rows_and_sets_the_policy() {
    let folder = tempfile::tempdir().unwrap();
    let (saved, log) = (folder.path().join("a.json"), folder.path().join("a.log"));
    let flags =
        format!("nccl-tests all_reduce -g 2 -b 64 -e 64 -n 1 -S 1 -x 1 -K 2 --json {}", saved.display());
    let printed = with_double(collbench(&flags), &[]).expect_code(0);
    let report: Value = serde_json::from_slice(&std::fs::read(&saved).unwrap()).unwrap();
    assert_eq!(report["environment"]["NCCL_CTA_POLICY"], "1");
    std::fs::write(&log, printed.stdout).unwrap();
    let imported = run(collbench("show --format json").arg(log)).json();
    assert!(imported["started_at"].is_string() && list(&imported["results"]).len() == 2, "{imported}");
}

#[test]
fn the_algorithm_of_each_size_is_logged_only_where_the_hosts_time_is_not_counted() {
    let choices = |timing| {
        let report =
            validated(2, &format!("--collective all_reduce --size 64,8K {ONCE} --timing {timing}"), &[]);
        report["backends"][0]["path"]["choices"].clone()
    };
    let choice =
        |bytes, algorithm| json!({"collective": "allreduce", "bytes": bytes, "algorithm": algorithm});
    assert_eq!(choices("isolated"), json!([choice(64, "RING LL"), choice(8192, "RING SIMPLE")]));
    assert_eq!(choices("pipelined"), Value::Null);
}

#[test]
fn a_slow_path_is_told_above_the_first_row() {
    let says = "NCCL_IB_DISABLE set by environment to 1.|\
                comm 0x1 rank 0 nRanks 2 nNodes 2 localRanks 1|NET/IB : Using [0]hca0:1/IB|NET/Socket : Using [0]eth0:10.0.0.1|\
                Channel 00/0 : 1[0] -> 0[0] [receive] via NET/Socket/0";
    let line = format!("--backend nccl --ranks 2 --collective all_reduce --size 64,128 {ONCE}");
    let printed = with_double(collbench(&line), &[(SAYS.0, says)]).stdout;
    assert!(printed.starts_with("Slow path: nccl "), "{printed}");
}
