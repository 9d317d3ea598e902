//! Programs in C and Fortran, recorded under real libraries. `scripts/check record` does the same with real programs.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::mpi::{list, run};
use crate::support::{BINARY, Outcome, peer};

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

/// One library, and a folder with `programs` built against it.
struct Mpi {
    folder: TempDir,
    launcher: String,
    /// For the compiler, after the source.
    flags: String,
}

impl Mpi {
    fn new(launcher: String, flags: String) -> Self {
        let mpi = Self { folder: tempfile::tempdir().unwrap(), launcher, flags };
        mpi.build("cc -pthread -o programs", "fixtures/record/programs.c");
        mpi
    }

    fn open_mpi_4() -> Self {
        Self::new(
            "mpirun.openmpi".to_owned(),
            "$(mpifort.openmpi --showme:compile) $(mpifort.openmpi --showme:link)".to_owned(),
        )
    }

    fn in_prefix(name: &str, launcher: &str, headers: &str, libraries: &str) -> Self {
        let prefix = peer(name).display().to_string();
        let libraries = String::from_iter(libraries.split(' ').map(|file| format!(" {prefix}/lib/{file}")));
        Self::new(
            format!("{prefix}/bin/{launcher}"),
            format!("-I{headers} -Wl,-rpath,{prefix}/lib{libraries}"),
        )
    }

    /// `$0` is collbench.
    fn shell(&self, script: &str) -> Outcome {
        let yields = ["OMPI_MCA_mpi_yield_when_idle", "MPIR_CVAR_ENABLE_HEAVY_YIELD", "I_MPI_WAIT_MODE"];
        let mut command = Command::new("sh");
        command.envs(yields.map(|name| (name, "1"))).env("OMPI_MCA_pml", "ob1").env("I_MPI_PIN", "0");
        run(command.args(["-c", script, BINARY]).current_dir(&self.folder))
    }

    fn build(&self, compiler: &str, source: &str) {
        self.shell(&format!("{compiler} -w '{TESTS}/{source}' {}", self.flags)).expect_code(0);
    }

    fn record(&self, ranks: usize, program: &str) -> Outcome {
        self.shell(&format!("{} -n {ranks} $0 record --out job -- {program}", self.launcher))
    }

    fn explained(&self) -> Value {
        let said = self.shell("$0 explain job --format json");
        serde_json::from_str(&said.stdout).unwrap_or_else(|_| panic!("{said:?}"))
    }
}

