//! NCCL: `NCCL_ALGO`, `NCCL_PROTO` and the number of channels, none of which has ranges of sizes.
//!
//! From 2.24, a call fails if no listed algorithm suits its type, operator and communicator. Only the ring suits
//! them all, so every list has it. A site, or a network plugin on its hosts, may set `NCCL_PROTO=Simple` where the
//! others would corrupt data, and does so only if the variable is unset. So that is the only value ever written.

use super::{Candidate, Library, Rule, Written, variables};
use crate::io::text;
use crate::model::{Collective, grouped};

/// From this version each collective has its own list.
const PER_COLLECTIVE: [u32; 2] = [2, 24];
const ALGORITHM: &str = "NCCL_ALGO";
const PROTOCOL: &str = "NCCL_PROTO";
const CHANNELS: [&str; 2] = ["NCCL_MIN_CTAS", "NCCL_MAX_CTAS"];
/// The older names of those two.
const OLDER_CHANNELS: [&str; 2] = ["NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS"];

pub struct Nccl {
    pub version: [u32; 2],
    /// The variables that any rank has once NCCL is running, from the shell, `nccl.conf` or a plugin.
    pub in_force: Vec<String>,
}

/// Why a user's own value of a variable must not be written, if it must not.
pub fn objection(name: &str, value: &str, in_force: &[String]) -> Option<&'static str> {
    let has_ring = |entry: &str| {
        let list = entry.rsplit(':').next().unwrap_or_default();
        list.trim_start_matches('^').split(',').any(|each| each.eq_ignore_ascii_case("ring"))
            != list.starts_with('^')
    };
    match name {
        ALGORITHM if !value.split(';').all(|entry| entry.is_empty() || has_ring(entry)) => {
            Some("NCCL fails a call that no listed algorithm suits, so every list needs Ring")
        }
        PROTOCOL if in_force.iter().any(|each| each == PROTOCOL) => {
            Some("your site has set it, maybe to guard against corruption")
        }
        PROTOCOL if !value.is_empty() && !value.eq_ignore_ascii_case("simple") => {
            Some("any value but Simple can corrupt data on some networks")
        }
        _ => None,
    }
}

impl Nccl {
    fn is_free(&self, names: &[&str]) -> bool {
        !self.in_force.iter().any(|name| names.contains(&name.as_str()))
    }

    /// The ring alone, and with each of the others.
    fn lists(&self, prefix: &str, others: &[&str]) -> Vec<Candidate> {
        let lists = ["Ring".to_owned()].into_iter().chain(others.iter().map(|other| format!("{other},Ring")));
        let candidate =
            |list: String| Candidate::new(&list, &list, variables([(ALGORITHM, &format!("{prefix}{list}"))]));
        lists.filter(|_| self.is_free(&[ALGORITHM])).map(candidate).collect()
    }
}

impl Library for Nccl {
    fn candidates(&self, collective: Collective) -> Vec<Candidate> {
        match collective {
            _ if self.version < PER_COLLECTIVE => Vec::new(),
            Collective::AllReduce => {
                self.lists("AllReduce:", &["Tree", "NVLS", "NVLSTree", "CollnetDirect", "CollnetChain"])
            }
            Collective::AllGather => self.lists("AllGather:", &["NVLS", "PAT"]),
            Collective::ReduceScatter => self.lists("ReduceScatter:", &["NVLS", "PAT"]),
            _ => Vec::new(),
        }
    }

    fn shared_candidates(&self) -> Vec<Candidate> {
        let channels = |count| {
            Candidate::new(&format!("{count} channels"), count, variables(CHANNELS.map(|name| (name, count))))
        };
        let counts =
            ["4", "8", "16", "32"].into_iter().filter(|_| self.is_free(&[CHANNELS, OLDER_CHANNELS].concat()));
        let simple = Candidate::new("the Simple protocol", "Simple", variables([(PROTOCOL, "Simple")]));
        let older = self.lists("", &["Tree"]).into_iter().filter(|_| self.version < PER_COLLECTIVE);
        counts.map(channels).chain(self.is_free(&[PROTOCOL]).then_some(simple)).chain(older).collect()
    }

    fn write(&self, rules: &[Rule]) -> Written {
        let forced = text::distinct(rules.iter().flat_map(|rule| rule.candidate.all_variables()));
        Written::of(grouped(forced).into_iter().map(|(name, lists)| (name, lists.join(";"))).collect())
    }

    fn notes(&self, _: &[Collective]) -> Vec<String> {
        let tunable = [[ALGORITHM, PROTOCOL], CHANNELS, OLDER_CHANNELS].concat();
        let set = Vec::from_iter(tunable.into_iter().filter(|name| !self.is_free(&[name])));
        let note = format!(
            "Left alone, because your shell, nccl.conf or a plugin has set it: {}.",
            text::list(&set)
        );
        Vec::from_iter((!set.is_empty()).then_some(note))
    }
}
