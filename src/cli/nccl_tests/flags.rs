//! nccl-tests' flags, variables and program names.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::backend::BackendKind;
use crate::experiment::spec::{List, parse_bytes_or_zero};
use crate::job::launcher::LaunchFlags;
use crate::model::{Collective, DType, DeviceKind, Error, Grouping, ReduceOp, Result, parse_bytes};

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
    ("sendrecv", Collective::SendRecv),
];

fn parse_program(text: &str) -> Result<(&'static str, Collective), String> {
    let collective = text.trim_end_matches("_perf").parse().ok();
    PROGRAMS.iter().copied().find(|&(_, each)| Some(each) == collective).ok_or_else(|| {
        let names: Vec<_> = PROGRAMS.iter().map(|(name, _)| *name).collect();
        format!("choose from {}; `collbench run` has the other collectives", names.join(", "))
    })
}

#[derive(Debug, clap::Args)]
#[command(rename_all = "snake_case", args_override_self = true, allow_negative_numbers = true)]
pub struct Flags {
    /// all_reduce, reduce, broadcast, all_gather, reduce_scatter, gather, scatter, alltoall or sendrecv
    #[arg(value_parser = parse_program, value_name = "COLLECTIVE")]
    pub program: (&'static str, Collective),
    #[arg(short = 'b', long, default_value = "32M", value_parser = parse_bytes_or_zero)]
    pub minbytes: u64,
    #[arg(short = 'e', long, default_value = "32M", value_parser = parse_bytes_or_zero)]
    pub maxbytes: u64,
    #[arg(short = 'i', long, default_value = "1M", value_parser = parse_bytes)]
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
    #[arg(short = 'w', long, default_value_t = 1)]
    pub warmup_iters: u32,
    /// Times to run the whole sweep
    #[arg(short = 'N', long, default_value_t = 1)]
    pub run_cycles: usize,
    #[arg(short = 'd', long, default_value = "float")]
    pub datatype: List<DType>,
    #[arg(short = 'o', long, default_value = "sum")]
    pub op: List<ReduceOp>,
    #[arg(short = 'r', long, default_value = "0")]
    pub root: List<usize>,
    /// 0 turns validation off
    #[arg(short = 'c', long, default_value_t = 1)]
    pub check: u32,
    /// 0: back to back. 3: an untimed barrier between iterations
    #[arg(short = 'z', long, default_value_t = 0)]
    pub blocking: u32,
    /// Across ranks: 0 rank 0, 1 mean, 2 min, 3 max
    #[arg(short = 'a', long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(0..=3))]
    pub average: u8,
    /// Seconds without progress; 0 means 60, not for ever
    #[arg(short = 'T', long, default_value_t = 0)]
    pub timeout: u32,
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
    'm' agg_iters = "1", 'G' cudagraph = "0", 'I' per_iter_timing = "0", 'K' per_iter_skip = "0",
    'J' output_file = "", 'C' report_cputime = "0", 'S' report_timestamps = "0", 'M' memory = "0",
    'R' local_register = "0", 'u' unalign = "0", 'y' stream_null = "0", 'D' device_implementation = "0",
    'V' device_cta_count = "16", 'x' cta_policy = "",
}

impl Flags {
    pub fn refuse_unsupported(&self) -> Result<()> {
        let refusal = if let Some(flag) = self.unsupported.first_used() {
            format!(
                "{flag} is not supported; drop it, or see `collbench run --help` for --json, --cuda-graph and percentiles"
            )
        } else if !matches!(self.blocking, 0 | 3) {
            format!(
                "-z (--blocking) {} is not supported; use -z 0, or -z 3 to wait after each iteration",
                self.blocking
            )
        } else if self.run_cycles == 0 {
            "-N (--run_cycles) 0 is not supported; give a count, or use `collbench run --duration`".to_owned()
        } else if self.minbytes > self.maxbytes {
            format!("-b {} is above -e {}; give both ends of the sweep", self.minbytes, self.maxbytes)
        } else if variable("NCCL_TESTS_DEVICE").is_some() {
            "NCCL_TESTS_DEVICE is not supported; choose GPUs with CUDA_VISIBLE_DEVICES".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::usage(refusal))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// NCCL_TESTS_MIN_BW, in GB/s.
pub fn least_bandwidth() -> Result<Option<f64>> {
    let parse = |text: String| {
        let bandwidth = text.trim().parse().ok().filter(|bandwidth: &f64| bandwidth.is_finite());
        bandwidth
            .ok_or_else(|| Error::usage(format!("NCCL_TESTS_MIN_BW must be a number of GB/s, not {text:?}")))
    };
    variable("NCCL_TESTS_MIN_BW").map(parse).transpose()
}

/// NCCL_TESTS_SPLIT, or the older NCCL_TESTS_SPLIT_MASK in the same form.
pub fn split() -> Option<String> {
    let mask = variable("NCCL_TESTS_SPLIT_MASK")
        .map(|mask| format!("AND 0x{}", mask.trim().trim_start_matches("0x")));
    mask.or_else(|| variable("NCCL_TESTS_SPLIT"))
}

/// The grouping that puts together the ranks to which `split` gives one colour.
pub fn grouping(split: &str, world_size: usize) -> Result<Grouping> {
    let refuse = |cause: &str| Error::usage(format!("NCCL_TESTS_SPLIT={split:?} {cause}"));
    let lower = split.trim().to_ascii_lowercase();
    let (operator, operand) = lower.split_at(lower.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
    let operand = match (operand.strip_prefix("0x"), operand.strip_prefix("0b")) {
        (Some(hex), _) => usize::from_str_radix(hex, 16),
        (_, Some(binary)) => usize::from_str_radix(binary, 2),
        _ => operand.parse(),
    };
    let colour: fn(usize, usize) -> usize = match (operator.trim(), &operand) {
        ("and" | "&", Ok(_)) => |rank, operand| rank & operand,
        ("or" | "|", Ok(_)) => |rank, operand| rank | operand,
        ("mod" | "%", Ok(1..)) => |rank, operand| rank % operand,
        ("div" | "/", Ok(1..)) => |rank, operand| rank / operand,
        _ => return Err(refuse("must be AND, OR, MOD or DIV and a number")),
    };
    let operand = operand.unwrap_or_default();
    let mut group_of_colour = HashMap::new();
    let mut group_of = |rank| {
        let next = group_of_colour.len();
        *group_of_colour.entry(colour(rank, operand)).or_insert(next)
    };
    let groups: Vec<usize> = (0..world_size).map(&mut group_of).collect();
    let count = group_of_colour.len();
    let fits = |grouping: &Grouping| {
        grouping.ranks_per_group(world_size).is_ok()
            && (0..world_size).all(|rank| grouping.group_of(rank) == groups[rank])
    };
    [Grouping::World, Grouping::Size(world_size / count), Grouping::Stride(count)]
        .into_iter()
        .find(fits)
        .ok_or_else(|| refuse("must make equal groups of consecutive or evenly spaced ranks"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_become_sizes_or_strides() {
        for (split, expected) in [
            ("AND 0x7", Grouping::Stride(8)),
            ("MOD 8", Grouping::Stride(8)),
            ("OR 0b111", Grouping::Size(8)),
            ("/4", Grouping::Size(4)),
            ("AND 0", Grouping::World),
        ] {
            assert_eq!(grouping(split, 16), Ok(expected), "{split}");
        }
        for split in ["AND 2", "MOD 3", "DIV 0", "XOR 1", "MOD", "é"] {
            assert!(grouping(split, 16).is_err(), "{split}");
        }
    }
}
