//! When two results are the same case.

use super::{CaseResult, Subject, named_enum};

named_enum! {
    /// The settings that tell cases apart, and that `--ignore` can leave out.
    KeyField as "field" {
        Collective = "collective",
        Bytes = "bytes",
        Dtype = "dtype",
        Op = "op",
        Root = "root",
        Group = "group",
        Pattern = "pattern",
        Placement = "placement",
        Buffers = "buffers",
        Timing = "timing",
        Mode = "mode",
        Compute = "compute",
        WorldSize = "world_size" | "world-size",
        Statistic = "statistic",
        Backend = "backend",
        Device = "device",
    }
}

impl KeyField {
    /// The field's value as text; `None` where it does not apply or is unknown.
    pub fn of(self, result: &CaseResult, world_size: usize) -> Option<String> {
        fn text(value: Option<impl ToString>) -> Option<String> {
            value.map(|value| value.to_string())
        }
        match self {
            // A replayed step is identified by its workload.
            Self::Collective if result.collective == Subject::Step => {
                Some(format!("step {}", result.size_name))
            }
            Self::Collective => Some(result.collective.to_string()),
            Self::Bytes => text(Some(result.bytes)),
            Self::Dtype => text(result.dtype),
            Self::Op => text(result.op),
            Self::Root => text(result.root),
            Self::Group => result.group.clone(),
            Self::Pattern => result.pattern.clone(),
            Self::Placement => text(result.placement),
            Self::Buffers => text(result.buffers),
            Self::Timing => text(result.timing),
            Self::Mode => text(Some(result.mode)),
            Self::Compute => result.compute.as_ref().map(|compute| {
                let dtype = compute.mm_dtype.map_or(String::new(), |dtype| format!(" {dtype}"));
                format!("{} x {}{dtype}", compute.num_compute, compute.mm_dim)
            }),
            Self::WorldSize => text(Some(world_size)),
            Self::Statistic => text(Some(if result.latency_us.p50.is_some() { "p50" } else { "mean" })),
            Self::Backend => Some(result.backend.clone()),
            Self::Device => text(result.device),
        }
    }
}

/// The values of the fields that were not ignored.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CaseKey(Vec<(KeyField, String)>);

impl CaseKey {
    pub fn new(result: &CaseResult, world_size: usize, ignored: &[KeyField]) -> Self {
        let fields = KeyField::ALL.iter().filter(|field| !ignored.contains(field));
        Self(fields.filter_map(|&field| Some((field, field.of(result, world_size)?))).collect())
    }
}
