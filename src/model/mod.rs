//! Plain data shared by every layer. Nothing here does I/O.

mod case;
mod collections;
mod collective;
mod diagnosis;
mod dtype;
mod error;
pub mod exit;
mod finding;
mod group;
mod kernel;
mod key;
mod latency;
mod layout;
mod library;
mod like;
mod listing;
mod lock;
mod names;
mod numbers;
mod path;
mod place;
mod program;
mod progress;
mod promise;
mod quantities;
mod report;
mod result;
mod routing;
mod settings;
mod size;
mod skipped;
mod splits;
mod spread;
mod step;
mod subject;
mod warning;

pub use case::{Case, Pattern};
pub use collections::{Catalogue, grouped};
pub use collective::Collective;
pub use diagnosis::{
    Congestion, Diagnosis, GpuLinks, HostFacts, LinkShare, LoadedPair, Nvlinks, Outcome, PairClass,
    PairFigures, Pcie, Port, PortKind, RankFigures, RateUnit, Spell, Suspect, SuspectKind, Watch,
};
pub use dtype::{DType, ReduceOp};
pub use error::{Error, ErrorKind, Result, SentError};
pub use finding::{Finding, FindingKind, Severity};
pub use group::Grouping;
pub use kernel::{Kernel, Matmul, MatmulType, checked_matmul};
pub use key::{CaseKey, KeyField};
pub use latency::{Latency, LatencyHistogram};
pub use layout::{Exchange, Layout, Origin, Part, Side};
pub use library::Library;
pub use like::Like;
pub use listing::{Basis, Estimate, ListedCall, Listing, RankMemory};
pub use lock::lock;
pub(crate) use names::named_enum;
pub use numbers::{figure, mean, median, stable_hash, student_t};
pub use path::{Choice, DataPath, HostPath, Link, NcclLog, Network, PathSource};
pub use place::Place;
pub use program::{KernelId, Lane, OperationId, Player, Program, STREAMS, Step};
pub use progress::{Phase, Progress, Snapshot};
pub use promise::{Promise, Promises};
pub use quantities::{parse_duration, parse_link_rate, parse_percent};
pub use report::{
    BackendInfo, DEVICE_NAME, Fault, GpuInfo, REPORT_FORMAT, REPORT_VERSION, RankInfo, Report, Source,
    Status, WrongData,
};
pub use result::{CaseResult, ComputeResult, Interval, OverlapResult, Precision};
pub use routing::{MOST_EXPERTS, Routing, parse_expert_skew};
pub use settings::{Buffers, ClockKind, DeviceKind, Mode, Pages, Placement, Register, Timing};
pub use size::{MOST_ELEMENTS, Size, parse_bytes};
pub use skipped::Skipped;
pub use splits::{Load, Splits};
pub use spread::Spread;
pub use step::{Recorded, StepBreakdown, StepOperation};
pub use subject::Subject;
pub use warning::{Disturbance, Warning};
