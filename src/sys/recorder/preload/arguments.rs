//! Reads the arguments of a collective. It never touches one that MPI ignores on this rank, which may hold anything.

use super::layout::Routine::{self, *};
use super::layout::mark;
use super::library::{Library, Word};
use super::tally::{Call, Type};

/// The arguments of a call that has succeeded, up to its communicator.
pub struct Arguments<'a> {
    pub routine: Routine,
    /// Counts are `MPI_Count`, as in `MPI_Bcast_c`.
    pub is_large: bool,
    pub words: &'a [Word],
    /// This rank's number in the communicator, and the communicator's size.
    pub place: usize,
    pub ranks: usize,
}

/// The positions of a buffer's address, count and type.
#[derive(Clone, Copy)]
struct Side {
    buffer: usize,
    count: usize,
    datatype: usize,
    /// There is a count for each rank.
    is_listed: bool,
}

fn one(buffer: usize) -> Side {
    Side { buffer, count: buffer + 1, datatype: buffer + 2, is_listed: false }
}

fn listed(buffer: usize) -> Side {
    Side { datatype: buffer + 3, is_listed: true, ..one(buffer) }
}

impl Arguments<'_> {
    fn count(&self, side: Side) -> u64 {
        let word = self.words[side.count];
        if self.is_large { word as u64 } else { word as u32 as u64 }
    }

    /// # Safety
    /// The side must be one that MPI does not ignore, and `rank` must be in the communicator.
    unsafe fn count_for(&self, side: Side, rank: usize) -> u64 {
        let array = self.words[side.count];
        // SAFETY: the library has read a count of this width for each rank.
        unsafe {
            match (side.is_listed, self.is_large) {
                (false, _) => self.count(side),
                (true, true) => *(array as *const u64).add(rank),
                (true, false) => *(array as *const u32).add(rank) as u64,
            }
        }
    }

    /// The elements for all ranks together, and their type.
    ///
    /// # Safety
    /// The side must be one that MPI does not ignore.
    unsafe fn whole(&self, side: Side, library: &mut Library) -> (u64, Type) {
        // SAFETY: the caller vouches for the side.
        unsafe {
            let count = match side.is_listed {
                true => (0..self.ranks).map(|rank| self.count_for(side, rank)).sum(),
                false => self.count(side) * self.ranks as u64,
            };
            (count, library.datatype(self.words[side.datatype], count > 0))
        }
    }

    /// `shares` has room for two numbers for each rank, and gets those of an `MPI_Alltoallv` or `MPI_Alltoallw`.
    ///
    /// # Safety
    /// The library must have accepted these arguments for this routine.
    pub unsafe fn read<'a>(&self, library: &mut Library, shares: &'a mut [u64]) -> Call<'a> {
        let mut call = Call::new(self.routine);
        if matches!(self.routine, Bcast | Reduce | Gather | Gatherv | Scatter | Scatterv) {
            call.root = self.words[self.words.len() - 2] as u32;
        }
        let is_root = call.root as usize == self.place;
        // SAFETY: each routine has its arguments at these positions, and the caller vouches for them.
        unsafe {
            match self.routine {
                Barrier => {}
                Bcast => self.read_buffer(one(0), library, &mut call),
                Reduce | Allreduce | Scan | Exscan | ReduceScatterBlock | ReduceScatter => {
                    let side = Side { is_listed: self.routine == ReduceScatter, ..one(1) };
                    self.read_buffer(side, library, &mut call);
                    let (operator, marks) = library.operator(self.words[4]);
                    let in_place = if self.words[0] == library.in_place { mark::IN_PLACE } else { 0 };
                    (call.operator, call.marks) = (operator, call.marks | marks | in_place);
                }
                Allgather | Alltoall => self.read_exchange(one(0), one(3), true, library, &mut call),
                Allgatherv => self.read_exchange(one(0), listed(3), true, library, &mut call),
                Gather => self.read_exchange(one(0), one(3), is_root, library, &mut call),
                Gatherv => self.read_exchange(one(0), listed(3), is_root, library, &mut call),
                Scatter => self.read_exchange(one(3), one(0), is_root, library, &mut call),
                Scatterv => self.read_exchange(one(4), listed(0), is_root, library, &mut call),
                Alltoallv | Alltoallw => {
                    let shares = &mut shares[..2 * self.ranks];
                    self.read_shares(library, shares, &mut call);
                    call.shares = shares;
                }
            }
        }
        call
    }

    /// Takes the size and the type from this side.
    ///
    /// # Safety
    /// The side must be one that MPI does not ignore.
    unsafe fn read_buffer(&self, side: Side, library: &mut Library, call: &mut Call) {
        // SAFETY: the caller vouches for the side.
        unsafe {
            let (whole, datatype) = self.whole(side, library);
            let count = match self.routine {
                Bcast | Reduce | Allreduce | Scan | Exscan | Gatherv | Scatterv => {
                    self.count_for(side, self.place)
                }
                _ => whole,
            };
            if side.is_listed
                && (1..self.ranks).any(|rank| self.count_for(side, rank) != self.count_for(side, 0))
            {
                call.marks |= mark::UNEVEN;
            }
            (call.bytes, call.datatype) = (count * datatype.bytes, datatype);
            call.marks |= datatype.marks;
        }
    }

    /// `own` describes this rank's share. `all` describes every rank's, and counts only where the rank `has_all`.
    ///
    /// # Safety
    /// The sides must be those of the routine.
    unsafe fn read_exchange(
        &self,
        own: Side,
        all: Side,
        has_all: bool,
        library: &mut Library,
        call: &mut Call,
    ) {
        let is_in_place = has_all && self.words[own.buffer] == library.in_place;
        let (used, other) = if has_all { (all, own) } else { (own, all) };
        // SAFETY: `used` is never ignored, and `other` is asked about only where it is not.
        unsafe {
            self.read_buffer(used, library, call);
            let types = [used, other].map(|side| library.handle(self.words[side.datatype]));
            if has_all && !is_in_place {
                if types[0] != types[1] && self.count(own) > 0 {
                    call.marks |= mark::TWO_TYPES | library.datatype(types[1], true).marks;
                }
            } else if !other.is_listed && !used.is_listed {
                call.marks |= match self.count(other) {
                    _ if types[0] != types[1] && !library.is_plainly_valid(types[1]) => {
                        mark::IGNORED_ANYTHING
                    }
                    count if count == self.count(used) => mark::IGNORED_SAME,
                    0 => mark::IGNORED_ZERO,
                    _ => mark::IGNORED_ANYTHING,
                };
            }
        }
        call.marks |= if is_in_place { mark::IN_PLACE } else { 0 };
    }

    /// # Safety
    /// The routine must be `MPI_Alltoallv` or `MPI_Alltoallw`.
    unsafe fn read_shares(&self, library: &mut Library, shares: &mut [u64], call: &mut Call) {
        let is_in_place = self.words[0] == library.in_place;
        let sides = [listed(if is_in_place { 4 } else { 0 }), listed(4)];
        for (side, shares) in sides.into_iter().zip(shares.chunks_mut(self.ranks)) {
            // SAFETY: neither side is ignored, and `MPI_Alltoallw` has a type for each rank.
            unsafe {
                let shared = (self.routine == Alltoallv).then(|| self.whole(side, library).1);
                for (rank, share) in shares.iter_mut().enumerate() {
                    let count = self.count_for(side, rank);
                    if count == 0 {
                        *share = 0;
                        continue;
                    }
                    let own = || library.datatype(library.handle_in(self.words[side.datatype], rank), true);
                    let datatype = shared.unwrap_or_else(own);
                    let is_second = call.datatype.digest != 0 && call.datatype.digest != datatype.digest;
                    call.marks |= datatype.marks | if is_second { mark::TWO_TYPES } else { 0 };
                    (*share, call.datatype) = (count * datatype.bytes, datatype);
                }
            }
        }
        call.bytes = shares[..self.ranks].iter().sum();
        call.marks |= if is_in_place { mark::IN_PLACE } else { 0 };
    }
}
