//! `collbench replay`.

use std::path::{Path, PathBuf};

use clap::builder::RangedU64ValueParser;
use clap::value_parser;
use serde_json::json;

use super::job_flags::{self, JobFlags};
use crate::backend::Tuning;
use crate::experiment::replay::{self, Script, Workload, trace};
use crate::experiment::spec::{Resolved, Settings};
use crate::experiment::sweep::with_backends;
use crate::job;
use crate::model::{DeviceKind, Error, MatmulType, Result, exit};

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// A shipped workload (dlrm, ddp, fsdp, moe, parameter-server), a workload file, or a folder
    /// with one PARAM or PyTorch profiler trace per rank
    workload: PathBuf,
    /// Timed steps
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u64).range(1..=1 << 40))]
    iters: u64,
    /// Untimed steps first
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u64).range(0..=1 << 40))]
    warmup: u64,
    /// Run every matmul in float32, or on a GPU tf32, float16 or bfloat16
    #[arg(long, value_name = "TYPE")]
    mm_dtype: Option<MatmulType>,
    /// Fresh launches, each with its own report in the --json folder [default: 1]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=100_000))]
    repeat: Option<usize>,
    /// Also save every rank's raw step times
    #[arg(long)]
    samples: bool,
    #[command(flatten)]
    job: JobFlags,
}

enum Source {
    Workload(Workload),
    /// With the number of ranks that recorded it.
    Trace(Box<Script>, usize),
}

impl Source {
    /// A name is a shipped workload, unless a file of that name exists; `ddp/` is a folder.
    fn load(path: &Path) -> Result<Self> {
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

    fn into_script(self, world_size: usize) -> Result<Script> {
        match self {
            Self::Workload(workload) => workload.script(world_size),
            Self::Trace(script, ranks) if ranks == world_size => Ok(*script),
            Self::Trace(_, ranks) => Err(Error::usage(format!(
                "the trace has {ranks} ranks and this job {world_size}; start {ranks}"
            ))),
        }
    }
}

pub fn execute(flags: Flags) -> Result<u8> {
    let Flags { iters, warmup, mm_dtype, repeat, samples, .. } = flags;
    let settings = Settings {
        iters: Some(iters),
        warmup: Some(warmup),
        repeat,
        samples: Some(samples),
        ..Settings::default()
    };
    let resolved = flags.job.resolve(settings)?;
    let source = Source::load(&flags.workload)?;
    let config = json!({
        "workload": flags.workload.to_string_lossy(),
        "iters": iters,
        "warmup": warmup,
        "mm_dtype": mm_dtype,
        "samples": samples,
    });
    let mut job = flags.job.into_job("replay", &resolved, config);
    let overlaps = match &source {
        Source::Workload(workload) => workload.overlaps(),
        Source::Trace(script, ranks) => {
            job.default_ranks = *ranks;
            script.overlaps(*ranks).contains(&true)
        }
    };
    job.threads_per_rank += usize::from(overlaps);
    job::execute(job, |session| {
        let mut script = source.into_script(session.place.world_size)?;
        mm_dtype.into_iter().for_each(|dtype| script.set_matmul_type(dtype));
        check_matmuls(&script, &resolved)?;
        let digests = session.control.all_gather(script.digest())?;
        if let Some(rank) = digests.iter().position(|digest| *digest != digests[0]) {
            return Err(Error::usage(format!(
                "rank {rank} and rank 0 read different steps from {}; give every host the same files",
                flags.workload.display()
            )));
        }
        job_flags::begin(session, &resolved)?;
        with_backends(session, &resolved.backends, &Tuning::default(), resolved.timeout, |backends| {
            replay::run(session, &script, &resolved.method, backends)
        })?;
        Ok(exit::DONE)
    })
}

fn check_matmuls(script: &Script, resolved: &Resolved) -> Result<()> {
    let on_cpu = resolved.backends.iter().find(|(_, device)| *device == DeviceKind::Cpu);
    let for_gpu = script.matmuls.items.iter().find(|(_, matmul)| matmul.dtype != MatmulType::Float32);
    on_cpu.zip(for_gpu).map_or(Ok(()), |((backend, _), (_, matmul))| {
        Err(Error::usage(format!(
            "{} matmuls need a GPU, and {backend} runs on the CPU; pass --mm-dtype float32",
            matmul.dtype
        )))
    })
}
