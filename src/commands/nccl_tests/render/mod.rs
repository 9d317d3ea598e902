//! The text layout of nccl-tests, which health-check scripts parse.

mod iterations;
mod json;

use iterations::Iterations;
pub use json::{Document, now};

use crate::model::{CaseResult, Collective, DType, Grouping, Placement, Report, mean};

/// What scripts search nccl-tests' output for, and what our own sentences say in its place. A host's
/// name, for one, is taken to be whatever follows " on ".
const SEARCHED_FOR: [(&str, &str); 6] = [
    (" on ", " on\t"),
    ("bandwidth", "throughput"),
    ("busbw", "bus throughput"),
    ("out-of-place", "out of place"),
    ("FAILED", "failed"),
    ("\n", " "),
];

/// Rewords a note or a warning, so that no script takes it for a line of nccl-tests.
pub fn harmless(text: &str) -> String {
    SEARCHED_FOR.iter().rev().fold(text.to_owned(), |text, (pattern, instead)| text.replace(pattern, instead))
}

/// How the ranks' own times become one.
#[derive(Clone, Copy)]
pub enum Across {
    Rank0,
    Mean,
    Min,
    Max,
    /// The mean of each iteration's slowest rank.
    SlowestEachTime,
}

/// The flags that the heading repeats, under their names in nccl-tests.
pub struct Settings {
    pub nthreads: usize,
    pub ngpus: usize,
    pub minbytes: u64,
    pub maxbytes: u64,
    pub stepbytes: u64,
    pub stepfactor: u64,
    pub warmup_iters: u32,
    pub iters: u32,
    pub agg_iters: u16,
    pub check: u32,
    pub cudagraph: u16,
    pub blocking: u32,
    pub parallel_init: bool,
    pub timestamps: bool,
    pub unalign: u16,
    pub columns: Columns,
}

/// What changes the columns of a row.
#[derive(Clone, Copy, Default)]
pub struct Columns {
    pub cputime: bool,
    /// With `-I`, the iterations that its figures leave out.
    pub skipped: Option<usize>,
    pub premultiplied: bool,
    pub hypercube: bool,
}

impl Settings {
    fn text(&self) -> String {
        let Self {
            nthreads,
            ngpus,
            minbytes,
            maxbytes,
            warmup_iters,
            iters,
            agg_iters,
            check,
            cudagraph,
            unalign,
            ..
        } = self;
        let step = match self.stepfactor {
            0 | 1 => format!("{}(bytes)", self.stepbytes),
            factor => format!("{factor}(factor)"),
        };
        let blocking = match self.blocking {
            0 => "",
            1 => "\n# Blocking Enabled: wait for all ranks after each iteration",
            2 => "\n# Blocking Enabled: wait after each iteration, with no barrier",
            _ => "\n# Blocking Enabled: wait after each iteration, then an untimed barrier",
        };
        format!(
            "# nThread {nthreads} nGpus {ngpus} minBytes {minbytes} maxBytes {maxbytes} step: {step} \
             warmup iters: {warmup_iters} iters: {iters} agg iters: {agg_iters} validation: {check} \
             graph: {cudagraph} unalign: {unalign}{blocking}"
        )
    }
}

pub struct Heading {
    pub program: &'static str,
    pub settings: Settings,
    pub grouping: Grouping,
    /// The number of each rank's GPU.
    pub devices: Vec<usize>,
    pub notes: Vec<String>,
}

struct RankLine<'a> {
    rank: usize,
    group: usize,
    pid: u32,
    host: &'a str,
    device: usize,
    bus: &'a str,
    name: &'a str,
}

impl Heading {
    fn ranks<'a>(&self, report: &'a Report) -> impl Iterator<Item = RankLine<'a>> {
        report.ranks.iter().enumerate().map(|(rank, info)| {
            let gpu = report.backends[0].gpus.get(rank);
            let bus = gpu.and_then(|gpu| gpu.bus_id.as_deref());
            RankLine {
                rank,
                group: self.grouping.group_of(rank),
                pid: info.pid.unwrap_or(0),
                host: &info.host,
                device: self.devices[rank],
                bus: bus.map_or("cpu", |id| id.rsplit_once('.').map_or(id, |(bus, _)| bus)),
                name: gpu.map(|gpu| gpu.name.as_str()).or(info.cpu_model.as_deref()).unwrap_or("CPU"),
            }
        })
    }

    /// The report must have its backend.
    pub fn text(&self, report: &Report) -> String {
        let (version, backend) = (env!("CARGO_PKG_VERSION"), &report.backends[0]);
        let mut lines = vec![
            format!("# collbench {version} backend {}: {}", backend.name, harmless(&backend.implementation)),
            format!("# Collective test starting: {}_perf", self.program),
            self.settings.text(),
            "#\n# Using devices".to_owned(),
        ];
        lines.extend(self.ranks(report).map(|RankLine { rank, group, pid, host, device, bus, name }| {
            format!(
                "#  Rank {rank:2} Group {group:2} Pid {pid:6} on {host:>10} device {device:2} [{bus}] {name}"
            )
        }));
        lines.extend(self.notes.iter().map(|note| format!("#\n# {}", harmless(note))));
        let Columns { cputime, skipped, .. } = self.settings.columns;
        let labels = |first: [&str; 5], twice: [&str; 4], more: [&str; 4]| {
            let twice = (twice.map(str::to_owned), skipped.map(|_| more.map(str::to_owned)));
            format!("#{}", &line(first.map(str::to_owned), [twice.clone(), twice])[1..])
        };
        let stamp = if self.settings.timestamps { "            timestamp" } else { "" };
        lines.push(match skipped {
            None => format!("#\n#{:>74}{:>31}", "out-of-place", "in-place"),
            Some(_) => {
                format!("#\n#{:>96}{:>58}", "out-of-place (+ per-iteration)", "in-place (+ per-iteration)")
            }
        });
        let figures = [if cputime { "cputime" } else { "time" }, "algbw", "busbw", "#wrong"];
        lines.push(labels(["size", "count", "type", "redop", "root"], figures, Iterations::NAMES) + stamp);
        lines.push(labels(
            ["(B)", "(elements)", "", "", ""],
            ["(us)", "(GB/s)", "(GB/s)", ""],
            Iterations::UNITS,
        ));
        lines.join("\n") + "\n"
    }
}

