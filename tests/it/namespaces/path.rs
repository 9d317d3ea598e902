//! The path on hosts that have a second interface, `mgmt0`.

use super::*;
use serde_json::json;

const FLAGS: &str = "--collective all_reduce --size 256K --iters 3 --warmup 0";

fn ip(namespace: &str, words: &str) {
    run(Command::new("ip").args(["-n", namespace]).args(words.split(' '))).expect_code(0);
}

fn with_two_interfaces() -> Hosts {
    let hosts = Hosts::new(None);
    let switch = format!("{}-switch", hosts.name);
    ip(&switch, "link add mgmt up type bridge");
    for number in 0..4 {
        let host = hosts.list(&[number]);
        ip(&switch, &format!("link add mgmt{number}p up master mgmt type veth peer name mgmt0 netns {host}"));
        ip(&host, &format!("address add 10.78.0.{}/24 dev mgmt0", number + 1));
        ip(&host, "link set mgmt0 up");
    }
    hosts
}

impl Hosts {
    fn allow(&mut self, open_mpi: &str, ucx: &str, gloo: &str) {
        let names = ["OMPI_MCA_btl_tcp_if_include", "UCX_NET_DEVICES", "GLOO_SOCKET_IFNAME"];
        self.variables = names.into_iter().zip([open_mpi, ucx, gloo].map(str::to_owned)).collect();
    }

    /// Each backend's devices, and the report's findings.
    fn paths(&self, launcher: Mpirun, backends: &str) -> (Value, Vec<Value>) {
        // Its ranks spin, and would starve each other.
        let hosts = &[0, 1, 2][..if matches!(launcher, Mpich) { 2 } else { 3 }];
        let report =
            self.mpirun(launcher, hosts, NO_HOME.as_ref(), &format!("--backend {backends} {FLAGS}")).json();
        let paths = report["backends"].as_array().unwrap().iter().map(|backend| &backend["path"]);
        let devices =
            paths.inspect(|path| assert_eq!(path["network"], "socket")).map(|path| path["devices"].clone());
        (devices.collect(), report["findings"].as_array().unwrap().clone())
    }
}

#[test]
#[ignore = "needs root, network namespaces, Open MPI, MPICH, UCC and PyTorch"]
fn each_library_names_its_own_interface_and_a_host_that_is_routed_differently() {
    let mut hosts = with_two_interfaces();
    hosts.allow("mgmt0", "eth0", "mgmt0");
    let all = hosts.paths(OpenMpi4, "mpi,ucc,gloo,torch-gloo");
    assert_eq!(all, (json!([["mgmt0"], ["eth0"], ["mgmt0"], ["mgmt0"]]), vec![]));
    hosts.allow("eth0,mgmt0", "mgmt0", "eth0");
    assert_eq!(hosts.paths(OpenMpi4, "mpi,gloo"), (json!([["eth0", "mgmt0"], ["eth0"]]), vec![]));
    assert_eq!(hosts.paths(Mpich, "mpi"), (json!([["mgmt0"]]), vec![]));

    for peer in 1..=2 {
        ip(&hosts.list(&[2]), &format!("route add 10.77.0.{peer} via 10.78.0.{peer} src 10.77.0.3"));
    }
    hosts.allow("eth0", "eth0", "eth0");
    let (_, findings) = hosts.paths(OpenMpi4, "mpi,gloo");
    let blamed = Vec::from_iter(findings.iter().map(|each| json!([each["kind"], each["hosts"]])));
    assert_eq!(blamed, vec![json!(["slow_path", [hosts.list(&[2])]]); 2]);
}
