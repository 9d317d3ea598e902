//! The settings of `run` alone: which collectives and sizes, and the matmuls between them.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::value_parser;

use super::declare::{CASES, METHOD, OUTPUT, count, settings};
use super::values::{List, Ranks, parse_bytes_or_zero, parse_fraction};
use crate::model::Case;
use crate::model::{
    Collective, DType, Error, Grouping, Like, MOST_EXPERTS, Matmul, MatmulType, Mode, ReduceOp, Result,
    Timing, named_enum, parse_bytes, parse_expert_skew,
};

named_enum! {
    Placements as "placement" { In = "in", Out = "out", Both = "both" }
}

const MATMUL: &str = "Matmuls";

settings! {
    SweepSettings;
    /// all_reduce, reduce, broadcast, all_gather, reduce_scatter, gather, scatter, all_to_all,
    /// all_to_allv, barrier, sendrecv, pingpong, incast, multicast, or all of those; stream
    #[arg(long, alias = "collectives", value_name = "LIST", help_heading = CASES)]
    collective: List<Collective> = List::Of(vec![Collective::AllToAll]),
    /// Names (small, medium, large), or bytes with an optional K, M or G [default: small]
    #[arg(long, value_name = "LIST", help_heading = CASES, allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["begin", "end", "factor", "step"])]
    size: List<String>,
    /// First size of a sweep
    #[arg(short, long, aliases = ["b", "begin-size"], value_name = "BYTES", value_parser = parse_bytes_or_zero, help_heading = CASES)]
    begin: u64 = 8,
    /// Last size of a sweep
    #[arg(short, long, aliases = ["e", "end-size"], value_name = "BYTES", value_parser = parse_bytes, help_heading = CASES)]
    end: u64,
    /// Ratio between the sizes of a sweep
    #[arg(short, long, alias = "f", value_name = "N", value_parser = value_parser!(u64).range(2..), help_heading = CASES)]
    factor: u64 = 2,
    /// Add this between the sizes of a sweep, in place of --factor; 0 is off
    #[arg(long, alias = "sb", value_name = "BYTES", value_parser = parse_bytes_or_zero, help_heading = CASES)]
    step: u64,
    /// float16, bfloat16, float32, float64, int8, uint8, int32, uint32, int64, uint64, float8_e4m3,
    /// float8_e5m2, or all
    #[arg(long, aliases = ["data-type", "data-types"], value_name = "LIST", help_heading = CASES)]
    dtype: List<DType> = List::Of(vec![DType::Float32]),
    /// sum, prod, min, max, avg, or all
    #[arg(long, value_name = "LIST", help_heading = CASES)]
    op: List<ReduceOp> = List::Of(vec![ReduceOp::Sum]),
    /// Ranks within the group, or all
    #[arg(long, value_name = "LIST", help_heading = CASES)]
    root: List<usize> = List::Of(vec![0]),
    /// in, out or both [default: in for all_reduce, reduce and broadcast, else out]
    #[arg(long, help_heading = CASES)]
    placement: Placements,
    /// Run side by side in groups of N consecutive ranks
    #[arg(long, value_name = "N", value_parser = count(1 << 30), conflicts_with = "group_stride", help_heading = CASES)]
    group_size: usize,
    /// Run side by side in N groups, each of every Nth rank
    #[arg(long, alias = "multi-comms", value_name = "N", value_parser = count(1 << 30), help_heading = CASES)]
    group_stride: usize,
    /// Measure each of these groupings in turn: world, size:N, stride:N or size:N/stride:N
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with_all = ["group_size", "group_stride"], help_heading = CASES)]
    groups: Vec<Grouping>,
    /// How uneven all_to_allv's shares are, from 0 to 1
    #[arg(long, value_parser = parse_fraction, conflicts_with = "splits", help_heading = CASES)]
    skew: f64 = 0.5,
    /// all_to_allv routes tokens, and its busiest expert gets this many times the mean; the size is what each rank sends
    #[arg(long, value_name = "FACTOR", value_parser = parse_expert_skew, conflicts_with_all = ["skew", "splits"], help_heading = CASES)]
    expert_skew: f64,
    /// Experts that --expert-skew deals to the ranks [default: one for each]
    #[arg(long, value_name = "N", value_parser = count(MOST_EXPERTS as u64), help_heading = CASES)]
    experts: usize,
    /// Experts that each token visits
    #[arg(long, value_name = "N", value_parser = count(MOST_EXPERTS as u64), help_heading = CASES)]
    top_k: usize = 1,
    /// Bytes in a token, which give the tokens a second [default: one element]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes, help_heading = CASES)]
    token_size: u64,
    /// Seed of the skew
    #[arg(long, value_name = "N", help_heading = CASES)]
    seed: u64 = 0,
    /// all_to_allv's element counts, in place of its size: a row per sender, a column per receiver
    #[arg(long, value_name = "FILE", help_heading = CASES)]
    splits: PathBuf,
    /// Senders of an incast, pingpong, sendrecv or stream: a,b,c or first:last
    #[arg(long, value_name = "RANKS", help_heading = CASES)]
    src_ranks: Ranks,
    /// Receivers of a multicast, pingpong, sendrecv or stream
    #[arg(long, value_name = "RANKS", help_heading = CASES)]
    dst_ranks: Ranks,
    /// Messages in flight between each pair of a stream
    #[arg(long, value_name = "N", value_parser = count(4096), help_heading = CASES)]
    window: usize = Case::USUAL_WINDOW,
    /// Follow the method of imb, osu or param, so that results line up with theirs; other flags override it
    #[arg(long, value_name = "TOOL", help_heading = METHOD)]
    like: Like,
    /// isolated (an untimed barrier before each iteration) or pipelined
    #[arg(long, help_heading = METHOD)]
    timing: Timing = Timing::Isolated,
    /// comms, comms-compute (each collective, then the matmuls), overlap or compute
    #[arg(long, help_heading = MATMUL)]
    mode: Mode = Mode::Comms,
    /// Matmuls per collective; selects comms-compute unless --mode is given
    #[arg(long, alias = "num-compute-per-iteration", value_name = "N", value_parser = count(1_000_000), help_heading = MATMUL)]
    num_compute: usize = 100,
    /// Side of the square matrices, or M K N for M x K times K x N; selects comms-compute likewise [default: 1000]
    #[arg(long, alias = "comp-dim", value_name = "N", value_parser = count(1 << 20), help_heading = MATMUL)]
    #[arg(num_args = 1..=3, value_delimiter = ',', action = clap::ArgAction::Set)]
    mm_dim: Vec<usize>,
    /// float32, or on a GPU tf32, float16 or bfloat16
    #[arg(long, alias = "comp-data-type", value_name = "TYPE", help_heading = MATMUL)]
    mm_dtype: MatmulType = MatmulType::Float32,
    /// Save the FB5 log; a folder gets one file per case
    #[arg(long, value_name = "PATH", help_heading = OUTPUT)]
    fb5logger: PathBuf,
    /// 1 is isolated timing; 0 is pipelined, or overlap with --mode comms-compute
    #[arg(long = "z", alias = "blocking", value_name = "0|1", value_parser = BoolishValueParser::new(), hide_possible_values = true, conflicts_with = "timing")]
    blocking: bool,
    /// Runs pingpong between --src-ranks and --dst-ranks, and with --window a stream one way and both ways
    #[arg(long, value_name = "FORM", value_parser = ["one2one", "pairwise"])]
    pt2pt: String,
    #[arg(long, hide = true, value_parser = ["gemm"])]
    kernel: String,
    #[arg(long, hide = true, value_parser = ["pytorch-dist"])]
    nw_stack: String,
    #[arg(long, alias = "log-level", hide = true)]
    log: String,
}