/// The cells of one placement, and those that `-I` adds.
type Cells = ([String; 4], Option<[String; 4]>);

fn line([size, count, dtype, op, root]: [String; 5], placements: [Cells; 2]) -> String {
    let columns = placements.map(|([time, algbw, busbw, wrong], more)| {
        let more = String::from_iter(more.iter().flatten().map(|cell| format!("  {cell:>7}")));
        format!("  {time:>7}  {algbw:>6}  {busbw:>6}  {wrong:>6}{more}")
    });
    format!("{size:>12}  {count:>12}  {dtype:>8}  {op:>6}  {root:>6}{}", columns.concat())
}

pub struct Figures {
    time_us: f64,
    algbw: f64,
    pub busbw: f64,
    validated: bool,
    iterations: Option<Iterations>,
}

pub struct Row {
    bytes: u64,
    count: usize,
    dtype: &'static str,
    op: &'static str,
    root: String,
    /// Out of place, then in place.
    pub placements: [Figures; 2],
}

impl Row {
    pub fn new(
        [first, second]: [&CaseResult; 2],
        collective: Collective,
        ranks: usize,
        count: usize,
        across: Across,
        columns: Columns,
    ) -> Self {
        let figures = |result: &CaseResult, placement| {
            let means = result.rank_mean_us.iter().copied();
            let time_us = match across {
                Across::Rank0 => means.take(1).sum(),
                Across::Mean => mean(means),
                Across::Min => means.fold(f64::INFINITY, f64::min),
                Across::Max => means.fold(0.0, f64::max),
                Across::SlowestEachTime => result.latency_us.mean.unwrap_or_default(),
            };
            let algbw = if time_us > 0.0 { result.bytes as f64 / time_us / 1e3 } else { 0.0 };
            let validated = result.validated && result.placement == Some(placement);
            let busbw = algbw * collective.bus_factor(ranks);
            // A call that returns only when it is done keeps rank 0's CPU for all of its time.
            let cputime_us = result.launch_us.or(result.rank_mean_us.first().copied());
            Figures {
                time_us: cputime_us.filter(|_| columns.cputime).unwrap_or(time_us),
                // That program counts only the shares that travel.
                algbw: if columns.hypercube { busbw } else { algbw },
                busbw,
                validated,
                iterations: columns.skipped.and_then(|skipped| Iterations::of(result, skipped)),
            }
        };
        Self {
            bytes: first.bytes,
            count,
            dtype: type_name(first.dtype.unwrap_or(DType::Float32)),
            op: match first.op {
                _ if columns.premultiplied => "mulsum",
                Some(op) => op.name(),
                None if collective == Collective::SendRecv => "sum",
                None => "none",
            },
            root: first.root.map_or("-1".to_owned(), |root| root.to_string()),
            placements: [figures(first, Placement::Out), figures(second, Placement::In)],
        }
    }

    pub fn text(&self) -> String {
        let case = [
            self.bytes.to_string(),
            self.count.to_string(),
            self.dtype.into(),
            self.op.into(),
            self.root.clone(),
        ];
        let columns = |&Figures { time_us, algbw, busbw, validated, ref iterations }: &Figures| {
            let wrong = if validated { "0" } else { "N/A" }.to_owned();
            let more = iterations.as_ref().map(|each| each.figures().map(|figure| fitted(figure, 7)));
            ([fitted(time_us, 7), fitted(algbw, 6), fitted(busbw, 6), wrong], more)
        };
        line(case, self.placements.each_ref().map(columns)) + "\n"
    }
}

#[derive(Clone, Copy)]
pub struct Totals {
    pub average_busbw: f64,
    /// Whether it reaches NCCL_TESTS_MIN_BW, if that is set.
    pub passed: Option<bool>,
}

/// Wrong data ends the run before this is printed.
pub fn footer(program: &str, Totals { average_busbw, passed }: Totals) -> String {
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
            Row::new(
                [&out_of_place, &unchecked],
                Collective::ReduceScatter,
                4,
                125_000,
                Across::Mean,
                Columns::default()
            )
            .text(),
            "     1000000        125000      half     max      -1    25.00   40.00   30.00       0  12345.7    0.08    0.06     N/A\n"
        );
        assert_eq!(fitted(23_400_000.0, 7), "2.3e+07");
    }
}
