use super::*;
use crate::model::{ClockKind, DeviceKind, Library};
use Network::*;

/// A link is its name, its network, its Gbit/s and its share. Its subnet is its name's first letter.
fn host(name: &str, links: &[(&str, Network, f64, f64)]) -> HostPath {
    let link = |&(name, network, rate, share): &(&str, Network, f64, f64)| Link {
        gbit_per_s: Some(rate).filter(|&rate| rate > 0.0),
        subnet: Some(name[..1].to_owned()),
        share: Some(share),
        ..Link::new(name, network)
    };
    let network = links.iter().find(|link| link.3 > 0.0).map(|link| link.1);
    HostPath { host: name.to_owned(), network, gpu_direct: None, links: links.iter().map(link).collect() }
}

fn slow(name: &str, counted: &[HostPath]) -> Option<(Vec<String>, String)> {
    let backend = &BackendInfo {
        name: name.to_owned(),
        implementation: String::new(),
        library: Library::from_banner("Open MPI v5.0.8"),
        device: DeviceKind::Cpu,
        clock: ClockKind::Host,
        details: Default::default(),
        gpus: Vec::new(),
        path: DataPath::default(),
    };
    let evidence =
        PathEvidence { backend, counted, log: &NcclLog::default(), sockets_only: name == "gloo", gpus: &[] };
    evidence.conclude().1.pop().map(|finding| (finding.hosts, finding.message))
}

fn alike(links: &[(&str, Network, f64, f64)]) -> Vec<HostPath> {
    ["a", "b", "c"].map(|name| host(name, links)).into()
}

#[test]
fn healthy_hosts_have_no_slow_path() {
    let data = ("data", Socket, 25.0, 1.0);
    let with_third = |usual: &[_], third: &[_]| [&alike(usual)[..2], &[host("c", third)]].concat();
    let mut renamed =
        with_third(&[("data", Socket, 0.0, 1.0)], &[("d2", Socket, 0.0, 1.0), ("data", Socket, 0.0, 0.0)]);
    renamed[2].links[1].subnet = Some("another".to_owned());
    for (backend, hosts) in [
        ("mpi", alike(&[data, ("mgmt", Socket, 1.0, 0.0)])),
        ("mpi", alike(&[data, ("spare", Socket, 0.0, 0.0)])),
        ("mpi", alike(&[("data", Socket, 0.0, 1.0), ("spare", Socket, 100.0, 0.0)])),
        ("mpi", alike(&[data, ("hca", Roce, 25.0, 0.0)])),
        ("mpi", alike(&[("hca", InfiniBand, 200.0, 1.0), ("mgmt", Socket, 1.0, 0.0)])),
        ("gloo", alike(&[data, ("hca", InfiniBand, 200.0, 0.0)])),
        // Only one host has something faster, has its names the other way round, or sent nothing.
        ("mpi", with_third(&[data], &[data, ("hca", InfiniBand, 200.0, 0.0), ("fast", Socket, 100.0, 0.0)])),
        ("mpi", renamed),
        ("mpi", with_third(&[data], &[("d2", Socket, 25.0, 1.0), ("data", Socket, 25.0, 0.0)])),
        ("mpi", with_third(&[data], &[("data", Socket, 25.0, 0.0)])),
    ] {
        assert_eq!(slow(backend, &hosts), None, "{hosts:?}");
    }
}

#[test]
fn a_slow_path_names_its_hosts_and_the_setting_that_mends_it() {
    let on_mgmt = [("mgmt", Socket, 1.0, 1.0), ("data", Socket, 25.0, 0.0)];
    let beside_hca = [("mgmt", Socket, 1.0, 1.0), ("hca", InfiniBand, 200.0, 0.0)];
    let unrated = |share: f64| [("mgmt", Socket, 0.0, share), ("data", Socket, 0.0, 1.0 - share)];
    let with_third = |usual: &[_], third: &[_]| [&alike(usual)[..2], &[host("c", third)]].concat();
    for (backend, hosts, blamed, words) in [
        ("mpi", alike(&on_mgmt), "abc", "--mca btl_tcp_if_include data"),
        (
            "gloo",
            alike(&on_mgmt),
            "abc",
            "data (25 Gbit/s) stood idle. To use it, set GLOO_SOCKET_IFNAME=data",
        ),
        (
            "mpi",
            with_third(
                &[("data", Socket, 25.0, 1.0)],
                &[("d2", Socket, 1.0, 1.0), ("data", Socket, 25.0, 0.0)],
            ),
            "c",
            "on d2 (1 Gbit/s) from c",
        ),
        ("ucc", alike(&beside_hca), "abc", "UCX_NET_DEVICES=hca:1"),
        ("mpi", with_third(&beside_hca, &beside_hca[..1]), "c", "c has no active InfiniBand port"),
        (
            "gloo",
            with_third(&unrated(0.0), &unrated(1.0)),
            "c",
            "on mgmt from c, where other hosts used data",
        ),
    ] {
        let (hosts, message) = slow(backend, &hosts).unwrap();
        assert!(hosts.concat() == blamed && message.contains(words), "{hosts:?}: {message}");
    }
}
