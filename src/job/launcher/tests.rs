use clap::Parser;

use super::variables::Ancestor;
use super::*;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    flags: LaunchFlags,
}

/// A wrapper script under a Hydra proxy.
fn ancestors() -> Vec<Ancestor> {
    let words = |text: &str| text.split(' ').map(str::to_owned).collect();
    vec![
        Ancestor { pid: 9, arguments: words("sh wrapper"), variables: words("PMI_RANK MV2_COMM_WORLD_RANK") },
        Ancestor { pid: 7, arguments: words("proxy --control-port login:4000"), variables: words("PATH") },
    ]
}

fn role_of(environment: &str, flags: &str) -> Result<Role> {
    let pairs = environment.split_whitespace().map(|each| each.split_once('=').unwrap());
    let variables = Variables::new(pairs.map(|(name, value)| (name.into(), value.into())), ancestors);
    let flags = Command::parse_from(["collbench"].into_iter().chain(flags.split_whitespace())).flags;
    role_from(&variables, &flags, 2, 1)
}

#[track_caller]
fn assignment(environment: &str, flags: &str) -> Assignment {
    match role_of(environment, flags) {
        Ok(Role::Join(assignment)) => assignment,
        other => panic!("{environment} {flags}: {other:?}"),
    }
}

/// Checks the launcher, the ranks, the world size, rank 0's hosts and the first port.
#[track_caller]
fn check(environment: &str, flags: &str, expected: &str) {
    let Assignment { launcher, ranks, world_size, rendezvous, is_rank, .. } = assignment(environment, flags);
    let ranks = if is_rank { format!("is {}", ranks.start) } else { format!("starts {ranks:?}") };
    let mut places = rendezvous.hosts.clone();
    places.extend(rendezvous.shared_folder.map(|folder| folder.display().to_string()));
    places.extend(rendezvous.port.map(|port| port.to_string()));
    assert_eq!(format!("{launcher} {ranks} of {world_size} {}", places.join(" ")).trim_end(), expected);
}

const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 HOME=/home/u";
const STEP: &str = "SLURM_PROCID=5 SLURM_NTASKS=16 SLURM_STEP_NUM_TASKS=8 SLURM_JOB_ID=77 SLURM_STEP_ID=0 \
                    SLURM_STEP_NODELIST=n[007-010]";
const TORCH: &str = "RANK=1 WORLD_SIZE=4 MASTER_ADDR=head MASTER_PORT=1234";

#[test]
fn mpi_launchers() {
    let uri = "OMPI_MCA_orte_hnp_uri=1.0;tcp://10.0.0.1,10.1.0.1:5;tcp6://[fd00::1]:6";
    check(&format!("{OPEN_MPI} {uri} OMPI_COMM_WORLD_LOCAL_SIZE=4"), "", "openmpi is 3 of 4");
    check(&format!("{OPEN_MPI} {uri}"), "", "openmpi is 3 of 4 10.0.0.1 10.1.0.1 fd00::1 /home/u");
    check(&format!("{OPEN_MPI} PMIX_NAMESPACE=prterun-gpu-01-991@1"), "", "openmpi is 3 of 4 gpu-01 /home/u");
    check(&format!("{OPEN_MPI} {uri}"), "--master-ip ::1 --master-port 9", "openmpi is 3 of 4 ::1 9");
    check("PMI_RANK=1 PMI_SIZE=4 MPI_LOCALNRANKS=2", "", "hydra is 1 of 4 login");
    check("PMI_RANK=1 PMI_SIZE=4 MPI_LOCALNRANKS=4", "--ranks 8", "hydra is 1 of 4");
    let mvapich = "MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=2 MV2_COMM_WORLD_LOCAL_SIZE=2 PMI_RANK=1";
    check(mvapich, "", "mvapich is 1 of 2");
    assert!(assignment(mvapich, "").rendezvous.key.starts_with("pid 7 "));
    check("MVP_COMM_WORLD_RANK=1 MVP_COMM_WORLD_SIZE=2", "--master-ip a", "mvapich is 1 of 2 a 29500");
    check("PALS_RANKID=2 PMI_RANK=2 PMI_SIZE=6 PALS_APID=x HOME=/h", "", "pals is 2 of 6 /h");
}

#[test]
fn slurm_counts_only_steps() {
    check(STEP, "", "slurm is 5 of 8 n007");
    check(&format!("{STEP} PMI_RANK=5 PMI_SIZE=8 SLURM_STEP_NODELIST=n1"), "", "slurm is 5 of 8");
    check("SLURM_PROCID=0 SLURM_NTASKS=16 SLURM_JOB_ID=77", "", "none starts 0..2 of 2");
    check(&format!("{STEP} SLURM_STEP_ID=4294967290"), "", "none starts 0..2 of 2");
    check(&format!("{STEP} SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1"), "--ranks 4", "none starts 0..4 of 4");
    assert_ne!(
        assignment(STEP, "").rendezvous.key,
        assignment(&format!("{STEP} SLURM_STEP_ID=1"), "").rendezvous.key
    );
}

