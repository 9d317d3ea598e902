//! `collbench nccl-tests`: nccl-tests' flags, timing methods and table.

mod flags;
mod memory;
mod output;
mod render;
mod sweep;
mod variables;

use std::path::Path;
use std::time::Duration;

pub use flags::Flags;
use itertools::Itertools;
use memory::MemoryUse;
use output::Output;
use render::{Across, Heading, Row, harmless};
use sweep::{Test, Traffic};

use crate::experiment::measuring;
use crate::experiment::spec::{Iters, JobSettings, List, MethodSettings, Spec};
use crate::io::console;
use crate::job::{self, Session};
use crate::measure::{Monitor, OpenBackend, Time, Validation, drive};
use crate::model::{
    Buffers, Collective, DType, DeviceKind, Error, ReduceOp, Register, Report, Result, Timing, Warning, exit,
};
use crate::sys::cuda::nccl::{Nccl, Version};

const MOST_RESULT_WARNINGS: usize = 5;
const SHORT_BURSTS: &str = "# Some rows ran in shorter bursts than asked, with untimed barriers between: at most \
    4096 calls, and no more than an in-place sum takes to overflow\n";

/// The collective that a program name such as `all_reduce_perf` or `all_reduce_perf_mpi` asks for.
pub fn collective_of_link(program: &Path) -> Option<&str> {
    program.file_name()?.to_str()?.trim_end_matches("_mpi").strip_suffix("_perf")
}

pub fn execute(mut flags: Flags) -> Result<u8> {
    let mut notes = flags.check()?;
    let settings = JobSettings {
        backend: Some(List::Of(vec![flags.backend.to_string()])),
        device: flags.device,
        timeout: (flags.timeout > 0).then(|| Time(Duration::from_secs(flags.timeout.into()))),
        json: flags.json.clone(),
        ..JobSettings::default()
    };
    settings.files().writes("-J", &flags.output_file).check()?;
    let spec = spec(&flags, &settings, &mut notes)?;
    if let Some(policy) = flags.cta_policy {
        crate::sys::environment::set("NCCL_CTA_POLICY", &policy.to_string());
        let too_old = Nccl::load().ok().filter(|nccl| nccl.version < Version::first_with_policy(policy));
        notes.extend(
            too_old.map(|nccl| format!("NCCL {} is too old for -x {policy}, and ignores it", nccl.version)),
        );
    }
    let least_bandwidth = variables::least_bandwidth()?;
    let mut job = measuring::job("nccl-tests", &spec, &settings, &flags.launch);
    job.default_ranks = 1;
    job.ranks_per_process = flags.ranks_per_process();
    // In nccl-tests, -T limits waits for the GPU and never the start-up.
    job.timeout_given = false;
    // The rows are printed as they come, and a failed run has no footer.
    job.present = Box::new(warn);
    job::execute(job, |session| {
        let memory = (flags.memory > 0).then(|| MemoryUse::begin(session, &spec.setup)).transpose()?;
        spec.setup.with_backends(session, |backends| {
            run(&flags, &spec, session, backends, notes, least_bandwidth, memory)
        })
    })
}

fn spec(flags: &Flags, settings: &JobSettings, notes: &mut Vec<String>) -> Result<Spec<Test>> {
    let group = u64::from(flags.agg_iters);
    let method = MethodSettings {
        iters: Some(Iters::Count(flags.calls())),
        warmup: Some(flags.warmup_iters.into()),
        // nccl-tests moves through its buffers, so that no iteration finds its data in a cache.
        buffers: Some(Buffers::Fresh),
        validate: Some(if flags.check > 0 { Validation::On } else { Validation::Off }),
        cuda_graph: Some(flags.cudagraph > 0),
        register: register(flags, notes),
        ..MethodSettings::default()
    };
    let timing = if flags.has_barriers() && group == 1 { Timing::Isolated } else { Timing::Pipelined };
    let Spec { mut setup, experiment: mut method, notes: spec_notes } =
        method.spec(settings, &flags.launch, timing)?;
    method.longest_burst = (flags.has_barriers() && group > 1).then_some(group);
    method.samples = flags.settings().columns.skipped.is_some();
    let tuning = &mut setup.tuning;
    tuning.marks_each_call = method.samples && timing == Timing::Pipelined;
    tuning.unalign = (flags.unalign > 0).then_some(flags.unalign.into());
    (tuning.premultiplied, tuning.hypercube) = (flags.is_premultiplied(), flags.is_hypercube());
    tuning.aggregate = (group > 1).then_some(group as usize);
    tuning.graph_calls = tuning.cuda_graph.then_some(flags.iters as usize * group as usize);
    tuning.times_launches = flags.settings().columns.cputime;
    tuning.blocking = flags.blocking > 0;
    let is_nccl = flags.is_nccl();
    if group > 1 && !is_nccl {
        notes.push(format!("{} has no groups of calls, so -m only multiplies -n", flags.backend));
    }
    match (variables::first_gpu()?, setup.device[0]) {
        (None, _) => {}
        (Some(first), _) if is_nccl => tuning.gpus = Some(first..first + flags.ranks_per_process()),
        (Some(_), DeviceKind::Cpu) => notes.push("NCCL_TESTS_DEVICE has no effect without GPUs".to_owned()),
        (Some(_), _) => {
            return Err(Error::usage(
                "NCCL_TESTS_DEVICE applies only to --backend nccl; use CUDA_VISIBLE_DEVICES",
            ));
        }
    }
    let traffic =
        (flags.program.1 == Collective::AllToAllV).then(|| variables::traffic(notes)).transpose()?;
    if matches!(traffic, Some(Traffic::Matrix { .. })) && flags.minbytes != flags.maxbytes {
        return Err(Error::usage("an alltoallv matrix fixes the size, so -b and -e must be equal"));
    }
    let experiment = Test {
        collective: [flags.program.1],
        sweep: [flags.minbytes, flags.maxbytes, flags.stepbytes, flags.stepfactor],
        dtype: flags.datatype.or_all(DType::ALL),
        op: flags.op.0.as_ref().map_or(vec![ReduceOp::Sum], |list| list.or_all(ReduceOp::ALL)),
        root: flags.root.clone(),
        run_cycles: flags.run_cycles,
        blocking: flags.blocking,
        split: variables::split(),
        ranks_per_process: flags.ranks_per_process(),
        traffic,
        method,
    };
    Ok(Spec { setup, experiment, notes: spec_notes })
}

