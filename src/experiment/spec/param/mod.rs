//! What the flags of PARAM's comms.py mean in collbench, and PARAM's defaults.

mod flags;
mod others;

pub use flags::ParamSettings;
pub use others::OtherFlags;

use super::Settings;
use super::values::{List, Ranks};
use crate::measure::{Chosen, Length, Method};
use crate::model::{Collective, Error, Like, Mode, Result, Timing};

const END_BYTES: u64 = 64;
const ITERATIONS: u64 = 5;
const MM_DIM: usize = 100;

/// The spellings that only a command line of PARAM's has.
const SPELLINGS: &[&str] = &[
    "b",
    "e",
    "f",
    "n",
    "w",
    "z",
    "c",
    "i",
    "o",
    "sb",
    "ss",
    "sizes",
    "begin-size",
    "end-size",
    "num_iters",
    "blocking",
    "collectives",
    "data-type",
    "data-types",
    "in-split",
    "out-split",
    "multi-comms",
    "pt2pt",
    "nw-stack",
    "log",
    "log-level",
    "num-coll",
    "bitwidth",
];

/// Whether a command line was written for PARAM.
pub fn is_typed_for_param(arguments: impl Iterator<Item = std::ffi::OsString>) -> bool {
    let is_params =
        |argument: &str| Some(SPELLINGS.contains(&argument.strip_prefix("--")?.split('=').next()?));
    arguments.into_iter().any(|argument| argument.to_str().and_then(is_params) == Some(true))
}

impl Settings {
    /// Turns `--ss` into `--size`, before a config and the flags are merged.
    pub(super) fn with_our_sizes(mut self) -> Self {
        let sweep = &mut self.sweep;
        if let Some(sizes) = self.param.ss.take() {
            (sweep.size, sweep.begin, sweep.end, sweep.factor, sweep.step) =
                (Some(sizes), None, None, None, None);
        }
        self
    }
}

/// Restates PARAM's flags as ours. Returns the notes for the user.
pub fn translate(settings: &mut Settings) -> Result<Vec<String>> {
    let mut notes = settings.other.warnings()?;
    if settings.param.bitwidth.is_some_and(|bits| bits != 32) {
        return Err(Error::usage(
            "PARAM's quantisation (--bitwidth below 32) is not supported; measure a quantised collective with \
             --backend python:FILE and --tolerance, or a narrower --data-type",
        ));
    }
    let is_like = settings.sweep.like == Some(Like::Param);
    if is_like {
        take_defaults(settings);
    }
    let Settings { sweep, param, method, .. } = &mut *settings;
    if sweep.pt2pt.is_some() && sweep.src_ranks.is_some() != sweep.dst_ranks.is_some() {
        sweep.src_ranks.get_or_insert(Ranks(vec![0]));
        sweep.dst_ranks.get_or_insert(Ranks(vec![1]));
    }
    if param.graph_launches > Some(0) {
        method.cuda_graph = Some(true);
    }
    if (param.num_coll() > 1 || param.graph_launches > Some(0)) && sweep.mode_and_timing().0 != Mode::Comms {
        return Err(Error::usage("--num-coll above 1 and --graph-launches apply only without matmuls"));
    }
    if settings.typed_for_param {
        let library = settings
            .job
            .backend
            .iter()
            .flat_map(|names| names.or_all(&[]))
            .find(|name| ["gloo", "nccl"].contains(&name.as_str()));
        notes.extend(library.map(|name| {
            format!("PARAM calls {name} through PyTorch, as --backend torch-{name} does; --backend {name} does not use PyTorch")
        }));
        notes.extend(differing_defaults(settings).filter(|_| !is_like));
    }
    Ok(notes)
}

fn has_splits(settings: &Settings) -> bool {
    settings.param.in_split.is_some() || settings.param.out_split.is_some()
}

fn leaves_out_the_end(settings: &Settings) -> bool {
    let sweep = &settings.sweep;
    sweep.size.is_none() && sweep.end.is_none() && sweep.begin() <= END_BYTES && !has_splits(settings)
}

fn leaves_out_the_shares(settings: &Settings) -> bool {
    let sweep = &settings.sweep;
    sweep.collectives().contains(&Collective::AllToAllV)
        && sweep.skew.is_none()
        && sweep.splits.is_none()
        && !has_splits(settings)
}

/// The timing, the iterations and the window are chosen with those of the other tools, by `Like`.
fn take_defaults(settings: &mut Settings) {
    settings.sweep.collective.get_or_insert(List::Of(vec![Collective::AllReduce]));
    if leaves_out_the_end(settings) {
        settings.sweep.end = Some(END_BYTES);
    }
    if leaves_out_the_shares(settings) {
        settings.sweep.skew = Some(0.0);
    }
    if settings.sweep.mode_and_timing().0 != Mode::Comms {
        settings.sweep.mm_dim.get_or_insert(vec![MM_DIM]);
    }
}

fn differing_defaults(settings: &Settings) -> Option<String> {
    let Settings { sweep, method, .. } = settings;
    let (mode, _) = sweep.mode_and_timing();
    let is_pt2pt = sweep.pt2pt.is_some();
    let differences = [
        (sweep.collective.is_none() && !is_pt2pt, "all_to_all, not all_reduce"),
        (leaves_out_the_end(settings), "one size, not a sweep up to --e 64"),
        (sweep.timing.is_none() && sweep.blocking.is_none(), "--z 1, not --z 0"),
        (!method.has_length(), "--n 100, not --n 5"),
        (leaves_out_the_shares(settings), "uneven shares in all_to_allv, not equal ones"),
        (mode != Mode::Comms && sweep.mm_dim.is_none(), "--mm-dim 1000, not --mm-dim 100"),
        (
            is_pt2pt && sweep.window.is_none(),
            "only the latency of --pt2pt, not its bandwidth with --window 100",
        ),
    ];
    let listed =
        Vec::from_iter(differences.iter().filter(|(differs, _)| *differs).map(|(_, text)| *text)).join("; ");
    (!listed.is_empty()).then(|| {
        format!("unlike PARAM, this run defaults to {listed}. Add --like param for PARAM's defaults")
    })
}

impl ParamSettings {
    /// Several calls between two barriers are a burst, which only pipelined timing has.
    pub(super) fn timing(&self, asked: Timing) -> Timing {
        if self.num_coll() > 1 || self.graph_launches > Some(0) { Timing::Pipelined } else { asked }
    }

    /// PARAM's iteration may hold several calls, and ours is always one. Returns a note that says so.
    pub(super) fn count_calls(&self, method: &mut Method, asked: Timing) -> Option<String> {
        let (calls, launches) = (self.num_coll() as u64, self.graph_launches.filter(|&count| count > 0));
        if calls == 1 && launches.is_none() {
            return None;
        }
        let chosen = &mut method.like.chosen_by_like;
        if chosen.contains(&Chosen::Iters) {
            method.length = Length::Iterations(ITERATIONS);
        }
        let is_isolated = asked == Timing::Isolated && !chosen.contains(&Chosen::Timing);
        chosen.retain(|&setting| setting == Chosen::Warmup);
        method.longest_burst = is_isolated.then_some(calls);
        if let Length::Iterations(iterations) = &mut method.length {
            // A graph holds every iteration once.
            method.longest_burst = launches.map(|_| *iterations).or(method.longest_burst);
            *iterations = (*iterations).saturating_mul(launches.map_or(calls, u64::from)).min(1 << 40);
        }
        let burst = method.longest_burst.map_or(String::new(), |calls| format!(" in bursts of {calls}"));
        Some(format!("each call counts as an iteration, so this is pipelined timing{burst}"))
    }
}
