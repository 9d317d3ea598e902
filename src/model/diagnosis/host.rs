//! What a host says of its own links.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::named_enum;

named_enum! {
    /// `ethernet` is the interface that sockets use. The others are the ports of RDMA adapters.
    PortKind as "kind of port" { Ethernet = "ethernet", InfiniBand = "infiniband", Roce = "roce", Efa = "efa" }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostFacts {
    pub name: String,
    /// What Slurm calls the host, in a job of Slurm's.
    pub slurm_name: Option<String>,
    pub ranks: Vec<usize>,
    pub ports: Vec<Port>,
    /// One for each rank that has a GPU.
    pub gpus: Vec<GpuLinks>,
    /// The kernel, drivers, CPU quota and the like.
    pub settings: BTreeMap<String, String>,
    /// By how much each error counter rose during the test. Those that did not are left out.
    pub risen: BTreeMap<String, u64>,
    /// What could not be read.
    pub not_checked: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Port {
    /// As in `eth0` or `mlx5_0:1`.
    pub name: String,
    pub kind: PortKind,
    /// The adapter's type and board.
    pub model: Option<String>,
    /// In lower case: `active` or `up` when it is usable.
    pub state: Option<String>,
    pub gbit_per_s: Option<f64>,
    pub mtu: Option<u32>,
    /// The driver of an interface, or the firmware of an RDMA adapter.
    pub driver: Option<String>,
    pub pcie: Option<Pcie>,
}

impl Port {
    pub fn is_rdma(&self) -> bool {
        self.kind != PortKind::Ethernet
    }

    pub fn is_active(&self) -> bool {
        matches!(self.state.as_deref(), Some("active" | "up"))
    }
}

/// A device's PCIe link as it was trained.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pcie {
    pub lanes: u32,
    pub gt_per_s: f64,
}

impl Pcie {
    /// In one direction, after the line code.
    pub fn gb_per_s(self) -> f64 {
        let payload = if self.gt_per_s < 8.0 { 0.8 } else { 128.0 / 130.0 };
        f64::from(self.lanes) * self.gt_per_s * payload / 8.0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuLinks {
    pub rank: usize,
    pub pcie: Option<Pcie>,
    /// Null if NVML could not be asked.
    pub nvlinks: Option<Nvlinks>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Nvlinks {
    pub active: u32,
    /// Of one link in one direction.
    pub gb_per_s: Option<f64>,
    pub to_switch: bool,
}
