//! What each framework cannot run.

use std::collections::HashSet;

use super::version::Version;
use crate::model::Collective::*;
use crate::model::{Case, DType, DeviceKind, Grouping, ReduceOp};

fn is_integer_average(case: &Case) -> bool {
    case.reduction() == Some(ReduceOp::Avg) && case.dtype.float_bits().is_none()
}

pub fn torch_declines(case: &Case, device: DeviceKind) -> Option<String> {
    let lacks_average = device == DeviceKind::Cpu && is_integer_average(case);
    let on_gloo = || lacks_average.then(|| "PyTorch's Gloo backend cannot average integers".to_owned());
    distributed_declines(case).or_else(on_gloo)
}

pub fn plugin_declines(case: &Case, _: DeviceKind) -> Option<String> {
    let reason = || "torch.distributed does not define an average of integers for every backend".to_owned();
    distributed_declines(case).or_else(|| is_integer_average(case).then(reason))
}

/// What the functions of `torch.distributed` rule out, whatever the backend.
fn distributed_declines(case: &Case) -> Option<String> {
    let dtype = case.dtype;
    if case.collective != Barrier && (dtype.is_float8() || matches!(dtype, DType::UInt32 | DType::UInt64)) {
        Some(format!("torch.distributed has no general support for {dtype}"))
    } else if case.collective == AllToAll && case.in_place() {
        Some("torch.distributed has no in-place all_to_all".to_owned())
    } else if case.pairs().iter().any(|(from, to)| from == to) {
        Some("torch.distributed cannot send to the sending rank".to_owned())
    } else {
        None
    }
}

/// What older versions of PyTorch's Gloo backend lack or get wrong.
pub fn old_torch_declines(version: &Version, case: &Case, device: DeviceKind) -> Option<String> {
    let op = case.reduction().filter(|&op| op != ReduceOp::Sum && device == DeviceKind::Cpu)?;
    if op == ReduceOp::Avg && version.is_before("2.8") {
        Some(format!("PyTorch {} has no avg on Gloo; it came with 2.8", version.0))
    } else if case.collective == ReduceScatter && case.ranks > 1 && version.is_before("2.9") {
        Some(format!(
            "on Gloo, PyTorch {}'s reduce_scatter returns the sum for {op}; 2.9 fixed that",
            version.0
        ))
    } else {
        None
    }
}

pub fn xla_declines(case: &Case, _: DeviceKind) -> Option<String> {
    let collective = case.collective;
    let destinations: HashSet<_> = case.pairs().into_iter().map(|(_, to)| to).collect();
    if matches!(collective, Reduce | Broadcast | Gather | Scatter | AllToAllV | Incast | Multicast) {
        Some(format!("JAX has no {collective} that runs on every platform"))
    } else if collective == Stream {
        Some("JAX has no sends and receives that can be in flight together".to_owned())
    } else if matches!(case.grouping, Grouping::Listed(groups) if !groups.cover_the_world()) {
        Some("an XLA program runs on every rank, so no rank can sit a call out".to_owned())
    } else if case.in_place() && collective != AllReduce {
        Some(format!("XLA cannot run {collective} in place; use --placement out"))
    } else if collective == ReduceScatter && case.op != ReduceOp::Sum {
        Some("JAX's reduce_scatter only sums".to_owned())
    } else if case.reduction() == Some(ReduceOp::Prod) {
        Some("JAX has no product across ranks".to_owned())
    } else if is_integer_average(case) {
        Some("JAX averages integers into floats".to_owned())
    } else if destinations.len() < case.pairs().len() {
        Some("XLA's collective-permute delivers at most one message to a rank".to_owned())
    } else {
        None
    }
}
