//! `collbench tune`.

mod delivery;
mod folder;
mod group;
mod launcher;
mod libraries;
mod outcome;
mod program;
mod ranks;
mod recorded;
mod render;
mod safety;
mod search;
mod site;
mod targets;
mod tuning;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use delivery::Delivery;
use folder::Earlier;
use group::Group;
use launcher::SeriesLauncher;
use libraries::{Candidate, Library, Site};
use program::Program;
pub use ranks::launched;
use recorded::Recorded;
use render::Account;
use safety::CallMaker;
use search::Tuner;
use targets::Source;
use tuning::Tuning;

use crate::experiment::spec::{List, Spec, Sweep, SweepFlags, SweepRequest};
use crate::io::{console, files, text};
use crate::model::{Case, DeviceKind, Error, Grouping, Promise, Promises, Result, exit, parse_percent};
use crate::results::analysis::compare::{Comparison, Input};
use crate::results::render::html;
use crate::series::{Variant, command as series};

const TUNING: &str = "Tuning";
/// The help shows these of `run`'s flags.
const SHOWN: [&str; 14] = [
    "time_limit",
    "backend",
    "via",
    "vary",
    "ranks",
    "collective",
    "size",
    "begin",
    "end",
    "dtype",
    "op",
    "placement",
    "device",
    "details",
];
const AFTER_HELP: &str = "\
Examples:
  collbench tune --via 'mpirun -np 6' --out tuned/ -- pw.x -in scf.in
  collbench tune --backend mpi --via 'mpirun -np 8' --collective all_reduce -b 1K -e 1M --out tuned/
  source tuned/tuning.env

The other flags of `collbench run --help` work here too.";

fn shown(flag: clap::Arg) -> clap::Arg {
    let is_shown = SHOWN.contains(&flag.get_id().as_str()) || flag.get_help_heading() == Some(TUNING);
    flag.hide(!is_shown).hide_short_help(false)
}

fn assume_help() -> String {
    let lines = Promise::ALL.iter().map(|promise| format!("\n  {promise}: {}", promise.meaning()));
    format!(
        "What you promise of your programs, so that settings which would harm others may be written:{}",
        String::from_iter(lines)
    )
}

#[derive(Debug, clap::Args)]
#[command(mut_args = shown, after_help = AFTER_HELP)]
pub struct Flags {
    /// The folder for tuning.env, the library's own files, the page and the launches
    #[arg(long, value_name = "FOLDER", help_heading = TUNING)]
    out: PathBuf,
    /// What you promise of your programs, such as commutative or same-types
    #[arg(long, value_name = "LIST", value_delimiter = ',', long_help = assume_help(), help_heading = TUNING)]
    assume: Vec<Promise>,
    /// Take the collectives and sizes from a workload, a trace or a recording, as replay reads them
    #[arg(long, value_name = "PATH", conflicts_with_all = ["collective", "size", "begin", "end"], help_heading = TUNING)]
    workload: Option<PathBuf>,
    /// The least gain that is worth a setting
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = |text: &str| parse_percent(text, 1.0..=1000.0), help_heading = TUNING)]
    threshold: f64,
    /// Your program. It is recorded unless flags give its calls, and settings are kept only if it gets faster
    #[arg(last = true, value_name = "PROGRAM", requires = "via", help_heading = TUNING)]
    program: Vec<OsString>,
    #[command(flatten)]
    run: SweepFlags,
}

/// One run of the command.
struct Session<'a> {
    flags: &'a Flags,
    spec: &'a Spec<Sweep>,
    /// `--out` as an absolute path, which is the only kind that a library can find its files by.
    out: &'a Path,
    source: Source<'a>,
    program: Option<&'a mut Program>,
    /// It has only the promises, and the program that it is for.
    terms: Tuning,
    earlier: Earlier,
    with_details: bool,
    notes: Vec<String>,
}

