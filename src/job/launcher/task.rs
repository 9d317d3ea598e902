//! What a launcher tells each process that it starts.

use crate::sys::pmi::LauncherStore;

/// What the launcher starts one process for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Rank,
    Node,
}

/// What a launcher tells one of its processes.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub unit: Unit,
    pub index: usize,
    pub count: Option<usize>,
    /// The number of its processes on this host.
    pub local_count: Option<usize>,
    /// This name tells the job from any other that is running.
    pub job: Option<String>,
    /// Names or addresses of rank 0's host.
    pub hosts: Vec<String>,
    /// `hosts` is where the launcher itself runs, which need not be where rank 0 does.
    pub hosts_are_a_guess: bool,
    pub port: Option<u16>,
    /// The launcher's own store listens on `port`.
    pub port_is_taken: bool,
    /// The launcher can pass rank 0's addresses on through this.
    pub store: Option<LauncherStore>,
    /// A launcher that starts one process on each host may say how many ranks that should start.
    pub ranks: Option<usize>,
}

/// What a launcher's variables say of this process.
pub enum Found {
    Task(Task),
    Idle(String),
}

impl Task {
    pub fn per_node(index: usize, count: Option<usize>) -> Self {
        Self {
            unit: Unit::Node,
            index,
            count,
            local_count: None,
            job: None,
            hosts: Vec::new(),
            hosts_are_a_guess: false,
            port: None,
            port_is_taken: false,
            store: None,
            ranks: None,
        }
    }

    pub fn per_rank(index: usize, count: usize, local_count: Option<usize>) -> Self {
        Self { unit: Unit::Rank, local_count, ..Self::per_node(index, Some(count)) }
    }

    pub fn is_lone_task(&self) -> bool {
        self.unit == Unit::Rank && self.count == Some(1)
    }
}
