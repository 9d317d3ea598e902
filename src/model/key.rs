//! When two results are the same case.

use super::{Buffers, CaseResult, Collective, Like, Subject, named_enum};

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
        // The pattern names every field, so that a new one does not compile until it is in the key or
        // out of it. A new key field must give `None` for what older reports did, or their cases would
        // no longer match.
        #[rustfmt::skip]
        let CaseResult {
            collective, size_name, bytes, dtype, op, root, group, pattern, placement, buffers, timing, mode,
            compute, latency_us, backend, device, like, window,
            // These say how the case was carried out, and tell the columns of a comparison apart.
            algorithm: _, implementation: _, clock: _, cuda_graph: _, pages: _, wire_dtype: _,
            // These are figures, and facts about them.
            requested_bytes: _, iterations: _, rank_mean_us: _, algbw_gb_per_s: _, busbw_gb_per_s: _,
            sustained_busbw_gb_per_s: _, validated: _, disturbed: _, overlap: _, step: _, longest_burst: _,
            messages_per_s: _, precision: _, started_unix_ms: _,
            finished_unix_ms: _, histogram: _, samples_us: _, intervals: _, warnings: _,
            tolerance: _, largest_error: _, launch_us: _, load: _, tokens: _, tokens_per_s: _,
        } = result;
        // Other tools' files do not state their conventions. A result that follows one leaves them
        // out of its key too, so that the two line up.
        let follows = |is_usual: &dyn Fn(Like, Collective) -> bool| {
            like.zip(collective.collective()).is_some_and(|(like, each)| is_usual(like, each))
        };
        match self {
            Self::Root if follows(&|_, _| *root == Some(0)) => None,
            Self::Placement if follows(&|like, each| *placement == Some(like.placement(each))) => None,
            Self::Buffers if follows(&|_, _| *buffers == Some(Buffers::Hot)) => None,
            Self::Timing
                if follows(&|like, each| {
                    like != Like::Param && !each.has_data() && *timing == Some(like.timing(each))
                }) =>
            {
                None
            }
            // A replayed step is identified by its workload.
            Self::Collective if *collective == Subject::Step => Some(format!("step {size_name}")),
            Self::Collective => Some(collective.to_string()),
            Self::Bytes => text(Some(bytes)),
            Self::Dtype => text(*dtype),
            Self::Op => text(*op),
            Self::Root => text(*root),
            Self::Group => group.clone(),
            Self::Pattern => match (pattern, window) {
                (Some(pairs), Some(window)) => Some(format!("{pairs} window {window}")),
                (None, Some(window)) => Some(format!("window {window}")),
                (_, None) => pattern.clone(),
            },
            Self::Placement => text(*placement),
            Self::Buffers => text(*buffers),
            Self::Timing => text(*timing),
            Self::Mode => text(Some(mode)),
            Self::Compute => compute.as_ref().map(|compute| {
                let dtype = compute.mm_dtype.map_or(String::new(), |dtype| format!(" {dtype}"));
                let sides =
                    compute.mm_shape.map_or(compute.mm_dim.to_string(), |[m, k, n]| format!("{m}x{k}x{n}"));
                format!("{} x {sides}{dtype}", compute.num_compute)
            }),
            Self::WorldSize => text(Some(world_size)),
            Self::Statistic => text(Some(if latency_us.p50.is_some() { "p50" } else { "mean" })),
            Self::Backend => Some(backend.clone()),
            Self::Device => text(*device),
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
