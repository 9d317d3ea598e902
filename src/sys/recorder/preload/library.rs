//! The program's MPI: its binary interface, and what it says about a communicator, a type or an operator.
//!
//! A handle travels as a word. Where it is an `int`, the library reads and writes only the low half.

use core::ffi::{CStr, c_int};

use super::layout::{OPERATORS, mark};
use super::tally::{Type, mix};
use super::{c, symbols};

pub type Word = usize;

const _: () = assert!(size_of::<Word>() == 8 && cfg!(target_endian = "little"));

/// MPI's operators in the order of [`OPERATORS`], in MPICH and in the MPI-5 standard.
const BUILT_IN: [[Word; 2]; 12] = [
    [0x5800_0003, 0x21],
    [0x5800_0004, 0x24],
    [0x5800_0002, 0x22],
    [0x5800_0001, 0x23],
    [0x5800_000b, 0x38],
    [0x5800_000c, 0x39],
    [0x5800_0005, 0x30],
    [0x5800_0007, 0x31],
    [0x5800_0009, 0x32],
    [0x5800_0006, 0x28],
    [0x5800_0008, 0x29],
    [0x5800_000a, 0x2a],
];
const USER_OPERATOR: u64 = 1;
const MPICH_FAMILY: [&str; 4] = ["MPICH", "Intel(R) MPI", "MVAPICH", "ParaStation"];
const PAIRS: [&str; 6] =
    ["MPI_2", "MPI_FLOAT_INT", "MPI_DOUBLE_INT", "MPI_LONG_INT", "MPI_SHORT_INT", "MPI_LONG_DOUBLE_INT"];
/// This is more than any library's `MPI_MAX_LIBRARY_VERSION_STRING`.
const VERSION_BYTES: usize = 1 << 16;
const KNOWN_TYPES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Abi {
    Mpich,
    Standard,
    OpenMpi,
}

macro_rules! queries {
    ($($field:ident = $name:literal ($($argument:ty),*);)*) => {
        struct Queries { $($field: unsafe extern "C" fn($($argument),*) -> c_int),* }

        impl Queries {
            fn find() -> Option<Self> {
                Some(Self {$(
                    // SAFETY: this is the function's signature in the standard, with a word for each handle.
                    $field: unsafe {
                        core::mem::transmute::<usize, unsafe extern "C" fn($($argument),*) -> c_int>(symbols::function($name)?)
                    }
                ),*})
            }
        }
    };
}

queries! {
    version = c"PMPI_Get_library_version"(*mut u8, &mut c_int);
    size = c"PMPI_Comm_size"(Word, &mut c_int);
    rank = c"PMPI_Comm_rank"(Word, &mut c_int);
    is_inter = c"PMPI_Comm_test_inter"(Word, &mut c_int);
    parent = c"PMPI_Comm_get_parent"(&mut Word);
    group = c"PMPI_Comm_group"(Word, &mut Word);
    translate = c"PMPI_Group_translate_ranks"(Word, c_int, *const c_int, Word, *mut c_int);
    free_group = c"PMPI_Group_free"(&mut Word);
    type_bytes = c"PMPI_Type_size_x"(Word, &mut i64);
    type_name = c"PMPI_Type_get_name"(Word, *mut u8, &mut c_int);
    envelope = c"PMPI_Type_get_envelope"(Word, &mut i64, &mut i64, &mut i64, &mut i64);
    commutes = c"PMPI_Op_commutative"(Word, &mut c_int);
}

type LargeEnvelope = unsafe extern "C" fn(Word, &mut i64, &mut i64, &mut i64, &mut i64, &mut i64) -> c_int;

