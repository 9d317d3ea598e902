//! The flags of PARAM's comms.py that collbench has no name of its own for.

use crate::experiment::spec::declare::{count, settings};
use crate::experiment::spec::values::List;

/// A list of counts becomes a matrix with as many rows.
const MOST_SPLITS: usize = 4096;

settings! {
    ParamSettings;
    /// As --size, and it replaces a sweep
    #[arg(long, alias = "sizes", value_name = "LIST", conflicts_with = "size")]
    ss: List<String>,
    /// The elements that every rank sends to each rank, in place of a size
    #[arg(long, visible_alias = "i", value_name = "LIST", conflicts_with_all = ["splits", "skew"])]
    in_split: Counts,
    /// The elements that every rank receives from each rank, in place of a size
    #[arg(long, visible_alias = "o", value_name = "LIST", conflicts_with_all = ["splits", "skew"])]
    out_split: Counts,
    /// Calls made back to back in each iteration
    #[arg(long, alias = "num-coll-per-iteration", value_name = "N", value_parser = count(4096))]
    num_coll: usize = 1,
    /// Capture the iterations in a CUDA graph, and launch it this many times; 0 is off
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16))]
    graph_launches: u16,
    #[arg(long, hide = true)]
    bitwidth: u8,
}

/// Element counts, one for each rank.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Counts(pub Vec<usize>);

impl std::str::FromStr for Counts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let cells = text.split(',').map(str::trim).filter(|cell| !cell.is_empty());
        let counts: Option<Vec<_>> =
            cells.map(|cell| cell.parse().ok().filter(|&count| count <= 1 << 40)).collect();
        let is_usable =
            |counts: &Vec<usize>| counts.len() <= MOST_SPLITS && counts.iter().any(|&count| count > 0);
        counts.filter(is_usable).map(Self).ok_or_else(|| {
            format!("give up to {MOST_SPLITS} element counts from 0 to 2^40, not all 0, as in 100,200")
        })
    }
}
