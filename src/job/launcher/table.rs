//! The launchers, innermost first. Every value comes from the one launcher that is chosen.

use super::task::{Found, Task};
use super::variables::Variables;
use super::{per_node, per_rank};
use crate::model::{Result, named_enum};

named_enum! {
    Launcher as "launcher" {
        Torchrun = "torchrun",
        Paddle = "paddle",
        OpenMpi = "openmpi" | "open-mpi",
        Mvapich = "mvapich",
        Pals = "pals",
        Hydra = "hydra" | "mpich",
        Ray = "ray",
        Kubeflow = "kubeflow",
        Env = "env",
        Lightning = "lightning",
        Flux = "flux",
        Slurm = "slurm",
        Jsrun = "jsrun",
        SkyPilot = "skypilot",
        SageMaker = "sagemaker",
        Arnold = "arnold",
        TfConfig = "tf-config",
        Kubernetes = "kubernetes",
        None = "none",
    }
}

impl Launcher {
    pub fn is_mpi(self) -> bool {
        matches!(self, Self::OpenMpi | Self::Mvapich | Self::Pals | Self::Hydra)
    }

    /// Whether every rank's messages reach the same terminal.
    pub fn merges_output(self) -> bool {
        self.is_mpi() || matches!(self, Self::Slurm | Self::Flux | Self::Jsrun)
    }

    /// Whether the variables are such as anyone may have left in the environment.
    pub(super) fn is_guess(self) -> bool {
        matches!(self, Self::Env | Self::Lightning)
    }

    pub(super) fn is_present(self, variables: &Variables) -> bool {
        let has = |name| variables.has(name);
        match self {
            Self::Torchrun => has("TORCHELASTIC_RUN_ID") && has("RANK"),
            Self::Paddle => has("PADDLE_GLOBAL_RANK") || has("PADDLE_TRAINER_ID"),
            Self::OpenMpi => has("OMPI_COMM_WORLD_RANK"),
            Self::Mvapich => has("MV2_COMM_WORLD_RANK") || has("MVP_COMM_WORLD_RANK"),
            Self::Pals => {
                has("PALS_RANKID")
                    && !has("MPI_LOCALRANKID")
                    && !Self::Flux.is_present(variables)
                    && !is_cray_srun(variables)
            }
            // Flux and `srun --mpi=pmi2` set PMI_RANK too.
            Self::Hydra => {
                let is_other = Self::Slurm.is_present(variables)
                    || Self::Flux.is_present(variables)
                    || is_cray_srun(variables);
                has("PMI_RANK") && (has("MPI_LOCALRANKID") || !is_other)
            }
            Self::Ray => has("RANK") && has("WORLD_SIZE") && (has("RAY_JOB_ID") || has("RAY_RAYLET_PID")),
            // A PyTorchJob sets RANK to the pod's number. LOCAL_RANK shows that a launcher runs inside the pod.
            Self::Kubeflow => has("PET_NODE_RANK") && has("PET_NNODES") && !has("LOCAL_RANK"),
            Self::Env => has("RANK") && (has("WORLD_SIZE") || has("MASTER_ADDR")),
            Self::Lightning => has("LOCAL_RANK") && has("WORLD_SIZE"),
            Self::Flux => has("FLUX_TASK_RANK"),
            // A batch script and salloc's shell have SLURM_PROCID without being steps.
            Self::Slurm => {
                let step = variables.peek("SLURM_STEP_ID").or(variables.peek("SLURM_STEPID"));
                let is_step =
                    step.map_or(has("SLURM_STEP_NODELIST"), |id| id.parse::<i32>().is_ok_and(|id| id >= 0));
                has("SLURM_PROCID") && is_step
            }
            Self::Jsrun => has("JSM_NAMESPACE_RANK"),
            Self::SkyPilot => has("SKYPILOT_NODE_RANK"),
            Self::SageMaker => has("SM_CURRENT_HOST") && has("SM_HOSTS"),
            Self::Arnold => has("ARNOLD_ID"),
            Self::TfConfig => variables.peek("TF_CONFIG").is_some_and(|text| text.contains("cluster")),
            Self::Kubernetes => has("JOB_COMPLETION_INDEX"),
            Self::None => true,
        }
    }

    pub(super) fn read(self, variables: &Variables) -> Result<Found> {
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
            Self::Kubeflow => per_node::kubeflow(variables),
            Self::Flux => per_rank::flux(variables),
            Self::Slurm => per_rank::slurm(variables),
            Self::Jsrun => per_rank::jsrun(variables),
            Self::SkyPilot => per_node::skypilot(variables),
            Self::SageMaker => return per_node::sagemaker(variables),
            Self::Arnold => per_node::arnold(variables),
            Self::TfConfig => return per_node::tf_config(variables),
            Self::Kubernetes => per_node::kubernetes(variables),
            Self::None => Ok(Task::per_node(0, Some(1))),
        };
        task.map(Found::Task)
    }
}

/// Slurm's `cray_shasta` plug-in sets PALS's variables in every task, and names the application after the step.
fn is_cray_srun(variables: &Variables) -> bool {
    let step = variables.peek("SLURM_JOB_ID").zip(variables.peek("SLURM_STEP_ID"));
    step.is_some_and(|step| variables.peek("PALS_APID").and_then(|name| name.split_once('.')) == Some(step))
}
