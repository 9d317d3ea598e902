//! Which CPUs a process may use, and how ranks share them.

use std::collections::BTreeMap;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub fn allowed() -> Vec<usize> {
    let Ok(set) = sched_getaffinity(None) else { return Vec::new() };
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

/// Applies to the calling thread and those it starts later. The report shows whether it took effect.
pub fn pin(cpus: &[usize]) {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    let _ = sched_setaffinity(None, &set);
}

/// The allowed CPUs, grouped by physical core and ordered by socket.
pub fn cores() -> Vec<Vec<usize>> {
    let mut cores: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for cpu in allowed() {
        let leading_number = |file: &str| -> Option<usize> {
            let text = std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}"));
            text.ok()?.split(|each: char| !each.is_ascii_digit()).next()?.parse().ok()
        };
        let core =
            (leading_number("physical_package_id"), leading_number("thread_siblings_list").unwrap_or(cpu));
        cores.entry(core).or_default().push(cpu);
    }
    cores.into_values().collect()
}

/// Equal, disjoint shares, of whole cores if there are enough. `None` if there are too few CPUs.
pub fn shares(cores: &[Vec<usize>], ranks: usize, threads_per_rank: usize) -> Option<Vec<Vec<usize>>> {
    let cpus = cores.concat();
    if cpus.len() < ranks * threads_per_rank.max(1) {
        return None;
    }
    if cores.len() >= ranks {
        let whole: Vec<_> = cores.chunks(cores.len() / ranks).take(ranks).map(<[_]>::concat).collect();
        if whole.iter().all(|share| share.len() >= threads_per_rank) {
            return Some(whole);
        }
    }
    Some(cpus.chunks(cpus.len() / ranks).take(ranks).map(<[_]>::to_vec).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_whole_cores_where_possible() {
        let cores = [vec![0, 4], vec![1, 5], vec![2, 6], vec![3, 7]];
        assert_eq!(shares(&cores, 2, 1).unwrap(), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(shares(&cores, 3, 2).unwrap(), [[0, 4], [1, 5], [2, 6]]);
        assert_eq!(shares(&cores, 5, 1).unwrap(), [[0], [4], [1], [5], [2]]);
        assert_eq!(shares(&cores, 5, 2), None);
        assert_eq!(shares(&[], 1, 1), None);
    }
}
