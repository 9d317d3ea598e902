//! What a log says of a run outside the tool's own lines: the command that started it, the variables that
//! a shell traced, and a script's remark on the number of ranks.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::identify::collective_in;
use super::limit::MOST_RANKS;
use super::log::Line;
use super::run::Run;
use crate::model::Collective;

const LAUNCHERS: &[&str] =
    &["mpirun", "mpiexec", "mpiexec.hydra", "mpirun_rsh", "orterun", "prterun", "srun", "aprun"];
/// How the names of the libraries' variables start.
const VARIABLES: &[&str] =
    &["NCCL_", "RCCL_", "FI_", "OFI_", "UCX_", "UCC_", "OMPI_MCA_", "MPICH_", "I_MPI_", "MV2_", "HSA_"];
const WORDS_FOR_RANKS: &[&str] = &["ranks", "nranks", "processes", "nprocs", "ntasks", "np"];
/// A remark counts only this near above the run.
const REMARK_LINES: usize = 4;
/// Every run keeps a copy of the variables.
const MOST_VARIABLES: usize = 200;
const LONGEST_VARIABLE: usize = 300;

type Variables = BTreeMap<String, String>;

#[derive(PartialEq)]
struct Command {
    processes: Option<usize>,
    collective: Option<Collective>,
    variables: Variables,
}

/// For the runs of one tool in one job. Each is given what the lines since the last one say.
pub fn read(runs: &mut [Run], lines: &[Line]) {
    let (mut exported, mut start) = (Variables::new(), 0);
    for run in runs {
        let end = lines.partition_point(|line| line.number < run.line).max(start);
        let above = &lines[std::mem::replace(&mut start, end)..end];
        above.iter().for_each(|line| read_export(&line.text, &mut exported));
        run.variables.clone_from(&exported);
        let program = if run.tool == "OSU" { "osu_" } else { "_perf" };
        // A script that was printed whole has several commands, and nothing says which one this is.
        let command = commands(above, program).into_iter().all_equal_value().ok();
        if let Some(Command { processes, collective, variables }) = command {
            let fits = |each: &Collective| run.tool != "OSU" && run.clues.against(*each).is_none();
            run.collective = run.collective.or(collective.filter(fits));
            run.processes = processes;
            run.variables.extend(variables);
            let each = if run.tool.ends_with("ccl-tests") { run.clues.ranks_per_process } else { 1 };
            let ranks = processes.and_then(|processes| processes.checked_mul(each));
            run.world_size = run.world_size.or(ranks.filter(|ranks| (1..=MOST_RANKS).contains(ranks)));
        }
        if run.world_size.is_none()
            && run.tool == "OSU"
            && let Some(ranks) = above.iter().rev().take(REMARK_LINES).find_map(remarked_ranks)
        {
            run.world_size = Some(ranks);
            run.warnings.push(format!("the number of ranks, {ranks}, is from a remark above the table"));
        }
    }
}

/// Reads `+ export NAME=VALUE` and `+ unset NAME`. Without the shell's sign, the line may never have run.
fn read_export(text: &str, variables: &mut Variables) {
    let Some(command) = text.strip_prefix(['+', '$']).map(|rest| rest.trim_start_matches(['+', ' '])) else {
        return;
    };
    if let Some(names) = command.strip_prefix("unset ") {
        names.split(' ').for_each(|name| _ = variables.remove(name));
    } else if let Some(rest) = command.strip_prefix("export ") {
        let has_quotes = rest.contains(['\'', '"']);
        for (name, value) in rest.split(|c| c == ' ' && !has_quotes).filter_map(variable) {
            if variables.len() < MOST_VARIABLES || variables.contains_key(&name) {
                variables.insert(name, value);
            }
        }
    }
}

fn variable(word: &str) -> Option<(String, String)> {
    let word = word.replace(['\'', '"'], "");
    let (name, value) = word.split_once('=')?;
    let is_known = VARIABLES.iter().any(|start| name.starts_with(start)) && word.len() <= LONGEST_VARIABLE;
    (is_known && !value.contains('$')).then(|| (name.to_owned(), value.to_owned()))
}

fn commands(lines: &[Line], program: &str) -> Vec<Command> {
    let joined = lines.chunk_by(|line, _| line.text.ends_with('\\'));
    let likely = joined.filter(|parts| parts.iter().any(|line| line.text.contains(program)));
    let words = likely.map(|parts| Vec::from_iter(parts.iter().flat_map(Line::words)));
    words.filter_map(|words| command(&words, program)).collect()
}

fn command(words: &[&str], program: &str) -> Option<Command> {
    fn file(word: &str) -> &str {
        word.rsplit('/').next().unwrap_or(word)
    }
    let launcher = words.iter().position(|word| LAUNCHERS.contains(&file(word)));
    let is_program = |word: &&str| file(word).contains(program) && !word.contains(['=', '>']);
    let from = launcher.unwrap_or(0);
    let end = from + words[from..].iter().position(is_program)?;
    // A sentence may name the program too.
    let has_flags = words.get(end + 1).is_some_and(|word| word.starts_with('-'));
    (launcher.is_some() || has_flags).then(|| Command {
        processes: launcher.and_then(|at| processes(file(words[at]), &words[at + 1..end])),
        collective: collective_in(file(words[end])),
        variables: words[..end].iter().copied().filter_map(variable).take(MOST_VARIABLES).collect(),
    })
}

fn processes(launcher: &str, flags: &[&str]) -> Option<usize> {
    let value = |name: &str| {
        flags.iter().enumerate().find_map(|(at, flag)| match flag.strip_prefix(name)? {
            "" => flags.get(at + 1)?.parse::<usize>().ok(),
            rest => rest.trim_start_matches('=').parse().ok(),
        })
    };
    let first = |names: &[&str]| names.iter().copied().find_map(value);
    let by_node = || first(&["-N", "--nodes"])?.checked_mul(value("--ntasks-per-node")?);
    let count =
        first(&["-n", "-np", "--np", "--ntasks"]).or_else(|| by_node().filter(|_| launcher == "srun"));
    // After a colon come the flags of more processes.
    count.filter(|_| !flags.contains(&":"))
}

/// From `ranks=64` or `Processes = 1024`.
fn remarked_ranks(line: &Line) -> Option<usize> {
    let spaced = line.raw.to_ascii_lowercase().replace(['=', ':'], " = ");
    let words =
        Vec::from_iter(spaced.split([' ', '\t', '\n', ',', '(', ')']).filter(|word| !word.is_empty()));
    let found = words.windows(3).filter_map(|three| match *three {
        [name, "=", number] if WORDS_FOR_RANKS.contains(&name) => number.parse().ok(),
        _ => None,
    });
    found.into_iter().all_equal_value().ok().filter(|ranks| (2..=MOST_RANKS).contains(ranks))
}
