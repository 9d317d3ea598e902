//! The text layout of nccl-tests, which health-check scripts parse.

use crate::model::{CaseResult, Collective, DType, Grouping, Placement, Report};

/// How the ranks' own mean times become one.
#[derive(Clone, Copy)]
pub enum Across {
    Rank0,
    Mean,
    Min,
    Max,
}

pub struct Figures {
    time_us: f64,
    algbw: f64,
    pub busbw: f64,
}

pub fn figures(result: &CaseResult, collective: Collective, ranks: usize, across: Across) -> Figures {
    let means = result.rank_mean_us.iter().copied();
    let time_us = match across {
        Across::Rank0 => means.take(1).sum(),
        Across::Mean => means.sum::<f64>() / result.rank_mean_us.len() as f64,
        Across::Min => means.fold(f64::INFINITY, f64::min),
        Across::Max => means.fold(0.0, f64::max),
    };
    let algbw = if time_us > 0.0 { result.bytes as f64 / time_us / 1e3 } else { 0.0 };
    Figures { time_us, algbw, busbw: algbw * collective.bus_factor(ranks) }
}

pub fn heading(
    report: &Report,
    program: &str,
    settings: &str,
    grouping: Grouping,
    notes: &[String],
) -> String {
    let Some(backend) = report.backends.first() else { return String::new() };
    let mut lines = vec![
        format!(
            "# collbench {} backend {}: {}",
            env!("CARGO_PKG_VERSION"),
            backend.name,
            backend.implementation
        ),
        format!("# Collective test starting: {program}_perf"),
        format!("# {settings}"),
        "#\n# Using devices".to_owned(),
    ];
    for (rank, info) in report.ranks.iter().enumerate() {
        let gpu = backend.gpus.get(rank);
        let name = gpu.map(|gpu| gpu.name.as_str()).or(info.cpu_model.as_deref()).unwrap_or("CPU");
        let bus = gpu
            .and_then(|gpu| gpu.bus_id.as_deref())
            .map_or("cpu", |id| id.rsplit_once('.').map_or(id, |(bus, _)| bus));
        let device = report.ranks[..rank].iter().filter(|earlier| earlier.host == info.host).count();
        let (group, pid, host) = (grouping.group_of(rank), info.pid.unwrap_or(0), &info.host);
        lines.push(format!(
            "#  Rank {rank:2} Group {group:2} Pid {pid:6} on {host:>10} device {device:2} [{bus}] {name}"
        ));
    }
    lines.extend(notes.iter().map(|note| format!("#\n# {note}")));
    let labels = |first: [&str; 5], twice: [&str; 4]| {
        let twice = twice.map(str::to_owned);
        format!("#{}", &line(first.map(str::to_owned), [twice.clone(), twice])[1..])
    };
    lines.push(format!("#\n#{:>74}{:>31}", "out-of-place", "in-place"));
    lines.push(labels(["size", "count", "type", "redop", "root"], ["time", "algbw", "busbw", "#wrong"]));
    lines.push(labels(["(B)", "(elements)", "", "", ""], ["(us)", "(GB/s)", "(GB/s)", ""]));
    lines.join("\n") + "\n"
}

fn line([size, count, dtype, op, root]: [String; 5], placements: [[String; 4]; 2]) -> String {
    let columns = placements
        .map(|[time, algbw, busbw, wrong]| format!("  {time:>7}  {algbw:>6}  {busbw:>6}  {wrong:>6}"));
    format!("{size:>12}  {count:>12}  {dtype:>8}  {op:>6}  {root:>6}{}", columns.concat())
}

/// Takes the out-of-place result, then the in-place one.
pub fn row(results: [&CaseResult; 2], collective: Collective, ranks: usize, across: Across) -> String {
    let first = results[0];
    let dtype = first.dtype.unwrap_or(DType::Float32);
    let shares = if collective.divides_size() { ranks } else { 1 };
    let op = first.op.map_or(if collective == Collective::SendRecv { "sum" } else { "none" }, |op| op.name());
    let case = [
        first.bytes.to_string(),
        (first.bytes / (dtype.size() * shares) as u64).to_string(),
        type_name(dtype).to_owned(),
        op.to_owned(),
        first.root.map_or("-1".to_owned(), |root| root.to_string()),
    ];
    let columns = |result: &CaseResult, placement| {
        let Figures { time_us, algbw, busbw } = figures(result, collective, ranks, across);
        let wrong = if result.validated && result.placement == Some(placement) { "0" } else { "N/A" };
        [fitted(time_us, 7), fitted(algbw, 6), fitted(busbw, 6), wrong.to_owned()]
    };
    line(case, [columns(first, Placement::Out), columns(results[1], Placement::In)]) + "\n"
}

/// Wrong data ends the run before this is printed.
pub fn footer(program: &str, average_busbw: f64, passed: Option<bool>) -> String {
    let verdict = passed.map_or("", |passed| if passed { "OK" } else { "FAILED" });
    // Six significant digits, like C's %g, but never with an exponent.
    let magnitude = if average_busbw > 0.0 { average_busbw.log10().floor() as i32 } else { 5 };
    let decimals = (5 - magnitude).max(0) as usize;
    format!(
        "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : {average_busbw:.decimals$} {verdict}\n#\n\
         # Collective test concluded: {program}_perf\n"
    )
}

fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::Float16 => "half",
        DType::Float32 => "float",
        DType::Float64 => "double",
        DType::Float8E4M3 => "f8e4m3",
        DType::Float8E5M2 => "f8e5m2",
        other => other.name(),
    }
}

/// With 2, 1 or 0 decimals, whichever first fits the width, or else with an exponent.
fn fitted(value: f64, width: usize) -> String {
    let plain = (0..=2).rev().map(|decimals| format!("{value:.decimals$}")).find(|text| text.len() <= width);
    plain.unwrap_or_else(|| {
        let exponent = value.log10().floor();
        format!("{:.1}e+{exponent:02}", value / 10f64.powf(exponent))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ReduceOp;

    #[test]
    fn a_row_has_nccl_tests_columns_and_the_mean_of_the_ranks() {
        let out_of_place = CaseResult {
            dtype: Some(DType::Float16),
            op: Some(ReduceOp::Max),
            placement: Some(Placement::Out),
            validated: true,
            rank_mean_us: vec![10.0, 20.0, 30.0, 40.0],
            ..CaseResult::new("nccl", "reduce_scatter".to_owned().into(), 1_000_000)
        };
        let unchecked =
            CaseResult { validated: false, rank_mean_us: vec![12345.67; 4], ..out_of_place.clone() };
        assert_eq!(
            row([&out_of_place, &unchecked], Collective::ReduceScatter, 4, Across::Mean),
            "     1000000        125000      half     max      -1    25.00   40.00   30.00       0  12345.7    0.08    0.06     N/A\n"
        );
        assert_eq!(fitted(23_400_000.0, 7), "2.3e+07");
    }
}
