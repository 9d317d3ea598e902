//! Warnings about settings of `run` that are accepted, but have no effect on the cases chosen.

use super::Settings;
use super::sweep::SweepSettings;
use crate::model::{Collective, Error, Mode, Result};

/// A config's key is named only if it is idle without the flags too, since narrowing a config with
/// flags is what they are for.
pub fn warnings(flags: &Settings, file: &Settings, merged: &Settings) -> Result<Vec<String>> {
    let mut idle_flags = idle(file, &merged.sweep);
    idle_flags.retain(|flag| idle(file, &file.sweep).contains(flag));
    idle_flags.extend(idle(flags, &merged.sweep));
    // A series of only such a flag could report nothing but a tie.
    if let Some([vary]) = merged.method.vary.as_deref() {
        let varied = format!("--{}", vary.name.replace('_', "-"));
        if let Some((flag, reason)) = idle_flags.iter().find(|(flag, _)| *flag == varied) {
            return Err(Error::usage(format!("{flag} has no effect {reason}, so it cannot vary")));
        }
    }
    Ok(idle_flags.iter().map(|(flag, reason)| format!("warning: {flag} has no effect {reason}")).collect())
}

/// Each flag with its reason.
fn idle(
    Settings { sweep: given, method, .. }: &Settings,
    merged: &SweepSettings,
) -> Vec<(&'static str, &'static str)> {
    let (mode, _) = merged.mode_and_timing();
    let collectives = if mode == Mode::Compute { Vec::new() } else { merged.collectives() };
    let none = |is: fn(Collective) -> bool| !collectives.iter().any(|&collective| is(collective));
    let unless = |reason| if mode == Mode::Compute { "in compute mode" } else { reason };
    let has_matrix = merged.splits.is_some();
    let is_sizeless = |&each: &Collective| !each.has_data() || each == Collective::AllToAllV && has_matrix;
    let of_data = [
        ("--dtype", given.dtype.is_some()),
        ("--placement", given.placement.is_some()),
        ("--buffers", method.buffers.is_some()),
        ("--validate", method.validate.is_some()),
    ];
    let of_collectives = [
        ("--collective", given.collective.is_some()),
        ("--group-size", given.group_size.is_some()),
        ("--group-stride", given.group_stride.is_some()),
        ("--groups", given.groups.is_some()),
        ("--algorithm", method.algorithm.is_some()),
    ];
    let of_sizes = [("--size", given.size.is_some()), ("a sweep of sizes", given.is_range())];
    let of_matmuls = [
        ("--num-compute", given.num_compute.is_some()),
        ("--mm-dim", given.mm_dim.is_some()),
        ("--mm-dtype", given.mm_dtype.is_some()),
        ("--kernel", given.kernel.is_some()),
    ];
    let of_routing = [
        ("--experts", given.experts.is_some()),
        ("--top-k", given.top_k.is_some()),
        ("--token-size", given.token_size.is_some()),
    ];
    let rules: [(&[_], _, _); _] = [
        (&of_collectives, mode == Mode::Compute, "in compute mode"),
        (&of_data, none(Collective::has_data), unless("on a barrier")),
        (&of_sizes, collectives.iter().all(is_sizeless), unless("on a barrier, or beside --splits")),
        (&of_routing, merged.expert_skew.is_none(), "without --expert-skew"),
        (&of_matmuls, mode == Mode::Comms, "in comms mode"),
        (&[("--op", given.op.is_some())], none(Collective::reduces), "without a collective that reduces"),
        (
            &[("--root", given.root.is_some())],
            none(Collective::has_root),
            "without a collective that has a root",
        ),
        (
            &[("--seed", given.seed.is_some())],
            has_matrix || none(|each| each == Collective::AllToAllV),
            "without a skewed all_to_allv",
        ),
        (
            &[("--window", given.window.is_some())],
            none(|each| each == Collective::Stream),
            "without a stream",
        ),
        (&[("--factor", given.factor.is_some())], merged.step.is_some_and(|step| step > 0), "beside --step"),
        (&[("--collective", given.collective.is_some())], merged.pt2pt.is_some(), "beside --pt2pt"),
        (&[("--log", given.log.is_some())], true, "in collbench"),
    ];
    let broken = rules.iter().filter(|(_, is_idle, _)| *is_idle);
    let named = broken
        .flat_map(|(flags, _, reason)| flags.iter().filter(|flag| flag.1).map(move |flag| (flag.0, *reason)));
    named.collect()
}
