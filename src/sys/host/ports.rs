//! Network interfaces, RDMA ports and PCIe links, from sysfs.

use std::path::{Path, PathBuf};

use super::{entries, number, text};
use crate::model::{Pcie, Port, PortKind};

/// A VLAN on a bond of adapters is two deep.
const MOST_STACKED: usize = 4;

/// The link as it was trained. The `max_link_` files would hide one that came up narrow.
pub fn pcie(device: &Path) -> Option<Pcie> {
    let lanes = number(device.join("current_link_width")).filter(|&lanes| lanes <= 32.0)?;
    Some(Pcie { lanes: lanes as u32, gt_per_s: number(device.join("current_link_speed"))? })
}

pub fn driver(adapter: &Path) -> Option<String> {
    Some(adapter.join("device/driver").read_link().ok()?.file_name()?.to_string_lossy().into_owned())
}

pub fn interface(sysfs: &Path, name: &str) -> Option<Port> {
    let folder = sysfs.join("class/net").join(name).canonicalize().ok()?;
    // One connection uses one member of a bond, so the bond's own rate, which is their sum, is no limit.
    let lower = |folder: &PathBuf| {
        let lowers = entries(folder).into_iter().filter(|(name, _)| name.starts_with("lower_"));
        let speed = |path: &PathBuf| number(path.join("speed")).unwrap_or(0.0);
        lowers.map(|(_, path)| path).max_by(|a, b| speed(a).total_cmp(&speed(b)))?.canonicalize().ok()
    };
    let adapter = std::iter::successors(Some(folder.clone()), lower).take(MOST_STACKED).last()?;
    // A veth or a tunnel claims a rate that nothing holds it to.
    let is_virtual = adapter.parent().is_some_and(|parent| parent.ends_with("devices/virtual/net"));
    let driver = driver(&adapter).map(|name| {
        let version = text(sysfs.join("module").join(&name).join("version"));
        version.map_or(name.clone(), |version| format!("{name} {version}"))
    });
    Some(Port {
        name: name.to_owned(),
        kind: PortKind::Ethernet,
        model: None,
        state: text(folder.join("operstate")),
        gbit_per_s: number(adapter.join("speed")).filter(|_| !is_virtual).map(|mbit_per_s| mbit_per_s / 1e3),
        mtu: number(folder.join("mtu")).map(|mtu| mtu as u32),
        driver,
        pcie: pcie(&adapter.join("device")),
    })
}

/// The name of each RDMA port, with the folders of its adapter and of the port.
pub fn rdma_folders(sysfs: &Path) -> Vec<(String, PathBuf, PathBuf)> {
    let of_adapter = |(adapter, folder): (String, PathBuf)| {
        let ports = entries(folder.join("ports")).into_iter();
        ports.map(move |(number, port)| (format!("{adapter}:{number}"), folder.clone(), port))
    };
    entries(sysfs.join("class/infiniband")).into_iter().flat_map(of_adapter).collect()
}

pub fn rdma(sysfs: &Path) -> Vec<Port> {
    let port = |(name, adapter, port): (String, PathBuf, PathBuf)| {
        let is_roce = text(port.join("link_layer")).is_some_and(|layer| layer == "Ethernet");
        let model: Vec<String> =
            ["hca_type", "board_id"].iter().filter_map(|file| text(adapter.join(file))).collect();
        // RoCE takes its MTU from the adapter's interface. That of InfiniBand is not in sysfs.
        let interfaces = entries(adapter.join("device/net")).into_iter().filter(|_| is_roce);
        Port {
            name,
            kind: match driver(&adapter).as_deref() {
                Some("efa") => PortKind::Efa,
                _ if is_roce => PortKind::Roce,
                _ => PortKind::InfiniBand,
            },
            model: Some(model.join(" ")).filter(|model| !model.is_empty()),
            // The file reads `4: ACTIVE`.
            state: text(port.join("state"))
                .and_then(|state| Some(state.rsplit(':').next()?.trim().to_lowercase())),
            gbit_per_s: number(port.join("rate")),
            mtu: interfaces.filter_map(|(_, folder)| number(folder.join("mtu"))).map(|mtu| mtu as u32).max(),
            driver: text(adapter.join("fw_ver")),
            pcie: pcie(&adapter.join("device")),
        }
    };
    rdma_folders(sysfs).into_iter().map(port).collect()
}
