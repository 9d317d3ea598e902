//! Open MPI 4 and 5: the algorithms of its `tuned` component, and that component's rules file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use super::{Candidate, Library, Rule, Site, Variables, Written, mpi_name, output, tool, variables};
use crate::io::text;
use crate::model::Collective::{self, *};
use crate::model::{Promise, Result};

/// The rules file numbers the collectives in this order.
const NUMBERED: [&str; 16] = [
    "allgather",
    "allgatherv",
    "allreduce",
    "alltoall",
    "alltoallv",
    "alltoallw",
    "barrier",
    "bcast",
    "exscan",
    "gather",
    "gatherv",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_block",
    "scan",
    "scatter",
];
/// A forced algorithm takes this fan-out, and a rule must state it to be the same algorithm.
const FAN_OUT: u32 = 4;

/// These components have a high priority, but only wrap another or serve special communicators.
const NO_RIVALS: [&str; 7] = ["accelerator", "cuda", "ftagree", "inter", "monitoring", "self", "sync"];
/// The built-in choice of algorithm.
const BUILT_IN: &str = "0";
const DYNAMIC: (&str, &str) = ("OMPI_MCA_coll_tuned_use_dynamic_rules", "1");

#[derive(Default)]
pub struct OpenMpi {
    /// What `ompi_info --parsable` says of the collective components' parameters.
    pub parameters: String,
    pub major_version: u32,
    /// Whether some host has several ranks and there are several hosts. Only then does `han` take the calls.
    pub has_two_levels: bool,
    /// The hosts that would not find a rules file.
    pub blind_hosts: Vec<String>,
    pub in_place: Vec<Collective>,
    pub has_valid_arguments: bool,
    /// A job would hang if a host lacked the rules file, and the user has not promised that none does.
    pub may_lack_file: bool,
}

impl OpenMpi {
    pub fn ask(library: &Path, major_version: u32, site: Site) -> Result<Self> {
        let mut info = Command::new(tool(library, "ompi_info")?);
        // The launcher's own options have reached the ranks as variables.
        info.envs(site.report.environment.iter().filter(|(name, _)| name.starts_with("OMPI_MCA_coll")));
        let hosts = BTreeSet::from_iter(site.report.ranks.iter().map(|rank| &rank.host)).len();
        Ok(Self {
            parameters: output(info.args(["--param", "coll", "all", "--level", "9", "--parsable"]))?,
            major_version,
            has_two_levels: 1 < hosts && hosts < site.report.world_size,
            blind_hosts: site.survey.blind_hosts.clone(),
            in_place: site.in_place.to_vec(),
            may_lack_file: !site.can_guard_files && !site.assumed.contains(&Promise::SharedFolder),
            has_valid_arguments: site.assumed.contains(&Promise::ValidArguments),
        })
    }

    fn value(&self, component: &str, parameter: &str) -> Option<&str> {
        let prefix = format!("mca:coll:{component}:param:coll_{component}_{parameter}:value:");
        self.parameters.lines().find_map(|line| line.strip_prefix(&prefix))
    }

    /// The components that would take this collective before `tuned`, and leave its settings without effect.
    fn rivals(&self, collective: Collective) -> Vec<&str> {
        let priority =
            |component: &str| self.value(component, "priority").and_then(|value| value.parse::<i32>().ok());
        let is_rival = |&component: &&str| {
            let han_lacks_it = self.major_version <= 5 && matches!(collective, AllToAll | ReduceScatter);
            !NO_RIVALS.contains(&component)
                && priority(component) > priority("tuned")
                && !matches!(self.value(component, "enable"), Some("0" | "false"))
                && (component != "han" || self.has_two_levels && !han_lacks_it)
        };
        let components =
            self.parameters.lines().filter_map(|line| line.strip_prefix("mca:coll:")?.split(':').next());
        text::distinct(components).into_iter().filter(is_rival).collect()
    }

    fn switch_off(&self, component: &str) -> (String, String) {
        let parameter = if self.value(component, "enable").is_some() { "enable" } else { "priority" };
        (format!("OMPI_MCA_coll_{component}_{parameter}"), "0".to_owned())
    }

    /// Why no rules file can be used, if none can.
    fn file_obstacle(&self) -> Option<String> {
        match self.value("tuned", "dynamic_rules_filename").filter(|path| !path.is_empty()) {
            Some(path) => Some(format!("a second rules file would replace {path}")),
            None if self.blind_hosts.is_empty() => None,
            None => Some(format!("{} cannot see the folder of --out", text::some_of(&self.blind_hosts))),
        }
    }

    /// A rule is looked up by the send count and type, even where MPI ignores them. Ranks then disagree on the
    /// algorithm, or crash on a null type. Only in an all_gather or all_to_all do all ranks ignore them at once.
    fn could_confine(&self, collective: Collective) -> bool {
        let is_sized_by_ignored = match collective {
            Gather | Scatter => true,
            AllGather | AllToAll => self.in_place.contains(&collective),
            _ => false,
        };
        !is_sized_by_ignored && self.file_obstacle().is_none()
    }

