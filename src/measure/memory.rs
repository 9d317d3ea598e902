//! Refuses, before anything is measured, buffers that would not fit.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::runner::copies;
use super::{Experiment, Method, OpenBackend};
use crate::job::Session;
use crate::model::{DeviceKind, Error, Result};
use crate::sys::cgroup::free_host_bytes;

/// The memory that one rank holds at one time.
#[derive(Clone, Debug, Default)]
pub struct Need {
    /// What needs it, for the message.
    pub purpose: String,
    pub host_bytes: u64,
    pub gpu_bytes: u64,
}

impl Need {
    /// The backends of a case are measured in turns, so they all hold their buffers at once.
    pub fn of<'a>(
        session: &Session,
        experiment: &impl Experiment,
        method: &Method,
        backends: impl Iterator<Item = &'a OpenBackend>,
    ) -> Self {
        let mut need = Self { purpose: experiment.to_string(), ..Self::default() };
        for open in backends {
            need.add(open.info.device, buffer_bytes(session, experiment, method, open));
            experiment.kernels().iter().for_each(|kernel| need.add(open.info.device, kernel.bytes()));
        }
        need
    }

    pub fn add(&mut self, device: DeviceKind, bytes: usize) {
        let total = if device == DeviceKind::Cpu { &mut self.host_bytes } else { &mut self.gpu_bytes };
        *total = total.saturating_add(bytes as u64);
    }
}

/// The memory of an experiment's collectives on one backend.
pub fn buffer_bytes(
    session: &Session,
    experiment: &impl Experiment,
    method: &Method,
    open: &OpenBackend,
) -> usize {
    let cases = experiment.collectives().into_iter().zip(copies(experiment, method));
    let bytes = cases.map(|((case, _), copies)| {
        let layout = case.layout(case.grouping.rank_in_group(session.place.rank));
        (layout.bytes() + open.backend.scratch_bytes(case)).saturating_mul(copies)
    });
    bytes.fold(0, usize::saturating_add)
}

/// What one rank needs at each stage, on the host and on its GPU, and what it has.
#[derive(Serialize, Deserialize)]
struct Budget {
    needs: Vec<(u64, u64)>,
    host_free: Option<u64>,
    gpu_free: Option<u64>,
}

/// All ranks call this together, each with its own needs for the same stages, and all get the same
/// answer.
pub fn check_memory(session: &Session, backends: &mut [OpenBackend], needs: &[Need]) -> Result<()> {
    let gpus_free =
        backends.iter_mut().map(|open| open.backend.free_device_bytes()).collect::<Result<Vec<_>>>()?;
    let budgets = session.control.gather(Budget {
        needs: needs.iter().map(|need| (need.host_bytes, need.gpu_bytes)).collect(),
        host_free: free_host_bytes(Path::new("/")),
        gpu_free: gpus_free.into_iter().flatten().min(),
    })?;
    let first_shortage = budgets.map(|budgets| {
        needs.iter().enumerate().find_map(|(stage, need)| {
            Some(format!("{} needs {}", need.purpose, shortage(&budgets, stage, &session.host_of_rank)?))
        })
    });
    session.control.broadcast(first_shortage)?.map_or(Ok(()), |shortage| {
        Err(Error::failure(format!(
            "not enough memory: {shortage}; use a smaller size, fewer ranks or backends, or for a model fewer --layers"
        )))
    })
}

fn shortage(budgets: &[Budget], stage: usize, host_of_rank: &[usize]) -> Option<String> {
    let gigabytes = |bytes: u64| format!("{:.2} GB", bytes as f64 / 1e9);
    let need = |rank: usize| budgets[rank].needs.get(stage).copied().unwrap_or_default();
    let mut hosts: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (rank, budget) in budgets.iter().enumerate() {
        hosts.entry(host_of_rank[rank]).or_default().push(rank);
        if let Some(free) = budget.gpu_free.filter(|&free| free < need(rank).1) {
            let (needed, free) = (gigabytes(need(rank).1), gigabytes(free));
            return Some(format!("{needed} on rank {rank}'s GPU, which has {free} free"));
        }
    }
    hosts.values().find_map(|ranks| {
        let needed = ranks.iter().fold(0u64, |total, &rank| total.saturating_add(need(rank).0));
        let free = ranks.iter().filter_map(|&rank| budgets[rank].host_free).min()?;
        (free < needed).then(|| {
            let (needed, free, count) = (gigabytes(needed), gigabytes(free), ranks.len());
            format!("{needed} for the {count} ranks on rank {}'s host, which has {free} available", ranks[0])
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn needs_add_up_within_a_host_and_a_stage() {
        let budget = |needs: [u64; 2]| Budget {
            needs: needs.map(|bytes| (bytes, 0)).into(),
            host_free: Some(1000),
            gpu_free: None,
        };
        let budgets = [budget([600, 900]), budget([600, 50])];
        assert_eq!(shortage(&budgets, 0, &[0, 1]), None);
        assert_eq!(shortage(&budgets, 1, &[0, 0]), None);
        assert!(shortage(&budgets, 0, &[0, 0]).unwrap().contains("the 2 ranks on rank 0's host"));
    }
}
