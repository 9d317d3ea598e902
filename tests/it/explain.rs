//! `collbench explain` on benchmarks' logs and reports. The logs are made here, with their faults planted.

mod faults;
mod hosts;
mod job;
mod readers;
mod speed;

use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Outcome, collbench, run};

const HEADINGS: &str = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n";
const FOOTER: &str = "# Out of bounds values : 0 OK\n# Avg bus bandwidth : 1\n";
const MIB: u64 = 1 << 20;

/// A run of `all_reduce_perf`.
#[derive(Clone)]
struct Log {
    /// By rank.
    hosts: Vec<String>,
    /// Each size with its bus bandwidth, and the wrong values of its result in place.
    rows: Vec<(u64, f64, u64)>,
    /// What NCCL wrote before the table.
    remarks: String,
}

impl Log {
    /// Four large sizes, on one rank for each of these space-separated names.
    fn new(hosts: &str, gb_per_s: f64) -> Self {
        let rows = [128, 256, 512, 1024].map(|size| (size * MIB, gb_per_s, 0)).to_vec();
        Self { hosts: hosts.split(' ').map(str::to_owned).collect(), rows, remarks: String::new() }
    }

    fn with(self, remark: &str) -> Self {
        Self { remarks: format!("{}{}:7:9 [0] NCCL INFO {remark}\n", self.remarks, self.hosts[0]), ..self }
    }

    fn preamble(&self) -> String {
        let rank =
            |(rank, host)| format!("#  Rank {rank} Group 0 Pid 7 on {host} device 0 [0x07] NVIDIA A100\n");
        let ranks: String = self.hosts.iter().enumerate().map(rank).collect();
        format!(
            "# Collective test starting: all_reduce_perf\n\
             # nThread 1 nGpus 1 minBytes 8 maxBytes 8 step: 2(factor) warmup iters: 5 iters: 20 validation: 1\n\
             #\n{ranks}{}",
            self.remarks
        )
    }

    fn table(&self) -> String {
        let factor = 2.0 * (self.hosts.len() as f64 - 1.0) / self.hosts.len() as f64;
        let row = |&(bytes, busbw, wrong): &(u64, f64, u64)| {
            let algbw = if factor > 0.0 { busbw / factor } else { busbw };
            let cells = format!("{:.2} {algbw:.2} {:.2}", bytes as f64 / algbw / 1e3, algbw * factor);
            format!("  {bytes} {} float sum -1 {cells} 0 {cells} {wrong}\n", bytes / 4)
        };
        self.rows.iter().map(row).collect()
    }

    fn text(&self) -> String {
        let is_right = self.rows.iter().all(|row| row.2 == 0);
        let footer = if is_right { FOOTER } else { "# Out of bounds values : 1 FAILED\n" };
        format!("{}{HEADINGS}{}{footer}", self.preamble(), self.table())
    }
}

fn folder<N: AsRef<Path>, T: AsRef<[u8]>>(files: impl IntoIterator<Item = (N, T)>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = folder.path().join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, text).unwrap();
    }
    folder
}

fn explain(folder: &TempDir, flags: &str) -> Outcome {
    run(collbench(&format!("explain . {flags}")).current_dir(folder))
}

struct Answer(Value);

#[track_caller]
fn answer(folder: &TempDir, flags: &str, code: i32) -> Answer {
    Answer(
        serde_json::from_str(&explain(folder, &format!("--format json {flags}")).expect_code(code).stdout)
            .unwrap(),
    )
}

impl Answer {
    fn findings(&self) -> impl Iterator<Item = &Value> {
        self.0["findings"].as_array().unwrap().iter()
    }

    /// The severity, kind and hosts of each finding but the notes.
    fn serious(&self) -> Vec<String> {
        let line = |each: &Value| {
            let hosts = each["hosts"].as_array().into_iter().flatten();
            let words = [&each["severity"], &each["kind"]].into_iter().chain(hosts);
            Vec::from_iter(words.map(|word| word.as_str().unwrap())).join(" ")
        };
        self.findings().filter(|each| each["severity"] != "note").map(line).collect()
    }

    fn has(&self, kind: &str) -> bool {
        self.findings().any(|each| each["kind"] == kind)
    }

    /// The first finding of a kind, whose message must have all these words.
    #[track_caller]
    fn says(&self, kind: &str, words: &[&str]) -> &Value {
        let finding = self.findings().find(|each| each["kind"] == kind);
        let finding = finding.unwrap_or_else(|| panic!("no {kind} in {:#}", self.0));
        assert!(words.iter().all(|each| finding["message"].as_str().unwrap().contains(each)), "{finding:#}");
        finding
    }
}

