//! The lines of a job's log that tell of a hang: those of PyTorch's NCCL watchdog, Gloo's errors, and
//! torchrun's summary.
//!
//! `[rank3]:` before a line is the rank in the job, and `Rank 1` within it is the rank in the group. The line
//! of a timeout does not name its group, but the rank's next line does.

use std::collections::{BTreeMap, BTreeSet};

use super::input::rank_in;
use crate::io::secrets;
use crate::trace::MOST_RANKS;
use crate::trace::call::{Call, Kind};
use crate::trace::dump::{self, DEFAULT_GROUP, Dump, Ending, Entry, Signature, Source, State};

const TIMEOUT: &str = "Watchdog caught collective operation timeout";
const LOST_PEER: [&str; 3] = ["Connection closed by peer", "Connection reset by peer", "Broken pipe"];
const OVERRUN: &str = "op.preamble.length <= op.nbytes";
/// One rank seldom has more than a few, and older versions print one for every call in the queue.
const MOST_TIMEOUTS: usize = 64;
const DAY_S: i64 = 24 * 3600;

#[derive(Default)]
pub struct Log {
    pub file: String,
    /// Of the ranks that it says anything about.
    pub dumps: Vec<Dump>,
    /// Timeouts that came too late to belong to the first hang, as after a restart.
    pub later_timeouts: usize,
    /// Gloo's errors on lines that name no rank.
    pub unowned_failures: usize,
    /// Whether a timeout had only the rank in its group, which was taken for the rank in the job.
    pub has_bare_ranks: bool,
}

/// The line's own word for its group.
#[derive(Clone)]
struct Named {
    name: String,
    description: String,
}

struct Timeout {
    call: Call,
    sequence: u64,
    /// The rank within the group.
    place: usize,
    group: Option<Named>,
    frame: Option<String>,
}

#[derive(Default)]
struct Rank {
    dump: Dump,
    timeouts: Vec<Timeout>,
    counts: Vec<(Named, [u64; 2])>,
}

pub fn tells_of_a_hang(text: &str) -> bool {
    text.lines().any(|line| {
        line.contains(TIMEOUT) || line.contains("ast enqueued NCCL work") || gloo_ending(line).is_some()
    })
}

fn gloo_ending(line: &str) -> Option<Ending> {
    let said = line.split_once("gloo/transport")?.1;
    let is_lost = LOST_PEER.iter().any(|words| said.contains(words));
    (is_lost || said.contains("imed out") || said.contains("imeout")).then_some(if is_lost {
        Ending::LostPeer
    } else {
        Ending::TimedOut
    })
}

fn number<T: std::str::FromStr>(text: &str, label: &str) -> Option<T> {
    let rest = text.split_once(label)?.1.trim_start_matches([' ', ':']);
    rest.split(|letter: char| !letter.is_ascii_digit() && letter != '-').next()?.parse().ok()
}

/// From `[E105 10:11:21.000`.
fn second_of_day(line: &str) -> Option<i64> {
    let clock = line.rsplit_once("[E")?.1.split(' ').nth(1)?.split('.').next()?;
    clock.split(':').try_fold(0, |seconds, part| {
        Some(60 * seconds + i64::from(part.parse::<u8>().ok()?)).filter(|&all| all < DAY_S)
    })
}

/// From `[PG ID 2 PG GUID 5(tp) Rank 1]`. Older versions have only `[PG 2 Rank 1]`, whose number is the rank's
/// own, and so names a group only where its ranks are the job's.
fn group(line: &str, rank: usize) -> Option<Named> {
    let (words, place) = line.split_once("[PG ")?.1.split_once(']')?.0.rsplit_once(" Rank ")?;
    let (is_shared, words) = words.split_once("GUID ").map_or((false, words), |(_, words)| (true, words));
    let (name, description) = words.split_once('(').unwrap_or((words, ""));
    let (name, description) = (name.trim(), description.trim_end_matches(')'));
    let description = if name == "0" { DEFAULT_GROUP } else { description };
    (is_shared || place.parse() == Ok(rank))
        .then(|| Named { name: name.to_owned(), description: description.to_owned() })
}

/// What srun and mpirun put before a process's line: `3:` or `[1,3]<stderr>:`.
fn label(line: &str) -> Option<usize> {
    let label = line.split_once(':')?.0.trim_start();
    label.split_once("]<std").map_or(Some(label), |(ids, _)| ids.rsplit(',').next())?.parse().ok()
}

/// A label is a host's where torchrun runs under the launcher. It then has several ranks, or one above its own number.
fn labels_are_ranks(text: &str) -> bool {
    let mut places = BTreeMap::new();
    text.lines().filter(|line| line.contains(TIMEOUT) || line.contains("[rank")).all(|line| {
        match (label(line), number::<usize>(line, "[rank")) {
            (Some(label), Some(rank)) => label == rank,
            (Some(label), None) => number::<usize>(line, "[Rank ").is_none_or(|place| {
                place <= label
                    && *places.entry((label, number::<u64>(line, "SeqNum="))).or_insert(place) == place
            }),
            (None, _) => true,
        }
    })
}

