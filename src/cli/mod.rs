//! The command line: the parser, and the dispatch to each command.

mod help;
mod manual;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{
    aliases, compare, diagnose, doctor, explain, gate, import, nccl_tests, record, replay, run, schema, show,
    trend, tune,
};
use crate::experiment::spec::SweepFlags;
use crate::io::{console, secrets};
use crate::job::relay::{self, Relay, Work};
use crate::model::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  collbench --config quick
  collbench --backend gloo,mpi --collective all_reduce -b 8 -e 1M --iters auto --repeat auto
  mpirun -np 8 collbench --config dlrm --json runs/

`collbench run -h` lists the usual flags, and `--help` all of them.
Exit codes: 0 done, 1 a gate, limit or diagnosis failed, 2 bad input, 3 the run failed, 4 wrong data,
5 the gate has no verdict.";

/// Measures collective communication over NCCL, Gloo, MPI, UCC, XLA and PyTorch.
#[derive(Parser)]
#[command(name = "collbench", version, args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: SweepFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Measure (the default command)
    Run(Box<SweepFlags>),
    /// Say what is wrong in logs, reports, traces or flight records
    Explain(explain::Flags),
    /// Print saved reports again
    Show(show::Flags),
    /// Say which of several backends, settings or other tools' results is fastest
    Compare(compare::Flags),
    /// Fail a CI job if a change made it slower
    Gate(Box<gate::Flags>),
    /// Show each case over time, and when it changed
    Trend(trend::Flags),
    /// Turn nccl-tests, OSU, IMB, PARAM or FB5 output into a report
    Import(import::Flags),
    /// Find the slow rank, host or link
    Diagnose(Box<diagnose::Flags>),
    /// Run one rank of an MPI program, and save its calls
    Record(record::Flags),
    /// Time a training step, from a workload, a model's config or a trace
    Replay(Box<replay::Flags>),
    /// Find faster settings for the library, prove them, and write them down
    Tune(Box<tune::Flags>),
    /// Show which backends work here, and how to get the others
    Doctor(doctor::Flags),
    /// Run with nccl-tests' flags, method and table
    NcclTests(Box<nccl_tests::Flags>),
    /// Write nccl-tests' program names, such as all_reduce_perf, into a folder
    Aliases(aliases::Flags),
    /// Print the JSON Schema of the report
    Schema(schema::Flags),
    /// Print a shell's completion script
    Completions(manual::CompletionsFlags),
    /// Write the man pages
    Man(manual::ManFlags),
}

pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    secrets::learn_own();
    let outcome = relay::receive(&arguments).and_then(|work| match work {
        Some(work) => do_work(work),
        None => restart_if_linked(&arguments).and_then(|()| dispatch(parse())),
    });
    ExitCode::from(outcome.unwrap_or_else(|error| {
        Relay::inherited().inspect(|relay| relay.refused(&error));
        console::tell(format_args!("error: {error}"));
        error.exit_code()
    }))
}

fn parser() -> clap::Command {
    help::arrange(Cli::command())
}

fn parse() -> Cli {
    let is_short_help = std::env::args_os().any(|argument| argument == "-h");
    let parser = if is_short_help { help::without_headings(parser()) } else { parser() };
    let parsed = parser.try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches));
    parsed.unwrap_or_else(|error| {
        // The parser quotes the value that it refuses.
        let hidden = secrets::hide(&error.to_string());
        if !error.use_stderr() || hidden == error.to_string() {
            error.exit()
        }
        console::tell(hidden.trim_end());
        std::process::exit(error.exit_code())
    })
}

/// Turns `all_reduce_perf FLAGS` into `collbench nccl-tests all_reduce FLAGS`. It restarts the
/// process, because further ranks are started from this one's arguments.
fn restart_if_linked(arguments: &[OsString]) -> Result<()> {
    let Some((program, flags)) = arguments.split_first() else { return Ok(()) };
    let is_restarted = flags.first().is_some_and(|command| command == "nccl-tests");
    let Some(collective) = nccl_tests::collective_of_link(Path::new(program)).filter(|_| !is_restarted)
    else {
        return Ok(());
    };
    let restart =
        |binary| std::process::Command::new(binary).args(["nccl-tests", collective]).args(flags).exec();
    let error = std::env::current_exe().map_or_else(|error| error, restart);
    Err(Error::failure(format!("cannot restart as `collbench nccl-tests`: {error}")))
}

/// What a process does as part of a launch that a series has made.
fn do_work(work: Work) -> Result<u8> {
    match work.command.as_str() {
        "replay" => replay::launched(work.request()?),
        "tune" => tune::launched(work.request()?),
        _ => run::launched(work.request()?),
    }
}

fn dispatch(cli: Cli) -> Result<u8> {
    match cli.command {
        None => run::execute(cli.run),
        Some(Command::Run(flags)) => run::execute(*flags),
        Some(Command::Explain(flags)) => explain::execute(flags),
        Some(Command::Show(flags)) => show::execute(flags),
        Some(Command::Compare(flags)) => compare::execute(flags),
        Some(Command::Gate(flags)) => gate::execute(*flags),
        Some(Command::Trend(flags)) => trend::execute(flags),
        Some(Command::Import(flags)) => import::execute(flags),
        Some(Command::Diagnose(flags)) => diagnose::execute(*flags),
        Some(Command::Record(flags)) => record::execute(flags),
        Some(Command::Replay(flags)) => replay::execute(*flags),
        Some(Command::Tune(flags)) => tune::execute(*flags),
        Some(Command::Doctor(flags)) => doctor::execute(flags),
        Some(Command::NcclTests(flags)) => nccl_tests::execute(*flags),
        Some(Command::Aliases(flags)) => aliases::execute(flags),
        Some(Command::Schema(flags)) => schema::execute(flags),
        Some(Command::Completions(flags)) => manual::completions(flags),
        Some(Command::Man(flags)) => manual::man(flags),
    }
}
