//! MPI behind a safe interface, whichever binary interface the library has.

#[cfg(not(feature = "linked-mpi"))]
mod abi;
mod bind;
mod describe;
mod legal;
#[cfg(feature = "linked-mpi")]
mod linked;
mod operator;
mod probe;
#[cfg(not(feature = "linked-mpi"))]
mod search;
mod table;

use std::collections::HashMap;
use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

#[cfg(not(feature = "linked-mpi"))]
use abi::Symbols;
pub use bind::needs_large_counts;
use bind::{Binder, Invoke};
pub use describe::headline;
pub use legal::caller;
#[cfg(feature = "linked-mpi")]
use linked::Symbols;
pub use probe::ExtensionType;
pub use table::Handle;
use table::{CudaQuery, Table};

use crate::model::{Case, DType, Error, Grouping, ReduceOp, Result, named_enum};
use crate::sys::device::Device;
use crate::sys::environment;
use crate::sys::polls::Poll;
use crate::sys::vendor::{self, BoundCase, Buffers};

named_enum! {
    Abi as "MPI ABI" { OpenMpi = "Open MPI", Mpich = "MPICH", Standard = "MPI-5 standard", Linked = "linked" }
}

/// A wrapper replaces functions under their `MPI_` names, and leaves this one to the library.
const UNWRAPPED: &str = "PMPI_Get_library_version";

/// A probe that finds no message makes the library progress. Every MPI allows a tag this large.
const UNUSED_TAG: c_int = 32767;

/// A library that is loaded but not yet initialised.
pub struct Installation {
    symbols: Symbols,
    /// The vendor and version.
    pub name: String,
    device: Option<String>,
    pub file: Option<PathBuf>,
    /// Each names another MPI that the search passed over.
    pub warnings: Vec<String>,
}

impl Installation {
    pub fn find() -> Result<Self> {
        let (symbols, warnings) = Symbols::find()?;
        let version = describe::library_version(|name| symbols.function(name))
            .ok_or_else(|| Error::failure("MPI_Get_library_version failed"))?;
        let file = [UNWRAPPED, "MPI_Get_library_version"]
            .iter()
            .find_map(|name| vendor::file_of(symbols.function(name)?));
        Ok(Self {
            symbols,
            name: describe::headline(&version),
            device: describe::mpich_device(&version),
            file,
            warnings,
        })
    }

    pub fn abi(&self) -> Abi {
        self.symbols.abi
    }

    /// Whether to start it as `Mpi<i32>` and not `Mpi<isize>`.
    pub fn has_int_handles(&self) -> bool {
        self.symbols.handle_bytes() == size_of::<c_int>()
    }

    pub fn links_ucx(&self) -> bool {
        self.symbols.function("ucp_init_version").is_some()
    }

    /// Asks waiting ranks to give up their CPU. Returns the setting in force, if the library has one.
    pub fn yield_when_idle(&self) -> Option<String> {
        describe::yield_setting(&self.name).map(|(name, value)| environment::set_default(name, value))
    }
}

/// Whether this type is reduced by an operator of ours, on the host, unless the library has an
/// [`ExtensionType`] for it.
pub fn is_half_type(dtype: DType) -> bool {
    operator::user_function(dtype, ReduceOp::Sum).is_some()
}

/// The MPI calls of one case.
pub struct Calls {
    invoke: Invoke,
    functions: String,
}

impl BoundCase<Calls> {
    /// The names of the MPI functions that are called.
    pub fn functions(&self) -> &str {
        &self.calls.functions
    }
}

/// The process's one initialised MPI. It stays on the thread that started it.
pub struct Mpi<H> {
    table: Table<H>,
    name: String,
    /// The files that take some of the calls in place of the library.
    pub wrappers: Vec<PathBuf>,
    world: H,
    /// These are in order of creation, which is the same on every rank.
    groups: Vec<(Grouping, H)>,
    operators: HashMap<(DType, ReduceOp), H>,
    /// The library's own name for its way of sending messages.
    pub transport: Option<String>,
    pub rank: usize,
    pub size: usize,
    /// This is false if the library has no way to say.
    pub supports_cuda: bool,
    /// Being tied to this thread, it also keeps the whole from being sent to another.
    poll: Option<Poll>,
}