#[derive(Default)]
struct Reader {
    ranks: BTreeMap<usize, Rank>,
    log: Log,
    least_ranks: usize,
    /// When the first call timed out, and after how many seconds.
    first: Option<(i64, i64)>,
    /// The numbers of the calls that timed out then.
    sequences: BTreeSet<u64>,
    /// The rank whose stack follows, on lines that have no prefix.
    stack_of: Option<usize>,
    /// The host and the rank of the failure that torchrun is describing.
    summary: (Option<String>, Option<usize>),
}

pub fn read(file: &str, text: &str) -> Log {
    let name = file.rsplit('/').next().unwrap_or(file);
    let own = rank_in(name).filter(|_| name.to_lowercase().contains("rank"));
    let (mut reader, has_labels) = (Reader::default(), labels_are_ranks(text));
    for line in text.lines().filter(|line| {
        line.contains("ank") || line.contains("gloo") || line.contains(" from ") || line.contains("  : ")
    }) {
        reader.line(line, label(line).filter(|_| has_labels).or(own));
    }
    let Reader { ranks, mut log, least_ranks, .. } = reader;
    let saw_overrun = text.contains(OVERRUN);
    log.dumps.extend(ranks.into_iter().map(|(rank, said)| Dump {
        rank,
        least_ranks,
        saw_overrun,
        files: vec![file.to_owned()],
        ..said.into_dump(rank)
    }));
    Log { file: file.to_owned(), ..log }
}

impl Reader {
    fn rank(&mut self, rank: usize) -> &mut Rank {
        self.ranks.entry(rank).or_default()
    }

    fn line(&mut self, line: &str, own: Option<usize>) {
        let valid = |rank: Option<usize>| rank.filter(|&rank| rank < MOST_RANKS);
        // A progress bar, or another rank's torn line, may come first.
        let (prefixed, line) = match line
            .rmatch_indices("[rank")
            .find_map(|(at, _)| Some((number(&line[at..], "[rank")?, line[at..].split_once("]:")?.1)))
        {
            Some((rank, rest)) => (Some(rank), rest),
            None => (None, line),
        };
        let rank = valid(prefixed.or(own));
        let place = valid(number(line, "[Rank ").or_else(|| number(line, " Rank ")));
        if line.contains("ProcessGroupNCCL.cpp") || line.contains(TIMEOUT) {
            // The exception repeats the line of the timeout, and often has no prefix.
            if let Some(rank) =
                rank.or(place).filter(|_| !line.contains("terminated with exception") || prefixed.is_some())
            {
                self.log.has_bare_ranks |= prefixed.or(own).is_none() && line.contains(TIMEOUT);
                self.watchdog(line, rank, place.unwrap_or(rank));
            }
        } else if let Some(ending) = gloo_ending(line) {
            match rank {
                Some(rank) => {
                    let dump = &mut self.rank(rank).dump;
                    (dump.ending, dump.is_gloo) = (dump.ending.or(Some(ending)), true);
                }
                None => self.log.unowned_failures += 1,
            }
        } else if let Some((before, after)) = line.split_once(" NCCL INFO comm ") {
            self.communicator(before, after);
        } else if let Some(peers) =
            number::<usize>(line, " is connected to ").filter(|_| line.contains("[Gloo]"))
        {
            self.least_ranks = self.least_ranks.max(peers.saturating_add(1));
        } else if let Some(rank) = valid(prefixed) {
            let is_error =
                |kind: &str| !kind.contains(' ') && (kind.ends_with("Error") || kind.ends_with("Exception"));
            let said = self.rank(rank);
            if line.trim().split_once(':').is_some_and(|(kind, _)| is_error(kind)) {
                said.dump
                    .last_words
                    .get_or_insert_with(|| secrets::hide(line.trim()).chars().take(160).collect());
            }
        } else {
            self.unprefixed(line);
        }
    }