/// A log for each pair of these hosts that `rate` gives a rate, with up to 2% of noise.
fn pairs(hosts: &[&str], rate: impl Fn(&str, &str) -> Option<f64>) -> Vec<(String, String)> {
    let mut random = fastrand::Rng::with_seed(1);
    let all = hosts.iter().enumerate().flat_map(|(at, a)| hosts[at + 1..].iter().map(move |b| (*a, *b)));
    let log = |(a, b)| {
        let log = Log::new(&format!("{a} {b}"), rate(a, b)? * (1.0 - 0.02 * random.f64()));
        Some((format!("{a}_{b}.log"), log.text()))
    };
    all.filter_map(log).collect()
}

const HOSTS: [&str; 8] = ["a1", "a2", "a3", "a4", "b1", "b2", "b3", "b4"];

#[test]
fn a_healthy_set_gets_a_short_all_clear_that_says_what_was_not_checked() {
    let logs = folder(pairs(&HOSTS, |_, _| Some(45.0)));
    let text = explain(&logs, "").expect_code(0).stdout;
    assert!(text.starts_with("OK: no fault in 28 runs.\n") && text.lines().count() <= 12, "{text}");
    for words in ["Checked: the data;", "8 hosts against each other", "NCCL_DEBUG=INFO", "pass --link-rate"] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn every_format_has_the_findings_and_keeps_names_as_text() {
    let mut files =
        pairs(&["<b>x", "=a", "a2", "a3", "a4"], |a, _| Some(if a == "<b>x" { 9.0 } else { 45.0 }));
    for ranks in [4, 8, 16] {
        let hosts = Vec::from_iter((0..ranks).map(|rank| format!("n{rank}"))).join(" ");
        files.push((format!("n{ranks}.log"), Log::new(&hosts, 44.0 - ranks as f64 / 4.0).text()));
    }
    let logs = folder(files);
    let [table, csv, markdown, html] = ["table", "csv", "markdown", "html"]
        .map(|format| explain(&logs, &format!("--format {format}")).expect_code(1).stdout);
    assert!(table.starts_with("FAIL: 1 slow host (<b>x).") && table.contains("--exclude=_b_x\n"), "{table}");
    assert!(
        csv.starts_with("kind,severity,message,next,hosts,ranks,files,groups\nslow_host,fault,"),
        "{csv}"
    );
    assert!(markdown.contains("Slow host: &lt;b&gt;x") && !html.contains("<b>x"));
    for part in ["Bus bandwidth between hosts", "class=\"long4\"", "peak bus bandwidth against ranks"] {
        assert!(html.contains(part), "no {part}");
    }
}

#[test]
fn what_cannot_be_read_is_said_and_hides_nothing_else() {
    explain(&folder([("notes.txt", "a list\n")]), "")
        .expect_code(2)
        .expect_message("notes.txt is of no known format");
    explain(&folder([("a.log", "")]), "").expect_code(2).expect_message("a.log: the file is empty");
    run(&mut collbench("explain /no/such/folder"))
        .expect_code(2)
        .expect_message("cannot read /no/such/folder");
    let sound = Log::new("a b", 20.0).text();
    let cut = r#"{"format": "collbench-report", "version": 2, "res"#;
    let logs = folder([
        ("a.log", &sound[..]),
        ("b.json", cut),
        ("sierra.efa.log", ""),
        ("c.err", ""),
        ("run.sh", "srun: error"),
    ]);
    let found = answer(&logs, "", 0);
    assert_eq!(found.serious(), ["warning not_checked"; 2]);
    found.says("not_checked", &["b.json", "truncated"]);
    assert_eq!(found.0["verdict"], "WARNING: no fault in 1 run; not all could be checked.");
}

#[test]
fn no_output_replaces_an_input() {
    let logs = folder([("a.log", Log::new("a b", 20.0).text()), ("README.md", Log::new("a b", 21.0).text())]);
    for name in ["a.log", "README.md"] {
        explain(&logs, &format!("--output {name}")).expect_code(2).expect_message("would overwrite");
    }
    for _ in 0..2 {
        assert_eq!(explain(&logs, "--format html --output page.html").expect_code(0).stdout, "");
    }
}

#[test]
fn our_own_reports_are_explained() {
    let saved = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/release-01e9033/saved");
    let of = |name: &str| folder([(name, std::fs::read(saved.join(name)).unwrap())]);
    answer(&of("wrong-nccl.json"), "", 4).says("wrong_data", &["all_reduce"]);
    for name in ["run-repeat.json", "replay-ddp.json", "diagnose.json"] {
        let found = answer(&of(name), "", 0);
        assert!(found.0["verdict"].as_str().unwrap().contains("no fault"), "{:#}", found.0);
    }
}