    /// Each entry holds from its rank count or size up to the next entry's, and the first block also
    /// holds below. So entries of algorithm 0, the built-in choice, fence in what was measured.
    fn rules_file(rules: &[&Rule]) -> String {
        let block = |collective, ranks| {
            let mut sizes = BTreeMap::from([(0, None)]);
            for rule in rules
                .iter()
                .filter(|rule| rule.collective == collective && rule.rank_counts().contains(&ranks))
            {
                sizes.insert(*rule.bytes.start(), Some(&rule.candidate));
                sizes.entry(rule.bytes.end() + 1).or_insert(None);
            }
            sizes
        };
        let mut collectives = BTreeMap::new();
        for rule in rules {
            let Some(number) = NUMBERED.iter().position(|&name| Some(name) == mpi_name(rule.collective))
            else {
                continue;
            };
            let blocks =
                collectives.entry(number).or_insert_with(|| BTreeMap::from([(1, block(rule.collective, 1))]));
            for start in [rule.ranks, rule.rank_counts().end() + 1] {
                blocks.entry(start).or_insert_with(|| block(rule.collective, start));
            }
        }
        let mut text = format!("{} # collectives\n", collectives.len());
        for (number, blocks) in collectives {
            let _ = writeln!(text, "{number} # {}\n{} # rank counts", NUMBERED[number], blocks.len());
            for (ranks, sizes) in blocks {
                let _ = writeln!(
                    text,
                    "{ranks} # ranks and up\n{} # sizes: from bytes, algorithm, fan-out, segment bytes",
                    sizes.len()
                );
                for (bytes, candidate) in sizes {
                    let _ = match candidate {
                        Some(Candidate { id, name, .. }) => {
                            writeln!(text, "{bytes} {id} {FAN_OUT} 0 # {name}")
                        }
                        None => writeln!(text, "{bytes} 0 0 0 # the built-in choice"),
                    };
                }
            }
        }
        text
    }
}

impl Library for OpenMpi {
    fn candidates(&self, collective: Collective) -> Vec<Candidate> {
        let Some(parameter) = mpi_name(collective).map(|name| format!("coll_tuned_{name}_algorithm")) else {
            return Vec::new();
        };
        let prefix = format!("mca:coll:tuned:param:{parameter}:enumerator:value:");
        let listed = self.parameters.lines().filter_map(|line| line.strip_prefix(&prefix)?.split_once(':'));
        let rivals = self.rivals(collective);
        let switches = Variables::from_iter(rivals.iter().map(|rival| self.switch_off(rival)));
        let candidate = |(id, name): (&str, &str)| {
            let forced = variables([DYNAMIC, (&format!("OMPI_MCA_{parameter}"), id)]);
            let (name, forced) =
                if id == BUILT_IN { ("tuned's own choice", Vec::new()) } else { (name, forced) };
            let name = if rivals.is_empty() {
                name.to_owned()
            } else {
                format!("{name} without {}", text::list(&rivals))
            };
            Candidate { switches: switches.clone(), ..Candidate::new(&name, id, forced) }
        };
        listed.filter(|&(id, _)| id != BUILT_IN || !rivals.is_empty()).map(candidate).collect()
    }

    fn confines(&self, collective: Collective) -> bool {
        self.could_confine(collective) && self.promise_to_confine(collective).is_none()
    }

    fn promise_to_confine(&self, collective: Collective) -> Option<Promise> {
        let needs_it = matches!(collective, AllGather | AllToAll) && !self.has_valid_arguments;
        let promise = self
            .may_lack_file
            .then_some(Promise::SharedFolder)
            .or(needs_it.then_some(Promise::ValidArguments));
        promise.filter(|_| self.could_confine(collective))
    }

    fn write(&self, rules: &[Rule]) -> Written {
        let is_in_file = |rule: &&Rule| rule.is_confined && rule.candidate.id != BUILT_IN;
        let set = |rule: &Rule| match is_in_file(&rule) {
            true => [rule.candidate.switches.clone(), variables([DYNAMIC])].concat(),
            false => rule.candidate.all_variables(),
        };
        let in_file = Vec::from_iter(rules.iter().filter(is_in_file));
        let rules_file = (!in_file.is_empty()).then(|| Self::rules_file(&in_file));
        Written { rules_file, ..Written::of(rules.iter().flat_map(set).collect()) }
    }

    fn notes(&self, collectives: &[Collective]) -> Vec<String> {
        let rivals = text::distinct(collectives.iter().flat_map(|&collective| self.rivals(collective)));
        let outranked = |rival| {
            format!("The {rival} component outranks tuned, so tuned's algorithms were tried with it off.")
        };
        let obstacle = self
            .file_obstacle()
            .map(|why| format!("No algorithm could be confined to sizes, because {why}."));
        rivals.into_iter().map(outranked).chain(obstacle).collect()
    }
}