pub struct Library {
    abi: Abi,
    queries: Queries,
    /// Where there is one, the older query is an error for a type with large counts.
    large_envelope: Option<LargeEnvelope>,
    pub version: [u8; 128],
    pub file: &'static [u8],
    pub world: Word,
    pub in_place: Word,
    null_communicator: Word,
    null_type: Word,
    operators: [Word; 12],
    /// MPI's own types that have been seen. They are never freed.
    known: &'static mut [(Word, Type)],
    known_count: usize,
    /// `0, 1, 2...`, and room for the same ranks in the world.
    ranks: [&'static mut [c_int]; 2],
}

impl Library {
    /// # Safety
    /// MPI must have been started, and the value must not be used once it has been finalized.
    pub unsafe fn find() -> Option<Self> {
        let queries = Queries::find()?;
        // SAFETY: zeros are bytes, and there is room for any version.
        let version = unsafe {
            let text = c::zeros::<u8>(VERSION_BYTES)?;
            (queries.version)(text.as_mut_ptr(), &mut 0);
            CStr::from_bytes_until_nul(text).ok()?.to_bytes()
        };
        // MPICH 5's ordinary library has this function too, and answers -1.
        let is_standard = symbols::function(c"PMPI_Abi_get_version").is_some_and(|address| {
            type Query = unsafe extern "C" fn(&mut c_int, &mut c_int) -> c_int;
            let mut major = -1;
            // SAFETY: this is the standard's signature.
            unsafe { core::mem::transmute::<usize, Query>(address)(&mut major, &mut 0) == 0 && major == 1 }
        });
        let is_named = |name: &&str| version.windows(name.len()).any(|part| part == name.as_bytes());
        let abi = match symbols::variable(c"ompi_mpi_comm_world") {
            _ if is_standard => Abi::Standard,
            Some(_) => Abi::OpenMpi,
            None => MPICH_FAMILY.iter().any(is_named).then_some(Abi::Mpich)?,
        };
        let constant = |prefix: &[u8], name: &str, numbers: [Word; 2]| match abi {
            Abi::OpenMpi => symbols::variable(c::Text::<64>::of(prefix, format_args!("{name}"))?.as_c_str()),
            _ => Some(numbers[abi as usize]),
        };
        let mut operators = [0; 12];
        for ((handle, name), numbers) in operators.iter_mut().zip(&OPERATORS[2..]).zip(BUILT_IN) {
            *handle = constant(b"ompi_mpi_op_", name, numbers)?;
        }
        let (world, mut size) = (constant(b"ompi_mpi_", "comm_world", [0x4400_0000, 0x101])?, 0);
        // SAFETY: the world is a communicator, and zeros are valid numbers and types.
        let (known, ranks) = unsafe {
            (queries.size)(world, &mut size);
            (c::zeros(KNOWN_TYPES)?, [c::zeros::<c_int>(size as usize)?, c::zeros(size as usize)?])
        };
        ranks[0].iter_mut().zip(0..).for_each(|(slot, rank)| *slot = rank);
        Some(Self {
            abi,
            large_envelope: symbols::function(c"PMPI_Type_get_envelope_c")
                // SAFETY: this is the standard's signature. Its last argument is an `int`, for which there is room.
                .map(|address| unsafe { core::mem::transmute::<usize, LargeEnvelope>(address) }),
            version: c::cut(version),
            file: symbols::file_of(queries.version as usize),
            queries,
            world,
            in_place: if abi == Abi::Mpich { Word::MAX } else { 1 },
            null_communicator: constant(b"ompi_mpi_", "comm_null", [0x0400_0000, 0x100])?,
            null_type: constant(b"ompi_mpi_", "datatype_null", [0x0c00_0000, 0x200])?,
            operators,
            known,
            known_count: 0,
            ranks,
        })
    }

    /// The handle in an argument, whose high half may hold anything.
    pub fn handle(&self, argument: Word) -> Word {
        if self.abi == Abi::Mpich { argument as u32 as Word } else { argument }
    }

    /// # Safety
    /// `array` must point to more than `index` handles.
    pub unsafe fn handle_in(&self, array: Word, index: usize) -> Word {
        // SAFETY: the caller vouches for the element, and the interface gives its width.
        unsafe {
            match self.abi {
                Abi::Mpich => *(array as *const u32).add(index) as Word,
                _ => *(array as *const Word).add(index),
            }
        }
    }

    /// Whether another job started this one, and so has the same ranks' files.
    pub fn is_spawned(&self) -> bool {
        let mut parent = 0;
        // SAFETY: MPI is running.
        unsafe { (self.queries.parent)(&mut parent) };
        parent != self.null_communicator
    }

    pub fn world_size(&self) -> usize {
        self.ranks[0].len()
    }

