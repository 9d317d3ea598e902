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
    assert_eq!(
        html.matches("<svg").count(),
        1 + 2 + 6,
        "the first plot, two against size and the distributions"
    );
    assert_eq!(html.matches("<polygon").count(), 0, "one launch has no interval");
    assert_eq!(html.matches(r#"class="cliff"#).count(), 2);
    assert_eq!(html.matches(r#"<td class="long1">"#).count(), 2 * 6, "rank 0 is 11% above the median");
    assert!(html.contains(r#"<tr class="differs"><th>NCCL_ALGO</th><td>–</td><td>Ring</td>"#));
    for reference in ["<script", "<link", "src=", "url(", "@import", "http:", "https:"] {
        assert!(!html.contains(reference), "{reference}");
    }
}

/// Three launches of each variant, of which the last is the fastest.
fn variants(count: u32) -> Value {
    let launches = (0..3 * count).map(|index| {
        let (variant, round) = (index % count, f64::from(index / count));
        let us = |power: u32| (1.0 + 0.003 * round) * f64::from((count - variant) * (4 + (1 << power) / 512));
        let results = (10..16).map(|power| with_histogram(result("mpi", 1 << power, us(power))));
        with(
            launch(results),
            json!({"variant": {"OMPI_MCA_coll_tuned_allreduce_algorithm": variant.to_string()}}),
        )
    });
    launches.collect()
}

#[test]
fn the_page_opens_with_the_conclusion_and_a_plot_of_every_column() {
    let folder = Folder::new();
    let html = folder.write("a.json", variants(30)).stdout("compare a.json --format html");
    let opening = html.split_once("<main>").unwrap().1.split_once(r#"<section id="details""#).unwrap().0;
    assert!(opening.trim_start().starts_with(r#"<section id="verdict""#) && !html.contains("<details open"));
    assert!(
        opening.contains("algorithm=29 is fastest")
            && opening.contains(r#"<i class="c0"></i>…algorithm=29<"#),
        "{opening}"
    );
    let counts =
        ["<svg", "<polyline", "<polygon", r#"class="star c0""#].map(|tag| opening.matches(tag).count());
    assert_eq!(counts, [1, 30, 10, 6]);
    assert!(opening.contains("20 slower, in grey") && html.contains("20 slower, not drawn here"));
}

#[test]
fn a_soak_opens_with_its_timeline_and_a_heat_map_names_hosts() {
    let interval = |second: u32| {
        let ms = f64::from(second) * 1e3;
        json!({"started_unix_ms": ms, "finished_unix_ms": ms + 1e3, "iterations": 9, "latency_us": {"mean": 5.0}})
    };
    let soak = |bytes| with(result("gloo", bytes, 5.0), json!({"intervals": [interval(0), interval(1)]}));
    let html = Folder::new().write("a.json", launch([soak(8), soak(16)])).stdout("show a.json --format html");
    let (before, first_plot) = html.split_once("<svg").unwrap();
    assert!(
        before.contains(r#"<div class="charts main">"#) && first_plot.starts_with(r#" viewBox="0 0 1000"#),
        "{html}"
    );
    assert!(html.contains("<span>1 node-b</span>"));
}

#[test]
fn a_launch_without_results_still_gives_a_page() {
    let folder = Folder::new();
    folder.write("a.json", with(launch([]), json!({"status": "failed"})));
    assert!(folder.stdout("show a.json --format html").contains("The run failed."));
}

/// Loads the page in a frame and measures it from outside, since the page itself forbids scripts.
const PROBE: &str = r#"<!DOCTYPE html><iframe src="report.html" width="WIDTH" height="900"></iframe><pre></pre>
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
    resultRows: Math.max(...all(".data").map(table => table.tBodies[0].rows.length)),
    heatCells: all(".heat td").length,
    scrollsSideways: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    hiddenRows: all(".scroll").filter(box => box.scrollHeight > box.clientHeight + 1).length,
    fetched: frames[0].performance.getEntriesByType("resource").length,
    injected: all("script, img").length,
    showsMarkup: page.body.innerText.includes("\x3cscript>alert(1)"),
  });
};
</script>"#;

fn measure_in_chromium(command: &str, report: Value, width: &str) -> Value {
    let folder = Folder::new();
    let html = folder.write("a.json", report).stdout(&format!("{command} a.json --format html"));
    folder.write("report.html", html).write("probe.html", PROBE.replace("WIDTH", width));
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
    let sound = json!({"clipped": 0, "scrollsSideways": false, "hiddenRows": 0, "fetched": 0, "injected": 0});
    let expected = |charts, lines, rows, cells, markup| {
        let counts = json!({
            "charts": charts, "drawnLines": lines, "resultRows": rows, "heatCells": cells, "showsMarkup": markup,
        });
        with(counts, sound.clone())
    };
    let one_case = launch([with_histogram(result("gloo", 2200, 22.0))]);
    assert_eq!(measure_in_chromium("show", one_case, "1280"), expected(1, 1, 1, 2, false));
    assert_eq!(
        measure_in_chromium("compare", five_hundred_cases(), "1280"),
        expected(541, 1082, 1000, 2000, false)
    );
    assert_eq!(measure_in_chromium("show", hostile_launch(), "1280"), expected(5, 5, 2, 4, true));
    assert_eq!(measure_in_chromium("compare", variants(30), "390"), expected(9, 150, 180, 120, false));
}