    fn watchdog(&mut self, line: &str, rank: usize, place: usize) {
        let now = second_of_day(line);
        // A job that is restarted needs a whole timeout before it can time out again. Hosts in other time zones
        // are whole hours apart, or halves.
        let is_later = self.first.zip(now).is_some_and(|((first, timeout), now)| {
            let apart = (now - first).rem_euclid(DAY_S);
            (timeout..DAY_S - timeout).contains(&apart) && (60..1740).contains(&(apart % 1800))
        });
        let is_timeout = line.contains(TIMEOUT);
        // Whatever its clock says, a rank that times out in the first hang's call is a part of it.
        let sequence = number::<u64>(line, "SeqNum=").filter(|_| is_timeout);
        if is_later && sequence.is_none_or(|sequence| !self.sequences.contains(&sequence)) {
            self.log.later_timeouts += usize::from(is_timeout && !line.contains("terminated with"));
            return;
        }
        self.stack_of = line.contains("Stack trace of the failed").then_some(rank).or(self.stack_of);
        if is_timeout {
            let timeout_s = number::<u32>(line, "Timeout(ms)=").map(|ms| (i64::from(ms) / 1000).max(60));
            self.first = self.first.or(now.zip(timeout_s));
        }
        self.sequences.extend(sequence);
        let said = self.rank(rank);
        let operation = line.split_once("OpType=").and_then(|(_, rest)| rest.split([',', ')']).next());
        if let Some((sequence, operation)) = sequence.zip(operation)
            && said.timeouts.len() < MOST_TIMEOUTS
            && said.timeouts.iter().all(|known| known.sequence != sequence)
        {
            let call =
                Call { input: number(line, "NumelIn="), ..Call::new(operation, Kind::named(operation)) };
            said.timeouts.push(Timeout { call, sequence, place, group: None, frame: None });
        }
        let Some(group) = group(line, rank) else { return };
        let failed = sequence.or_else(|| {
            ["sequence id", "at work", "at NCCL work"].iter().find_map(|label| number(line, label))
        });
        if let Some(timeout) = said.timeouts.iter_mut().find(|each| Some(each.sequence) == failed) {
            timeout.group = Some(group.clone());
        }
        let count =
            |label: &str| number::<i64>(line.split_once(label)?.1, "work").map(|count| count.max(0) as u64);
        if let Some(counts) = count("ast enqueued").zip(count("ast completed"))
            && said.counts.len() < MOST_TIMEOUTS
        {
            said.counts.push((group, counts.into()));
        }
    }

    /// A rank's place in the largest communicator is its rank in the job.
    fn communicator(&mut self, before: &str, after: &str) {
        let host =
            before.split_whitespace().rev().nth(1).and_then(|origin| origin.rsplit([':', ']', '>']).nth(2));
        let size = number::<usize>(after, " nranks ").or_else(|| number(after, " nRanks "));
        let Some((rank, size)) = number::<usize>(after, " rank ")
            .zip(size)
            .filter(|&(rank, size)| rank < size && size <= MOST_RANKS)
        else {
            return;
        };
        if size > self.least_ranks {
            self.least_ranks = size;
            self.ranks.values_mut().for_each(|each| each.dump.host = None);
        }
        if size == self.least_ranks {
            self.rank(rank).dump.host = host.map(str::to_owned);
        }
    }

    /// A frame of a failed call's stack, or a line of torchrun's summary.
    fn unprefixed(&mut self, line: &str) {
        if let Some((function, place)) =
            line.split_once('#').and_then(|(_, rest)| rest.split_once(' ')?.1.split_once(" from "))
            && let Some((file, at)) =
                place.trim().rsplit_once(':').filter(|(file, _)| dump::is_users_file(file))
            && let Some(timeout) =
                self.stack_of.take().and_then(|rank| self.ranks.get_mut(&rank)?.timeouts.last_mut())
        {
            timeout.frame = at.parse().ok().map(|at| dump::frame(function, file, at));
        } else if let Some((_, host)) = line.split_once("  host      : ") {
            self.summary = (Some(host.trim().to_owned()), None);
        } else if line.contains("(local_rank: ") && line.contains("  rank      : ") {
            self.summary.1 = number(line, "  rank  ").filter(|&rank| rank < MOST_RANKS);
        } else if let Some(code) = number::<i32>(line, "  exitcode ")
            && let (host, Some(rank)) = std::mem::take(&mut self.summary)
        {
            let dump = &mut self.rank(rank).dump;
            dump.host = host.or(dump.host.take());
            if code < 0 && dump.last_words.is_none() {
                dump.last_words = Some(format!("ended by signal {}", code.unsigned_abs()));
            }
        }
    }
}

impl Rank {
    fn into_dump(self, rank: usize) -> Dump {
        let Self { mut dump, timeouts, counts } = self;
        for (Named { name, description }, counts) in counts {
            dump.add_group(&name, &description, Vec::new()).id = name.clone();
            dump.status.entry(name).or_insert(counts);
        }
        for Timeout { call, sequence, place, group, frame } in timeouts {
            // The ranks of a group that is not named can be told only by the call that they share.
            let unnamed = if place == rank {
                String::new()
            } else {
                format!("?{sequence} {} {:?}", call.operation, call.input)
            };
            let Named { name, description } =
                group.unwrap_or(Named { name: unnamed, description: String::new() });
            // Messages, and batches of them, are counted apart on each rank.
            let is_counted = call.kind.is_some_and(|kind| !kind.is_message());
            dump.add_group(&name, &description, Vec::new()).counts_agree &= is_counted;
            let (call, frame) =
                (dump.calls.number(Signature::of(&call, name)), frame.map(|frame| dump.frames.number(frame)));
            dump.entries.push(Entry { call, sequence: Some(sequence), state: State::Pending, frame });
            dump.ending = Some(Ending::TimedOut);
        }
        dump.source = (!dump.groups.is_empty()).then_some(Source::Log);
        dump
    }
}
