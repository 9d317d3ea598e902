//! The files and variables that bring settings to every rank of a job, or else stop it.
//!
//! Ranks that choose different algorithms hang. Open MPI ignores a rules file that it cannot read, and its
//! `mpirun` passes only its own variables to other hosts.

use std::path::Path;

use super::libraries::{Variables, Written, variables};
use crate::model::{Error, Result};

const RULES: &str = "openmpi.rules";
const GUARD: &str = "require-openmpi-rules.sh";
const PARAMETERS: &str = "openmpi.conf";
/// The names of all the files that settings may need.
pub const FILES: [&str; 3] = [RULES, GUARD, PARAMETERS];
pub const RULES_VARIABLE: &str = "OMPI_MCA_coll_tuned_dynamic_rules_filename";

const GUARD_SCRIPT: &str = r#"# mpirun starts each rank through this, so that a host without the rules ends the job instead of hanging it.
if [ ! -r "${0%/*}/openmpi.rules" ]; then
  echo "$(hostname) cannot read ${0%/*}/openmpi.rules, which tuning.env needs on every host" >&2
  exit 1
fi
program=$1
shift
# mpirun also looks for a program in the working folder.
command -v "$program" >/dev/null || program=./$program
exec "$program" "$@"
"#;

#[derive(Default)]
pub struct Delivery {
    /// The ranks must have these.
    pub for_ranks: Variables,
    /// These are for `mpirun`, and do no harm elsewhere.
    pub for_launcher: Variables,
    /// Each file's name and text.
    pub files: Vec<(&'static str, String)>,
}

/// Open MPI splits these paths at spaces and commas, and passes them through a remote shell.
pub fn check_folder(folder: &Path) -> Result<()> {
    let is_plain = |each: char| each.is_alphanumeric() || "/._-+@".contains(each);
    match folder.to_str().is_some_and(|path| path.chars().all(is_plain)) {
        true => Ok(()),
        false => Err(Error::usage(format!(
            "Open MPI cannot read its settings from {}; give --out a path of only letters, digits and . _ - + @",
            folder.display()
        ))),
    }
}

impl Delivery {
    /// The files are to be put in `folder`, which is absolute.
    pub fn new(written: &Written, folder: &Path, uses_open_mpis_launcher: bool) -> Self {
        let path = |name: &str| folder.join(name).display().to_string();
        let mut delivery = Self { for_ranks: written.variables.clone(), ..Self::default() };
        let is_dropped = |(name, value): &&(String, String)| !name.starts_with("OMPI_") && !value.is_empty();
        let dropped = written.variables.iter().filter(is_dropped).filter(|_| uses_open_mpis_launcher);
        let dropped = Vec::from_iter(dropped.map(|(name, _)| name.as_str()));
        if let Some(rules) = &written.rules_file {
            let guard = format!("/bin/sh {}", path(GUARD));
            delivery.for_ranks.extend(variables([(RULES_VARIABLE, &path(RULES))]));
            // The first is for version 4, and the second for version 5.
            delivery.for_launcher =
                variables([("OMPI_MCA_orte_fork_agent", &guard), ("PRTE_MCA_odls_base_exec_agent", &guard)]);
            delivery.files = vec![(RULES, rules.clone()), (GUARD, GUARD_SCRIPT.to_owned())];
        }
        if !dropped.is_empty() {
            // Version 5 reads this, and version 4 the file below. Unlike `mca_base_env_list`, both allow `-x` beside them.
            let passed = format!("OMPI_*,OPAL_*,{}", dropped.join(","));
            delivery.for_launcher.extend(variables([("PMIX_MCA_pmdl_ompi_include_envars", &passed)]));
        }
        if written.rules_file.is_some() || !dropped.is_empty() {
            let lines = String::from_iter(dropped.iter().map(|name| format!("-x {name}\n")));
            let comment =
                "# Under any launcher, Open MPI names this file on a host that cannot see its folder.\n";
            delivery
                .for_launcher
                .extend(variables([("OMPI_MCA_mca_base_envar_file_prefix", &path(PARAMETERS))]));
            delivery.files.push((PARAMETERS, format!("{comment}{lines}")));
        }
        delivery
    }

    pub fn variables(&self) -> Variables {
        [&self.for_ranks[..], &self.for_launcher].concat()
    }
}
