//! Chooses the launcher whose variables count.

use super::task::Found;
use super::variables::Variables;
use super::{LaunchFlags, Launcher, clashes};
use crate::model::{Error, Result};

pub fn detect(variables: &Variables, flags: &LaunchFlags) -> Result<(Launcher, Found)> {
    let read = |launcher: Launcher| {
        let found = launcher.read(variables).map_err(|error| {
            Error::usage(format!("launcher {launcher}: {error}; --launcher none ignores its variables"))
        });
        found.map(|found| (launcher, found))
    };
    if let Some(chosen) = flags.launcher {
        return read(chosen);
    }
    let mut present = Launcher::ALL.iter().copied().filter(|launcher| launcher.is_present(variables));
    let (launcher, found) = read(present.next().unwrap_or(Launcher::None))?;
    let Found::Task(task) = &found else { return Ok((launcher, found)) };
    // With --node-rank, the user has read the launcher's variables for us.
    if flags.node_rank.is_none() {
        clashes::refuse_unsupported(variables, launcher, task)?;
    }
    clashes::refuse_leftovers(variables, launcher, task)?;
    // A leftover `WORLD_SIZE=1` would turn each of an outer launcher's processes into a job of its own.
    if launcher.is_guess() && task.is_lone_task() {
        let outer = read(present.find(|outer| !outer.is_guess()).unwrap_or(Launcher::None))?;
        if !matches!(&outer.1, Found::Task(task) if task.count == Some(1)) {
            return Ok(outer);
        }
    }
    Ok((launcher, found))
}
