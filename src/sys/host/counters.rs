//! The kernel's and the adapters' counts of what went wrong on the network.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::ports::rdma_folders;
use super::text;

const INTERFACE_ERRORS: &[&str] = &[
    "statistics/rx_errors",
    "statistics/tx_errors",
    "statistics/rx_dropped",
    "statistics/tx_dropped",
    "statistics/rx_crc_errors",
    "statistics/rx_missed_errors",
    "carrier_changes",
];
/// Each with the value at which InfiniBand's narrow counter stops, if it has one.
const PORT_ERRORS: &[(&str, u64)] = &[
    ("counters/symbol_error", 0xffff),
    ("counters/link_downed", 0xff),
    ("counters/link_error_recovery", 0xff),
    ("counters/port_rcv_errors", 0xffff),
    ("counters/port_xmit_discards", 0xffff),
    ("hw_counters/out_of_sequence", u64::MAX),
    ("hw_counters/out_of_buffer", u64::MAX),
    ("hw_counters/rnr_nak_retry_err", u64::MAX),
    ("hw_counters/rx_drops", u64::MAX),
    ("hw_counters/retrans_timeout_events", u64::MAX),
];
/// After each of these, the sender repeats what it has sent.
const PORT_RETRANSMISSIONS: &[&str] = &[
    "hw_counters/packet_seq_err",
    "hw_counters/implied_nak_seq_err",
    "hw_counters/local_ack_timeout_err",
    "hw_counters/roce_adp_retrans",
    "hw_counters/retrans_pkts",
];
const LONGEST_LIFESPAN_MS: u64 = 100;

#[derive(Default)]
pub struct Counters {
    pub values: BTreeMap<String, u64>,
    /// The groups of counters that could not be read, or can rise no further.
    pub unread: Vec<String>,
}

fn count(path: PathBuf) -> Option<u64> {
    text(path)?.parse().ok()
}

/// The kernel repeats its last reading of `hw_counters` for `lifespan` milliseconds.
pub(super) fn await_fresh(sysfs: &Path) {
    let lifespans =
        rdma_folders(sysfs).into_iter().filter_map(|(.., port)| count(port.join("hw_counters/lifespan")));
    std::thread::sleep(std::time::Duration::from_millis(
        lifespans.max().unwrap_or(0).min(LONGEST_LIFESPAN_MS),
    ));
}

impl Counters {
    pub(super) fn of_host(sysfs: &Path, interface: Option<&str>) -> Self {
        let mut counters = Self::default();
        if let Some(name) = interface {
            counters.read(
                name,
                &sysfs.join("class/net").join(name),
                INTERFACE_ERRORS.iter().map(|&file| (file, u64::MAX)),
            );
            match retransmissions(None) {
                Some(count) => drop(counters.values.insert("TCP retransmissions".to_owned(), count)),
                None => counters.unread.push("TCP retransmissions".to_owned()),
            }
        }
        for (name, _, port) in rdma_folders(sysfs) {
            let repeats = PORT_RETRANSMISSIONS.iter().map(|&file| (file, u64::MAX));
            counters.read(&name, &port, PORT_ERRORS.iter().copied().chain(repeats));
        }
        counters
    }

    /// Drivers differ in which counters they have, so only a port with none counts as unread.
    fn read<'a>(&mut self, port: &str, folder: &Path, files: impl Iterator<Item = (&'a str, u64)>) {
        let before = self.values.len();
        for (file, most) in files {
            let Some(value) = count(folder.join(file)) else { continue };
            let name = format!("{port} {}", file.rsplit('/').next().unwrap_or(file));
            self.unread.extend((value == most).then(|| format!("{name}, which has stopped at {most}")));
            self.values.insert(name, value);
        }
        self.unread.extend((self.values.len() == before).then(|| format!("the error counters of {port}")));
    }

    /// The counters that have risen since an earlier reading, and by how much.
    pub fn risen_since(self, earlier: &Self) -> BTreeMap<String, u64> {
        let rise = |(name, now): (String, u64)| {
            let rise = now.checked_sub(*earlier.values.get(&name)?).filter(|&rise| rise > 0)?;
            Some((name, rise))
        };
        self.values.into_iter().filter_map(rise).collect()
    }
}

/// TCP's, and those of the RDMA ports under `sysfs`. A segment that the receiver reports as a
/// duplicate was only late, as happens on a busy host, and is not counted.
pub(super) fn retransmissions(sysfs: Option<&PathBuf>) -> Option<u64> {
    let sent_again = snmp(&text("/proc/net/snmp")?, "Tcp:", "RetransSegs")?;
    let netstat = text("/proc/net/netstat").unwrap_or_default();
    let duplicates =
        ["TCPDSACKRecvSegs", "TCPDSACKRecv"].iter().find_map(|name| snmp(&netstat, "TcpExt:", name));
    let mut total = sent_again.saturating_sub(duplicates.unwrap_or(0));
    for (.., port) in
        sysfs.into_iter().inspect(|sysfs| await_fresh(sysfs)).flat_map(|sysfs| rdma_folders(sysfs))
    {
        let counts = PORT_RETRANSMISSIONS.iter().filter_map(|file| count(port.join(file)));
        let is_active = text(port.join("state")).is_some_and(|state| state.ends_with("ACTIVE"));
        // A port in use that has none of these counters may have repeated anything.
        total = total.saturating_add(counts.reduce(u64::saturating_add).or((!is_active).then_some(0))?);
    }
    Some(total)
}

/// One value from a table in which a line of names is followed by a line of values.
pub(super) fn snmp(table: &str, protocol: &str, name: &str) -> Option<u64> {
    let mut lines = table.lines().filter(|line| line.starts_with(protocol)).map(str::split_whitespace);
    let (names, values) = (lines.next()?, lines.next()?);
    names.zip(values).find(|&(each, _)| each == name)?.1.parse().ok()
}
