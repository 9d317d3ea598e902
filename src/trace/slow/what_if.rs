//! Plays the traced steps again on paper, with some of their times changed.
//!
//! Each rank passes the starts and ends of its calls in the order in which it did, with its own time between
//! them. It passes an end only when the ranks that it waited for have started, and the transfer has had its time.

use super::Traced;
use super::late::Late;
use super::meetings::Meeting;
use super::split::Held;
use crate::trace::span::Span;

#[derive(Clone, Copy)]
struct Event {
    time: f64,
    is_end: bool,
    meeting: u32,
    party: u32,
}

pub struct Play<'a> {
    ranks: &'a [Traced<'a>],
    held: &'a [Held],
    meetings: &'a [Meeting],
    events: Vec<Vec<Event>>,
}

#[derive(Clone, Default)]
struct Progress {
    /// When each party started.
    starts: Vec<Option<f64>>,
    started: usize,
    latest: f64,
    /// The ranks that cannot go on.
    waiting: Vec<usize>,
}

impl<'a> Play<'a> {
    pub fn new(ranks: &'a [Traced<'a>], held: &'a [Held], meetings: &'a [Meeting]) -> Self {
        let mut events = vec![Vec::new(); ranks.len()];
        for (meeting, each) in (0..).zip(meetings) {
            for (party, own) in (0..).zip(&each.parties) {
                let event = |(time, is_end)| Event { time, is_end, meeting, party };
                events[own.place].extend([(own.ran.start, false), (own.ran.end, true)].map(event));
            }
        }
        // At one moment, earlier calls end before new ones start.
        let order = |event: &Event| {
            (
                meetings[event.meeting as usize].parties[event.party as usize].ran.start == event.time,
                event.is_end,
            )
        };
        events.iter_mut().for_each(|events| {
            events.sort_by(|a, b| a.time.total_cmp(&b.time).then_with(|| order(a).cmp(&order(b))))
        });
        Self { ranks, held, meetings, events }
    }

    /// Each rank's mean step, or `None` if the calls as they were matched would deadlock.
    pub fn steps(&self, mended: &[Late], with_transfer: bool) -> Option<Vec<f64>> {
        let own = |place: usize, span: Span| {
            let (held, profile) = (&self.held[place], self.ranks[place].profile);
            let whole = (span.length() - held.transfer.within(span) - held.waiting.within(span)).max(0.0);
            let Ok(late) = mended.binary_search_by_key(&place, |late| late.place) else { return whole };
            whole
                - held
                    .within(profile, span)
                    .own()
                    .iter()
                    .zip(mended[late].kept)
                    .map(|(us, kept)| us * (1.0 - kept))
                    .sum::<f64>()
        };
        let new =
            |meeting: &Meeting| Progress { starts: vec![None; meeting.parties.len()], ..Progress::default() };
        let mut progress = Vec::from_iter(self.meetings.iter().map(new));
        // For each rank: its next event, how far it has come in its trace, and its clock.
        let mut states = Vec::from_iter(self.ranks.iter().map(|rank| (0, rank.profile.span().start, 0.0)));
        let mut ready = Vec::from_iter(0..self.ranks.len());
        while let Some(place) = ready.pop() {
            let (next, reached, clock) = &mut states[place];
            while let Some(event) = self.events[place].get(*next) {
                *clock += own(place, Span { start: reached.min(event.time), end: event.time });
                *reached = reached.max(event.time);
                let (meeting, known) =
                    (&self.meetings[event.meeting as usize], &mut progress[event.meeting as usize]);
                let party = &meeting.parties[event.party as usize];
                if event.is_end {
                    let all = (known.started == meeting.parties.len()).then_some(known.latest);
                    let Some(began) =
                        (if party.awaited == meeting.latest { all } else { known.starts[party.awaited] })
                    else {
                        known.waiting.push(place);
                        break;
                    };
                    let transfer = if with_transfer && party.saw_end { party.moving.length() } else { 0.0 };
                    *clock = f64::max(*clock, began.max(known.starts[event.party as usize]?) + transfer);
                } else {
                    known.starts[event.party as usize] = Some(*clock);
                    (known.started, known.latest) = (known.started + 1, known.latest.max(*clock));
                    if !meeting.synchronises() || known.started == meeting.parties.len() {
                        ready.append(&mut known.waiting);
                    }
                }
                *next += 1;
            }
        }
        let step = |(place, (next, reached, clock)): (usize, (usize, f64, f64))| {
            let profile = self.ranks[place].profile;
            let rest = own(place, Span { start: reached, end: profile.span().end.max(reached) });
            (next == self.events[place].len()).then(|| (clock + rest) / profile.steps.len() as f64)
        };
        states.into_iter().enumerate().map(step).collect()
    }
}
