//! FAMBench's FB5 log: three JSON lines for one case.

use serde_json::{Value, json};

use crate::io::text;
use crate::model::{CaseResult, Collective};

/// The FB5 log of one result. A figure that was not measured is null.
pub fn fb5(result: &CaseResult, world_size: usize) -> String {
    let latency = &result.latency_us;
    let written = |figure: Option<f64>, decimals: usize| {
        // PARAM's fixed decimals would turn a small figure into 0.
        figure.map(|value| {
            [format!("{value:.decimals$}"), text::figure(value)].into_iter().max_by_key(String::len)
        })
    };
    let header = json!({
        "benchmark": "DLRM",
        "implementation": "UBENCH",
        "mode": "train",
        "config": format!("comms_{}_{}", result.collective.name().replace('_', ""), result.size_name),
        "score_metric": "gbps",
        "key": "header",
    });
    let start = json!({"time_ms": result.started_unix_ms, "key": "run_start"});
    let stop = json!({
        "time_ms": result.finished_unix_ms,
        "num_batches": result.iterations,
        "batch_size": null,
        "extra_metadata": {
            "COMMS-RES": "COMMS-RES",
            "size": result.bytes.to_string(),
            "nElementsPerRank": elements_per_rank(result, world_size).map(|count| count.to_string()),
            "Latency(us):": "",
            "p50": written(latency.p50, 1),
            "p75": written(latency.p75, 1),
            "p95": written(latency.p95, 1),
            "Min": written(latency.min, 1),
            "Max": written(latency.max, 1),
            "AlgBW(GB/s)": written(result.algbw_gb_per_s, 3),
            "BusBW(GB/s)": written(result.busbw_gb_per_s, 3),
            "GB/s": result.algbw_gb_per_s,
        },
        "key": "run_stop",
    });
    [header, start, stop].iter().map(|row| spaced(row) + "\n").collect()
}

/// As PARAM counts them: one rank's share, except in gather and scatter.
fn elements_per_rank(result: &CaseResult, world_size: usize) -> Option<u64> {
    let elements = result.bytes / result.dtype?.size() as u64;
    let collective = result.collective.collective()?;
    if collective == Collective::Incast {
        return Some((result.requested_bytes / result.dtype?.size() as u64).max(1));
    }
    if !collective.divides_size() || collective.has_root() {
        return Some(elements);
    }
    let ranks = match result.group.as_deref().and_then(|group| group.split_once(':')) {
        Some(("size", size)) => size.parse().ok()?,
        Some((_, stride)) => world_size.checked_div(stride.parse().ok()?)?,
        None => world_size,
    };
    elements.checked_div(ranks as u64)
}

/// JSON spaced as Python writes it, because FAMBench finds rows by the text `"key": "header"`.
fn spaced(value: &Value) -> String {
    let Value::Object(members) = value else { return value.to_string() };
    let members: Vec<_> =
        members.iter().map(|(key, value)| format!("{}: {}", json!(key), spaced(value))).collect();
    format!("{{{}}}", members.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{DType, Latency};

    #[test]
    fn the_log_has_the_keys_and_spacing_that_fambench_reads() {
        let mut result = CaseResult::new("gloo", "all_to_all".to_owned().into(), 134_000_000);
        result.size_name = "small".into();
        result.dtype = Some(DType::Float32);
        result.iterations = Some(100);
        result.latency_us = Latency { p50: Some(67_000.0), min: Some(0.04), ..Latency::default() };
        (result.started_unix_ms, result.finished_unix_ms) = (Some(1.0), Some(2.5));
        result.derive_bandwidths(Collective::AllToAll, 4);
        let expected = concat!(
            r#"{"benchmark": "DLRM", "implementation": "UBENCH", "mode": "train", "#,
            r#""config": "comms_alltoall_small", "score_metric": "gbps", "key": "header"}"#,
            "\n",
            r#"{"time_ms": 1.0, "key": "run_start"}"#,
            "\n",
            r#"{"time_ms": 2.5, "num_batches": 100, "batch_size": null, "extra_metadata": {"#,
            r#""COMMS-RES": "COMMS-RES", "size": "134000000", "nElementsPerRank": "8375000", "#,
            r#""Latency(us):": "", "p50": "67000.0", "p75": null, "p95": null, "Min": "0.0400", "Max": null, "#,
            r#""AlgBW(GB/s)": "2.000", "BusBW(GB/s)": "1.500", "GB/s": 2.0}, "key": "run_stop"}"#,
            "\n",
        );
        assert_eq!(fb5(&result, 4), expected);
        result.group = Some("stride:2".into());
        assert_eq!(elements_per_rank(&result, 4), Some(16_750_000));
    }
}
