//! The limits on CPU and memory of the cgroups that a process is in.

use std::path::{Path, PathBuf};

fn read(path: PathBuf) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

/// The folder of each cgroup above a process that may have this controller, and whether it is of version 2.
/// `membership` is the process's `cgroup` file, and `root` is where the hierarchies are mounted.
fn folders(membership: &str, root: &Path, controller: &str) -> Vec<(PathBuf, bool)> {
    let mut folders = Vec::new();
    for line in membership.lines() {
        let (mount, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("", group),
            [_, names, group] if names.split(',').any(|name| name == controller) => (controller, group),
            _ => continue,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        folders.extend(groups.map(|group| (root.join(mount).join(group), mount.is_empty())));
    }
    folders
}

/// The folder of each cgroup above a process that has a CPU quota, with the CPUs that it allows.
pub fn cpu_quotas(membership: &str, root: &Path) -> Vec<(PathBuf, f64)> {
    const USUAL_PERIOD_US: f64 = 100_000.0;
    let quota = |(folder, is_v2): (PathBuf, bool)| {
        let files = if is_v2 { &["cpu.max"][..] } else { &["cpu.cfs_quota_us", "cpu.cfs_period_us"] };
        let text = Vec::from_iter(files.iter().map(|file| read(folder.join(file)))).join(" ");
        // A cgroup with no quota has `max` or -1 in its place.
        let mut numbers = text.split_whitespace().map(|word| word.parse::<u32>().ok().map(f64::from));
        let quota = numbers.next()??;
        Some((folder, quota / numbers.next().flatten().unwrap_or(USUAL_PERIOD_US)))
    };
    folders(membership, root, "cpu").into_iter().filter_map(quota).collect()
}

/// The least of the host's available memory and the room in each cgroup above this process.
pub fn free_host_bytes(root: &Path) -> Option<u64> {
    let field = |path: PathBuf, name: &str| {
        read(path)
            .lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    let room = |(folder, is_v2): (PathBuf, bool)| {
        let [limit, usage, prefix] = match is_v2 {
            true => ["memory.max", "memory.current", ""],
            false => ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_"],
        };
        // The page cache counts as used, but gives way. Shared memory does not, and is in neither list.
        let cache = ["active_file ", "inactive_file "]
            .map(|list| field(folder.join("memory.stat"), &format!("{prefix}{list}")).unwrap_or(0));
        let used = field(folder.join(usage), "").unwrap_or(0).saturating_sub(cache.iter().sum());
        Some(field(folder.join(limit), "")?.saturating_sub(used))
    };
    let available = field(root.join("proc/meminfo"), "MemAvailable:").map(|kib| kib << 10);
    let groups = folders(&read(root.join("proc/self/cgroup")), &root.join("sys/fs/cgroup"), "memory");
    groups.into_iter().filter_map(room).chain(available).min()
}

#[test]
fn the_tightest_cgroup_bounds_the_free_memory() {
    let root = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    };
    write("proc/meminfo", "MemTotal: 99 kB\nMemAvailable:   8 kB\n");
    write("proc/self/cgroup", "0::/job/step\n");
    write("sys/fs/cgroup/job/step/memory.max", "max\n");
    assert_eq!(free_host_bytes(root.path()), Some(8192));
    write("sys/fs/cgroup/job/memory.max", "5000\n");
    write("sys/fs/cgroup/job/memory.current", "3000\n");
    write("sys/fs/cgroup/job/memory.stat", "file 2500\nshmem 1500\ninactive_file 700\nactive_file 300\n");
    assert_eq!(free_host_bytes(root.path()), Some(3000));
}
