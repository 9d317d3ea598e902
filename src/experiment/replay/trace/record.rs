//! What each rank of a trace did, in one form for both formats.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;

use serde::de::{self, Deserialize, Deserializer, SeqAccess};

use crate::experiment::replay::script::{Catalogue, MOST_ELEMENTS, Omission};
use crate::model::{Collective, DType, Grouping, Matmul, MatmulType};

/// Of all ranks together.
const MOST_ENTRIES: usize = 8_000_000;
const MOST_REASONS: usize = 100;

/// One rank's arguments to a collective.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Never all_to_allv: that is an all_to_all with `splits`.
    pub collective: Collective,
    pub dtype: DType,
    /// As in [`crate::model::Case`]; 0 with `splits`.
    pub count: usize,
    pub root: usize,
    pub grouping: Grouping,
    /// The elements sent to, and received from, each rank of the group.
    pub splits: Option<[Vec<usize>; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub from: usize,
    pub to: usize,
    pub dtype: DType,
    pub count: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Indexes [`Recording::shapes`].
    Collective(usize),
    /// The rank's end of a message.
    Transfer(Message),
    /// For the entry at this position in the rank's list, or else for all so far.
    Wait(Option<usize>),
    Multiply(Matmul, usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Its place in the file, from 1.
    pub number: usize,
    pub action: Action,
    /// Of a wait: whether the trace is sure of it. One that is only assumed gives way to a deadlock.
    pub blocks: bool,
}

/// Why an entry does not become an [`Action`].
pub enum Unusable {
    /// It is valid, but cannot be replayed.
    Omitted(String),
    Malformed(String),
}

pub fn omitted<T>(reason: impl Into<String>) -> Result<T, Unusable> {
    Err(Unusable::Omitted(reason.into()))
}

pub fn malformed<T>(cause: impl Into<String>) -> Result<T, Unusable> {
    Err(Unusable::Malformed(cause.into()))
}

pub struct Recording {
    pub ranks: Vec<Vec<Entry>>,
    pub shapes: Catalogue<Shape>,
    pub assumptions: BTreeSet<&'static str>,
    begun: BTreeSet<usize>,
    entries: usize,
    /// By operation and reason: how many entries, and the rank and number of the first.
    left_out: BTreeMap<(String, String), (usize, usize, usize)>,
}

impl Recording {
    pub fn new(world_size: usize) -> Self {
        Self {
            ranks: vec![Vec::new(); world_size],
            shapes: Catalogue::default(),
            assumptions: BTreeSet::new(),
            begun: BTreeSet::new(),
            entries: 0,
            left_out: BTreeMap::new(),
        }
    }

    pub fn begin(&mut self, rank: Option<usize>) -> Result<RankLog<'_>, String> {
        let world_size = self.ranks.len();
        match rank {
            None => Err("cannot tell its rank; name the files 0.json or rank0.json and up".to_owned()),
            Some(rank) if rank >= world_size => Err(format!(
                "it is rank {rank}, but the folder has {world_size} .json files; add the missing ranks"
            )),
            Some(rank) if !self.begun.insert(rank) => {
                Err(format!("another file is rank {rank} too; keep one"))
            }
            Some(rank) => Ok(RankLog { recording: self, rank, world_size }),
        }
    }

    pub fn leave_out(&mut self, rank: usize, number: usize, operation: &str, reason: String) {
        let mut key = (operation.chars().take(80).collect(), reason);
        if self.left_out.len() >= MOST_REASONS && !self.left_out.contains_key(&key) {
            key = ("others".to_owned(), "too many kinds to list".to_owned());
        }
        self.left_out.entry(key).or_insert((0, rank, number)).0 += 1;
    }

    pub fn omissions(&self) -> Vec<Omission> {
        let omission =
            |((operation, reason), (count, rank, number)): (&(String, String), &(_, _, _))| Omission {
                operation: operation.clone(),
                reason: format!("not replayed ({count} in all, from rank {rank} entry {number}): {reason}"),
            };
        self.left_out.iter().map(omission).collect()
    }
}

/// The part of a recording that one file fills.
pub struct RankLog<'a> {
    pub recording: &'a mut Recording,
    pub rank: usize,
    pub world_size: usize,
}