#[test]
fn framework_launchers_keep_off_a_port_that_holds_their_store() {
    check(TORCH, "", "env is 1 of 4 head 1234");
    check(&format!("{TORCH} LOCAL_WORLD_SIZE=4"), "", "env is 1 of 4 localhost 1234");
    let torchrun = format!("{TORCH} TORCHELASTIC_RUN_ID=r TORCHELASTIC_USE_AGENT_STORE=True");
    check(&torchrun, "", "torchrun is 1 of 4 head");
    check(&torchrun, "--master-port 99", "torchrun is 1 of 4 head 99");
    check(&format!("{TORCH} RAY_JOB_ID=1"), "", "ray is 1 of 4 head");
    check("LOCAL_RANK=1 WORLD_SIZE=2 MASTER_PORT=5", "", "lightning is 1 of 2 localhost");
    check(
        "LOCAL_RANK=1 NODE_RANK=1 LOCAL_WORLD_SIZE=2 WORLD_SIZE=4 MASTER_ADDR=a MASTER_PORT=5",
        "",
        "lightning is 3 of 4 a",
    );
    check("PADDLE_GLOBAL_RANK=2 PADDLE_GLOBAL_SIZE=4 PADDLE_MASTER=a:7", "", "paddle is 2 of 4 a");
    check(
        "PADDLE_TRAINER_ID=1 PADDLE_TRAINERS_NUM=2 PADDLE_TRAINER_ENDPOINTS=b:7,c:7",
        "",
        "paddle is 1 of 2 b",
    );
}

#[test]
fn every_value_comes_from_the_innermost_launcher() {
    check(&format!("{STEP} {TORCH} TORCHELASTIC_RUN_ID=r"), "", "torchrun is 1 of 4 head 1234");
    check(&format!("{STEP} {TORCH} {OPEN_MPI} PMIX_NAMESPACE=a-b-1"), "", "openmpi is 3 of 4 b /home/u");
    check(&format!("{STEP} {TORCH}"), "--launcher slurm", "slurm is 5 of 8 n007");
    check(&format!("{STEP} {TORCH}"), "--launcher none --ranks 3", "none starts 0..3 of 3");
}

#[test]
fn per_node_launchers_leave_the_local_ranks_to_us() {
    check("", "--nodes 3 --node-rank 2 --ranks 4 --master-ip a", "none starts 8..12 of 12 a 29500");
    check("JOB_COMPLETION_INDEX=1", "--nodes 2 --master-ip j-0.s", "kubernetes starts 2..4 of 4 j-0.s 29500");
    let arnold = "ARNOLD_ID=1 ARNOLD_WORKER_NUM=2 ARNOLD_WORKER_0_HOST=fd00::1 ARNOLD_WORKER_0_PORT=90,91";
    check(arnold, "--ranks 1", "arnold starts 1..2 of 2 fd00::1 90");
    let cluster =
        r#"TF_CONFIG={"cluster":{"worker":["w0:1","w1:1"],"ps":["p:1"],"chief":["[::2]:8"]},"task":"#;
    check(&format!(r#"{cluster}{{"type":"worker","index":1}}}}"#), "", "tf-config starts 4..6 of 6 ::2 8");
    assert!(matches!(role_of(&format!(r#"{cluster}{{"type":"ps","index":0}}}}"#), ""), Ok(Role::Idle(_))));
}

/// `scripts/launcher-check` checks that sagemaker-training still produces this file.
#[test]
fn sagemaker_groups() {
    let hosts: Vec<_> = include_str!("../../../tests/fixtures/launch/sagemaker.env").split("\n\n").collect();
    check(hosts[0], "", "sagemaker starts 2..4 of 6 algo-1 29500");
    check(hosts[1], "", "sagemaker starts 2..4 of 4 algo-10 29500");
    let Ok(Role::Idle(reason)) = role_of(hosts[2], "") else { panic!("algo-1 is in the data group") };
    assert!(reason.contains("algo-1 is outside"), "{reason}");
}

#[test]
fn mistakes_are_named() {
    for (environment, flags, message) in [
        ("", "--ranks 0", "--ranks must be from 1 to 1024"),
        ("", "--nodes 2 --master-ip a", "--nodes needs --node-rank"),
        ("", "--nodes 2 --node-rank 1", "add --master-ip"),
        ("", "--nodes 2 --node-rank 2", "is not below --nodes"),
        ("", "--nodes 18446744073709551615 --node-rank 1", "at most 1048576 ranks"),
        ("", "--launcher slurm", "SLURM_PROCID is not set"),
        ("JOB_COMPLETION_INDEX=0", "", "add --nodes"),
        ("RANK=x WORLD_SIZE=2", "", "RANK holds \"x\""),
        ("RANK=2 WORLD_SIZE=2", "", "is not below its world size"),
        ("RANK=0 WORLD_SIZE=2", "", "add --master-ip"),
        ("RANK=0 MASTER_ADDR=a", "", "WORLD_SIZE is not set"),
        ("RANK=0 WORLD_SIZE=2 MASTER_PORT=70000", "", "MASTER_PORT holds"),
        ("LOCAL_RANK=0 NODE_RANK=1 WORLD_SIZE=4", "", "set LOCAL_WORLD_SIZE"),
        ("SM_CURRENT_HOST=a SM_HOSTS=[", "", "SM_HOSTS is not the JSON"),
        (TORCH, "--nodes 2", "--launcher none"),
        (&format!("{STEP} RANK=0 WORLD_SIZE=1"), "", "slurm started 8 tasks; add --launcher slurm"),
    ] {
        let error = role_of(environment, flags).unwrap_err();
        assert!(error.exit_code() == 2 && error.message.contains(message), "{environment} {flags}: {error}");
    }
}
