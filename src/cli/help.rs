//! Keeps `-h` to one screen, and puts the flags that few runs need last in `--help`.

use clap::{Arg, Command};

/// The flags that most runs use. `-h` shows only these, for a command that has too many to show all.
const COMMON: &[&str] = &[
    "accept",
    "assume",
    "backend",
    "baseline",
    "baseline-cmd",
    "begin",
    "candidate",
    "candidate-cmd",
    "collective",
    "config",
    "details",
    "dry-run",
    "duration",
    "end",
    "exclude-file",
    "format",
    "fsdp",
    "help",
    "history",
    "iters",
    "json",
    "junit",
    "link-rate",
    "maxbytes",
    "minbytes",
    "model",
    "ngpus",
    "out",
    "ranks",
    "repeat",
    "size",
    "stepfactor",
    "threshold",
    "tp",
    "vary",
    "via",
    "workload",
];
const MOST_SHOWN: usize = 14;

const ONE_BACKEND: &str = "For some backends";
const OTHER_TOOLS: &str =
    "PARAM's and FAMBench's flags (also --b --e --f --n --w --c --sb --data-type --tag)";
/// These groups come last, in this order.
const LAST: [(&str, &[&str]); 2] = [
    (ONE_BACKEND, &["import", "device", "algorithm", "shared-buffers", "cuda-graph", "register", "pages"]),
    (OTHER_TOOLS, &["fb5logger", "z", "pt2pt", "ss", "in-split", "out-split", "num-coll", "graph-launches"]),
];

fn is_among(flag: &Arg, names: &[&str]) -> bool {
    flag.get_long().is_some_and(|long| names.contains(&long))
}

pub fn arrange(top: Command) -> Command {
    // The list of commands fills the first screen by itself.
    let top = group_last(top).mut_args(|flag| flag.hide_short_help(true));
    top.mut_subcommands(|command| {
        let shown = command.get_arguments().filter(|flag| !flag.is_hide_set()).count();
        let is_rare = |flag: &Arg| shown > MOST_SHOWN && !flag.is_positional() && !is_among(flag, COMMON);
        group_last(command).mut_args(|flag| if is_rare(&flag) { flag.hide_short_help(true) } else { flag })
    })
}

/// Headings are printed in the order of their first flags, and `mut_arg` moves a flag to the end.
fn group_last(mut command: Command) -> Command {
    for (heading, names) in LAST {
        let flags = command.get_arguments().filter(|flag| is_among(flag, names));
        for id in Vec::from_iter(flags.map(|flag| flag.get_id().clone())) {
            command = command.mut_arg(id, |flag| flag.help_heading(heading));
        }
    }
    command
}

/// The few flags of `-h` need no headings.
pub fn without_headings(top: Command) -> Command {
    top.mut_subcommands(|command| command.mut_args(|flag| flag.help_heading(None)))
}
