//! Says who caused a hang.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::blame::{Doubt, Fault, Outcome};
use super::census::{Census, Place};
use super::mismatch::Mismatch;
use super::waits::Waits;
use crate::io::text;
use crate::model::{Finding, FindingKind, Severity, grouped};
use crate::trace::verdict::{Verdict, Who};

const NO_MESSAGES: &str = "Gloo does not record send and recv";

struct Writer<'a> {
    census: &'a Census,
    waits: &'a Waits,
    sentences: Vec<String>,
    verdict: Verdict,
}

/// `past` has the mismatches that every rank came out of.
pub fn verdict(census: &Census, waits: &Waits, outcome: &Outcome, past: &[Mismatch]) -> Verdict {
    let mut writer = Writer { census, waits, sentences: Vec::new(), verdict: Verdict::default() };
    match outcome {
        Outcome::NoHang => writer.no_hang(),
        Outcome::Mismatched(all) => all.iter().for_each(|mismatch| writer.mismatch(mismatch)),
        Outcome::Named(faults) => writer.named(faults),
        Outcome::Undecided(ranks, doubt) => writer.undecided(ranks, *doubt),
    }
    for mismatch in past {
        let message =
            format!("{}. All came out of it, so it may have given wrong data.", writer.sides(mismatch));
        writer.verdict.findings.push(Finding::new(Severity::Warning, FindingKind::MismatchedCall, message));
    }
    let named = BTreeSet::from_iter(outcome.culprits().into_iter().chain(outcome.candidates()));
    let lost = census.who(
        census
            .dumps
            .iter()
            .filter(|dump| dump.source.is_none() && !named.contains(&dump.rank))
            .map(|dump| dump.rank),
    );
    if census.has_records && !lost.ranks.is_empty() {
        let message = format!("{lost} left no flight record, or an empty one.");
        writer.verdict.findings.push(Finding::new(Severity::Warning, FindingKind::NotChecked, message));
    }
    let more = if writer.sentences.len() > 2 { "; and more below" } else { "" };
    Verdict { sentence: writer.sentences.iter().take(2).join("; ") + more, ..writer.verdict }
}

