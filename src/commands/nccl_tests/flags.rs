//! nccl-tests' flags and program names.

use std::path::PathBuf;

use super::render::{Columns, Settings};
use crate::backend::{BackendKind, Switch};
use crate::experiment::spec::{List, parse_bytes_or_zero};
use crate::job::launcher::LaunchFlags;
use crate::model::{Collective, DType, DeviceKind, Error, ReduceOp, Result};

/// nccl-tests' programs, without `_perf`, and the collective of each.
const PROGRAMS: &[(&str, Collective)] = &[
    ("all_reduce", Collective::AllReduce),
    ("reduce", Collective::Reduce),
    ("broadcast", Collective::Broadcast),
    ("all_gather", Collective::AllGather),
    ("reduce_scatter", Collective::ReduceScatter),
    ("gather", Collective::Gather),
    ("scatter", Collective::Scatter),
    ("alltoall", Collective::AllToAll),
    ("alltoallv", Collective::AllToAllV),
    ("sendrecv", Collective::SendRecv),
    (HYPERCUBE, Collective::AllGather),
];
const HYPERCUBE: &str = "hypercube";
/// Every rank's time in every iteration is then kept.
const MOST_TIMED_APART: u32 = 100_000;

fn parse_program(text: &str) -> Result<(&'static str, Collective), String> {
    let name = text.trim_end_matches("_perf");
    let collective = name.parse().ok();
    PROGRAMS.iter().copied().find(|&(own, each)| own == name || Some(each) == collective).ok_or_else(|| {
        let names: Vec<_> = PROGRAMS.iter().map(|(name, _)| *name).collect();
        format!("choose from {}; `collbench run` has the other collectives", names.join(", "))
    })
}

/// nccl-tests takes -1 for every root.
fn parse_roots(text: &str) -> Result<List<usize>, String> {
    if text.trim() == "-1" { Ok(List::All) } else { text.parse() }
}

/// `None` is `mulsum`, which stands alone.
#[derive(Clone, Debug)]
pub struct Operators(pub Option<List<ReduceOp>>);

fn parse_operators(text: &str) -> Result<Operators, String> {
    (text.trim() != "mulsum").then(|| text.parse()).transpose().map(Operators)
}