impl RankLog<'_> {
    /// Returns the position by which a wait names the entry; `None` if it was left out.
    pub fn add(
        &mut self,
        number: usize,
        operation: &str,
        action: Result<Action, Unusable>,
        blocks: bool,
    ) -> Result<Option<usize>, String> {
        self.recording.entries += 1;
        if self.recording.entries > MOST_ENTRIES {
            return Err(format!("over {MOST_ENTRIES} entries, which is the limit for all ranks together"));
        }
        match action {
            Ok(action) => {
                let entries = &mut self.recording.ranks[self.rank];
                entries.push(Entry { number, action, blocks });
                Ok(Some(entries.len() - 1))
            }
            Err(Unusable::Omitted(reason)) => {
                self.recording.leave_out(self.rank, number, operation, reason);
                Ok(None)
            }
            Err(Unusable::Malformed(cause)) => Err(format!("rank {} entry {number}: {cause}", self.rank)),
        }
    }

    /// The way of cutting the world that has these members as one of its groups, and their number.
    pub fn grouping(&self, members: Option<&[usize]>) -> Result<(Grouping, usize), Unusable> {
        let Some(members) = members else { return Ok((Grouping::World, self.world_size)) };
        if let Some(rank) = members.iter().find(|&&rank| rank >= self.world_size) {
            return malformed(format!("its group has a rank {rank}, whose trace is missing"));
        }
        let size = members.len();
        let fits = |grouping: &Grouping| {
            let group = grouping.group_of(self.rank);
            grouping.ranks_per_group(self.world_size) == Ok(size)
                && (0..size).map(|rank| grouping.world_rank(group, rank)).eq(members.iter().copied())
        };
        if !members.contains(&self.rank) {
            return omitted("the rank is not in the entry's group");
        }
        let stride = (self.world_size / size).max(1);
        match [Grouping::World, Grouping::Size(size), Grouping::Stride(stride)].into_iter().find(fits) {
            Some(grouping) => Ok((grouping, size)),
            None => omitted("its group is not one of equal groups of consecutive or evenly spaced ranks"),
        }
    }

    /// `ranks` is the size of the group.
    pub fn collective(&mut self, mut shape: Shape, ranks: usize) -> Result<Action, Unusable> {
        if shape.root >= ranks {
            return malformed(format!("there is no root {} among {ranks} ranks", shape.root));
        }
        if let Some(splits) = &shape.splits {
            if splits.iter().any(|side| side.len() != ranks) {
                return malformed(format!("its splits must have one count for each of {ranks} ranks"));
            }
            splits.iter().flatten().try_for_each(|&count| within_limit(count))?;
            shape.count = 0;
        } else if shape.collective.has_data() {
            check_count(shape.count)?;
        }
        if shape.collective.reduces() {
            self.recording.assumptions.insert("traces do not record a reduction's operator, so sum is used");
        }
        Ok(Action::Collective(self.recording.shapes.number(shape)))
    }

    pub fn transfer(&self, message: Message) -> Result<Action, Unusable> {
        let Message { from, to, count, .. } = message;
        if from.max(to) >= self.world_size {
            return malformed(format!("it names rank {}, whose trace is missing", from.max(to)));
        }
        if from == to {
            return omitted("it is a message from a rank to itself");
        }
        check_count(count).map(|()| Action::Transfer(message))
    }
}

fn within_limit(count: usize) -> Result<(), Unusable> {
    if count > MOST_ELEMENTS {
        malformed(format!("a size is above {MOST_ELEMENTS} elements"))
    } else {
        Ok(())
    }
}

fn check_count(count: usize) -> Result<(), Unusable> {
    if count == 0 { omitted("it carries no data") } else { within_limit(count) }
}

/// Each rank's share of an even all_to_all.
pub fn even_share(elements: usize, ranks: usize) -> Result<usize, Unusable> {
    if !elements.is_multiple_of(ranks) {
        return malformed(format!("{elements} elements cannot be split evenly among {ranks} ranks"));
    }
    Ok(elements / ranks)
}

/// The shares that a rank sends and receives. An empty list stands for even shares of `totals`.
pub fn splits(
    lists: [Vec<usize>; 2],
    totals: [usize; 2],
    ranks: usize,
) -> Result<Option<[Vec<usize>; 2]>, Unusable> {
    if lists.iter().all(Vec::is_empty) {
        return Ok(None);
    }
    let complete = |list: Vec<usize>, total: usize| match list.iter().copied().fold(0, usize::saturating_add)
    {
        _ if list.is_empty() => even_share(total, ranks).map(|share| vec![share; ranks]),
        sum if total == 0 || sum == total => Ok(list),
        // Some tracers count rows of the tensor.
        rows if rows > 0 && total.is_multiple_of(rows) => {
            Ok(list.iter().map(|each| each * (total / rows)).collect())
        }
        sum => malformed(format!("its splits add up to {sum}, but its size is {total}")),
    };
    let [sent, received] = lists;
    Ok(Some([complete(sent, totals[0])?, complete(received, totals[1])?]))
}

/// From PyTorch's names for a type, in Python and in C++.
pub fn dtype(name: &str) -> Result<DType, Unusable> {
    let lower = name.to_ascii_lowercase();
    match lower.trim_start_matches("torch.").trim_start_matches("c10::") {
        "long int" | "long long" | "long long int" => Ok(DType::Int64),
        "bool" => Ok(DType::UInt8),
        "float8_e4m3fn" => Ok(DType::Float8E4M3),
        other => other.parse().or_else(|_| omitted(format!("the data type {name:.40} is not supported"))),
    }
}

pub fn matmul_type(name: &str) -> Result<MatmulType, Unusable> {
    match dtype(name)? {
        DType::Float32 => Ok(MatmulType::Float32),
        DType::Float16 => Ok(MatmulType::Float16),
        DType::BFloat16 => Ok(MatmulType::BFloat16),
        other => omitted(format!("there are no {other} matmuls")),
    }
}

/// Passes each element of a list, with its number from 1, to `take`, and holds only one at a time.
pub fn each_element<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    list: D,
    take: impl FnMut(usize, T) -> Result<(), String>,
) -> Result<(), D::Error> {
    struct Visitor<T, F>(F, PhantomData<T>);

    impl<'de, T: Deserialize<'de>, F: FnMut(usize, T) -> Result<(), String>> de::Visitor<'de> for Visitor<T, F> {
        type Value = ();

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a list of entries")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
            let mut number = 0;
            while let Some(element) = list.next_element()? {
                number += 1;
                self.0(number, element).map_err(de::Error::custom)?;
            }
            Ok(())
        }
    }

    list.deserialize_seq(Visitor(take, PhantomData))
}
