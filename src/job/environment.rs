//! Which environment variables a report records.

use std::collections::{BTreeMap, BTreeSet};

use crate::io::secrets;

/// Variables that change the speed of any backend. Each backend's entry names its own.
const THREAD_VARIABLES: &[&str] = &["OMP_", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"];
/// Launchers set these to a different value on each rank or host.
const IDENTITY_PREFIXES: &[&str] =
    &["MV2_COMM_WORLD_", "I_MPI_INFO_", "I_MPI_PIN_", "I_MPI_HYDRA_", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME"];
/// This one is recorded, but is meant to differ between ranks.
const PER_RANK_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

/// This process's variables that start with one of the backends' `prefixes`, or that set thread counts.
pub fn recorded(prefixes: &[&str]) -> BTreeMap<String, String> {
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.into_string().ok().filter(|name| is_tuning(name, prefixes))?;
        Some((name, secrets::hide(&value.to_string_lossy())))
    });
    variables.collect()
}

fn is_tuning(name: &str, prefixes: &[&str]) -> bool {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    (starts(prefixes) || starts(THREAD_VARIABLES)) && !starts(IDENTITY_PREFIXES) && !secrets::is_secret(name)
}

/// A warning for each recorded variable whose value is not the same on all ranks.
pub fn differences(by_rank: &[&BTreeMap<String, String>]) -> Vec<String> {
    let names: BTreeSet<_> = by_rank.iter().flat_map(|variables| variables.keys()).collect();
    let difference = |name: &String| {
        let value = |rank: usize| by_rank[rank].get(name).map_or("unset", String::as_str);
        let other = (1..by_rank.len()).find(|&rank| value(rank) != value(0))?;
        Some(format!(
            "{name} differs between ranks: {} on rank 0, {} on rank {other}",
            value(0),
            value(other)
        ))
    };
    names.into_iter().filter(|name| *name != PER_RANK_VARIABLE).filter_map(difference).collect()
}
