//! NCCL: `NCCL_ALGO`, `NCCL_PROTO` and the number of channels, none of which has ranges of sizes.

use super::{Candidate, Library, Rule, Written, variables};
use crate::model::{Collective, grouped};

/// From this version each collective has its own list, and a choice that is impossible is an error.
const PER_COLLECTIVE: (u32, u32) = (2, 24);
/// LL128 corrupts data where NCCL would not choose it. Naming it forces it, and so does any list that
/// starts with `^` and leaves it out, so these lists only ever name the other two.
const PROTOCOLS: [&str; 3] = ["LL", "Simple", "LL,Simple"];
const CHANNELS: [&str; 4] = ["4", "8", "16", "32"];

pub struct Nccl {
    pub version: (u32, u32),
}

/// Every algorithm alone and with each list of protocols, and each list alone.
fn combinations(prefix: &str, algorithms: &[&str]) -> Vec<Candidate> {
    let or_none = |names: &[&'_ str]| {
        Vec::from_iter([None].into_iter().chain(names.iter().map(|name| Some(name.to_string()))))
    };
    let mut candidates = Vec::new();
    for (algorithm, protocol) in or_none(algorithms)
        .iter()
        .flat_map(|each| or_none(&PROTOCOLS).into_iter().map(move |protocol| (each.clone(), protocol)))
    {
        let set = Vec::from_iter(
            [("NCCL_ALGO", algorithm), ("NCCL_PROTO", protocol)]
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        let name = Vec::from_iter(set.iter().map(|(_, value)| value.as_str())).join(" with ");
        let variables =
            set.iter().map(|(name, value)| (name.to_string(), format!("{prefix}{value}"))).collect();
        candidates.extend((!set.is_empty()).then(|| Candidate { id: name.clone(), name, variables }));
    }
    candidates
}

impl Library for Nccl {
    fn candidates(&self, collective: Collective) -> Vec<Candidate> {
        let (function, algorithms): (_, &[_]) = match collective {
            _ if self.version < PER_COLLECTIVE => return Vec::new(),
            Collective::AllReduce => {
                ("AllReduce", &["Ring", "Tree", "NVLS", "NVLSTree", "CollnetDirect", "CollnetChain"])
            }
            Collective::AllGather => ("AllGather", &["Ring", "NVLS", "PAT"]),
            Collective::ReduceScatter => ("ReduceScatter", &["Ring", "NVLS", "PAT"]),
            Collective::Broadcast => ("Broadcast", &[]),
            Collective::Reduce => ("Reduce", &[]),
            _ => return Vec::new(),
        };
        // Only the ring and the tree have a choice of protocols.
        let has_choice = |candidate: &Candidate| {
            candidate.variables.len() == 1
                || ["Ring ", "Tree "].iter().any(|name| candidate.name.starts_with(name))
        };
        combinations(&format!("{function}:"), algorithms).into_iter().filter(has_choice).collect()
    }

    fn shared_candidates(&self) -> Vec<Candidate> {
        let channels = CHANNELS.map(|count| Candidate {
            name: format!("{count} channels"),
            id: count.to_owned(),
            variables: variables([("NCCL_MIN_CTAS", count), ("NCCL_MAX_CTAS", count)]),
        });
        let older = (self.version < PER_COLLECTIVE).then(|| combinations("", &["Ring", "Tree"]));
        channels.into_iter().chain(older.into_iter().flatten()).collect()
    }

    fn has_ranges(&self) -> bool {
        false
    }

    fn write(&self, rules: &[Rule]) -> Written {
        let forced = indexmap::IndexSet::<_>::from_iter(
            rules.iter().flat_map(|rule| rule.candidate.variables.iter().cloned()),
        );
        Written {
            variables: grouped(forced).into_iter().map(|(name, lists)| (name, lists.join(";"))).collect(),
            file: None,
        }
    }

    fn caveats(&self, _: &[Rule]) -> Vec<&'static str> {
        vec!["Open MPI's mpirun passes NCCL's variables on only with -x."]
    }
}
