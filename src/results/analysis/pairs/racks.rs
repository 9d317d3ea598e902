//! Racks as a user gives them, and how often an order of hosts passes between them.

use std::collections::HashMap;

use crate::io::text;
use crate::model::{Catalogue, grouped};

/// A mistyped range must not fill the memory.
const MOST_HOSTS: usize = 1 << 20;

/// The rack of each host, by name.
pub struct Racks(HashMap<String, String>);

impl Racks {
    /// From a host and a rack on each line, or from Slurm's `topology.conf`.
    pub fn parse(file: &str) -> Result<Self, String> {
        let mut racks = HashMap::new();
        for (number, line) in (1..).zip(file.lines()) {
            let words = Vec::from_iter(line.split('#').next().unwrap_or_default().split_whitespace());
            let value = |keys: &[&str]| {
                let mut settings = words.iter().filter_map(|word| word.split_once('='));
                Some(settings.find(|(key, _)| keys.iter().any(|each| each.eq_ignore_ascii_case(key)))?.1)
            };
            let (hosts, rack) = match (value(&["Nodes"]), value(&["SwitchName", "BlockName"]), &words[..]) {
                (Some(hosts), Some(rack), _) => (hosts, rack),
                // Switches above the racks, and the file's other settings, place no host.
                (None, _, _) if words.iter().all(|word| word.contains('=')) => continue,
                (None, None, &[hosts, rack]) => (hosts, rack),
                _ => {
                    return Err(format!(
                        "line {number} is neither `HOST RACK` nor `SwitchName=RACK Nodes=HOSTS`"
                    ));
                }
            };
            let hosts = expand(hosts).ok_or(format!("line {number} has a bad list of hosts: {hosts}"))?;
            for host in hosts {
                let known = racks.entry(host.clone()).or_insert_with(|| rack.to_owned());
                // On a network of several rails, a rack is the hosts that share all their switches.
                if known != rack && value(&["SwitchName"]).is_some() {
                    *known += &format!(" {rack}");
                } else if known != rack {
                    return Err(format!("line {number} puts {host} in {rack}, but it is in {known} already"));
                }
            }
        }
        Ok(Self(racks))
    }

    /// The number of each host's rack. A host is given by all its names, and is also found by their short forms.
    pub fn of_hosts(&self, hosts: &[Vec<&str>]) -> Result<Vec<usize>, String> {
        let rack = |names: &Vec<&str>| {
            let short = names.iter().filter_map(|name| name.split('.').next());
            names.iter().copied().chain(short).find_map(|name| self.0.get(name))
        };
        let missing =
            Vec::from_iter(hosts.iter().filter(|names| rack(names).is_none()).map(|names| names[0]));
        if !missing.is_empty() {
            return Err(format!("it gives no rack for {}; add a line for each", text::list(missing)));
        }
        let mut numbers = Catalogue::default();
        Ok(hosts.iter().filter_map(rack).map(|rack| numbers.number(rack)).collect())
    }
}

/// The names in a list such as `n[01-03,07],r[1-2]x[1-2]`.
fn expand(list: &str) -> Option<Vec<String>> {
    let (mut all, mut current, mut rest) = (Vec::new(), vec![String::new()], list);
    loop {
        let end = rest.find([',', '[', ']']).unwrap_or(rest.len());
        current.iter_mut().for_each(|name| name.push_str(&rest[..end]));
        match rest[end..].chars().next() {
            Some('[') => {
                let (ranges, after) = rest[end + 1..].split_once(']')?;
                let mut longer = Vec::new();
                for range in ranges.split(',') {
                    let (first, last) = range.split_once('-').unwrap_or((range, range));
                    let (width, [first, last]) = (first.len(), [first, last].map(str::parse::<usize>));
                    let (first, last) = (first.ok()?, last.ok()?);
                    let count = last.checked_sub(first)?.checked_add(1)?.checked_mul(current.len())?;
                    if count > MOST_HOSTS.saturating_sub(all.len() + longer.len()) || width > 20 {
                        return None;
                    }
                    for name in &current {
                        longer.extend((first..=last).map(|number| format!("{name}{number:0width$}")));
                    }
                }
                (current, rest) = (longer, after);
            }
            Some(',') => {
                all.extend(std::mem::replace(&mut current, vec![String::new()]));
                rest = &rest[end + 1..];
            }
            Some(_) => return None,
            None => return Some([all, current].concat()),
        }
    }
}

/// How a ring through hosts in some order passes between their racks.
#[derive(Debug, PartialEq)]
pub struct Crossings {
    pub count: usize,
    /// One for each rack.
    pub needed: usize,
    /// How many of them leave one rack, and so share its trunk, at most.
    pub sharing: usize,
}

impl Crossings {
    /// `None` if the order is as good as any.
    pub fn of(racks_in_order: &[usize]) -> Option<Self> {
        let steps = racks_in_order.iter().zip(racks_in_order.iter().cycle().skip(1));
        let exits = grouped(steps.filter(|(from, to)| from != to));
        let sharing = exits.values().map(Vec::len).max().filter(|&most| most > 1)?;
        Some(Self { count: exits.values().map(Vec::len).sum(), needed: exits.len(), sharing })
    }
}

impl std::fmt::Display for Crossings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { count, needed, sharing } = self;
        write!(
            f,
            "a ring in the order of the ranks crosses between racks {count} times where {needed} would do, \
             which makes an all_reduce up to {sharing}× slower"
        )
    }
}
