//! nccl-tests' flags and program names.

use std::path::PathBuf;

use super::render::Settings;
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
];

fn parse_program(text: &str) -> Result<(&'static str, Collective), String> {
    let collective = text.trim_end_matches("_perf").parse().ok();
    PROGRAMS.iter().copied().find(|&(_, each)| Some(each) == collective).ok_or_else(|| {
        let names: Vec<_> = PROGRAMS.iter().map(|(name, _)| *name).collect();
        format!("choose from {}; `collbench run` has the other collectives", names.join(", "))
    })
}

/// nccl-tests takes -1 for every root.
fn parse_roots(text: &str) -> Result<List<usize>, String> {
    if text.trim() == "-1" { Ok(List::All) } else { text.parse() }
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
    /// all_reduce, reduce, broadcast, all_gather, reduce_scatter, gather, scatter, alltoall, alltoallv or sendrecv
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
    #[arg(short = 'o', long, default_value = "sum")]
    pub op: List<ReduceOp>,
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
    /// Has no effect without -I
    #[arg(short = 'K', long, default_value_t = 0, hide = true)]
    per_iter_skip: u32,
    /// Ranks are processes, so they always start in parallel
    #[arg(short = 'p', long, default_value_t = 0)]
    parallel_init: u8,
    #[command(flatten)]
    unsupported: Unsupported,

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

/// Declares flags that are accepted only with the value that turns them off.
macro_rules! unsupported {
    ($($short:literal $name:ident = $off:literal),+ $(,)?) => {
        #[derive(Debug, clap::Args)]
        #[command(rename_all = "snake_case")]
        struct Unsupported {
            $(#[arg(short = $short, long, hide = true)] $name: Option<String>),+
        }

        impl Unsupported {
            fn first_used(&self) -> Option<String> {
                let flags = [$(($short, stringify!($name), &self.$name, $off)),+];
                flags.into_iter().find_map(|(short, name, value, off)| {
                    value.as_ref().filter(|value| *value != off).map(|value| format!("-{short} (--{name}) {value}"))
                })
            }
        }
    };
}

unsupported! {
    'I' per_iter_timing = "0", 'C' report_cputime = "0",
    'M' memory = "0", 'u' unalign = "0", 'y' stream_null = "0", 'D' device_implementation = "0",
    'V' device_cta_count = "16",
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
        if self.per_iter_skip > 0 {
            notes.push("-K is ignored without -I".to_owned());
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
        let lacks = |switch| !self.backend.switches.contains(&switch);
        let is_sweep = self.minbytes < self.maxbytes;
        Some(if let Some(flag) = self.unsupported.first_used() {
            format!(
                "{flag} is not supported; drop it, or see `collbench run --help` for percentiles and samples"
            )
        } else if self.cudagraph > 0 && lacks(Switch::CudaGraph) {
            "-G (--cudagraph) applies only to --backend nccl".to_owned()
        } else if self.local_register > 0 && lacks(Switch::Register) {
            "-R (--local_register) applies only to --backend nccl".to_owned()
        } else if self.cta_policy.is_some() && lacks(Switch::Register) {
            "-x (--cta_policy) applies only to --backend nccl".to_owned()
        } else if self.minbytes > self.maxbytes {
            format!("-b {} is above -e {}; give both ends of the sweep", self.minbytes, self.maxbytes)
        } else if is_sweep && self.stepbytes == 0 && self.stepfactor <= 1 {
            "-i (--stepbytes) 0 would never reach -e; give -f 2 as well".to_owned()
        } else {
            return None;
        })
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
        }
    }
}