impl Writer<'_> {
    fn fault(&mut self, kind: FindingKind, who: &Who, message: String) {
        let files =
            text::distinct(who.ranks.iter().flat_map(|&rank| self.census.dumps[rank].files.iter().cloned()));
        self.verdict
            .findings
            .push(Finding { files, ..who.name_in(Finding::new(Severity::Fault, kind, message)) });
    }

    fn who(&self, places: &[Place]) -> Who {
        self.census.who(places.iter().map(|&(rank, _)| rank))
    }

    /// As in `, from step (train.py:40)`.
    fn from(&self, (rank, entry): Place) -> String {
        self.census.dumps[rank].frame(entry).map_or(String::new(), |frame| format!(", from {frame}"))
    }

    fn no_hang(&mut self) {
        let census = self.census;
        let recorded = census.dumps.iter().filter(|dump| dump.source.is_some()).count();
        let warning = |kind, message: String| Finding::new(Severity::Warning, kind, message);
        let (sentence, finding) = if let Some((&rank, &entry)) = self.waits.stopped.first_key_value() {
            let (who, call) =
                (census.who(self.waits.stopped.keys().copied()), census.describe((rank, entry)));
            let message = format!(
                "{} stopped there, unless the job still ran and the other records were saved later.",
                who.with_hosts()
            );
            let sentence =
                format!("{who} had not finished a call that others have, such as {call}, but no rank waits");
            (sentence, Some(who.name_in(warning(FindingKind::AbsentRank, message))))
        } else if census.dumps.iter().all(|dump| dump.entries.is_empty()) {
            let message = "no record has a call. Turn the recorder on with TORCH_FR_BUFFER_SIZE=2000, or in older versions TORCH_NCCL_TRACE_BUFFER_SIZE.";
            let sentence = "the files record no call, so they cannot show a hang".to_owned();
            (sentence, Some(warning(FindingKind::NotChecked, message.to_owned())))
        } else {
            let message =
                format!("{NO_MESSAGES}, or whether a call failed. If the job did hang, add its log.");
            let sentence = format!(
                "the records of {} show no call that a rank is stuck in",
                text::count(recorded, "rank")
            );
            (sentence, census.is_gloo.then(|| warning(FindingKind::NotChecked, message)))
        };
        self.sentences.push(sentence);
        self.verdict.findings.extend(finding);
    }

    /// From the side that is most likely to be wrong.
    fn sides(&self, Mismatch { sides, .. }: &Mismatch) -> String {
        let side = |side: &Vec<Place>| {
            format!(
                "{} entered {}{}",
                self.who(side).with_hosts(),
                self.census.arguments(side[0]),
                self.from(side[0])
            )
        };
        let number = text::optional(self.census.entry(sides[0][0]).sequence);
        format!(
            "as call {number}{}, {}",
            self.census.group_words(sides[0][0], "of"),
            sides.iter().rev().take(3).map(side).join("; ")
        )
    }

    fn mismatch(&mut self, mismatch: &Mismatch) {
        let (usual, odd) = (&mismatch.sides[0], mismatch.sides[1..].concat());
        let [right, wrong] = [usual[0], odd[0]].map(|place| self.census.arguments(place));
        let (others, culprits) = (self.who(usual), self.who(&odd));
        let mut message = self.sides(mismatch) + ".";
        let who = if mismatch.is_decided {
            self.sentences.push(format!("{culprits} entered {wrong}, where {others} entered {right}"));
            self.verdict.next.push(format!("Look for a branch or a shape in which {culprits} {} from the others, at this call or before it.", culprits.pick("differs", "differ")));
            culprits
        } else {
            self.sentences.push(format!("{culprits} entered {wrong} and {others} entered {right}, and the records cannot decide which is right"));
            message += " Any of them may be at fault.";
            self.who(&mismatch.sides.concat())
        };
        self.fault(FindingKind::MismatchedCall, &who, message);
    }

    fn named(&mut self, faults: &BTreeMap<usize, Fault>) {
        let census = self.census;
        let mut direct = BTreeSet::new();
        let stopped_in =
            |rank: usize| self.waits.stopped.get(&rank).map(|&entry| census.describe((rank, entry)));
        let alike = grouped(faults.iter().map(|(&rank, &fault)| ((fault, stopped_in(rank)), rank)));
        for (&(fault, _), ranks) in &alike {
            let (who, first) = (census.who(ranks.iter().copied()), ranks[0]);
            let stuck = match fault {
                Fault::Absent(index) | Fault::Elsewhere(index) | Fault::Silent(Some(index)) => {
                    Some(&self.waits.stuck[index])
                }
                Fault::Stopped | Fault::Silent(None) => None,
            };
            let call = stuck.map(|stuck| census.describe(stuck.waiting[0])).unwrap_or_default();
            let is_waiting = stuck.is_some_and(|stuck| stuck.waiting.iter().any(|&(rank, _)| rank == first));
            let own = self.waits.fronts[first]
                .map_or("a send or recv".to_owned(), |front| census.describe((first, front)));
            let sign = if census.dumps[first].source.is_none() && census.has_records {
                "left no record"
            } else {
                "logged no timeout"
            };
            let (kind, deed) = match fault {
                Fault::Absent(_) if stuck.is_some_and(|stuck| census.peer(stuck.waiting[0]).is_some()) => {
                    (FindingKind::AbsentRank, format!("never answered a {call}"))
                }
                Fault::Absent(_) => (FindingKind::AbsentRank, format!("never entered {call}")),
                Fault::Stopped => {
                    let call = census.describe((first, self.waits.stopped[&first]));
                    (FindingKind::AbsentRank, format!("stopped in {call}, which other ranks have finished"))
                }
                Fault::Silent(_) if census.saw_overrun => (
                    FindingKind::MismatchedCall,
                    "was sent more than it expected, so it or its sender has the wrong size".to_owned(),
                ),
                Fault::Silent(Some(_)) => {
                    (FindingKind::AbsentRank, format!("{sign}, while others wait in {call}"))
                }
                Fault::Silent(None) => {
                    (FindingKind::AbsentRank, format!("{sign}, where the other ranks did"))
                }
                Fault::Elsewhere(_) if is_waiting => (
                    FindingKind::MismatchedCall,
                    format!("entered {call}, while the others wait in other calls"),
                ),
                Fault::Elsewhere(_) => {
                    (FindingKind::MismatchedCall, format!("never entered {call}, and waits in {own} instead"))
                }
            };
            self.sentences.push(format!("{who} {deed}"));
            let mut message = format!("{} {deed}.", who.with_hosts());
            if let Some(stuck) = stuck.filter(|_| !is_waiting) {
                let waiting = self.who(&stuck.waiting);
                message += &format!(" Waiting there: {waiting}{}.", self.from(stuck.waiting[0]));
                direct.extend(waiting.ranks);
            }
            let dump = &census.dumps[first];
            let subject = if ranks.len() == 1 { "Its".to_owned() } else { format!("Rank {first}'s") };
            if let Some(last) = dump
                .entries
                .len()
                .checked_sub(1)
                .map(|entry| (first, entry))
                .filter(|_| fault != Fault::Stopped)
            {
                message += &format!(
                    " {subject} last recorded call was {}{}.",
                    census.describe(last),
                    self.from(last)
                );
            }
            message
                .extend(dump.last_words.iter().map(|words| format!(" {subject} end in the log: {words}.")));
            self.fault(kind, &who, message);
            self.verdict.next.push(match fault {
                Fault::Stopped => {
                    "Look for a fault of the GPU or of the link there, as in the host's kernel log."
                        .to_owned()
                }
                Fault::Elsewhere(_) => {
                    "Look for a branch in which that rank skips or adds a call.".to_owned()
                }
                _ => "Look at that rank's own output for a crash. If it still runs, py-spy dump shows where."
                    .to_owned(),
            });
        }
        let is_held =
            |rank: &usize| self.waits.fronts[*rank].is_some() || census.dumps[*rank].ending.is_some();
        let held = census.who(
            (0..census.dumps.len())
                .filter(is_held)
                .filter(|rank| !faults.contains_key(rank) && !direct.contains(rank)),
        );
        if let Some(finding) = self.verdict.findings.last_mut().filter(|_| !held.ranks.is_empty()) {
            finding.message += &format!(" Only held up: {held}.");
        }
        self.verdict.next = text::distinct(std::mem::take(&mut self.verdict.next));
        if census.is_gloo && faults.len() > 1 && census.dumps.iter().all(|dump| dump.ending.is_none()) {
            let message = format!(
                "{NO_MESSAGES}, so in a pipeline some of these ranks may only wait for another of them. The job's log would tell."
            );
            self.verdict.findings.push(Finding::new(Severity::Warning, FindingKind::NotChecked, message));
        }
    }

    fn undecided(&mut self, ranks: &[usize], doubt: Doubt) {
        let (census, who) = (self.census, self.census.who(ranks.iter().copied()));
        let waiting = |index: usize| {
            let stuck = self.waits.stuck.get(index)?;
            Some(format!(
                " Waiting in {}: {}{}.",
                census.describe(stuck.waiting[0]),
                self.who(&stuck.waiting),
                self.from(stuck.waiting[0])
            ))
        };
        let evidence = if census.has_records { "the records" } else { "the log" };
        let unseen = if census.is_size_known { "" } else { " and any rank that the files do not mention" };
        let undecided = format!("the job hung, and {evidence} cannot decide between {who}{unseen}");
        let records = "Have the job write flight records on a timeout: TORCH_FR_BUFFER_SIZE=2000 TORCH_NCCL_DUMP_ON_TIMEOUT=1";
        let more = if census.is_gloo { "Add the job's log, with every rank's errors." } else { records };
        let (sentence, reason, next) = match doubt {
            Doubt::Silence => (
                undecided,
                "show no wait of their own, but some may have been killed before they could",
                more,
            ),
            Doubt::Loss => (
                undecided,
                "either left no record or never entered a call, and one of them may have made the others fail",
                more,
            ),
            Doubt::Circle => (
                undecided,
                "wait for each other, in different calls",
                "Look for calls that these ranks make in different orders.",
            ),
            Doubt::Stalled(index) => {
                let call = census.describe(self.waits.stuck[index].waiting[0]);
                let beyond = if census.is_size_known {
                    ""
                } else {
                    "a rank that the files do not mention, or else to "
                };
                let sentence = format!(
                    "{who} entered {call} and did not finish it, which points to {beyond}the network or the library"
                );
                (
                    sentence,
                    "are all in one call, as they also are if the job was still running",
                    "Test these hosts with: collbench diagnose",
                )
            }
            Doubt::Unrecorded => {
                let beyond = if census.is_size_known { "" } else { " that the files mention" };
                let sentence = format!("every rank{beyond} gave up, and {evidence} cannot say who began it");
                (
                    sentence,
                    "timed out or lost a peer, as after a fault of the network or a deadlock of sends and receives",
                    "Test these hosts with: collbench diagnose",
                )
            }
        };
        let shown = if let Doubt::Stalled(index) = doubt { vec![index] } else { vec![0, 1] };
        let message = format!(
            "the candidates are {}. They {reason}.{}",
            who.with_hosts(),
            shown.into_iter().filter_map(waiting).join("")
        );
        self.sentences.push(sentence);
        self.verdict.next.push(next.to_owned());
        self.fault(FindingKind::FailedRun, &who, message);
    }
}
