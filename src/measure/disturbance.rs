//! The kernel's own counters of the time that was taken from a rank while it was being timed.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use procfs::CurrentSI;
use serde::{Deserialize, Serialize};

use crate::model::{Disturbance, Warning};
use crate::sys::cgroup;

/// A loss counts from one part in this many of the timed work.
const LEAST_SHARE: u64 = 10;
/// A shorter loss is one interruption, such as a quiet host has too.
const LEAST_LOSS_NS: u64 = 2_000_000;
/// Stolen time is counted in ticks of 10 ms, so a few of them prove nothing.
const LEAST_STOLEN_NS: u64 = 40_000_000;

/// The kernel counts no stops, but it ends each with SIGCONT.
static CONTINUED: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let flag = Arc::default();
    let _ = signal_hook::flag::register(signal_hook::consts::SIGCONT, Arc::clone(&flag));
    flag
});
static CPU_STATS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| cpu_stat_files(Path::new("/")));

/// One rank's nanoseconds over the timed blocks of an experiment. A counter that the kernel lacks stays 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Losses {
    timed: u64,
    /// Ready to run, while another process had the CPU.
    queued: u64,
    /// Held back by a cgroup's CPU quota.
    throttled: u64,
    /// Given by the hypervisor to another machine.
    stolen: u64,
    was_stopped: bool,
}

impl Losses {
    /// Adds what is lost during `work`, by this thread or by the `worker` process that does it.
    pub fn watch<T>(&mut self, worker: Option<u32>, work: impl FnOnce() -> T) -> T {
        let counters =
            || [queued_ns(worker), throttled_ns(&CPU_STATS), stolen_ns()].map(Option::unwrap_or_default);
        CONTINUED.store(false, Relaxed);
        let (started, before) = (Instant::now(), counters());
        let outcome = work();
        for (total, (after, before)) in [&mut self.queued, &mut self.throttled, &mut self.stolen]
            .into_iter()
            .zip(counters().into_iter().zip(before))
        {
            *total += after.saturating_sub(before);
        }
        self.timed += started.elapsed().as_nanos() as u64;
        self.was_stopped |= CONTINUED.load(Relaxed);
        outcome
    }

    /// Where the job's own threads outnumber the cores, they wait for each other, and the report says so already.
    pub fn without_queueing(self) -> Self {
        Self { queued: 0, ..self }
    }

    fn percent(&self, lost: u64, least: u64) -> Option<u64> {
        (lost >= least.max(self.timed / LEAST_SHARE)).then(|| (100 * lost / self.timed.max(1)).min(100))
    }
}

/// One warning for each cause, which names the rank that suffered most from it.
pub fn causes(by_rank: &[Losses], host_of: impl Fn(usize) -> String) -> Vec<Warning> {
    let worst = |cause, percent: &dyn Fn(&Losses) -> Option<u64>| {
        let hit = Vec::from_iter(
            by_rank.iter().enumerate().filter_map(|(rank, each)| Some((rank, percent(each)?))),
        );
        let &(rank, percent) = hit.iter().rev().max_by_key(|(_, percent)| *percent)?;
        Some(Warning::Disturbed { cause, rank, host: host_of(rank), other_ranks: hit.len() - 1, percent })
    };
    let throttled = |each: &Losses| each.percent(each.throttled, LEAST_LOSS_NS);
    // A throttled thread is also a queued one, and the quota is then the cause to name.
    let queued =
        |each: &Losses| each.percent(each.queued, LEAST_LOSS_NS).filter(|_| throttled(each).is_none());
    let warnings = [
        worst(Disturbance::CpuQuota, &throttled),
        worst(Disturbance::OtherProcesses, &queued),
        worst(Disturbance::OtherVirtualMachines, &|each| each.percent(each.stolen, LEAST_STOLEN_NS)),
        worst(Disturbance::Stopped, &|each| each.was_stopped.then_some(0)),
    ];
    warnings.into_iter().flatten().collect()
}

fn queued_ns(worker: Option<u32>) -> Option<u64> {
    let task = worker.map_or("thread-self".to_owned(), |pid| pid.to_string());
    std::fs::read_to_string(format!("/proc/{task}/schedstat")).ok()?.split_whitespace().nth(1)?.parse().ok()
}

/// The mean over the CPUs that this rank may use.
fn stolen_ns() -> Option<u64> {
    let (stats, allowed) =
        (procfs::KernelStats::current().ok()?, rustix::thread::sched_getaffinity(None).ok()?);
    let own = stats.cpu_time.iter().enumerate().filter(|&(cpu, _)| allowed.is_set(cpu));
    (own.filter_map(|(_, time)| time.steal_ms()).sum::<u64>() * 1_000_000).checked_div(allowed.count().into())
}

/// The statistics of each cgroup above this process that has a CPU quota.
fn cpu_stat_files(root: &Path) -> Vec<PathBuf> {
    let membership = std::fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let quotas = cgroup::cpu_quotas(&membership, &root.join("sys/fs/cgroup"));
    quotas.into_iter().map(|(folder, _)| folder.join("cpu.stat")).collect()
}

fn throttled_ns(files: &[PathBuf]) -> Option<u64> {
    let of_line = |line: &str| match line.split_once(' ')? {
        ("throttled_usec", value) => Some(value.parse::<u64>().ok()? * 1000),
        ("throttled_time", value) => value.parse().ok(),
        _ => None,
    };
    files.iter().map(|file| std::fs::read_to_string(file).ok()?.lines().find_map(of_line)).sum()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn a_loss_is_named_by_its_cause_once_it_is_large() {
        let quiet = Losses { timed: 1000 * MS, queued: 50 * MS, stolen: 90 * MS, ..Losses::default() };
        let causes = |other| causes(&[quiet, other], |rank| format!("h{rank}")).iter().join("\n");
        assert_eq!(causes(Losses { timed: MS, queued: MS, stolen: 10 * MS, ..quiet }), "");
        assert!(
            causes(Losses { queued: 500 * MS, ..quiet }).contains("rank 1 on h1 waited for a CPU for 50%")
        );
        assert!(causes(Losses { stolen: 300 * MS, ..quiet }).contains("lost 30%"));
        let throttled = causes(Losses { queued: 500 * MS, throttled: 900 * MS, ..quiet });
        assert!(throttled.contains("quota") && !throttled.contains("waited"), "{throttled}");
    }

    #[test]
    fn throttling_is_read_from_every_cgroup_with_a_quota_in_either_version() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("proc/self/cgroup", "3:cpu,cpuacct:/job\n2:cpuset:/x\n0::/pod/box\n"),
            ("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "50000"),
            ("sys/fs/cgroup/cpu/job/cpu.stat", "nr_throttled 2\nthrottled_time 7\n"),
            ("sys/fs/cgroup/pod/box/cpu.max", "max 100000"),
            ("sys/fs/cgroup/pod/cpu.max", "50000 100000"),
            ("sys/fs/cgroup/pod/cpu.stat", "usage_usec 9\nthrottled_usec 3\n"),
        ] {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        assert_eq!(throttled_ns(&cpu_stat_files(root.path())), Some(3007));
    }
}
