//! Reads one rank's file. Nothing in it is trusted.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use bytemuck::Pod;
use indexmap::IndexMap;

use crate::model::{Library, grouped};
use crate::sys::mpi::headline;
use crate::sys::recorder::layout::{
    self, Entry, Header, LARGEST_BYTES, MAGIC, Progress, Routine, Run, Sample, Total, inside, kind,
};

const MOST_RANKS: u64 = 1 << 20;
/// Of all distinct communicators together.
const MOST_MEMBERS: usize = 1 << 26;

/// What a rank was doing when its file was last written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Doing {
    Finished,
    Computing,
    PointToPoint,
    Other,
    Collective(Routine),
}

/// The same on every rank of the communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub communicator: usize,
    pub routine: Routine,
    pub size_class: u32,
    pub is_nonblocking: bool,
}

/// As [`layout::Series`].
pub struct Series {
    pub key: Key,
    pub marks: u64,
    pub types_digest: u64,
    pub bytes: [u64; 2],
    pub total: Total,
    pub samples: Vec<Sample>,
}

pub struct Shape {
    /// Indexes the rank's series.
    pub series: usize,
    pub arguments: layout::Shape,
    /// It is empty for a derived type.
    pub type_name: String,
    /// The bytes for each rank, and then those from each.
    pub shares: Vec<u64>,
}

pub struct Rank {
    pub file: PathBuf,
    pub rank: usize,
    pub world_size: usize,
    pub host: String,
    pub program: String,
    pub library: Library,
    pub library_file: String,
    pub started_unix_ns: u64,
    pub started_ns: u64,
    pub doing: Doing,
    pub progress: Progress,
    pub series: Vec<Series>,
    pub shapes: Vec<Shape>,
    /// The shapes of the first calls.
    pub order: Vec<u32>,
}

/// Each series, with the index of every rank that has it.
pub type Parties<'a> = IndexMap<Key, Vec<(usize, &'a Series)>>;

pub fn parties(ranks: &[Rank]) -> Parties<'_> {
    grouped(
        ranks
            .iter()
            .enumerate()
            .flat_map(|(index, rank)| rank.series.iter().map(move |each| (each.key, (index, each)))),
    )
}

#[derive(Default)]
pub struct Communicators {
    pub members: Vec<Vec<usize>>,
    /// By the world's size and the entry.
    numbers: HashMap<(usize, Vec<u8>), usize>,
    all_members: usize,
}

impl Communicators {
    fn number(&mut self, entry: &[u8], world_size: usize) -> Option<usize> {
        let key = (world_size, entry.to_vec());
        if let Some(&known) = self.numbers.get(&key) {
            return Some(known);
        }
        let mut members = Vec::new();
        for Run { first, step, count } in items(entry) {
            for place in 0..count {
                let member = usize::try_from(first.checked_add(step.checked_mul(place)?)?).ok()?;
                (member < world_size && members.len() < world_size).then(|| members.push(member))?;
            }
        }
        self.all_members += members.len();
        (!members.is_empty() && self.all_members <= MOST_MEMBERS).then(|| self.members.push(members))?;
        self.numbers.insert(key, self.members.len() - 1);
        Some(self.members.len() - 1)
    }
}

fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    bytes.split_at_checked(size_of::<T>()).map(|(own, rest)| (bytemuck::pod_read_unaligned(own), rest))
}

fn items<T: Pod>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

