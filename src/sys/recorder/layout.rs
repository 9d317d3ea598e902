//! One rank's file: a [`Header`], and then entries that name each other by their offsets.
//!
//! The recorder maps the file and counts in place, so the file is whole whenever the program is killed. Both the
//! recorder and its reader are compiled from this.
#![allow(dead_code, reason = "each side uses a part")]

pub const MAGIC: [u8; 16] = *b"collbench mpi 1\n";
/// It holds the path of a file that the recorder removes once the program has started MPI. The recording goes beside it.
pub const VARIABLE: &core::ffi::CStr = c"COLLBENCH_INTERNAL_RECORD";
/// A file's name is these, with the rank between them.
pub const NAME: [&str; 2] = ["rank-", ".mpi"];
pub const LARGEST_BYTES: usize = 8 << 20;
/// The calls of a series whose own times are kept.
pub const SAMPLES: usize = 128;
/// The calls whose order is kept.
pub const MOST_ORDERED: u64 = 1 << 16;
pub const ORDERED_PER_ENTRY: usize = 1 << 10;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Header {
    pub about: About,
    /// What the rank is doing: one of [`inside`], or a [`Routine`] plus `inside::COLLECTIVE`.
    pub inside: u64,
    pub progress: Progress,
}

pub mod inside {
    pub const PROGRAM: u64 = 0;
    pub const FINALIZE: u64 = 1;
    pub const POINT_TO_POINT: u64 = 2;
    pub const OTHER: u64 = 3;
    pub const COLLECTIVE: u64 = 4;
}

/// Texts end at their first zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct About {
    pub magic: [u8; 16],
    pub rank: u64,
    pub world_size: u64,
    /// When `MPI_Init` returned, on the calendar and on the monotonic clock. All other times are on the latter.
    pub started_unix_ns: u64,
    pub started_ns: u64,
    pub host: [u8; 72],
    pub program: [u8; 128],
    pub library_version: [u8; 128],
    pub library_file: [u8; 1024],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Progress {
    /// Where the entries end.
    pub used_bytes: u64,
    /// When the last call returned, or `MPI_Finalize` began.
    pub last_ns: u64,
    pub point_to_point_ns: u64,
    /// The polls whose part of that is an estimate.
    pub untimed_polls: u64,
    /// In one-sided calls, files, neighbourhood collectives and making communicators.
    pub other_ns: u64,
    pub files_opened: u64,
    /// Collectives that are in no series, because they leave the world or because the file is full.
    pub unlisted: Total,
    /// How many calls the `ORDER` entries hold.
    pub ordered: u64,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Total {
    pub calls: u64,
    pub bytes: u64,
    pub ns: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry {
    pub kind: u32,
    /// Of what follows. It is a multiple of 8.
    pub bytes: u32,
}

pub mod kind {
    /// The world ranks in the communicator's order, as [`Run`](super::Run)s. Duplicates share one entry.
    pub const COMMUNICATOR: u32 = 1;
    pub const SERIES: u32 = 2;
    /// A [`Shape`](super::Shape). That of an `MPI_Alltoallv` or `MPI_Alltoallw` is followed by the bytes for each rank,
    /// and then those from each, as `u64`.
    pub const SHAPE: u32 = 3;
    /// The shapes of consecutive calls, as `u32`.
    pub const ORDER: u32 = 4;
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Run {
    pub first: i64,
    pub step: i64,
    pub count: i64,
}

/// The calls of one routine on one communicator, with sizes between the same powers of two. Every rank of the
/// communicator has the same series, and samples the same calls of it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Series {
    pub communicator: u32,
    pub routine: u32,
    /// The bits of the size, or 0 where the ranks' sizes may differ.
    pub size_class: u32,
    pub is_nonblocking: u32,
    /// The [`mark`]s of all its calls.
    pub marks: u64,
    /// Equal on ranks that used the same types. It is 0 on one that had no data.
    pub types_digest: u64,
    pub least_bytes: u64,
    pub most_bytes: u64,
    pub total: Total,
    pub samples: [Sample; SAMPLES],
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Sample {
    /// The low bits of the call's number in its series.
    pub number: u32,
    pub root: u32,
    pub began_ns: u64,
    pub ns: u64,
}

/// The calls of a series that have the same arguments.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Shape {
    pub series: u32,
    pub root: u32,
    /// Indexes [`OPERATORS`].
    pub operator: u64,
    pub marks: u64,
    /// Of one call, as `run` counts them. Where the ranks' sizes may differ, it is this rank's share or what it sends.
    pub bytes: u64,
    pub type_bytes: u64,
    /// It is empty for a derived type.
    pub type_name: [u8; 32],
    pub total: Total,
}

pub mod mark {
    pub const IN_PLACE: u64 = 1;
    pub const NON_COMMUTATIVE: u64 = 1 << 1;
    pub const DERIVED_TYPE: u64 = 1 << 2;
    pub const PAIR_TYPE: u64 = 1 << 3;
    /// The rank sends one type and receives another.
    pub const TWO_TYPES: u64 = 1 << 4;
    /// An ignored count is 0, or is the one that is not ignored.
    pub const IGNORED_ZERO: u64 = 1 << 5;
    pub const IGNORED_SAME: u64 = 1 << 6;
    /// An ignored count is neither, or an ignored type is not known to be a type.
    pub const IGNORED_ANYTHING: u64 = 1 << 7;
    /// The shares of an `MPI_Allgatherv` or `MPI_Reduce_scatter` differ.
    pub const UNEVEN: u64 = 1 << 8;
}

/// None, the program's own, and then MPI's.
pub const OPERATORS: [&str; 14] = [
    "", "user", "sum", "prod", "min", "max", "minloc", "maxloc", "land", "lor", "lxor", "band", "bor", "bxor",
];

macro_rules! routines {
    ($($name:ident),*) => {
        /// MPI's collectives, under their own names.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Routine { $($name),* }

        impl Routine {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

routines!(
    Barrier,
    Bcast,
    Reduce,
    Allreduce,
    Scan,
    Exscan,
    ReduceScatterBlock,
    ReduceScatter,
    Allgather,
    Allgatherv,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Alltoall,
    Alltoallv,
    Alltoallw
);

impl Routine {
    /// Whether a rank knows only its own part of the call's size.
    pub fn has_own_sizes(self) -> bool {
        matches!(self, Self::Gatherv | Self::Scatterv | Self::Alltoallv | Self::Alltoallw)
    }
}