impl SweepSettings {
    pub fn is_range(&self) -> bool {
        self.begin.or(self.end).or(self.factor).or(self.step).is_some()
    }

    pub(super) fn collectives(&self) -> Vec<Collective> {
        if self.pt2pt.is_some() {
            let has_window = self.window.is_some() || self.like == Some(Like::Param);
            [Collective::PingPong].into_iter().chain(has_window.then_some(Collective::Stream)).collect()
        } else {
            self.collective().or_all(Collective::USUAL)
        }
    }

    pub(super) fn asks_for_matmuls(&self) -> bool {
        self.num_compute.is_some() || self.mm_dim.is_some() || self.mm_dtype.is_some()
    }

    pub(super) fn matmul(&self) -> Result<Matmul> {
        match *self.mm_dim.as_deref().unwrap_or(&[1000]) {
            [side] => Ok(Matmul::square(side, self.mm_dtype())),
            [m, k, n] => Ok(Matmul { m, n, k, dtype: self.mm_dtype() }),
            _ => Err(Error::usage("give --mm-dim one side, or three: M K N")),
        }
    }

    /// PARAM's `--z 0` chooses a mode where there are matmuls, and a timing where there are none.
    pub(super) fn mode_and_timing(&self) -> (Mode, Timing) {
        let mode =
            if self.mode.is_none() && self.asks_for_matmuls() { Mode::CommsCompute } else { self.mode() };
        match (self.blocking, mode) {
            (Some(false), Mode::CommsCompute) => (Mode::Overlap, self.timing()),
            (Some(false), _) => (mode, Timing::Pipelined),
            _ => (mode, self.timing()),
        }
    }
}
