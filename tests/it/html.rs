//! The HTML report, as text and in a real browser.

use std::process::Command;

use crate::support::reports::{Folder, hostile_launch, launch, result, with, with_histogram};
use serde_json::{Value, json};

/// 500 cases on two backends: 20 sweeps of 25 sizes, with a cliff in each of mpi's.
fn five_hundred_cases() -> Value {
    let mut results = Vec::new();
    for collective in ["all_reduce", "reduce", "reduce_scatter", "broadcast"] {
        for dtype in ["float32", "float16", "bfloat16", "int32", "int64"] {
            for bytes in (3..28).map(|power| 1u64 << power) {
                let mpi = if bytes > 4096 { 8.0 } else { 1.0 } + bytes as f64 / 4e3;
                for (backend, us) in [("gloo", 20.0 + bytes as f64 / 8e3), ("mpi", mpi)] {
                    let case = json!({"collective": collective, "dtype": dtype});
                    results.push(with(with_histogram(result(backend, bytes, us)), case));
                }
            }
        }
    }
    launch(results)
}

#[test]
fn the_page_has_every_part_and_fetches_nothing() {
    let sweep = || {
        (10..16).map(|power| with_histogram(result("gloo", 1 << power, if power > 12 { 9.0 } else { 2.0 })))
    };
    let folder = Folder::new();
    folder.write("a.json", launch(sweep()));
    folder.write("b.json", with(launch(sweep()), json!({"environment": {"NCCL_ALGO": "Ring"}})));
    let html = folder.stdout("compare a.json b.json --format html");
    assert_eq!(html.matches("<svg").count(), 2 + 6, "two charts against size, and one distribution per case");
    assert_eq!(html.matches("<polygon").count(), 2 * 2 * 2, "two bands for each run in each chart");
    assert_eq!(html.matches(r#"class="cliff"#).count(), 2);
    assert_eq!(html.matches(r#"<td class="long1">"#).count(), 2 * 6, "rank 0 is 11% above the median");
    assert!(html.contains(r#"<tr class="differs"><th>NCCL_ALGO</th><td>–</td><td>Ring</td>"#));
    for reference in ["<script", "<link", "src=", "url(", "@import", "http:", "https:"] {
        assert!(!html.contains(reference), "{reference}");
    }
}

#[test]
fn a_launch_without_results_still_gives_a_page() {
    let folder = Folder::new();
    folder.write("a.json", with(launch([]), json!({"status": "failed"})));
    assert!(folder.stdout("show a.json --format html").contains("The run failed."));
}

/// Loads the page in a frame and measures it from outside, since the page itself forbids scripts.
const PROBE: &str = r#"<!DOCTYPE html><iframe src="report.html" width="1280" height="900"></iframe><pre></pre>
<script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  all("details").forEach(details => details.open = true);
  const leavesItsChart = shape => {
    const box = shape.getBoundingClientRect(), chart = shape.ownerSVGElement.getBoundingClientRect();
    return box.left < chart.left - 1 || box.right > chart.right + 1 || box.top < chart.top - 1
      || box.bottom > chart.bottom + 1;
  };
  document.querySelector("pre").textContent = JSON.stringify({
    charts: all("svg").filter(chart => chart.getBoundingClientRect().width > 250).length,
    drawnLines: all("polyline").filter(line => line.getTotalLength() > 50).length,
    clipped: all("svg text, polyline, polygon").filter(leavesItsChart).length,
    resultRows: page.querySelector(".data").tBodies[0].rows.length,
    heatCells: all(".heat td").length,
    scrollsSideways: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    fetched: frames[0].performance.getEntriesByType("resource").length,
    injected: all("script, img").length,
    showsMarkup: page.body.innerText.includes("\x3cscript>alert(1)"),
  });
};
</script>"#;

fn measure_in_chromium(command: &str, report: Value) -> Value {
    let folder = Folder::new();
    let html = folder.write("a.json", report).stdout(&format!("{command} a.json --format html"));
    folder.write("report.html", html).write("probe.html", PROBE);
    let path = folder.0.path().display();
    let mut chromium = Command::new(std::env::var_os("CHROMIUM").unwrap_or_else(|| "chromium".into()));
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.args(["--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files", "--dump-dom"]);
    // Chromium refuses to start its sandbox as root.
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.args([format!("--user-data-dir={path}/profile"), format!("file://{path}/probe.html")]);
    let dom = crate::support::run(&mut chromium).expect_code(0).stdout;
    let measured = dom.split_once("<pre>").and_then(|(_, rest)| rest.split_once("</pre>")).unwrap().0;
    serde_json::from_str(measured).unwrap_or_else(|_| panic!("the probe did not finish:\n{dom}"))
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_draws_one_case_500_cases_and_hostile_labels() {
    let sound = json!({"clipped": 0, "scrollsSideways": false, "fetched": 0, "injected": 0});
    let expected = |charts, lines, rows, cells, markup| {
        let counts = json!({
            "charts": charts, "drawnLines": lines, "resultRows": rows, "heatCells": cells, "showsMarkup": markup,
        });
        with(counts, sound.clone())
    };
    let one_case = launch([with_histogram(result("gloo", 2200, 22.0))]);
    assert_eq!(measure_in_chromium("show", one_case), expected(1, 1, 1, 2, false));
    assert_eq!(measure_in_chromium("compare", five_hundred_cases()), expected(540, 1080, 500, 2000, false));
    assert_eq!(measure_in_chromium("show", hostile_launch()), expected(4, 4, 2, 4, true));
}
