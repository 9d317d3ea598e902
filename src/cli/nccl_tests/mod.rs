//! `collbench nccl-tests`: nccl-tests' flags, sizes, timing method and table.

mod flags;

pub use flags::Flags;

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::measuring;
use crate::experiment::spec::{JobSettings, List, MethodSettings, Spec};
use crate::experiment::sweep::Point;
use crate::job::{self, Session};
use crate::measure::{Interleaving, Method, Monitor, OpenBackend, Time, Validation, drive};
use crate::model::{
    Buffers, Case, Collective, DType, Error, Grouping, Placement, ReduceOp, Result, Size, Timing, exit,
};
use crate::results::console;
use crate::results::render::nccl_tests::{self as table, Across};

const MOST_ROWS: usize = 50_000;
/// The GPU memory that nccl-tests leaves free.
const RESERVED_BYTES: u64 = 1 << 30;

/// The collective that a program name such as `all_reduce_perf` or `all_reduce_perf_mpi` asks for.
pub fn collective_of_link(program: &Path) -> Option<&str> {
    program.file_name()?.to_str()?.trim_end_matches("_mpi").strip_suffix("_perf")
}

/// What `nccl-tests` adds to the spec.
#[derive(Serialize)]
struct Test<'a> {
    collective: [Collective; 1],
    /// The first size, the last, the step and the factor.
    sweep: [u64; 4],
    dtype: Vec<DType>,
    op: Vec<ReduceOp>,
    root: &'a List<usize>,
    run_cycles: usize,
    blocking: u32,
    split: Option<String>,
    #[serde(flatten)]
    method: Method,
    /// The flags also say how the table is printed.
    #[serde(skip)]
    flags: &'a Flags,
    #[serde(skip)]
    least_bandwidth: Option<f64>,
}

pub fn execute(flags: Flags) -> Result<u8> {
    flags.refuse_unsupported()?;
    let settings = JobSettings {
        backend: Some(List::Of(vec![flags.backend.to_string()])),
        device: flags.device,
        timeout: (flags.timeout > 0).then(|| Time(Duration::from_secs(flags.timeout.into()))),
        json: flags.json.clone(),
        ..JobSettings::default()
    };
    let method = MethodSettings {
        iters: Some(flags.iters.into()),
        warmup: Some(flags.warmup_iters.into()),
        // nccl-tests moves through its buffers, so that no iteration finds its data in a cache.
        buffers: Some(Buffers::Fresh),
        validate: Some(if flags.check > 0 { Validation::On } else { Validation::Off }),
        ..MethodSettings::default()
    };
    let timing = if flags.blocking == 0 { Timing::Pipelined } else { Timing::Isolated };
    let Spec { setup, experiment: method, notes } = method.spec(&settings, timing)?;
    let experiment = Test {
        collective: [flags.program.1],
        sweep: [flags.minbytes, flags.maxbytes, flags.stepbytes, flags.stepfactor],
        dtype: flags.datatype.or_all(DType::ALL),
        op: flags.op.or_all(ReduceOp::ALL),
        root: &flags.root,
        run_cycles: flags.run_cycles,
        blocking: flags.blocking,
        split: flags::split(),
        method,
        flags: &flags,
        least_bandwidth: flags::least_bandwidth()?,
    };
    let spec = Spec { setup, experiment, notes };
    let mut job = measuring::job("nccl-tests", &spec, &settings, &flags.launch);
    job.default_ranks = 1;
    job.ranks_per_process = usize::from(flags.ngpus) * usize::from(flags.nthreads);
    // The rows are printed as they come, and a failed run has no footer.
    job.present = Box::new(|report| {
        report.warnings.iter().for_each(|warning| console::tell(format_args!("warning: {warning}")));
        Ok(())
    });
    job::execute(job, |session| {
        spec.setup.with_backends(session, |backends| spec.experiment.run(session, backends))
    })
}

