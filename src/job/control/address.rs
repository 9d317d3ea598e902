//! Chooses the address for measured traffic from GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME.

use std::net::IpAddr;

use crate::model::{Error, Result};

/// The address that the variables ask for, if they ask for any.
pub fn requested() -> Result<Option<IpAddr>> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let usable = interfaces.iter().filter(|each| each.ip().is_ipv4() || !each.is_link_local());
    let interfaces: Vec<_> = usable.map(|each| (each.name.as_str(), each.ip())).collect();
    choose(&interfaces, |name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

fn choose(
    interfaces: &[(&str, IpAddr)],
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<IpAddr>> {
    let mut candidates = interfaces.to_vec();
    let (name, value) = if let Some(list) = variable("GLOO_SOCKET_IFNAME") {
        // Gloo spreads its groups over the whole list. There is one group here, so it gets the first.
        candidates.retain(|(interface, _)| list.split(',').next() == Some(interface));
        ("GLOO_SOCKET_IFNAME", list)
    } else if let Some(list) = variable("NCCL_SOCKET_IFNAME") {
        let family = variable("NCCL_SOCKET_FAMILY");
        let in_family = |address: IpAddr| match family.as_deref() {
            Some("AF_INET") => address.is_ipv4(),
            Some("AF_INET6") => address.is_ipv6(),
            _ => true,
        };
        candidates.retain(|&(interface, address)| nccl_selects(&list, interface) && in_family(address));
        ("NCCL_SOCKET_IFNAME", list)
    } else {
        return Ok(None);
    };
    let best = candidates.iter().map(|each| each.1).min_by_key(|each| (each.is_loopback(), each.is_ipv6()));
    best.map(Some).ok_or_else(|| {
        let mut names: Vec<_> = interfaces.iter().map(|each| each.0).collect();
        names.sort_unstable();
        names.dedup();
        Error::usage(format!("{name}={value} selects no interface; this host has {}", names.join(", ")))
    })
}

/// A list of prefixes. A leading `^` excludes them, and `=` makes them whole names.
fn nccl_selects(list: &str, interface: &str) -> bool {
    let (excludes, list) = list.strip_prefix('^').map_or((false, list), |rest| (true, rest));
    let (exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
    let mut names = list.split(',').filter(|name| !name.is_empty());
    excludes != names.any(|name| if exact { interface == name } else { interface.starts_with(name) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(variables: &[(&str, &str)]) -> Result<Option<String>> {
        let interfaces = [
            ("lo", "127.0.0.1"),
            ("docker0", "172.17.0.1"),
            ("eth10", "fd00::10"),
            ("eth10", "10.0.0.10"),
            ("eth1", "10.0.0.1"),
        ];
        let interfaces = interfaces.map(|(name, address)| (name, address.parse().unwrap()));
        let variable = |name: &str| Some(variables.iter().find(|each| each.0 == name)?.1.to_owned());
        Ok(choose(&interfaces, variable)?.map(|address| address.to_string()))
    }

    #[test]
    fn each_variable_has_its_own_syntax() {
        let (gloo, nccl) = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME");
        for (variables, address) in [
            (&[(nccl, "eth1")][..], "10.0.0.10"),
            (&[(nccl, "=eth1")], "10.0.0.1"),
            (&[(nccl, "ib,doc")], "172.17.0.1"),
            (&[(nccl, "^docker")], "10.0.0.10"),
            (&[(nccl, "^=docker0,eth10")], "10.0.0.1"),
            (&[(nccl, "eth"), ("NCCL_SOCKET_FAMILY", "AF_INET6")], "fd00::10"),
            (&[(gloo, "eth1,eth10"), (nccl, "docker")], "10.0.0.1"),
        ] {
            assert_eq!(chosen(variables), Ok(Some(address.to_owned())), "{variables:?}");
        }
        assert_eq!(chosen(&[]), Ok(None));
        let error = chosen(&[(gloo, "eth")]).unwrap_err().message;
        assert_eq!(
            error,
            "GLOO_SOCKET_IFNAME=eth selects no interface; this host has docker0, eth1, eth10, lo"
        );
    }
}