fn text(field: &[u8]) -> String {
    String::from_utf8_lossy(field.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Whether a file that starts so is a rank's, of any version.
pub fn is_recorded(head: &[u8]) -> bool {
    head.starts_with(&MAGIC[..MAGIC.len() - 2])
}

pub fn bytes_of(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(LARGEST_BYTES as u64).read_to_end(&mut bytes).map(|_| bytes)
}

impl Rank {
    pub fn read(path: &Path, bytes: &[u8], communicators: &mut Communicators) -> Result<Self, &'static str> {
        match bytes.starts_with(&MAGIC) {
            true => Self::parse(path, bytes, communicators)
                .ok_or("it is cut short or damaged; copy it again, or record again"),
            false if is_recorded(bytes) => Err("it is from another version of collbench; record again"),
            false => Err("it is not as collbench record wrote it; unpack it, or record again"),
        }
    }

    fn parse(path: &Path, bytes: &[u8], communicators: &mut Communicators) -> Option<Self> {
        let (Header { about, inside, progress }, _) = split(bytes)?;
        (about.rank < about.world_size && about.world_size <= MOST_RANKS).then_some(())?;
        let mut rank = Self {
            file: path.to_owned(),
            rank: about.rank as usize,
            world_size: about.world_size as usize,
            host: text(&about.host),
            program: text(&about.program),
            library: Library::from_banner(&headline(&text(&about.library_version))),
            library_file: text(&about.library_file),
            started_unix_ns: about.started_unix_ns,
            started_ns: about.started_ns,
            doing: match inside {
                inside::PROGRAM => Doing::Computing,
                inside::FINALIZE => Doing::Finished,
                inside::POINT_TO_POINT => Doing::PointToPoint,
                inside::OTHER => Doing::Other,
                _ => Doing::Collective(*Routine::ALL.get((inside - inside::COLLECTIVE) as usize)?),
            },
            progress,
            series: Vec::new(),
            shapes: Vec::new(),
            order: Vec::new(),
        };
        // What each entry has become, by its kind and offset.
        let mut numbers = HashMap::<(u32, u32), usize>::new();
        let mut rest = bytes.get(size_of::<Header>()..progress.used_bytes as usize)?;
        while !rest.is_empty() {
            let (entry, after) = split::<Entry>(rest)?;
            let (offset, content) =
                ((progress.used_bytes as usize - after.len()) as u32, after.get(..entry.bytes as usize)?);
            let number = match entry.kind {
                kind::COMMUNICATOR => communicators.number(content, rank.world_size)?,
                kind::SERIES => {
                    let (series, _) = split::<layout::Series>(content)?;
                    let key = Key {
                        communicator: *numbers.get(&(kind::COMMUNICATOR, series.communicator))?,
                        routine: *Routine::ALL.get(series.routine as usize)?,
                        size_class: series.size_class,
                        is_nonblocking: series.is_nonblocking != 0,
                    };
                    let layout::Series {
                        marks, types_digest, least_bytes, most_bytes, total, samples, ..
                    } = series;
                    let samples = samples.into_iter().take(total.calls as usize).collect();
                    rank.series.push(Series {
                        key,
                        marks,
                        types_digest,
                        bytes: [least_bytes, most_bytes],
                        total,
                        samples,
                    });
                    rank.series.len() - 1
                }
                kind::SHAPE => {
                    let (arguments, shares) = split::<layout::Shape>(content)?;
                    let series = *numbers.get(&(kind::SERIES, arguments.series))?;
                    layout::OPERATORS.get(arguments.operator as usize)?;
                    rank.shapes.push(Shape {
                        series,
                        arguments,
                        type_name: text(&arguments.type_name),
                        shares: items(shares).collect(),
                    });
                    rank.shapes.len() - 1
                }
                kind::ORDER => {
                    rank.order.extend(items::<u32>(content));
                    0
                }
                _ => return None,
            };
            numbers.insert((entry.kind, offset), number);
            rest = &after[content.len()..];
        }
        let order = rank.order.get(..progress.ordered as usize)?.iter();
        rank.order = order
            .map(|&offset| numbers.get(&(kind::SHAPE, offset)).map(|&shape| shape as u32))
            .collect::<Option<_>>()?;
        Some(rank)
    }

    /// From the end of `MPI_Init` to `MPI_Finalize`, or to the end of the last call.
    pub fn run_ns(&self) -> f64 {
        self.progress.last_ns.saturating_sub(self.started_ns) as f64
    }
}

/// The calls that every party has sampled, each with the parties' samples in their order.
pub fn shared_samples(parties: &[(usize, &Series)]) -> impl Iterator<Item = Vec<Sample>> {
    let slots = parties.iter().map(|(_, series)| series.samples.len()).min().unwrap_or(0);
    let calls = (0..slots).map(|slot| Vec::from_iter(parties.iter().map(|(_, series)| series.samples[slot])));
    // The ranks of a job that was killed have not all made the same calls.
    calls.filter(|samples| samples.iter().all(|sample| sample.number == samples[0].number))
}
