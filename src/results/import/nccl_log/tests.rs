use super::*;
use crate::model::{BackendInfo, ClockKind, DeviceKind};
use crate::results::analysis::path::PathEvidence;

/// Each of these lines from one process on each of two hosts.
fn on_two_hosts(lines: &[&str]) -> NcclLog {
    let text = ["ash:7:9", "yew:8:9"]
        .map(|who| lines.iter().map(|line| format!("{who} [0] NCCL INFO {line}")).join("\n"));
    read(text.join("\n").lines()).unwrap()
}

fn used(host: &HostPath) -> Vec<&str> {
    host.links.iter().filter(|link| link.is_used()).map(|link| link.name.as_str()).collect()
}

#[test]
fn a_channel_names_its_network_and_devices_in_every_versions_words() {
    let (plain, two) =
        ("NET/IB : Using [0]hca0:1/IB [1]hca1:2/IB [RO]; OOB ib0:192.0.2.7<0>", "[0]a:1/RoCE [1]b:1/RoCE");
    let merged =
        "NET/IB : Using [0]={[0] a:1/RoCE, [1] b:1/RoCE} [1]={[2] c:1/RoCE} [RO]; OOB e:192.0.2.7<0>";
    let (listed, made) =
        (format!("NET/IB : Using {two}"), "NET/IB : Made virtual device [2] name=a+b speed=1 ndevs=2");
    let sockets = "NET/Socket : Using [0]eno1:192.0.2.7<0> [1]ib0:fe80::1%ib0<0>";
    let provider = |name| format!("NET/OFI Selected provider is {name}, fabric is x (found 4 nics)");
    for (lines, via, network, devices, is_direct) in [
        (&[plain][..], "NET/IB/1(3)/GDRDMA(PCI)/Shared", Network::InfiniBand, &["hca1:2"][..], true),
        (&[plain], "NET/IBext_v8/0", Network::InfiniBand, &["hca0"], false),
        (&[plain], "NET/IB/0/GDRDMA comm 0x5a nRanks 16", Network::InfiniBand, &["hca0"], true),
        (&[merged], "NET/IB/0/GDRDMA", Network::Roce, &["a", "b"], true),
        (&[merged], "NET/IB/1/GDRDMA", Network::Roce, &["c"], true),
        (&[made, &listed], "NET/IB/2", Network::Roce, &["a", "b"], false),
        (&[], "NET/IB/0", Network::Rdma, &[], false),
        (&[plain, sockets], "NET/Socket/1", Network::Socket, &["ib0"], false),
        (&[sockets, &provider("efa")], "NET/Libfabric/0/GDRDMA", Network::Efa, &[], true),
        (&[&provider("cxi")], "NET/AWS Libfabric/3", Network::Slingshot, &[], false),
        (&[sockets, &provider("tcp;ofi_rxm")], "NET/AWS Libfabric/0", Network::Socket, &[], false),
        (&[], "NET/FasTrak/0/GDRDMA", Network::Other, &[], true),
    ] {
        let channel = format!("Channel 01/0 : 4[0] -> 0[0] [receive] via {via}");
        let log = on_two_hosts(&[lines, &[&channel]].concat());
        let host = &log.hosts[1];
        assert_eq!(
            (host.network, &used(host)[..], host.gpu_direct),
            (Some(network), devices, Some(is_direct)),
            "{via}"
        );
    }
    let rack = on_two_hosts(&[
        "comm 0x1 rank 0 nRanks 8 nNodes 1 localRanks 8",
        "Channel 00/0 : 3[3] -> 4[0] via P2P/MNNVL",
    ]);
    assert_eq!((rack.hosts[0].network, rack.world_size), (Some(Network::NvLink), Some(8)));
}

#[test]
fn torn_lines_change_nothing() {
    let whole = "ash:7:9 [0] NCCL INFO Channel 00/0 : 1[0] -> 0[0] [receive] via NET/IB/0/GDRDMA";
    let torn = "yew:8:9 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [receive] via NET/IB/0/GDR";
    let log = read([whole, whole, torn, &format!("{torn}{whole}"), &format!("{torn}epoch 3")]).unwrap();
    assert_eq!(
        Vec::from_iter(log.hosts.iter().map(|host| (&*host.host, host.gpu_direct))),
        [("ash", Some(true))]
    );
    for line in
        [whole, "é NCCL INFO NET/IB : Using [0]é:1/IB [1]={[2] b:1/RoCE}", "RCCL version : 2.22.3-HEAD:é"]
    {
        line.char_indices().for_each(|(at, _)| drop([read([&line[..at]]), read([&line[at..]])]));
    }
}

