//! The settings of `run`. A config file's keys are these flags' names, read by the same parser.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use clap::value_parser;

use super::values::{List, Ranks, parse_bytes_or_zero, parse_delay, parse_duration, parse_fraction};
use crate::measure::Delay;
use crate::model::{
    Buffers, Collective, DType, DeviceKind, MatmulType, Mode, ReduceOp, Timing, named_enum, parse_bytes,
};
use crate::results::render::Format;

named_enum! {
    Placements as "placement" { In = "in", Out = "out", Both = "both" }
}

const CASES: &str = "What to measure";
const METHOD: &str = "How to measure";
const MATMUL: &str = "Matmuls";
const OUTPUT: &str = "Output";
const PARAM: &str = "PARAM's flags (also --b --e --f --n --w --data-type --ss --tag)";

fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

/// Declares the struct and its merge from one list of fields.
macro_rules! settings {
    ($($(#[$meta:meta])* $field:ident: Option<$type:ty>,)+) => {
        #[derive(Clone, Debug, Default, clap::Args)]
        #[command(allow_negative_numbers = true)]
        pub struct Settings {
            $($(#[$meta])* pub $field: Option<$type>,)+
        }

        impl Settings {
            fn or(self, fallback: Self) -> Self {
                Self { $($field: self.$field.or(fallback.$field),)+ }
            }
        }
    };
}

settings! {
    /// nccl, gloo, mpi, ucc, xla, torch-gloo, torch-nccl, tcp, shm [default: auto, which is nccl
    /// with a GPU and otherwise gloo]
    #[arg(long, value_name = "LIST", help_heading = CASES)]
    backend: Option<List<String>>,
    /// all_reduce, reduce, broadcast, all_gather, reduce_scatter, gather, scatter, all_to_all,
    /// all_to_allv, barrier, sendrecv, pingpong, incast, multicast, or all [default: all_to_all]
    #[arg(long, value_name = "LIST", help_heading = CASES)]
    collective: Option<List<Collective>>,
    /// Names (small, medium, large), or bytes with an optional K, M or G [default: small]
    #[arg(long, alias = "ss", value_name = "LIST", help_heading = CASES, allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["begin", "end", "factor", "step"])]
    size: Option<List<String>>,
    /// First size of a sweep [default: 8]
    #[arg(short, long, alias = "b", value_name = "BYTES", value_parser = parse_bytes, help_heading = CASES)]
    begin: Option<u64>,
    /// Last size of a sweep
    #[arg(short, long, alias = "e", value_name = "BYTES", value_parser = parse_bytes, help_heading = CASES)]
    end: Option<u64>,
    /// Ratio between the sizes of a sweep [default: 2]
    #[arg(short, long, alias = "f", value_name = "N", value_parser = value_parser!(u64).range(2..), help_heading = CASES)]
    factor: Option<u64>,
    /// Add this between the sizes of a sweep, in place of --factor; 0 is off
    #[arg(long, alias = "sb", value_name = "BYTES", value_parser = parse_bytes_or_zero, help_heading = CASES)]
    step: Option<u64>,
    /// float16, bfloat16, float32, float64, int8, uint8, int32, uint32, int64, uint64, float8_e4m3,
    /// float8_e5m2, or all [default: float32]
    #[arg(long, aliases = ["data-type", "data-types"], value_name = "LIST", help_heading = CASES)]
    dtype: Option<List<DType>>,
    /// sum, prod, min, max, avg, or all [default: sum]
    #[arg(long, value_name = "LIST", help_heading = CASES)]
    op: Option<List<ReduceOp>>,
    /// Ranks within the group, or all [default: 0]
    #[arg(long, value_name = "LIST", help_heading = CASES)]
    root: Option<List<usize>>,
    /// in, out or both [default: in for all_reduce, reduce and broadcast, else out]
    #[arg(long, help_heading = CASES)]
    placement: Option<Placements>,
    /// cpu or cuda, for a backend that has both
    #[arg(long, help_heading = CASES)]
    device: Option<DeviceKind>,
    /// Run side by side in groups of N consecutive ranks
    #[arg(long, value_name = "N", value_parser = count(1 << 30), conflicts_with = "group_stride", help_heading = CASES)]
    group_size: Option<usize>,
    /// Run side by side in N groups, each of every Nth rank
    #[arg(long, alias = "multi-comms", value_name = "N", value_parser = count(1 << 30), help_heading = CASES)]
    group_stride: Option<usize>,
    /// How uneven all_to_allv's shares are, from 0 to 1 [default: 0.5]
    #[arg(long, value_parser = parse_fraction, conflicts_with = "splits", help_heading = CASES)]
    skew: Option<f64>,
    /// Seed of the skew [default: 0]
    #[arg(long, value_name = "N", help_heading = CASES)]
    seed: Option<u64>,
    /// all_to_allv's element counts, in place of its size: a row per sender, a column per receiver
    #[arg(long, value_name = "FILE", help_heading = CASES)]
    splits: Option<PathBuf>,
    /// Senders of an incast, pingpong or sendrecv: a,b,c or first:last
    #[arg(long, value_name = "RANKS", help_heading = CASES)]
    src_ranks: Option<Ranks>,
    /// Receivers of a multicast, pingpong or sendrecv
    #[arg(long, value_name = "RANKS", help_heading = CASES)]
    dst_ranks: Option<Ranks>,

    /// Timed iterations [default: 100]
    #[arg(long, aliases = ["n", "num-iters"], value_name = "N", value_parser = value_parser!(u64).range(1..=1 << 40), help_heading = METHOD)]
    iters: Option<u64>,
    /// Untimed iterations first [default: 5]
    #[arg(long, aliases = ["w", "warmup-iters"], value_name = "N", value_parser = value_parser!(u64).range(0..=1 << 40), help_heading = METHOD)]
    warmup: Option<u64>,
    /// Measure each case for this long, in place of --iters
    #[arg(long, value_name = "TIME", value_parser = parse_duration, conflicts_with = "iters", help_heading = METHOD)]
    duration: Option<Duration>,
    /// Time between the lines of a --duration run [default: a tenth of it, from 1s to 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = METHOD)]
    interval: Option<Duration>,
    /// isolated (an untimed barrier before each iteration) or pipelined [default: isolated]
    #[arg(long, help_heading = METHOD)]
    timing: Option<Timing>,
    /// hot (reused) or fresh (rewritten, untimed, before each iteration) [default: hot]
    #[arg(long, help_heading = METHOD)]
    buffers: Option<Buffers>,
    /// Check the data before and after the timed iterations [default: true]
    #[arg(long, aliases = ["c", "check"], value_name = "BOOL", value_parser = BoolishValueParser::new(), num_args = 0..=1, default_missing_value = "true", hide_possible_values = true, help_heading = METHOD)]
    validate: Option<bool>,
    /// Force one schedule on the tcp and shm backends
    #[arg(long, value_name = "NAME", help_heading = METHOD)]
    algorithm: Option<String>,
    /// Put the shm backend's buffers in shared memory
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", hide_possible_values = true, help_heading = METHOD)]
    shared_buffers: Option<bool>,
    /// Replay captured NCCL launches
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", hide_possible_values = true, help_heading = METHOD)]
    cuda_graph: Option<bool>,
    /// Make a rank wait after each barrier (so once per pipelined burst), as in 1:200us
    #[arg(long, value_name = "RANK:TIME", value_parser = parse_delay, help_heading = METHOD)]
    inject_delay: Option<Delay>,
    /// Fresh launches, each with its own report in the --json folder [default: 1]
    #[arg(long, value_name = "N", value_parser = count(100_000), help_heading = METHOD)]
    repeat: Option<usize>,
    /// Longest wait without progress [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = METHOD)]
    timeout: Option<Duration>,

    /// comms, comms-compute (each collective, then the matmuls), overlap or compute [default: comms]
    #[arg(long, help_heading = MATMUL)]
    mode: Option<Mode>,
    /// Matmuls per collective; selects comms-compute unless --mode is given [default: 100]
    #[arg(long, value_name = "N", value_parser = count(1_000_000), help_heading = MATMUL)]
    num_compute: Option<usize>,
    /// Side of the square matrices; selects comms-compute likewise [default: 1000]
    #[arg(long, value_name = "N", value_parser = count(1 << 20), help_heading = MATMUL)]
    mm_dim: Option<usize>,
    /// float32, or on a GPU tf32, float16 or bfloat16 [default: float32]
    #[arg(long, value_name = "TYPE", help_heading = MATMUL)]
    mm_dtype: Option<MatmulType>,

    /// Of standard output: table, json, csv, markdown or html [default: table]
    #[arg(long, help_heading = OUTPUT)]
    format: Option<Format>,
    /// Save the report; a folder gets one new file per launch
    #[arg(long, value_name = "PATH", help_heading = OUTPUT)]
    json: Option<PathBuf>,
    /// Save the FB5 log; a folder gets one file per case
    #[arg(long, value_name = "PATH", help_heading = OUTPUT)]
    fb5logger: Option<PathBuf>,
    /// Also save every rank's raw times
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", hide_possible_values = true, help_heading = OUTPUT)]
    samples: Option<bool>,
    /// Name this run in comparisons
    #[arg(long, alias = "tag", value_name = "TEXT", help_heading = OUTPUT)]
    label: Option<String>,

    /// 1 is isolated timing; 0 is pipelined, or overlap with --mode comms-compute
    #[arg(long = "z", alias = "blocking", value_name = "0|1", value_parser = BoolishValueParser::new(), hide_possible_values = true, conflicts_with = "timing", help_heading = PARAM)]
    blocking: Option<bool>,
    /// Runs pingpong between --src-ranks and --dst-ranks
    #[arg(long, value_name = "FORM", value_parser = ["one2one", "pairwise"], help_heading = PARAM)]
    pt2pt: Option<String>,
    #[arg(long, hide = true, value_parser = ["gemm"])]
    kernel: Option<String>,
    #[arg(long, hide = true, value_parser = ["pytorch-dist"])]
    nw_stack: Option<String>,
    #[arg(long, hide = true)]
    log: Option<String>,
}

impl Settings {
    pub(super) fn is_sweep(&self) -> bool {
        self.begin.or(self.end).or(self.factor).or(self.step).is_some()
    }

    /// These flags over a config file's settings. A flag also drops the settings it is an
    /// alternative to.
    pub(super) fn over(self, mut file: Self) -> Self {
        if self.is_sweep() {
            file.size = None;
        }
        if self.size.is_some() {
            (file.begin, file.end) = (None, None);
        }
        if self.size.is_some() || self.factor.or(self.step).is_some() {
            (file.factor, file.step) = (None, None);
        }
        if self.iters.is_some() || self.duration.is_some() {
            (file.iters, file.duration) = (None, None);
        }
        if self.timing.is_some() || self.blocking.is_some() {
            (file.timing, file.blocking) = (None, None);
        }
        if self.group_size.or(self.group_stride).is_some() {
            (file.group_size, file.group_stride) = (None, None);
        }
        if self.collective.is_some() {
            file.pt2pt = None;
        }
        if self.skew.is_some() {
            file.splits = None;
        }
        self.or(file)
    }
}
