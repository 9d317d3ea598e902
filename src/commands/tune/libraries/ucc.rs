//! UCC: the algorithms of its UCX transport layer, and that layer's tune string.

use std::path::Path;
use std::process::Command;

use super::{Candidate, Library, Rule, Written, mpi_name, output, tool, variables};
use crate::model::{Collective, DeviceKind, Result};

const VARIABLE: &str = "UCC_TL_UCP_TUNE";

/// This is for a DPU. Elsewhere UCC quietly runs another algorithm, whose speed would be put down to it.
const NEEDS_DPU: &str = "sliding_window";

pub struct Ucc {
    /// What `ucc_info -A` prints.
    pub algorithms: String,
    /// UCC's name for the memory that was measured. A rule without one would take GPU buffers from faster layers.
    pub memory: &'static str,
    /// Whether reduce_scatter is measured in place.
    pub is_in_place: bool,
}

fn name(collective: Collective) -> Option<&'static str> {
    // collbench's scatter is UCC's scatterv, which has one algorithm.
    mpi_name(collective)
        .filter(|_| collective != Collective::Scatter)
        .map(|name| name.trim_end_matches("_block"))
}

impl Ucc {
    pub fn ask(library: &Path, device: DeviceKind, is_in_place: bool) -> Result<Self> {
        let algorithms = output(Command::new(tool(library, "ucc_info")?).arg("-A"))?;
        Ok(Self { algorithms, memory: if device == DeviceKind::Cpu { "host" } else { "cuda" }, is_in_place })
    }

    fn write_for(&self, memory: &str, rules: &[Rule]) -> Written {
        let tokens = |rule: &Rule| {
            let (first, last) = rule.rank_counts().into_inner();
            // UCC sizes a reduce_scatter by its output, which in place is the whole buffer.
            let is_divided = rule.collective == Collective::ReduceScatter && !self.is_in_place;
            let parts = match is_divided {
                false if first < last => vec![(format!("{first}-{last}"), 1)],
                false => vec![(first.to_string(), 1)],
                true => rule.rank_counts().map(|ranks| (ranks.to_string(), ranks as u64)).collect(),
            };
            let token = |(ranks, shares): (String, u64)| {
                // It leaves out the end of a range.
                let (start, end) = (rule.bytes.start().div_ceil(shares), rule.bytes.end() / shares + 1);
                let (call, id) = (name(rule.collective)?, &rule.candidate.id);
                (start < end).then(|| format!("{call}:{start}-{end}:{memory}:[{ranks}]:inf:@{id}"))
            };
            Vec::from_iter(parts.into_iter().filter_map(token))
        };
        Written::of(variables([(VARIABLE, &Vec::from_iter(rules.iter().flat_map(tokens)).join("#"))]))
    }
}

impl Library for Ucc {
    fn candidates(&self, collective: Collective) -> Vec<Candidate> {
        let Some(call) = name(collective) else { return Vec::new() };
        let layer = self.algorithms.split("tl/ucp algorithms:").nth(1).unwrap_or_default().lines();
        let listed = layer.skip_while(|line| !line.trim().eq_ignore_ascii_case(call)).skip(1);
        // The highest score also puts this layer before any other that has the collective.
        let candidate = |id: &str| {
            Candidate::new(id, id, variables([(VARIABLE, &format!("{call}:{}:inf:@{id}", self.memory))]))
        };
        let ids = listed.map_while(|line| line.split(" : ").nth(1)).map(str::trim);
        ids.filter(|&id| id != NEEDS_DPU).map(candidate).collect()
    }

    fn confines(&self, _: Collective) -> bool {
        true
    }

    /// A reduce_scatter of the other placement follows the rule at other sizes.
    fn other_sizes_under(&self, rule: &Rule) -> Vec<u64> {
        let other = |bytes: &u64| {
            if self.is_in_place { bytes * rule.ranks as u64 } else { bytes / rule.ranks as u64 }
        };
        let ends = [rule.bytes.start(), rule.bytes.end()].into_iter();
        ends.filter(|_| rule.collective == Collective::ReduceScatter).map(other).collect()
    }

    fn write(&self, rules: &[Rule]) -> Written {
        self.write_for(self.memory, rules)
    }

    fn write_for_host_memory(&self, rules: &[Rule]) -> Written {
        self.write_for("host", rules)
    }
}