impl<H: Handle> Mpi<H> {
    pub fn start(installation: Installation) -> Result<Self> {
        static STARTED: AtomicBool = AtomicBool::new(false);
        if STARTED.swap(true, Ordering::Relaxed) {
            return Err(Error::failure("MPI can be started only once in a process; name its backend once"));
        }
        let query_cuda = CudaQuery::bind(|name| installation.symbols.function(name));
        let layer = installation.symbols.function(describe::OPEN_MPI_LAYER);
        let table = Table::<H>::new(installation.symbols)?;
        let (basics, world) = (table.basics, table.constant("MPI_COMM_WORLD")?);
        // This is what `MPI_Init` gives a program. At any higher level Open MPI takes locks in every call, which
        // makes a small one half as long again. The process has other threads, but none of them enters the library.
        let (single, mut provided) = (table.constant("MPI_THREAD_SINGLE")?, 0);
        crate::sys::pmi::hand_over_to_mpi()?;
        // SAFETY: this is the first and only initialisation, and null arguments are allowed.
        let code = unsafe {
            (basics.MPI_Init_thread)(std::ptr::null_mut(), std::ptr::null_mut(), single, &mut provided)
        };
        if code != 0 {
            return Err(Error::failure(format!("MPI_Init_thread failed with code {code}")));
        }
        let poll = Poll::register(move || {
            let (mut is_found, mut status) = (0, [0u64; 8]);
            // SAFETY: the poll runs on this thread, between calls, and is dropped before MPI is finalised. No
            // library's status is larger than this one. A failure would show again in the next real call.
            unsafe { (basics.MPI_Iprobe)(0, UNUSED_TAG, world, &mut is_found, status.as_mut_ptr().cast()) };
        });
        let mut mpi = Self {
            name: installation.name,
            wrappers: vendor::wrappers(table.addresses(), installation.file.as_deref()),
            table,
            world,
            groups: Vec::new(),
            operators: HashMap::new(),
            // SAFETY: MPI is initialised, and the address is that of the symbol.
            transport: installation.device.or_else(|| unsafe { describe::open_mpi_layer(layer?) }),
            rank: 0,
            size: 0,
            supports_cuda: false,
            poll: Some(poll),
        };
        let (errors_return, mut rank, mut size) = (mpi.table.constant("MPI_ERRORS_RETURN")?, 0, 0);
        // SAFETY: MPI is initialised, and the handles are its own constants. The query has this
        // signature in every library that offers it.
        unsafe {
            // Since MPI-4, a call that has no communicator reports its errors through MPI_COMM_SELF.
            for comm in [world, mpi.table.constant("MPI_COMM_SELF")?] {
                mpi.check("MPI_Comm_set_errhandler", (basics.MPI_Comm_set_errhandler)(comm, errors_return))?;
            }
            mpi.check("MPI_Comm_rank", (basics.MPI_Comm_rank)(world, &mut rank))?;
            mpi.check("MPI_Comm_size", (basics.MPI_Comm_size)(world, &mut size))?;
            mpi.supports_cuda = query_cuda.is_ok_and(|query| (query.MPIX_Query_cuda_support)() == 1);
        }
        Ok(Self { rank: rank as usize, size: size as usize, ..mpi })
    }

    pub fn has_large_counts(&self) -> bool {
        self.table.large_transfers.is_some()
    }