impl Test<'_> {
    fn run(&self, session: &Session, backends: &mut [OpenBackend]) -> Result<u8> {
        let (flags, world_size) = (&self.flags, session.place.world_size);
        let grouping =
            self.split.as_ref().map_or(Ok(Grouping::World), |split| flags::grouping(split, world_size))?;
        let mut notes = Vec::new();
        if flags.ngpus > 1 || flags.nthreads > 1 {
            notes.push("-g and -t start one process per rank".to_owned());
        }
        let free =
            session.control.all_gather(backends[0].backend.free_device_bytes()?)?.into_iter().flatten().min();
        let fitting = free.map_or(u64::MAX, |free| free.saturating_sub(RESERVED_BYTES) / 3);
        if flags.maxbytes > fitting {
            notes.push(format!("Reducing maxBytes to {fitting} due to memory limitation"));
        }
        let rows = self.rows(grouping, world_size, flags.maxbytes.min(fitting))?;
        let points = points(&rows, &backends[0], &mut notes);

        let (name, collective) = flags.program;
        let heading =
            session.read(|report| table::heading(report, name, &self.settings_line(), grouping, &notes));
        console::print(&heading.unwrap_or_default())?;

        let across = [Across::Rank0, Across::Mean, Across::Min, Across::Max][usize::from(flags.average)];
        let ranks = grouping.ranks_per_group(world_size).map_err(Error::usage)?;
        let (mut out_of_place, mut bandwidths, mut was_interrupted) = (None, Vec::new(), false);
        drive(session, backends, &self.method, &points, &mut Monitor::new(false), |result| {
            bandwidths.push(table::figures(result, collective, ranks, across).busbw);
            was_interrupted |= result.longest_burst.is_some_and(|burst| burst < flags.iters.into());
            match out_of_place.take() {
                None => out_of_place = Some(result.clone()),
                Some(first) => console::print(&table::row([&first, result], collective, ranks, across))?,
            }
            Ok(())
        })?;
        if session.place.rank != 0 {
            return Ok(exit::DONE);
        }
        if was_interrupted {
            console::print(
                "# Some rows ran in shorter bursts than -n, with untimed barriers between: at most 4096 \
                 iterations, and no more than an in-place sum takes to overflow\n",
            )?;
        }
        let average = bandwidths.iter().sum::<f64>() / bandwidths.len() as f64;
        let passed = self.least_bandwidth.map(|least| average >= 0.9 * least);
        console::print(&table::footer(name, average, passed))?;
        if passed != Some(false) {
            return Ok(exit::DONE);
        }
        let failure = format!("the average busbw, {average:.4} GB/s, is below 90% of NCCL_TESTS_MIN_BW");
        console::tell(&failure);
        session.record(|report| report.limit_failures.push(failure))?;
        Ok(exit::CHECK_FAILED)
    }

    /// The out-of-place case of each row.
    fn rows(&self, grouping: Grouping, world_size: usize, largest: u64) -> Result<Vec<(Case, Size)>> {
        let (flags, collective) = (&self.flags, self.flags.program.1);
        let ranks = grouping.ranks_per_group(world_size).map_err(Error::usage)?;
        let ops = if collective.reduces() { &self.op[..] } else { &[ReduceOp::Sum] };
        let roots =
            if collective.has_root() { flags.root.or_all(&(0..ranks).collect::<Vec<_>>()) } else { vec![0] };
        if let Some(root) = roots.iter().find(|&&root| root >= ranks) {
            return Err(Error::usage(format!("-r {root} is not one of the {ranks} ranks")));
        }
        let next = |&size: &u64| match flags.stepfactor {
            0 | 1 => size.checked_add(flags.stepbytes),
            factor => size.checked_mul(factor).map(|next| next.max(1)),
        };
        let sizes = || std::iter::successors(Some(flags.minbytes), next).take_while(|&size| size <= largest);
        let mut rows = Vec::new();
        for &dtype in &self.dtype {
            for (&op, &root) in ops.iter().flat_map(|op| roots.iter().map(move |root| (op, root))) {
                let row = |bytes: u64| {
                    let mut count = bytes as usize / dtype.size();
                    if collective.divides_size() {
                        let unit = 16 / dtype.size();
                        count = count / ranks / unit * unit;
                    }
                    let case = Case {
                        dtype,
                        op,
                        root,
                        grouping,
                        placement: Placement::Out,
                        ..Case::new(collective, ranks, count)
                    };
                    (case, Size::of(collective, bytes))
                };
                let cycles = (0..flags.run_cycles.min(MOST_ROWS + 1)).flat_map(|_| sizes());
                rows.extend(cycles.take(MOST_ROWS + 1 - rows.len()).map(row));
            }
        }
        match rows.len() {
            0 => Err(Error::failure(format!("-b {} does not fit in GPU memory; lower it", flags.minbytes))),
            1..=MOST_ROWS => Ok(rows),
            _ => Err(Error::usage(format!("the sweep has over {MOST_ROWS} rows; use -f 2 or a larger -i"))),
        }
    }

    fn settings_line(&self) -> String {
        let Flags { nthreads, ngpus, minbytes, maxbytes, warmup_iters, iters, check, .. } = &self.flags;
        let step = match self.flags.stepfactor {
            0 | 1 => format!("{}(bytes)", self.flags.stepbytes),
            factor => format!("{factor}(factor)"),
        };
        format!(
            "nThread {nthreads} nGpus {ngpus} minBytes {minbytes} maxBytes {maxbytes} step: {step} \
             warmup iters: {warmup_iters} iters: {iters} agg iters: 1 validation: {check} graph: 0"
        )
    }
}

/// Makes two points of each row. Where one is skipped, so is the other.
fn points(rows: &[(Case, Size)], open: &OpenBackend, notes: &mut Vec<String>) -> Vec<Point> {
    let mut points = Vec::new();
    for (first, size) in rows {
        let second = Case { placement: Placement::In, ..first.clone() };
        let note = match (open.declines(first), open.declines(&second)) {
            (None, None) => None,
            (Some(reason), _) => Some(format!("Skipped: {reason}")),
            (None, Some(reason)) => {
                Some(format!("The in-place columns are a second out-of-place run: {reason}"))
            }
        };
        let cases = [first.clone(), if note.is_some() { first.clone() } else { second }];
        points.extend(
            cases.map(|case| Point {
                collective: Some((case, size.clone())),
                interleaving: Interleaving::NONE,
            }),
        );
        notes.extend(note.filter(|note| !notes.contains(note)));
    }
    points
}
