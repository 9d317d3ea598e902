//! Results for dashboards: Prometheus' text format, and the JSON of github-action-benchmark.
//!
//! Neither allows a name twice, so the launches of one case give one typical figure.

use std::collections::HashSet;

use serde_json::json;

use crate::io::{text, time};
use crate::model::{CaseResult, KeyField, Pages, Report, Status, grouped};
use crate::results::analysis::evidence::{Readings, bandwidth_from_mean, copies};
use crate::results::analysis::setup::{Aspect, differing_settings};

type Labels = Vec<(&'static str, String)>;
type Figure = fn(&CaseResult) -> Option<f64>;

const STATISTICS: [(&str, Figure); 7] = [
    ("min", |r| r.latency_us.min),
    ("p50", |r| r.latency_us.p50),
    ("p75", |r| r.latency_us.p75),
    ("p95", |r| r.latency_us.p95),
    ("p99", |r| r.latency_us.p99),
    ("max", |r| r.latency_us.max),
    ("mean", |r| r.latency_us.mean),
];

const CASE_GAUGES: [(&str, &str, Figure); 7] = [
    ("algbw_bytes_per_second", "Size over the typical latency.", |r| Some(r.algbw_gb_per_s? * 1e9)),
    ("busbw_bytes_per_second", "Bus bandwidth at the typical latency.", |r| Some(r.busbw_gb_per_s? * 1e9)),
    ("sustained_busbw_bytes_per_second", "Bus bandwidth at the mean latency.", |r| {
        Some(r.sustained_busbw_gb_per_s.or_else(|| bandwidth_from_mean(r.busbw_gb_per_s?, r))? * 1e9)
    }),
    (
        "worst_interval_busbw_bytes_per_second",
        "Sustained bus bandwidth in a soak run's worst interval.",
        |r| Some(r.intervals.iter().filter_map(|each| each.sustained_busbw_gb_per_s).reduce(f64::min)? * 1e9),
    ),
    ("worst_interval_latency_seconds", "Mean latency in a soak run's worst interval.", |r| {
        Some(r.intervals.iter().filter_map(|each| each.latency_us.mean).reduce(f64::max)? / 1e6)
    }),
    ("messages_per_second", "The message rate of a stream, over all its pairs.", |r| r.messages_per_s),
    ("compute_flops", "Floating-point operations a second, on each rank.", |r| {
        Some(r.compute.as_ref()?.gflop_per_s? * 1e9)
    }),
];

type Count = fn(&Report) -> usize;

const LAUNCH_COUNTS: [(&str, &str, Count); 6] = [
    ("launches", "Launches that the figures come from.", |_| 1),
    ("launches_incomplete", "Launches that failed or were cut short.", |r| {
        (r.status != Status::Complete).into()
    }),
    ("wrong_data_cases", "Cases that gave wrong values, and so have no figures.", |r| r.wrong_data.len()),
    ("limit_failures", "Configured limits that were missed.", |r| r.limit_failures.len()),
    ("warnings", "Reasons to doubt a launch or one of its results.", |r| {
        r.warnings.len() + r.results.iter().map(|result| result.warnings.len()).sum::<usize>()
    }),
    ("skipped_cases", "Cases that were asked for and not run.", |r| r.skipped.len()),
];

/// The like results of one case, each with the number of its launch.
struct CaseResults<'a> {
    labels: Labels,
    results: Vec<(usize, &'a CaseResult)>,
}

impl CaseResults<'_> {
    fn readings(&self, figure: Figure) -> Readings {
        Readings::new(self.results.iter().filter_map(|&(launch, result)| Some((launch, figure(result)?))))
    }

    fn disturbed_launches(&self) -> usize {
        text::distinct(self.results.iter().filter(|(_, result)| result.disturbed).map(|(launch, _)| launch))
            .len()
    }
}

fn without_copies<'a>(reports: &[&'a Report]) -> Vec<&'a Report> {
    reports
        .iter()
        .zip(copies(reports.iter().copied()))
        .filter(|(_, is_copy)| !is_copy)
        .map(|(&each, _)| each)
        .collect()
}

/// Values are made harmless before they are compared, so that two names never end up the same.
fn labels(named: impl IntoIterator<Item = (&'static str, String)>) -> Labels {
    let harmless = |value: &str| value.split('\n').map(text::plain).collect::<Vec<_>>().join("\n");
    named
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name, harmless(&value)))
        .collect()
}

