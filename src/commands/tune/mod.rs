//! `collbench tune`.

mod launcher;
mod libraries;
mod render;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use launcher::SeriesLauncher;
use libraries::Candidate;
use search::{Group, tune, variable_names};

use crate::experiment::spec::{Settings, Spec, Sweep, SweepFlags, SweepRequest};
use crate::experiment::step::Source;
use crate::io::{console, files, text};
use crate::job::Outputs;
use crate::measure::Validation;
use crate::model::{Case, Collective, Error, Mode, Result, exit, parse_duration, parse_percent};
use crate::results::analysis::compare::{Comparison, Input};
use crate::series::{Series, Variant, command as series};

const TUNING: &str = "Tuning";

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// The folder for tuning.env, the library's own file, the page and the launches
    #[arg(long, value_name = "FOLDER", help_heading = TUNING)]
    out: PathBuf,
    /// Take the collectives and sizes from a workload or a trace, as replay reads them
    #[arg(long, value_name = "PATH", conflicts_with_all = ["collective", "size", "begin", "end"], help_heading = TUNING)]
    workload: Option<PathBuf>,
    /// Start no launch after this long
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = parse_duration, help_heading = TUNING)]
    time_limit: Duration,
    /// The least gain that is worth a setting
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = |text: &str| parse_percent(text, 1.0..=1000.0), help_heading = TUNING)]
    threshold: f64,
    #[command(flatten)]
    run: SweepFlags,
}

pub fn execute(flags: Flags) -> Result<u8> {
    let request = flags.run.load()?;
    let (spec, settings) = request.resolve()?;
    refuse_what_cannot_be_tuned(&spec, &settings)?;
    series::refuse_under_launcher(&settings.launch)?;
    let (variables, ranks): (Vec<_>, Vec<_>) =
        settings.method.vary.iter().flatten().cloned().partition(|vary| vary.is_variable());
    let variants = Variant::all(
        settings.method.via.as_deref().unwrap_or_default(),
        &ranks,
        settings.launch.ranks.or(request.file.ranks),
    )?;
    let own = Variant::all(&[], &variables, None)?.into_iter().filter(|_| !variables.is_empty());
    let own = Vec::from_iter(own.map(|variant| Candidate {
        name: variant.to_string(),
        id: String::new(),
        variables: variant.variables(),
    }));
    if let Some(path) = &flags.workload {
        Source::load(path)?;
    }
    spec.notes.iter().for_each(console::tell);

    // A library finds its rules file only by an absolute path.
    let out = std::path::absolute(&flags.out).map_err(|error| files::cannot_write(&flags.out, &error))?;
    let outputs = Outputs { json: Some(out.join("launches/")), ..Outputs::default() };
    let series = Series::new(outputs, settings.job.timeout.map(|timeout| timeout.0))?;
    let mut launcher = SeriesLauncher::new(
        series,
        SweepRequest { flags: settings, ..request },
        out.clone(),
        flags.time_limit,
    );
    let tuned = search_and_write(&flags, &spec, variants, own, &out, &mut launcher);
    match (tuned, launcher.interruption()) {
        (Err(error), Some(code)) => {
            console::tell(error);
            Ok(code)
        }
        (tuned, _) => tuned,
    }
}

fn search_and_write(
    flags: &Flags,
    spec: &Spec<Sweep>,
    variants: Vec<Variant>,
    own: Vec<Candidate>,
    out: &Path,
    launcher: &mut SeriesLauncher,
) -> Result<u8> {
    let probes = variants.into_iter().map(|variant| launcher.probe(variant)).collect::<Result<Vec<_>>>()?;
    let (mut groups, mut notes) = (Vec::new(), Vec::new());
    for world_size in BTreeSet::from_iter(probes.iter().map(|report| report.world_size)) {
        groups.extend(groups_of(flags, &spec.experiment, world_size, &mut notes)?);
    }
    let largest = probes.iter().max_by_key(|report| report.world_size).expect("there is a variant");
    let name = largest
        .backends
        .first()
        .map_or("", |backend| &backend.implementation)
        .split([',', ';'])
        .next()
        .unwrap_or_default();
    let library = match libraries::of(largest) {
        Err(error) if !own.is_empty() => {
            notes.push(format!("Only your own candidates were tried, because {error}."));
            None
        }
        found => found?,
    };
    if library.is_none() && own.is_empty() {
        return Err(Error::usage(format!(
            "tune knows the settings of Open MPI, MPICH, Intel MPI, UCC and NCCL, and this is {name}; choose --backend mpi, \
             ucc or nccl, or give candidates of your own, as in --vary NAME=A,B"
        )));
    }
    let mut inherited = variable_names(library.as_deref(), &own, &groups);
    inherited.retain(|name| std::env::var_os(name).is_some());
    if !inherited.is_empty() {
        return Err(Error::usage(format!(
            "the default launches would inherit what tune is to choose, as from an earlier tuning.env; run `unset {}` first",
            inherited.join(" ")
        )));
    }
    let (written, mut outcome) =
        tune(launcher, library.as_deref(), own, &groups, 1.0 + flags.threshold / 100.0)?;

    outcome.variables = written.variables;
    if let Some(file) = written.file {
        files::write(&out.join(file.name), file.text.as_bytes())?;
        outcome.variables.push((file.variable.to_owned(), out.join(file.name).display().to_string()));
    }
    (outcome.library, outcome.file) = (name.to_owned(), flags.out.join("tuning.env").display().to_string());
    outcome.caveats.extend(text::distinct(notes));
    if launcher.disturbed > 0 {
        outcome.caveats.push(format!(
            "Other work disturbed {}, which may have hidden a gain.",
            text::count(launcher.disturbed, "launch")
        ));
    }
    console::print(&outcome.text())?;
    files::write(&out.join("tuning.env"), outcome.shell().as_bytes())?;
    let evidence = [Input { path: "launches".to_owned(), reports: &launcher.evidence }];
    files::write(&out.join("tuning.html"), outcome.html(&Comparison::new(&evidence, &[])).as_bytes())?;
    Ok(if outcome.is_settled() { exit::DONE } else { exit::RUN_FAILED })
}

/// A library's rule sees only the collective, the size and the rank count, so nothing else may take several values.
fn refuse_what_cannot_be_tuned(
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
fn groups_of(flags: &Flags, sweep: &Sweep, world_size: usize, notes: &mut Vec<String>) -> Result<Vec<Group>> {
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
    if let Some(path) = &flags.workload {
        let dtype = cases[0].dtype;
        let recorded =
            Source::load(path)?.into_script(world_size)?.cases.items.into_iter().map(|(_, case)| case);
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
        })
        .collect())
}