    /// This rank's number in a communicator, and the world ranks of all. It is `None` for one that leaves the world.
    ///
    /// # Safety
    /// It must be a communicator.
    pub unsafe fn members(&mut self, communicator: Word) -> Option<(usize, &[c_int])> {
        let (Queries { size, rank, is_inter, group, translate, free_group, .. }, [own, in_world]) =
            (&self.queries, &mut self.ranks);
        let (mut count, mut place, mut inter, mut groups) = (0, 0, 0, [0; 2]);
        // SAFETY: the caller vouches for the handle, and both lists have room for `count` ranks.
        unsafe {
            is_inter(communicator, &mut inter);
            size(communicator, &mut count);
            rank(communicator, &mut place);
            let members = in_world.get_mut(..count as usize).filter(|_| inter == 0)?;
            if communicator == self.world {
                return Some((place as usize, own));
            }
            group(communicator, &mut groups[0]);
            group(self.world, &mut groups[1]);
            translate(groups[0], count, own.as_ptr(), groups[1], members.as_mut_ptr());
            groups.iter_mut().for_each(|group| _ = free_group(group));
            members.iter().all(|&member| member >= 0).then_some((place as usize, members))
        }
    }

    fn known_type(&self, handle: Word) -> Option<Type> {
        self.known[..self.known_count].iter().find(|(known, _)| *known == handle).map(|&(_, found)| found)
    }

    /// Whether an argument is null or one of MPI's own types, as far as that shows without asking.
    pub fn is_plainly_valid(&self, argument: Word) -> bool {
        let handle = self.handle(argument);
        handle == self.null_type
            || match self.abi {
                Abi::Mpich => handle >> 24 == 0x4c,
                Abi::Standard => (0x200..0x300).contains(&handle),
                Abi::OpenMpi => self.known_type(handle).is_some(),
            }
    }

    /// # Safety
    /// The library must have accepted the argument as the type of a buffer, which `has_data` or not.
    pub unsafe fn datatype(&mut self, argument: Word, has_data: bool) -> Type {
        let handle = self.handle(argument);
        if let Some(found) = self.known_type(handle) {
            return found;
        } else if handle == self.null_type || handle == 0 {
            return Type::default();
        } else if !has_data && self.abi != Abi::OpenMpi && !self.is_plainly_valid(handle) {
            // MPICH does not check the type of an empty buffer, so asking about it could end the program.
            return Type { marks: mark::DERIVED_TYPE, ..Type::default() };
        }
        let (mut bytes, mut parts, mut name) = (0, [0; 4], [0; 256]);
        let [integers, addresses, counts, types] = &mut parts;
        // SAFETY: it is a type. An `int` has room in an `i64`, and a name in 256 bytes.
        unsafe {
            (self.queries.type_bytes)(handle, &mut bytes);
            match self.large_envelope {
                Some(envelope) => envelope(handle, integers, addresses, counts, types, &mut 0),
                None => (self.queries.envelope)(handle, integers, addresses, types, &mut 0),
            };
            if parts != [0; 4] {
                return Type {
                    bytes: bytes as u64,
                    name: [0; 32],
                    digest: mix(1, bytes as u64),
                    marks: mark::DERIVED_TYPE,
                };
            }
            (self.queries.type_name)(handle, name.as_mut_ptr(), &mut 0);
        }
        let (is_pair, name) = (PAIRS.iter().any(|pair| name.starts_with(pair.as_bytes())), c::cut(&name));
        let digest = name.iter().fold(2, |digest, &byte| mix(digest, byte.into()));
        let found =
            Type { bytes: bytes as u64, name, digest, marks: if is_pair { mark::PAIR_TYPE } else { 0 } };
        if let Some(slot) = self.known.get_mut(self.known_count) {
            (*slot, self.known_count) = ((handle, found), self.known_count + 1);
        }
        found
    }

    /// Its place in [`OPERATORS`], and its marks.
    ///
    /// # Safety
    /// It must be an operator.
    pub unsafe fn operator(&self, argument: Word) -> (u64, u64) {
        let (handle, mut commutes) = (self.handle(argument), 1);
        if let Some(place) = self.operators.iter().position(|&known| known == handle) {
            return (place as u64 + USER_OPERATOR + 1, 0);
        }
        // SAFETY: the caller vouches for the handle.
        unsafe { (self.queries.commutes)(handle, &mut commutes) };
        (USER_OPERATOR, if commutes == 0 { mark::NON_COMMUTATIVE } else { 0 })
    }
}
