//! Intel MPI: the presets of `I_MPI_ADJUST_*`. Its manual describes ranges of sizes and ranks, but 2021.19 applies
//! a preset outside them too.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use super::{Candidate, Library, mpi_name, output, tool, variables};
use crate::model::{Collective, Result};

pub struct IntelMpi {
    /// The highest preset of each collective.
    pub presets: BTreeMap<Collective, u32>,
}

fn variable(collective: Collective) -> Option<String> {
    mpi_name(collective).map(|name| format!("I_MPI_ADJUST_{}", name.to_ascii_uppercase()))
}

impl IntelMpi {
    pub fn ask(library: &Path) -> Result<Self> {
        let (info, mut presets) = (tool(library, "impi_info")?, BTreeMap::new());
        for (&collective, variable) in
            Collective::ALL.iter().filter_map(|each| Some((each, variable(*each)?)))
        {
            let root = info.ancestors().nth(2).unwrap_or(&info);
            let help = output(Command::new(&info).args(["-v", &variable]).env("I_MPI_ROOT", root))?;
            let highest = help
                .split_once("range: 0-")
                .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
            presets.extend(highest.map(|highest| (collective, highest)));
        }
        Ok(Self { presets })
    }
}

impl Library for IntelMpi {
    fn candidates(&self, collective: Collective) -> Vec<Candidate> {
        let Some((variable, &highest)) = variable(collective).zip(self.presets.get(&collective)) else {
            return Vec::new();
        };
        let candidate =
            |id: String| Candidate::new(&format!("preset {id}"), &id, variables([(&variable, &id)]));
        (1..=highest).map(|id| candidate(id.to_string())).collect()
    }
}
