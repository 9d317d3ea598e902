//! What follows from the hosts' own accounts of their links.

use std::collections::BTreeMap;

use rates::Fabric;

use super::*;
use crate::model::{Diagnosis, GpuLinks, HostFacts, LinkShare, Nvlinks, PairClass, Pcie, Port, PortKind};

const GEN5: Pcie = Pcie { lanes: 16, gt_per_s: 32.0 };

/// Each host has four GPUs on a switch, four ports of 400 Gbit/s, and an interface of 25.
fn cluster(hosts: usize) -> Vec<HostFacts> {
    let port = |name: String, kind, gbit_per_s, mtu| Port {
        name,
        kind,
        model: None,
        state: Some("active".to_owned()),
        gbit_per_s: Some(gbit_per_s),
        mtu,
        driver: None,
        pcie: Some(GEN5),
    };
    let nvlinks = Some(Nvlinks { active: 18, gb_per_s: Some(25.0), to_switch: true });
    let host = |host: usize| {
        let ranks: Vec<usize> = (4 * host..4 * host + 4).collect();
        let rdma = (0..4).map(|index| port(format!("hca{index}:1"), PortKind::InfiniBand, 400.0, None));
        HostFacts {
            name: format!("node{host}"),
            ports: rdma.chain([port(format!("eth{host}"), PortKind::Ethernet, 25.0, Some(9000))]).collect(),
            gpus: ranks.iter().map(|&rank| GpuLinks { rank, pcie: Some(GEN5), nvlinks }).collect(),
            ranks,
            ..HostFacts::default()
        }
    };
    (0..hosts).map(host).collect()
}

fn explained(hosts: &[HostFacts]) -> (Findings, Vec<String>) {
    let (mut findings, differences) = (Findings::default(), causes::differences(hosts));
    causes::explain(hosts, &differences, &mut findings);
    (findings, causes::lines(hosts, &differences))
}

#[test]
fn a_host_whose_links_are_set_up_worse_is_named() {
    let check = |spoil: fn(&mut HostFacts), words: &str| {
        for count in [2, 5] {
            let mut hosts = cluster(count);
            spoil(&mut hosts[1]);
            let (findings, _) = explained(&hosts);
            assert_eq!(named(&findings), [(Host, vec![4, 5, 6, 7])]);
            assert!(findings.suspects[0].causes[0].contains(words), "{findings:?}");
        }
    };
    check(|host| host.ports[4].mtu = Some(1500), "MTU is 1500, against 9000");
    check(|host| host.ports[2].gbit_per_s = Some(200.0), "hca2:1 is 200 Gbit/s, against 400");
    check(|host| host.ports[0].state = Some("down".to_owned()), "active RDMA ports is 3");
    check(|host| host.ports.retain(|port| !port.is_rdma()), "active RDMA ports is 0");
    check(|host| host.ports[0].pcie = Some(Pcie { lanes: 8, ..GEN5 }), "x8, against x16");
    check(|host| host.gpus[3].nvlinks.as_mut().unwrap().active = 17, "local rank 3 is 17");
}

#[test]
fn other_differences_are_listed_and_accuse_nobody() {
    let mut hosts = cluster(3);
    assert!(explained(&hosts).1.is_empty());
    for (host, quota) in hosts.iter_mut().zip(["none", "0.50 CPUs", "none"]) {
        host.settings.insert("CPU quota".to_owned(), quota.to_owned());
        host.ports[3].gbit_per_s = Some(100.0);
    }
    hosts[2].ports[4].gbit_per_s = Some(100.0);
    hosts[0].risen = [("hca0:1 symbol_error".to_owned(), 3), ("TCP retransmissions".to_owned(), 9)].into();
    let (findings, lines) = explained(&hosts);
    assert_eq!((named(&findings), lines.len()), (vec![], 3), "{lines:?}");
    assert_eq!(findings.doubts, ["node0: hca0:1 symbol_error rose by 3"]);
}