#[test]
fn the_version_settings_and_choices_are_read() {
    let log = on_two_hosts(&[
        "NCCL version 2.26.2+cuda12.2",
        "NCCL_BUFFSIZE set by environment to 8388608.",
        "NCCL_HOSTID set by environment to ash",
        "NCCL_NET_GDR_LEVEL set by environment to PHB",
        "NET/OFI Setting NCCL_PROTO to \"simple\"",
        "4096 Bytes -> Algo 0 proto 1 time 7.5",
        "AllGather: 64 Bytes -> Algo PAT proto SIMPLE channel{Lo..Hi}={0..1}",
        "AllReduce [Symmetric]: 64 Bytes -> Kernel AllReduce_AGxLL_R nchannels 1",
    ]);
    assert_eq!(log.library.as_deref(), Some("NCCL 2.26.2"));
    let settings = log.settings.iter().map(|(name, value)| format!("{name}={value}")).join(" ");
    assert_eq!(settings, "NCCL_BUFFSIZE=8388608 NCCL_NET_GDR_LEVEL=PHB NCCL_PROTO=simple");
    let choices =
        log.choices.iter().map(|each| format!("{:?} {}", each.collective, each.algorithm)).join("; ");
    assert_eq!(
        choices,
        r#"None TREE LL128; Some("AllGather") PAT SIMPLE; Some("AllReduce") symmetric AllReduce_AGxLL_R"#
    );
    assert_eq!(read(["RCCL version : 2.22.3-HEAD:9a3"]).unwrap().library.as_deref(), Some("RCCL 2.22.3"));
    assert_eq!(read(["This needs NCCL version 2.19 or later"]), None);
}

/// Four GPUs on each of two hosts. `via` gives the end of the channel line of a GPU on yew.
fn beside_a_healthy_host(via: fn(usize) -> String) -> Vec<String> {
    let using = "NET/IB : Using [0]a:1/IB [1]b:1/IB [2]c:1/IB [3]d:1/IB";
    let lines = (0..4).flat_map(|gpu| {
        [("ash", format!("{gpu}/GDRDMA")), ("yew", via(gpu))].map(|(host, via)| {
            let start = format!("{host}:{gpu}:1 [{gpu}] NCCL INFO");
            format!("{start} {using}\n{start} Channel 00/0 : 1[0] -> 0[0] [receive] via NET/IB/{via}")
        })
    });
    let text =
        lines.chain(["NCCL INFO Channel 00/0 : 1[0] -> 0[0] [send] via NET/IB/0".to_owned()]).join("\n");
    let backend = &BackendInfo {
        name: "nccl".to_owned(),
        implementation: String::new(),
        library: Default::default(),
        device: DeviceKind::Cuda,
        clock: ClockKind::Host,
        details: Default::default(),
        gpus: Vec::new(),
        path: Default::default(),
    };
    let log = &read(text.lines()).unwrap();
    let (_, findings) =
        PathEvidence { backend, counted: &[], log, sockets_only: false, gpus: &[] }.conclude();
    findings.into_iter().map(|finding| format!("{:?} {}", finding.hosts, finding.message)).collect()
}

#[test]
fn one_good_gpu_or_adapter_does_not_hide_the_others() {
    assert_eq!(beside_a_healthy_host(|gpu| format!("{gpu}/GDRDMA")), [""; 0]);
    let indirect = beside_a_healthy_host(|gpu| format!("{gpu}{}", if gpu == 0 { "/GDRDMA" } else { "" }));
    assert!(indirect[0].starts_with(r#"["yew"] nccl used InfiniBand without GPUDirect"#), "{indirect:?}");
    let crowded = beside_a_healthy_host(|_| "0/GDRDMA".to_owned());
    assert!(crowded[0].starts_with(r#"["yew"] nccl used 1 adapter on yew, and 4 on ash"#), "{crowded:?}");
}

#[test]
fn one_good_channel_of_each_gpu_does_not_hide_the_others() {
    let direct = |far_hosts: &[&str]| {
        let lines = ["ash", "yew"].into_iter().cartesian_product(["0", "1"]).map(|(host, device)| {
            let direct = if device == "1" && far_hosts.contains(&host) { "" } else { "/GDRDMA" };
            format!(
                "{host}:7:9 [0] NCCL INFO Channel 00/0 : 1[0] -> 0[0] [receive] via NET/IB/{device}{direct}\n"
            )
        });
        Vec::from_iter(
            read(lines.collect::<String>().lines()).unwrap().hosts.iter().map(|host| host.gpu_direct),
        )
    };
    assert_eq!(direct(&[]), [Some(true); 2]);
    assert_eq!(direct(&["yew"]), [Some(true), Some(false)]);
    assert_eq!(direct(&["ash", "yew"]), [None; 2]);
}

#[test]
fn a_rate_is_that_of_the_port_which_was_used() {
    let log = on_two_hosts(&[
        "NET/IB: [1] b:uverbs1:1/IB provider=Mlx5 speed=100000 context=0x1",
        "NET/IB: [2] c:uverbs2:1/IB provider=Mlx5 speed=400000 context=0x1",
        "NET/IB : Using [0]b:1/IB [1]c:1/IB",
        "Channel 00/0 : 1[0] -> 0[0] [receive] via NET/IB/1",
    ]);
    assert_eq!(log.gbit_per_s, Some(400.0));
}
