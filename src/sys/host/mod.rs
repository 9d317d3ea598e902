//! What this host says of its links, its drivers and its error counters.

pub mod counters;
mod links;
mod nvml;
mod ports;
pub mod sockets;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use crate::model::{Error, GpuLinks, HostFacts, Result};
use crate::sys::environment;
use counters::Counters;
use nvml::Nvml;

pub const SYSFS_SETTING: &str = "COLLBENCH_SYSFS";

pub struct Host {
    /// What stands for `/sys`.
    sysfs: PathBuf,
    /// The interface that sockets to other hosts use.
    interface: Option<String>,
    gpu: Option<(String, Option<Nvml>)>,
}

/// A file's text without the space around it, or `None` if it is empty or cannot be read.
fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

/// The number above zero that a file starts with, as in `400 Gb/sec (4X NDR)`.
fn number(path: impl AsRef<Path>) -> Option<f64> {
    text(path)?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number > 0.0)
}

/// The names and paths in a folder, in order.
fn entries(folder: impl AsRef<Path>) -> Vec<(String, PathBuf)> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
    BTreeMap::from_iter(named).into_iter().collect()
}

impl Host {
    /// `address` is where other hosts reach this one, and `gpu` is the bus id of this rank's GPU.
    pub fn open(address: Option<IpAddr>, gpu: Option<&str>) -> Result<Self> {
        let given = environment::variable(SYSFS_SETTING).map(PathBuf::from);
        if let Some(root) = given.as_ref().filter(|root| !root.is_dir()) {
            return Err(Error::usage(format!(
                "{SYSFS_SETTING}={} is not a folder; name one that stands for /sys, or unset it",
                root.display()
            )));
        }
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let interface = interfaces.into_iter().find(|each| Some(each.ip()) == address && !each.is_loopback());
        Ok(Self {
            sysfs: given.unwrap_or_else(|| "/sys".into()),
            // A second address of an interface has a label such as `eth0:1`.
            interface: interface.and_then(|each| Some(each.name.split(':').next()?.to_owned())),
            gpu: gpu.map(|bus_id| (bus_id.to_ascii_lowercase(), Nvml::open(bus_id))),
        })
    }

    /// The ports and settings of the whole host. The rest is left blank.
    pub fn facts(&self) -> HostFacts {
        let mut not_checked = Vec::new();
        let interface = self.interface.as_ref().and_then(|name| ports::interface(&self.sysfs, name));
        match (&self.interface, &interface) {
            (Some(name), None) => not_checked.push(format!("the rate and MTU of {name}")),
            (_, Some(port)) if port.gbit_per_s.is_none() => {
                not_checked.push(format!("the rate of {}", port.name))
            }
            _ => {}
        }
        let ports: Vec<_> = interface.into_iter().chain(ports::rdma(&self.sysfs)).collect();
        if ports.iter().any(|port| port.is_rdma() && port.is_active() && port.gbit_per_s.is_none()) {
            not_checked.push("the rate of an RDMA port".to_owned());
        }
        if ports.iter().any(|port| port.is_rdma() && port.state.is_none()) {
            not_checked.push("the state of an RDMA port".to_owned());
        }
        if self.interface.is_some() && !ports.iter().any(|port| port.is_rdma()) {
            not_checked.push("InfiniBand, as no adapter is visible".to_owned());
        }
        if ports.iter().any(|port| port.pcie.is_none()) {
            not_checked.push("the PCIe link of a network adapter".to_owned());
        }
        let has_gpu = self.gpu.is_some();
        let settings = [
            ("kernel", true, text("/proc/sys/kernel/osrelease")),
            ("CPU quota", true, self.cpu_quota()),
            (
                "TCP congestion control",
                self.interface.is_some(),
                text("/proc/sys/net/ipv4/tcp_congestion_control"),
            ),
            ("NVIDIA driver", has_gpu, text(self.sysfs.join("module/nvidia/version"))),
        ];
        let settings = settings.into_iter().filter(|setting| setting.1).filter_map(|(name, _, value)| {
            not_checked.extend(value.is_none().then(|| format!("the {name}")));
            Some((name.to_owned(), value?))
        });
        let settings = settings.collect();
        not_checked.extend(self.counters().unread);
        let slurm_name =
            environment::variable("SLURMD_NODENAME").map(|name| name.to_string_lossy().into_owned());
        HostFacts { slurm_name, ports, settings, not_checked, ..HostFacts::default() }
    }

    /// The links of this rank's GPU, if it has one.
    pub fn gpu_links(&self, rank: usize) -> Option<GpuLinks> {
        let (bus_id, nvml) = self.gpu.as_ref()?;
        let pcie = ports::pcie(&self.sysfs.join("bus/pci/devices").join(bus_id));
        Some(GpuLinks {
            rank,
            pcie: pcie.or_else(|| nvml.as_ref()?.pcie()),
            nvlinks: nvml.as_ref().map(Nvml::nvlinks),
        })
    }

    /// The error counters of the whole host.
    pub fn counters(&self) -> Counters {
        Counters::of_host(&self.sysfs, self.interface.as_deref())
    }

    pub fn gpu_counters(&self) -> Counters {
        let Some((bus_id, Some(nvml))) = &self.gpu else { return Counters::default() };
        let counts =
            nvml.nvlink_errors().into_iter().chain(nvml.pcie_replays().map(|count| ("PCIe replays", count)));
        let named = counts.map(|(name, count)| (format!("GPU {bus_id} {name}"), count));
        Counters { values: named.collect(), ..Counters::default() }
    }

    /// Whether the GPU has NVLinks, and gives none of their error counters.
    pub fn hides_nvlink_errors(&self) -> bool {
        matches!(&self.gpu, Some((_, Some(nvml))) if nvml.nvlinks().active > 0 && nvml.nvlink_errors().is_empty())
    }

    /// How much this host has had to send again so far.
    pub fn retransmissions(&self, with_rdma: bool) -> Option<u64> {
        counters::retransmissions(with_rdma.then_some(&self.sysfs))
    }

    /// The tightest quota of any cgroup above this process.
    fn cpu_quota(&self) -> Option<String> {
        let cgroups = self.sysfs.join("fs/cgroup");
        if entries(&cgroups).is_empty() {
            return None;
        }
        let quotas = super::cgroup::cpu_quotas(&text("/proc/self/cgroup")?, &cgroups);
        let least = quotas.into_iter().map(|(_, cpus)| cpus).min_by(f64::total_cmp);
        Some(least.map_or("none".to_owned(), |cpus| format!("{cpus:.2} CPUs")))
    }
}

#[cfg(test)]
mod tests;