/// A dashboard finds its past figures by these names, so they never change.
fn label(aspect: &Aspect, report: &Report, result: &CaseResult) -> (&'static str, String) {
    let value = aspect.describe(report, result);
    match aspect {
        Aspect::Flag(name) => {
            (name, if result.pages == Some(Pages::Normal) { "normal pages" } else { "" }.into())
        }
        Aspect::Observed(name) => (name, value),
        Aspect::Library => ("implementation", value),
        Aspect::Variant => ("variant", value),
        _ => ("label", value),
    }
}

/// A series is named by its case and by the `always` aspects. The others would rename it at every
/// upgrade, so they are added only where they tell results of one case apart.
fn series<'a>(reports: &[&'a Report], always: &[Aspect], with_running: bool) -> Vec<CaseResults<'a>> {
    let aspects = |(launch, result): (usize, &CaseResult), chosen: &[Aspect]| {
        labels(chosen.iter().map(|aspect| label(aspect, reports[launch], result)))
    };
    let results = reports.iter().enumerate().flat_map(|(launch, report)| {
        let so_far =
            if with_running && report.status == Status::Running { &report.unfinished[..] } else { &[] };
        report.results.iter().chain(so_far).map(move |r| (launch, r))
    });
    let named = results.map(|(launch, result)| {
        let fields = KeyField::ALL.iter().filter(|&&field| field != KeyField::Statistic);
        let key = labels(
            fields.map(|field| (field.name(), text::optional(field.of(result, reports[launch].world_size)))),
        );
        ([key, aspects((launch, result), always)].concat(), (launch, result))
    });
    let mut all = Vec::new();
    for (case, results) in grouped(named) {
        let varies = |aspect: &Aspect| {
            results
                .iter()
                .map(|&each| aspects(each, std::slice::from_ref(aspect)))
                .collect::<HashSet<_>>()
                .len()
                > 1
        };
        let others = [Aspect::Label, Aspect::Library, Aspect::ALGORITHM];
        let varying: Vec<_> = others.into_iter().filter(varies).collect();
        let parts = grouped(results.into_iter().map(|each| (aspects(each, &varying), each))).into_iter();
        for (own, results) in parts {
            let stated: Vec<_> = results.iter().map(|&(launch, result)| (reports[launch], result)).collect();
            let settings = differing_settings(&stated).into_iter().map(|text| labels([("settings", text)]));
            for (settings, results) in grouped(settings.zip(results)) {
                all.push(CaseResults { labels: [case.clone(), own.clone(), settings].concat(), results });
            }
        }
    }
    all
}