#[test]
fn what_could_not_be_read_accuses_nobody_and_another_adapter_is_listed() {
    let mut hosts = cluster(4);
    hosts.iter_mut().for_each(|host| host.ports[1].model = Some("new".to_owned()));
    hosts[0].ports.clear();
    hosts[1].ports[0].state = None;
    hosts[2].ports[1].model = Some("old".to_owned());
    let (findings, lines) = explained(&hosts);
    assert_eq!(named(&findings), []);
    assert_eq!(lines, ["node2: the model of hca1:1 is old, against new on 2 other hosts"]);
}

/// The shares of a pair within a host, of one across hosts, and of an all_reduce of 1 MB in 20 µs.
fn shares(hosts: Vec<HostFacts>, sockets_only: bool, variable: Option<(&str, &str)>) -> Vec<LinkShare> {
    let environment = BTreeMap::from_iter(variable.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let class = |same_host, rate| PairClass { same_host, alone_gb_per_s: Some(rate), ..PairClass::default() };
    let setup = Simulated::healthy(4).setup(4 * hosts.len(), 63);
    let diagnosis =
        Diagnosis { classes: vec![class(true, 360.0), class(false, 25.0)], hosts, ..Diagnosis::default() };
    Fabric { sockets_only, link_rate: None, environment: &environment }.shares(&setup, &diagnosis, 20.0)
}

fn percents(shares: &[LinkShare]) -> Vec<Option<f64>> {
    shares.iter().map(|each| each.share.map(|share| (100.0 * share).round())).collect()
}

#[test]
fn a_share_is_of_the_limiting_link_or_is_not_given() {
    // Each of two hosts sends the whole megabyte, at 50 of the 200 GB/s that its ports have.
    assert_eq!(percents(&shares(cluster(2), false, None)), [Some(80.0), Some(50.0), Some(25.0)]);
    let mut narrow = cluster(2);
    narrow.iter_mut().for_each(|host| host.gpus[0].pcie = Some(Pcie { lanes: 8, ..GEN5 }));
    let narrow = shares(narrow, false, None);
    assert_eq!(
        (percents(&narrow)[1], narrow[1].link.as_deref()),
        (Some(79.0), Some("the GPU's PCIe x8 at 32 GT/s"))
    );

    let reason = |shares: Vec<LinkShare>| shares[2].reason.clone().unwrap_or_default();
    assert!(reason(shares(cluster(2), true, None)).contains("more than Ethernet eth0"));
    assert!(reason(shares(cluster(2), false, Some(("NCCL_COLLNET_ENABLE", "1")))).contains("switch"));
    assert!(reason(shares(cluster(1), false, None)).contains("switch"));
    assert_eq!(percents(&shares(cluster(1), false, Some(("NCCL_NVLS_ENABLE", "0"))))[2], Some(17.0));
    let mut unknown = cluster(2);
    unknown[1].ports.clear();
    assert!(reason(shares(unknown, false, None)).contains("node1 is unknown"));
}

#[test]
fn an_all_reduce_through_one_adapter_of_four_is_doubted() {
    let diagnosis = Diagnosis { shares: shares(cluster(2), false, None), ..Diagnosis::default() };
    let doubts = |has_suspect| rates::doubts(&diagnosis, 0.75, true, has_suspect);
    assert!(
        doubts(false)[0].starts_with("all_reduce reaches only 25% of 4 links") && doubts(true).is_empty()
    );
}

#[test]
fn the_link_rate_fails_every_host_that_misses_it() {
    let missed = |transfer_slowdown, gb_per_s| {
        let mut cluster = Simulated { transfer_slowdown, ..Simulated::healthy(1) };
        let (survey, _) = cluster.survey_and_findings(5, 63);
        rates::hold(&cluster.setup(5, 63), &survey, &mut cluster, gb_per_s, 0.75, &mut Findings::default())
            .unwrap()
    };
    assert_eq!(missed(|_| 1.0, 1.0), (vec![], None));
    assert!(missed(|_| 1.0, 2.0).1.unwrap().starts_with("every host reached less than 75%"));
    assert_eq!(missed(|(from, _)| slowed(from > 1), 1.0).0, ["node2", "node3", "node4"]);
}
