//! nccl-tests' environment variables.

use std::path::Path;
use std::str::FromStr;

use super::sweep::Traffic;
use crate::model::{Error, Result};

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn parsed<T: FromStr>(name: &str, kind: &str, is_valid: impl Fn(&T) -> bool) -> Result<Option<T>> {
    let parse = |text: String| {
        let value = text.trim().parse().ok().filter(&is_valid);
        value.ok_or_else(|| Error::usage(format!("{name} must be {kind}, not {text:?}")))
    };
    variable(name).map(parse).transpose()
}

fn number(name: &str, kind: &str) -> Result<Option<f64>> {
    parsed(name, kind, |number: &f64| number.is_finite())
}

/// The average bus bandwidth that the run must reach, in GB/s.
pub fn least_bandwidth() -> Result<Option<f64>> {
    number("NCCL_TESTS_MIN_BW", "a number of GB/s")
}

/// The first GPU of each launched process. nccl-tests takes -1 for no choice.
pub fn first_gpu() -> Result<Option<usize>> {
    let first = parsed("NCCL_TESTS_DEVICE", "the number of a GPU", |&first: &i32| first >= -1)?;
    Ok(first.and_then(|first| first.try_into().ok()))
}

/// NCCL_TESTS_SPLIT, or the older NCCL_TESTS_SPLIT_MASK in the same form.
pub fn split() -> Option<String> {
    let mask = variable("NCCL_TESTS_SPLIT_MASK")
        .map(|mask| format!("AND 0x{}", mask.trim().trim_start_matches("0x")));
    mask.or_else(|| variable("NCCL_TESTS_SPLIT"))
}

/// The traffic of an alltoallv. As in nccl-tests, a number out of range is taken to be the nearest in range.
pub fn traffic(notes: &mut Vec<String>) -> Result<Traffic> {
    if variable("NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY").is_some_and(|value| value.trim() != "0") {
        notes.push("NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY is not supported, and has no effect".to_owned());
    }
    let or_one = |name| number(name, "a number").map(|number| number.unwrap_or(1.0));
    match variable("NCCL_TESTS_ALLTOALLV_MATRIX_FILE") {
        Some(file) => Traffic::load(Path::new(&file), or_one("NCCL_TESTS_ALLTOALLV_MATRIX_SCALE")?.max(0.0)),
        None => Ok(Traffic::Spread(or_one("NCCL_TESTS_ALLTOALLV_SPREAD")?.clamp(0.0, 1.0))),
    }
}
