//! `tune` on real libraries. A double makes one algorithm the fastest, and the library itself does the harm.
//! `scripts/check tune` does the same on several hosts, with no double.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::launch::file_names;
use crate::support::mpi::run;
use crate::support::{Outcome, collbench, peer};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// One library, with a folder for what is built against it and for `out`.
struct Library {
    folder: TempDir,
    launcher: String,
    /// The compiler and its flags, for the double and for the separate program.
    compiler: String,
}

impl Library {
    fn new(launcher: &str, compiler: &str) -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            launcher: launcher.to_owned(),
            compiler: compiler.to_owned(),
        }
    }

    fn in_prefix(name: &str, launcher: &str) -> Self {
        let prefix = peer(name).display().to_string();
        let compiler = format!("cc -I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib -lmpi");
        Self::new(&format!("{prefix}/bin/{launcher}"), &compiler)
    }

    fn open_mpi_4() -> Self {
        Self::new("mpirun.openmpi -n 4", "mpicc.openmpi")
    }

    fn open_mpi_5() -> Self {
        Self::in_prefix("openmpi5", "mpirun --oversubscribe -n 4")
    }

    fn run(&self, command: &mut Command) -> Outcome {
        let yields = ["OMPI_MCA_mpi_yield_when_idle", "MPIR_CVAR_ENABLE_HEAVY_YIELD", "I_MPI_WAIT_MODE"];
        command.envs(yields.map(|name| (name, "1"))).env("OMPI_MCA_pml", "ob1").env("I_MPI_PIN", "0");
        run(command.current_dir(&self.folder))
    }

    fn shell(&self, script: &str) -> Outcome {
        self.run(Command::new("sh").args(["-c", script]))
    }

    fn build(&self, source: &str, flags: &str, name: &str) -> PathBuf {
        let (compiler, libraries) = self.compiler.split_once(' ').unwrap_or((&self.compiler, ""));
        self.shell(&format!("{compiler} '{ROOT}/tests/{source}' {flags} {libraries} -o {name}"))
            .expect_code(0);
        self.folder.path().join(name)
    }

    /// Only what one of the `favourites` names is fast.
    fn tune(&self, favourites: &str, flags: &str) -> String {
        let double = self.build("wrapper_doubles/slow_default.c", "-shared -fPIC", "slow.so");
        let mut command =
            collbench(&format!("tune --iters 3 --warmup 0 --threshold 100% --details --out out {flags}"));
        command.arg("--via").arg(format!("{} env LD_PRELOAD={}", self.launcher, double.display()));
        self.run(command.env("SLOW_DOUBLE_UNLESS", favourites)).expect_code(0).stdout
    }

    fn settings(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("out/tuning.env")).unwrap()
    }

    /// The calls of the separate program whose results `tuning.env` changes.
    fn harmed(&self, program: &str, arguments: &str) -> Vec<String> {
        self.build(&format!("fixtures/tune/{program}.c"), "", program);
        let [plain, tuned] = ["true", ". out/tuning.env"].map(|before| {
            self.shell(&format!("{before} && {} {program} {arguments}", self.launcher)).expect_code(0).stdout
        });
        assert!(
            plain.lines().count() > 5 && plain.lines().count() == tuned.lines().count(),
            "{plain}\n{tuned}"
        );
        plain
            .lines()
            .zip(tuned.lines())
            .filter(|(one, other)| one != other)
            .map(|(line, _)| line.to_owned())
            .collect()
    }
}

/// The line that says why a setting was not written.
#[track_caller]
fn withheld<'a>(said: &'a str, name: &str) -> &'a str {
    said.lines()
        .rfind(|line| line.contains(&format!("Not set: {name} makes")))
        .unwrap_or_else(|| panic!("{said}"))
}

const RING: &str = "allreduce_algorithm=4|# ring";

#[test]
#[ignore = "needs Open MPI 4 and 5"]
fn open_mpis_ring_and_scattered_broadcast_need_a_promise() {
    for library in [Library::open_mpi_4(), Library::open_mpi_5()] {
        let favourites = format!("{RING}|bcast_algorithm=9");
        let said = library.tune(&favourites, "--backend mpi --collective all_reduce,broadcast --size 8K");
        assert!(
            withheld(&said, "ring")
                .contains("gives wrong values. To get it, tune with --assume commutative if"),
            "{said}"
        );
        assert!(withheld(&said, "scatter_allgather_ring").contains("--assume same-types if"), "{said}");
        assert_eq!(library.harmed("legal_calls", "'' 8192"), [""; 0]);
    }
}

#[test]
#[ignore = "needs Open MPI 5"]
fn a_promised_ring_is_written_and_a_job_that_lacks_its_file_stops() {
    let library = Library::open_mpi_5();
    library.tune(RING, "--backend mpi --collective all_reduce --size 8K --assume commutative");
    let harmed = library.harmed("legal_calls", "allreduce 8192");
    assert!(!harmed.is_empty() && harmed.iter().all(|call| call.contains("noncommutative")), "{harmed:?}");
    let out = library.folder.path().join("out");
    assert!(file_names(&out).iter().all(|name| !name.contains("trial")));

    std::fs::remove_file(out.join("openmpi.rules")).unwrap();
    let job = library.shell(&format!(". out/tuning.env && {} legal_calls allreduce 8192", library.launcher));
    assert_ne!(job.expect_message("openmpi.rules, which tuning.env needs on every host").code, Some(0));
}

