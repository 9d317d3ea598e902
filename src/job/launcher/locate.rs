//! Asks an MPI launcher to pass rank 0's addresses to the other ranks.
//!
//! The launcher's variables say only where the launcher itself runs. That host may hold no rank and share
//! no folder with those that do, as in a Kubernetes MPIJob.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::Assignment;
use crate::io::console;
use crate::job::control::own_addresses;
use crate::model::{Error, Result};
use crate::sys::process::host_name;

impl Assignment {
    /// Replaces the guesses at rank 0's host with the launcher's answer, if there is one.
    pub fn locate_rank_0(&mut self, timeout: Duration) -> Result<()> {
        let Some(store) = self.store else { return Ok(()) };
        let is_first = self.ranks.start == 0;
        let own = is_first.then(|| {
            let addresses = own_addresses().into_iter().map(|address| address.to_string());
            Vec::from_iter([host_name()].into_iter().chain(addresses)).join(",")
        });
        let (key, (sender, receiver)) = (self.rendezvous.name(), mpsc::channel());
        // The calls have no deadline of their own.
        std::thread::spawn(move || sender.send(store.share(&key, own.as_deref(), Instant::now() + timeout)));
        let unanswered = || Error::failure("not every rank asked within the timeout");
        let Self { launcher, rendezvous, .. } = self;
        match receiver.recv_timeout(timeout).unwrap_or_else(|_| Err(unanswered())) {
            Ok(hosts) => {
                rendezvous.hosts = hosts.split(',').map(str::to_owned).collect();
                rendezvous.shared_folder = None;
            }
            Err(error) if rendezvous.is_on_this_host() => {
                let problem = format!("{launcher} does not say where rank 0 runs ({error})");
                return Err(Error::usage(format!("{problem}; add --master-ip HOST")));
            }
            Err(error) if is_first => console::tell(format_args!(
                "{launcher} did not pass on rank 0's address ({error}), so the ranks look for it {rendezvous}"
            )),
            Err(_) => {}
        }
        Ok(())
    }
}
