//! Reads any text as a host list, and as `NAME=VALUE` lines from a launcher.

use super::variables::Variables;
use super::{LaunchFlags, MOST_RANKS, Plan, hostlist, plan_from};

pub fn launchers(text: &str) {
    let _ = hostlist::first_host(text);
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    let variables = Variables::new(pairs.map(|(name, value)| (name.into(), value.into())), Vec::new);
    if let Ok(Plan::Join(part)) = plan_from(&variables, &LaunchFlags::default(), 2, 1) {
        assert!(part.ranks.end <= part.world_size && part.world_size <= MOST_RANKS);
    }
}
