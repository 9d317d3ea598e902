//! The launchers, innermost first. Every value comes from the one launcher that is chosen.

use super::variables::Variables;
use super::{per_node, per_rank};
use crate::model::{Error, Result, named_enum};

named_enum! {
    Launcher as "launcher" {
        Torchrun = "torchrun",
        Paddle = "paddle",
        OpenMpi = "openmpi" | "open-mpi",
        Mvapich = "mvapich",
        Pals = "pals",
        Hydra = "hydra" | "mpich",
        Ray = "ray",
        Env = "env",
        Lightning = "lightning",
        Slurm = "slurm",
        SageMaker = "sagemaker",
        Arnold = "arnold",
        TfConfig = "tf-config",
        Kubernetes = "kubernetes",
        None = "none",
    }
}

/// What the launcher starts one process for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Rank,
    Node,
}

/// What a launcher tells one of its processes.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub unit: Unit,
    pub index: usize,
    pub count: Option<usize>,
    /// The number of its processes on this host.
    pub local_count: Option<usize>,
    /// This name tells the job from any other that is running.
    pub job: Option<String>,
    /// Names or addresses of rank 0's host.
    pub hosts: Vec<String>,
    /// `hosts` is where the launcher itself runs, which need not be where rank 0 does.
    pub hosts_are_a_guess: bool,
    pub port: Option<u16>,
    /// The launcher's own store listens on `port`.
    pub port_is_taken: bool,
}

/// What a launcher's variables say of this process.
pub enum Found {
    Task(Task),
    Idle(String),
}

impl Task {
    pub fn per_node(index: usize, count: Option<usize>) -> Self {
        Self {
            unit: Unit::Node,
            index,
            count,
            local_count: None,
            job: None,
            hosts: Vec::new(),
            hosts_are_a_guess: false,
            port: None,
            port_is_taken: false,
        }
    }

    pub fn per_rank(index: usize, count: usize, local_count: Option<usize>) -> Self {
        Self { unit: Unit::Rank, local_count, ..Self::per_node(index, Some(count)) }
    }

    pub fn is_lone_task(&self) -> bool {
        self.unit == Unit::Rank && self.count == Some(1)
    }
}

impl Launcher {
    pub fn is_mpi(self) -> bool {
        matches!(self, Self::OpenMpi | Self::Mvapich | Self::Pals | Self::Hydra)
    }

    /// Whether every rank's messages reach the same terminal.
    pub fn merges_output(self) -> bool {
        self.is_mpi() || self == Self::Slurm
    }

    fn is_present(self, variables: &Variables) -> bool {
        let has = |name| variables.has(name);
        match self {
            Self::Torchrun => has("TORCHELASTIC_RUN_ID") && has("RANK"),
            Self::Paddle => has("PADDLE_GLOBAL_RANK") || has("PADDLE_TRAINER_ID"),
            Self::OpenMpi => has("OMPI_COMM_WORLD_RANK"),
            Self::Mvapich => has("MV2_COMM_WORLD_RANK") || has("MVP_COMM_WORLD_RANK"),
            Self::Pals => has("PALS_RANKID"),
            // `srun --mpi=pmi2` sets PMI_RANK too.
            Self::Hydra => has("PMI_RANK") && (has("MPI_LOCALRANKID") || !Self::Slurm.is_present(variables)),
            Self::Ray => has("RANK") && has("WORLD_SIZE") && (has("RAY_JOB_ID") || has("RAY_RAYLET_PID")),
            Self::Env => has("RANK") && (has("WORLD_SIZE") || has("MASTER_ADDR")),
            Self::Lightning => has("LOCAL_RANK") && has("WORLD_SIZE"),
            // A batch script and salloc's shell have SLURM_PROCID without being steps.
            Self::Slurm => {
                let step = variables.peek("SLURM_STEP_ID").or(variables.peek("SLURM_STEPID"));
                let is_step =
                    step.map_or(has("SLURM_STEP_NODELIST"), |id| id.parse::<i32>().is_ok_and(|id| id >= 0));
                has("SLURM_PROCID") && is_step
            }
            Self::SageMaker => has("SM_CURRENT_HOST") && has("SM_HOSTS"),
            Self::Arnold => has("ARNOLD_ID"),
            Self::TfConfig => variables.peek("TF_CONFIG").is_some_and(|text| text.contains("cluster")),
            Self::Kubernetes => has("JOB_COMPLETION_INDEX"),
            Self::None => true,
        }
    }

    fn read(self, variables: &Variables) -> Result<Found> {
        let task = match self {
            Self::Torchrun => per_rank::torchrun(variables),
            Self::Paddle => per_rank::paddle(variables),
            Self::OpenMpi => per_rank::open_mpi(variables),
            Self::Mvapich => per_rank::mvapich(variables),
            Self::Pals => per_rank::pals(variables),
            Self::Hydra => per_rank::hydra(variables),
            Self::Ray => per_rank::env(variables).map(|task| Task { port_is_taken: true, ..task }),
            Self::Env => per_rank::env(variables),
            Self::Lightning => per_rank::lightning(variables),
            Self::Slurm => per_rank::slurm(variables),
            Self::SageMaker => return per_node::sagemaker(variables),
            Self::Arnold => per_node::arnold(variables),
            Self::TfConfig => return per_node::tf_config(variables),
            Self::Kubernetes => per_node::kubernetes(variables),
            Self::None => Ok(Task::per_node(0, Some(1))),
        };
        task.map(Found::Task)
    }
}

pub fn detect(variables: &Variables, chosen: Option<Launcher>) -> Result<(Launcher, Found)> {
    let present = || Launcher::ALL.iter().copied().find(|launcher| launcher.is_present(variables));
    let launcher = chosen.or_else(present).unwrap_or(Launcher::None);
    let found = launcher.read(variables).map_err(|error| {
        Error::usage(format!("launcher {launcher}: {error}; --launcher none ignores its variables"))
    })?;
    if chosen.is_none() && matches!(&found, Found::Task(task) if task.is_lone_task()) {
        refuse_lone_ranks(variables, launcher)?;
    }
    Ok((launcher, found))
}

/// A leftover `WORLD_SIZE=1` would turn each of an outer launcher's ranks into a job of its own.
fn refuse_lone_ranks(variables: &Variables, inner: Launcher) -> Result<()> {
    let is_guess = matches!(inner, Launcher::Env | Launcher::Lightning);
    if !is_guess || !Launcher::Slurm.is_present(variables) {
        return Ok(());
    }
    match per_rank::slurm(variables).ok().and_then(|step| step.count) {
        Some(tasks @ 2..) => Err(Error::usage(format!(
            "WORLD_SIZE is 1, but slurm started {tasks} tasks; add --launcher slurm for one job of \
             {tasks} ranks, or --launcher {inner} for separate jobs of one"
        ))),
        _ => Ok(()),
    }
}
