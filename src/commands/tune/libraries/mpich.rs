//! MPICH: the variables that force an algorithm. Its selection file would have to replace the whole
//! built-in tree, so it is not written.

use std::path::Path;

use super::{Candidate, Library, mpi_name, variables};
use crate::model::{Collective, Error, Result};

pub struct Mpich {
    /// The description of each variable that selects an algorithm.
    pub descriptions: Vec<String>,
}

impl Mpich {
    /// `mpivars` cuts the descriptions short and needs a job to run in, so they are read from the library's file.
    pub fn ask(library: &Path) -> Result<Self> {
        let bytes = std::fs::read(library).map_err(|error| {
            Error::failure(format!(
                "cannot read {} on this host, to list its algorithms: {error}",
                library.display()
            ))
        })?;
        let descriptions =
            bytes.split(|&byte| byte == 0).filter(|text| text.starts_with(b"Variable to select "));
        Ok(Self {
            descriptions: descriptions.map(|text| String::from_utf8_lossy(text).into_owned()).collect(),
        })
    }
}

impl Library for Mpich {
    fn candidates(&self, collective: Collective) -> Vec<Candidate> {
        let Some(call) = mpi_name(collective) else { return Vec::new() };
        // The first description is that of an ordinary communicator. Each entry is `NAME - Force ...`, and
        // some versions run the entries together with no line end.
        let start = format!("Variable to select {call} algorithm");
        let description =
            self.descriptions.iter().find(|text| text.starts_with(&start)).map_or("", String::as_str);
        let mut before_each = Vec::from_iter(description.split(" - "));
        before_each.pop();
        let name_of = |text: &str| {
            let word = text.split_whitespace().last()?;
            let ends = ["algorithm", ")", "Tree", "Allgather", "Ring"];
            Some(
                ends.iter()
                    .find_map(|end| word.rsplit_once(end))
                    .map(|(_, name)| name)
                    .unwrap_or(word)
                    .to_owned(),
            )
        };
        let upper = call.to_ascii_uppercase();
        let candidate = |name: String| {
            let forced = variables([
                (&format!("MPIR_CVAR_{upper}_INTRA_ALGORITHM"), &name),
                // Otherwise the device layer chooses first.
                (&format!("MPIR_CVAR_{upper}_DEVICE_COLLECTIVE"), "0"),
            ]);
            Candidate::new(&name, &name, forced)
        };
        before_each.into_iter().filter_map(name_of).filter(|name| name != "auto").map(candidate).collect()
    }
}
