//! The first exchange: who is in the job, whether they agree, and what looks wrong with where they run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ranges::{list_ranks, ranges};
use super::report_writer::ReportWriter;
use super::{Job, Session, environment};
use crate::job::control::{Control, HubInfo};
use crate::job::launcher::cpus;
use crate::model::{Error, Place, Progress, RankInfo, Report, Result, SentError, Warning};
use crate::sys::process::{host_name, machine_id};

/// What each rank tells rank 0 about itself.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RankProfile {
    info: RankInfo,
    /// The running kernel. Containers on it are separate hosts that compete for the same CPUs.
    machine: String,
    network_namespace: String,
    cpus: Vec<usize>,
    threads: usize,
    /// The busy threads while a library with threads of its own is being measured.
    most_threads: usize,
    settings: Map<String, Value>,
    variables: BTreeMap<String, String>,
    /// The chosen backends whose libraries keep threads of their own busy.
    threaded_backends: String,
}

/// What rank 0 tells every rank.
#[derive(Serialize, Deserialize)]
pub struct Topology {
    hub_info: HubInfo,
    host_of_rank: Vec<usize>,
    crowded_hosts: BTreeSet<usize>,
}

/// What rank 0 adds to the report.
#[derive(Default)]
pub struct Findings {
    ranks: Vec<RankInfo>,
    environment: BTreeMap<String, String>,
    warnings: Vec<String>,
}

impl RankProfile {
    pub fn of_this_rank(job: &Job) -> Self {
        let cpus = cpus::allowed();
        let mut settings = Map::new();
        settings.insert("the collbench version".to_owned(), env!("CARGO_PKG_VERSION").into());
        settings.insert("the command".to_owned(), job.command.into());
        settings.extend(job.config.clone());
        settings.entry("timeout").or_insert(humantime::format_duration(job.timeout).to_string().into());
        let threaded = job.backends.iter().filter(|(_, needs)| needs.library_threads > 0);
        Self {
            info: RankInfo {
                host: host_name(),
                pid: Some(std::process::id()),
                cpu_model: cpu_model(),
                cpu_affinity: Some(ranges(&cpus).join(",")).filter(|list| !list.is_empty()),
            },
            machine: machine_id(),
            network_namespace: std::fs::read_link("/proc/self/ns/net")
                .unwrap_or_default()
                .display()
                .to_string(),
            cpus,
            threads: job.threads_per_rank.max(1),
            most_threads: job.most_threads_per_rank(),
            settings,
            variables: environment::recorded(&job.variables),
            threaded_backends: Vec::from_iter(threaded.map(|(name, _)| *name)).join(" and "),
        }
    }
}

