//! The watchdog of every rank but 0: it sends heartbeats, and watches only rank 0.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::blame::{Contact, lost_contact};
use super::link::{Closed, wait_for};
use super::protocol::{Message, Note, Verdict};
use super::watch::Pulse;
use super::{Control, Ending};
use crate::sys::process::host_name;
use crate::sys::process::is_retransmitting;

/// How long a failed rank waits for rank 0 to save, before its exit sets the launcher off.
const SAVE_GRACE: Duration = Duration::from_millis(700);

pub fn watch(control: &Control) -> Ending {
    let link = &control.links[0];
    let mut pulse = Pulse::new(control.timeout);
    let mut heard = Instant::now();
    let contact = 'watch: loop {
        let until = pulse.next.min(heard + control.timeout).saturating_duration_since(Instant::now());
        wait_for([link.as_fd(), control.alarm.as_fd()], PollFlags::IN, until);
        let mut report = control.alarm.silence();
        loop {
            match link.receive() {
                Ok(None) => break,
                Ok(Some(Message::Data(bytes))) => control.deliver(0, bytes),
                Ok(Some(Message::Note(Note::Verdict(verdict)))) => {
                    return Ending { verdict, from_rank_0: true };
                }
                Ok(Some(Message::Note(note))) => report |= note == Note::Probe,
                Err(Closed) => break 'watch Contact::Closed,
            }
            heard = Instant::now();
        }
        if pulse.overslept() {
            heard = Instant::now();
        }
        if pulse.is_due() || report {
            link.tell(&Note::State(control.state()));
        }
        if heard.elapsed() > control.timeout {
            break if is_retransmitting(link) {
                Contact::Unreachable
            } else {
                Contact::Silent(heard.elapsed())
            };
        }
    };
    without_rank_0(control, contact)
}

pub fn without_rank_0(control: &Control, contact: Contact) -> Ending {
    let snapshot = control.progress.snapshot();
    let verdict = match control.alarm.signal() {
        Some(signal) if contact != Contact::Closed => {
            Verdict::interrupted(signal, snapshot.phase, snapshot.case)
        }
        _ => {
            let hub_host = control.membership.get().map(|membership| membership.hub_host.as_str());
            lost_contact((control.rank, &host_name()), (0, hub_host), contact, &snapshot)
        }
    };
    // A launcher may wake rank 0 to end it, and it must not then blame this rank for leaving.
    control.links[0].tell(&Note::Verdict(verdict.clone()));
    Ending { verdict, from_rank_0: false }
}

/// The exit code that rank 0 sends once it has saved and printed, unless it takes too long.
pub fn await_exit(control: &Control, verdict: &Verdict) -> Result<Option<u8>, Closed> {
    let deadline = Instant::now() + if verdict.fault.is_some() { SAVE_GRACE } else { control.timeout };
    loop {
        match control.links[0].receive()? {
            Some(Message::Note(Note::Exit(code))) => return Ok(Some(code)),
            Some(_) => {}
            None => {
                let Some(left) = deadline.checked_duration_since(Instant::now()) else { return Ok(None) };
                wait_for([control.links[0].as_fd()], PollFlags::IN, left);
            }
        }
    }
}