#[test]
#[ignore = "needs Open MPI 4 and 5, MPICH, Intel MPI and gfortran"]
fn every_call_is_counted_as_another_counter_does_and_no_result_changes() {
    let [open_mpi, mpich] =
        ["openmpi5/include", "mpich5/include"].map(|folder| peer(folder).display().to_string());
    for mpi in [
        Mpi::open_mpi_4(),
        Mpi::in_prefix("openmpi5", "mpirun --oversubscribe", &open_mpi, "libmpi_mpifh.so libmpi.so"),
        Mpi::in_prefix("mpich5", "mpiexec", &mpich, "libmpifort.so libmpi.so"),
        // Intel's runtime has no header, and shares MPICH's binary interface.
        Mpi::in_prefix(
            "intel-mpi",
            "mpiexec.hydra",
            "/usr/include/x86_64-linux-gnu/mpich",
            "libmpifort.so.12 libmpi.so.12",
        ),
    ] {
        mpi.build("cc -shared -fPIC -o count.so", "fixtures/record/count.c");
        let counted = mpi.shell(&format!(
            "{} -n 3 env LD_PRELOAD=./count.so COUNT_INTO=count ./programs every parts",
            mpi.launcher
        ));
        let (counted, recorded) =
            (counted.expect_code(0), mpi.record(3, "./programs every parts").expect_code(0));
        assert!(
            recorded.stdout.starts_with("digest")
                && (&recorded.stdout, &recorded.stderr) == (&counted.stdout, &counted.stderr),
            "{recorded:?}"
        );
        let recording = &mpi.explained()["recording"];
        for rank in 0..3 {
            let lines = std::fs::read_to_string(mpi.folder.path().join(format!("count.{rank}"))).unwrap();
            let totals = lines.lines().map(|line| {
                let (words, number) =
                    (Vec::from_iter(line.split(' ')), |word: &str| word.parse::<u64>().unwrap());
                (words[0], json!({"calls": number(words[1]), "bytes": number(words[2])}))
            });
            assert_eq!(
                (lines.lines().count(), &recording["ranks"][rank]["totals"]),
                (17, &Value::from_iter(totals)),
                "{}",
                mpi.launcher
            );
        }
        assert_eq!(recording["promises_kept"], json!([]));
        let reductions =
            list(&recording["first_ranks_calls"]).iter().filter(|call| call["collective"] == "all_reduce");
        assert_eq!(
            Value::from_iter(reductions.map(|call| json!([
                call["group"],
                call["type"],
                call["op"],
                call["in_place"]
            ]))),
            json!([
                ["0-2", "MPI_2INT", "maxloc", true],
                ["0-2", "MPI_INT", "sum", false],
                ["2,1,0", "MPI_INT", "sum", false],
                ["1,0", "MPI_INT", "sum", false]
            ])
        );

        // It replaces the recording of three ranks.
        mpi.build("gfortran -fallow-argument-mismatch -o sums", "fixtures/record/sums.f90");
        assert_eq!(mpi.record(2, "./sums").expect_code(0).stdout, "    16.0     1.0\n");
        let recording = &mpi.explained()["recording"];
        let totals =
            json!({"all_reduce": {"calls": 5, "bytes": 4000}, "broadcast": {"calls": 1, "bytes": 256}});
        assert_eq!(
            Vec::from_iter(list(&recording["ranks"]).iter().map(|rank| &rank["totals"])),
            [&totals; 2]
        );
        assert_eq!(
            recording["promises_kept"],
            json!(["commutative", "same-types", "basic-types", "valid-arguments", "tuned-ranks"])
        );
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn a_late_rank_and_a_killed_one_are_named() {
    let mpi = Mpi::open_mpi_4();
    mpi.record(3, "./programs late").expect_code(0);
    let said = mpi.explained();
    assert_eq!(
        Value::from_iter(list(&said["findings"]).iter().map(|each| json!([each["kind"], each["ranks"]]))),
        json!([["late_rank", [1]]])
    );
    let time = |rank: usize, name: &str| said["recording"]["ranks"][rank][name].as_f64().unwrap();
    assert!(
        time(0, "waiting_us") > 300e3 && time(1, "awaited_us") > 600e3 && time(0, "point_to_point_us") > 0.0,
        "{said}"
    );

    assert_ne!(mpi.record(3, "./programs killed").code, Some(0));
    let said = mpi.explained();
    assert!(
        said["findings"][0]["message"]
            .as_str()
            .unwrap()
            .contains("rank 1 outside MPI; ranks 0, 2 in barrier"),
        "{said}"
    );
    assert!(
        list(&said["recording"]["ranks"]).iter().all(|rank| rank["totals"]["all_reduce"]["calls"] == 100),
        "{said}"
    );
    assert_eq!(said["recording"]["promises_kept"], Value::Null);

    mpi.shell("$0 record --out job -- true 2>&1 | cat").expect_code(0);
    mpi.shell("$0 explain job").expect_code(2).expect_message("is from an earlier run");
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn the_launcher_of_another_mpi_gives_no_all_clear() {
    let mpi = Mpi::open_mpi_4();
    mpi.shell("mpiexec.mpich -n 2 $0 record --out job -- ./programs latency").expect_code(0);
    assert_eq!(mpi.explained()["findings"][0]["kind"], "one_rank");
    mpi.shell("$0 tune --via 'mpiexec.mpich -n 2' --out tuned -- ./programs latency")
        .expect_code(2)
        .expect_message("ran as a job of one rank");
}

#[test]
#[ignore = "needs Open MPI"]
fn a_program_that_looks_for_large_counts_gets_the_same_results() {
    let mpi = Mpi::open_mpi_4();
    let plain = mpi.shell("mpirun.openmpi -n 2 ./programs large").expect_code(0).stdout;
    assert_eq!(mpi.record(2, "./programs large").expect_code(0).stdout, plain);
    assert_eq!(
        mpi.explained()["recording"]["ranks"][1]["totals"],
        json!({"all_gatherv": {"calls": 1, "bytes": 28}})
    );
}

#[test]
#[ignore = "needs Open MPI"]
fn a_long_run_and_threads_are_counted_exactly_in_a_small_file() {
    let mpi = Mpi::open_mpi_4();
    mpi.record(1, "./programs threads endless").expect_code(0);
    let totals = json!({"all_reduce": {"calls": 40_000, "bytes": 160_000}, "broadcast": {"calls": 300_000, "bytes": 6 * 4 * (49_999 * 25_000_u64)}});
    assert_eq!(mpi.explained()["recording"]["ranks"][0]["totals"], totals);
    assert!(mpi.folder.path().join("job/rank-0.mpi").metadata().unwrap().len() <= 2 << 20);
}

#[test]
#[ignore = "needs Open MPI"]
fn a_recording_is_replayed_on_another_backend_and_what_is_left_out_is_listed() {
    let mpi = Mpi::open_mpi_4();
    mpi.record(3, "./programs every parts").expect_code(0);
    let report = mpi.shell("$0 replay job --backend tcp --iters 1 --warmup 0 --format json").json();
    let (result, names) =
        (&report["results"][0], |rows: &Value, field: &str| crate::support::mpi::distinct(rows, field));
    assert_eq!(result["validated"], true);
    let played = [
        "all_gather",
        "all_reduce",
        "all_to_all",
        "all_to_allv",
        "barrier",
        "broadcast",
        "gather",
        "reduce",
        "reduce_scatter",
        "scatter",
    ];
    assert_eq!(Vec::from_iter(names(&result["step"]["operations"], "operation")), played);
    let left_out = [
        "all_gatherv",
        "all_reduce",
        "broadcast",
        "exscan",
        "gatherv",
        "reduce_scatterv",
        "scan",
        "scatterv",
    ];
    assert_eq!(Vec::from_iter(names(&report["skipped"], "collective")), left_out);
    assert_eq!(
        (&result["step"]["recorded"]["calls"], &result["step"]["recorded"]["replayed_calls"]),
        (&json!(69), &json!(47))
    );
}

/// The double delays every all_reduce of floats but the ring's, which needs a promise.
#[test]
#[ignore = "needs Open MPI"]
fn one_command_tunes_a_program_on_its_own_communicators_and_under_its_own_promises() {
    let mpi = Mpi::open_mpi_4();
    mpi.build("cc -shared -fPIC -o slow.so", "wrapper_doubles/slow_default.c");
    let tune = |out: &str, program: &str| {
        let via = "mpirun.openmpi -n 4 env LD_PRELOAD=$PWD/slow.so";
        mpi.shell(&format!("SLOW_DOUBLE_UNLESS='algorithm=4|# ring' $0 tune --via \"{via}\" --iters 2 --warmup 0 --threshold 100% --out {out} -- {program}"))
    };
    let said = tune("out", "./programs solver").expect_code(0).stdout;
    assert!(
        said.starts_with("With out/tuning.env, programs is ")
            && said.contains("It is for `programs solver` only"),
        "{said}"
    );
    let settings = mpi.shell("cat out/tuning.env; ls out").stdout;
    assert!(
        settings.contains("# all_reduce of 8 KiB on 2 ranks: ring") && !settings.contains("tuning.module"),
        "{settings}"
    );
    let for_site = mpi.shell("$0 tune --backend mpi --collective barrier --out out").expect_code(2);
    for_site.expect_message("is for `programs solver` only, and these settings would be for every program");

    let said = tune("idle", "./programs none").expect_code(0).stdout;
    assert!(
        said.starts_with("Little to gain") && !mpi.folder.path().join("idle/tuning.env").exists(),
        "{said}"
    );
}
