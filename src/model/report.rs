//! The saved record of one launch. Every output and analysis reads only this.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::warning::{SavedWarnings, Warning};
use super::{
    CaseResult, ClockKind, DType, DataPath, DeviceKind, Diagnosis, Finding, Library, Phase, Placement,
    ReduceOp, Skipped, Suspect, named_enum,
};

pub const REPORT_FORMAT: &str = "collbench-report";
pub const REPORT_VERSION: u32 = 2;
/// The key of `config` under which an imported report has the name of its first rank's GPU.
pub const DEVICE_NAME: &str = "device_name";

named_enum! {
    /// `running` marks a checkpoint, whose writer may have died.
    Status as "status" {
        Complete = "complete",
        Failed = "failed",
        Interrupted = "interrupted",
        Running = "running",
    }
}

/// The record of one launch of collbench, or of one imported run of another tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// Always `collbench-report`.
    pub format: String,
    pub version: u32,
    pub status: Status,
    pub world_size: usize,
    /// Worst first.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// No case that gave wrong values is among these.
    pub results: Vec<CaseResult>,
    /// The cases that gave wrong values. They have no figures.
    #[serde(default)]
    pub wrong_data: Vec<WrongData>,
    /// Figures so far of a soak run that had not ended.
    #[serde(default)]
    pub unfinished: Vec<CaseResult>,
    #[serde(default)]
    pub skipped: Vec<Skipped>,
    pub fault: Option<Fault>,
    /// Reasons to doubt every result.
    #[serde(flatten, with = "SavedWarnings")]
    #[schemars(with = "SavedWarnings")]
    pub warnings: Vec<Warning>,
    /// The configured limits that results missed.
    #[serde(default)]
    pub limit_failures: Vec<String>,
    /// What `diagnose` found to be slow.
    #[serde(default)]
    pub suspects: Vec<Suspect>,
    /// What `diagnose` measured.
    #[serde(default)]
    pub diagnosis: Option<Diagnosis>,
    /// From `--label`; names the run's column in a comparison.
    pub label: Option<String>,
    /// This launch's values of `--vary` and `--via`. An empty value stands for a setting left unset.
    #[serde(default)]
    pub variant: BTreeMap<String, String>,
    /// The collbench command that made this report.
    pub command: Option<String>,
    pub collbench_version: Option<String>,
    /// Differs between launches, so that a copy is not counted as more evidence.
    pub launch_id: Option<String>,
    /// RFC 3339, UTC.
    pub started_at: Option<String>,
    /// Set if the figures were measured by another tool.
    pub source: Option<Source>,
    /// The settings after merging the config file, the flags and the defaults.
    #[serde(default)]
    pub config: serde_json::Map<String, serde_json::Value>,
    pub launcher: Option<String>,
    #[serde(default)]
    pub ranks: Vec<RankInfo>,
    #[serde(default)]
    pub backends: Vec<BackendInfo>,
    /// Rank 0's tuning variables, from an allow-list.
    #[serde(default)]
    pub environment: BTreeMap<String, String>,
    /// Time to join the job (`rendezvous`) and to open each backend.
    #[serde(default)]
    pub startup_ms: BTreeMap<String, f64>,
    /// What the host timing loop spends on one iteration of an empty operation.
    pub harness_cost_us: Option<f64>,
    /// The file that it was read from.
    #[serde(skip)]
    pub file: Option<String>,
}

impl Report {
    /// Whether it is a result that may take the place of an earlier one.
    pub fn is_whole(&self) -> bool {
        let has_figures = !self.results.is_empty() || self.diagnosis.is_some();
        self.status == Status::Complete && has_figures && self.wrong_data.is_empty()
    }

