use super::*;
use crate::model::{Pcie, PortKind};

fn write(root: &Path, files: &[(&str, &str)]) {
    for (path, text) in files {
        std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        std::fs::write(root.join(path), format!("{text}\n")).unwrap();
    }
}

fn host(root: &Path, interface: &str) -> Host {
    Host { sysfs: root.to_owned(), interface: Some(interface.to_owned()), gpu: None }
}

#[test]
fn ports_are_read_and_only_what_rises_is_reported() {
    let root = tempfile::tempdir().unwrap();
    let port = root.path().join("class/infiniband/hca3/ports/1");
    write(
        &port,
        &[
            ("rate", "2.5 Gb/sec (1X SDR)"),
            ("state", "4: ACTIVE"),
            ("link_layer", "InfiniBand"),
            ("counters/symbol_error", "40"),
            ("counters/port_rcv_errors", "7"),
            ("counters/link_downed", "255"),
            ("counters/port_xmit_discards", "N/A (no PMA)"),
            ("../../device/current_link_width", "8"),
            ("../../device/current_link_speed", "16.0 GT/s PCIe"),
        ],
    );
    write(root.path(), &[("class/net/eth7/speed", "-1"), ("class/net/eth7/mtu", "9000")]);
    let host = host(root.path(), "eth7");
    let facts = host.facts();
    let [interface, rdma] = &facts.ports[..] else { panic!("{facts:?}") };
    assert_eq!((interface.gbit_per_s, interface.mtu), (None, Some(9000)));
    assert_eq!((rdma.name.as_str(), rdma.kind, rdma.is_active()), ("hca3:1", PortKind::InfiniBand, true));
    assert_eq!((rdma.gbit_per_s, rdma.pcie), (Some(2.5), Some(Pcie { lanes: 8, gt_per_s: 16.0 })));
    for unread in
        ["the rate of eth7", "the CPU quota", "the error counters of eth7", "link_downed, which has stopped"]
    {
        assert!(facts.not_checked.iter().any(|each| each.contains(unread)), "{facts:?}");
    }

    let before = host.counters();
    write(&port, &[("counters/symbol_error", "43")]);
    let mut risen = host.counters().risen_since(&before);
    risen.remove("TCP retransmissions");
    assert_eq!(risen, [("hca3:1 symbol_error".to_owned(), 3)].into());
}

#[test]
fn a_bond_has_the_rate_of_one_member_and_a_veth_has_none() {
    let root = tempfile::tempdir().unwrap();
    let speeds = [
        ("devices/pci0/net/eth0/speed", "25000"),
        ("devices/virtual/net/bond0/speed", "50000"),
        ("devices/virtual/net/veth0/speed", "10000"),
        ("class/net/bonding_masters", "bond0"),
    ];
    write(root.path(), &speeds);
    for (link, target) in [
        ("class/net/bond0", "devices/virtual/net/bond0"),
        ("class/net/veth0", "devices/virtual/net/veth0"),
        ("devices/virtual/net/bond0/lower_eth0", "devices/pci0/net/eth0"),
    ] {
        std::os::unix::fs::symlink(root.path().join(target), root.path().join(link)).unwrap();
    }
    let rate = |name| host(root.path(), name).facts().ports[0].gbit_per_s;
    assert_eq!([rate("bond0"), rate("veth0")], [Some(25.0), None]);
}

#[test]
fn a_counter_is_found_under_its_name() {
    let table = "Ip: RetransSegs\nIp: 1\nTcp: MaxConn RetransSegs\nTcp: -1 52\n";
    assert_eq!(["RetransSegs", "InErrs"].map(|name| counters::snmp(table, "Tcp:", name)), [Some(52), None]);
}

#[test]
fn each_kind_of_adapter_counts_in_its_own_file_and_unit() {
    let root = tempfile::tempdir().unwrap();
    let files = [
        ("class/infiniband/hca0/ports/1/state", "4: ACTIVE"),
        ("class/infiniband/hca0/ports/1/counters/port_xmit_data", "100"),
        ("class/infiniband/hca0/ports/2/state", "1: DOWN"),
        ("class/infiniband/rdmap7/ports/1/state", "4: ACTIVE"),
        ("class/infiniband/rdmap7/ports/1/hw_counters/tx_bytes", "100"),
        ("class/infiniband/rdmap7/device/vendor", "0x1d0f"),
        ("class/cxi/cxi0/device/telemetry/hni_sts_tx_ok_octets", "100@1700000000.5"),
    ];
    write(root.path(), &files);
    std::os::unix::fs::symlink("drivers/efa", root.path().join("class/infiniband/rdmap7/device/driver"))
        .unwrap();
    let host = host(root.path(), "eth0");
    let seen =
        host.adapters().into_iter().map(|(link, sent)| format!("{} {} {sent:?}", link.name, link.network));
    assert_eq!(
        Vec::from_iter(seen),
        ["hca0 infiniband Some(400)", "rdmap7 efa Some(100)", "cxi0 slingshot Some(100)"]
    );
    assert_eq!(host.retransmissions(true), None, "neither port counts them");
}
