//! Which way the data went.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::named_enum;

named_enum! {
    /// `rdma` is InfiniBand or RoCE, where nothing says which, and `other` is a plugin's own network.
    Network as "network" {
        Socket = "socket",
        InfiniBand = "infiniband",
        Roce = "roce",
        Efa = "efa",
        Slingshot = "slingshot",
        OmniPath = "omni-path",
        NvLink = "nvlink",
        Rdma = "rdma",
        Other = "other",
    }
}

impl Network {
    pub fn title(self) -> &'static str {
        match self {
            Self::Socket => "TCP sockets",
            Self::InfiniBand => "InfiniBand",
            Self::Roce => "RoCE",
            Self::Efa => "EFA",
            Self::Slingshot => "Slingshot",
            Self::OmniPath => "Omni-Path",
            Self::NvLink => "NVLink",
            Self::Rdma => "RDMA",
            Self::Other => "a plugin's network",
        }
    }
}

named_enum! {
    /// The job had one host, or the hosts counted its bytes, or the library said so in its log.
    PathSource as "source of a path" { OneHost = "one_host", Counters = "counters", Log = "log" }
}

/// The way that a backend's data took.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DataPath {
    /// Between hosts. Null on one host, or if unknown. It is `socket` if any host used sockets.
    pub network: Option<Network>,
    /// Whether every host's adapters reached GPU memory directly. Null if unknown.
    pub gpu_direct: Option<bool>,
    /// The interfaces or adapters that carried the data.
    pub devices: Vec<String>,
    /// What those of one host can send together, if the library's log says. It is the least of any host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gbit_per_s: Option<f64>,
    /// Those that were up and carried none of it.
    pub idle: Vec<String>,
    /// The transports between the GPUs of one host, in NCCL's words: `P2P`, `SHM` or `NET`.
    pub within_host: Vec<String>,
    /// The library's own name for its transport or provider.
    pub transport: Option<String>,
    /// The algorithms and protocols that NCCL logged.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<Choice>,
    /// Null if the path was not looked for.
    pub source: Option<PathSource>,
}

/// How NCCL ran one collective at one size.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Choice {
    /// In NCCL's words. Versions before 2.23 do not give it.
    pub collective: Option<String>,
    /// As NCCL counts them.
    pub bytes: u64,
    /// As in `Ring LL128`.
    pub algorithm: String,
}

impl DataPath {
    /// What tells it from other paths, as in `RoCE on mlx5_0 with GPUDirect`. `None` if nothing does.
    pub fn name(&self) -> Option<String> {
        let Some(network) = self.network else {
            let is_known = !self.within_host.is_empty() && self.source == Some(PathSource::OneHost);
            return is_known.then(|| format!("{} within one host", self.within_host.join(" and ")));
        };
        let own_name = self.transport.as_deref().filter(|_| network == Network::Other);
        let devices = match self.devices.len() {
            0 => String::new(),
            count @ 3.. if network != Network::Socket => format!(" on {count} adapters"),
            count @ 4.. => format!(" on {count} interfaces"),
            _ => format!(" on {}", self.devices.join(", ")),
        };
        let direct = match self.gpu_direct.filter(|_| network != Network::Socket) {
            Some(true) => " with GPUDirect",
            Some(false) => " without GPUDirect",
            None => "",
        };
        Some(format!("{}{devices}{direct}", own_name.unwrap_or(network.title())))
    }
}

/// One interface or adapter of one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub name: String,
    pub network: Network,
    pub gbit_per_s: Option<f64>,
    /// As in `10.0.0.0/24`.
    pub subnet: Option<String>,
    /// Its part of what the host sent, from 0 to 1. `None` where other traffic hides it.
    pub share: Option<f64>,
}

impl Link {
    /// Less than this is what a library sends to keep in touch.
    const LEAST_SHARE: f64 = 0.02;

    pub fn new(name: &str, network: Network) -> Self {
        Self { name: name.to_owned(), network, gbit_per_s: None, subnet: None, share: Some(0.0) }
    }

    pub fn is_used(&self) -> bool {
        self.share.is_some_and(|share| share >= Self::LEAST_SHARE)
    }

    pub fn is_idle(&self) -> bool {
        self.share.is_some() && !self.is_used()
    }
}

/// What is known of the way that one host's data took.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostPath {
    pub host: String,
    pub network: Option<Network>,
    pub gpu_direct: Option<bool>,
    /// All that are up, used or not.
    pub links: Vec<Link>,
}

/// What NCCL's log says of a job, or of some of its ranks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NcclLog {
    /// As in `NCCL 2.23.4`.
    pub library: Option<String>,
    pub world_size: Option<usize>,
    /// Whether it says that the job had one host.
    pub is_one_host: bool,
    pub hosts: Vec<HostPath>,
    /// How many processes spoke on each host, by its name up to the first dot.
    pub processes: std::collections::BTreeMap<String, usize>,
    /// What the adapters that a host used can send together. It is the least of any host.
    pub gbit_per_s: Option<f64>,
    pub within_host: Vec<String>,
    pub transport: Option<String>,
    pub choices: Vec<Choice>,
    pub settings: std::collections::BTreeMap<String, String>,
    /// Whether NCCL looked for an RDMA adapter and found none.
    pub found_no_adapter: bool,
    /// Whether it shows GPUs of a kind that has GPUDirect RDMA.
    pub could_be_direct: bool,
}
