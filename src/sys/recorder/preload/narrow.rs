//! Makes a call with large counts, such as `MPI_Bcast_c`, on an MPI that lacks those.
//!
//! A program such as mpi4py makes them only if it finds them, and it finds the recorder's.

use core::ffi::{CStr, c_int};

use super::layout::Routine::{self, *};
use super::library::Word;
use super::{c, symbols};

/// Arguments for the function that takes `int` counts.
pub struct Narrowed<const N: usize> {
    pub words: [Word; N],
    lists: [*mut c_int; 4],
}

fn fitting(number: Word) -> c_int {
    c_int::try_from(number as i64).unwrap_or_else(|_| {
        c::tell(format_args!("this MPI has no large counts; run the program without collbench record"));
        c::abort()
    })
}

/// # Safety
/// The function must take a communicator and answer in an `int`, and this must be a communicator.
unsafe fn ask(name: &CStr, communicator: Word) -> c_int {
    type Query = unsafe extern "C" fn(Word, &mut c_int) -> c_int;
    let mut answer = 0;
    // SAFETY: the caller vouches for both.
    symbols::function(name)
        .map(|address| unsafe { core::mem::transmute::<usize, Query>(address)(communicator, &mut answer) });
    answer
}

impl<const N: usize> Narrowed<N> {
    /// Without a routine, it is a point-to-point call.
    ///
    /// # Safety
    /// `words` must be valid arguments of the function with large counts.
    pub unsafe fn new(routine: Option<Routine>, is_nonblocking: bool, words: [Word; N]) -> Self {
        let is_in_place = words.first().is_some_and(|&buffer| buffer == 1 || buffer == Word::MAX);
        let (counts, lists): (&[usize], &[usize]) = match routine {
            None if N == 12 => (&[1, 6], &[]),
            None | Some(Barrier | Bcast) => (&[1], &[]),
            Some(Reduce | Allreduce | Scan | Exscan | ReduceScatterBlock) => (&[2], &[]),
            Some(ReduceScatter) => (&[], &[2]),
            Some(Allgather | Gather | Scatter | Alltoall) => (&[1, 4], &[]),
            Some(Allgatherv | Gatherv) => (&[1], &[4, 5]),
            Some(Scatterv) => (&[5], &[1, 2]),
            Some(Alltoallv | Alltoallw) => (&[], if is_in_place { &[5, 6] } else { &[1, 2, 5, 6] }),
        };
        let mut narrowed = Self { words, lists: [core::ptr::null_mut(); 4] };
        counts.iter().for_each(|&place| narrowed.words[place] = fitting(words[place]) as Word);
        let last = N.saturating_sub(1 + usize::from(is_nonblocking));
        for (slot, &place) in lists.iter().enumerate().filter(|&(_, &place)| words[place] != 0) {
            // SAFETY: the last argument is the communicator, and a list that is not ignored has a word for each peer.
            unsafe {
                let (is_inter, root) =
                    (ask(c"PMPI_Comm_test_inter", words[last]) != 0, words[last - 1] as c_int);
                let is_root = if is_inter { root < 0 } else { root == ask(c"PMPI_Comm_rank", words[last]) };
                if matches!(routine, Some(Gatherv | Scatterv)) && !is_root {
                    break;
                }
                let is_remote = is_inter && routine != Some(ReduceScatter);
                let peers =
                    ask(if is_remote { c"PMPI_Comm_remote_size" } else { c"PMPI_Comm_size" }, words[last]);
                let list = c::zeros::<c_int>(peers as usize).unwrap_or_else(|| c::abort());
                list.iter_mut()
                    .enumerate()
                    .for_each(|(peer, count)| *count = fitting(*(words[place] as *const Word).add(peer)));
                narrowed.words[place] = list.as_mut_ptr() as Word;
                // A non-blocking call reads its lists until it completes, which is not seen, so they are kept.
                if !is_nonblocking {
                    narrowed.lists[slot] = narrowed.words[place] as *mut c_int;
                }
            }
        }
        narrowed
    }
}

impl<const N: usize> Drop for Narrowed<N> {
    fn drop(&mut self) {
        // SAFETY: each is null, or is from `calloc` and no longer in use.
        self.lists.into_iter().for_each(|list| unsafe { c::free(list.cast()) });
    }
}
