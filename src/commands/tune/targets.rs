//! What is to be tuned: the collectives and sizes, from the flags or from a workload.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::group::Group;
use crate::experiment::spec::{Settings, Spec, Sweep};
use crate::experiment::step::StepSource;
use crate::io::text;
use crate::measure::Validation;
use crate::model::{Case, Collective, Error, Mode, Result};

/// A library's rule sees only the collective, the size and the rank count, so nothing else may take several values.
pub fn refuse_what_cannot_be_tuned(
    spec: &Spec<Sweep>,
    Settings { job, sweep, method, .. }: &Settings,
) -> Result<()> {
    let varied_flag = method.vary.iter().flatten().any(|vary| !vary.is_variable() && vary.name != "ranks");
    let refusals = [
        (
            spec.setup.backend.len() > 1 || method.via.as_ref().is_some_and(|vias| vias.len() > 1),
            "tunes one library at a time; give one --backend and one --via",
        ),
        (varied_flag, "can vary only `ranks` and environment variables, since it writes variables"),
        (
            spec.experiment.method.validate == Validation::Off,
            "validates every candidate; drop --validate false",
        ),
        (spec.experiment.interleaving.mode == Mode::Compute, "needs collectives; drop --mode compute"),
        (
            sweep.group_size.or(sweep.group_stride).is_some(),
            "measures the whole world; use --vary ranks=N for a smaller one",
        ),
        (
            sweep.skew.is_some()
                || sweep.splits.is_some()
                || sweep.src_ranks.is_some()
                || sweep.dst_ranks.is_some()
                || sweep.pt2pt.is_some(),
            "measures the standard patterns; drop --skew, --splits, --src-ranks, --dst-ranks and --pt2pt",
        ),
        (method.repeat.is_some(), "chooses its own number of launches; drop --repeat, and see --time-limit"),
        (
            job.json.is_some() || job.output.is_some() || job.format.is_some() || sweep.fb5logger.is_some(),
            "saves everything in --out; drop --json, --output, --format and --fb5logger",
        ),
    ];
    refusals
        .iter()
        .find(|(applies, _)| *applies)
        .map_or(Ok(()), |(_, reason)| Err(Error::usage(format!("tune {reason}"))))
}

/// The sizes of each collective, from the flags or from a workload.
pub fn groups(
    sweep: &Sweep,
    workload: Option<&Path>,
    world_size: usize,
    is_on_gpu: bool,
    notes: &mut Vec<String>,
) -> Result<Vec<Group>> {
    if world_size < 2 {
        return Err(Error::usage("tune needs at least 2 ranks; see --via and --ranks"));
    }
    let mut cases =
        Vec::from_iter(sweep.points(world_size)?.into_iter().filter_map(|point| Some(point.collective?.0)));
    let way = |case: &Case| (case.dtype, case.op, case.root, case.placement);
    if cases.windows(2).any(|pair| pair[0].collective == pair[1].collective && way(&pair[0]) != way(&pair[1]))
    {
        return Err(Error::usage(
            "a library's rules cannot tell types, operators, roots or placements apart; give tune one of each",
        ));
    }
    if let Some(path) = workload {
        let dtype = cases[0].dtype;
        let recorded =
            StepSource::load(path)?.into_script(world_size)?.cases.items.into_iter().map(|(_, case)| case);
        let (whole, partial): (Vec<_>, Vec<_>) =
            recorded.partition(|case| case.ranks == world_size && !case.collective.is_point_to_point());
        if !partial.is_empty() {
            notes.push(format!(
                "These calls of the workload involve only some ranks, and were not tuned: {}.",
                text::some_of(&partial)
            ));
        }
        if whole.iter().any(|case| case.dtype != dtype) {
            notes.push(format!("The workload's sizes were tuned with {dtype}; see --dtype."));
        }
        cases = whole
            .iter()
            .map(|case| Case { dtype, ..Case::new(case.collective, world_size, 0) }.with_bytes(case.bytes()))
            .collect();
    }
    let mut sizes: BTreeMap<(Collective, u64), BTreeSet<u64>> = BTreeMap::new();
    for case in &cases {
        let unit = case.dtype.size() * if case.collective.divides_size() { world_size } else { 1 };
        // An incast's size is that of one message.
        let bytes =
            if case.collective.is_point_to_point() { case.share_bytes() as u64 } else { case.bytes() };
        sizes.entry((case.collective, unit as u64)).or_default().insert(bytes);
    }
    if sizes.is_empty() {
        return Err(Error::usage("the workload has no collective over all the ranks to tune"));
    }
    Ok(sizes
        .into_iter()
        .map(|((collective, unit), sizes)| Group {
            ranks: world_size,
            collective,
            sizes: sizes.into_iter().collect(),
            unit,
            is_on_gpu,
            is_guard: false,
        })
        .collect())
}
