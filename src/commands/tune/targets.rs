//! What is to be tuned: the collectives and sizes, from the flags, a workload or a recording.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::group::Group;
use super::recorded::Recorded;
use crate::experiment::spec::{Settings, Spec, Sweep};
use crate::experiment::step::StepSource;
use crate::io::text;
use crate::measure::Validation;
use crate::model::{Case, Collective, DType, Error, Mode, Result};
use crate::trace::recording::{self, Run};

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

/// Where the calls to tune come from.
pub enum Source<'a> {
    Flags,
    Workload(&'a Path),
    Recording(Box<Recorded>),
}

impl<'a> Source<'a> {
    /// Fails now if `--workload` cannot be read.
    pub fn of(workload: Option<&'a Path>) -> Result<Self> {
        Ok(match workload {
            None => Self::Flags,
            Some(path) if recording::is_recording(path) => {
                Self::Recording(Box::new(Recorded::new(Run::load(path)?)))
            }
            Some(path) => StepSource::load(path).map(|_| Self::Workload(path))?,
        })
    }
}

/// The calls to tune in a job of this size.
pub fn cases(
    sweep: &Sweep,
    source: &Source,
    world_size: usize,
    notes: &mut Vec<String>,
) -> Result<Vec<Case>> {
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
    let dtype = cases.first().map_or(DType::Float32, |case| case.dtype);
    if let Source::Recording(recorded) = source {
        cases = recorded.cases(world_size, dtype, notes);
    } else if let Source::Workload(path) = source {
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
    if cases.is_empty() {
        return Err(Error::usage(format!(
            "the workload has no collective that can be tuned on {world_size} ranks"
        )));
    }
    Ok(cases)
}

/// The sizes of each collective and rank count.
pub fn groups(cases: &[Case], is_on_gpu: bool) -> Vec<Group> {
    let mut sizes: BTreeMap<(usize, Collective, u64), BTreeSet<u64>> = BTreeMap::new();
    for case in cases {
        let unit = case.dtype.size() * if case.collective.divides_size() { case.ranks } else { 1 };
        // An incast's size is that of one message.
        let bytes =
            if case.collective.is_point_to_point() { case.share_bytes() as u64 } else { case.bytes() };
        sizes.entry((case.ranks, case.collective, unit as u64)).or_default().insert(bytes);
    }
    let group = |((ranks, collective, unit), sizes)| Group {
        ranks,
        collective,
        sizes: Vec::from_iter(sizes),
        unit,
        is_on_gpu,
        is_guard: false,
    };
    sizes.into_iter().map(group).collect()
}