pub fn execute(flags: Flags) -> Result<u8> {
    let mut program = None;
    let tuned = tune(&flags, &mut program);
    interrupted(tuned, program.and_then(|program| program.interruption()))
}

/// A signal's exit code replaces that of the error which it caused.
fn interrupted(tuned: Result<u8>, interruption: Option<u8>) -> Result<u8> {
    match (tuned, interruption) {
        (Err(error), Some(code)) => {
            console::tell(error);
            Ok(code)
        }
        (tuned, _) => tuned,
    }
}

fn tune(flags: &Flags, program: &mut Option<Program>) -> Result<u8> {
    let (mut request, mut source) = (flags.run.load()?, Source::of(flags.workload.as_deref())?);
    let given = request.flags.clone().over(request.file.settings.clone());
    let names_calls = flags.workload.is_some()
        || given.sweep.collective.is_some()
        || given.sweep.size.is_some()
        || given.sweep.is_range();
    let recorded_name = program::command(&flags.program).filter(|_| !names_calls);
    if given.job.backend.is_none() && (recorded_name.is_some() || matches!(source, Source::Recording(_))) {
        request.flags.job.backend = Some(List::Of(vec!["mpi".to_owned()]));
    }
    let (spec, settings) = request.resolve()?;
    targets::refuse_what_cannot_be_tuned(&spec, &settings)?;
    series::refuse_under_launcher(&settings.launch)?;
    let (variables, ranks): (Vec<_>, Vec<_>) =
        settings.method.vary.iter().flatten().cloned().partition(|vary| vary.is_variable());
    let vias = settings.method.via.as_deref().unwrap_or_default();
    let mut variants = Variant::all(vias, &ranks, settings.launch.ranks.or(request.file.ranks))?;
    let own = Variant::all(&[], &variables, None)?.into_iter().filter(|_| !variables.is_empty());
    let own = own.map(|variant| Candidate {
        name: variant.to_string(),
        variables: variant.variables(),
        ..Candidate::default()
    });
    let earlier = Earlier::read(&flags.out)?;
    earlier.check_program(&flags.out, recorded_name.as_deref())?;
    let assumed = Promises::from_iter(flags.assume.iter().copied());
    let (mut terms, mut notes) =
        (Tuning { assumed, program: recorded_name, ..Tuning::default() }, Vec::new());
    if terms.program.is_none() {
        earlier.check_promises(&flags.out, &terms.assumed)?;
    }
    spec.notes.iter().for_each(console::tell);

    if !flags.program.is_empty() {
        let [variant] = &variants[..] else {
            return Err(Error::usage("tune runs a program on one rank count; drop --vary ranks"));
        };
        let program = program.insert(Program::new(&flags.program, variant.clone(), &flags.out)?);
        if names_calls {
            program.run_first(&[])?;
        } else {
            let recorded = Recorded::new(program.record()?);
            if let Some(finding) = recorded.run.alone() {
                return Err(Error::usage(text::plain(&finding.message)));
            }
            if let Some(page) = recorded.dismissal(&flags.out.join(program::RECORDING)) {
                return console::print(&page.into_document(false).text()).map(|()| exit::DONE);
            }
            console::tell(text::plain(&recorded.prospect()));
            terms.assumed.extend(recorded.promises());
            earlier.check_promises(&flags.out, &terms.assumed)?;
            // The launcher alone might lead collbench to another MPI than the program's.
            variants = vec![variant.with("COLLBENCH_MPI_LIB", &recorded.run.library_file, 0)];
            notes.extend(recorded.notes());
            source = Source::Recording(Box::new(recorded));
        }
    }

    let out = std::path::absolute(&flags.out).map_err(|error| files::cannot_write(&flags.out, &error))?;
    let with_details = settings.job.style().details;
    let time_limit = settings.method.time_limit().0;
    let mut launcher = SeriesLauncher::new(SweepRequest { flags: settings, ..request }, &out, time_limit)?;
    let session = Session {
        flags,
        spec: &spec,
        out: &out,
        source,
        program: program.as_mut(),
        terms,
        earlier,
        with_details,
        notes,
    };
    interrupted(session.tune(variants, own.collect(), &mut launcher), launcher.interruption())
}

