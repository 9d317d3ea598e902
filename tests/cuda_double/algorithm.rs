//! `NCCL_ALGO` and `NCCL_PROTO`, on GPUs that have neither NVLS, CollNet nor LL128.

const PER_FUNCTION_VERSION: usize = 22400;

pub struct Choice {
    pub is_tree: bool,
    pub forces_ll128: bool,
}

/// Whether the variable's list for this function enables `name`; `None` where it has no list for it.
fn enables(variable: &str, function: &str, name: &str, version: usize) -> Option<bool> {
    let text = std::env::var(variable).ok()?.to_ascii_lowercase();
    let list = text.rsplit(';').find_map(|entry| match entry.split_once(':') {
        Some((prefix, list)) if version >= PER_FUNCTION_VERSION => (prefix == function).then_some(list),
        _ => Some(entry),
    })?;
    Some(list.trim_start_matches('^').split(',').any(|each| each == name) != list.starts_with('^'))
}

/// `None` if no algorithm is left. Before 2.24, NCCL falls back to a ring.
pub fn choose(function: &str, version: usize) -> Option<Choice> {
    let algorithms: &[&str] = match function {
        "allreduce" if super::setting("SLOW_TREE_NS", 0) > 0 => &["tree", "ring"],
        "allreduce" => &["ring", "tree"],
        "allgather" | "reducescatter" => &["ring", "pat"],
        "sendrecv" => return Some(Choice { is_tree: false, forces_ll128: false }),
        _ => &["ring"],
    };
    let first = algorithms.iter().find(|name| enables("NCCL_ALGO", function, name, version) != Some(false));
    let forces_ll128 = enables("NCCL_PROTO", function, "ll128", version) == Some(true);
    (first.is_some() || version < PER_FUNCTION_VERSION)
        .then_some(Choice { is_tree: first == Some(&"tree"), forces_ll128 })
}
