//! What an analysis of a job concludes, in words.

use itertools::Itertools;

use crate::io::text;
use crate::job::ranges::list_ranks;
use crate::model::Finding;

#[derive(Default)]
pub struct Verdict {
    /// It has no capital and no full stop, so that it can be a part of a longer one.
    pub sentence: String,
    pub findings: Vec<Finding>,
    /// What to try next.
    pub next: Vec<String>,
}

/// Some ranks, in order, as the subject of a sentence.
pub struct Who {
    pub ranks: Vec<usize>,
    pub hosts: Vec<String>,
}

impl Who {
    pub fn new<'a>(ranks: impl IntoIterator<Item = (usize, Option<&'a String>)>) -> Self {
        let (ranks, hosts): (Vec<_>, Vec<_>) = ranks.into_iter().sorted().dedup().unzip();
        Self { ranks, hosts: text::distinct(hosts.into_iter().flatten().cloned()) }
    }

    /// The form of a word that agrees with it.
    pub fn pick<'a>(&self, one: &'a str, many: &'a str) -> &'a str {
        if self.ranks.len() == 1 { one } else { many }
    }

    pub fn with_hosts(&self) -> String {
        if self.hosts.is_empty() {
            self.to_string()
        } else {
            format!("{self} on {}", text::list(&self.hosts))
        }
    }

    pub fn name_in(&self, finding: Finding) -> Finding {
        Finding { ranks: self.ranks.clone(), hosts: self.hosts.clone(), ..finding }
    }
}

impl std::fmt::Display for Who {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&list_ranks(&self.ranks))
    }
}