// Like getopt, clap then takes any start of a long name that only one flag has.
#[derive(Debug, clap::Args)]
#[command(
    rename_all = "snake_case",
    args_override_self = true,
    allow_negative_numbers = true,
    infer_long_args = true
)]
pub struct Flags {
    /// all_reduce, reduce, broadcast, all_gather, reduce_scatter, gather, scatter, alltoall, alltoallv, sendrecv or hypercube
    #[arg(value_parser = parse_program, value_name = "COLLECTIVE")]
    pub program: (&'static str, Collective),
    #[arg(short = 'b', long, default_value = "32M", value_parser = parse_bytes_or_zero)]
    pub minbytes: u64,
    #[arg(short = 'e', long, default_value = "32M", value_parser = parse_bytes_or_zero)]
    pub maxbytes: u64,
    #[arg(short = 'i', long, default_value = "1M", value_parser = parse_bytes_or_zero)]
    pub stepbytes: u64,
    /// Above 1, replaces --stepbytes
    #[arg(short = 'f', long, default_value_t = 1)]
    pub stepfactor: u64,
    /// Ranks that each launched process starts, one per GPU
    #[arg(short = 'g', long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    pub ngpus: u16,
    /// Multiplies --ngpus
    #[arg(short = 't', long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    pub nthreads: u16,
    #[arg(short = 'n', long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    pub iters: u32,
    /// Calls in each iteration, which nccl makes in one group
    #[arg(short = 'm', long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub agg_iters: u16,
    #[arg(short = 'w', long, default_value_t = 1)]
    pub warmup_iters: u32,
    /// Times to run the whole sweep; 0 goes on for 50,000 rows
    #[arg(short = 'N', long, default_value_t = 1)]
    pub run_cycles: usize,
    #[arg(short = 'd', long, default_value = "float")]
    pub datatype: List<DType>,
    #[arg(short = 'o', long, default_value = "sum", value_parser = parse_operators)]
    pub op: Operators,
    /// -1 or all takes each rank in turn
    #[arg(short = 'r', long, default_value = "0", value_parser = parse_roots)]
    pub root: List<usize>,
    /// 0 turns validation off
    #[arg(short = 'c', long, default_value_t = 1)]
    pub check: u32,
    /// After each iteration: 0 go on, 1 wait for all ranks, 2 wait, 3 wait and then an untimed barrier
    #[arg(short = 'z', long, default_value_t = 0, value_parser = clap::value_parser!(u32).range(0..=3))]
    pub blocking: u32,
    /// Capture the iterations in a CUDA graph, and launch it this many times
    #[arg(short = 'G', long, default_value_t = 0)]
    pub cudagraph: u16,
    /// Register the buffers with NCCL: 1 local, 2 symmetric
    #[arg(short = 'R', long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=2))]
    pub local_register: u8,
    /// Also write the table as nccl-tests' JSON
    #[arg(short = 'J', long, value_name = "FILE.json", value_parser = |text: &str| Ok::<_, String>(PathBuf::from(text)))]
    pub output_file: Option<PathBuf>,
    /// Across ranks: 0 rank 0, 1 mean, 2 min, 3 max
    #[arg(short = 'a', long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(0..=3))]
    pub average: u8,
    /// Seconds without progress, once start-up is over; 0 means 60, not for ever
    #[arg(short = 'T', long, default_value_t = 0)]
    pub timeout: u32,
    /// 1 ends each row with the time, in UTC
    #[arg(short = 'S', long, default_value_t = 0)]
    report_timestamps: u8,
    /// Sets NCCL_CTA_POLICY: 0 default, 1 efficiency, 2 zero
    #[arg(short = 'x', long, value_parser = clap::value_parser!(u8).range(0..=2))]
    pub cta_policy: Option<u8>,
    /// 1 adds the least, the greatest, the p99 and the spread of the iterations' times
    #[arg(short = 'I', long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=1))]
    per_iter_timing: u8,
    /// The first iterations, which -I leaves out of those figures
    #[arg(short = 'K', long, default_value_t = 0)]
    per_iter_skip: u32,
    /// 1 prints the host's time to queue a call in place of the call's time
    #[arg(short = 'C', long, default_value_t = 0)]
    report_cputime: u8,
    /// 1 ends with the GPU memory that was used
    #[arg(short = 'M', long, default_value_t = 0)]
    pub memory: u8,
    /// Move the buffers off their alignment by this many elements
    #[arg(short = 'u', long, default_value_t = 0)]
    pub unalign: u16,
    /// Calls always have a stream of their own
    #[arg(short = 'y', long, default_value_t = 0)]
    stream_null: u8,
    /// Ranks are processes, so they always start in parallel
    #[arg(short = 'p', long, default_value_t = 0)]
    parallel_init: u8,
    #[arg(short = 'D', long, default_value_t = 0, hide = true)]
    device_implementation: u8,
    /// Has no effect without -D
    #[arg(short = 'V', long, hide = true)]
    device_cta_count: Option<u32>,

    #[arg(long, default_value = "nccl", help_heading = "Beyond nccl-tests")]
    pub backend: BackendKind,
    /// cpu or cuda, for a backend that has both
    #[arg(long, help_heading = "Beyond nccl-tests")]
    pub device: Option<DeviceKind>,
    /// Save collbench's report
    #[arg(long, value_name = "PATH", help_heading = "Beyond nccl-tests")]
    pub json: Option<PathBuf>,
    #[command(flatten)]
    pub launch: LaunchFlags,
}

impl Flags {
    /// Refuses what cannot be honoured, and returns notes on what is done in another way than nccl-tests'.
    pub fn check(&mut self) -> Result<Vec<String>> {
        if let Some(refusal) = self.refusal() {
            return Err(Error::usage(refusal));
        }
        self.output_file.take_if(|path| path.as_os_str().is_empty());
        let mut notes = Vec::new();
        if self.ranks_per_process() > 1 {
            notes.push("-g and -t start one process per rank".to_owned());
        }
        if self.blocking > 0 && self.cudagraph > 0 {
            notes.push(format!("-z {} is ignored, because a graph cannot wait for the host", self.blocking));
            self.blocking = 0;
        }
        if self.run_cycles == 0 {
            notes.push(
                "-N 0 ends after 50,000 rows; `collbench run --duration` runs for a given time".to_owned(),
            );
        }
        if self.per_iter_timing > 0 && self.cudagraph > 0 {
            notes.push("-I is ignored, because a graph has no times for its iterations".to_owned());
            self.per_iter_timing = 0;
        }
        if self.per_iter_skip > 0 && (self.per_iter_timing == 0 || self.per_iter_skip >= self.iters) {
            notes.push("-K is ignored without -I, or if it leaves no iteration".to_owned());
            self.per_iter_skip = 0;
        }
        if self.stream_null > 0 {
            notes.push(
                "-y is ignored: the calls have a stream of their own, and no other has work".to_owned(),
            );
        }
        if self.op.0 == Some(List::All) && self.program.1.reduces() {
            notes.push("-o all leaves out mulsum, which needs a run of its own".to_owned());
        }
        if self.blocking == 1 {
            notes.push(
                "Each iteration counts until its slowest rank has ended, but without the barrier's own cost"
                    .to_owned(),
            );
        }
        Ok(notes)
    }

