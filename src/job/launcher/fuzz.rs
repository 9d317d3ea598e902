//! Reads any text as a host list, and as `NAME=VALUE` lines from a launcher.

use super::variables::Variables;
use super::{LaunchFlags, MOST_RANKS, Role, hostlist, role_from};

pub fn launchers(text: &str) {
    let _ = hostlist::first_host(text);
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    let variables = Variables::new(pairs.map(|(name, value)| (name.into(), value.into())), Vec::new);
    if let Ok(Role::Join(assignment)) = role_from(&variables, &LaunchFlags::default(), 2, 1) {
        assert!(assignment.ranks.end <= assignment.world_size && assignment.world_size <= MOST_RANKS);
    }
}