fn cpu_model() -> Option<String> {
    use std::io::BufRead;
    // The file is read by line, since the kernel takes a long time to describe every CPU of a large host.
    let lines = std::io::BufReader::new(std::fs::File::open("/proc/cpuinfo").ok()?).lines();
    let line = lines.map_while(Result::ok).find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

#[derive(Serialize, Deserialize)]
struct Refusal(#[serde(with = "SentError")] Error);

impl Topology {
    /// Fails on every rank alike if they disagree, or if rank 0 is not `ready`.
    pub fn agree(control: &Control, profile: RankProfile, ready: Result<()>) -> Result<(Self, Findings)> {
        let (mut topology, mut findings) = (None, Findings::default());
        if let Some(profiles) = control.gather(profile)? {
            let found;
            (found, findings) = Self::of(&profiles, control.routable_address());
            topology = Some(ready.and(check_agreement(&profiles)).map(|()| found).map_err(Refusal));
        }
        let topology: Self = control.broadcast(topology)?.map_err(|Refusal(error)| error)?;
        control.set_hub_info(topology.hub_info.clone());
        Ok((topology, findings))
    }

    fn of(profiles: &[RankProfile], hub_address: Option<std::net::IpAddr>) -> (Self, Findings) {
        let mut hosts = BTreeMap::new();
        let mut machines: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        let mut host_of_rank = Vec::new();
        for (rank, RankProfile { info, machine, network_namespace, .. }) in profiles.iter().enumerate() {
            let next = hosts.len();
            host_of_rank.push(*hosts.entry((&info.host, machine, network_namespace)).or_insert(next));
            machines.entry(machine).or_default().push(rank);
        }
        let mut crowded_hosts = BTreeSet::new();
        let mut crowding = Vec::new();
        for ranks in machines.values() {
            if let Some(warning) = crowding_on_machine(profiles, ranks, |profile| profile.threads) {
                crowded_hosts.extend(ranks.iter().map(|&rank| host_of_rank[rank]));
                crowding.push(warning);
            } else if let Some(warning) = crowding_on_machine(profiles, ranks, |profile| profile.most_threads)
            {
                crowding.push(format!("on {}, {warning}", profiles[0].threaded_backends));
            }
        }
        let mut warnings =
            environment::differences(&Vec::from_iter(profiles.iter().map(|each| &each.variables)));
        warnings.extend(crowding.first().map(|first| match crowding.len() - 1 {
            0 => first.clone(),
            others => format!("{first}; {others} other hosts are crowded too"),
        }));
        let hub = &profiles[0];
        let one_host = hosts.len() == 1;
        let hub_info = HubInfo { hub_host: hub.info.host.clone(), hub_address, one_host };
        let ranks = profiles.iter().map(|profile| profile.info.clone()).collect();
        (
            Self { hub_info, host_of_rank, crowded_hosts },
            Findings { ranks, environment: hub.variables.clone(), warnings },
        )
    }

    pub fn into_session(
        self,
        rank: usize,
        control: Arc<Control>,
        progress: Arc<Progress>,
        writer: Option<Arc<ReportWriter>>,
    ) -> Session {
        let Self { host_of_rank, crowded_hosts, .. } = self;
        let host = host_of_rank[rank];
        let neighbours = |hosts: &[usize]| hosts.iter().filter(|&&each| each == host).count();
        let (local_rank, local_size) = (neighbours(&host_of_rank[..rank]), neighbours(&host_of_rank));
        let place = Place { rank, world_size: host_of_rank.len(), local_rank, local_size };
        let (crowded, any_crowded) = (crowded_hosts.contains(&host), !crowded_hosts.is_empty());
        Session { place, control, progress, host_of_rank, crowded, any_crowded, writer }
    }
}

impl Findings {
    pub fn add_to(self, report: &mut Report) {
        (report.ranks, report.environment) = (self.ranks, self.environment);
        report.warnings.extend(self.warnings.into_iter().map(Warning::from));
    }
}

fn check_agreement(profiles: &[RankProfile]) -> Result<()> {
    let hub = &profiles[0];
    for (rank, profile) in profiles.iter().enumerate() {
        let mut names = hub.settings.keys().chain(profile.settings.keys());
        if let Some(name) = names.find(|&name| hub.settings.get(name) != profile.settings.get(name)) {
            let value = |of: &RankProfile| of.settings.get(name).map_or("unset".to_owned(), Value::to_string);
            return Err(Error::usage(format!(
                "the ranks disagree: {name} is {} on rank 0 ({}) but {} on rank {rank} ({})",
                value(hub),
                hub.info.host,
                value(profile),
                profile.info.host
            )));
        }
    }
    Ok(())
}

/// Looks at the whole machine, then at each set of ranks that are confined to the same CPUs.
fn crowding_on_machine(
    profiles: &[RankProfile],
    ranks: &[usize],
    busy: fn(&RankProfile) -> usize,
) -> Option<String> {
    let mut confined: BTreeMap<&[usize], Vec<usize>> = BTreeMap::new();
    ranks.iter().for_each(|&rank| confined.entry(&profiles[rank].cpus).or_default().push(rank));
    let crowding = |ranks: &[usize]| {
        let allowed: BTreeSet<_> =
            ranks.iter().flat_map(|&rank| profiles[rank].cpus.iter().copied()).collect();
        let threads: usize = ranks.iter().map(|&rank| busy(&profiles[rank])).sum();
        (!allowed.is_empty() && threads > allowed.len()).then(|| {
            format!(
                "more busy threads than cores: {threads} for {} on {}, confined to CPU {}; \
                 times include waiting for a core, so use fewer ranks or loosen the launcher's binding",
                list_ranks(ranks),
                profiles[ranks[0]].info.host,
                ranges(&Vec::from_iter(allowed)).join(","),
            )
        })
    };
    crowding(ranks).or_else(|| confined.values().find_map(|ranks| crowding(ranks)))
}
