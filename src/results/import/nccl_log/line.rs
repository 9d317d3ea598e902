//! One line of NCCL's log.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::model::{Choice, Network};

const MARK: &str = "NCCL INFO ";
/// In the order of the numbers that versions before 2.24 print.
const ALGORITHMS: &[&str] = &["TREE", "RING", "COLLNET_DIRECT", "COLLNET_CHAIN", "NVLS", "NVLS_TREE", "PAT"];
const PROTOCOLS: &[&str] = &["LL", "LL128", "SIMPLE"];
/// These tell hosts, jobs or logs apart, and tune nothing.
const NOT_SETTINGS: &[&str] = &["NCCL_HOSTID", "NCCL_COMM_ID", "NCCL_DEBUG", "NCCL_RAS_ADDR"];

/// Both are empty where a line has lost its start.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Speaker<'a> {
    pub host: &'a str,
    pub pid: &'a str,
}

/// What each of NCCL's device numbers stands for, which may be several ports.
pub type Devices<'a> = BTreeMap<usize, Vec<(&'a str, Option<Network>)>>;

/// NCCL gives rates by its own number of a device, and by the name of a port.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Rated {
    Device(usize),
    Port(String),
}

pub enum Said<'a> {
    Version(String),
    Size { ranks: usize, hosts: Option<usize> },
    Setting(&'a str, &'a str),
    Rdma(Devices<'a>),
    Sockets(Devices<'a>),
    Rate { device: Rated, gbit_per_s: f64 },
    Provider(&'a str),
    NoAdapter,
    CouldBeDirect,
    Net { plugin: &'a str, device: usize, is_direct: bool, is_receive: bool },
    Local { transport: &'static str, is_read: bool },
    MultiNodeNvLink,
    Choice(Choice),
}

pub fn read(line: &str) -> Option<(Speaker<'_>, Said<'_>)> {
    // Of several messages on one line, only the last is whole.
    let Some((start, text)) = line.rsplit_once(MARK) else {
        return Some((Speaker::default(), version(line)?));
    };
    let text = text.split('\u{1b}').next()?.trim();
    let readers = [channel, devices, setting, size, choice, rate, version, remark];
    Some((speaker(start).unwrap_or_default(), readers.iter().find_map(|read| read(text))?))
}

/// From the end of `HOST:PID:TID [GPU] `.
fn speaker(start: &str) -> Option<Speaker<'_>> {
    let mut parts = start.rsplit_once(" [")?.0.rsplitn(3, ':').skip(1);
    let (pid, before) = (parts.next()?, parts.next()?);
    let host = before.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).next()?;
    pid.parse::<u32>().is_ok().then_some(Speaker { host, pid })
}

fn word_after<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    text.split_once(label)?.1.split([' ', ',']).find(|word| !word.is_empty())
}

fn channel(text: &str) -> Option<Said<'_>> {
    let via = text.strip_prefix("Channel ")?.split_once(" via ")?.1;
    // RCCL goes on with the communicator.
    let mut parts = via.split(" comm 0x").next()?.split('/');
    match parts.next()? {
        "P2P" if via.starts_with("P2P/MNNVL") => Some(Said::MultiNodeNvLink),
        "P2P" => Some(Said::Local { transport: "P2P", is_read: via.ends_with("/read") }),
        "SHM" => Some(Said::Local { transport: "SHM", is_read: false }),
        "NET" => {
            // A rank that relays for this one follows the device, in brackets.
            let (plugin, device) = (parts.next()?, parts.next()?.split('(').next()?.parse().ok()?);
            let is_whole = parts.clone().all(|flag| ["GDRDMA", "GDRDMA(PCI)", "Shared"].contains(&flag));
            is_whole.then(|| Said::Net {
                plugin,
                device,
                is_direct: parts.any(|flag| flag != "Shared"),
                is_receive: text.contains("[receive]"),
            })
        }
        _ => None,
    }
}

fn devices(text: &str) -> Option<Said<'_>> {
    if let Some(made) = text.strip_prefix("NET/IB : Made virtual device [") {
        let names = word_after(made, "name=")?.split('+').map(|name| (name, None));
        return Some(Said::Rdma([(made.split(']').next()?.parse().ok()?, names.collect())].into()));
    }
    let (kind, list) = text.strip_prefix("NET/")?.split_once(" : Using ")?;
    let (mut devices, mut group) = (Devices::new(), None);
    // An entry is `[0]eth0:ADDRESS`, `[0]mlx5_0:1/IB`, or `[0]={[0] mlx5_0:1/IB, [1] mlx5_1:1/IB}`.
    for entry in list.split("; OOB").next()?.split('[').skip(1) {
        let (number, rest) = entry.split_once(']')?;
        let Ok(number) = number.parse() else { continue };
        if rest.starts_with("={") {
            group = Some(number);
            continue;
        }
        let (name, tail) = rest.trim().split_once(':')?;
        let device = match (kind, tail.rsplit_once('/')) {
            ("Socket", _) => (name, Network::Socket),
            ("IB", Some(_)) => {
                let network = if tail.contains("/RoCE") { Network::Roce } else { Network::InfiniBand };
                let port = tail.split(|c: char| !c.is_ascii_digit()).next()?;
                let whole = &rest.trim()[..name.len() + 1 + port.len()];
                (if port == "1" { name } else { whole }, network)
            }
            _ => return None,
        };
        devices.entry(group.unwrap_or(number)).or_default().push((device.0, Some(device.1)));
        group = group.filter(|_| !rest.contains('}'));
    }
    Some(if kind == "IB" { Said::Rdma(devices) } else { Said::Sockets(devices) })
}

