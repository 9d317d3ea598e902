//! Tells the formats apart by their first bytes.

use super::json;

pub const KNOWN: &str = "replay reads workload files in TOML, PyTorch profiler traces, PyTorch execution traces in \
    JSON, PyTorch flight records in JSON or pickle, PARAM basic traces, NCCL logs made with \
    NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,COLL, and NCCL Inspector logs, each plain or gzipped";

/// Where a folder holds several, the first of these is replayed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    #[default]
    Param,
    Profiler,
    Execution,
    Flight,
    NcclLog,
    Inspector,
    Recording,
}

impl Format {
    pub fn of(head: &[u8]) -> Option<Self> {
        const KEYS: [(&str, Format); 10] = [
            ("\"traceEvents\"", Format::Profiler),
            ("\"distributedInfo\"", Format::Profiler),
            ("\"deviceProperties\"", Format::Profiler),
            ("\"nodes\"", Format::Execution),
            ("\"entries\"", Format::Flight),
            ("\"pg_status\"", Format::Flight),
            ("\"nccl_comm_state\"", Format::Flight),
            ("\"profiling_name\"", Format::Flight),
            ("\"coll_perf\"", Format::Inspector),
            ("\"p2p_perf\"", Format::Inspector),
        ];
        let text = json::text(head);
        let mut letters = text.chars().filter(|letter| !letter.is_whitespace());
        let format = match (letters.next(), letters.next()) {
            _ if is_tar(head) => return None,
            _ if is_pickle(head) => {
                ["pg_config", "entries"].iter().any(|key| text.contains(key)).then_some(Self::Flight)
            }
            (Some('['), Some('{')) if text.contains("\"ph\"") => Some(Self::Profiler),
            (Some('['), Some('{' | ']')) => Some(Self::Param),
            (Some('{'), _) => {
                let keys = KEYS.iter().filter_map(|&(key, format)| Some((text.find(key)?, format)));
                keys.min().map(|(_, format)| format)
            }
            _ => None,
        };
        // A workload file may quote a log in a comment.
        let is_logged = |line: &str| line.contains("NCCL INFO ") && !line.trim_start().starts_with('#');
        format.or_else(|| text.lines().any(is_logged).then_some(Self::NcclLog))
    }
}

pub fn is_pickle(head: &[u8]) -> bool {
    matches!(head, [0x80, 2..=5, ..])
}

fn is_tar(head: &[u8]) -> bool {
    head.get(257..262) == Some(b"ustar")
}

/// What to tell the user of a file that has no known format.
pub fn unknown(head: &[u8]) -> String {
    if is_tar(head) || head.starts_with(b"PK\x03\x04") {
        return "it is an archive; unpack it, and give the folder".to_owned();
    }
    if json::text(head).contains("\"model_type\"") {
        return "it is a model's config, and not a trace; pass it as --model".to_owned();
    }
    format!("{}; {KNOWN}", if head.is_empty() { "it is empty" } else { "its format is not known" })
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Param => "PARAM traces",
            Self::Profiler => "profiler traces",
            Self::Execution => "execution traces",
            Self::Flight => "flight records",
            Self::NcclLog => "NCCL logs",
            Self::Inspector => "NCCL Inspector logs",
            Self::Recording => "recordings",
        })
    }
}