    /// A running report with nothing in it.
    pub fn new(command: &str, world_size: usize) -> Self {
        Self {
            format: REPORT_FORMAT.to_owned(),
            version: REPORT_VERSION,
            status: Status::Running,
            world_size,
            findings: Vec::new(),
            results: Vec::new(),
            wrong_data: Vec::new(),
            unfinished: Vec::new(),
            skipped: Vec::new(),
            fault: None,
            warnings: Vec::new(),
            limit_failures: Vec::new(),
            suspects: Vec::new(),
            diagnosis: None,
            label: None,
            variant: BTreeMap::new(),
            command: Some(command.to_owned()),
            collbench_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            launch_id: None,
            started_at: None,
            source: None,
            config: serde_json::Map::new(),
            launcher: None,
            ranks: Vec::new(),
            backends: Vec::new(),
            environment: BTreeMap::new(),
            startup_ms: BTreeMap::new(),
            harness_cost_us: None,
            file: None,
        }
    }

    pub fn add_findings(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.findings.extend(findings);
        self.findings.sort_by_key(Finding::order);
    }

    /// Whose code gave one of its results. Another tool's log states that only in the library's own words.
    pub fn library(&self, result: &CaseResult) -> Option<Library> {
        let opened = self.backends.iter().find(|backend| backend.name == result.backend);
        let stated = || result.implementation.as_deref().map(Library::from_banner);
        opened.map(|backend| backend.library.clone()).or_else(stated)
    }

    /// Records that its fault was wrong data, which spoils the figures of the case in hand.
    pub fn note_wrong_data(&mut self) {
        self.wrong_data.extend(self.fault.iter().map(|fault| WrongData {
            rank: fault.rank,
            evidence: fault.cause.clone(),
            ..WrongData::default()
        }));
        self.unfinished.clear();
    }
}

/// A case that gave wrong values, or that may have. A field is null where only `evidence` tells.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WrongData {
    pub backend: Option<String>,
    pub collective: Option<String>,
    pub bytes: Option<u64>,
    pub dtype: Option<DType>,
    pub op: Option<ReduceOp>,
    pub placement: Option<Placement>,
    /// How many values were wrong.
    pub wrong_values: Option<u64>,
    /// A rank that had some.
    pub rank: Option<usize>,
    /// Whether the run is known to have had wrong values, but not whether this case did.
    #[serde(default)]
    pub uncertain: bool,
    /// What was seen.
    pub evidence: String,
}

impl WrongData {
    /// Takes the place of a result.
    pub fn instead_of(self, result: CaseResult) -> Self {
        let CaseResult { backend, collective, bytes, dtype, op, placement, .. } = result;
        let (backend, collective, bytes) = (Some(backend), Some(collective.to_string()), Some(bytes));
        Self { backend, collective, bytes, dtype, op, placement, ..self }
    }
}

/// Why a run ended early.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    /// Null where no one rank can be blamed.
    pub rank: Option<usize>,
    pub host: Option<String>,
    pub phase: Phase,
    pub case: Option<String>,
    pub cause: String,
}

impl Fault {
    pub fn unattributed(phase: Phase, case: Option<String>, cause: String) -> Self {
        Self { rank: None, host: None, phase, case, cause }
    }
}

/// The tool that measured an imported run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    pub tool: String,
    pub version: Option<String>,
    /// How that tool's figures were taken, and how they were converted.
    pub method: String,
}

/// Where one rank ran. Listed by world rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RankInfo {
    pub host: String,
    pub pid: Option<u32>,
    pub cpu_model: Option<String>,
    /// The CPUs that it was allowed to run on, as in `0-3,8`.
    pub cpu_affinity: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BackendInfo {
    pub name: String,
    /// Whose code runs, with its version, in a few words.
    pub implementation: String,
    pub library: Library,
    pub device: DeviceKind,
    pub clock: ClockKind,
    /// Library files and versions, platform and transport, as rank 0 found them.
    #[serde(default)]
    pub details: BTreeMap<String, String>,
    /// By world rank; empty on the CPU.
    #[serde(default)]
    pub gpus: Vec<GpuInfo>,
    #[serde(default)]
    pub path: DataPath,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuInfo {
    pub name: String,
    pub bus_id: Option<String>,
}