    fn refusal(&self) -> Option<String> {
        let is_sweep = self.minbytes < self.maxbytes;
        let only_nccl = [
            (self.cudagraph > 0, "-G (--cudagraph)"),
            (self.local_register > 0, "-R (--local_register)"),
            (self.cta_policy.is_some(), "-x (--cta_policy)"),
            (self.memory > 0, "-M (--memory)"),
            (self.unalign > 0, "-u (--unalign)"),
            (self.is_premultiplied(), "-o mulsum"),
            (self.is_hypercube(), HYPERCUBE),
        ];
        Some(if self.device_implementation > 0 {
            "-D (--device_implementation) runs kernels that only nccl-tests has; drop it".to_owned()
        } else if let Some((_, flag)) = only_nccl.iter().find(|(is_used, _)| *is_used && !self.is_nccl()) {
            format!("{flag} applies only to --backend nccl")
        } else if self.report_cputime > 0
            && !self.is_nccl()
            && self.device.unwrap_or(self.backend.devices[0]) != DeviceKind::Cpu
        {
            "-C (--report_cputime) needs --backend nccl, or the CPU".to_owned()
        } else if self.per_iter_timing > 0 && (self.agg_iters > 1 || self.iters > MOST_TIMED_APART) {
            format!("-I (--per_iter_timing) needs -m 1, and -n up to {MOST_TIMED_APART}")
        } else if self.memory > 0 && (self.cudagraph > 0 || self.local_register > 0) {
            "-M (--memory) cannot tell NCCL's memory from the buffers that -G and -R keep; drop one"
                .to_owned()
        } else if self.minbytes > self.maxbytes {
            format!("-b {} is above -e {}; give both ends of the sweep", self.minbytes, self.maxbytes)
        } else if is_sweep && self.stepbytes == 0 && self.stepfactor <= 1 {
            "-i (--stepbytes) 0 would never reach -e; give -f 2 as well".to_owned()
        } else {
            return None;
        })
    }

    /// Only the backend that calls NCCL itself can group calls, wait after them, or choose its GPU.
    pub fn is_nccl(&self) -> bool {
        self.backend.switches.contains(&Switch::Register)
    }

    pub fn is_hypercube(&self) -> bool {
        self.program.0 == HYPERCUBE
    }

    pub fn is_premultiplied(&self) -> bool {
        self.op.0.is_none() && self.program.1.reduces()
    }

    pub fn ranks_per_process(&self) -> usize {
        usize::from(self.ngpus) * usize::from(self.nthreads)
    }

    /// The timed calls of each case.
    pub fn calls(&self) -> u64 {
        u64::from(self.iters) * u64::from(self.agg_iters) * u64::from(self.cudagraph.max(1))
    }

    /// Whether the ranks meet between iterations.
    pub fn has_barriers(&self) -> bool {
        matches!(self.blocking, 1 | 3)
    }

    pub fn settings(&self) -> Settings {
        let Self {
            minbytes,
            maxbytes,
            stepbytes,
            stepfactor,
            warmup_iters,
            iters,
            agg_iters,
            check,
            cudagraph,
            blocking,
            ..
        } = *self;
        let (nthreads, ngpus, parallel_init) =
            (self.nthreads.into(), self.ngpus.into(), self.parallel_init > 0);
        Settings {
            nthreads,
            ngpus,
            minbytes,
            maxbytes,
            stepbytes,
            stepfactor,
            warmup_iters,
            iters,
            agg_iters,
            check,
            cudagraph,
            blocking,
            parallel_init,
            timestamps: self.report_timestamps > 0,
            unalign: self.unalign,
            columns: Columns {
                cputime: self.report_cputime > 0,
                skipped: (self.per_iter_timing > 0).then_some(self.per_iter_skip as usize),
                premultiplied: self.is_premultiplied(),
                hypercube: self.is_hypercube(),
            },
        }
    }
}