/// Like nccl-tests, this falls back to the best registration that the installed NCCL has.
fn register(flags: &Flags, notes: &mut Vec<String>) -> Option<Register> {
    let choices = &[Register::Local, Register::Symmetric][..usize::from(flags.local_register)];
    let asked = *choices.last()?;
    // An NCCL that does not load is reported when the backend opens.
    let Ok(Nccl { version, .. }) = Nccl::load() else { return Some(asked) };
    let best = choices.iter().copied().rfind(|&register| version >= Version::first_with(register));
    if best != Some(asked) {
        let instead = best.map_or("no".to_owned(), |register| register.to_string());
        notes.push(format!(
            "NCCL {version} is too old for -R {}, so there is {instead} registration",
            flags.local_register
        ));
    }
    best
}

fn run(
    flags: &Flags,
    Spec { setup, experiment: test, .. }: &Spec<Test>,
    session: &Session,
    backends: &mut [OpenBackend],
    mut notes: Vec<String>,
    least_bandwidth: Option<f64>,
    mut memory: Option<MemoryUse>,
) -> Result<u8> {
    let ((program, collective), world_size) = (flags.program, session.place.world_size);
    let grouping = test.grouping(world_size)?;
    let ranks = grouping.ranks_per_group(world_size).map_err(Error::usage)?;
    if flags.is_hypercube() && !ranks.is_power_of_two() {
        return Err(Error::usage(format!("hypercube needs a power of two ranks, and has {ranks}")));
    }
    let (sizes, devices) = test.fit_memory(session, &mut backends[0], setup.tuning.gpus.clone())?;
    if *sizes.end() < flags.maxbytes {
        notes.push(format!("Reducing maxBytes to {} due to memory limitation", sizes.end()));
    }
    let points = test.points(sizes, world_size, &backends[0], &mut notes)?;
    memory.iter_mut().try_for_each(|memory| memory.started(session, &points))?;
    let columns = flags.settings().columns;
    let heading = Heading { program, settings: flags.settings(), grouping, devices, notes };
    let mut output =
        session.read(|report| Output::begin(report, heading, flags.output_file.as_deref())).transpose()?;

    let across = match flags.blocking {
        1 => Across::SlowestEachTime,
        _ => [Across::Rank0, Across::Mean, Across::Min, Across::Max][usize::from(flags.average)],
    };
    let whole_burst = test.method.longest_burst.unwrap_or(flags.calls());
    let (mut out_of_place, mut was_cut_short) = (None, false);
    let swept = drive(session, backends, &test.method, &points, &mut Monitor::new(false), |result| {
        was_cut_short |= result.longest_burst.is_some_and(|burst| burst < whole_burst);
        let Some((first, output)) = out_of_place.take().zip(output.as_mut()) else {
            out_of_place = Some(result.clone());
            return Ok(());
        };
        let count = test.count(result.requested_bytes, result.dtype.unwrap_or(DType::Float32), ranks);
        output.row(&Row::new([&first, result], collective, ranks, count, across, columns))
    });
    let memory = memory.filter(|_| swept.is_ok()).map(|memory| memory.line(session)).transpose()?;
    let Some(output) = output else { return swept.map(|()| exit::DONE) };
    if was_cut_short {
        console::print(SHORT_BURSTS)?;
    }
    let totals = output.finish(swept, least_bandwidth)?;
    memory.iter().try_for_each(|line| console::print(line))?;
    if totals.passed != Some(false) {
        return Ok(exit::DONE);
    }
    let failure =
        format!("the average busbw, {:.4} GB/s, is below 90% of NCCL_TESTS_MIN_BW", totals.average_busbw);
    console::tell(&failure);
    session.record(|report| report.limit_failures.push(failure))?;
    Ok(exit::CHECK_FAILED)
}

/// Scripts often read standard error together with the table.
fn warn(report: &Report) -> Result<()> {
    crate::results::render::path::slow(&[report]).iter().for_each(|line| console::tell(harmless(line)));
    // The table has no percentiles to warn about.
    let of_results = report.results.iter().flat_map(|result| &result.warnings);
    let of_results = of_results.filter(|warning| !matches!(warning, Warning::FewIterations { .. }));
    let of_results = Vec::from_iter(of_results.unique_by(|warning| warning.topic()));
    for warning in report.warnings.iter().chain(of_results.iter().copied().take(MOST_RESULT_WARNINGS)) {
        console::tell(format_args!("warning: {}", harmless(&warning.to_string())));
    }
    if of_results.len() > MOST_RESULT_WARNINGS {
        console::tell(format_args!(
            "further warnings, which --json would save: {}",
            of_results.len() - MOST_RESULT_WARNINGS
        ));
    }
    Ok(())
}
