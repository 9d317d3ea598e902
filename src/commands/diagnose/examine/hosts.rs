//! What the ranks read about their hosts, and how rank 0 puts it together.

use crate::job::Session;
use crate::measure::OpenBackend;
use crate::model::{DeviceKind, HostFacts, Result};
use crate::sys::host::Host;
use crate::sys::host::counters::Counters;

/// One rank's view. The first rank of a host reads the host, and every rank reads its own GPU.
pub struct Inspector {
    pub host: Host,
    on_gpu: bool,
    at_start: Vec<Counters>,
}

impl Inspector {
    pub fn open(session: &Session, open: &OpenBackend) -> Result<Self> {
        let gpu = open.info.gpus.get(session.place.rank).and_then(|gpu| gpu.bus_id.as_deref());
        let host = Host::open(session.control.data_address().ok(), gpu)?;
        let mut inspector = Self { host, on_gpu: open.info.device != DeviceKind::Cpu, at_start: Vec::new() };
        inspector.at_start = inspector.counters(session);
        Ok(inspector)
    }

    fn counters(&self, session: &Session) -> Vec<Counters> {
        let of_host = (session.place.local_rank == 0).then(|| self.host.counters());
        of_host.into_iter().chain([self.host.gpu_counters()]).collect()
    }

    pub fn read(&self, session: &Session) -> HostFacts {
        // An idle GPU soon lowers its PCIe speed, so that is read first.
        let gpu = self.host.gpu_links(session.place.rank);
        let mut facts = if session.place.local_rank == 0 { self.host.facts() } else { HostFacts::default() };
        let lacks = [
            (gpu.as_ref().is_none_or(|gpu| gpu.pcie.is_none()), "the PCIe link of a GPU"),
            (gpu.as_ref().is_none_or(|gpu| gpu.nvlinks.is_none()), "the NVLinks and error counters of a GPU"),
            (self.host.hides_nvlink_errors(), "the error counters of a GPU's NVLinks"),
        ];
        facts
            .not_checked
            .extend(lacks.into_iter().filter(|lack| self.on_gpu && lack.0).map(|lack| lack.1.to_owned()));
        facts.gpus.extend(gpu);
        let readings = self.counters(session).into_iter().zip(&self.at_start);
        facts.risen = readings.flat_map(|(now, at_start)| now.risen_since(at_start)).collect();
        facts
    }
}

/// One entry for each host, from one for each rank.
pub fn merge(by_rank: Vec<HostFacts>, host_of_rank: &[usize], host_names: &[String]) -> Vec<HostFacts> {
    let mut hosts: Vec<HostFacts> = Vec::new();
    for (rank, facts) in by_rank.into_iter().enumerate() {
        let Some(host) = hosts.get_mut(host_of_rank[rank]) else {
            hosts.push(HostFacts { name: host_names[rank].clone(), ranks: vec![rank], ..facts });
            continue;
        };
        host.ranks.push(rank);
        host.gpus.extend(facts.gpus);
        host.risen.extend(facts.risen);
        let lacking: Vec<String> =
            facts.not_checked.into_iter().filter(|each| !host.not_checked.contains(each)).collect();
        host.not_checked.extend(lacking);
    }
    hosts
}