pub fn prometheus(reports: &[&Report]) -> String {
    let reports = without_copies(reports);
    let cases = series(&reports, &[Aspect::Label, Aspect::Variant, Aspect::PAGES], true);
    let mut output = String::new();
    let mut gauge = |name: &str, help: &str, samples: &mut dyn Iterator<Item = (Labels, f64)>| {
        for (index, (labels, value)) in samples.filter(|(_, value)| value.is_finite()).enumerate() {
            if index == 0 {
                output += &format!("# HELP collbench_{name} {help}\n# TYPE collbench_{name} gauge\n");
            }
            output += &format!("collbench_{name}{} {value}\n", label_set(&labels));
        }
    };
    let mut latencies = cases.iter().flat_map(|case| {
        STATISTICS.into_iter().filter_map(|(name, figure)| {
            let labels = [case.labels.clone(), vec![("statistic", name.to_owned())]].concat();
            Some((labels, case.readings(figure).typical()? / 1e6))
        })
    });
    gauge("latency_seconds", "Time of one iteration on its slowest rank.", &mut latencies);
    for (name, help, figure) in CASE_GAUGES {
        gauge(
            name,
            help,
            &mut cases
                .iter()
                .filter_map(|case| Some((case.labels.clone(), case.readings(figure).typical()?))),
        );
    }
    let overlap = |case: &CaseResults| {
        Some((
            case.labels.clone(),
            case.readings(|r| Some(r.overlap.as_ref()?.overlap_percent? / 100.0)).median()?,
        ))
    };
    gauge(
        "overlap_ratio",
        "Share of the shorter side that was hidden.",
        &mut cases.iter().filter_map(overlap),
    );
    let disturbed = |case: &CaseResults| (case.labels.clone(), case.disturbed_launches() as f64);
    gauge(
        "disturbed_launches",
        "Launches in which the case was disturbed.",
        &mut cases.iter().map(disturbed),
    );

    let blank = CaseResult::new("", String::new().into(), 0);
    let named =
        |report: &Report| labels([Aspect::Label, Aspect::Variant].map(|each| label(&each, report, &blank)));
    let runs = grouped(reports.iter().map(|&report| (named(report), report)));
    for (name, help, count) in LAUNCH_COUNTS {
        let total = |launches: &[&Report]| launches.iter().map(|report| count(report)).sum::<usize>() as f64;
        gauge(name, help, &mut runs.iter().map(|(labels, launches)| (labels.clone(), total(launches))));
    }
    // Of a run's diagnoses, the latest says how the cluster is now.
    let latest = runs.iter().filter_map(|(labels, launches)| {
        let diagnosed = launches
            .iter()
            .filter(|report| report.diagnosis.is_some() || report.command.as_deref() == Some("diagnose"));
        Some((labels, *diagnosed.max_by_key(|report| time::started(report))?))
    });
    let metrics = latest.flat_map(|(run, report)| {
        super::diagnosis::metrics::of(report)
            .into_iter()
            .map(move |metric| (metric.gauge, ([run.clone(), labels(metric.labels)].concat(), metric.value)))
    });
    for ((name, help), samples) in grouped(metrics) {
        gauge(name, help, &mut samples.into_iter());
    }
    let mut starts = runs.iter().filter_map(|(labels, launches)| {
        Some((
            labels.clone(),
            launches.iter().filter_map(|report| time::started(report)).max()?.timestamp() as f64,
        ))
    });
    gauge("launch_start_time_seconds", "Unix time at which the latest launch started.", &mut starts);
    let libraries = runs.iter().flat_map(|(run, launches)| {
        let results = launches.iter().flat_map(|report| &report.results);
        results.map(|result| {
            let own = [
                ("backend", result.backend.clone()),
                ("implementation", text::optional(result.implementation.as_ref())),
            ];
            [run.clone(), labels(own)].concat()
        })
    });
    gauge(
        "backend_info",
        "Whose code ran, with its version.",
        &mut text::distinct(libraries).into_iter().map(|labels| (labels, 1.0)),
    );
    output
}

fn label_set(labels: &Labels) -> String {
    let escaped = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let pairs: Vec<_> = labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value))).collect();
    if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) }
}

/// Latencies, for the action's `customSmallerIsBetter`.
pub fn benchmark_action(reports: &[&Report]) -> String {
    let entry = |case: CaseResults| {
        let readings = case.readings(|result| result.latency_us.typical());
        let (value, example) = (readings.typical()?, case.results[0].1);
        let word = |(name, value): &(&str, String)| match *name {
            "bytes" => text::bytes(example.bytes),
            "root" | "group" | "pattern" | "placement" | "buffers" | "compute" | "world_size" | "label" => {
                format!("{name} {value}")
            }
            _ => value.clone(),
        };
        let statistic = if example.latency_us.p50.is_some() { "p50" } else { "mean" };
        let details = [
            Some(format!("{statistic} of {}", text::count(readings.all().len(), "launch"))),
            case.readings(|result| result.busbw_gb_per_s)
                .typical()
                .map(|rate| format!("busbw {} GB/s", text::figure(rate))),
            example.implementation.as_deref().map(text::plain),
            Some(case.disturbed_launches())
                .filter(|&count| count > 0)
                .map(|count| format!("{count} disturbed")),
        ];
        // The action puts names into Markdown tables as they are, so markup must not survive in them.
        let name = case
            .labels
            .iter()
            .map(word)
            .collect::<Vec<_>>()
            .join(", ")
            .replace('`', "'")
            .replace('|', "¦")
            .replace('\n', " ");
        let mut entry = json!({"name": name, "unit": "us", "value": value, "extra": details.into_iter().flatten().collect::<Vec<_>>().join("\n")});
        if readings.all().len() > 1 {
            let furthest =
                readings.without_outliers().map(|reading| (reading.value - value).abs()).fold(0.0, f64::max);
            entry["range"] = json!(format!("± {}", text::figure(furthest)));
        }
        Some(entry)
    };
    let cases = series(&without_copies(reports), &[Aspect::Variant, Aspect::PAGES], false);
    super::json(&cases.into_iter().filter_map(entry).collect::<Vec<_>>())
}
