//! The functions that the program calls in place of MPI's.
//!
//! Every argument of these is an integer or a pointer, and so is passed on as one word whatever the MPI. Each has its
//! `PMPI_` name too, which is the one that most Fortran bindings call.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use super::layout::Routine;
use super::library::Word;
use super::narrow::Narrowed;
use super::recorder::{self, Role};
use super::symbols::Next;

macro_rules! word {
    ($argument:ident) => {
        Word
    };
}

macro_rules! export {
    (@one $name:expr, $role:expr, $($argument:ident)*) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn wrapper($($argument: Word),*) -> c_int {
                static NEXT: Next = Next::new(concat!($name, "\0"));
                type Function = unsafe extern "C" fn($(word!($argument)),*) -> c_int;
                let words = [$($argument),*];
                // SAFETY: the next function of this name has these arguments, which are the program's own.
                unsafe {
                    let next = core::mem::transmute::<usize, Function>(NEXT.address());
                    let begun = recorder::begin($role, &words);
                    let code = if const { matches!($name.as_bytes(), [.., b'_', b'c']) } && NEXT.is_narrow.load(Relaxed) {
                        let narrowed = narrowed($role, words);
                        let [$($argument),*] = narrowed.words;
                        next($($argument),*)
                    } else {
                        next($($argument),*)
                    };
                    recorder::end($role, &words, begun, code);
                    code
                }
            }
        };
    };
    ($name:expr, $role:expr, $($argument:ident)*) => {
        export!(@one concat!("MPI_", $name), $role, $($argument)*);
        export!(@one concat!("PMPI_", $name), $role, $($argument)*);
    };
}

macro_rules! collectives {
    ($($routine:ident $blocking:literal $nonblocking:literal ($($argument:ident)*);)*) => {$(
        export!($blocking, collective(Routine::$routine, false, false), $($argument)*);
        export!($nonblocking, collective(Routine::$routine, true, false), $($argument)* request);
        export!(concat!($blocking, "_c"), collective(Routine::$routine, false, true), $($argument)*);
        export!(concat!($nonblocking, "_c"), collective(Routine::$routine, true, true), $($argument)* request);
    )*};
}

/// A line is some functions, and a letter for each of their arguments.
macro_rules! timed {
    ($role:ident: $($($name:literal)+ => $arguments:tt;)*) => { $($(timed!(@one $role $name $arguments);)+)* };
    (@one $role:ident $name:literal ($($argument:ident)*)) => { export!($name, Role::$role, $($argument)*); };
}

/// # Safety
/// `words` must be valid arguments of a function with this role and with large counts.
#[cold]
#[inline(never)]
unsafe fn narrowed<const N: usize>(role: Role, words: [Word; N]) -> Narrowed<N> {
    let (routine, is_nonblocking) = match role {
        Role::Collective { routine, is_nonblocking, .. } => (Some(routine), is_nonblocking),
        _ => (None, false),
    };
    // SAFETY: the caller vouches for them.
    unsafe { Narrowed::new(routine, is_nonblocking, words) }
}

const fn collective(routine: Routine, is_nonblocking: bool, is_large: bool) -> Role {
    Role::Collective { routine, is_nonblocking, is_large }
}

export!("Barrier", collective(Routine::Barrier, false, false), comm);
export!("Ibarrier", collective(Routine::Barrier, true, false), comm request);
collectives! {
    Bcast "Bcast" "Ibcast" (buffer count datatype root comm);
    Reduce "Reduce" "Ireduce" (from to count datatype op root comm);
    Allreduce "Allreduce" "Iallreduce" (from to count datatype op comm);
    Scan "Scan" "Iscan" (from to count datatype op comm);
    Exscan "Exscan" "Iexscan" (from to count datatype op comm);
    ReduceScatterBlock "Reduce_scatter_block" "Ireduce_scatter_block" (from to count datatype op comm);
    ReduceScatter "Reduce_scatter" "Ireduce_scatter" (from to counts datatype op comm);
    Allgather "Allgather" "Iallgather" (from sent send_type to received receive_type comm);
    Allgatherv "Allgatherv" "Iallgatherv" (from sent send_type to received offsets receive_type comm);
    Gather "Gather" "Igather" (from sent send_type to received receive_type root comm);
    Gatherv "Gatherv" "Igatherv" (from sent send_type to received offsets receive_type root comm);
    Scatter "Scatter" "Iscatter" (from sent send_type to received receive_type root comm);
    Scatterv "Scatterv" "Iscatterv" (from sent offsets send_type to received receive_type root comm);
    Alltoall "Alltoall" "Ialltoall" (from sent send_type to received receive_type comm);
    Alltoallv "Alltoallv" "Ialltoallv" (from sent from_offsets send_type to received to_offsets receive_type comm);
    Alltoallw "Alltoallw" "Ialltoallw" (from sent from_offsets send_types to received to_offsets receive_types comm);
}

timed! { Init: "Init" => (a b); "Init_thread" => (a b c d); }
timed! { Finalize: "Finalize" => (); }
timed! { FileOpen: "File_open" => (a b c d e); }
timed! { Free: "Comm_free" "Comm_disconnect" => (a); }
timed! { PointToPoint:
    "Start" => (a);
    "Wait" "Startall" => (a b);
    "Waitall" => (a b c);
    "Probe" "Waitany" => (a b c d);
    "Mprobe" "Mrecv" "Mrecv_c" "Imrecv" "Imrecv_c" "Waitsome" => (a b c d e);
    "Send" "Bsend" "Ssend" "Rsend" "Send_c" "Bsend_c" "Ssend_c" "Rsend_c" => (a b c d e f);
    "Recv" "Irecv" "Isend" "Ibsend" "Issend" "Irsend" => (a b c d e f g);
    "Recv_c" "Irecv_c" "Isend_c" "Ibsend_c" "Issend_c" "Irsend_c" => (a b c d e f g);
    "Sendrecv_replace" "Sendrecv_replace_c" => (a b c d e f g h i);
    "Sendrecv" "Sendrecv_c" => (a b c d e f g h i j k l);
}
timed! { Poll:
    "Test" => (a b c);
    "Testall" => (a b c d);
    "Testany" "Testsome" "Iprobe" => (a b c d e);
    "Improbe" => (a b c d e f);
}
timed! { Other:
    "Win_free" "Win_complete" "Win_wait" "Win_unlock_all" "Win_flush_all" "File_close" "File_sync" => (a);
    "Comm_dup" "Win_fence" "Win_unlock" "Win_flush" "Win_flush_local" => (a b);
    "Comm_create" "Cart_sub" "Win_start" => (a b c);
    "Comm_split" "Comm_create_group" "Win_lock" => (a b c d);
    "Comm_split_type" "File_read" "File_write" "File_read_all" "File_write_all" => (a b c d e);
    "Cart_create" "Intercomm_create" "Win_create" "Win_allocate" "Win_allocate_shared" => (a b c d e f);
    "File_set_view" "File_read_at" "File_write_at" "File_read_at_all" "File_write_at_all" => (a b c d e f);
    "Fetch_and_op" "Compare_and_swap" "Neighbor_allgather" "Neighbor_alltoall" => (a b c d e f g);
    "Put" "Get" "Neighbor_allgatherv" => (a b c d e f g h);
    "Accumulate" "Neighbor_alltoallv" "Neighbor_alltoallw" => (a b c d e f g h i);
    "Get_accumulate" => (a b c d e f g h i j k l);
}
