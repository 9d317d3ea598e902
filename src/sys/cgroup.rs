//! The CPU quotas of the cgroups that a process is in.

use std::path::{Path, PathBuf};

/// The folder of each cgroup above a process that has a CPU quota, with the CPUs that it allows.
/// `membership` is the process's `cgroup` file, and `root` is where the hierarchies are mounted.
pub fn cpu_quotas(membership: &str, root: &Path) -> Vec<(PathBuf, f64)> {
    const USUAL_PERIOD_US: f64 = 100_000.0;
    let mut quotas = Vec::new();
    for line in membership.lines() {
        let (mount, files, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("", &["cpu.max"][..], group),
            [_, names, group] if names.split(',').any(|name| name == "cpu") => {
                ("cpu", &["cpu.cfs_quota_us", "cpu.cfs_period_us"][..], group)
            }
            _ => continue,
        };
        quotas.extend(Path::new(group.trim_start_matches('/')).ancestors().filter_map(|group| {
            let folder = root.join(mount).join(group);
            let texts =
                files.iter().map(|file| std::fs::read_to_string(folder.join(file)).unwrap_or_default());
            let text = texts.collect::<Vec<_>>().join(" ");
            // A cgroup with no quota has `max` or -1 in its place.
            let mut numbers = text.split_whitespace().map(|word| word.parse::<u32>().ok().map(f64::from));
            let quota = numbers.next()??;
            Some((folder, quota / numbers.next().flatten().unwrap_or(USUAL_PERIOD_US)))
        }));
    }
    quotas
}
