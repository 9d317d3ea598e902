//! Which launches belong together.

use std::collections::HashSet;

use super::grouped;
use crate::model::Report;
use crate::results::analysis::evidence::copies;

/// The reports that one PATH argument holds.
pub struct Input<'a> {
    pub path: String,
    pub reports: &'a [Report],
}

/// Launches that repeat one experiment.
pub struct Run<'a> {
    /// A run is named by its label, or else by its path.
    pub name: String,
    pub labelled: bool,
    pub launches: Vec<&'a Report>,
}

/// The runs, and the number of reports left out as copies.
///
/// Where there are several labels, each is a run, whatever its paths. Otherwise each path is one.
pub fn gather<'a>(inputs: &[Input<'a>]) -> (Vec<Run<'a>>, usize) {
    let paths = shortened(inputs);
    let all =
        || inputs.iter().enumerate().flat_map(|(index, input)| input.reports.iter().map(move |r| (index, r)));
    let is_copy = copies(all().map(|(_, report)| report));
    let originals: Vec<_> = all().zip(&is_copy).filter(|(_, copy)| !**copy).map(|(each, _)| each).collect();
    let labels: HashSet<_> = originals.iter().map(|(_, report)| &report.label).collect();
    let one_path = originals.iter().all(|(index, _)| *index == originals[0].0);
    let labels_tell_apart = labels.len() > 1 || one_path;
    let keyed = originals.iter().map(|&(index, report)| match &report.label {
        Some(label) if labels_tell_apart => ((None, label), report),
        _ => ((Some(index), &paths[index]), report),
    });
    let run = |((path, name), launches): ((Option<usize>, &String), _)| Run {
        name: name.clone(),
        labelled: path.is_none(),
        launches,
    };
    (grouped(keyed).into_iter().map(run).collect(), is_copy.len() - originals.len())
}

/// The paths without the folders that they all share.
fn shortened(inputs: &[Input]) -> Vec<String> {
    let parts: Vec<Vec<&str>> =
        inputs.iter().map(|input| input.path.trim_end_matches('/').split('/').collect()).collect();
    let is_shared =
        |&depth: &usize| parts.iter().all(|path| depth + 1 < path.len() && path[depth] == parts[0][depth]);
    let shared = (0..parts.first().map_or(0, Vec::len)).take_while(is_shared).count();
    parts.iter().map(|path| path[shared..].join("/")).collect()
}
