//! `collbench replay`.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::output::Output;
use super::{measuring, series};
use crate::experiment::replay::{Replay, Script, Workload, trace};
use crate::experiment::spec::{JobSettings, MethodSettings, Spec};
use crate::job;
use crate::job::launcher::LaunchFlags;
use crate::measure::{Method, Setup, drive};
use crate::model::{Error, MatmulType, Result, Timing, exit};

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// A shipped workload (dlrm, ddp, fsdp, moe, parameter-server), a workload file, or a folder
    /// with one PARAM or PyTorch profiler trace per rank
    workload: PathBuf,
    /// Run every matmul in float32, or on a GPU tf32, float16 or bfloat16
    #[arg(long, value_name = "TYPE")]
    mm_dtype: Option<MatmulType>,
    #[command(flatten)]
    job: JobSettings,
    #[command(flatten)]
    method: MethodSettings,
    #[command(flatten)]
    launch: LaunchFlags,
}

/// What `replay` adds to the spec.
#[derive(Serialize)]
pub(super) struct Steps {
    workload: String,
    mm_dtype: Option<MatmulType>,
    #[serde(flatten)]
    method: Method,
}

pub(super) enum Source {
    Workload(Workload),
    /// With the number of ranks that recorded it.
    Trace(Box<Script>, usize),
}

impl Source {
    /// A name is a shipped workload, unless a file of that name exists; `ddp/` is a folder.
    pub fn load(path: &Path) -> Result<Self> {
        let is_name = !path.is_file() && !path.to_string_lossy().ends_with('/');
        if let Some(workload) = Workload::shipped(path).filter(|_| is_name) {
            workload.map(Self::Workload)
        } else if path.is_dir() {
            trace::load(path).map(|(script, ranks)| Self::Trace(Box::new(script), ranks))
        } else if path.extension().is_some_and(|extension| extension == "json" || extension == "gz") {
            Err(Error::usage(format!(
                "{}: a trace is one file per rank, so give their folder",
                path.display()
            )))
        } else {
            Workload::load(path).map(Self::Workload)
        }
    }

    pub fn into_script(self, world_size: usize) -> Result<Script> {
        match self {
            Self::Workload(workload) => workload.script(world_size),
            Self::Trace(script, ranks) if ranks == world_size => Ok(*script),
            Self::Trace(_, ranks) => Err(Error::usage(format!(
                "the trace has {ranks} ranks and this job {world_size}; start {ranks}"
            ))),
        }
    }
}

impl Flags {
    pub(super) fn resolve(&self) -> Result<Spec<Steps>> {
        let Spec { setup, experiment: method, notes } = self.method.spec(&self.job, Timing::Isolated)?;
        let workload = self.workload.to_string_lossy().into_owned();
        Ok(Spec { setup, experiment: Steps { workload, mm_dtype: self.mm_dtype, method }, notes })
    }
}

pub fn execute(flags: Flags) -> Result<u8> {
    let (spec, source) = (flags.resolve()?, Source::load(&flags.workload)?);
    let mut job = measuring::job("replay", &spec, &flags.job, &flags.launch);
    let recorded_ranks = if let Source::Trace(_, ranks) = source { Some(ranks) } else { None };
    if let Some(code) = series::execute(&mut job, &flags.job, &flags.method, recorded_ranks)? {
        return Ok(code);
    }
    let overlaps = match &source {
        Source::Workload(workload) => workload.overlaps(),
        Source::Trace(script, ranks) => {
            job.default_ranks = *ranks;
            script.overlaps(*ranks).contains(&true)
        }
    };
    job.threads_per_rank += usize::from(overlaps);
    job::execute(job, |session| {
        let mut monitor = Output::new(&flags.job, false).monitor(session)?;
        let mut script = source.into_script(session.place.world_size)?;
        if let Some(dtype) = flags.mm_dtype {
            script.set_matmul_type(dtype);
        }
        check_matmuls(&script, &spec.setup)?;
        let digests = session.control.all_gather(script.digest())?;
        if let Some(rank) = digests.iter().position(|digest| *digest != digests[0]) {
            return Err(Error::usage(format!(
                "rank {rank} and rank 0 read different steps from {}; give every host the same files",
                flags.workload.display()
            )));
        }
        measuring::begin(session, &spec, &flags.job)?;
        let step = [Replay { script: &script, place: session.place }];

        spec.setup.with_backends(session, |backends| {
            drive(session, backends, &spec.experiment.method, &step, &mut monitor, |_| Ok(()))
        })?;
        Ok(exit::DONE)
    })
}

fn check_matmuls(script: &Script, setup: &Setup) -> Result<()> {
    let for_gpu = script.matmuls.items.iter().find(|(_, matmul)| matmul.dtype != MatmulType::Float32);
    setup.on_cpu().zip(for_gpu).map_or(Ok(()), |(backend, (_, matmul))| {
        Err(Error::usage(format!(
            "{} matmuls need a GPU, and {backend} runs on the CPU; pass --mm-dtype float32",
            matmul.dtype
        )))
    })
}