#[test]
#[ignore = "needs Open MPI"]
fn a_tuned_gather_survives_null_in_ignored_arguments_and_one_lost_rank() {
    let mut library = Library::open_mpi_4();
    library.launcher += " -x SLOW_DOUBLE_DIES_ONCE=died";
    library.tune("gather_algorithm=1", "--backend mpi --collective gather --size 32K --assume tuned-sizes");
    assert!(
        library.settings().contains("gather_algorithm='1'") && !library.settings().contains("rules_filename")
    );
    assert!(library.folder.path().join("died").exists());
    assert_eq!(library.harmed("legal_calls", "gather 12 32768"), [""; 0]);
}

#[test]
#[ignore = "needs Open MPI 5 with its ucc component"]
fn a_component_that_outranks_tuned_is_named_and_turned_off() {
    let mut library = Library::open_mpi_5();
    library.launcher = format!(
        "env OMPI_MCA_coll_ucc_priority=100 OMPI_MCA_coll_ucc_enable=${{OMPI_MCA_coll_ucc_enable:-1}} {}",
        library.launcher
    );
    let said = library
        .tune("gather_algorithm=1", "--backend mpi --collective gather --size 32K --assume tuned-sizes");
    assert!(said.contains("The ucc component outranks tuned"), "{said}");
    assert!(library.settings().contains("export OMPI_MCA_coll_ucc_enable='0'"), "{said}");
    // With that component on, some of these calls hang whatever is tuned.
    library.launcher = Library::open_mpi_5().launcher;
    assert_eq!(library.harmed("legal_calls", "gather 12 32768"), [""; 0]);
}

#[test]
#[ignore = "needs MPICH 5"]
fn an_mpich_algorithm_that_slows_small_calls_is_not_written() {
    // With more ranks than cores, MPICH's own algorithms would differ by more than the double's delay.
    let library = Library::in_prefix("mpich5", "mpiexec -genv SLOW_DOUBLE_BELOW 100 -n 2");
    let flags = "--backend mpi --collective all_reduce --size 128K --assume tuned-ranks,basic-types,commutative,valid-arguments";
    let said = library.tune("ALGORITHM=ring", flags);
    let line = withheld(&said, "ring");
    assert!(line.contains("× slower. To get it") && line.contains("tuned-sizes if"), "{said}");
    assert!(!library.settings().contains("'ring'"));
}

#[test]
#[ignore = "needs Intel MPI, and MPICH's header"]
fn intel_presets_that_spoil_pairs_need_a_promise() {
    let launcher = format!("{} -n 3", peer("intel-mpi/bin/mpiexec.hydra").display());
    let library = Library::new(&launcher, &format!("cc -I{}", peer("mpich5/include").display()));
    // These act on no sendrecv, which spares the test a race of all the presets.
    let flags = "--backend mpi --collective sendrecv --size 8K --assume tuned-sizes,commutative --vary I_MPI_ADJUST_ALLREDUCE=7,15";
    let said = library.tune("I_MPI_ADJUST_ALLREDUCE=", flags);
    for preset in [7, 15] {
        let line = withheld(&said, &format!("I_MPI_ADJUST_ALLREDUCE={preset}"));
        assert!(line.contains("with MPI_MAXLOC") && line.contains("basic-types"), "{said}");
    }
    assert!(!library.settings().contains("export"));
}

#[test]
#[ignore = "needs UCC and Open MPI"]
fn a_ucc_rule_is_for_host_memory_and_harms_no_call() {
    let ucc = peer("ucc").display().to_string();
    let compiler = format!("mpicc.openmpi -DUCC -I{ucc}/include {ucc}/lib/libucc.so -Wl,-rpath,{ucc}/lib");
    let library = Library::new("mpirun.openmpi -n 3", &compiler);
    library.tune("@knomial", "--backend ucc --collective reduce_scatter --placement in --size 12K");
    assert!(
        library.settings().contains("'reduce_scatter:12288-12289:host:[3]:inf:@knomial'"),
        "{}",
        library.settings()
    );
    assert_eq!(library.harmed("legal_calls_ucc", "reduce 12288 36864"), [""; 0]);
}

/// `tune` reads the ranks' variables once NCCL is running, to see what the site has set.
#[test]
#[ignore = "needs NCCL's library"]
fn the_real_nccl_puts_its_conf_file_into_the_environment() {
    let library = Library::new("", "");
    std::fs::write(library.folder.path().join("nccl.conf"), "NCCL_PROTO=Simple\n").unwrap();
    let script = "import ctypes, sys; libc = ctypes.CDLL(None); libc.getenv.restype = ctypes.c_char_p; \
                  ctypes.CDLL(sys.argv[1]).ncclGetUniqueId(ctypes.create_string_buffer(128)); print(libc.getenv(b'NCCL_PROTO'))";
    let mut python = Command::new(peer("python/bin/python"));
    python.args(["-c", script]).arg(peer("nvidia-cu13/nvidia/nccl/lib/libnccl.so.2"));
    let printed = library.run(python.env("NCCL_CONF_FILE", "nccl.conf").env("NCCL_SOCKET_IFNAME", "lo"));
    assert_eq!(printed.expect_code(0).stdout, "b'Simple'\n");
}
