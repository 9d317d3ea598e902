//! `collbench replay`.

mod costs;
mod dry_run;
mod gaps;
mod layouts;
mod listing;
mod totals;

use std::path::{Path, PathBuf};

use costs::CostFlags;
use serde::{Deserialize, Serialize};

use crate::experiment::measuring;
use crate::experiment::output::Output;
use crate::experiment::spec::{JobSettings, MethodSettings, Spec};
use crate::experiment::step::{ModelFlags, Replay, Script, StepSource, Transformer};
use crate::io::console;
use crate::job;
use crate::job::launcher::LaunchFlags;
use crate::job::relay::Work;
use crate::measure::{BackendSetup, Method, drive};
use crate::model::{Error, MatmulType, Result, Timing, exit};
use crate::series::command as series;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(override_usage = "collbench replay [OPTIONS] <WORKLOAD>\n       \
                            collbench replay [OPTIONS] --model <CONFIG.json>")]
pub struct Flags {
    /// A shipped workload (dlrm, ddp, fsdp, moe, parameter-server), a workload file, or a trace: one
    /// file or a folder of them
    #[arg(required_unless_present = "model")]
    workload: Option<PathBuf>,
    /// Run every matmul in float32, or on a GPU tf32, float16 or bfloat16
    #[arg(long, value_name = "TYPE")]
    mm_dtype: Option<MatmulType>,
    /// List the operations, groups and bytes of a step for any --ranks, and start no rank
    #[arg(long)]
    dry_run: bool,
    /// The rank that --dry-run lists [default: 0, or with a model's costs the busiest]
    #[arg(long, value_name = "N")]
    rank: Option<usize>,
    #[command(flatten)]
    #[serde(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    #[serde(flatten)]
    costs: CostFlags,
    #[command(flatten)]
    #[serde(flatten)]
    job: JobSettings,
    #[command(flatten)]
    #[serde(flatten)]
    method: MethodSettings,
    #[command(flatten)]
    #[serde(flatten)]
    launch: LaunchFlags,
}

/// What `replay` adds to the spec.
#[derive(Serialize)]
struct Steps {
    workload: String,
    mm_dtype: Option<MatmulType>,
    #[serde(flatten)]
    model: Option<ModelFlags>,
    #[serde(flatten)]
    method: Method,
}

impl Flags {
    fn check_files(&self) -> Result<()> {
        let files =
            self.job.files().reads("the workload", &self.workload).reads("--model", &self.model.model);
        let files = files.reads("--estimate-from", self.costs.estimate_from.iter().flatten());
        files.writes("--save-workload", &self.model.save_workload).check()
    }

    fn resolve(&self) -> Result<Spec<Steps>> {
        let Spec { setup, experiment: method, notes } =
            self.method.spec(&self.job, &self.launch, Timing::Isolated)?;
        let workload = self.path().to_string_lossy().into_owned();
        let model = self.model.model.is_some().then(|| self.model.clone());
        Ok(Spec { setup, experiment: Steps { workload, mm_dtype: self.mm_dtype, model, method }, notes })
    }

    fn path(&self) -> &Path {
        self.workload.as_ref().or(self.model.model.as_ref()).expect("the parser asks for one or the other")
    }

    fn source(&self) -> Result<StepSource> {
        if self.workload.is_some() && self.model != ModelFlags::default() {
            return Err(Error::usage("a model's flags apply only to --model, and not to a workload"));
        }
        match &self.model.model {
            Some(path) => {
                Transformer::load(path, &self.model).map(|model| StepSource::Model(Box::new(model)))
            }
            None => StepSource::load(self.path()),
        }
    }

    /// The ranks that the flags ask for. A launcher may start another number.
    fn world_size(&self) -> Option<usize> {
        self.launch.ranks.map(|ranks| ranks.saturating_mul(self.launch.nodes.unwrap_or(1)))
    }

    fn script(&self, source: StepSource, world_size: usize) -> Result<Script> {
        let mut script = match source {
            StepSource::Workload(workload) if self.dry_run => workload.outline(world_size),
            source => source.into_script(world_size),
        }?;
        if let Some(dtype) = self.mm_dtype {
            script.set_matmul_type(dtype);
        }
        Ok(script)
    }
}

pub fn execute(flags: Flags) -> Result<u8> {
    flags.check_files()?;
    if flags.dry_run || flags.model.save_workload.is_some() {
        return dry_run::execute(&flags);
    }
    if flags.rank.is_some() {
        return Err(Error::usage("--rank is for --dry-run; to set the number of ranks, use --ranks"));
    }
    if flags.costs != CostFlags::default() {
        return Err(Error::usage(
            "--estimate-from, --link-rate, --ranks-per-host and --gpu-memory are for --dry-run",
        ));
    }
    if !flags.method.is_series() {
        return launched(flags);
    }
    let job = measuring::job("replay", &flags.resolve()?, &flags.job, &flags.launch);
    let work = |varied: Flags| {
        varied.check_files()?;
        varied.resolve()?;
        // A layout that the model cannot take is found before any launch. A trace is read only once here.
        if varied.model != flags.model {
            varied.source()?;
        }
        Work::new("replay", &varied)
    };
    series::execute(&flags, &job, &flags.job, &flags.method, flags.source()?.world_size(), work)
}

/// One launch, by itself or of a series.
pub fn launched(flags: Flags) -> Result<u8> {
    let (spec, source) = (flags.resolve()?, flags.source()?);
    let mut job = measuring::job("replay", &spec, &flags.job, &flags.launch);
    job.default_ranks = source.world_size().unwrap_or(job.default_ranks);
    job.threads_per_rank = source.threads(flags.world_size().unwrap_or(job.default_ranks));
    job::execute(job, |session| {
        let mut monitor = Output::new(&flags.job, false).monitor(session)?;
        let mut script = flags.script(source, session.place.world_size)?;
        if flags.model.model.is_some()
            && flags.mm_dtype.is_none()
            && check_matmuls(&script, &spec.setup).is_err()
        {
            script.set_matmul_type(MatmulType::Float32);
            script
                .assumptions
                .push("the matmuls ran in float32, since the model's type needs a GPU".to_owned());
        }
        check_matmuls(&script, &spec.setup)?;
        let digests = session.control.all_gather(script.digest())?;
        if let Some(rank) = digests.iter().position(|digest| *digest != digests[0]) {
            return Err(Error::usage(format!(
                "rank {rank} and rank 0 read different steps from {}; give every host the same files",
                flags.path().display()
            )));
        }
        measuring::begin(session, &spec, &flags.job)?;
        script.about.iter().filter(|_| session.place.rank == 0).for_each(console::tell);
        let step = [Replay::new(&script, session.place)];

        spec.setup.with_backends(session, |backends| {
            drive(session, backends, &spec.experiment.method, &step, &mut monitor, |_| Ok(()))
        })?;
        Ok(exit::DONE)
    })
}

fn check_matmuls(script: &Script, setup: &BackendSetup) -> Result<()> {
    let for_gpu = script.matmuls.items.iter().find(|(_, matmul)| matmul.dtype != MatmulType::Float32);
    setup.on_cpu().zip(for_gpu).map_or(Ok(()), |(backend, (_, matmul))| {
        Err(Error::usage(format!(
            "{} matmuls need a GPU, and {backend} runs on the CPU; pass --mm-dtype float32",
            matmul.dtype
        )))
    })
}
