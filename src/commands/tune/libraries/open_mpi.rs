//! Open MPI 4 and 5: the algorithms of its `tuned` component, and that component's rules file.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use super::{
    Candidate, Library, Rule, RulesFile, Variables, Written, commutative_only, mpi_name, output, tool,
    variables,
};
use crate::model::{Collective, Result};

/// The rules file numbers the collectives in this order.
const NUMBERED: [&str; 16] = [
    "allgather",
    "allgatherv",
    "allreduce",
    "alltoall",
    "alltoallv",
    "alltoallw",
    "barrier",
    "bcast",
    "exscan",
    "gather",
    "gatherv",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_block",
    "scan",
    "scatter",
];
/// A forced algorithm takes this fan-out, and a rule must state it to be the same algorithm.
const FAN_OUT: u32 = 4;

pub struct OpenMpi {
    /// What `ompi_info --parsable` says of the component's parameters.
    pub parameters: String,
    /// Whether the `han` component would take the collectives, and leave `tuned` only their parts.
    pub han_outranks: bool,
}

impl OpenMpi {
    pub fn ask(library: &Path, han_outranks: bool) -> Result<Self> {
        let arguments = ["--param", "coll", "tuned", "--level", "9", "--parsable"];
        Ok(Self {
            parameters: output(Command::new(tool(library, "ompi_info")?).args(arguments))?,
            han_outranks,
        })
    }

    fn required(&self) -> Variables {
        let mut required = variables([("OMPI_MCA_coll_tuned_use_dynamic_rules", "1")]);
        if self.han_outranks {
            required.extend(variables([("OMPI_MCA_coll_han_priority", "0")]));
        }
        required
    }
}

impl Library for OpenMpi {
    fn candidates(&self, collective: Collective) -> Vec<Candidate> {
        let Some(parameter) = mpi_name(collective).map(|name| format!("coll_tuned_{name}_algorithm")) else {
            return Vec::new();
        };
        let prefix = format!("mca:coll:tuned:param:{parameter}:enumerator:value:");
        let listed = self.parameters.lines().filter_map(|line| line.strip_prefix(&prefix)?.split_once(':'));
        let candidate = |(id, name): (&str, &str)| Candidate {
            name: name.to_owned(),
            id: id.to_owned(),
            variables: [self.required(), variables([(&format!("OMPI_MCA_{parameter}"), id)])].concat(),
        };
        listed.filter(|&(id, _)| id != "0").map(candidate).collect()
    }

    fn has_ranges(&self) -> bool {
        true
    }

    /// Each entry holds from its rank count or size up to the next entry's, and the first block also
    /// holds below. So entries of algorithm 0, the built-in choice, fence in what was measured.
    fn write(&self, rules: &[Rule]) -> Written {
        let built_in = || BTreeMap::from([(0, None)]);
        let mut collectives = BTreeMap::new();
        for rule in rules {
            let Some(number) = NUMBERED.iter().position(|&name| Some(name) == mpi_name(rule.collective))
            else {
                continue;
            };
            let blocks = collectives.entry(number).or_insert_with(|| BTreeMap::from([(1, built_in())]));
            blocks.entry(rule.ranks + 1).or_insert_with(built_in);
            let sizes = blocks.entry(rule.ranks).or_insert_with(built_in);
            sizes.insert(*rule.bytes.start(), Some(&rule.candidate));
            sizes.insert(rule.bytes.end() + 1, None);
        }
        let mut text = format!("{} # collectives\n", collectives.len());
        for (number, blocks) in collectives {
            let _ = writeln!(text, "{number} # {}\n{} # rank counts", NUMBERED[number], blocks.len());
            for (ranks, sizes) in blocks {
                let _ = writeln!(
                    text,
                    "{ranks} # ranks and up\n{} # sizes: from bytes, algorithm, fan-out, segment bytes",
                    sizes.len()
                );
                for (bytes, candidate) in sizes {
                    let _ = match candidate {
                        Some(Candidate { id, name, .. }) => {
                            writeln!(text, "{bytes} {id} {FAN_OUT} 0 # {name}")
                        }
                        None => writeln!(text, "{bytes} 0 0 0 # the built-in choice"),
                    };
                }
            }
        }
        let file =
            RulesFile { name: "openmpi.rules", variable: "OMPI_MCA_coll_tuned_dynamic_rules_filename", text };
        Written { variables: self.required(), file: Some(file) }
    }

    fn caveats(&self, rules: &[Rule]) -> Vec<&'static str> {
        let han = "The rules need the han component off, which also changes the collectives and sizes that were not measured.";
        let caveats = [
            commutative_only(rules),
            Some("The rules file must have the same path on every host."),
            self.han_outranks.then_some(han),
        ];
        caveats.into_iter().flatten().collect()
    }
}
