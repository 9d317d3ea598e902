//! UCC: the algorithms of its UCX transport layer, and that layer's tune string.

use std::path::Path;
use std::process::Command;

use super::{Candidate, Library, Rule, Written, mpi_name, output, tool, variables};
use crate::model::{Collective, Result};

const VARIABLE: &str = "UCC_TL_UCP_TUNE";

/// This is for a DPU. Elsewhere UCC quietly runs another algorithm, whose speed would be put down to it.
const NEEDS_DPU: &str = "sliding_window";

pub struct Ucc {
    /// What `ucc_info -A` prints.
    pub algorithms: String,
}

fn name(collective: Collective) -> Option<&'static str> {
    // collbench's scatter is UCC's scatterv, which has one algorithm.
    mpi_name(collective)
        .filter(|_| collective != Collective::Scatter)
        .map(|name| name.trim_end_matches("_block"))
}

impl Ucc {
    pub fn ask(library: &Path) -> Result<Self> {
        Ok(Self { algorithms: output(Command::new(tool(library, "ucc_info")?).arg("-A"))? })
    }
}

impl Library for Ucc {
    fn candidates(&self, collective: Collective) -> Vec<Candidate> {
        let Some(call) = name(collective) else { return Vec::new() };
        let layer = self.algorithms.split("tl/ucp algorithms:").nth(1).unwrap_or_default().lines();
        let listed = layer.skip_while(|line| !line.trim().eq_ignore_ascii_case(call)).skip(1);
        // The highest score also puts this layer before any other that has the collective.
        let candidate = |id: &str| Candidate {
            name: id.to_owned(),
            id: id.to_owned(),
            variables: variables([(VARIABLE, &format!("{call}:inf:@{id}"))]),
        };
        let ids = listed.map_while(|line| line.split(" : ").nth(1)).map(str::trim);
        ids.filter(|&id| id != NEEDS_DPU).map(candidate).collect()
    }

    fn has_ranges(&self) -> bool {
        true
    }

    fn write(&self, rules: &[Rule]) -> Written {
        let token = |rule: &Rule| {
            // UCC sizes a reduce_scatter by its output, and leaves out the end of a range.
            let bytes = if rule.collective == Collective::ReduceScatter {
                rule.share_bytes()
            } else {
                rule.bytes.clone()
            };
            let (call, ranks, id) = (name(rule.collective)?, rule.ranks, &rule.candidate.id);
            Some(format!("{call}:{}-{}:[{ranks}]:inf:@{id}", bytes.start(), bytes.end() + 1))
        };
        Written {
            variables: variables([(VARIABLE, &Vec::from_iter(rules.iter().filter_map(token)).join("#"))]),
            file: None,
        }
    }

    fn caveats(&self, _: &[Rule]) -> Vec<&'static str> {
        vec!["Open MPI's mpirun passes UCC_TL_UCP_TUNE on only with -x."]
    }
}