impl Session<'_> {
    fn tune(
        mut self,
        variants: Vec<Variant>,
        own: Vec<Candidate>,
        launcher: &mut SeriesLauncher,
    ) -> Result<u8> {
        let probes =
            variants.into_iter().map(|variant| launcher.probe(variant)).collect::<Result<Vec<_>>>()?;
        let (report, survey) =
            probes.iter().max_by_key(|(report, _)| report.world_size).expect("there is a variant");
        let backend =
            report.backends.first().ok_or_else(|| Error::failure("the first launch opened no backend"))?;
        let mut cases = Vec::new();
        for ranks in BTreeSet::from_iter(probes.iter().map(|(report, _)| report.world_size)) {
            cases.extend(targets::cases(&self.spec.experiment, &self.source, ranks, &mut self.notes)?);
        }
        let is_part = |case: &&Case| {
            case.grouping != Grouping::World && probes.iter().all(|(job, _)| job.world_size != case.ranks)
        };
        launcher.parts = cases.iter().filter(is_part).map(|case| (case.ranks, case.grouping)).collect();
        let groups = targets::groups(&cases, backend.device != DeviceKind::Cpu);
        let collectives = text::distinct(groups.iter().map(|group| group.collective));
        let in_place = launcher.in_place(&collectives, report.world_size)?;
        let site = Site {
            report,
            survey,
            can_guard_files: launcher.uses_open_mpis_launcher,
            assumed: &self.terms.assumed,
            in_place: &in_place,
        };
        let library = match libraries::of(site) {
            Err(error) if !own.is_empty() => {
                self.notes.push(format!("Only your own candidates were tried, because {error}."));
                None
            }
            found => found?,
        };
        let (library, name) = (library.as_deref(), backend.library.to_string());
        if library.is_none() && own.is_empty() {
            return Err(Error::usage(format!(
                "tune knows the settings of Open MPI, MPICH, Intel MPI, UCC and NCCL, and this is {name}; choose --backend mpi, \
                 ucc or nccl, or give candidates of your own, as in --vary NAME=A,B"
            )));
        }
        for (name, value) in own.iter().flat_map(|candidate| &candidate.variables) {
            if let Some(why) = libraries::nccls_objection(name, value, &survey.nccl_variables) {
                return Err(Error::usage(format!(
                    "tune never writes {name}={value}, because {why}; to time it, use --vary without tune"
                )));
            }
        }
        refuse_inherited(library, &own, &groups)?;
        if launcher.uses_open_mpis_launcher || backend.library.name == "Open MPI" {
            delivery::check_folder(self.out)?;
        }
        if let Some(library) = library {
            self.notes.extend(library.notes(&collectives));
            let fixed =
                Vec::from_iter(collectives.iter().filter(|&&each| library.candidates(each).is_empty()));
            if !fixed.is_empty() && own.is_empty() && library.shared_candidates().is_empty() {
                self.notes
                    .push(format!("There is no choice of algorithms to try for {}.", text::list(fixed)));
            }
        }

        let mut kept = Tuning { library: name, ..self.terms.clone() };
        match &self.earlier {
            Earlier::Settings(earlier)
                if earlier.library == kept.library && (library.is_some() || earlier.rules.is_empty()) =>
            {
                kept = kept.with(earlier)
            }
            Earlier::Settings(_) => self.earlier = Earlier::Foreign,
            _ => {}
        }
        let outcome =
            Tuner::new(launcher, library, &groups, 1.0 + self.flags.threshold / 100.0, &kept).tune(own)?;
        self.conclude(outcome, &kept, library, launcher)
    }

    /// Writes the settings if there are new ones, or if the folder has none and the defaults are a site's answer.
    fn conclude(
        mut self,
        mut outcome: outcome::Outcome,
        kept: &Tuning,
        library: Option<&dyn Library>,
        launcher: &mut SeriesLauncher,
    ) -> Result<u8> {
        let (proposed, mut lost_variables) = (kept.with(&outcome.found).written(library), Vec::new());
        if !outcome.found.is_empty() {
            lost_variables = launcher.lost_variables(&proposed)?;
            if let Some(program) = self.program.as_mut().filter(|_| lost_variables.is_empty()) {
                let sides =
                    [launcher.variables_for(&kept.written(library))?, launcher.variables_for(&proposed)?];
                program.confirm(sides, &mut outcome)?;
            }
        }
        let (tuning, outcome) = (&kept.with(&outcome.found), &outcome);
        let (written, is_found) = (tuning.written(library), !outcome.found.is_empty());
        let delivery = Delivery::new(&written, self.out, launcher.uses_open_mpis_launcher);
        let is_foreign = matches!(self.earlier, Earlier::Foreign);
        let has_answer = outcome.has_answer() && lost_variables.is_empty();
        let is_new = is_found && has_answer;
        let copy = if is_new { self.earlier.keep_a_copy(&self.flags.out, self.out)? } else { None };
        if is_foreign && !is_new {
            let file = self.flags.out.join(folder::SETTINGS);
            self.notes.push(format!(
                "{} is left as it was. It has settings that this run has not checked.",
                file.display()
            ));
        }
        if launcher.disturbed > 0 && !is_found {
            let launches = text::count(launcher.disturbed, "launch");
            self.notes.push(format!("Other work disturbed {launches}, which may have hidden a gain."));
        }
        let account = Account {
            outcome,
            tuning,
            variables: delivery.variables(),
            site_files: folder::site_files(tuning, &delivery, "").into_iter().map(|(name, _)| name).collect(),
            folder: &self.flags.out,
            earlier: copy.map(|copy| (copy, is_foreign)),
            lost_variables,
            is_checked: launcher.has_calls() || tuning.shared.iter().all(|each| !each.id.is_empty()),
            notes: text::distinct(self.notes),
        };
        let save = || {
            folder::write(self.out, tuning, &delivery, &account.comments())?;
            let evidence = [Input { path: "launches".to_owned(), reports: launcher.evidence() }];
            let page = html::render("Tuning", &account.page(), &Comparison::new(&evidence, &[]));
            files::write(&self.out.join(folder::PAGE), page.as_bytes())
        };
        let is_saved =
            is_new || has_answer && self.program.is_none() && matches!(self.earlier, Earlier::Nothing);
        // What was found is printed even if it cannot be saved.
        let saved = if is_saved { save() } else { Ok(()) };
        console::print(
            &account.page().into_document(self.with_details || is_found && !is_new || saved.is_err()).text(),
        )?;
        saved.map(|()| if has_answer { exit::DONE } else { exit::RUN_FAILED })
    }
}

/// The default launches would inherit these, and so be no defaults.
fn refuse_inherited(library: Option<&dyn Library>, own: &[Candidate], groups: &[Group]) -> Result<()> {
    let of_library = library
        .into_iter()
        .flat_map(|library| groups.iter().flat_map(|group| library.candidates(group.collective)));
    let names =
        own.iter().cloned().chain(of_library).flat_map(|candidate| candidate.variables).map(|(name, _)| name);
    let mut inherited = text::distinct(names.chain([delivery::RULES_VARIABLE.to_owned()]));
    inherited.retain(|name| std::env::var_os(name).is_some());
    match inherited.is_empty() {
        true => Ok(()),
        false => Err(Error::usage(format!(
            "this shell already has settings that tune is to choose, as from an earlier tuning.env; run `unset {}` first",
            inherited.join(" ")
        ))),
    }
}
