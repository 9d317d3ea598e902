//! Keeps the table of what each backend supports in step with the code.

use super::BackendKind;
use crate::model::{Case, Collective, DType, Placement, ReduceOp};

fn cell<T: Copy + std::fmt::Display>(all: &[T], runs: impl Fn(T) -> bool) -> String {
    let lacking: Vec<String> = all.iter().filter(|&&each| !runs(each)).map(T::to_string).collect();
    if lacking.is_empty() { "All".to_owned() } else { format!("Not {}", lacking.join(", ")) }
}

#[test]
fn the_documented_table_matches_the_backends() {
    let mut table =
        "| Backend | Device | Collectives | Types it reduces | Operators |\n|---|---|---|---|---|\n"
            .to_owned();
    for backend in BackendKind::all() {
        for &device in backend.devices {
            let runs = |case: Case| (backend.declines)(&case, device).is_none();
            let all_reduce = Case::new(Collective::AllReduce, 4, 8);
            let columns = [
                cell(Collective::ALL, |collective| {
                    let case = Case::new(collective, 4, 8);
                    runs(case.clone()) || runs(Case { placement: Placement::Out, ..case })
                }),
                cell(DType::ALL, |dtype| runs(Case { dtype, ..all_reduce.clone() })),
                cell(ReduceOp::ALL, |op| runs(Case { op, ..all_reduce.clone() })),
            ];
            table += &format!("| `{backend}` | {device} | {} |\n", columns.join(" | "));
        }
    }
    assert!(include_str!("../../docs/backends/README.md").contains(&table), "the page should hold:\n{table}");
}