fn setting(text: &str) -> Option<Said<'_>> {
    let (name, value) = match text.strip_prefix("NET/OFI Setting ") {
        Some(rest) => rest.split_once(" environment variable to ").or_else(|| rest.split_once(" to "))?,
        None => text.split_once(" set by environment to ").or_else(|| text.split_once(" set to "))?,
    };
    let is_variable = ["NCCL_", "RCCL_", "OFI_", "FI_"].iter().any(|prefix| name.starts_with(prefix))
        && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
        && !NOT_SETTINGS.iter().any(|other| name.starts_with(other));
    let value = value.strip_suffix('.').unwrap_or(value).trim_matches('"');
    (is_variable && !value.is_empty() && !value.contains(' ')).then_some(Said::Setting(name, value))
}

fn size(text: &str) -> Option<Said<'_>> {
    let rest = text.split_once("comm 0x")?.1;
    let number = |label| word_after(rest, label)?.parse().ok();
    let ranks = number(" nRanks ").or_else(|| number(" nranks "))?;
    // A line that was torn within a number does not reach these words.
    let is_whole = rest.contains(" localRanks ") || rest.contains(" cudaDev ");
    is_whole.then_some(Said::Size { ranks, hosts: number(" nNodes ") })
}

/// From `NET/IB: [0] mlx5_0:uverbs0:1/IB provider=Mlx5 speed=400000 context=`, or `+ NET[50.0] - NET/0-1 (`
/// in the topology, whose rate is in GB/s and whose number is hexadecimal.
fn rate(text: &str) -> Option<Said<'_>> {
    let (device, gbit_per_s) = match text.strip_prefix("NET/IB: [") {
        Some(rest) => {
            let mbit_per_s = rest.split_once(" speed=")?.1.split_once(' ')?.0.parse::<f64>().ok()?;
            // The number in brackets is that of libibverbs, which also counts the ports that NCCL leaves out.
            let (name, port) = word_after(rest, "] ")?
                .split('/')
                .next()?
                .split(':')
                .collect_tuple()
                .map(|(name, _, port)| (name, port))?;
            (
                Rated::Port(if port == "1" { name.to_owned() } else { format!("{name}:{port}") }),
                mbit_per_s / 1e3,
            )
        }
        None => {
            let (gb_per_s, rest) = text.strip_prefix("+ NET[")?.split_once("] - NET/")?;
            let number = rest.split_once(" (")?.0.rsplit('-').next()?;
            (Rated::Device(usize::from_str_radix(number, 16).ok()?), 8.0 * gb_per_s.parse::<f64>().ok()?)
        }
    };
    (1e-3..1e6).contains(&gbit_per_s).then_some(Said::Rate { device, gbit_per_s })
}

fn choice(text: &str) -> Option<Said<'_>> {
    let (before, after) = text.split_once(" Bytes -> ")?;
    let (collective, bytes) = before.rsplit_once(": ").map_or((None, before), |(name, n)| (Some(name), n));
    let named = |label, names: &[&'static str]| {
        let word = word_after(after, label)?;
        word.parse().map_or(Some(word), |number: usize| names.get(number).copied())
    };
    let algorithm = match word_after(after, "Kernel ") {
        Some(kernel) => format!("symmetric {kernel}"),
        None => format!("{} {}", named("Algo ", ALGORITHMS)?, named("proto ", PROTOCOLS)?),
    };
    let collective = collective.and_then(|name| name.split(' ').next()).map(str::to_owned);
    Some(Said::Choice(Choice { collective, bytes: bytes.parse().ok()?, algorithm }))
}

/// Unlike the sentences of other programs, the library's own has the platform's version after a `+`.
fn version(text: &str) -> Option<Said<'_>> {
    let (before, rest) = text.split_once("CCL version")?;
    let name = ["N", "R"].into_iter().find(|letter| before.ends_with(letter))?;
    let ends: &[char] = if name == "R" { &['+', '-'] } else { &['+'] };
    let number = rest.trim_start_matches([' ', ':']).split_once(ends)?.0;
    let is_number = number.split('.').filter(|part| part.parse::<u16>().is_err()).count() == 0;
    is_number.then(|| Said::Version(format!("{name}CCL {number}")))
}

fn remark(text: &str) -> Option<Said<'_>> {
    if text.starts_with("NET/OFI Selected ") {
        let name = word_after(text, "rovider is ")?;
        name.chars().all(|c| c.is_ascii_alphanumeric() || ";_".contains(c)).then_some(Said::Provider(name))
    } else if text.starts_with("NET/IB : No device found") {
        Some(Said::NoAdapter)
    } else {
        text.starts_with("NVLS multicast support is available").then_some(Said::CouldBeDirect)
    }
}
