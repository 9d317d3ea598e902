//! Every collective, type, operator, root and placement, validated on the built-in backends.

use std::collections::BTreeSet;

use crate::support::{collbench, run};

const BACKENDS: [&str; 3] = ["gloo", "tcp", "shm"];
const HOST_TYPES: &str = "float16,bfloat16,float32,float64,int8,uint8,int32,uint32,int64,uint64";

/// Returns the collectives that ran.
fn validate(arguments: &str) -> BTreeSet<String> {
    let report =
        run(&mut collbench(&format!("--collective all --format json --warmup 0 {arguments}"))).json();
    for skip in report["skipped"].as_array().unwrap() {
        let reason = skip["reason"].as_str().unwrap();
        assert!(reason.contains("no in-place form") || reason.contains("at least 2 ranks"), "{skip}");
    }
    let results = report["results"].as_array().unwrap().iter();
    results
        .inspect(|result| assert_eq!(result["validated"], result["collective"] != "barrier", "{result}"))
        .map(|result| result["collective"].as_str().unwrap().to_owned())
        .collect()
}

fn validate_everything(ranks: usize, dtypes: &str, roots: &str) {
    for backend in BACKENDS {
        let cases = format!("--dtype {dtypes} --op all --root {roots} --placement both --size 1000");
        let ran = validate(&format!("--backend {backend} --ranks {ranks} --iters 1 {cases}"));
        assert_eq!(ran.len(), if ranks == 1 { 11 } else { 14 }, "{backend}: {ran:?}");
    }
}

#[test]
fn everything_validates_on_1_2_and_3_ranks() {
    (1..=3).for_each(|ranks| validate_everything(ranks, HOST_TYPES, "all"));
}

/// The root changes a schedule and the type changes a kernel, so they need not be crossed again here.
#[test]
fn every_root_and_every_type_validate_on_4_and_7_ranks() {
    for ranks in [4, 7] {
        validate_everything(ranks, "float32", "all");
        validate_everything(ranks, HOST_TYPES, "1");
    }
}

#[test]
fn single_elements_and_megabytes_validate() {
    let ran = validate(&format!(
        "--backend {} --ranks 3 --iters 2 --placement both --size 4,1200004",
        BACKENDS.join(",")
    ));
    assert_eq!(ran.len(), 14);
}

#[test]
fn sub_groups_and_buffer_pools_validate() {
    for method in
        ["--group-size 3 --timing pipelined --buffers fresh", "--group-stride 3 --root 1 --buffers fresh"]
    {
        let ran =
            validate(&format!("--backend {} --ranks 6 --iters 5 --size 700 {method}", BACKENDS.join(",")));
        assert_eq!(ran.len(), 14);
    }
}

#[test]
fn shared_buffers_validate_where_peers_read_them_in_place() {
    for algorithm in ["", "--algorithm recursive-doubling"] {
        let cases =
            "--collective all_reduce --placement both --size 600004 --iters 1 --warmup 0 --format json";
        let report =
            run(&mut collbench(&format!("--backend shm --shared-buffers --ranks 3 {cases} {algorithm}")))
                .json();
        assert_eq!(report["backends"][0]["details"]["buffers"], "shared");
        assert_eq!(report["results"][1]["validated"], true);
    }
}

#[test]
fn a_ring_in_slices_validates_with_a_short_last_slice() {
    let cases = "--collective all_reduce --size 800008 --dtype float64 --op avg --placement both --iters 1";
    let flags = format!("--backend tcp,shm --algorithm sliced-ring --ranks 3 {cases} --format json");
    let report = run(&mut collbench(&flags)).json();
    let results = report["results"].as_array().unwrap();
    assert_eq!(results.len(), 4);
    assert!(results.iter().all(|result| result["validated"] == true && result["algorithm"] == "sliced-ring"));
}

#[test]
fn fresh_inputs_validate_where_peers_read_them_in_place() {
    for buffers in ["", "--shared-buffers"] {
        let cases = "--size 1600008 --buffers fresh --placement both --iters 1";
        assert!(validate(&format!("--backend shm --ranks 3 {cases} {buffers}")).len() >= 14);
    }
}

#[test]
fn two_ranks_validate_on_every_route_through_shared_memory() {
    assert_eq!(
        validate("--backend shm --ranks 2 --size 1032,70008,1100008 --placement both --iters 2").len(),
        14
    );
}

#[test]
#[ignore = "needs 6 GB of memory"]
fn messages_beyond_the_cache_and_beyond_2_31_elements_validate() {
    let validates = |cases: &str| {
        let report = run(&mut collbench(&format!("{cases} --iters 1 --warmup 0 --format json"))).json();
        assert!(report["results"].as_array().unwrap().iter().all(|result| result["validated"] == true));
    };
    let large =
        "--collective all_to_all,all_reduce,broadcast,reduce_scatter --placement both --size 100000008";
    validates(&format!("--backend shm {large}"));
    validates(&format!("--backend shm --shared-buffers {large}"));
    validates("--backend gloo --collective all_reduce --dtype uint8 --size 2049M");
}
