//! PARAM's flags that change nothing here, and those that collbench cannot follow.

use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::model::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Nothing,
    Value,
    Values,
}

const NO_EFFECT: Option<&str> = None;
const TWO_AT_ONCE: Option<&str> =
    Some("to time two collectives at once, describe them in a workload for `replay`");
/// PARAM's other flags: their names, what follows them, and why a run cannot do without them.
const OTHERS: &[(&[&str], Takes, Option<&str>)] = &[
    (&["num-tpu-cores"], Takes::Value, NO_EFFECT),
    (&["quant-a2a-embedding-dim"], Takes::Value, NO_EFFECT),
    (&["quant-threshold"], Takes::Value, NO_EFFECT),
    (&["use-ext-dist", "use-ext-pg"], Takes::Nothing, NO_EFFECT),
    (&["init-method", "pg-init-method"], Takes::Value, NO_EFFECT),
    (&["enable-local-report"], Takes::Nothing, NO_EFFECT),
    (&["enable-profiler"], Takes::Nothing, NO_EFFECT),
    (&["size-start-profiler"], Takes::Value, NO_EFFECT),
    (&["profiler-active-iters", "pa"], Takes::Value, NO_EFFECT),
    (&["use-perf-logger", "use-custom-perf-logger"], Takes::Values, NO_EFFECT),
    (&["ibv-devices"], Takes::Value, NO_EFFECT),
    (&["eager-init"], Takes::Nothing, NO_EFFECT),
    (&["init-device"], Takes::Nothing, NO_EFFECT),
    (&["enable-torch-nccl-timing"], Takes::Nothing, NO_EFFECT),
    (&["use-device-time"], Takes::Nothing, NO_EFFECT),
    (&["emb-dim"], Takes::Value, NO_EFFECT),
    (&["num-embs"], Takes::Value, NO_EFFECT),
    (&["avg-len", "bag-size"], Takes::Value, NO_EFFECT),
    (&["batch-size"], Takes::Value, NO_EFFECT),
    (&["num-emb-tables-per-device", "ntables", "num-emb-tables"], Takes::Value, NO_EFFECT),
    (&["num-emb-tables-batched"], Takes::Value, NO_EFFECT),
    (&["use-triton"], Takes::Nothing, Some("the matmuls are the backend's own")),
    (&["collective-pair"], Takes::Value, NO_EFFECT),
    (&["pair"], Takes::Values, TWO_AT_ONCE),
    (&["overlap-pair-pgs"], Takes::Values, TWO_AT_ONCE),
    (&["include-0B"], Takes::Nothing, Some("give all_to_allv a --splits matrix with zeros in it")),
    (&["use-nvshmem"], Takes::Nothing, Some("collbench has no NVSHMEM backend")),
    (&["init-only"], Takes::Nothing, Some("every report has the time to start, in startup_ms")),
];

/// The places in [`OTHERS`] of the flags that were given.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct OtherFlags(Vec<usize>);

impl OtherFlags {
    pub fn or(self, fallback: Self) -> Self {
        Self([self.0, fallback.0].concat())
    }

    /// A warning for each flag, or an error if a run cannot do without one.
    pub(super) fn warnings(&self) -> Result<Vec<String>> {
        let judge = |&index: &usize| match OTHERS[index] {
            (names, _, Some(remedy)) => {
                Err(Error::usage(format!("PARAM's --{} is not supported; {remedy}", names[0])))
            }
            (names, _, None) => Ok(format!("warning: --{} has no effect in collbench", names[0])),
        };
        self.0.iter().map(judge).collect()
    }
}

impl clap::Args for OtherFlags {
    fn augment_args(command: Command) -> Command {
        command.args(OTHERS.iter().map(|&(names, takes, _)| {
            let flag = Arg::new(names[0]).long(names[0]).aliases(&names[1..]).hide(true);
            match takes {
                Takes::Nothing => flag.action(ArgAction::SetTrue),
                Takes::Value => flag,
                Takes::Values => flag.num_args(0..),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for OtherFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let typed = Some(clap::parser::ValueSource::CommandLine);
        Ok(Self(
            (0..OTHERS.len()).filter(|&index| matches.value_source(OTHERS[index].0[0]) == typed).collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
