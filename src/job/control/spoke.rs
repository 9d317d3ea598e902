//! The watchdog of every rank but 0: it sends heartbeats, and watches only rank 0.

use std::os::fd::AsFd;
use std::time::Instant;

use rustix::event::PollFlags;

use super::Control;
use super::blame::{Contact, lost_contact};
use super::connection::{Closed, wait_for};
use super::protocol::{Ending, Message, Notice};
use super::watch::Heartbeat;
use crate::job::deadlines::SAVE_GRACE;
use crate::sys::process::{host_name, is_retransmitting};

/// Returns how the job ended, and whether it was rank 0 that said so.
pub fn watch(control: &Control) -> (Ending, bool) {
    let connection = &control.connections[0];
    let mut heartbeat = Heartbeat::new(control.timeout);
    let mut heard = Instant::now();
    let contact = 'watch: loop {
        let until = heartbeat.next.min(heard + control.timeout).saturating_duration_since(Instant::now());
        wait_for([connection.as_fd(), control.waker.as_fd()], PollFlags::IN, until);
        let mut report = control.waker.reset();
        loop {
            match connection.receive() {
                Ok(None) => break,
                Ok(Some(Message::Data(bytes))) => control.deliver(0, bytes),
                Ok(Some(Message::Notice(Notice::Ending(ending)))) => return (ending, true),
                Ok(Some(Message::Notice(notice))) => report |= notice == Notice::Probe,
                Err(Closed) => break 'watch Contact::Closed,
            }
            heard = Instant::now();
        }
        let now = Instant::now();
        if heartbeat.was_stopped() {
            heard = Instant::now();
        }
        if heartbeat.is_due() || report {
            connection.tell(&Notice::State(control.state()));
        }
        if now - heard > control.timeout {
            break if is_retransmitting(connection) {
                Contact::Unreachable
            } else {
                Contact::Silent(heard.elapsed())
            };
        }
    };
    (without_rank_0(control, contact), false)
}

pub fn without_rank_0(control: &Control, contact: Contact) -> Ending {
    let snapshot = control.progress.snapshot();
    let ending = match control.waker.signal() {
        Some(signal) if contact != Contact::Closed => {
            Ending::interrupted(signal, snapshot.phase, snapshot.case)
        }
        _ => {
            let hub_host = control.hub_info.get().map(|hub_info| hub_info.hub_host.as_str());
            lost_contact((control.rank, &host_name()), (0, hub_host), contact, &snapshot)
        }
    };
    // A launcher may wake rank 0 to end it, and it must not then blame this rank for leaving.
    control.connections[0].tell(&Notice::Ending(ending.clone()));
    ending
}

/// The exit code that rank 0 sends once it has saved and printed, unless it takes too long.
pub fn await_exit(control: &Control, ending: &Ending) -> Result<Option<u8>, Closed> {
    let patience = if ending.fault.is_some() { SAVE_GRACE } else { control.timeout };
    let mut deadline = Instant::now() + patience;
    loop {
        match control.connections[0].receive()? {
            Some(Message::Notice(Notice::Exit(code))) => return Ok(Some(code)),
            Some(Message::Notice(Notice::Paused)) => deadline = Instant::now() + patience.max(SAVE_GRACE),
            Some(_) => {}
            None => {
                let Some(left) = deadline.checked_duration_since(Instant::now()) else { return Ok(None) };
                wait_for([control.connections[0].as_fd()], PollFlags::IN, left);
            }
        }
    }
}
