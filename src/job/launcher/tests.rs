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
const FLUX: &str = "FLUX_TASK_RANK=3 FLUX_JOB_SIZE=4 FLUX_JOB_ID=f2xyz";
const TORCH: &str = "RANK=1 WORLD_SIZE=4 MASTER_ADDR=head MASTER_PORT=1234";

#[test]
fn mpi_launchers() {
    let uri = "OMPI_MCA_orte_hnp_uri=1.0;tcp://10.0.0.1,10.1.0.1:5;tcp6://[fd00::1]:6";
    check(&format!("{OPEN_MPI} {uri} OMPI_COMM_WORLD_LOCAL_SIZE=4"), "", "openmpi is 3 of 4");
    check(&format!("{OPEN_MPI} {uri}"), "", "openmpi is 3 of 4 10.0.0.1 10.1.0.1 fd00::1 /home/u");
    check(&format!("{OPEN_MPI} PMIX_NAMESPACE=prterun-gpu-01-991@1"), "", "openmpi is 3 of 4 gpu-01 /home/u");
    check(&format!("{OPEN_MPI} {uri}"), "--master-ip ::1 --master-port 9", "openmpi is 3 of 4 ::1 9");
    check("PMI_RANK=1 PMI_SIZE=4 MPI_LOCALNRANKS=2", "", "hydra is 1 of 4 login");
    check("PMI_RANK=1 PMI_SIZE=4 MPI_LOCALNRANKS=4", "--ranks 4", "hydra is 1 of 4");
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
fn srun_on_a_cray_is_not_pals() {
    let cray = format!("{STEP} PALS_RANKID=5 PALS_APID=77.0");
    check(&cray, "", "slurm is 5 of 8 n007");
    check(&format!("{cray} PMI_RANK=5 PMI_SIZE=8 SLURM_STEP_NODELIST=n1"), "", "slurm is 5 of 8");
    let shell = format!("{cray} SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 PALS_RANKID=0 PMI_RANK=0 PMI_SIZE=1");
    check(&shell, "--ranks 2", "none starts 0..2 of 2");
    check(&format!("{shell} SLURM_STEP_ID=4294967290 PALS_APID=77.4294967290"), "", "none starts 0..2 of 2");
    check(
        &format!("{shell} PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2"),
        "",
        "hydra is 1 of 2",
    );
    check(
        &format!("{shell} PALS_APID=3f2a PALS_RANKID=1 PMI_SIZE=2 PALS_LOCAL_SIZE=2"),
        "",
        "pals is 1 of 2",
    );
}

#[test]
fn jsrun_gives_its_size() {
    let task = "JSM_NAMESPACE_RANK=3 JSM_NAMESPACE_SIZE=4 LSB_JOBID=9 PMIX_RANK=3 PMIX_NAMESPACE=2 HOME=/h";
    check(&format!("{task} JSM_NAMESPACE_LOCAL_SIZE=2"), "", "jsrun is 3 of 4 /h");
    check(&format!("{task} JSM_NAMESPACE_LOCAL_SIZE=4"), "", "jsrun is 3 of 4");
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
    check(&format!("{STEP} {TORCH} {OPEN_MPI} PMIX_NAMESPACE=a-b-1"), "", "openmpi is 3 of 4 b head /home/u");
    check(&format!("{STEP} {TORCH}"), "--launcher slurm", "slurm is 5 of 8 n007 head");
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

/// `scripts/check launchers` checks that sagemaker-training still produces this file.
#[test]
fn sagemaker_groups() {
    let hosts: Vec<_> = include_str!("../../../tests/fixtures/launch/sagemaker.env").split("\n\n").collect();
    check(hosts[0], "", "sagemaker starts 2..4 of 6 algo-1 29500");
    check(hosts[1], "", "sagemaker starts 2..4 of 4 algo-10 29500");
    let Ok(Role::Idle(reason)) = role_of(hosts[2], "") else { panic!("algo-1 is in the data group") };
    assert!(reason.contains("algo-1 is outside"), "{reason}");
}

#[test]
fn mpi_launchers_are_asked_for_rank_0_only_across_hosts() {
    let hydra = "PMI_RANK=1 PMI_SIZE=4 PMI_FD=6 MPI_LOCALRANKID=0";
    for (environment, flags, store) in [
        (format!("{OPEN_MPI} PMIX_NAMESPACE=12"), "", Some(LauncherStore::Pmix)),
        (format!("{OPEN_MPI} PMIX_NAMESPACE=12"), "--master-ip a", None),
        (format!("{hydra} {STEP}"), "", Some(LauncherStore::Pmi(6))),
        (format!("{hydra} MPI_LOCALNRANKS=4"), "", None),
        (format!("{FLUX} PMI_RANK=3 PMI_FD=9"), "", Some(LauncherStore::Pmi(9))),
        (format!("{STEP} PMI_RANK=5 PMI_FD=6"), "", None),
    ] {
        assert_eq!(assignment(&environment, flags).store, store, "{environment} {flags}");
    }
    check(&format!("{STEP} MASTER_ADDR=a"), "", "slurm is 5 of 8 n007 a");
}

#[test]
fn flux_skypilot_and_kubeflow() {
    check(&format!("{FLUX} {STEP} PMI_RANK=3 PMI_SIZE=4 FLUX_JOB_NNODES=1"), "", "flux is 3 of 4");
    check(&format!("{FLUX} PALS_RANKID=3 HOME=/h"), "", "flux is 3 of 4 /h");
    let sky = "SKYPILOT_NODE_RANK=1 SKYPILOT_NUM_NODES=2 SKYPILOT_NODE_IPS=10.0.0.1";
    check(sky, "--ranks 8", "skypilot starts 8..16 of 16 10.0.0.1 29500");
    check(&format!("{sky} RANK=0 WORLD_SIZE=1"), "", "skypilot starts 2..4 of 4 10.0.0.1 29500");
    let pod = "PET_NODE_RANK=1 PET_NNODES=2 PET_MASTER_ADDR=m PET_MASTER_PORT=23456";
    check(&format!("{pod} JOB_COMPLETION_INDEX=1"), "", "kubeflow starts 2..4 of 4 m 23456");
    let job = format!("{pod} RANK=1 WORLD_SIZE=8 MASTER_ADDR=m MASTER_PORT=23456");
    check(&format!("{job} PET_NPROC_PER_NODE=4"), "", "kubeflow starts 4..8 of 8 m 23456");
    check(&format!("{job} PET_NPROC_PER_NODE=auto"), "--ranks 3", "kubeflow starts 3..6 of 6 m 23456");
    check(&format!("{job} LOCAL_RANK=1"), "--local_rank=1", "env is 1 of 8 m 23456");
}

#[test]
fn a_size_that_cannot_be_obeyed_is_refused() {
    let (one_per_node, two_per_node) =
        (format!("{STEP} SLURM_STEP_NUM_NODES=8"), format!("{STEP} SLURM_STEP_NUM_NODES=4"));
    check(&one_per_node, "--ranks-per-task 4", "slurm starts 20..24 of 32 n007");
    check(&one_per_node, "--ranks 4 --ranks-per-task 4", "slurm starts 20..24 of 32 n007");
    check("", "--ranks-per-task 4", "none starts 0..4 of 4");
    check(&two_per_node, "--ranks 2", "slurm is 5 of 8 n007");
    check(&two_per_node, "--ranks 8", "slurm is 5 of 8 n007");
    for (environment, flags, message) in [
        (one_per_node.as_str(), "--ranks 8", "8 ranks, but slurm started 8, 1 on this host"),
        (&one_per_node, "--ranks 8 --ranks-per-task 2", "but --ranks-per-task 2 started 16"),
        (&two_per_node, "--ranks 4", "but slurm started 8, 2 on this host"),
        (TORCH, "--ranks 2", "but env started 4;"),
    ] {
        let error = role_of(environment, flags).unwrap_err();
        assert!(error.exit_code() == 2 && error.message.contains(message), "{flags}: {error}");
    }
    let warnings = assignment(&one_per_node, "--launcher none --ranks 2").warnings;
    assert!(warnings[0].starts_with("slurm started 8 processes, and with --launcher none"));
}

#[test]
fn variables_that_only_look_like_a_clash_are_accepted() {
    check(&format!("{STEP} PMIX_RANK=5 PMIX_NAMESPACE=slurm.pmix.77.0"), "", "slurm is 5 of 8 n007");
    check(&format!("{TORCH} PMIX_RANK=1"), "", "env is 1 of 4 head 1234");
    check("PMIX_RANK=1", "--nodes 2 --node-rank 1 --master-ip a", "none starts 2..4 of 4 a 29500");
    check("PMI_ID=1", "--launcher none", "none starts 0..2 of 2");
    check(&format!("{STEP} RANK=5 WORLD_SIZE=8 MASTER_ADDR=a"), "", "env is 5 of 8 a 29500");
    check(&format!("{STEP} RANK=0 WORLD_SIZE=8 MASTER_ADDR=localhost"), "", "env is 0 of 8 localhost 29500");
    check("RANK=0 WORLD_SIZE=1", "", "env is 0 of 1");
}

#[test]
fn torchrun_s_agents_meet_whatever_their_restart_counts() {
    let restarted = |count| format!("{TORCH} TORCHELASTIC_RUN_ID=r TORCHELASTIC_RESTART_COUNT={count}");
    assert_eq!(assignment(&restarted(0), "").rendezvous, assignment(&restarted(1), "").rendezvous);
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
        (STEP, "--nodes 2 --ranks 4", "use --ranks-per-task 4"),
        (STEP, "--ranks-per-task 0", "--ranks-per-task must be from 1"),
        ("PMI_ID=1 PMI_PORT=a:1 MPI_LOCALRANKID=1", "", "leave out -pmi-port"),
        ("PMIX_RANK=0 RANK=0 WORLD_SIZE=1", "", "PMIX_RANK is set"),
        (&format!("{STEP} PMIX_RANK=0 PMIX_NAMESPACE=prterun-a-1@1"), "", "PMIX_RANK is set"),
        ("JSM_NAMESPACE_RANK=0", "--ranks 2", "JSM_NAMESPACE_SIZE is not set"),
        ("PET_NNODES=2:4 PET_RDZV_ENDPOINT=a:1", "", "torchrun --no-python"),
        ("SKYPILOT_NODE_RANK=1 SKYPILOT_NUM_NODES=2", "", "add --master-ip"),
        (&format!("{STEP} RANK=0 WORLD_SIZE=8 MASTER_ADDR=a"), "", "but SLURM_PROCID is 5"),
        (&format!("{STEP} LOCAL_RANK=0 WORLD_SIZE=8"), "", "LOCAL_RANK makes this process rank 0"),
        (&format!("{STEP} RANK=0 WORLD_SIZE=1"), "", "slurm started 8 tasks; add --launcher slurm"),
    ] {
        let error = role_of(environment, flags).unwrap_err();
        assert!(error.exit_code() == 2 && error.message.contains(message), "{environment} {flags}: {error}");
    }
}