    /// All ranks call this together.
    pub fn bind(
        &mut self,
        case: &Case,
        extension: Option<ExtensionType<H>>,
        device: &dyn Device,
    ) -> Result<BoundCase<Calls>> {
        assert_eq!(case.grouping.size_for(self.rank, self.size), Ok(case.ranks));
        let rank = case.grouping.rank_in_group(self.rank);
        let comm = self.communicator(case.grouping)?;
        let (datatype, operator) = match extension {
            Some(extension) => {
                assert!(is_half_type(case.dtype));
                (extension.handle, self.table.builtin_operator(case.op)?)
            }
            None => (self.table.datatype(case.dtype)?, self.operator(case)?),
        };
        let mut buffers = Buffers::allocate(device, bind::layout(case, rank))?;
        let table = &self.table;
        let mut binder = Binder { table, case, buffers: &mut buffers, rank, comm, datatype, operator };
        let ((mut invoke, functions), suffix) = match table.large_transfers {
            Some(large) if needs_large_counts(case) => (binder.bind(large)?, "_c"),
            _ => (binder.bind(table.transfers)?, ""),
        };
        if case.reduction() == Some(ReduceOp::Avg) {
            // SAFETY: the step runs after MPI has returned, and `BoundCase` keeps the buffers with it.
            let mut divide = unsafe { buffers.division(case) }?;
            invoke = Box::new(move || {
                let code = invoke();
                if code == 0 {
                    divide();
                }
                code
            });
        }
        let functions: Vec<_> = functions.iter().map(|name| format!("{name}{suffix}")).collect();
        Ok(BoundCase { calls: Calls { invoke, functions: functions.join(" and ") }, buffers })
    }

    #[inline]
    pub fn run(&mut self, BoundCase { calls, .. }: &mut BoundCase<Calls>) -> Result<()> {
        let code = (calls.invoke)();
        self.check(&calls.functions, code)
    }

    #[inline]
    pub fn barrier(&mut self) -> Result<()> {
        // SAFETY: MPI is initialised for as long as `self` lives.
        self.check("MPI_Barrier", unsafe { (self.table.basics.MPI_Barrier)(self.world) })
    }

    /// All ranks call this together.
    pub fn finalize(mut self) -> Result<()> {
        drop(self.poll.take());
        let basics = self.table.basics;
        // SAFETY: each handle was made here and is freed once. No call can follow, as `self` is consumed.
        let code = unsafe {
            for mut operator in self.operators.values().copied() {
                self.check("MPI_Op_free", (basics.MPI_Op_free)(&mut operator))?;
            }
            for mut comm in self.groups.iter().map(|group| group.1) {
                self.check("MPI_Comm_free", (basics.MPI_Comm_free)(&mut comm))?;
            }
            (basics.MPI_Finalize)()
        };
        if code == 0 { Ok(()) } else { Err(Error::failure(format!("MPI_Finalize failed with code {code}"))) }
    }

    /// A new communicator inherits the world's error handler.
    fn communicator(&mut self, grouping: Grouping) -> Result<H> {
        if grouping == Grouping::World {
            return Ok(self.world);
        }
        if let Some(&(_, comm)) = self.groups.iter().find(|group| group.0 == grouping) {
            return Ok(comm);
        }
        let (colour, key) =
            (grouping.group_of(self.rank) as c_int, grouping.rank_in_group(self.rank) as c_int);
        let mut comm = H::default();
        // SAFETY: MPI is initialised, and `comm` has room for a handle.
        self.check("MPI_Comm_split", unsafe {
            (self.table.basics.MPI_Comm_split)(self.world, colour, key, &mut comm)
        })?;
        self.groups.push((grouping, comm));
        Ok(comm)
    }

    fn operator(&mut self, case: &Case) -> Result<H> {
        let key = (case.dtype, case.op);
        let Some(function) = case.reduction().and_then(|op| operator::user_function(case.dtype, op)) else {
            return self.table.builtin_operator(case.op);
        };
        if let Some(&operator) = self.operators.get(&key) {
            return Ok(operator);
        }
        let (commutes, mut operator) = (1, H::default());
        // SAFETY: MPI is initialised, and the function has the signature of an `MPI_User_function`.
        self.check("MPI_Op_create", unsafe {
            (self.table.basics.MPI_Op_create)(function, commutes, &mut operator)
        })?;
        self.operators.insert(key, operator);
        Ok(operator)
    }

    #[inline]
    fn check(&self, function: &str, code: c_int) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(self.error(function, code)) }
    }

    #[cold]
    fn error(&self, function: &str, code: c_int) -> Error {
        // SAFETY: the buffer is longer than any error string.
        let text = describe::text_from(|text, length| unsafe {
            (self.table.basics.MPI_Error_string)(code, text, length)
        });
        Error::failure(format!("{function} failed: {}", text.unwrap_or_else(|| format!("code {code}"))))
    }
}
